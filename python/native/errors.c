#include "errors.h"

#include <stdarg.h>
#include <string.h>

static PyObject *error_type, *needs_operator_type;

bool add_error_type(PyObject *module) {
  error_type = PyErr_NewExceptionWithDoc("epigemm.Error", "A call that epigemm cannot serve. Nothing was written.",
                                         PyExc_ValueError, NULL);
  if (!error_type || PyModule_AddObjectRef(module, "Error", error_type) < 0) return false;
  needs_operator_type = PyErr_NewException("epigemm._native.NeedsOperator", error_type, NULL);
  return needs_operator_type && PyModule_AddObjectRef(module, "NeedsOperator", needs_operator_type) == 0;
}

void raise_needs_operator(const char *name, const char *reason) {
  PyErr_Format(needs_operator_type, "%s %s", name, reason);
}

bool is_operator_needed(void) { return PyErr_ExceptionMatches(needs_operator_type); }

void raise_error(const char *format, ...) {
  va_list values;
  va_start(values, format);
  PyErr_FormatV(error_type, format, values);
  va_end(values);
}

void blame_argument(const char *name) {
  if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError)) return;
  PyObject *type, *cause, *traceback;
  PyErr_Fetch(&type, &cause, &traceback);
  PyErr_NormalizeException(&type, &cause, &traceback);
  PyErr_Format(type == needs_operator_type ? type : error_type, "%s cannot be used: %S", name, cause);
  Py_XDECREF(type);
  Py_XDECREF(cause);
  Py_XDECREF(traceback);
}

bool succeeded(eg_status status) {
  if (status == EG_OK) return true;
  PyObject *type = error_type;
  if (status == EG_NO_MEMORY) type = PyExc_MemoryError;
  if (status == EG_DEVICE_ERROR || status == EG_INTERNAL) type = PyExc_RuntimeError;
  PyErr_Format(type, "%s", eg_last_error());
  return false;
}

const char *c_string(PyObject *text, const char *what) {
  Py_ssize_t length;
  const char *bytes = PyUnicode_AsUTF8AndSize(text, &length);
  if (!bytes) {
    blame_argument(what);
  } else if (strlen(bytes) != (size_t)length) {
    raise_error("%s contains a NUL character", what);
    return NULL;
  }
  return bytes;
}
