// A plan's life: from a request to a draft, from that to a finished plan, and back to a draft for questions.
#include <stdlib.h>

#include "base/heap.h"
#include "plan/planning.h"
#include "problem/owned.h"
#include "runtime/sized.h"

static _Atomic int64_t plans_made;

int64_t eg_plans_made(void) { return plans_made; }

// ---- Drafts ----

static void choose_kernels(eg_scope *scope, void *draft) {
  (void)scope;
  eg_build_ladder(draft);
}

eg_status eg_draft_plan(const eg_request *request, const eg_tuning *settled, eg_plan *draft) {
  *draft = (eg_plan){.request = *request, .tuning_is_settled = settled != NULL};
  if (settled) draft->tuning = *settled;
  return eg_scope_try(&draft->scope, choose_kernels, draft);
}

static void complete(eg_scope *scope, void *context) {
  eg_plan *draft = context;
  eg_compile_builds(scope, &draft->request, draft->builds, draft->dispatcher.variant_count);
  if (!draft->id) eg_load_kernels(draft);
  eg_bound_workspace(draft);
  eg_make_dispatcher(draft);
}

typedef struct redrafting {
  const eg_plan *plan;
  eg_plan *draft;
} redrafting;

static void redraft(eg_scope *scope, void *context) {
  const redrafting *job = context;
  job->draft->request.examples = eg_bind_examples(scope, job->plan->examples);
  eg_build_ladder(job->draft);
  complete(scope, job->draft);
}

eg_status eg_redraft_plan(const eg_plan *plan, eg_plan *draft) {
  *draft = (eg_plan){.request = plan->request,
                     .tuning = plan->tuning,
                     .tuning_is_settled = true,
                     .loaded = plan->loaded,
                     .loaded_count = plan->loaded_count,
                     .id = plan->id};
  return eg_scope_try(&draft->scope, redraft, &(redrafting){plan, draft});
}

// ---- Finished plans ----

typedef struct finishing {
  const eg_plan *draft;
  eg_plan *plan;
} finishing;

static void copy_essentials(eg_scope *scope, void *context) {
  (void)scope;
  const finishing *job = context;
  eg_copy_essentials(job->draft, job->plan);
}

eg_status eg_finish_plan(eg_plan *draft, eg_plan **plan) {
  EG_TRY(eg_scope_try(&draft->scope, complete, draft));
  eg_plan *made = eg_scope_calloc(1, sizeof *made);
  if (!made) return eg_fail(EG_NO_MEMORY, "out of memory");
  made->scope.lasting = true;
  made->problem = eg_problem_retain(draft->request.problem);
  atomic_init(&made->references, 1);
  const eg_status status = eg_scope_try(&made->scope, copy_essentials, &(finishing){draft, made});
  if (status != EG_OK) {
    eg_plan_destroy(made);
    return status;
  }
  made->id = (uint64_t)++plans_made;
  *plan = made;
  return EG_OK;
}

eg_plan *eg_plan_retain(const eg_plan *plan) {
  eg_plan *counted = (eg_plan *)plan;
  atomic_fetch_add(&counted->references, 1);
  return counted;
}

void eg_plan_destroy(eg_plan *plan) {
  if (!plan || atomic_fetch_sub(&plan->references, 1) > 1) return;
  for (int i = 0; i < EG_DESCRIPTION_COUNT; i++) free(plan->descriptions[i]);
  eg_problem_destroy(plan->problem);
  eg_scope_free(&plan->scope);
  free(plan);
}

size_t eg_plan_bytes(const eg_plan *plan) { return sizeof *plan + plan->scope.bytes + eg_owned_bytes(plan->problem); }

// ---- The public functions ----

typedef struct creation {
  const eg_problem *problem;
  const eg_arguments *examples;
  const eg_options *tuning;
  eg_plan draft, **plan;
} creation;

static void read_tuning_options(eg_scope *scope, const eg_options *theirs, eg_options *options) {
  if (!theirs) return;
  eg_options given;
  eg_must(scope, eg_sized_read("eg_options", theirs, &given, sizeof given));
  options->stream = given.stream;
  options->progress = given.progress;
  options->progress_context = given.progress_context;
}

static void create(eg_scope *scope, void *context) {
  creation *job = context;
  eg_request request = eg_read_request(scope, job->problem, job->examples);
  read_tuning_options(scope, job->tuning, &request.options);
  if (request.options.dynamic && !request.options.max_m) request.options.max_m = EG_HIGHEST_RUNG;
  eg_must(scope, eg_draft_plan(&request, NULL, &job->draft));
  eg_must(scope, eg_finish_plan(&job->draft, job->plan));
}

eg_status eg_problem_plan(const eg_problem *problem, const eg_arguments *examples, const eg_options *tuning,
                          eg_plan **plan) {
  if (!plan) return eg_fail_without_receiver("plan");
  *plan = NULL;
  eg_scope scope = {0};
  creation job = {.problem = problem, .examples = examples, .tuning = tuning, .plan = plan};
  const eg_status status = eg_scope_try(&scope, create, &job);
  const size_t bytes = job.draft.scope.bytes;
  eg_scope_free(&job.draft.scope);
  eg_scope_free(&scope);
  eg_trim_heaps_after(bytes);
  return status;
}

eg_status eg_plan_create(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                         eg_plan **plan) {
  if (plan) *plan = NULL;
  const eg_problem *problem = NULL;
  EG_TRY(eg_problem_infer(epilogue, examples, options, &problem));
  const eg_status status = eg_problem_plan(problem, examples, options, plan);
  eg_problem_destroy(problem);
  return status;
}
