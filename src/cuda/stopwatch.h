// Times work on a stream of its own, as CUDA graphs, so that the host's pace does not count. It never synchronises
// the context, which would break a capture on another stream.
#ifndef EG_CUDA_STOPWATCH_H
#define EG_CUDA_STOPWATCH_H

#include "runtime/cuda/context.h"

typedef struct eg_stopwatch {
  const eg_gpu *gpu;  // its context is current from opening to closing
  eg_context context;
  bool relaxed;
  int capture_mode;  // the thread's, to restore
  void *stream, *start, *stop;
} eg_stopwatch;

// Waits for the caller's stream, and fails if that is being captured. The watch starts as zeros, and must be closed
// on the same thread whatever this returns.
eg_status eg_stopwatch_open(eg_stopwatch *watch, const eg_gpu *gpu, void *callers_stream);
void eg_stopwatch_close(eg_stopwatch *watch);

// Makes a graph of what `queue` puts on the watch's stream.
eg_status eg_stopwatch_capture(const eg_stopwatch *watch, eg_status (*queue)(void *), void *context, void **graph);
void eg_stopwatch_discard(const eg_stopwatch *watch, void *graph);

// Replays the graph twice, and times the second.
eg_status eg_stopwatch_time(const eg_stopwatch *watch, void *graph, double *microseconds);

// Follows the stream's earlier work, and blocks. Either side may be host memory.
eg_status eg_stopwatch_copy(const eg_stopwatch *watch, void *to, const void *from, size_t bytes);

// Queues setting every bit of the whole 32-bit words.
eg_status eg_stopwatch_poison(const eg_stopwatch *watch, void *memory, size_t bytes);

#endif
