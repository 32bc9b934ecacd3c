// What a plan holds. It never changes after eg_plan_create, and all of it lives in its scope.
#ifndef EG_PLAN_PLAN_H
#define EG_PLAN_PLAN_H

#include "problem/build.h"

// A GPU on which the plan's kernels are loaded.
typedef struct eg_loaded_kernels {
  const eg_gpu *gpu;
  void ***functions;  // by variant, then by kernel
} eg_loaded_kernels;

// A candidate that tuning tried.
typedef struct eg_trial {
  const char *name;
  double estimate, microseconds;
  const char *dropped;  // why, or NULL
} eg_trial;

typedef struct eg_trial_list {
  eg_trial *trials;
  int count;
} eg_trial_list;

typedef struct eg_tuning {
  const eg_tuning_result *result;  // what chose the examples' kernel; NULL if the cost model did
  eg_trial_list timed;             // empty for a result that was stored
  const char *note;                // why tuning did less than it might have, or NULL
} eg_tuning;

enum { EG_DESCRIPTION_COUNT = EG_DESCRIBE_TUNING + 1 };

struct eg_plan {
  eg_scope scope;
  const eg_problem *problem;  // a reference
  eg_request request;
  eg_dispatcher dispatcher;
  eg_build **builds;        // one for each of the dispatcher's variants
  const eg_build *example;  // the one that serves the examples
  eg_tuning tuning;
  eg_loaded_kernels *loaded;
  int loaded_count;
  const char *descriptions[EG_DESCRIPTION_COUNT];
};

// Plans and compiles, in the given scope, a variant of a GPU plan that serves any strides and alignment. It has the
// plan's signature, so it can be appended to the plan's variants.
const eg_build *eg_plan_general_build(const eg_plan *plan, eg_scope *scope);

#endif
