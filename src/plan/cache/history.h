// What the plan cache has decided for each series of calls. It only grows, and is never dropped, so that a call that
// has run finds its way to the same kernels again when their plan has been dropped.
#ifndef EG_PLAN_CACHE_HISTORY_H
#define EG_PLAN_CACHE_HISTORY_H

#include "plan/cache/key.h"
#include "plan/cache/portfolio.h"

// The plans that serve every call of one pattern whose sizes differ from the examples' only where they may vary.
typedef struct eg_shared_plans {
  eg_portfolio portfolio;
  eg_examples examples;
  eg_hash_list tuned;  // the arguments that had stored winners then, and so do not share
} eg_shared_plans;

typedef struct eg_decision {
  struct eg_decision *next;  // the later one
  eg_traits traits;          // of the call that led to it
  eg_product_sizes sizes;
  const eg_tuning_result *winner;  // NULL if the cost model chose
  const eg_shared_plans *shared;   // NULL if the call got a plan of its own
} eg_decision;

typedef struct eg_series eg_series;

// Waits until no other thread is planning in this series.
eg_status eg_series_enter(uint64_t hash, eg_series **series);
void eg_series_leave(eg_series *series);

// These two are for the thread that has entered.
const eg_decision *eg_first_decision(const eg_series *series);
eg_status eg_add_decision(eg_series *series, const eg_decision *decision, const eg_decision **kept);

size_t eg_history_bytes(void);

#endif
