// Questions about a problem, whose flat list of inputs is given as layouts.
#include "problems.h"

typedef struct question {
  const eg_problem *problem;
  eg_arrangement arrangement;
  eg_tensor inputs[EG_MAX_PROBLEM_INPUTS];
  int64_t shapes[EG_MAX_PROBLEM_INPUTS][EG_MAX_RANK], strides[EG_MAX_PROBLEM_INPUTS][EG_MAX_RANK];
} question;

// A rank that is too high is left for the library to refuse.
static bool read_sizes(PyObject *sequence, int64_t *sizes, int *rank) {
  const Py_ssize_t count = PySequence_Size(sequence);
  *rank = (int)count;
  for (int axis = 0; axis < count && axis < EG_MAX_RANK; axis++) {
    PyObject *size = PySequence_GetItem(sequence, axis);
    sizes[axis] = size ? PyLong_AsLongLong(size) : -1;
    Py_XDECREF(size);
    if (PyErr_Occurred()) return false;
  }
  return count >= 0;
}

// The order is that of Layout.
static bool read_layout(question *self, int index, PyObject *layout) {
  eg_tensor *tensor = &self->inputs[index];
  const char *type;
  PyObject *shape, *strides, *gpu, *address;
  if (!PyArg_Parse(layout, "(sOOOO)", &type, &shape, &strides, &gpu, &address)) return false;
  *tensor = (eg_tensor){.size = sizeof *tensor, .type = eg_type_from_name(type), .shape = self->shapes[index]};
  if (!tensor->type) return REFUSE("there is no type %s", type);
  if (!read_sizes(shape, self->shapes[index], &tensor->rank)) return false;
  if (strides != Py_None) {
    int count = 0;
    tensor->strides = self->strides[index];
    if (!read_sizes(strides, self->strides[index], &count)) return false;
    if (count != tensor->rank) return REFUSE("a layout has %d sizes but %d strides", tensor->rank, count);
  }
  if (gpu != Py_None) {
    tensor->device = EG_CUDA;
    tensor->device_index = (int)PyLong_AsLong(gpu);
  }
  if (!PyErr_Occurred()) tensor->data = PyLong_AsVoidPtr(address);
  return !PyErr_Occurred();
}

static bool read_question(question *self, PyObject *layouts) {
  const Py_ssize_t count = PyTuple_Size(layouts);
  for (int i = 0; i < count && i < EG_MAX_PROBLEM_INPUTS; i++) {
    if (!read_layout(self, i, PyTuple_GetItem(layouts, i))) return false;
  }
  self->arrangement.size = sizeof self->arrangement;
  return succeeded(eg_problem_arrange(self->problem, self->inputs, (int)count, &self->arrangement));
}

// ---- Shapes ----

static PyObject *size_at(const void *sizes, int axis) { return PyLong_FromLongLong(((const int64_t *)sizes)[axis]); }

static PyObject *output_at(const void *shapes, int index) {
  const eg_output_shape *output = ((const eg_shapes *)shapes)->outputs[index];
  const eg_output_info *info = &output->info;
  return Py_BuildValue("ssNN", info->name, eg_type_name(info->type), make_tuple(size_at, info->shape, info->rank),
                       name_tuple(output->formulas, info->rank));
}

static PyObject *condition_at(const void *shapes, int index) {
  const eg_condition *condition = ((const eg_shapes *)shapes)->conditions[index];
  return Py_BuildValue("ss", condition->formula, condition->rule);
}

static PyObject *problem_shapes(PyObject *Py_UNUSED(module), PyObject *args) {
  question self;
  PyObject *layouts;
  eg_shapes *shapes = NULL;
  if (!PyArg_ParseTuple(args, "O&O!", to_problem, &self.problem, &PyTuple_Type, &layouts) ||
      !read_question(&self, layouts) ||
      !succeeded(eg_problem_shapes(self.problem, &self.arrangement.arguments, &shapes))) {
    return NULL;
  }
  PyObject *result = Py_BuildValue("NNN", make_tuple(output_at, shapes, shapes->output_count),
                                   name_tuple(shapes->terms, shapes->term_count),
                                   make_tuple(condition_at, shapes, shapes->condition_count));
  eg_shapes_destroy(shapes);
  return result;
}

// ---- Derivatives ----

static PyObject *problem_derivative(PyObject *Py_UNUSED(module), PyObject *args) {
  question self;
  PyObject *layouts, *names;
  unsigned long long ignored;
  const char *wanted[EG_MAX_PROBLEM_INPUTS];
  int count = 0;
  eg_derivative *made = NULL;
  if (!PyArg_ParseTuple(args, "O&O!O!K", to_problem, &self.problem, &PyTuple_Type, &layouts, &PyTuple_Type, &names,
                        &ignored) ||
      !read_question(&self, layouts) || !read_names(names, wanted, &count) ||
      !succeeded(eg_problem_derivative(self.problem, &self.arrangement.arguments, wanted, count, ignored, &made))) {
    return NULL;
  }
  PyObject *result = Py_BuildValue(
      "sNzNNN", eg_problem_text(made->forward_problem), name_tuple(made->saved, made->forward_output_count),
      eg_problem_text(made->backward_problem), name_tuple(made->gradients, made->output_count),
      name_tuple(made->reads, made->read_count), name_tuple(made->results, count));
  eg_derivative_destroy(made);
  return result;
}

bool add_question_functions(PyObject *module) {
  static PyMethodDef functions[] = {
      {"problem_shapes", problem_shapes, METH_VARARGS},
      {"problem_derivative", problem_derivative, METH_VARARGS},
      {NULL},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
