// The steps that make a plan. Those that return no status raise their errors through the scope.
#ifndef EG_PLAN_PLANNING_H
#define EG_PLAN_PLANNING_H

#include <string.h>

#include "plan/plan.h"

// create.c: chooses the kernels, and compiles none unless it tunes. With `settled`, that is what tuning has found. The
// request must outlive the draft, whose scope the caller frees in any case.
eg_status eg_draft_plan(const eg_request *request, const eg_tuning *settled, eg_plan *draft);

// create.c: compiles and loads a draft's kernels, and makes a finished plan with one reference.
eg_status eg_finish_plan(eg_plan *draft, eg_plan **plan);

// create.c, for finished plans. The bytes include the problem's.
eg_plan *eg_plan_retain(const eg_plan *plan);
size_t eg_plan_bytes(const eg_plan *plan);
int64_t eg_plans_made(void);

static inline bool eg_plan_is_of(const eg_plan *plan, const eg_problem *problem) {
  return plan->problem == problem || strcmp(plan->problem->text, problem->text) == 0;
}

// plan.c: all the outputs and the workspace for some arguments; whether it has an answer; and the product's sizes.
eg_status eg_plan_layout(const eg_plan *plan, const eg_arguments *arguments, eg_output_info *outputs,
                         size_t *workspace_bytes);
bool eg_plan_serves(const eg_plan *plan, const eg_arguments *arguments);
eg_product_sizes eg_sizes_for(eg_scope *scope, const eg_plan *plan, const eg_binding *binding);

// finish.c. eg_copy_essentials raises its errors through the plan's scope.
void eg_copy_essentials(const eg_plan *draft, eg_plan *plan);
eg_examples eg_examples_of(const eg_request *request);
eg_examples eg_copy_examples(eg_scope *scope, eg_examples examples);
const eg_binding *eg_bind_examples(eg_scope *scope, eg_examples examples);
const eg_tuning_result *eg_copy_tuning_result(eg_scope *scope, const eg_tuning_result *result);

// tuning/tuning.c: gives the examples' build or a faster one in its place, and sets the plan's tuning.
eg_build *eg_tune_build(eg_plan *plan, eg_build *usual);

// tuning/tuning.c: the arguments for which the request's epilogue has stored results, and whether the examples are
// such.
typedef struct eg_hash_list {
  uint64_t *hashes;
  int count;
} eg_hash_list;
eg_hash_list eg_list_tuned(eg_scope *scope, const eg_request *request);
bool eg_is_tuned(eg_scope *scope, const eg_request *request, eg_hash_list tuned);

// From this many rows on every kernel fills the GPU many times over, and the choice stays the same.
enum { EG_HIGHEST_RUNG = 1 << 15 };

// ladder.c: whether max_m is set, and the epilogue leaves the rows free.
bool eg_varies_with_rows(const eg_plan *plan, const eg_build *build);

// ladder.c: sets the plan's builds and its example; with max_m, one build for each range of rows.
void eg_build_ladder(eg_plan *plan);

// compile.c: sets each build's modules.
void eg_compile_builds(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count);

// compile.c: only compiles, reporting progress and passing over failures, so that eg_compile_builds will not wait.
void eg_compile_ahead(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count);

// compile.c: only compiles. Many threads may do so at once, so all such calls share one allowance of helper threads.
void eg_compile_in_background(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count);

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
const char *eg_describe_draft(eg_plan *draft, eg_description what);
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
