#include "plans.h"

#include <string.h>

#include "call.h"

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
  if (!PyArg_ParseTuple(fields, "zzpppppLzzip", &options->target, &out_dtype, &options->fast_accum, &options->tf32,
                        &options->precise, &options->batch_invariant, &options->debug, &max_m, &options->allow,
                        &options->deny, &options->max_candidates, &options->tune)) {
    blame_argument("options");
    return false;
  }
  options->out_dtype = out_dtype ? eg_type_from_name(out_dtype) : EG_NO_TYPE;
  options->max_m = max_m;
  return true;
}

// An exception, such as KeyboardInterrupt, stays pending until planning ends.
static void report_progress(void *callable, const char *activity, int done, int total) {
  const PyGILState_STATE state = PyGILState_Ensure();
  if (!PyErr_Occurred()) Py_XDECREF(PyObject_CallFunction(callable, "sii", activity, done, total));
  PyGILState_Release(state);
}

static bool prepare_tuning(const call *examples, PyObject *progress, eg_options *options) {
  if (!options->tune) return true;
  options->progress = progress ? report_progress : NULL;
  options->progress_context = progress;
  return examples->tensors[0].device == EG_CPU ||
         current_stream(&examples->tensors[0], &examples->stores[0], &options->stream);
}

PyObject *create_plan(PyObject *Py_UNUSED(module), PyObject *args) {
  PyObject *text, *fields, *operands[4], *progress = NULL;
  if (!PyArg_ParseTuple(args, "UOOOOO|O", &text, &fields, operands, operands + 1, operands + 2, operands + 3,
                        &progress))
    return NULL;
  eg_options options;
  const char *epilogue = c_string(text, "the epilogue");
  if (!epilogue || !read_options(fields, &options)) return NULL;

  call examples;
  eg_plan *plan = NULL;
  PyObject *capsule = NULL;
  if (read_call(&examples, operands, NULL) && prepare_tuning(&examples, progress, &options)) {
    PyThreadState *thread = PyEval_SaveThread();
    eg_status status = eg_plan_create(epilogue, &examples.arguments, &options, &plan);
    PyEval_RestoreThread(thread);
    if (!PyErr_Occurred() && succeeded(status)) capsule = PyCapsule_New(plan, capsule_name, destroy_plan);
    if (!capsule) eg_plan_destroy(plan);
  }
  release_call(&examples);
  return capsule;
}

static PyObject *shape_tuple(const int64_t *shape, int rank) {
  PyObject *tuple = PyTuple_New(rank);
  for (int axis = 0; tuple && axis < rank; axis++) {
    PyObject *size = PyLong_FromLongLong(shape[axis]);
    if (!size || PyTuple_SetItem(tuple, axis, size) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

static PyObject *output_list(const eg_plan *plan, const eg_arguments *arguments) {
  int count = eg_plan_output_count(plan);
  PyObject *list = PyList_New(count);
  for (int i = 0; list && i < count; i++) {
    eg_output_info info = {.size = sizeof info};
    PyObject *entry = NULL;
    if (succeeded(eg_plan_output_info(plan, arguments, i, &info))) {
      entry = Py_BuildValue("ssN", info.name, eg_type_name(info.type), shape_tuple(info.shape, info.rank));
    }
    if (!entry || PyList_SetItem(list, i, entry) < 0) Py_CLEAR(list);
  }
  return list;
}

PyObject *plan_layout(PyObject *Py_UNUSED(module), PyObject *args) {
  const eg_plan *plan;
  PyObject *operands[4], *result = NULL;
  if (!PyArg_ParseTuple(args, "O&OOOO", to_plan, &plan, operands, operands + 1, operands + 2, operands + 3))
    return NULL;
  call given;
  if (read_call(&given, operands, NULL)) {
    size_t bytes = 0;
    eg_status status = eg_plan_workspace_size(plan, &given.arguments, &bytes);
    if (status == EG_REPLAN) {
      result = Py_NewRef(Py_None);
    } else if (succeeded(status)) {
      result = Py_BuildValue("NK", output_list(plan, &given.arguments), (unsigned long long)bytes);
    }
  }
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
    PyObject *gpu = tensor.device == EG_CUDA ? PyLong_FromLong(tensor.device_index) : Py_NewRef(Py_None);
    result =
        Py_BuildValue("OsNN", store.framework, eg_type_name(tensor.type), shape_tuple(store.shape, tensor.rank), gpu);
  }
  Py_XDECREF(store.owner);
  return result;
}
