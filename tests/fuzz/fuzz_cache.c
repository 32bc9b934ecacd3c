// Any bytes as a cache entry's file, and as the value in a sound entry. A hit is exactly what was written, and a
// value that passes for a compiled kernel can be read to its end.
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/files.h"
#include "cuda/jit/cache.h"
#include "cuda/jit/nvrtc.h"
#include "fuzz.h"

static const char key[] = "key";
static char root[] = "/tmp/epigemm-fuzz-XXXXXX";
static char path[PATH_MAX];  // of the key's entry

static void remove_cache(void) {
  for (; strlen(path) >= strlen(root); *strrchr(path, '/') = '\0') (void)remove(path);
}

static void make_cache(void) {
  assert(mkdtemp(root) && setenv("EPIGEMM_CACHE_DIR", root, 1) == 0 && atexit(remove_cache) == 0);
  eg_cache_write(key, "", 0, EG_CACHE_LIMIT);
  (void)snprintf(path, sizeof path, "%s/*/*.entry", root);
  glob_t found;
  assert(glob(path, 0, NULL, &found) == 0);
  (void)snprintf(path, sizeof path, "%s", found.gl_pathv[0]);
  globfree(&found);
}

static void try_as_file(const uint8_t *data, size_t size) {
  assert(unlink(path) == 0);
  FILE *file = fopen(path, "wb");
  assert(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
  size_t bytes = 0;
  void *value = eg_cache_read(key, &bytes);
  if (!value) return;
  eg_cache_write(key, value, bytes, EG_CACHE_LIMIT);
  char *written = eg_read_file(AT_FDCWD, path, SIZE_MAX, &bytes);
  assert(written && bytes == size && memcmp(written, data, size) == 0);
  free(written);
  free(value);
}

static void try_as_value(const uint8_t *data, size_t size) {
  assert(unlink(path) == 0);
  eg_cache_write(key, data, size, EG_CACHE_LIMIT);
  size_t bytes = 0;
  eg_compiled *compiled = eg_cache_read(key, &bytes);
  assert(compiled && bytes == size && memcmp(compiled, data, size) == 0);
  if (eg_compiled_is_whole(compiled, bytes)) {
    const char *ptx = compiled->data + compiled->cubin_bytes, *log = ptx + compiled->ptx_bytes;
    assert(ptx + strlen(ptx) < log && log + strlen(log) < (const char *)compiled + bytes);
  }
  free(compiled);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!*path) make_cache();
  try_as_file(data, size);
  try_as_value(data, size);
  return 0;
}
