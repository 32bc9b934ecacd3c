// Questions about a problem, whose arguments are a list of layouts for its flat list, or a tuple of examples.
#include "examples.h"
#include "problems.h"

typedef struct question {
  const eg_problem *problem;
  const eg_arguments *arguments;  // one of these two
  call examples;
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

// Examples hold no references, so there is nothing to release.
static bool read_question(question *self, PyObject *given) {
  if (!PyList_Check(given)) {
    self->arguments = &self->examples.arguments;
    return read_examples(&self->examples, given);
  }
  const Py_ssize_t count = PyList_Size(given);
  for (int i = 0; i < count && i < EG_MAX_PROBLEM_INPUTS; i++) {
    PyObject *layout = PyList_GetItem(given, i);
    if (!layout || !read_layout(self, i, layout)) return false;
  }
  self->arguments = &self->arrangement.arguments;
  self->arrangement.size = sizeof self->arrangement;
  return succeeded(eg_problem_arrange(self->problem, self->inputs, (int)count, &self->arrangement));
}

// ---- Shapes ----

static PyObject *output_at(const void *shapes, int index) {
  const eg_output_shape *output = ((const eg_shapes *)shapes)->outputs[index];
  const eg_output_info *info = &output->info;
  return Py_BuildValue("ssNN", info->name, eg_type_name(info->type), size_tuple(info->shape, info->rank),
                       name_tuple(output->formulas, info->rank));
}

static PyObject *condition_at(const void *shapes, int index) {
  const eg_condition *condition = ((const eg_shapes *)shapes)->conditions[index];
  return Py_BuildValue("ss", condition->formula, condition->rule);
}

static PyObject *problem_shapes(PyObject *Py_UNUSED(module), PyObject *args) {
  question self;
  PyObject *given;
  eg_shapes *shapes = NULL;
  if (!PyArg_ParseTuple(args, "O&O", to_problem, &self.problem, &given) || !read_question(&self, given) ||
      !succeeded(eg_problem_shapes(self.problem, self.arguments, &shapes))) {
    return NULL;
  }
  PyObject *result = Py_BuildValue("NNN", make_tuple(output_at, shapes, shapes->output_count),
                                   name_tuple(shapes->terms, shapes->term_count),
                                   make_tuple(condition_at, shapes, shapes->condition_count));
  eg_shapes_destroy(shapes);
  return result;
}

// ---- Estimates ----

// The keys are those of a plan's JSON.
static PyObject *candidate_at(const void *estimate, int index) {
  const eg_candidate *c = ((const eg_estimate *)estimate)->candidates[index];
  return Py_BuildValue(
      "{ss sd ss ss s(iii) s(ii) si si sN s(NN) sN sN si sN sN si}", "name", c->name, "microseconds", c->microseconds,
      "family", c->family, "schedule", c->schedule, "tile", c->tile[0], c->tile[1], c->tile[2], "cluster",
      c->cluster[0], c->cluster[1], "warps", c->warps, "k_split", c->k_split, "swapped", PyBool_FromLong(c->swapped),
      "copies", PyBool_FromLong(c->copies[0]), PyBool_FromLong(c->copies[1]), "loads_elementwise",
      PyBool_FromLong(c->loads_elementwise), "late_scales", PyBool_FromLong(c->late_scales), "spread", c->spread,
      "stream_k", PyBool_FromLong(c->stream_k), "indexed", PyBool_FromLong(c->indexed), "table_pairs", c->table_pairs);
}

static PyObject *problem_estimate(PyObject *Py_UNUSED(module), PyObject *args) {
  question self;
  PyObject *given;
  const char *target;
  if (!PyArg_ParseTuple(args, "O&Oz", to_problem, &self.problem, &given, &target) || !read_question(&self, given)) {
    return NULL;
  }
  eg_estimate *estimate = NULL;
  PyThreadState *thread = PyEval_SaveThread();
  const eg_status status = eg_problem_estimate(self.problem, self.arguments, target, &estimate);
  PyEval_RestoreThread(thread);
  if (!succeeded(status)) return NULL;
  PyObject *result = Py_BuildValue("sdiKN", estimate->target, estimate->microseconds, estimate->launches,
                                   (unsigned long long)estimate->workspace_bytes,
                                   make_tuple(candidate_at, estimate, estimate->candidate_count));
  eg_estimate_destroy(estimate);
  return result;
}

static PyObject *target_at(const void *Py_UNUSED(context), int index) {
  eg_target_info info = {.size = sizeof info};
  if (!succeeded(eg_target_get_info(index, &info))) return NULL;
  return Py_BuildValue("siidii", info.name, info.capability, info.processors, info.bytes_per_microsecond,
                       info.widest_tile, info.widest_row);
}

static PyObject *targets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  return make_tuple(target_at, NULL, eg_target_count());
}

static PyObject *target_for_capability(PyObject *Py_UNUSED(module), PyObject *args) {
  int capability;
  return PyArg_ParseTuple(args, "i", &capability) ? Py_BuildValue("z", eg_target_for_capability(capability)) : NULL;
}

// ---- Compiling ahead ----

static PyObject *problem_compile(PyObject *Py_UNUSED(module), PyObject *args) {
  question self;
  PyObject *given;
  if (!PyArg_ParseTuple(args, "O&O", to_problem, &self.problem, &given) || !read_question(&self, given)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  const eg_status status = eg_problem_compile(self.problem, self.arguments);
  PyEval_RestoreThread(thread);
  return succeeded(status) ? Py_BuildValue("") : NULL;
}

static PyObject *cpu_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
  eg_device_info info = {.size = sizeof info};
  return succeeded(eg_device_get_info(EG_CPU, 0, &info)) ? PyLong_FromLong(info.processors) : NULL;
}

// ---- Derivatives ----

static PyObject *problem_derivative(PyObject *Py_UNUSED(module), PyObject *args) {
  question self;
  PyObject *given, *names;
  unsigned long long ignored;
  const char *wanted[EG_MAX_PROBLEM_INPUTS];
  int count = 0;
  eg_derivative *made = NULL;
  if (!PyArg_ParseTuple(args, "O&OO!K", to_problem, &self.problem, &given, &PyTuple_Type, &names, &ignored) ||
      !read_question(&self, given) || !read_names(names, wanted, &count) ||
      !succeeded(eg_problem_derivative(self.problem, self.arguments, wanted, count, ignored, &made))) {
    return NULL;
  }
  PyObject *result =
      Py_BuildValue("sNzNNNN", eg_problem_text(made->forward_problem),
                    name_tuple(made->saved, made->forward_output_count), eg_problem_text(made->backward_problem),
                    name_tuple(made->gradients, made->output_count), name_tuple(made->reads, made->read_count),
                    name_tuple(made->results, count), name_tuple(made->row_results, count));
  eg_derivative_destroy(made);
  return result;
}

bool add_question_functions(PyObject *module) {
  static PyMethodDef functions[] = {
      {"problem_shapes", problem_shapes, METH_VARARGS},
      {"problem_derivative", problem_derivative, METH_VARARGS},
      {"problem_estimate", problem_estimate, METH_VARARGS},
      {"problem_compile", problem_compile, METH_VARARGS},
      {"cpu_threads", cpu_threads, METH_NOARGS},
      {"targets", targets, METH_NOARGS},
      {"target_for_capability", target_for_capability, METH_VARARGS},
      {NULL},
  };
  return PyModule_AddFunctions(module, functions) == 0;
}
