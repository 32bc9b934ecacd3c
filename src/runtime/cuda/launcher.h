// Loads compiled kernels, and queues a plan's steps on a stream. Emitted projects carry this file.
#ifndef EG_RUNTIME_CUDA_LAUNCHER_H
#define EG_RUNTIME_CUDA_LAUNCHER_H

#include "runtime/cuda/context.h"
#include "runtime/cuda/launch.h"

// One kernel, compiled for one target.
typedef struct eg_binary {
  const char *name;
  const char *target;  // "sm_90a"
  int capability;      // 90
  bool exclusive;      // runs on that capability alone, and on nothing newer
  int shared_bytes;
  const void *cubin;
  size_t cubin_bytes;
  const char *ptx;
} eg_binary;

// Gives a CUkernel, which serves every context of the GPU, outlives a reset, and stays loaded for the life of the
// process. Each call loads another copy.
eg_status eg_binary_load(const eg_binary *binary, const eg_gpu *gpu, void **kernel);

typedef void eg_step_printer(const eg_step *step, int number, const int64_t *values);

typedef struct eg_launch {
  const eg_step *steps;
  int step_count;
  const eg_context *context;    // the stream's, entered
  void *const *functions;       // loaded on its GPU, indexed by eg_step.kernel
  eg_step_printer *print_step;  // sees each step before it is queued; may be NULL
} eg_launch;

// `values` holds every formula's value. Never allocates or synchronises.
eg_status eg_launch_steps(const eg_launch *launch, const int64_t *values, void *stream);

#endif
