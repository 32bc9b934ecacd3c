// Reads again what an epilogue function names, for _expression/tracer/shortcut.py. A repeated call does this.
#ifndef EG_PYTHON_READS_H
#define EG_PYTHON_READS_H

#include "errors.h"

bool add_read_functions(PyObject *module);

#endif
