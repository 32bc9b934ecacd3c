// Problems, and the questions that compile nothing. _native.pyi has the functions' types.
#ifndef EG_PYTHON_PROBLEMS_H
#define EG_PYTHON_PROBLEMS_H

#include "errors.h"

// For "O&": the problem of a capsule, which keeps the reference.
int to_problem(PyObject *capsule, void *problem);

// Takes the reference, even if it fails.
PyObject *wrap_problem(const eg_problem *problem);

// Adds the functions of problems.c and questions.c to the module.
bool add_problem_functions(PyObject *module);
bool add_question_functions(PyObject *module);

// A tuple of `count` items, each made by item(context, index).
PyObject *make_tuple(PyObject *(*item)(const void *context, int index), const void *context, int count);

// A tuple of str, with None for NULL.
PyObject *name_tuple(const char *const *names, int count);

// Reads a tuple of at most EG_MAX_PROBLEM_INPUTS str, which keeps them alive.
bool read_names(PyObject *tuple, const char **names, int *count);

#endif
