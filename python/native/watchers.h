// Whether something in PyTorch wants to see or change the calling thread's operators. A repeated call asks this.
#ifndef EG_PYTHON_WATCHERS_H
#define EG_PYTHON_WATCHERS_H

#include "errors.h"

// set_up_watchers(ignored keys, autocast keys, has_function_mode, get_default_dtype, profiler's globals, forward_ad's
// globals)
PyObject *set_up_watchers(PyObject *module, PyObject *args);

// A mode, a tracer, a transform, the profiler or forward-mode AD.
bool is_watched(void);
bool is_autocast_on(void);

// A number that stands for PyTorch's default type of floats; 0 without PyTorch.
intptr_t default_float(void);

#endif
