// From failures to Python exceptions. Each function that returns false or NULL has set one.
#ifndef EG_PYTHON_ERRORS_H
#define EG_PYTHON_ERRORS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "epigemm.h"

bool add_error_type(PyObject *module);

// Raises epigemm.Error. The format is PyUnicode_FromFormat's.
void raise_error(const char *format, ...);
#define REFUSE(...) (raise_error(__VA_ARGS__), false)

// Raises the kind of epigemm.Error on which `gemm` turns to PyTorch's operators; tells whether that is pending.
void raise_needs_operator(const char *name, const char *reason);
bool is_operator_needed(void);

// Turns the pending exception, which came from reading an argument, into an epigemm.Error that names it.
void blame_argument(const char *name);

// Raises what a failed status and eg_last_error say.
bool succeeded(eg_status status);

// The UTF-8 of a str, owned by it. `what` names it in an error.
const char *c_string(PyObject *text, const char *what);

#endif
