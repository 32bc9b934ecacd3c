#include "cuda/jit/modules.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "cuda/jit/cache.h"
#include "cuda/jit/nvrtc.h"

enum { BUCKETS = 256 };

// Entries are never removed: a captured graph may refer to a kernel long after its plan is gone.
typedef struct entry {
  eg_module module;  // first, so that a module's address is its entry's
  struct entry *next;
  uint64_t hash;
  eg_compile_job job;
  pthread_mutex_t lock;  // held while compiling or loading, so that other threads wait and do not repeat the work
  eg_compiled *_Atomic compiled;
  void *_Atomic functions[EG_MAX_GPUS];
  char text[];  // the name, then the source
} entry;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_watch = PTHREAD_ONCE_INIT;
static entry *table[BUCKETS];

static void lock_table(void) { pthread_mutex_lock(&table_lock); }
static void unlock_table(void) { pthread_mutex_unlock(&table_lock); }

// A thread that held an entry's lock does not exist in the child.
static void reset_locks(void) {
  for (int i = 0; i < BUCKETS; i++) {
    for (entry *each = table[i]; each; each = each->next) pthread_mutex_init(&each->lock, NULL);
  }
  unlock_table();
}

static void watch_forks(void) { pthread_atfork(lock_table, unlock_table, reset_locks); }

static entry *new_entry(const eg_kernel_source *source, const eg_target *target, const eg_options *options) {
  size_t name_bytes = strlen(source->name) + 1, source_bytes = strlen(source->text) + 1;
  entry *made = calloc(1, sizeof *made + name_bytes + source_bytes);
  if (!made) return NULL;
  memcpy(made->text, source->name, name_bytes);
  memcpy(made->text + name_bytes, source->text, source_bytes);
  made->job =
      (eg_compile_job){made->text, made->text + name_bytes, target->name, options->debug, !options->batch_invariant};
  made->module.binary =
      (eg_binary){made->text, target->name, target->capability, target->specific, source->shared_bytes};
  pthread_mutex_init(&made->lock, NULL);
  return made;
}

static bool matches(const entry *known, const eg_kernel_source *source, const eg_target *target,
                    const eg_options *options) {
  return known->job.debug == !!options->debug && known->job.contract == !options->batch_invariant &&
         known->module.binary.shared_bytes == source->shared_bytes && strcmp(known->job.target, target->name) == 0 &&
         strcmp(known->job.name, source->name) == 0 && strcmp(known->job.source, source->text) == 0;
}

static entry *find_or_add(const eg_kernel_source *source, const eg_target *target, const eg_options *options) {
  uint64_t hash = eg_hash(source->text, strlen(source->text), 0);
  pthread_once(&fork_watch, watch_forks);
  lock_table();
  entry **link = &table[hash % BUCKETS];
  while (*link && !((*link)->hash == hash && matches(*link, source, target, options))) link = &(*link)->next;
  if (!*link) {
    *link = new_entry(source, target, options);
    if (*link) (*link)->hash = hash;
  }
  entry *found = *link;
  unlock_table();
  return found;
}

static eg_status fetch_or_compile(const eg_compile_job *job, eg_compiled **compiled) {
  const eg_nvrtc_file *file;
  eg_status status = eg_nvrtc_find(&file);
  if (status) return status;
  char *key = eg_nvrtc_key(file, job);
  if (!key) return eg_fail(EG_NO_MEMORY, "out of memory compiling %s", job->name);
  size_t bytes = 0;
  eg_compiled *cached = eg_cache_read(key, &bytes);
  if (cached && eg_compiled_is_whole(cached, bytes)) {
    *compiled = cached;
  } else {
    free(cached);
    status = eg_nvrtc_compile(file, job, compiled);
    if (!status) eg_cache_write(key, *compiled, eg_compiled_bytes(*compiled), EG_CACHE_LIMIT);
  }
  free(key);
  return status;
}

static eg_status fill(entry *empty) {
  eg_compiled *compiled = NULL;
  eg_status status = fetch_or_compile(&empty->job, &compiled);
  if (!compiled) return status;
  eg_binary *binary = &empty->module.binary;
  binary->cubin = compiled->data;
  binary->cubin_bytes = compiled->cubin_bytes;
  binary->ptx = compiled->data + compiled->cubin_bytes;
  empty->module.log = binary->ptx + compiled->ptx_bytes;
  empty->compiled = compiled;
  return EG_OK;
}

eg_status eg_module_compile(const eg_kernel_source *source, const eg_target *target, const eg_options *options,
                            const eg_module **module) {
  entry *found = find_or_add(source, target, options);
  if (!found) return eg_fail(EG_NO_MEMORY, "out of memory compiling %s", source->name);
  *module = &found->module;
  if (found->compiled) return EG_OK;
  pthread_mutex_lock(&found->lock);
  eg_status status = found->compiled ? EG_OK : fill(found);
  pthread_mutex_unlock(&found->lock);
  return status;
}

eg_status eg_module_load(const eg_module *module, const eg_gpu *gpu, void **function) {
  entry *known = (entry *)module;
  *function = known->functions[gpu->index];
  if (*function) return EG_OK;
  pthread_mutex_lock(&known->lock);
  *function = known->functions[gpu->index];
  eg_status status = *function ? EG_OK : eg_binary_load(&module->binary, gpu, function);
  known->functions[gpu->index] = *function;
  pthread_mutex_unlock(&known->lock);
  return status;
}
