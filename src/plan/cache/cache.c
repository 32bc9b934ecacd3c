// The public functions of the plan cache.
#include "plan/cache/entries.h"
#include "plan/cache/serve.h"
#include "plan/planning.h"
#include "problem/owned.h"
#include "runtime/sized.h"

typedef struct miss {
  const eg_arguments *arguments;
  const eg_lookup *lookup;
  const eg_key *key;
  eg_traits traits;
} miss;

// Another thread may have added the entry while this one waited for its turn.
static eg_status serve_in_turn(const miss *self, eg_series *series, const eg_cached_plan **found) {
  *found = eg_entry_find(self->key);
  if (*found) return EG_OK;
  eg_plan *plan = NULL;
  EG_TRY(eg_serve(series, self->key->problem, self->arguments, self->traits, self->lookup, &plan));
  const eg_status status = eg_entry_add(self->key, plan, self->arguments, found);
  eg_plan_destroy(plan);
  return status;
}

static eg_status serve_miss(const miss *self, const eg_cached_plan **found) {
  const eg_plan *first = self->lookup->first;
  if (first && eg_plan_is_of(first, self->key->problem) && eg_plan_serves(first, self->arguments)) {
    return eg_entry_add(self->key, first, self->arguments, found);
  }
  eg_series *series = NULL;
  EG_TRY(eg_series_enter(self->traits.series, &series));
  const eg_status status = serve_in_turn(self, series, found);
  eg_series_leave(series);
  return status;
}

// Binding has failed. Reading a request tells better why, as it knows what the problem declares.
static void explain_refusal(eg_scope *scope, void *context) {
  const miss *self = context;
  (void)eg_read_request(scope, self->key->problem, self->arguments);
  eg_raise(scope, EG_INTERNAL, "the arguments suit the problem, but not its signature");
}

static eg_status refuse(const eg_problem *problem, const eg_arguments *arguments, eg_key *key) {
  eg_scope scope = {0};
  key->problem = problem;
  const eg_status status = eg_scope_try(&scope, explain_refusal, &(miss){.arguments = arguments, .key = key});
  eg_scope_free(&scope);
  return status;
}

eg_status eg_plan_cache_find(const eg_problem *problem, const eg_arguments *arguments, const eg_lookup *lookup,
                             const eg_cached_plan **found) {
  if (!found) return eg_fail_without_receiver("plan");
  *found = NULL;
  if (!problem) return eg_fail(EG_INVALID, "the problem is NULL");
  eg_lookup whole = {sizeof whole};
  if (lookup) EG_TRY(eg_sized_read("eg_lookup", lookup, &whole, sizeof whole));
  eg_binding binding;
  eg_key key;
  if (eg_bind(&problem->signature, arguments, &binding) != EG_OK) return refuse(problem, arguments, &key);
  eg_key_of_call(problem, &binding, whole.first ? whole.first->id : 0, &key);
  *found = eg_entry_find(&key);
  if (*found) return EG_OK;
  if (whole.only_known) return eg_fail(EG_REPLAN, "the plan cache does not hold this layout of the arguments");
  return serve_miss(&(miss){arguments, &whole, &key, eg_traits_of(problem, &binding)}, found);
}

eg_status eg_plan_cache_get_info(eg_plan_cache_info *info) {
  eg_plan_cache_info answer = {
      .size = sizeof answer, .history_bytes = eg_history_bytes(), .plans_made = eg_plans_made()};
  eg_count_entries(&answer);
  return eg_sized_write("eg_plan_cache_info", info, &answer, sizeof answer);
}
