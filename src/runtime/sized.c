#include "runtime/sized.h"

#include <string.h>

#include "runtime/error.h"

enum { LARGEST_STRUCT = 4096 };

static eg_status read_size(const char *name, const void *theirs, size_t *size) {
  if (!theirs) return eg_fail(EG_INVALID, "the pointer to an %s is NULL", name);
  memcpy(size, theirs, sizeof *size);
  if (*size >= sizeof *size && *size <= LARGEST_STRUCT && *size % sizeof *size == 0) return EG_OK;
  return eg_fail(EG_INVALID, "%s.size is %zu: set it to sizeof(%s)", name, *size, name);
}

eg_status eg_sized_read(const char *name, const void *theirs, void *ours, size_t our_size) {
  size_t size = 0;
  EG_TRY(read_size(name, theirs, &size));
  for (size_t i = our_size; i < size; i++) {
    if (((const char *)theirs)[i] == 0) continue;
    return eg_fail(EG_UNSUPPORTED, "%s sets a member that epigemm " EG_VERSION " lacks: a newer release is needed",
                   name);
  }
  memset(ours, 0, our_size);
  memcpy(ours, theirs, size < our_size ? size : our_size);
  return EG_OK;
}

eg_status eg_sized_write(const char *name, void *theirs, const void *ours, size_t our_size) {
  size_t size = 0;
  EG_TRY(read_size(name, theirs, &size));
  memset(theirs, 0, size);
  memcpy(theirs, ours, size < our_size ? size : our_size);
  memcpy(theirs, &size, sizeof size);
  return EG_OK;
}
