#include "emit/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "cuda/jit/cache.h"

// After this, each line is a checksum, a space and a path.
#define MANIFEST_START "epigemm manifest 1\n"
enum { CHECKSUM_DIGITS = 16, LARGEST_FILE = 1 << 30 };

typedef struct folder {
  eg_scope *scope;
  const char *directory;
  const char *old_manifest, *new_manifest;
} folder;

static char *full_path(const folder *self, const char *path) {
  return eg_format(self->scope, "%s/%s", self->directory, path);
}

static const char *manifest_line(eg_scope *scope, const char *path, uint64_t checksum) {
  return eg_format(scope, "%016" PRIx64 " %s\n", checksum, path);
}

static bool exists(const folder *self, const char *path) {
  struct stat facts;
  return lstat(full_path(self, path), &facts) == 0;
}

static bool is_listed(const folder *self, const char *manifest, const char *path) {
  const char *name = full_path(self, path);
  struct stat facts;
  size_t bytes = 0;
  char *contents =
      lstat(name, &facts) || S_ISLNK(facts.st_mode) ? NULL : eg_read_file(AT_FDCWD, name, LARGEST_FILE, &bytes);
  if (!contents) return false;
  const uint64_t checksum = eg_hash(contents, bytes, 0);
  free(contents);
  return strstr(manifest, manifest_line(self->scope, path, checksum)) != NULL;
}

static _Noreturn void refuse(const folder *self, const char *path) {
  eg_raise(self->scope, EG_INVALID,
           "'%s' is not as epigemm wrote it, so it is left alone and nothing is written: move it, or emit elsewhere",
           full_path(self, path));
}

static const char *read_manifest(const folder *self, const char *path) {
  if (!exists(self, path)) return "";
  const char *name = full_path(self, path);
  enum { LARGEST_MANIFEST = 1 << 20 };
  char *kept = EG_NEW(self->scope, char, LARGEST_MANIFEST + 1);
  size_t bytes = 0;
  char *contents = eg_read_file(AT_FDCWD, name, LARGEST_MANIFEST, &bytes);
  if (contents) memcpy(kept, contents, bytes);
  free(contents);
  if (strncmp(kept, MANIFEST_START, strlen(MANIFEST_START)) != 0) refuse(self, path);
  return kept + strlen(MANIFEST_START);
}

static void write_file(const folder *self, const char *path, eg_bytes contents) {
  char *parent = full_path(self, path), *slash = strrchr(parent, '/');
  *slash = '\0';
  const int directory = eg_make_directories(parent, 0777) ? open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
  const bool written = directory >= 0 && eg_replace_file(directory, slash + 1, &contents, 1, 0666);
  const int reason = errno;
  if (directory >= 0) close(directory);
  if (!written) eg_raise(self->scope, EG_IO_ERROR, "cannot write '%s/%s': %s", parent, slash + 1, strerror(reason));
}

static void remove_stale_files(const folder *self) {
  for (const char *line = self->old_manifest, *end; (end = strchr(line, '\n')); line = end + 1) {
    if (end - line <= CHECKSUM_DIGITS + 1) continue;
    const char *path =
        eg_format(self->scope, "%.*s", (int)(end - line) - CHECKSUM_DIGITS - 1, line + CHECKSUM_DIGITS + 1);
    const bool kept = strstr(self->new_manifest, eg_format(self->scope, " %s\n", path)) != NULL;
    if (!kept && !strstr(path, "..") && is_listed(self, self->old_manifest, path)) unlink(full_path(self, path));
  }
}

void eg_write_folder(eg_scope *scope, const char *directory, const char *manifest_path, const eg_file *files,
                     int file_count) {
  eg_text manifest = {scope};
  eg_text_add(&manifest, MANIFEST_START);
  for (const eg_file *file = files; file < files + file_count; file++) {
    eg_text_add(&manifest, "%s",
                manifest_line(scope, file->path, eg_hash(file->contents.data, file->contents.count, 0)));
  }
  folder self = {scope, directory, .new_manifest = manifest.data};
  self.old_manifest = read_manifest(&self, manifest_path);
  // A file that is already as it should be passes too: modules share some, and an export may have been cut short.
  const char *known = eg_format(scope, "%s%s", self.old_manifest, self.new_manifest);
  for (int i = 0; i < file_count; i++) {
    if (exists(&self, files[i].path) && !is_listed(&self, known, files[i].path)) refuse(&self, files[i].path);
  }
  for (int i = 0; i < file_count; i++) {
    if (!is_listed(&self, self.new_manifest, files[i].path)) write_file(&self, files[i].path, files[i].contents);
  }
  remove_stale_files(&self);
  write_file(&self, manifest_path, (eg_bytes){manifest.data, manifest.length});
}
