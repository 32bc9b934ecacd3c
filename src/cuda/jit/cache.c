#include "cuda/jit/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/files.h"

#define ENTRIES "kernels"

enum { FORMAT_VERSION = 1, NAME_BYTES = 32, ABANDONED_SECONDS = 3600 };

// An entry is this header, the key and the value.
typedef struct header {
  char magic[8];
  uint64_t version, key_bytes, value_bytes, checksum;
} header;

uint64_t eg_hash(const void *data, size_t bytes, uint64_t seed) {
  const unsigned char *next = data;
  uint64_t state = seed ^ bytes;
  for (size_t left = bytes; left > 0;) {
    uint64_t word = 0;
    size_t step = left < sizeof word ? left : sizeof word;
    if (step == sizeof word) {
      memcpy(&word, next, sizeof word);  // a constant size makes this one load
    } else {
      memcpy(&word, next, step);
    }
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    state ^= state >> 29;
    next += step;
    left -= step;
  }
  return state;
}

static header header_for(const char *key, const void *value, size_t bytes) {
  return (header){"epigemm", FORMAT_VERSION, strlen(key), bytes, eg_hash(value, bytes, 1)};
}

static void name_entry(const char *key, char name[NAME_BYTES]) {
  snprintf(name, NAME_BYTES, "%016" PRIx64 ".entry", eg_hash(key, strlen(key), FORMAT_VERSION));
}

static bool find_directory(const char *folder, char path[PATH_MAX]) {
  static const char *const places[][2] = {
      {"EPIGEMM_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/epigemm"}, {"HOME", "/.cache/epigemm"}};
  for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
    const char *root = getenv(places[i][0]);
    if (!root || !*root) continue;
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s%s/%s", root, places[i][1], folder) < PATH_MAX;
  }
  errno = ENOENT;
  return false;
}

// Entries are executed, so a directory that anyone else can write to is not used.
int eg_cache_open(const char *folder, bool create) {
  char path[PATH_MAX];
  if (!find_directory(folder, path) || (create && !eg_make_directories(path, 0700))) return -1;
  int directory = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return -1;
  struct stat facts;
  if (fstat(directory, &facts) == 0 && facts.st_uid == geteuid() && !(facts.st_mode & (S_IWGRP | S_IWOTH))) {
    return directory;
  }
  close(directory);
  errno = EPERM;
  return -1;
}

// Moves the value to the front of a sound entry for this key.
static bool unwrap_entry(char *entry, size_t *bytes, const char *key) {
  size_t key_bytes = strlen(key), start = sizeof(header) + key_bytes;
  if (*bytes < start) return false;
  header expected = header_for(key, entry + start, *bytes - start);
  if (memcmp(entry, &expected, sizeof expected) != 0 || memcmp(entry + sizeof expected, key, key_bytes) != 0) {
    return false;
  }
  *bytes -= start;
  memmove(entry, entry + start, *bytes);
  return true;
}

void *eg_cache_read(const char *key, size_t *bytes) {
  int directory = eg_cache_open(ENTRIES, false);
  if (directory < 0) return NULL;
  char name[NAME_BYTES];
  name_entry(key, name);
  char *entry = eg_read_file(directory, name, EG_CACHE_LIMIT, bytes);
  if (entry && unwrap_entry(entry, bytes, key)) {
    utimensat(directory, name, NULL, 0);  // the time of last use decides what is dropped
  } else {
    free(entry);
    entry = NULL;
  }
  close(directory);
  return entry;
}

typedef struct listed {
  char name[NAME_BYTES];
  int64_t bytes, used;
} listed;

typedef struct listing {
  listed *entries;
  size_t count, capacity;
} listing;

static bool has_suffix(const char *name, const char *suffix) {
  size_t length = strlen(name), suffix_length = strlen(suffix);
  return length > suffix_length && strcmp(name + length - suffix_length, suffix) == 0;
}

// Lists an entry, or deletes what a writer that died long ago left behind.
static void survey_file(int directory, const char *name, listing *list) {
  struct stat facts;
  if (fstatat(directory, name, &facts, AT_SYMLINK_NOFOLLOW) != 0) return;
  if (has_suffix(name, EG_TEMPORARY_SUFFIX) && time(NULL) - facts.st_mtime > ABANDONED_SECONDS) {
    unlinkat(directory, name, 0);
  }
  if (!has_suffix(name, ".entry") || strlen(name) >= NAME_BYTES) return;
  if (list->count == list->capacity) {
    size_t capacity = 2 * list->capacity + 256;
    listed *entries = realloc(list->entries, capacity * sizeof *entries);
    if (!entries) return;
    *list = (listing){entries, list->count, capacity};
  }
  listed *entry = &list->entries[list->count++];
  *entry = (listed){.bytes = facts.st_size, .used = facts.st_mtim.tv_sec * 1000000 + facts.st_mtim.tv_nsec / 1000};
  memcpy(entry->name, name, strlen(name) + 1);
}

static int newest_first(const void *x, const void *y) {
  int64_t first = ((const listed *)x)->used, second = ((const listed *)y)->used;
  return (first < second) - (first > second);
}

// Returns 0, or the errno of a failure.
static int trim(int directory, int64_t limit) {
  int copy = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  DIR *reader = copy < 0 ? NULL : fdopendir(copy);
  if (!reader) {
    const int error = errno;
    if (copy >= 0) close(copy);
    return error;
  }
  listing list = {0};
  for (struct dirent *file = readdir(reader); file; file = readdir(reader)) survey_file(directory, file->d_name, &list);
  closedir(reader);
  if (!list.entries) return 0;
  qsort(list.entries, list.count, sizeof *list.entries, newest_first);
  int64_t total = 0;
  int error = 0;
  for (size_t i = 0; i < list.count; i++) {
    total += list.entries[i].bytes;
    if (total > limit && unlinkat(directory, list.entries[i].name, 0) != 0 && errno != ENOENT) error = errno;
  }
  free(list.entries);
  return error;
}

bool eg_cache_drop_all(void) {
  int directory = eg_cache_open(ENTRIES, false);
  if (directory < 0) return errno == ENOENT;
  int error = trim(directory, -1);
  close(directory);
  errno = error;
  return !error;
}

void eg_cache_write(const char *key, const void *value, size_t bytes, int64_t limit) {
  int directory = eg_cache_open(ENTRIES, true);
  if (directory < 0) return;
  char name[NAME_BYTES];
  name_entry(key, name);
  header head = header_for(key, value, bytes);
  const eg_bytes parts[] = {{&head, sizeof head}, {key, head.key_bytes}, {value, bytes}};
  eg_replace_file(directory, name, parts, 3, 0600);
  trim(directory, limit);
  close(directory);
}
