#include "run.h"

#include <stdlib.h>
#include <string.h>

#include "call.h"
#include "plans.h"
#include "streams.h"

enum { A, B, INPUTS, OUT, STREAM, SETTINGS, BINDINGS, BIND, PARAMETER_COUNT };

// The fields of Binding in _call/binding.py.
enum { PLAN, OUTPUT_ALLOCATORS, WORKSPACE_ALLOCATOR, WORKSPACE_BYTES };

// The largest power of two, up to 16, that divides the address.
static int64_t alignment_of(const void *address) {
  uintptr_t bits = (uintptr_t)address | 16;
  return (int64_t)(bits & -bits);
}

static int64_t *append_layout(int64_t *next, const eg_tensor *tensor) {
  bool host_scalar = tensor->rank == 0 && tensor->device == EG_CPU;
  *next++ = tensor->rank | (int64_t)tensor->type << 8 | (int64_t)tensor->device << 16 |
            (host_scalar ? 0 : alignment_of(tensor->data)) << 24 | (int64_t)(uint16_t)tensor->device_index << 32 |
            (int64_t)(tensor->scale != NULL) << 48 | (int64_t)(tensor->zero != NULL) << 49;
  for (int axis = 0; axis < tensor->rank; axis++) {
    *next++ = tensor->shape[axis];
    *next++ = tensor->strides[axis];
  }
  if (tensor->scale) {
    *next++ = tensor->block[0];
    *next++ = tensor->block[1];
  }
  return next;
}

// Everything about the arrays that choosing a kernel and allocating the outputs may depend on.
static PyObject *layout_bytes(const call *self) {
  int64_t words[1 + (MAX_TENSORS + MAX_METADATA) * (3 + 2 * EG_MAX_RANK)], *next = words;
  *next++ = (int64_t)(intptr_t)self->stores[0].framework;
  for (int i = 0; i < self->arguments.input_count + self->arguments.output_count; i++) {
    next = append_layout(next, &self->tensors[i]);
  }
  for (int i = 0; i < self->metadata_count; i++) next = append_layout(next, &self->metadata[i]);
  return PyBytes_FromStringAndSize((const char *)words, (next - words) * (Py_ssize_t)sizeof *words);
}

// (settings, layouts, the inputs' names...)
static PyObject *key_of(const call *self, PyObject *const *args) {
  PyObject *layouts = layout_bytes(self), *name;
  PyObject *key = layouts ? PyTuple_New(self->arguments.input_count) : NULL;
  if (!key) {
    Py_XDECREF(layouts);
    return NULL;
  }
  PyTuple_SetItem(key, 0, Py_NewRef(args[SETTINGS]));
  PyTuple_SetItem(key, 1, layouts);
  for (Py_ssize_t position = 0, i = 2; PyDict_Next(args[INPUTS], &position, &name, NULL); i++) {
    PyTuple_SetItem(key, i, Py_NewRef(name));
  }
  return key;
}

static PyObject *make_binding(PyObject *const *args, PyObject *key, PyObject *out) {
  PyObject *binding =
      PyObject_CallFunctionObjArgs(args[BIND], args[SETTINGS], args[A], args[B], args[INPUTS], out, NULL);
  if (binding && PyDict_SetItem(args[BINDINGS], key, binding) < 0) Py_CLEAR(binding);
  return binding;
}

static PyObject *find_binding(PyObject *const *args, PyObject *key) {
  PyObject *binding = PyDict_GetItemWithError(args[BINDINGS], key);
  if (binding) return Py_NewRef(binding);
  PyErr_Clear();  // settings that cannot be hashed are invalid, and binding says why
  return make_binding(args, key, args[OUT]);
}

// A framework reuses freed memory in the order of the stream it was allocated on, so that must be the stream we run on.
static PyObject *allocate(const call *self, PyObject *allocator, PyObject *stream) {
  if (stream == Py_None || self->tensors[0].device == EG_CPU) return PyObject_CallNoArgs(allocator);
  return PyObject_CallMethod(self->stores[0].framework, "allocate_on", "OOi", allocator, stream,
                             self->tensors[0].device_index);
}

static bool allocate_outputs(call *self, PyObject *binding, PyObject *stream) {
  PyObject *allocators = PyTuple_GetItem(binding, OUTPUT_ALLOCATORS);
  if (!allocators || !extend_outputs(self, PyTuple_Size(allocators))) return false;
  for (int i = 0; i < self->arguments.output_count; i++) {
    if (self->outputs[i]) continue;
    PyObject *array = allocate(self, PyTuple_GetItem(allocators, i), stream);
    if (!array || !set_output(self, i, array)) return false;
  }
  return true;
}

static eg_status launch(const call *self, const eg_plan *plan, void *workspace, size_t bytes) {
  bool must_wait = false;
  for (int i = 0; i < self->arguments.input_count + self->arguments.output_count; i++) {
    must_wait |= self->stores[i].synchronous;
  }
  for (int i = 0; i < self->metadata_count; i++) must_wait |= self->metadata_stores[i].synchronous;
  PyThreadState *thread = PyEval_SaveThread();
  eg_status status = eg_plan_run(plan, &self->arguments, workspace, bytes, self->stream);
  if (status == EG_OK && must_wait && self->tensors[0].device == EG_CUDA) {
    status = eg_gpu_synchronize(self->tensors[0].device_index);
  }
  PyEval_RestoreThread(thread);
  return status;
}

// False means a Python exception; a failure of the library is left in `status`.
static bool run_binding(const call *self, PyObject *binding, PyObject *stream, eg_status *status) {
  const eg_plan *plan;
  if (!to_plan(PyTuple_GetItem(binding, PLAN), (void *)&plan)) return false;
  size_t bytes = PyLong_AsSize_t(PyTuple_GetItem(binding, WORKSPACE_BYTES));
  if (bytes == 0 || self->tensors[0].device == EG_CPU) {
    void *memory = bytes ? malloc(bytes) : NULL;
    if (bytes && !memory) return PyErr_NoMemory() != NULL;
    *status = launch(self, plan, memory, bytes);
    free(memory);
    return true;
  }
  PyObject *array = allocate(self, PyTuple_GetItem(binding, WORKSPACE_ALLOCATOR), stream);
  if (!array) return false;
  eg_tensor workspace;
  backing store;
  bool ok = read_array(array, "the workspace", self->stream, &workspace, &store);
  if (ok) *status = launch(self, plan, workspace.data, bytes);
  Py_XDECREF(store.owner);
  Py_DECREF(array);
  return ok;
}

static PyObject *result_of(const call *self) {
  int count = self->arguments.output_count;
  if (count == 1) return Py_NewRef(self->outputs[0]);
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) PyTuple_SetItem(tuple, i, Py_NewRef(self->outputs[i]));
  return tuple;
}

// Tells the frameworks which of the caller's arrays have changed.
static bool report_writes(const call *self) {
  for (int i = 0; i < self->arguments.output_count; i++) {
    PyObject *framework = self->stores[self->arguments.input_count + i].framework;
    PyObject *none = PyObject_CallMethod(framework, "written", "(O)", self->outputs[i]);
    if (!none) return false;
    Py_DECREF(none);
  }
  return true;
}

static PyObject *run_call(call *self, PyObject *const *args, PyObject *key) {
  eg_status status = EG_OK;
  PyObject *binding = find_binding(args, key);
  bool ok =
      binding && allocate_outputs(self, binding, args[STREAM]) && run_binding(self, binding, args[STREAM], &status);
  PyObject *result = ok ? result_of(self) : NULL;
  if (result && status == EG_REPLAN) {
    // A guard failed on something that the key leaves out, such as where the new outputs lie.
    Py_DECREF(binding);
    binding = make_binding(args, key, result);
    ok = binding && run_binding(self, binding, args[STREAM], &status);
  }
  if (result && !(ok && succeeded(status) && (args[OUT] == Py_None || report_writes(self)))) Py_CLEAR(result);
  Py_XDECREF(binding);
  return result;
}

PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  if (count != PARAMETER_COUNT) return PyErr_Format(PyExc_TypeError, "run takes %d arguments", PARAMETER_COUNT);
  call self;
  PyObject *key = read_call(&self, args, args[STREAM]) ? key_of(&self, args) : NULL;
  other_streams others;
  PyObject *result = key && follow_other_streams(&self, &others) ? run_call(&self, args, key) : NULL;
  if (result && !precede_other_streams(&self, &others)) Py_CLEAR(result);
  Py_XDECREF(key);
  release_call(&self);
  return result;
}
