#include "lookup.h"

#include "examples.h"
#include "problems.h"

static PyObject *problems, *declare, *allocators, *make_allocators, *progress;

PyObject *set_up_lookup(PyObject *Py_UNUSED(module), PyObject *args) {
  if (!PyArg_ParseTuple(args, "O!OO!OO", &PyDict_Type, &problems, &declare, &PyDict_Type, &allocators, &make_allocators,
                        &progress)) {
    return NULL;
  }
  Py_INCREF(args);  // which keeps them all
  return Py_NewRef(Py_None);
}

// ---- The problem ----

enum { MOST_KEY_WORDS = 4 + 2 * MAX_METADATA + MAX_TENSORS * (1 + EG_MAX_RANK) };

static bool is_host_scalar(const eg_tensor *tensor) { return tensor->rank == 0 && tensor->device == EG_CPU; }
static bool is_packed(const eg_tensor *tensor) { return tensor->type == EG_I4 || tensor->type == EG_U4; }

// Bit i says that input i is a host scalar. False unless that is all there is to declare, as in most calls.
static bool only_scalars_count(const call *self, long *scalars) {
  enum { MOST_BITS = 62 };
  const int count = self->arguments.input_count;
  if (self->metadata_count > 0 || self->b_count > 1 || count > MOST_BITS) return false;
  *scalars = 0;
  for (int i = 0; i < count; i++) {
    if (is_packed(&self->tensors[i])) return false;
    *scalars |= (long)is_host_scalar(&self->tensors[i]) << i;
  }
  return true;
}

static int64_t *append_kind(int64_t *next, const eg_tensor *tensor) {
  *next++ = tensor->rank | tensor->type << 8 | tensor->device << 16 | (tensor->scale != NULL) << 24 |
            (tensor->zero != NULL) << 25;
  if (!tensor->scale) return next;
  *next++ = tensor->block[0];
  *next++ = tensor->block[1];
  return next;
}

// What a problem declares of the arguments. A tape's text also depends on their library, types and shapes.
static PyObject *kinds_of(const call *self, bool is_tape) {
  long scalars = 0;
  if (!is_tape && only_scalars_count(self, &scalars)) return PyLong_FromLong(scalars);
  int64_t words[MOST_KEY_WORDS], *next = words;
  *next++ = self->b_count;
  if (is_tape) *next++ = (int64_t)(intptr_t)self->stores[0].framework;
  for (int i = 0; i < self->arguments.input_count + self->arguments.output_count; i++) {
    const eg_tensor *tensor = &self->tensors[i];
    next = append_kind(next, tensor);
    for (int axis = 0; is_tape && axis < tensor->rank; axis++) *next++ = tensor->shape[axis];
  }
  return PyBytes_FromStringAndSize((const char *)words, (next - words) * (Py_ssize_t)sizeof *words);
}

// (settings, kinds, the inputs' names...)
static PyObject *key_of(const call *self, PyObject *settings, PyObject *inputs) {
  PyObject *epilogue = PyTuple_CheckExact(settings) ? PyTuple_GetItem(settings, 0) : settings, *name;
  PyObject *kinds = epilogue ? kinds_of(self, !PyUnicode_CheckExact(epilogue)) : NULL;
  PyObject *key = kinds ? PyTuple_New(2 + PyDict_Size(inputs)) : NULL;
  if (!key) {
    Py_XDECREF(kinds);
    return NULL;
  }
  PyTuple_SetItem(key, 0, Py_NewRef(settings));
  PyTuple_SetItem(key, 1, kinds);
  for (Py_ssize_t position = 0, i = 2; PyDict_Next(inputs, &position, &name, NULL); i++) {
    PyTuple_SetItem(key, i, Py_NewRef(name));
  }
  return key;
}

PyObject *find_problem(const call *self, PyObject *settings, PyObject *const *operands) {
  PyObject *key = key_of(self, settings, operands[2]);
  if (!key) return NULL;
  PyObject *problem = Py_XNewRef(PyDict_GetItemWithError(problems, key));
  if (!problem) {
    PyErr_Clear();  // settings that cannot be hashed are invalid, and declaring says why
    problem = PyObject_CallFunctionObjArgs(declare, settings, operands[0], operands[1], operands[2], operands[3], NULL);
    if (problem && PyDict_SetItem(problems, key, problem) < 0) Py_CLEAR(problem);
  }
  Py_DECREF(key);
  return problem;
}

bool check_out_count(const eg_problem *problem, int count) {
  const int wanted = eg_problem_output_count(problem);
  if (count >= wanted) return true;  // the library refuses more
  PyObject *names = PyUnicode_FromString(eg_problem_output_name(problem, 0));
  for (int i = 1; names && i < wanted; i++) {
    PyUnicode_AppendAndDel(&names, PyUnicode_FromFormat(", %s", eg_problem_output_name(problem, i)));
  }
  if (names)
    raise_error("out has %d entries, but the epilogue returns %d (%U); None allocates one", count, wanted, names);
  Py_XDECREF(names);
  return false;
}

// ---- The plan ----

// An exception, such as KeyboardInterrupt, stays pending until planning ends.
void report_progress(void *Py_UNUSED(context), const char *activity, int done, int total) {
  const PyGILState_STATE state = PyGILState_Ensure();
  if (!PyErr_Occurred()) Py_XDECREF(PyObject_CallFunction(progress, "sii", activity, done, total));
  PyGILState_Release(state);
}

// A hit is quicker than letting go of the GIL.
const eg_cached_plan *find_plan(const call *self, const eg_problem *problem, const eg_plan *first) {
  const eg_cached_plan *found = NULL;
  eg_lookup lookup = {.size = sizeof lookup, .first = first, .only_known = true};
  eg_status status = eg_plan_cache_find(problem, &self->arguments, &lookup, &found);
  if (status == EG_OK) return found;
  if (status == EG_REPLAN) {
    lookup = (eg_lookup){.size = sizeof lookup, .first = first, .stream = self->stream, .progress = report_progress};
    PyThreadState *thread = PyEval_SaveThread();
    status = eg_plan_cache_find(problem, &self->arguments, &lookup, &found);
    PyEval_RestoreThread(thread);
  }
  if (!PyErr_Occurred() && succeeded(status)) return found;
  eg_plan_cache_release(found);
  return NULL;
}

// ---- The allocators ----

static PyObject *output_at(const void *cached, int index) {
  const eg_output_info *info = ((const eg_cached_plan *)cached)->outputs[index];
  return Py_BuildValue("Ns", size_tuple(info->shape, info->rank), eg_type_name(info->type));
}

PyObject *find_allocators(const call *self, const eg_cached_plan *cached) {
  enum { ID_BITS = 20 };
  PyObject *framework = self->stores[0].framework;
  // Arrays of two frameworks may have one layout.
  PyObject *key = PyLong_FromUnsignedLongLong(cached->id ^ (uint64_t)(uintptr_t)framework << ID_BITS);
  if (!key) return NULL;
  PyObject *found = PyDict_GetItem(allocators, key);
  if (found && PyTuple_GetItem(found, ALLOCATORS_FRAMEWORK) == framework) {
    Py_INCREF(found);
  } else {
    found = PyObject_CallFunction(make_allocators, "ONKN", framework, gpu_of(&self->tensors[0]),
                                  (unsigned long long)cached->workspace_bytes,
                                  make_tuple(output_at, cached, cached->output_count));
    if (found && PyDict_SetItem(allocators, key, found) < 0) Py_CLEAR(found);
  }
  Py_DECREF(key);
  return found;
}

// ---- The cache as a whole ----

PyObject *plan_cache_info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
  eg_plan_cache_info info = {.size = sizeof info};
  if (!succeeded(eg_plan_cache_get_info(&info))) return NULL;
  return Py_BuildValue("{sKsKsKsLsLsL}", "bytes", (unsigned long long)info.bytes, "limit",
                       (unsigned long long)info.limit, "history_bytes", (unsigned long long)info.history_bytes,
                       "layouts", (long long)info.layouts, "plans", (long long)info.plans, "plans_made",
                       (long long)info.plans_made);
}

PyObject *set_plan_cache_limit(PyObject *Py_UNUSED(module), PyObject *bytes) {
  const size_t limit = PyLong_AsSize_t(bytes);
  if (PyErr_Occurred()) return NULL;
  eg_plan_cache_set_limit(limit);
  return Py_NewRef(Py_None);
}
