// A call is served by the earliest decision that fits it. Decisions are only added at the end, and each says all that
// its plans are made from, so the same call always gets the same kernels.
#include "plan/cache/serve.h"

#include "base/heap.h"
#include "plan/cache/entries.h"
#include "plan/cache/sharing.h"
#include "plan/planning.h"

// Where guards keep refusing new sizes, more portfolios would not help.
enum { MOST_REFUSALS = 3 };

typedef struct serving {
  eg_series *series;
  const eg_problem *problem;
  const eg_arguments *arguments;
  eg_traits traits;
  const eg_lookup *lookup;
  bool rehearses;  // a new decision is only drafted
  eg_request request;
  int refusals;       // by shared plans that were meant for the call's sizes
  eg_build **builds;  // of a new decision's drafts
  int build_count;

  // What must be given back, however the job ends.
  eg_scope scratch;
  eg_plan own_draft, member_drafts[EG_MOST_MEMBERS];
  eg_plan *plan;
} serving;

static void hold(serving *self, eg_plan *plan) {
  eg_plan_destroy(self->plan);
  self->plan = plan;
}

static void hold_finished(eg_scope *scope, serving *self, eg_plan *draft) {
  eg_plan *plan = NULL;
  eg_must(scope, eg_finish_plan(draft, &plan));
  hold(self, plan);
}

// ---- Shared plans ----

static eg_request request_of(eg_scope *scope, const serving *self, const eg_shared_plans *shared) {
  eg_request request = self->request;
  request.examples = eg_bind_examples(scope, shared->examples);
  return request;
}

static eg_plan *draft_member(eg_scope *scope, serving *self, const eg_decision *decision, int index) {
  const eg_portfolio_member *member = &decision->shared->portfolio.members[index];
  eg_request request = request_of(scope, self, decision->shared);
  request.preferred = member->kernel;
  request.sizes = member->sizes;
  const eg_tuning tuning = {member->kernel ? NULL : decision->winner};
  eg_plan *draft = &self->member_drafts[index];
  eg_scope_free(&draft->scope);
  eg_must(scope, eg_draft_plan(&request, &tuning, draft));
  return draft;
}

static void enter_member(eg_scope *scope, const serving *self, const eg_decision *decision, int index) {
  eg_key key;
  eg_key_of_member(self->problem, decision->shared, index, &key);
  const eg_cached_plan *added = NULL;
  eg_must(scope, eg_entry_add(&key, self->plan, NULL, &added));
  eg_plan_cache_release(added);
}

static void hold_member(eg_scope *scope, serving *self, const eg_decision *decision, int index) {
  eg_key key;
  eg_key_of_member(self->problem, decision->shared, index, &key);
  const eg_cached_plan *found = eg_entry_find(&key);
  if (found) {
    hold(self, eg_plan_retain(found->plan));
    eg_plan_cache_release(found);
    return;
  }
  hold_finished(scope, self, draft_member(scope, self, decision, index));
  enter_member(scope, self, decision, index);
}

// Whether the decision's plans serve the call. If so, the one for its sizes is held.
static bool try_shared(eg_scope *scope, serving *self, const eg_decision *decision) {
  const eg_portfolio *portfolio = &decision->shared->portfolio;
  if (decision->traits.pattern != self->traits.pattern) return false;
  hold_member(scope, self, decision, 0);
  const eg_product_sizes sizes = eg_sizes_for(scope, self->plan, self->request.examples);
  if (eg_differing_axes(sizes, decision->sizes) & ~portfolio->varying) return false;
  const eg_request request = request_of(scope, self, decision->shared);
  hold_member(scope, self, decision, eg_member_for((eg_planner){scope, &self->scratch, &request}, portfolio, sizes));
  const bool serves = eg_plan_serves(self->plan, self->arguments);
  self->refusals += !serves;
  return serves;
}

// ---- New decisions ----

static const eg_decision *add_decision(eg_scope *scope, const serving *self, const eg_decision *decision) {
  const eg_decision *kept = NULL;
  eg_must(scope, eg_add_decision(self->series, decision, &kept));
  return kept;
}

static void keep_own(eg_scope *scope, serving *self, const eg_decision *decision) {
  hold_finished(scope, self, &self->own_draft);
  add_decision(scope, self, decision);
}

// The CPU's kernels suit any size, and a plan with max_m has its own for each.
static void share_own(eg_scope *scope, serving *self, eg_decision decision, eg_shared_plans shared) {
  hold_finished(scope, self, &self->own_draft);
  shared.portfolio = eg_lone_portfolio(EG_ALL_AXES);
  decision.shared = &shared;
  enter_member(scope, self, add_decision(scope, self, &decision), 0);
}

// The call itself may have a static shape, the second of two, so it gets its own kernel too. All compile at once.
static void share_portfolio(eg_scope *scope, serving *self, const eg_decision *own, const eg_decision *common) {
  eg_compile_builds(scope, &self->request, self->builds, self->build_count);
  add_decision(scope, self, own);
  const eg_decision *kept = add_decision(scope, self, common);
  for (int i = 0; i < common->shared->portfolio.member_count; i++) {
    hold_finished(scope, self, &self->member_drafts[i]);
    enter_member(scope, self, kept, i);
  }
  hold_finished(scope, self, &self->own_draft);
}

static void add_builds(eg_scope *scope, serving *self, const eg_plan *draft) {
  for (int i = 0; i < draft->dispatcher.variant_count; i++) {
    *EG_PUSH(scope, self->builds, self->build_count) = draft->builds[i];
  }
}

static void decide(eg_scope *scope, serving *self, bool may_share) {
  const eg_request *request = &self->request;
  eg_must(scope, eg_draft_plan(request, NULL, &self->own_draft));
  add_builds(scope, self, &self->own_draft);
  const eg_build *build = self->own_draft.example;
  const eg_decision own = {
      .traits = self->traits, .sizes = eg_example_sizes(build), .winner = self->own_draft.tuning.result};
  const bool has_ladder = eg_varies_with_rows(&self->own_draft, build);
  const unsigned varying = eg_varying_axes(eg_first_decision(self->series), self->problem->declaration.options, build);
  const bool shares = may_share && (varying || has_ladder), has_portfolio = shares && !has_ladder && request->target;

  eg_shared_plans shared = {.examples = eg_examples_of(request)};
  eg_decision common = own;
  common.shared = &shared;
  if (shares && !has_ladder) shared.tuned = eg_list_tuned(scope, request);
  if (has_portfolio) {
    shared.portfolio = eg_choose_portfolio((eg_planner){scope, &self->scratch, request}, own.sizes, varying);
    for (int i = 0; i < shared.portfolio.member_count; i++)
      add_builds(scope, self, draft_member(scope, self, &common, i));
  }
  if (self->rehearses) return;
  if (has_portfolio) {
    share_portfolio(scope, self, &own, &common);
  } else if (shares) {
    share_own(scope, self, own, shared);
  } else {
    keep_own(scope, self, &own);
  }
}

// ---- The job ----

static void serve(eg_scope *scope, void *context) {
  serving *self = context;
  self->request = eg_read_request(scope, self->problem, self->arguments);
  if (self->rehearses) self->request.options.tune = false;
  self->request.options.stream = self->lookup->stream;
  self->request.options.progress = self->lookup->progress;
  self->request.options.progress_context = self->lookup->progress_context;

  const eg_decision *first = eg_first_decision(self->series);
  for (const eg_decision *each = first; each; each = each->next) {
    if (each->shared || each->traits.identity != self->traits.identity) continue;
    eg_must(scope, eg_draft_plan(&self->request, &(eg_tuning){each->winner}, &self->own_draft));
    hold_finished(scope, self, &self->own_draft);
    return;
  }
  for (const eg_decision *each = first; each; each = each->next) {
    const bool is_static = each->shared ? eg_is_tuned(scope, &self->request, each->shared->tuned)
                                        : each->traits.shapes == self->traits.shapes;
    if (is_static) {
      decide(scope, self, false);
      return;
    }
    if (each->shared && try_shared(scope, self, each)) return;
  }
  decide(scope, self, self->refusals < MOST_REFUSALS);
}

static void free_drafts(eg_scope *scope, serving *self) {
  size_t bytes = scope->bytes + self->own_draft.scope.bytes;
  for (int i = 0; i < EG_MOST_MEMBERS; i++) bytes += self->member_drafts[i].scope.bytes;
  eg_scope_free(&self->scratch);
  eg_scope_free(&self->own_draft.scope);
  for (int i = 0; i < EG_MOST_MEMBERS; i++) eg_scope_free(&self->member_drafts[i].scope);
  eg_scope_free(scope);
  eg_trim_heaps_after(bytes);
}

eg_status eg_serve(eg_series *series, const eg_problem *problem, const eg_arguments *arguments, eg_traits traits,
                   const eg_lookup *lookup, eg_plan **plan) {
  eg_scope scope = {0};
  serving self = {series, problem, arguments, traits, lookup};
  const eg_status status = eg_scope_try(&scope, serve, &self);
  if (status != EG_OK) hold(&self, NULL);
  *plan = self.plan;
  free_drafts(&scope, &self);
  return status;
}

static void compile_drafts(eg_scope *scope, void *context) {
  const serving *self = context;
  eg_compile_in_background(scope, &self->request, self->builds, self->build_count);
}

// An earlier decision's kernels are compiled and loaded already, so following one touches no GPU.
eg_status eg_rehearse(const eg_problem *problem, const eg_arguments *arguments, eg_traits traits) {
  eg_scope scope = {0};
  serving self = {NULL, problem, arguments, traits, &(eg_lookup){sizeof(eg_lookup)}, .rehearses = true};
  EG_TRY(eg_series_enter(traits.series, &self.series));
  eg_status status = eg_scope_try(&scope, serve, &self);
  eg_series_leave(self.series);  // so that the series' other layers compile side by side
  if (status == EG_OK) status = eg_scope_try(&scope, compile_drafts, &self);
  hold(&self, NULL);
  free_drafts(&scope, &self);
  return status;
}
