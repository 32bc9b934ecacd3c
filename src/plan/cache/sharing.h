// When the calls of a series stop getting kernels of their own.
#ifndef EG_PLAN_CACHE_SHARING_H
#define EG_PLAN_CACHE_SHARING_H

#include "plan/cache/history.h"

enum { EG_ALL_AXES = (1 << EG_PRODUCT_AXES) - 1 };

// The axes that are taken to vary from now on, given the earlier decisions and a call that none of them serves, with
// its own build. 0 if the call is taken to have a static shape.
unsigned eg_varying_axes(const eg_decision *first, const eg_options *options, const eg_build *build);

#endif
