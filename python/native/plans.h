// Making and questioning plans, which Python holds as capsules. epigemm/_native.pyi gives the signatures.
#ifndef EG_PYTHON_PLANS_H
#define EG_PYTHON_PLANS_H

#include "errors.h"

// A converter for PyArg_ParseTuple's "O&", into a const eg_plan *.
int to_plan(PyObject *capsule, void *plan);

bool read_options(PyObject *fields, eg_options *options);

PyObject *infer_problem(PyObject *module, PyObject *args);
PyObject *create_plan(PyObject *module, PyObject *args);
PyObject *describe_plan(PyObject *module, PyObject *args);
PyObject *plan_launches(PyObject *module, PyObject *args);
PyObject *emit_plan(PyObject *module, PyObject *args);
PyObject *inspect_array(PyObject *module, PyObject *array);

#endif
