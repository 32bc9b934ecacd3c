// Gives freed memory back to the system. A compilation leaves some 25 MB in its thread's heap, which glibc would keep.
#ifndef EG_BASE_HEAP_H
#define EG_BASE_HEAP_H

// malloc_trim does not release the free end of a thread's heap, only what lies between blocks in use. This gives a
// block, for free(), that lies past all that the calling thread has freed; or NULL.
void *eg_fence_heap(void);

void eg_trim_heaps(void);

#endif
