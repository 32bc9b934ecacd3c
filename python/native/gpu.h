// The library's device calls, for work on a GPU without an array framework.
#ifndef EG_PYTHON_GPU_H
#define EG_PYTHON_GPU_H

#include "errors.h"

PyObject *gpu_target(PyObject *module, PyObject *args);
PyObject *gpu_count(PyObject *module, PyObject *unused);
PyObject *gpu_allocate(PyObject *module, PyObject *args);
PyObject *gpu_free(PyObject *module, PyObject *args);
PyObject *gpu_copy(PyObject *module, PyObject *args);
PyObject *gpu_synchronize(PyObject *module, PyObject *args);

#endif
