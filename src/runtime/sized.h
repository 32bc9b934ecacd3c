// Structs that begin with their own size, as callers built against an older or a newer header pass them.
// Emitted projects carry this file.
#ifndef EG_RUNTIME_SIZED_H
#define EG_RUNTIME_SIZED_H

#include "epigemm.h"

// Copies the caller's struct into ours. Members that it lacks become zero, and those that we lack must be zero.
eg_status eg_sized_read(const char *name, const void *theirs, void *ours, size_t our_size);

// Fills the caller's struct from ours, keeping its size.
eg_status eg_sized_write(const char *name, void *theirs, const void *ours, size_t our_size);

#endif
