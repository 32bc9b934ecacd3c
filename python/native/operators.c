#include "operators.h"

#include "call.h"
#include "watchers.h"

// An exception stays pending until registering ends.
static int define_in_python(void *define, const char *schema) {
  PyObject *answer = PyErr_Occurred() ? NULL : PyObject_CallFunction(define, "s", schema);
  const bool wants_kernels = answer == Py_True;
  Py_XDECREF(answer);
  return wants_kernels;
}

PyObject *register_operators(PyObject *Py_UNUSED(module), PyObject *define) {
  const eg_status status = eg_torch_register(define_in_python, define);
  return !PyErr_Occurred() && succeeded(status) ? Py_NewRef(Py_None) : NULL;
}

PyObject *ask_is_watched(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused)) {
  return PyBool_FromLong(is_watched());
}

PyObject *ask_needs_operator(PyObject *Py_UNUSED(module), PyObject *a) {
  PyObject *values = stored_values(a);
  PyObject *answer = values ? PyBool_FromLong(needs_operator(values)) : NULL;
  Py_XDECREF(values);
  return answer;
}
