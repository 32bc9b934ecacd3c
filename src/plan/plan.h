// What a plan holds, all of it in its scope. A *draft* still has everything that planning made. A *finished* plan, the
// only kind that users see, is a copy of what running needs, and of what the draft can be made from again.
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

// An eg_binding without its unused room.
typedef struct eg_examples {
  eg_device device;
  int device_index, count;
  const eg_passed *passed;
  const eg_view *views;
} eg_examples;

enum { EG_DESCRIPTION_COUNT = EG_DESCRIBE_TUNING + 1 };

struct eg_plan {
  eg_scope scope;
  eg_request request;
  eg_dispatcher dispatcher;
  eg_build **builds;        // one for each of the dispatcher's variants
  const eg_build *example;  // the one that serves the examples
  eg_tuning tuning;
  bool tuning_is_settled;  // so nothing is timed or looked up
  eg_loaded_kernels *loaded;
  int loaded_count;

  // Only in a finished plan. Its builds have just their variants, sizes and steps, and the kernel's name.
  uint64_t id;
  const eg_problem *problem;  // a reference
  eg_examples examples;       // in place of the request's
  atomic_int references;
  int cache_entries;                                 // that hold it; the cache's lock guards this
  char *_Atomic descriptions[EG_DESCRIPTION_COUNT];  // from malloc, once they have been asked for
};

// Plans a finished plan again, with the same result. Whether or not that succeeds, the caller frees the draft's scope.
eg_status eg_redraft_plan(const eg_plan *plan, eg_plan *draft);

// Plans and compiles, in the given scope, a variant of a GPU draft that serves any strides and alignment. It has the
// plan's signature, so it can be appended to the plan's variants.
const eg_build *eg_plan_general_build(const eg_plan *plan, eg_scope *scope);

#endif
