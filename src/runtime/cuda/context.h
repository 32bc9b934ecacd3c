// Which CUDA context work runs in. Emitted projects carry this file.
#ifndef EG_RUNTIME_CUDA_CONTEXT_H
#define EG_RUNTIME_CUDA_CONTEXT_H

#include "runtime/cuda/driver.h"

typedef struct eg_context {
  const eg_gpu *gpu;
  int processors;  // fewer than the GPU's in a green context
  bool pushed;
  bool owns_stream;  // false if the driver would not say whose the stream is
} eg_context;

// The multiprocessors of its GPU that a context lacks.
static inline int eg_withheld(const eg_context *context) { return context->gpu->processors - context->processors; }

// Makes the stream's own context current. For a default stream that is the caller's if it is on this GPU, and otherwise
// the GPU's primary one. After success, eg_context_leave must follow.
eg_status eg_context_enter(const eg_gpu *gpu, void *stream, eg_context *context);
void eg_context_leave(const eg_context *context);

// What to launch for a CUkernel. The driver takes the kernel itself, but then looks its function up on every launch.
eg_status eg_context_function(const eg_context *context, void *kernel, void **function);

// The multiprocessors that work on a default stream would have. Makes no context.
eg_status eg_context_processors(const eg_gpu *gpu, int *processors);

#endif
