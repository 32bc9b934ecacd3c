#include "gpu.h"

static int to_address(PyObject *number, void *address) {
  *(void **)address = PyLong_AsVoidPtr(number);
  return !PyErr_Occurred();
}

// Takes the GIL back after a call that blocks.
static PyObject *finish(PyThreadState *thread, eg_status status) {
  PyEval_RestoreThread(thread);
  return succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyObject *gpu_target(PyObject *Py_UNUSED(module), PyObject *args) {
  int index, count = 0;
  if (!PyArg_ParseTuple(args, "i", &index)) return NULL;
  const eg_status status = eg_gpu_count(&count);
  if (status != EG_UNAVAILABLE && !succeeded(status)) return NULL;
  eg_device_info info = {.size = sizeof info};
  if (count > 0 && !succeeded(eg_device_get_info(EG_CUDA, index, &info))) return NULL;
  return PyUnicode_FromString(info.target);
}

PyObject *gpu_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
  int count = 0;
  const eg_status status = eg_gpu_count(&count);
  return status == EG_UNAVAILABLE || succeeded(status) ? PyLong_FromLong(count) : NULL;
}

PyObject *gpu_allocate(PyObject *Py_UNUSED(module), PyObject *args) {
  int index;
  Py_ssize_t bytes;
  void *memory;
  if (!PyArg_ParseTuple(args, "in", &index, &bytes)) return NULL;
  return succeeded(eg_gpu_allocate(index, (size_t)bytes, &memory)) ? PyLong_FromVoidPtr(memory) : NULL;
}

PyObject *gpu_free(PyObject *Py_UNUSED(module), PyObject *args) {
  int index;
  void *memory;
  if (!PyArg_ParseTuple(args, "iO&", &index, to_address, &memory)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  const eg_status waited = eg_gpu_synchronize(index);  // a kernel may still use the memory
  const eg_status freed = eg_gpu_free(index, memory);
  return finish(thread, freed ? freed : waited);
}

PyObject *gpu_copy(PyObject *Py_UNUSED(module), PyObject *args) {
  int index;
  void *to, *from;
  Py_ssize_t bytes;
  if (!PyArg_ParseTuple(args, "iO&O&n", &index, to_address, &to, to_address, &from, &bytes)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  return finish(thread, eg_gpu_copy(index, to, from, (size_t)bytes));
}

PyObject *gpu_synchronize(PyObject *Py_UNUSED(module), PyObject *args) {
  int index;
  if (!PyArg_ParseTuple(args, "i", &index)) return NULL;
  PyThreadState *thread = PyEval_SaveThread();
  return finish(thread, eg_gpu_synchronize(index));
}
