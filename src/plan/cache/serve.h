// Finds or makes the plan for a call that the cache's table does not hold.
#ifndef EG_PLAN_CACHE_SERVE_H
#define EG_PLAN_CACHE_SERVE_H

#include "plan/cache/history.h"

// The caller has entered the series, and gets a reference to the plan.
eg_status eg_serve(eg_series *series, const eg_problem *problem, const eg_arguments *arguments, eg_traits traits,
                   const eg_lookup *lookup, eg_plan **plan);

// Compiles what eg_serve would, but decides, times and loads nothing. It enters the series itself.
eg_status eg_rehearse(const eg_problem *problem, const eg_arguments *arguments, eg_traits traits);

#endif
