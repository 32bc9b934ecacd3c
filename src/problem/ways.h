// The choice between two builds of one request, which lower it in different ways.
#ifndef EG_PROBLEM_WAYS_H
#define EG_PROBLEM_WAYS_H

#include "problem/build.h"

// Returns the one with the preferred kernel, or else the faster, and adds the other's candidates to its report. Either
// may be NULL.
eg_build *eg_choose_way(eg_scope *scope, const eg_request *request, eg_build *usual, eg_build *other);

#endif
