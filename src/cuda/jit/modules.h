// The process's kernels: each source is compiled once, or fetched from the disk cache, and loaded once on each GPU.
// Any number of threads may call these functions; different kernels compile at the same time.
#ifndef EG_CUDA_JIT_MODULES_H
#define EG_CUDA_JIT_MODULES_H

#include "cuda/backend.h"
#include "runtime/cuda/launcher.h"

// Lives as long as the process.
typedef struct eg_module {
  eg_binary binary;
  const char *log;  // what NVRTC and ptxas printed: registers, spills, warnings
} eg_module;

// Needs no GPU. Of the options, `debug` adds line information and `batch_invariant` forbids contraction.
eg_status eg_module_compile(const eg_kernel_source *source, const eg_target *target, const eg_options *options,
                            const eg_module **module);

// Gives the CUkernel. EG_UNSUPPORTED if this GPU cannot run the module's target.
eg_status eg_module_load(const eg_module *module, const eg_gpu *gpu, void **function);

#endif
