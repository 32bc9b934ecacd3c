// Finds the NVRTC library, as a rule without loading it: a cached kernel needs only to know which one it is.
#ifndef EG_CUDA_JIT_SEARCH_H
#define EG_CUDA_JIT_SEARCH_H

#include <limits.h>

#include "epigemm.h"

// Earlier releases lack instructions that the kernels use: mma for FP8, wgmma with mixed signs, st.async.
enum { EG_OLDEST_NVRTC = 1204 };

typedef struct eg_nvrtc_file {
  char path[PATH_MAX];
  char identity[PATH_MAX + 64];  // path, size and time of change, since NVRTC's own version omits the patch level
  int version;                   // 1209 for 12.9; 0 if only loading it would tell
} eg_nvrtc_file;

// The first file found serves for the rest of the process.
eg_status eg_nvrtc_find(const eg_nvrtc_file **file);

#endif
