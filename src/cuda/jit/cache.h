// A disk cache that any number of processes share without a lock. Each entry is one file that holds its whole key and
// a checksum, so a damaged one is a miss. Reading and writing never fail: a cache that cannot be used only costs time.
#ifndef EG_CUDA_JIT_CACHE_H
#define EG_CUDA_JIT_CACHE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EG_CACHE_LIMIT ((int64_t)512 << 20)

// Opens a folder of the cache, or returns -1 and sets errno: to EPERM if it is not this user's alone.
int eg_cache_open(const char *folder, bool create);

// Deletes every entry. False, with errno set, if some remain.
bool eg_cache_drop_all(void);

// Gives the value in memory that the caller frees, or NULL.
void *eg_cache_read(const char *key, size_t *bytes);

// Stores the value, then drops the least recently used entries until the rest fit in `limit` bytes.
void eg_cache_write(const char *key, const void *value, size_t bytes, int64_t limit);

// Any change within one aligned 8-byte word changes the result.
uint64_t eg_hash(const void *data, size_t bytes, uint64_t seed);

#endif
