#include "save.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "npy.h"

typedef struct destination {
  const char *path;
  char *temporary;  // beside it, until it is renamed; NULL if there is none
} destination;

static mode_t usual_permissions(void) {
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

// A device or a pipe is written directly. A file keeps its permissions, and a link stays a link.
static FILE *open_destination(destination *self) {
  struct stat status;
  char target[PATH_MAX];
  const bool exists = stat(self->path, &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) return fopen(self->path, "wb");
  if (exists && (access(self->path, W_OK) != 0 || !realpath(self->path, target))) return NULL;
  if (exists) self->path = format_text("%s", target);
  char *temporary = format_text("%s.XXXXXX", self->path);
  const int descriptor = mkstemp(temporary);
  if (descriptor < 0) return NULL;
  self->temporary = temporary;
  (void)fchmod(descriptor, exists ? status.st_mode & 0777 : usual_permissions());
  return fdopen(descriptor, "wb");
}

static bool write_destination(destination *self, const array *output) {
  FILE *file = open_destination(self);
  if (!file) return false;
  const bool written = write_npy(file, output) && fflush(file) == 0 && (!self->temporary || fsync(fileno(file)) == 0);
  const int error = errno;
  const bool closed = fclose(file) == 0;
  if (!written) errno = error;
  return written && closed;
}

static _Noreturn void give_up(const destination *destinations, int count, const char *path) {
  const char *cause = strerror(errno);
  for (int i = 0; i < count; i++) {
    if (destinations[i].temporary) unlink(destinations[i].temporary);
  }
  bad_input("cannot write '%s': %s", path, cause);
}

static void make_directory(const char *path) {
  char *part = format_text("%s/", path);
  for (char *slash = strchr(part + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(part, 0777) != 0 && errno != EEXIST) bad_input("cannot make '%s': %s", part, strerror(errno));
    *slash = '/';
  }
}

static bool is_directory(const char *path) {
  struct stat status;
  return ends_with(path, "/") || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
}

// ".npy", or "" if the name has none.
static const char *extension_of(const char *path) {
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *dot = strrchr(name, '.');
  return dot && dot != name && isalpha((unsigned char)dot[1]) ? dot : "";
}

// A directory's name may have a dot too.
static bool names_a_format(const char *extension) {
  static const char *const formats[] = {".npy", ".npz",  ".safetensors", ".pt",  ".pth", ".csv", ".tsv",
                                        ".txt", ".json", ".h5",          ".mat", ".bin", ".zip"};
  for (int i = 0; i < COUNT(formats); i++) {
    if (strcasecmp(extension, formats[i]) == 0) return true;
  }
  return false;
}

void check_output_path(const char *path, int count) {
  const char *extension = extension_of(path);
  if (is_directory(path) || !*extension) return;
  if (count > 1 && names_a_format(extension)) {
    bad_input("the epilogue has %d outputs, so -o must name a directory for their .npy files, not '%s'", count, path);
  }
  if (count == 1 && strcasecmp(extension, ".npy") != 0) {
    bad_input("-o writes the .npy format, not %s: write -o %.*s.npy", extension, (int)(extension - path), path);
  }
}

void save_outputs(const char *path, const array *outputs, int count) {
  const bool by_name = count > 1 || is_directory(path);
  if (by_name) make_directory(path);
  destination *destinations = allocate((size_t)count, sizeof *destinations);
  for (int i = 0; i < count; i++) {
    const char *file = by_name ? format_text("%s/%s.npy", path, outputs[i].name) : path;
    destinations[i].path = file;
    if (!write_destination(&destinations[i], &outputs[i])) give_up(destinations, count, file);
  }
  for (int i = 0; i < count; i++) {
    const destination *next = &destinations[i];
    if (next->temporary && rename(next->temporary, next->path) != 0) give_up(next, count - i, next->path);
  }
}
