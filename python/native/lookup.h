// From a call to its plan in the library's cache, and to the functions that allocate for it.
#ifndef EG_PYTHON_LOOKUP_H
#define EG_PYTHON_LOOKUP_H

#include "call.h"

// set_up_lookup(problems, declare, allocators, make_allocators, progress); _call/binding.py has them.
PyObject *set_up_lookup(PyObject *module, PyObject *args);

// A reference to the problem's capsule. `operands` are as for read_call.
PyObject *find_problem(const call *self, PyObject *settings, PyObject *const *operands);

// Refuses an `out` with another number of entries than the problem has outputs.
bool check_out_count(const eg_problem *problem, int count);

// For eg_plan_cache_release. `first` is a plan to try first, or NULL.
const eg_cached_plan *find_plan(const call *self, const eg_problem *problem, const eg_plan *first);

// A reference to a tuple: a's framework, the workspace's allocator, and each output's.
enum { ALLOCATORS_FRAMEWORK, WORKSPACE_ALLOCATOR, FIRST_OUTPUT_ALLOCATOR };
PyObject *find_allocators(const call *self, const eg_cached_plan *cached);

// An eg_progress that calls Python's.
void report_progress(void *context, const char *activity, int done, int total);

// {bytes, limit...} as in eg_plan_cache_info, and eg_plan_cache_set_limit.
PyObject *plan_cache_info(PyObject *module, PyObject *unused);
PyObject *set_plan_cache_limit(PyObject *module, PyObject *bytes);

#endif
