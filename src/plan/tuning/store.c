#include "plan/tuning/store.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "cuda/jit/cache.h"

#define FOLDER "tuning"
// Releases with different formats can share a cache.
#define FILE_NAME "results." EG_RESULTS_FORMAT

enum { MOST_BYTES = 64 << 20 };

// One use of the store, with whatever must be given back after it.
typedef struct visit {
  int folder, lock;
  char *files[2];
  int file_count;

  const char *path;
  eg_result_list list;
  eg_tuning_visitor *visitor;
  void *context;
  eg_scope *callers_scope;
  const eg_tuning_result *wanted, *found;
} visit;

static void end_visit(visit *self) {
  if (self->lock >= 0) {
    flock(self->lock, LOCK_UN);  // closing is not enough if another thread has forked
    close(self->lock);
  }
  if (self->folder >= 0) close(self->folder);
  for (int i = 0; i < self->file_count; i++) free(self->files[i]);
}

static eg_status run_visit(visit *self, void (*job)(eg_scope *, void *)) {
  eg_scope own = {0};
  self->folder = self->lock = -1;
  const eg_status status = eg_scope_try(self->callers_scope ? self->callers_scope : &own, job, self);
  end_visit(self);
  eg_scope_free(&own);
  return status;
}

static _Noreturn void fail_on_store(eg_scope *scope, const char *action) {
  const char *why = errno == EPERM ? "it must belong to this user, and nobody else may write to it" : strerror(errno);
  eg_raise(scope, EG_IO_ERROR, "cannot %s the cache's folder '" FOLDER "' (EPIGEMM_CACHE_DIR chooses the cache): %s",
           action, why);
}

// The data is NULL, with the reason in errno, if the file cannot be read.
static eg_bytes read_file(visit *self, int folder, const char *name) {
  size_t count = 0;
  char *data = self->files[self->file_count++] = eg_read_file(folder, name, MOST_BYTES, &count);
  return (eg_bytes){data, count};
}

static eg_result_list read_store(eg_scope *scope, visit *self) {
  eg_result_list list = {0};
  if (self->folder < 0) self->folder = eg_cache_open(FOLDER, false);
  const eg_bytes text = self->folder < 0 ? (eg_bytes){0} : read_file(self, self->folder, FILE_NAME);
  if (!text.data && errno != ENOENT) fail_on_store(scope, "read");
  eg_salvage_results(scope, text, &list);
  return list;
}

// The lock ends with its process. On a file system without locks, one of two racing writers may lose its results.
static void take_turn(eg_scope *scope, visit *self) {
  self->folder = eg_cache_open(FOLDER, true);
  if (self->folder >= 0) self->lock = openat(self->folder, "lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (self->lock < 0) fail_on_store(scope, "write to");
  while (flock(self->lock, LOCK_EX) != 0 && errno == EINTR) continue;
}

// ---- For planning ----

bool eg_store_exists(void) {
  const int folder = eg_cache_open(FOLDER, false);
  if (folder < 0) return false;
  const bool exists = faccessat(folder, FILE_NAME, F_OK, 0) == 0;
  close(folder);
  return exists;
}

static void find(eg_scope *scope, void *context) {
  visit *self = context;
  self->folder = eg_cache_open(FOLDER, false);
  if (self->folder >= 0) self->found = eg_find_result(scope, read_file(self, self->folder, FILE_NAME), self->wanted);
}

const eg_tuning_result *eg_store_find(eg_scope *scope, const eg_tuning_result *wanted) {
  visit self = {.callers_scope = scope, .wanted = wanted};
  eg_must(scope, run_visit(&self, find));
  return self.found;
}

static void list_readable(eg_scope *scope, void *context) {
  visit *self = context;
  self->folder = eg_cache_open(FOLDER, false);
  if (self->folder >= 0) eg_salvage_results(scope, read_file(self, self->folder, FILE_NAME), &self->list);
}

eg_result_list eg_store_list(eg_scope *scope) {
  visit self = {.callers_scope = scope};
  eg_must(scope, run_visit(&self, list_readable));
  return self.list;
}

static void add(eg_scope *scope, void *context) {
  visit *self = context;
  take_turn(scope, self);
  eg_result_list all = read_store(scope, self);
  for (int i = 0; i < self->list.count; i++) *EG_PUSH(scope, all.results, all.count) = self->list.results[i];
  const eg_bytes text = eg_write_results(scope, all);
  if (text.count > MOST_BYTES) {
    eg_raise(scope, EG_UNSUPPORTED, "the stored tuning results would pass %d MiB; clear them", MOST_BYTES >> 20);
  }
  if (!eg_replace_file(self->folder, FILE_NAME, &text, 1, 0600)) fail_on_store(scope, "write to");
}

eg_status eg_store_add(eg_result_list added) { return run_visit(&(visit){.list = added}, add); }

// ---- The public functions ----

static void list_results(eg_scope *scope, void *context) {
  visit *self = context;
  const eg_result_list list = read_store(scope, self);
  for (int i = 0; i < list.count; i++) self->visitor(self->context, &list.results[i]);
}

eg_status eg_cache_list(eg_tuning_visitor *visitor, void *context) {
  if (!visitor) return eg_fail(EG_INVALID, "eg_cache_list: the visitor is NULL");
  return run_visit(&(visit){.visitor = visitor, .context = context}, list_results);
}

// The file is replaced by renaming, so a link is followed first, and a device or a pipe is refused.
static void export_results(eg_scope *scope, void *context) {
  visit *self = context;
  self->list = read_store(scope, self);
  const eg_bytes text = eg_write_results(scope, self->list);
  struct stat facts;
  if (stat(self->path, &facts) == 0 && !S_ISREG(facts.st_mode)) {
    eg_raise(scope, EG_IO_ERROR, "cannot write %s: it is not a regular file", self->path);
  }
  char resolved[PATH_MAX];
  const char *path = realpath(self->path, resolved) ? resolved : self->path, *slash = strrchr(path, '/');
  const char *name = slash ? slash + 1 : path, *parent = eg_format(scope, "%.*s.", (int)(name - path), path);
  const int folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
  const int error = folder >= 0 && eg_replace_file(folder, name, &text, 1, 0666) ? 0 : errno;
  if (folder >= 0) close(folder);
  if (error) eg_raise(scope, EG_IO_ERROR, "cannot write %s: %s", self->path, strerror(error));
}

static void import_results(eg_scope *scope, void *context) {
  visit *self = context;
  const eg_bytes text = read_file(self, AT_FDCWD, self->path);
  if (!text.data) {
    eg_raise(scope, EG_IO_ERROR, "cannot read %s: %s", self->path,
             errno == EINVAL ? "it is not a regular file" : strerror(errno));
  }
  eg_read_results(scope, text, self->path, &self->list);
  add(scope, self);
}

static eg_status transfer(const char *path, int *count, void (*job)(eg_scope *, void *)) {
  visit self = {.path = path};
  const eg_status status = path && *path ? run_visit(&self, job) : eg_fail(EG_INVALID, "the file's path is missing");
  if (count) *count = status == EG_OK ? self.list.count : 0;
  return status;
}

eg_status eg_cache_export(const char *path, int *count) { return transfer(path, count, export_results); }
eg_status eg_cache_import(const char *path, int *count) { return transfer(path, count, import_results); }

static void clear_results(eg_scope *scope, void *context) {
  visit *self = context;
  if (!eg_store_exists()) return;
  take_turn(scope, self);
  if (unlinkat(self->folder, FILE_NAME, 0) != 0 && errno != ENOENT) fail_on_store(scope, "write to");
}

eg_status eg_cache_clear(eg_cache_part part) {
  if ((unsigned)part > EG_CACHE_TUNING) return eg_fail(EG_INVALID, "the cache has no part %d", (int)part);
  if (part != EG_CACHE_TUNING && !eg_cache_drop_all()) {
    return eg_fail(EG_IO_ERROR, "cannot clear the cache's folder 'kernels': %s", strerror(errno));
  }
  return part == EG_CACHE_KERNELS ? EG_OK : run_visit(&(visit){0}, clear_results);
}
