#include "cuda/jit/search.h"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "runtime/cuda/driver.h"
#include "runtime/error.h"

enum { OLDEST_MAJOR = 12, NEWEST_MAJOR = 13, MAX_DIRECTORIES = 32 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char *directories[MAX_DIRECTORIES];
static int directory_count;
static eg_nvrtc_file found;

eg_status eg_nvrtc_add_directory(const char *path) {
  if (!path || !*path) return eg_fail(EG_INVALID, "eg_nvrtc_add_directory: the path is empty");
  eg_status status = EG_OK;
  pthread_mutex_lock(&lock);
  int position = 0;
  while (position < directory_count && strcmp(directories[position], path) != 0) position++;
  if (position == MAX_DIRECTORIES) {
    status = eg_fail(EG_UNSUPPORTED, "at most %d directories can be searched for NVRTC", MAX_DIRECTORIES);
  } else if (position == directory_count) {
    directories[position] = strdup(path);
    if (directories[position]) directory_count++;
    if (!directories[position]) status = eg_fail(EG_NO_MEMORY, "out of memory");
  }
  pthread_mutex_unlock(&lock);
  return status;
}

// The MAJOR.MINOR that follows the prefix in a file's name, or 0.
static int version_after(const char *prefix, const char *name) {
  if (strncmp(name, prefix, strlen(prefix)) != 0) return 0;
  char *end = NULL;
  const unsigned long major = strtoul(name + strlen(prefix), &end, 10);
  const unsigned long minor = *end == '.' ? strtoul(end + 1, NULL, 10) : 100;
  return major < 100 && minor < 100 ? (int)(100 * major + minor) : 0;
}

// A toolkit's file has the whole version in its name. A wheel's has the major, and the rest is in its builtins' name.
static int version_of(const char *path) {
  static const char prefix[] = "libnvrtc.so.";
  const char *name = strrchr(path, '/') + 1;
  int version = version_after(prefix, name);
  if (version || strncmp(name, prefix, strlen(prefix)) != 0) return version;
  const long major = strtol(name + strlen(prefix), NULL, 10);
  char folder[PATH_MAX];
  snprintf(folder, sizeof folder, "%.*s", (int)(name - path), path);
  DIR *listing = opendir(folder);
  if (!listing) return 0;
  for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
    const int builtins = version_after("libnvrtc-builtins.so.", entry->d_name);
    if (builtins / 100 == major && builtins > version) version = builtins;
  }
  closedir(listing);
  return version;
}

static bool describe_file(const char *path, eg_nvrtc_file *file) {
  struct stat facts;
  if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || !realpath(path, file->path)) return false;
  snprintf(file->identity, sizeof file->identity, "%s %lld %lld.%ld", file->path, (long long)facts.st_size,
           (long long)facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
  file->version = version_of(file->path);
  return true;
}

// The majors are tried from `newest` down.
typedef struct search {
  int newest;
  char tried[1024];
  char passed_over[512];  // a sentence on a copy that is too old
} search;

static bool try_file(search *state, const char *path) {
  eg_nvrtc_file file;
  if (!describe_file(path, &file)) return false;
  if (file.version && file.version < EG_OLDEST_NVRTC) {
    snprintf(state->passed_over, sizeof state->passed_over, "%.400s is NVRTC %d.%d, which is too old; upgrade it. ",
             file.path, file.version / 100, file.version % 100);
    return false;
  }
  found = file;
  return true;
}

static bool try_directory(search *state, const char *root, size_t length, const char *below) {
  if (length == 0 || length >= PATH_MAX) return false;
  for (int major = state->newest; major >= OLDEST_MAJOR; major--) {
    char path[PATH_MAX];
    int written = snprintf(path, sizeof path, "%.*s%s/libnvrtc.so.%d", (int)length, root, below, major);
    if (written < PATH_MAX && try_file(state, path)) return true;
  }
  size_t used = strlen(state->tried);
  snprintf(state->tried + used, sizeof state->tried - used, "%.*s%s, ", (int)length, root, below);
  return false;
}

static bool try_list(search *state, const char *list, const char *below) {
  while (list && *list) {
    size_t length = strcspn(list, ":");
    if (try_directory(state, list, length, below)) return true;
    list += length + (list[length] == ':');
  }
  return false;
}

// A library that this finds stays loaded.
static bool try_loader(search *state, int flags) {
  for (int major = state->newest; major >= OLDEST_MAJOR; major--) {
    char name[32];
    snprintf(name, sizeof name, "libnvrtc.so.%d", major);
    void *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL | flags);
    struct link_map *map = NULL;
    if (library && dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 && try_file(state, map->l_name)) return true;
  }
  return false;
}

// The system's library directories come last, because only loading tells what is in them.
static bool try_everywhere(search *state) {
  if (try_loader(state, RTLD_NOLOAD)) return true;
  for (int i = 0; i < directory_count; i++) {
    if (try_directory(state, directories[i], strlen(directories[i]), "")) return true;
  }
  return try_list(state, getenv("LD_LIBRARY_PATH"), "") || try_list(state, getenv("CUDA_HOME"), "/lib64") ||
         try_list(state, getenv("CUDA_PATH"), "/lib64") || try_list(state, "/usr/local/cuda", "/lib64") ||
         try_loader(state, 0);
}

static eg_status find_file(void) {
  const char *chosen = getenv("EPIGEMM_NVRTC");
  if (chosen && *chosen) {
    if (describe_file(chosen, &found)) return EG_OK;
    return eg_fail(EG_UNAVAILABLE, "EPIGEMM_NVRTC must be the path of libnvrtc, but there is no file '%s'", chosen);
  }
  // A driver runs no code from a later major release. Such an NVRTC is the last resort, as it can still export.
  int supported = eg_driver_version() / 1000;
  bool older_driver = supported >= OLDEST_MAJOR && supported < NEWEST_MAJOR;
  if (older_driver && try_everywhere(&(search){supported})) return EG_OK;
  search state = {NEWEST_MAJOR};
  if (try_everywhere(&state)) return EG_OK;
  return eg_fail(
      EG_UNAVAILABLE,
      "compiling for a GPU needs NVRTC 12.4 or later: run 'pip install %s', install the CUDA toolkit, or set "
      "EPIGEMM_NVRTC to the library's path. %sNo such libnvrtc.so.13 or libnvrtc.so.12 is in %sor the "
      "system's library directories",
      older_driver ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc", state.passed_over, state.tried);
}

eg_status eg_nvrtc_find(const eg_nvrtc_file **file) {
  pthread_mutex_lock(&lock);
  eg_status status = found.identity[0] ? EG_OK : find_file();
  pthread_mutex_unlock(&lock);
  *file = &found;
  return status;
}
