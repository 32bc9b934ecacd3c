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

typedef struct refusal {
  const eg_problem *problem;
  const eg_arguments *arguments;
} refusal;

// Reading a request tells best what is wrong, as it knows what the problem declares.
static void explain_refusal(eg_scope *scope, void *context) {
  const refusal *self = context;
  (void)eg_read_request(scope, self->problem, self->arguments);
  eg_raise(scope, EG_UNSUPPORTED,
           "the plan cache cannot take these arguments: they are too many, or an unused one is invalid");
}

static eg_status refuse(const eg_problem *problem, const eg_arguments *arguments) {
  eg_scope scope = {0};
  const eg_status status = eg_scope_try(&scope, explain_refusal, &(refusal){problem, arguments});
  eg_scope_free(&scope);
  return status;
}

static eg_status serve_miss(const eg_key *key, const eg_arguments *arguments, const eg_lookup *lookup,
                            const eg_cached_plan **found) {
  eg_binding binding;
  if (eg_bind(&key->problem->signature, arguments, &binding) != EG_OK) return refuse(key->problem, arguments);
  if (lookup->only_known) return eg_fail(EG_REPLAN, "the plan cache does not hold this layout of the arguments");
  const eg_plan *first = lookup->first;
  if (first && eg_plan_is_of(first, key->problem) && eg_plan_serves(first, arguments)) {
    return eg_entry_add(key, first, arguments, found);
  }
  const miss self = {arguments, lookup, key, eg_traits_of(key, &binding)};
  eg_series *series = NULL;
  EG_TRY(eg_series_enter(self.traits.series, &series));
  const eg_status status = serve_in_turn(&self, series, found);
  eg_series_leave(series);
  return status;
}

eg_status eg_plan_cache_find(const eg_problem *problem, const eg_arguments *arguments, const eg_lookup *lookup,
                             const eg_cached_plan **found) {
  if (!found) return eg_fail_without_receiver("plan");
  *found = NULL;
  if (!problem) return eg_fail(EG_INVALID, "the problem is NULL");
  eg_lookup whole = {sizeof whole};
  if (!lookup || lookup->size != sizeof whole) {
    if (lookup) EG_TRY(eg_sized_read("eg_lookup", lookup, &whole, sizeof whole));
    lookup = &whole;
  }
  eg_key key;
  if (!eg_key_of_call(problem, arguments, lookup->first ? lookup->first->id : 0, &key))
    return refuse(problem, arguments);
  *found = eg_entry_find(&key);
  return *found ? EG_OK : serve_miss(&key, arguments, lookup, found);
}

eg_status eg_problem_compile(const eg_problem *problem, const eg_arguments *arguments) {
  if (!problem) return eg_fail(EG_INVALID, "the problem is NULL");
  eg_key key;
  eg_binding binding;
  if (!eg_key_of_call(problem, arguments, 0, &key) || eg_bind(&problem->signature, arguments, &binding) != EG_OK) {
    return refuse(problem, arguments);
  }
  return eg_rehearse(problem, arguments, eg_traits_of(&key, &binding));
}

eg_status eg_plan_cache_get_info(eg_plan_cache_info *info) {
  eg_plan_cache_info answer = {
      .size = sizeof answer, .history_bytes = eg_history_bytes(), .plans_made = eg_plans_made()};
  eg_count_entries(&answer);
  return eg_sized_write("eg_plan_cache_info", info, &answer, sizeof answer);
}
