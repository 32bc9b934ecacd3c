// Gives freed memory back to the system. A compilation leaves some 25 MB in its thread's heap, which glibc would keep.
#ifndef EG_BASE_HEAP_H
#define EG_BASE_HEAP_H

#include <stddef.h>

// malloc_trim does not release the free end of a thread's heap, only what lies between blocks in use. This gives a
// block, for free(), that lies past all that the calling thread has freed; or NULL.
void *eg_fence_heap(void);

void eg_trim_heaps(void);

// The same, if so many freed bytes are worth the time.
void eg_trim_heaps_after(size_t freed_bytes);

#endif
