#include "bindings/parsed.h"

#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "cuda/jit/cache.h"
#include "runtime/error.h"

// A text may lie in any of the ways of the set that its hash picks.
enum { SETS = 256, WAYS = 8 };

typedef struct parsed {
  uint64_t hash;
  const eg_problem *problem;
} parsed;

static parsed table[SETS][WAYS];  // the newest of a set comes first
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_table(void) { pthread_mutex_lock(&table_lock); }
static void unlock_table(void) { pthread_mutex_unlock(&table_lock); }
static void watch_forks(void) { pthread_atfork(lock_table, unlock_table, unlock_table); }

static const eg_problem *find(const char *text, uint64_t hash) {
  const eg_problem *found = NULL;
  lock_table();
  for (int way = 0; way < WAYS && !found; way++) {
    const parsed *entry = &table[hash % SETS][way];
    const bool is_same = entry->problem && entry->hash == hash && strcmp(eg_problem_text(entry->problem), text) == 0;
    if (is_same) found = eg_problem_retain(entry->problem);
  }
  unlock_table();
  return found;
}

static void keep(const eg_problem *problem, uint64_t hash) {
  parsed *set = table[hash % SETS];
  lock_table();
  const eg_problem *oldest = set[WAYS - 1].problem;
  memmove(set + 1, set, (WAYS - 1) * sizeof *set);
  set[0] = (parsed){hash, eg_problem_retain(problem)};
  unlock_table();
  eg_problem_destroy(oldest);
}

eg_status eg_parse_once(const char *text, size_t length, const eg_problem **problem) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  const uint64_t hash = eg_hash(text, length, 0);
  *problem = find(text, hash);
  if (*problem) return EG_OK;
  if (strlen(text) != length) return eg_fail(EG_INVALID, "the problem's text contains a NUL character");
  EG_TRY(eg_problem_parse(text, problem));
  keep(*problem, hash);
  return EG_OK;
}
