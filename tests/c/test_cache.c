// The disk cache never gives a wrong value, whatever happens to its files.
#include <assert.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/files.h"
#include "cuda/jit/cache.h"

static char root[] = "/tmp/epigemm cache é XXXXXX";
static char entries[PATH_MAX];

static void use_fresh_cache(const char *name) {
  snprintf(entries, sizeof entries, "%s/%s", root, name);
  setenv("EPIGEMM_CACHE_DIR", entries, 1);
  snprintf(entries, sizeof entries, "%s/%s/kernels", root, name);
}

// Counts the files that match, and gives the first one's path.
static size_t find_files(const char *pattern, char first[PATH_MAX]) {
  char whole[2 * PATH_MAX];
  snprintf(whole, sizeof whole, "%s/%s", entries, pattern);
  glob_t found;
  size_t count = glob(whole, 0, NULL, &found) ? 0 : found.gl_pathc;
  if (count && first) snprintf(first, PATH_MAX, "%s", found.gl_pathv[0]);
  globfree(&found);
  return count;
}

static void put(const char *key, const char *value) { eg_cache_write(key, value, strlen(value), EG_CACHE_LIMIT); }

// A hit must be the right value.
static bool has(const char *key, const char *value) {
  size_t bytes = 0;
  char *found = eg_cache_read(key, &bytes);
  const bool hit = found != NULL;
  assert(!hit || (bytes == strlen(value) && memcmp(found, value, bytes) == 0));
  free(found);
  return hit;
}

static void overwrite(const char *path, const char *data, size_t bytes) {
  FILE *file = fopen(path, "wb");
  assert(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

static int wait_for_child(void) {
  int status = 0;
  assert(wait(&status) > 0);
  return status;
}

static void test_damaged_entries_are_misses(void) {
  use_fresh_cache("damaged");
  assert(!has("key", "a value of some length"));
  put("key", "a value of some length");
  char path[PATH_MAX];
  size_t bytes = 0;
  assert(has("key", "a value of some length") && !has("other", "") && find_files("*.entry", path) == 1);
  char *sound = eg_read_file(AT_FDCWD, path, 1000, &bytes);
  assert(sound);
  for (size_t length = 0; length <= bytes + 1; length++) {
    overwrite(path, sound, length);
    assert(has("key", "a value of some length") == (length == bytes));
  }
  for (size_t bit = 0; bit < 8 * bytes; bit++) {
    sound[bit / 8] = (char)(sound[bit / 8] ^ 1 << bit % 8);
    overwrite(path, sound, bytes);
    assert(!has("key", ""));
    sound[bit / 8] = (char)(sound[bit / 8] ^ 1 << bit % 8);
  }
  put("key", "a value of some length");
  assert(has("key", "a value of some length"));
  free(sound);
}

static void test_an_entry_under_the_wrong_name_is_a_miss(void) {
  char one[PATH_MAX], two[PATH_MAX];
  use_fresh_cache("one");
  put("one", "1");
  assert(find_files("*.entry", one) == 1);
  use_fresh_cache("two");
  put("two", "2");
  assert(find_files("*.entry", two) == 1 && rename(one, two) == 0 && !has("two", "2"));
}

static void test_only_a_private_directory_is_used(void) {
  use_fresh_cache("private");
  put("key", "value");
  char path[PATH_MAX];
  struct stat facts;
  assert(stat(entries, &facts) == 0 && (facts.st_mode & 0777) == 0700);
  assert(find_files("*.entry", path) == 1 && stat(path, &facts) == 0 && (facts.st_mode & 0777) == 0600);
  assert(chmod(entries, 0777) == 0);
  put("other", "value");
  assert(!has("key", "value") && find_files("*.entry", NULL) == 1);
}

static void test_a_file_in_the_place_of_the_cache(void) {
  use_fresh_cache("blocked");
  put("key", "value");
  char file[PATH_MAX];
  assert(find_files("*.entry", file) > 0);
  setenv("EPIGEMM_CACHE_DIR", file, 1);
  put("key", "value");
  assert(!has("key", "value"));
}

// A limit on file sizes stands for a full disk while its signal is ignored, and otherwise kills the writer midway.
static void test_an_interrupted_write_keeps_the_old_entry(bool killed) {
  use_fresh_cache(killed ? "killed" : "full");
  put("key", "old");
  if (fork() == 0) {
    assert(signal(SIGXFSZ, killed ? SIG_DFL : SIG_IGN) != SIG_ERR);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){50, 50});
    put("key", "a new value that goes past the limit");
    _exit(0);
  }
  char partial[PATH_MAX];
  assert((wait_for_child() != 0) == killed);
  assert(has("key", "old") && find_files(".*.partial", partial) == killed);
  if (!killed) return;
  assert(utimensat(AT_FDCWD, partial, (struct timespec[]){{1}, {1}}, 0) == 0);
  put("key", "new");
  assert(has("key", "new") && find_files(".*.partial", NULL) == 0);
}

static void test_the_least_recently_used_entry_goes(void) {
  use_fresh_cache("bounded");
  char path[PATH_MAX];
  struct stat facts;
  put("1", "x");
  assert(find_files("*.entry", path) == 1 && stat(path, &facts) == 0);
  usleep(20000);  // longer than a tick of the file system's clock
  put("2", "x");
  usleep(20000);
  assert(has("1", "x"));
  eg_cache_write("3", "x", 1, 2 * facts.st_size);
  assert(has("1", "x") && !has("2", "x") && has("3", "x"));
}

// The limit is so low that entries vanish while others read them.
static void test_many_processes(void) {
  enum { PROCESSES = 16, KEYS = 8, VALUE_BYTES = 20000 };
  use_fresh_cache("cold/and/nested");
  for (int process = 0; process < PROCESSES; process++) {
    if (fork() != 0) continue;
    static char value[VALUE_BYTES + 1];
    for (int round = 0; round < 40; round++) {
      const char key[] = {(char)('a' + (process + round) % KEYS), 0};
      memset(value, key[0], VALUE_BYTES);
      if (!has(key, value)) eg_cache_write(key, value, VALUE_BYTES, (int64_t)KEYS / 2 * VALUE_BYTES);
    }
    _exit(0);
  }
  for (int process = 0; process < PROCESSES; process++) assert(wait_for_child() == 0);
  const size_t left = find_files("*.entry", NULL);
  assert(left > 0 && left < KEYS && find_files(".*.partial", NULL) == 0);
}

static int remove_file(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

int main(void) {
  assert(mkdtemp(root));
  test_damaged_entries_are_misses();
  test_an_entry_under_the_wrong_name_is_a_miss();
  test_only_a_private_directory_is_used();
  test_a_file_in_the_place_of_the_cache();
  test_an_interrupted_write_keeps_the_old_entry(false);
  test_an_interrupted_write_keeps_the_old_entry(true);
  test_the_least_recently_used_entry_goes();
  test_many_processes();
  return nftw(root, remove_file, 8, FTW_DEPTH | FTW_PHYS);
}
