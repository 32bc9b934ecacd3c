// What a kernel of a PyTorch operator needs: PyTorch's functions, and its tensors as ours.
#ifndef EG_RUNTIME_TORCH_TENSORS_H
#define EG_RUNTIME_TORCH_TENSORS_H

#include "epigemm.h"
#include "runtime/torch/shim.h"

typedef struct eg_torch_functions {
#define EG_TORCH_MEMBER(result, name, parameters) result(*name) parameters;  // NOLINT(bugprone-macro-parentheses)
  EG_TORCH_FUNCTIONS(EG_TORCH_MEMBER)
#undef EG_TORCH_MEMBER
} eg_torch_functions;

// Looks the functions up in the PyTorch that the process has loaded. It must succeed before the rest is used.
eg_status eg_torch_find(void);
const eg_torch_functions *eg_torch(void);

// Makes `kernel` serve space::name on the CPU and on GPUs, for the rest of the process.
eg_status eg_torch_implement(const char *space, const char *name, eg_torch_kernel *kernel);

// The tensor, list or string that a word of the stack stands for.
static inline void *eg_torch_handle(uint64_t word) {
  return (void *)(uintptr_t)word;  // NOLINT(performance-no-int-to-ptr)
}

// The result points into the handle.
eg_status eg_torch_read(void *handle, const char *name, eg_tensor *tensor);

// Sets `data` to new memory for the tensor's layout, which `handle` owns.
eg_status eg_torch_allocate(eg_tensor *tensor, void **handle);

// Memory on the device of `a`, unless `bytes` is 0. The handle can be deleted as soon as the work is queued: PyTorch
// hands the memory out again only to later work on the same stream.
eg_status eg_torch_allocate_workspace(const eg_tensor *a, size_t bytes, void **workspace, void **handle);

// PyTorch's current stream on the device of `a`; NULL on the CPU.
eg_status eg_torch_stream(const eg_tensor *a, void **stream);

#endif
