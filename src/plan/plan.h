// What a plan holds. It never changes after eg_plan_create, and all of it lives in its scope.
#ifndef EG_PLAN_PLAN_H
#define EG_PLAN_PLAN_H

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/modules.h"
#include "lang/program.h"
#include "runtime/dispatch.h"

// The plan's own copy of what it was made from.
typedef struct eg_request {
  const char *epilogue;
  const eg_program *program;
  eg_options options;
  const eg_target *target;  // NULL for the CPU
  eg_signature signature;   // only the names are set
  const eg_binding *examples;
  int processors;         // of the device that kernels are chosen for
  const char *preferred;  // a kernel that overrules the cost model, or NULL
} eg_request;

// One variant, with all that its planning left behind.
typedef struct eg_build {
  eg_variant variant;
  const eg_parameter *parameters;
  eg_syms *syms;
  const eg_graph *graph;
  eg_stage_list stages;
  eg_report report;
  eg_sym rows;                  // M, times the batches that are folded into it
  int64_t first_row, last_row;  // the range of rows that it serves

  // One of these two.
  const eg_cpu_program *cpu;
  const eg_cuda_program *cuda;

  const eg_module **modules;  // one for each of cuda's kernels; equal sources have the same module
} eg_build;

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
