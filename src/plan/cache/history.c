#include "plan/cache/history.h"

#include <pthread.h>

#include "plan/planning.h"

enum { BUCKETS = 1 << 10 };

struct eg_series {
  struct eg_series *next;  // in its bucket
  uint64_t hash;
  bool entered;
  eg_decision *first, *last;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t someone_left = PTHREAD_COND_INITIALIZER;
static eg_series *buckets[BUCKETS];
static eg_scope memory = {.lasting = true};

static void lock_history(void) { pthread_mutex_lock(&lock); }
static void unlock_history(void) { pthread_mutex_unlock(&lock); }

// The threads that were planning or waiting do not exist in the child.
static void forget_threads(void) {
  for (int i = 0; i < BUCKETS; i++) {
    for (eg_series *each = buckets[i]; each; each = each->next) each->entered = false;
  }
  pthread_cond_init(&someone_left, NULL);
  unlock_history();
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(lock_history, unlock_history, forget_threads);
}

typedef struct search {
  uint64_t hash;
  eg_series *found;
} search;

static void find_or_add(eg_scope *scope, void *context) {
  search *job = context;
  eg_series **link = &buckets[(job->hash >> 32) % BUCKETS];
  while (*link && (*link)->hash != job->hash) link = &(*link)->next;
  if (!*link) *link = EG_NEW(scope, eg_series, 1);
  (*link)->hash = job->hash;
  job->found = *link;
}

eg_status eg_series_enter(uint64_t hash, eg_series **series) {
  search job = {hash};
  lock_history();
  const eg_status status = eg_scope_try(&memory, find_or_add, &job);
  if (status == EG_OK) {
    while (job.found->entered) pthread_cond_wait(&someone_left, &lock);
    job.found->entered = true;
  }
  unlock_history();
  *series = job.found;
  return status;
}

void eg_series_leave(eg_series *series) {
  lock_history();
  series->entered = false;
  pthread_cond_broadcast(&someone_left);
  unlock_history();
}

const eg_decision *eg_first_decision(const eg_series *series) { return series->first; }

static const eg_shared_plans *copy_shared(eg_scope *scope, const eg_shared_plans *shared) {
  eg_shared_plans *copy = EG_COPY(scope, shared, 1);
  copy->portfolio = eg_copy_portfolio(scope, &shared->portfolio);
  copy->examples = eg_copy_examples(scope, shared->examples);
  copy->tuned.hashes = EG_COPY(scope, shared->tuned.hashes, shared->tuned.count);
  return copy;
}

typedef struct addition {
  eg_series *series;
  const eg_decision *decision;
} addition;

static void append(eg_scope *scope, void *context) {
  const addition *job = context;
  eg_series *series = job->series;
  eg_decision *kept = EG_COPY(scope, job->decision, 1);
  kept->winner = eg_copy_tuning_result(scope, kept->winner);
  if (kept->shared) kept->shared = copy_shared(scope, kept->shared);
  *(series->last ? &series->last->next : &series->first) = kept;
  series->last = kept;
}

eg_status eg_add_decision(eg_series *series, const eg_decision *decision, const eg_decision **kept) {
  lock_history();
  const eg_status status = eg_scope_try(&memory, append, &(addition){series, decision});
  *kept = series->last;
  unlock_history();
  return status;
}

size_t eg_history_bytes(void) {
  lock_history();
  const size_t bytes = memory.bytes;
  unlock_history();
  return bytes;
}
