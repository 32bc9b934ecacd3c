#include "lookup.h"

#include <string.h>

#include "examples.h"
#include "problems.h"
#include "watchers.h"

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

enum { MOST_KEY_WORDS = 6 + 2 * MAX_METADATA + MAX_TENSORS * (1 + EG_MAX_RANK) };

typedef struct kinds {
  Py_ssize_t bytes;
  int64_t words[MOST_KEY_WORDS];
} kinds;

// -1 means a Python exception. Only JAX has such a setting, and its calls are slow already.
static int has_64_bits(const backing *store) {
  if (!store->synchronous) return true;
  PyObject *answer = PyObject_CallMethod(store->framework, "has_64_bits", NULL);
  const int truth = answer ? PyObject_IsTrue(answer) : -1;
  Py_XDECREF(answer);
  return truth;
}

// What a problem declares of the arguments. A tape's text also depends on their library, types and shapes, and on the
// frameworks' default types.
static bool read_kinds(const call *self, bool is_tape, kinds *result) {
  int64_t *next = result->words;
  *next++ = self->b_count | self->a_count << 8;
  if (is_tape) {
    const int is_wide = has_64_bits(&self->stores[0]);
    if (is_wide < 0) return false;
    *next++ = (int64_t)(intptr_t)self->stores[0].framework;
    *next++ = is_wide;
    *next++ = default_float();
  }
  for (int i = 0; i < self->arguments.input_count + self->arguments.output_count; i++) {
    const eg_tensor *tensor = &self->tensors[i];
    *next++ = tensor->rank | tensor->type << 8 | tensor->device << 16 | (tensor->scale != NULL) << 24 |
              (tensor->zero != NULL) << 25 | (tensor->index != NULL) << 26 | (tensor->index_axis != 0) << 27;
    for (int side = 0; tensor->scale && side < 2; side++) *next++ = tensor->block[side];
    for (int axis = 0; is_tape && axis < tensor->rank; axis++) *next++ = tensor->shape[axis];
    if (is_tape && tensor->index && tensor->index->rank > 0) *next++ = tensor->index->shape[0];
  }
  result->bytes = (char *)next - (char *)result->words;
  return true;
}

enum { KEY_SETTINGS, KEY_KINDS, KEY_FIRST_NAME };

static PyObject *key_of(PyObject *settings, const kinds *given, PyObject *inputs) {
  PyObject *bytes = PyBytes_FromStringAndSize((const char *)given->words, given->bytes), *name;
  PyObject *key = bytes ? PyTuple_New(KEY_FIRST_NAME + PyDict_Size(inputs)) : NULL;
  if (!key) {
    Py_XDECREF(bytes);
    return NULL;
  }
  PyTuple_SetItem(key, KEY_SETTINGS, Py_NewRef(settings));
  PyTuple_SetItem(key, KEY_KINDS, bytes);
  for (Py_ssize_t position = 0, i = KEY_FIRST_NAME; PyDict_Next(inputs, &position, &name, NULL); i++) {
    PyTuple_SetItem(key, i, Py_NewRef(name));
  }
  return key;
}

// The last call with each epilogue object. Comparing with it spares making and hashing a key.
typedef struct recent_call {
  PyObject *key, *problem;
  PyObject *settings;  // this and the rest are the key's
  const char *kinds;
  Py_ssize_t kind_bytes, name_count;
} recent_call;

static recent_call *recent_call_of(const PyObject *epilogue) {
  enum { SLOTS = 251 };
  static recent_call slots[SLOTS];
  return &slots[(uintptr_t)epilogue % SLOTS];
}

// By identity, since comparing values could run Python code, and that could change the slot.
static bool are_same_settings(PyObject *x, PyObject *y) {
  if (x == y) return true;
  if (!PyTuple_CheckExact(x) || !PyTuple_CheckExact(y) || Py_SIZE(x) != Py_SIZE(y)) return false;
  for (Py_ssize_t i = 0; i < Py_SIZE(x); i++) {
    if (!are_same_settings(PyTuple_GetItem(x, i), PyTuple_GetItem(y, i))) return false;
  }
  return true;
}

// The names' texts belong to their objects, which the key keeps, so equal addresses are equal names.
static bool repeats(const recent_call *recent, const call *self, PyObject *settings, const kinds *given) {
  if (recent->kind_bytes != given->bytes || !are_same_settings(recent->settings, settings)) return false;
  const eg_tensor *named = self->tensors + self->a_count + self->b_count;
  if (recent->name_count != self->tensors + self->arguments.input_count - named) return false;
  for (Py_ssize_t i = 0; i < recent->name_count; i++) {
    if (PyUnicode_AsUTF8AndSize(PyTuple_GetItem(recent->key, KEY_FIRST_NAME + i), NULL) != named[i].name) return false;
  }
  return memcmp(recent->kinds, given->words, (size_t)given->bytes) == 0;
}

static void remember(recent_call *recent, PyObject *key, PyObject *problem) {
  const recent_call old = *recent;
  PyObject *bytes = PyTuple_GetItem(key, KEY_KINDS);
  *recent = (recent_call){.key = Py_NewRef(key),
                          .problem = Py_NewRef(problem),
                          .settings = PyTuple_GetItem(key, KEY_SETTINGS),
                          .kinds = PyBytes_AsString(bytes),
                          .kind_bytes = PyBytes_Size(bytes),
                          .name_count = PyTuple_Size(key) - KEY_FIRST_NAME};
  Py_XDECREF(old.key);
  Py_XDECREF(old.problem);
}

PyObject *find_problem(const call *self, PyObject *settings, PyObject *const *operands) {
  PyObject *epilogue = PyTuple_CheckExact(settings) ? PyTuple_GetItem(settings, 0) : settings;
  if (!epilogue) return NULL;
  kinds given;
  if (!read_kinds(self, !PyUnicode_CheckExact(epilogue), &given)) return NULL;
  recent_call *recent = recent_call_of(epilogue);
  if (repeats(recent, self, settings, &given)) return Py_NewRef(recent->problem);

  PyObject *key = key_of(settings, &given, operands[2]);
  if (!key) return NULL;
  PyObject *problem = Py_XNewRef(PyDict_GetItemWithError(problems, key));
  if (!problem) {
    PyErr_Clear();  // settings that cannot be hashed are invalid, and declaring says why
    problem = PyObject_CallFunctionObjArgs(declare, settings, operands[0], operands[1], operands[2], operands[3], NULL);
    if (problem && PyDict_SetItem(problems, key, problem) < 0) Py_CLEAR(problem);
  }
  if (problem) remember(recent, key, problem);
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

static PyObject *look_up_allocators(const call *self, const eg_cached_plan *cached) {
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

// The slots spare making and hashing a key.
PyObject *find_allocators(const call *self, const eg_cached_plan *cached) {
  enum { SLOTS = 256 };
  static struct recent_allocators {
    uint64_t id;
    PyObject *framework, *allocators;
  } slots[SLOTS];
  struct recent_allocators *recent = &slots[cached->id % SLOTS];
  if (recent->id == cached->id && recent->framework == self->stores[0].framework) return Py_NewRef(recent->allocators);
  PyObject *found = look_up_allocators(self, cached);
  if (!found) return NULL;
  PyObject *old = recent->allocators;
  *recent = (struct recent_allocators){cached->id, self->stores[0].framework, Py_NewRef(found)};
  Py_XDECREF(old);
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
