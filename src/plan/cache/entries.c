#include "plan/cache/entries.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "plan/planning.h"

enum { BUCKETS = 1 << 13, FIRST_LIMIT = 32 << 20 };

typedef struct entry {
  eg_cached_plan cached;  // first, so that its address is the entry's
  struct entry *next;     // in its bucket
  struct entry *older, *newer;
  atomic_int references;  // the table has one
  size_t bytes;
  uint64_t hash, first;
  int word_count;
  int64_t words[];  // then the outputs, and the pointers to them
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *buckets[BUCKETS];
static entry *oldest, *newest;
static struct {
  size_t bytes, limit;
  int64_t layouts, plans;
  uint64_t last_id;
} table = {.limit = FIRST_LIMIT};

static void lock_table(void) { pthread_mutex_lock(&lock); }
static void unlock_table(void) { pthread_mutex_unlock(&lock); }

// At loading, so that a hit need not ask whether this has been done.
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(lock_table, unlock_table, unlock_table); }

void eg_plan_cache_release(const eg_cached_plan *found) {
  entry *self = (entry *)found;
  if (!self || atomic_fetch_sub(&self->references, 1) > 1) return;
  eg_plan_destroy((eg_plan *)self->cached.plan);
  free(self);
}

// ---- Under the lock ----

static void make_newest(entry *self) {
  self->older = newest;
  self->newer = NULL;
  *(newest ? &newest->newer : &oldest) = self;
  newest = self;
}

static void leave_order(const entry *self) {
  *(self->older ? &self->older->newer : &oldest) = self->newer;
  *(self->newer ? &self->newer->older : &newest) = self->older;
}

static entry **bucket_of(uint64_t hash, uint64_t first) { return &buckets[((hash >> 32) + first) % BUCKETS]; }

static bool matches(const entry *self, const eg_key *key) {
  if (self->hash != key->hash || self->first != key->first || self->word_count != key->count) return false;
  return memcmp(self->words, key->words, (size_t)key->count * sizeof *key->words) == 0 &&
         eg_plan_is_of(self->cached.plan, key->problem);
}

static entry *take(const eg_key *key) {
  entry *found = *bucket_of(key->hash, key->first);
  while (found && !matches(found, key)) found = found->next;
  if (!found) return NULL;
  if (found != newest) {
    leave_order(found);
    make_newest(found);
  }
  atomic_fetch_add_explicit(&found->references, 1, memory_order_relaxed);
  return found;
}

static void insert(entry *self) {
  eg_plan *plan = (eg_plan *)self->cached.plan;
  self->cached.id = ++table.last_id;
  entry **bucket = bucket_of(self->hash, self->first);
  self->next = *bucket;
  *bucket = self;
  make_newest(self);
  table.bytes += self->bytes;
  table.layouts += self->cached.output_count > 0;
  if (plan->cache_entries++ > 0) return;
  table.bytes += eg_plan_bytes(plan);
  table.plans++;
}

static void drop(entry *self) {
  eg_plan *plan = (eg_plan *)self->cached.plan;
  entry **link = bucket_of(self->hash, self->first);
  while (*link != self) link = &(*link)->next;
  *link = self->next;
  leave_order(self);
  table.bytes -= self->bytes;
  table.layouts -= self->cached.output_count > 0;
  if (--plan->cache_entries == 0) {
    table.bytes -= eg_plan_bytes(plan);
    table.plans--;
  }
  eg_plan_cache_release(&self->cached);
}

static void keep_within_limit(void) {
  while (table.bytes > table.limit) drop(oldest);
}

// ---- Outside it ----

const eg_cached_plan *eg_entry_find(const eg_key *key) {
  lock_table();
  const entry *found = take(key);
  unlock_table();
  return (const eg_cached_plan *)found;
}

static eg_status describe_outputs(entry *self, const eg_arguments *arguments) {
  eg_cached_plan *cached = &self->cached;
  eg_output_info *outputs = (eg_output_info *)(self->words + self->word_count);
  const eg_output_info **pointers = (const eg_output_info **)(outputs + cached->output_count);
  for (int i = 0; i < cached->output_count; i++) pointers[i] = &outputs[i];
  cached->outputs = pointers;
  return eg_plan_layout(cached->plan, arguments, outputs, &cached->workspace_bytes);
}

eg_status eg_entry_add(const eg_key *key, const eg_plan *plan, const eg_arguments *arguments,
                       const eg_cached_plan **added) {
  const int output_count = arguments ? eg_plan_output_count(plan) : 0;
  const size_t key_bytes = (size_t)key->count * sizeof *key->words;
  const size_t bytes = sizeof(entry) + key_bytes + (size_t)output_count * (sizeof(eg_output_info) + sizeof(void *));
  entry *made = eg_scope_calloc(1, bytes);
  if (!made) return eg_fail(EG_NO_MEMORY, "out of memory");
  made->cached = (eg_cached_plan){.size = sizeof(eg_cached_plan), .plan = plan, .output_count = output_count};
  made->bytes = bytes;
  made->hash = key->hash;
  made->first = key->first;
  made->word_count = key->count;
  memcpy(made->words, key->words, key_bytes);
  const eg_status status = arguments ? describe_outputs(made, arguments) : EG_OK;
  if (status != EG_OK) {
    free(made);
    return status;
  }

  lock_table();
  entry *winner = take(key);  // of a race
  if (!winner) {
    eg_plan_retain(plan);
    atomic_init(&made->references, 2);
    insert(made);
    keep_within_limit();
  }
  unlock_table();
  *added = winner ? &winner->cached : &made->cached;
  if (winner) free(made);
  return EG_OK;
}

void eg_plan_cache_set_limit(size_t bytes) {
  lock_table();
  table.limit = bytes;
  keep_within_limit();
  unlock_table();
}

void eg_count_entries(eg_plan_cache_info *info) {
  lock_table();
  info->bytes = table.bytes;
  info->limit = table.limit;
  info->layouts = table.layouts;
  info->plans = table.plans;
  unlock_table();
}
