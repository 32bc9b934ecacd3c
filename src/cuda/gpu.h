// What the public functions say about a GPU.
#ifndef EG_CUDA_GPU_H
#define EG_CUDA_GPU_H

#include "cuda/target.h"
#include "runtime/cuda/driver.h"

// The best target for this GPU; EG_UNSUPPORTED for one older than Ampere.
eg_status eg_gpu_target(const eg_gpu *gpu, const eg_target **target);

// Fills every member but `size`.
eg_status eg_gpu_describe(int index, eg_device_info *info);

#endif
