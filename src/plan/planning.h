// The steps of eg_plan_create, in order. Each raises its errors through the scope.
#ifndef EG_PLAN_PLANNING_H
#define EG_PLAN_PLANNING_H

#include "plan/plan.h"

// tuning/tuning.c: gives the examples' build or a faster one in its place, and sets the plan's tuning.
eg_build *eg_tune_build(eg_plan *plan, eg_build *usual);

// ladder.c: sets the plan's builds and its example; with max_m, one build for each range of rows.
void eg_build_ladder(eg_plan *plan);

// compile.c: sets each build's modules.
void eg_compile_builds(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count);

// compile.c: only compiles, reporting progress and passing over failures, so that eg_compile_builds will not wait.
void eg_compile_ahead(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count);

// compile.c: loads the kernels on each GPU.
void eg_load_kernels(eg_plan *plan);

// ladder.c: makes the workspace asked for at max_m rows enough for any fewer.
void eg_bound_workspace(eg_plan *plan);

// phases.c: sorts the formulas that the build uses, and its guards, into its variant's phases.
void eg_schedule_formulas(eg_build *build, const eg_signature *signature);

// phases.c: the same for every build of a plan, and sets its dispatcher.
void eg_make_dispatcher(eg_plan *plan);

// phases.c: the formulas that these roots need, as a phase without guards.
eg_phase eg_formulas_behind(const eg_syms *syms, const eg_sym *roots, int count);

// describe.c, json.c and tuning/describe.c.
void eg_describe_plan(eg_plan *plan);
const char *eg_plan_json(eg_plan *plan);
const char *eg_tuning_text(eg_plan *plan);

// The distinct kernels of some builds, in order of first use.
typedef struct eg_kernel_list {
  const eg_kernel_source **kernels;
  int count;
} eg_kernel_list;
eg_kernel_list eg_list_kernels(eg_scope *scope, eg_build *const *builds, int count);

// What eg_plan_workspace_size gives for the examples.
int64_t eg_example_workspace(const eg_plan *plan);

#endif
