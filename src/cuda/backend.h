// The GPU back end: stages to kernel source and steps. Nothing here needs a GPU or NVRTC.
#ifndef EG_CUDA_BACKEND_H
#define EG_CUDA_BACKEND_H

#include "cuda/target.h"
#include "lower/backend.h"
#include "runtime/cuda/launch.h"

typedef struct eg_kernel_source {
  const char *name;  // also the name of its extern "C" entry point
  const char *text;
  int shared_bytes;
} eg_kernel_source;

typedef struct eg_cuda_program {
  eg_kernel_source *kernels;
  int kernel_count;
  eg_step *steps;
  int step_count;
} eg_cuda_program;

// Kernels for `target`, chosen for the memory of a GPU whose own target is `card`.
eg_backend *eg_cuda_backend(eg_syms *syms, const eg_options *options, const eg_target *target, const eg_target *card);

const eg_cuda_program *eg_cuda_generate(eg_backend *base, eg_stage_list stages, eg_workspace *workspace,
                                        eg_report *report);

#endif
