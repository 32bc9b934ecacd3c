#include "run.h"

#include <stdlib.h>

#include "lookup.h"
#include "plans.h"
#include "problems.h"
#include "streams.h"

enum { A, B, INPUTS, OUT, STREAM, SETTINGS, FIRST_PLAN, PARAMETER_COUNT };

// A framework reuses freed memory in the order of the stream it was allocated on, so that must be the stream we run on.
static PyObject *allocate(const call *self, PyObject *allocator, PyObject *stream) {
  if (stream == Py_None || self->tensors[0].device == EG_CPU) return PyObject_CallNoArgs(allocator);
  return PyObject_CallMethod(self->stores[0].framework, "allocate_on", "OOi", allocator, stream,
                             self->tensors[0].device_index);
}

static bool allocate_outputs(call *self, int count, PyObject *allocators, PyObject *stream) {
  if (!extend_outputs(self, count)) return false;
  for (int i = 0; i < count; i++) {
    if (self->outputs[i]) continue;
    PyObject *array = allocate(self, PyTuple_GetItem(allocators, FIRST_OUTPUT_ALLOCATOR + i), stream);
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
static bool run_plan(const call *self, const eg_cached_plan *cached, PyObject *allocators, PyObject *stream,
                     eg_status *status) {
  const eg_plan *plan = cached->plan;
  const size_t bytes = cached->workspace_bytes;
  if (bytes == 0 || self->tensors[0].device == EG_CPU) {
    void *memory = bytes ? malloc(bytes) : NULL;
    if (bytes && !memory) return PyErr_NoMemory() != NULL;
    *status = launch(self, plan, memory, bytes);
    free(memory);
    return true;
  }
  PyObject *array = allocate(self, PyTuple_GetItem(allocators, WORKSPACE_ALLOCATOR), stream);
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

// As run_plan.
static bool find_and_run(call *self, const eg_problem *problem, const eg_plan *first, PyObject *stream,
                         eg_status *status) {
  const eg_cached_plan *cached = find_plan(self, problem, first);
  PyObject *allocators = cached ? find_allocators(self, cached) : NULL;
  const bool ok = allocators && allocate_outputs(self, cached->output_count, allocators, stream) &&
                  run_plan(self, cached, allocators, stream, status);
  Py_XDECREF(allocators);
  eg_plan_cache_release(cached);
  return ok;
}

static PyObject *run_call(call *self, PyObject *const *args, PyObject *problem_capsule) {
  const eg_problem *problem;
  const eg_plan *first = NULL;
  const bool has_out = args[OUT] != Py_None;
  if (!to_problem(problem_capsule, (void *)&problem)) return NULL;
  if (args[FIRST_PLAN] != Py_None && !to_plan(args[FIRST_PLAN], (void *)&first)) return NULL;
  if (has_out && !check_out_count(problem, self->arguments.output_count)) return NULL;
  eg_status status = EG_OK;
  bool ok = find_and_run(self, problem, first, args[STREAM], &status);
  // A guard failed on the new outputs, which are not aligned as they were taken to be. They are arguments now.
  if (ok && status == EG_REPLAN) ok = find_and_run(self, problem, first, args[STREAM], &status);
  return ok && succeeded(status) && (!has_out || report_writes(self)) ? result_of(self) : NULL;
}

PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
  if (count != PARAMETER_COUNT) return PyErr_Format(PyExc_TypeError, "run takes %d arguments", PARAMETER_COUNT);
  call self;
  PyObject *problem = read_call(&self, args, args[STREAM]) ? find_problem(&self, args[SETTINGS], args) : NULL;
  other_streams others;
  PyObject *result = problem && follow_other_streams(&self, &others) ? run_call(&self, args, problem) : NULL;
  if (result && !precede_other_streams(&self, &others)) Py_CLEAR(result);
  Py_XDECREF(problem);
  release_call(&self);
  return result;
}
