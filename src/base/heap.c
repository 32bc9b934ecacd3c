#include "base/heap.h"

#include <malloc.h>
#include <stdlib.h>

enum {
  BLOCK_BYTES = 120 << 10,  // from 128 KiB on, a block may get a mapping of its own
  MOST_FREED_BYTES = 48 << 20,
  WORTH_TRIMMING_BYTES = 2 << 20,  // more than one ordinary draft takes
};

void *eg_fence_heap(void) {
  void *blocks[MOST_FREED_BYTES / BLOCK_BYTES];
  const int last = sizeof blocks / sizeof *blocks - 1;
  for (int i = 0; i <= last; i++) blocks[i] = malloc(BLOCK_BYTES);
  __asm__("" : : "r"(blocks) : "memory");  // or the compiler would drop the blocks that are never used
  for (int i = 0; i < last; i++) free(blocks[i]);
  return blocks[last];
}

void eg_trim_heaps(void) { malloc_trim(0); }

void eg_trim_heaps_after(size_t freed_bytes) {
  if (freed_bytes >= WORTH_TRIMMING_BYTES) eg_trim_heaps();
}
