#include "plans.h"

#include <string.h>

#include "examples.h"
#include "lookup.h"
#include "problems.h"

static const char capsule_name[] = "epigemm.plan";

int to_plan(PyObject *capsule, void *plan) {
  const eg_plan *pointer = PyCapsule_GetPointer(capsule, capsule_name);
  *(const eg_plan **)plan = pointer;
  return pointer != NULL;
}

static void destroy_plan(PyObject *capsule) { eg_plan_destroy(PyCapsule_GetPointer(capsule, capsule_name)); }

// The order is that of Options in _call/options.py.
bool read_options(PyObject *fields, eg_options *options) {
  const char *out_dtype;
  long long max_m;
  *options = (eg_options){.size = sizeof *options};
  if (!PyArg_ParseTuple(fields, "zzpppppLzzipp", &options->target, &out_dtype, &options->fast_accum, &options->tf32,
                        &options->precise, &options->batch_invariant, &options->debug, &max_m, &options->allow,
                        &options->deny, &options->max_candidates, &options->tune, &options->dynamic)) {
    blame_argument("options");
    return false;
  }
  options->out_dtype = out_dtype ? eg_type_from_name(out_dtype) : EG_NO_TYPE;
  options->max_m = max_m;
  return true;
}

PyObject *infer_problem(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *text, *fields, *operands[4];
  if (!PyArg_ParseTuple(args, "UOOOOO", &text, &fields, operands, operands + 1, operands + 2, operands + 3))
    return NULL;
  eg_options options;
  const char *epilogue = c_string(text, "the epilogue");
  if (!epilogue || !read_options(fields, &options)) return NULL;
  call given;
  const eg_problem *problem = NULL;
  const bool made = read_call(&given, operands, NULL) &&
                    succeeded(eg_problem_infer(epilogue, &given.arguments, &options, &problem)) &&
                    (operands[3] == Py_None || check_out_count(problem, given.arguments.output_count));
  PyObject *result = made ? Py_BuildValue("sN", eg_problem_text(problem), write_examples(&given)) : NULL;
  eg_problem_destroy(problem);
  release_call(&given);
  return result;
}

static PyObject *plan_and_workspace(const eg_problem *problem, const eg_arguments *examples, void *stream) {
  const eg_options tuning = {.size = sizeof tuning, .stream = stream, .progress = report_progress};
  eg_plan *plan = NULL;
  size_t bytes = 0;
  PyThreadState *thread = PyEval_SaveThread();
  eg_status status = eg_problem_plan(problem, examples, &tuning, &plan);
  if (status == EG_OK) status = eg_plan_workspace_size(plan, examples, &bytes);
  PyEval_RestoreThread(thread);
  PyObject *capsule = !PyErr_Occurred() && succeeded(status) ? PyCapsule_New(plan, capsule_name, destroy_plan) : NULL;
  if (capsule) return Py_BuildValue("NK", capsule, (unsigned long long)bytes);
  eg_plan_destroy(plan);
  return NULL;
}

// Tuning waits for the current stream of the array's framework.
static bool read_stream_of(PyObject *array, void **stream) {
  if (array == Py_None) return true;
  eg_tensor tensor;
  backing store;
  const bool ok = read_array(array, "a", NULL, &tensor, &store) &&
                  (tensor.device == EG_CPU || current_stream(&tensor, &store, stream));
  Py_XDECREF(store.owner);
  return ok;
}

PyObject *create_plan(PyObject *Py_UNUSED(module), PyObject *args) {
  const eg_problem *problem;
  PyObject *examples, *array;
  void *stream = NULL;
  if (!PyArg_ParseTuple(args, "O&O!O", to_problem, &problem, &PyTuple_Type, &examples, &array)) return NULL;
  if (!read_stream_of(array, &stream)) return NULL;
  call given;
  PyObject *result = read_examples(&given, examples) ? plan_and_workspace(problem, &given.arguments, stream) : NULL;
  release_call(&given);
  return result;
}

PyObject *describe_plan(PyObject *Py_UNUSED(module), PyObject *args) {
  const eg_plan *plan;
  const char *text;
  int what;
  if (!PyArg_ParseTuple(args, "O&i", to_plan, &plan, &what)) return NULL;
  if (!succeeded(eg_plan_describe(plan, (eg_description)what, &text))) return NULL;
  return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *plan_launches(PyObject *Py_UNUSED(module), PyObject *args) {
  const eg_plan *plan;
  return PyArg_ParseTuple(args, "O&", to_plan, &plan) ? PyLong_FromLong(eg_plan_launches(plan)) : NULL;
}

PyObject *emit_plan(PyObject *Py_UNUSED(module), PyObject *args) {
  const eg_plan *plan;
  const char *directory;
  PyObject *name_object;
  int format;
  if (!PyArg_ParseTuple(args, "O&iUy", to_plan, &plan, &format, &name_object, &directory)) return NULL;
  const char *name = c_string(name_object, "the name");
  if (!name) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  eg_status status = eg_plan_emit(plan, (eg_emit_format)format, name, directory);
  PyEval_RestoreThread(thread);
  return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyObject *inspect_array(PyObject *Py_UNUSED(module), PyObject *array) {
  eg_tensor tensor;
  backing store;
  PyObject *result = NULL;
  if (read_array(array, "the array", NULL, &tensor, &store)) {
    result = Py_BuildValue("OsNN", store.framework, eg_type_name(tensor.type), size_tuple(store.shape, tensor.rank),
                           gpu_of(&tensor));
  }
  Py_XDECREF(store.owner);
  return result;
}
