#include "problems.h"

#include "call.h"
#include "plans.h"

static const char capsule_name[] = "epigemm.problem";

int to_problem(PyObject *capsule, void *problem) {
  const eg_problem *pointer = PyCapsule_GetPointer(capsule, capsule_name);
  *(const eg_problem **)problem = pointer;
  return pointer != NULL;
}

static void destroy_problem(PyObject *capsule) { eg_problem_destroy(PyCapsule_GetPointer(capsule, capsule_name)); }

PyObject *wrap_problem(const eg_problem *problem) {
  PyObject *capsule = PyCapsule_New((void *)problem, capsule_name, destroy_problem);
  if (!capsule) eg_problem_destroy(problem);
  return capsule;
}

PyObject *make_tuple(PyObject *(*item)(const void *context, int index), const void *context, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) {
    PyObject *made = item(context, i);
    if (!made || PyTuple_SetItem(tuple, i, made) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *name_at(const void *names, int index) {
  return Py_BuildValue("z", ((const char *const *)names)[index]);
}

PyObject *name_tuple(const char *const *names, int count) { return make_tuple(name_at, (const void *)names, count); }

bool read_names(PyObject *tuple, const char **names, int *count) {
  if (PyTuple_Size(tuple) > EG_MAX_PROBLEM_INPUTS)
    return REFUSE("a problem takes at most %d inputs", EG_MAX_PROBLEM_INPUTS);
  for (*count = 0; *count < PyTuple_Size(tuple); ++*count) {
    names[*count] = c_string(PyTuple_GetItem(tuple, *count), "an input's name");
    if (!names[*count]) return false;
  }
  return !PyErr_Occurred();
}

// ---- Making ----

static int to_operand_kind(PyObject *fields, void *result) {
  eg_operand_kind *kind = result;
  const char *packed;
  long long rows, columns;
  *kind = (eg_operand_kind){.size = sizeof *kind};
  if (!PyArg_Parse(fields, "(zppLLpi)", &packed, &kind->has_scale, &kind->has_zero, &rows, &columns, &kind->has_index,
                   &kind->index_axis))
    return false;
  kind->packed = packed ? eg_type_from_name(packed) : EG_NO_TYPE;
  kind->block[0] = rows;
  kind->block[1] = columns;
  return !packed || kind->packed || REFUSE("there is no type %s", packed);
}

static PyObject *declare_problem(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *text, *tensors, *scalars, *fields, *parts;
  eg_options options;
  eg_operand_kind a, b[EG_MAX_B_PARTS];
  const char *tensor_names[EG_MAX_PROBLEM_INPUTS], *scalar_names[EG_MAX_PROBLEM_INPUTS];
  eg_declaration declaration = {.size = sizeof declaration,
                                .options = &options,
                                .a = &a,
                                .b = b,
                                .tensors = tensor_names,
                                .scalars = scalar_names};
  if (!PyArg_ParseTuple(args, "UO!O!OO&O!pp", &text, &PyTuple_Type, &tensors, &PyTuple_Type, &scalars, &fields,
                        to_operand_kind, &a, &PyTuple_Type, &parts, &declaration.grouped, &declaration.summed)) {
    return NULL;
  }
  if (!has_parts(PyTuple_Size(parts))) return NULL;
  for (; declaration.b_count < PyTuple_Size(parts); declaration.b_count++) {
    if (!to_operand_kind(PyTuple_GetItem(parts, declaration.b_count), &b[declaration.b_count])) return NULL;
  }
  declaration.epilogue = c_string(text, "the epilogue");
  const eg_problem *problem = NULL;
  const bool made = declaration.epilogue && read_options(fields, &options) &&
                    read_names(tensors, tensor_names, &declaration.tensor_count) &&
                    read_names(scalars, scalar_names, &declaration.scalar_count) &&
                    succeeded(eg_problem_create(&declaration, &problem));
  return made ? wrap_problem(problem) : NULL;
}

static PyObject *parse_problem(PyObject *Py_UNUSED(module), PyObject *string) {
  const char *text = c_string(string, "the problem's text");
  const eg_problem *problem = NULL;
  return text && succeeded(eg_problem_parse(text, &problem)) ? wrap_problem(problem) : NULL;
}

static PyObject *append_problem(PyObject *Py_UNUSED(module), PyObject *args) {
  const eg_problem *first, *second, *problem = NULL;
  if (!PyArg_ParseTuple(args, "O&O&", to_problem, &first, to_problem, &second)) return NULL;
  return succeeded(eg_problem_append(first, second, &problem)) ? wrap_problem(problem) : NULL;
}

// ---- Reading ----

static PyObject *kind_at(const void *kinds, int index) {
  const eg_operand_kind *kind = (const eg_operand_kind *)kinds + index;
  return Py_BuildValue("zNNLLNi", eg_type_name(kind->packed), PyBool_FromLong(kind->has_scale),
                       PyBool_FromLong(kind->has_zero), (long long)kind->block[0], (long long)kind->block[1],
                       PyBool_FromLong(kind->has_index), kind->index_axis);
}

// The order is that of Options.
static PyObject *option_tuple(const eg_options *options) {
  return Py_BuildValue("zzNNNNNLzziNN", options->target, eg_type_name(options->out_dtype),
                       PyBool_FromLong(options->fast_accum), PyBool_FromLong(options->tf32),
                       PyBool_FromLong(options->precise), PyBool_FromLong(options->batch_invariant),
                       PyBool_FromLong(options->debug), (long long)options->max_m, options->allow, options->deny,
                       options->max_candidates, PyBool_FromLong(options->tune), PyBool_FromLong(options->dynamic));
}

static PyObject *problem_declaration(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const eg_problem *problem;
  if (!to_problem(capsule, &problem)) return NULL;
  const eg_declaration *declared = eg_problem_declaration(problem);
  return Py_BuildValue("sNNNNNNN", declared->epilogue, name_tuple(declared->tensors, declared->tensor_count),
                       name_tuple(declared->scalars, declared->scalar_count), option_tuple(declared->options),
                       kind_at(declared->a, 0), make_tuple(kind_at, declared->b, declared->b_count),
                       PyBool_FromLong(declared->grouped), PyBool_FromLong(declared->summed));
}

static PyObject *input_name(const void *problem, int index) {
  return PyUnicode_FromString(eg_problem_input_name(problem, index));
}

static PyObject *output_name(const void *problem, int index) {
  return PyUnicode_FromString(eg_problem_output_name(problem, index));
}

static PyObject *problem_names(PyObject *Py_UNUSED(module), PyObject *capsule) {
  const eg_problem *problem;
  if (!to_problem(capsule, &problem)) return NULL;
  return Py_BuildValue("sNN", eg_problem_text(problem),
                       make_tuple(input_name, problem, eg_problem_input_count(problem)),
                       make_tuple(output_name, problem, eg_problem_output_count(problem)));
}

bool add_problem_functions(PyObject *module) {
  static PyMethodDef functions[] = {
      {"declare_problem", declare_problem, METH_VARARGS}, {"parse_problem", parse_problem, METH_O},
      {"append_problem", append_problem, METH_VARARGS},   {"problem_declaration", problem_declaration, METH_O},
      {"problem_names", problem_names, METH_O},           {NULL},
  };
  return PyModule_AddFunctions(module, functions) == 0 && add_question_functions(module);
}
