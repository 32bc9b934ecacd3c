// The library's PyTorch operators, and the questions that decide whether a call goes by way of them.
#ifndef EG_PYTHON_OPERATORS_H
#define EG_PYTHON_OPERATORS_H

#include "errors.h"

PyObject *register_operators(PyObject *module, PyObject *define);
PyObject *ask_is_watched(PyObject *module, PyObject *unused);
PyObject *ask_needs_operator(PyObject *module, PyObject *a);

#endif
