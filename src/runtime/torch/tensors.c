#include "runtime/torch/tensors.h"

#include <dlfcn.h>
#include <string.h>

#include "runtime/binding.h"
#include "runtime/error.h"

static eg_torch_functions torch;
static int32_t torch_devices[EG_CUDA + 1];  // by eg_device
static int32_t torch_dtypes[EG_E8M0 + 1];   // by eg_type; -1 where PyTorch has none

const eg_torch_functions *eg_torch(void) { return &torch; }

static eg_status find_in_torch(void *library, const char *name, void *slot) {
  void *address = dlsym(library, name);
  memcpy(slot, (const void *)&address, sizeof address);
  const bool only_with_cuda = strcmp(name, "aoti_torch_get_current_cuda_stream") == 0;
  if (address || only_with_cuda) return EG_OK;
  return eg_fail(EG_UNAVAILABLE, "epigemm needs PyTorch 2.10 or later, and this one lacks %s", name);
}

static eg_status find_dtype(void *library, const char *name, eg_type type) {
  int32_t (*number)(void) = NULL;
  EG_TRY(find_in_torch(library, name, (void *)&number));
  if (number) torch_dtypes[type] = number();
  return EG_OK;
}

// A search of the CUDA library also covers the CPU one, on which it depends.
eg_status eg_torch_find(void) {
  void *library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return eg_fail(EG_UNAVAILABLE, "PyTorch is not loaded: link or open libtorch first");
  for (int type = EG_NO_TYPE; type < EG_E8M0; type++) torch_dtypes[type] = -1;
  torch_dtypes[EG_E8M0] = EG_TORCH_E8M0;
  eg_status status = EG_OK;
#define EG_FIND_FUNCTION(result, name, parameters) \
  status = status ? status : find_in_torch(library, #name, (void *)&torch.name);
#define EG_FIND_DTYPE(type, name) status = status ? status : find_dtype(library, "aoti_torch_dtype_" #name, type);
  EG_TORCH_FUNCTIONS(EG_FIND_FUNCTION)
  EG_TORCH_TYPES(EG_FIND_DTYPE)
  EG_TRY(status);
  torch_devices[EG_CPU] = torch.aoti_torch_device_type_cpu();
  torch_devices[EG_CUDA] = torch.aoti_torch_device_type_cuda();
  return EG_OK;
}

eg_status eg_torch_implement(const char *space, const char *name, eg_torch_kernel *kernel) {
  static const char *const keys[] = {"CUDA", "CPU"};
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    void *library = NULL;
    if (torch.aoti_torch_library_init_impl(space, keys[i], __FILE__, __LINE__, &library) ||
        torch.torch_library_impl(library, name, kernel, EG_TORCH_VERSION)) {
      return eg_fail(EG_UNAVAILABLE, "PyTorch refused the %s kernel of %s::%s", keys[i], space, name);
    }
  }
  return EG_OK;
}

eg_status eg_torch_read(void *handle, const char *name, eg_tensor *tensor) {
  int64_t rank = 0, *sizes = NULL, *strides = NULL;
  int32_t dtype = 0, device = 0, index = 0;
  void *data = NULL;
  if (torch.aoti_torch_get_dim(handle, &rank) || torch.aoti_torch_get_sizes(handle, &sizes) ||
      torch.aoti_torch_get_strides(handle, &strides) || torch.aoti_torch_get_dtype(handle, &dtype) ||
      torch.aoti_torch_get_device_type(handle, &device) || torch.aoti_torch_get_device_index(handle, &index) ||
      torch.aoti_torch_get_data_ptr(handle, &data)) {
    return eg_fail(EG_INVALID, "'%s' must be a dense tensor", name);
  }
  const bool on_gpu = device == torch_devices[EG_CUDA];
  if (!on_gpu && device != torch_devices[EG_CPU]) {
    return eg_fail(EG_INVALID, "'%s' is on neither the CPU nor a CUDA device", name);
  }
  int type = EG_F32;
  while (type <= EG_E8M0 && torch_dtypes[type] != dtype) type++;
  if (type > EG_E8M0) return eg_fail(EG_INVALID, "'%s' has a dtype that epigemm does not support", name);
  *tensor = (eg_tensor){.size = sizeof *tensor,
                        .name = name,
                        .data = data,
                        .type = (eg_type)type,
                        .device = on_gpu ? EG_CUDA : EG_CPU,
                        .device_index = on_gpu ? index : 0,
                        .rank = (int)rank,
                        .shape = sizes,
                        .strides = strides};
  return EG_OK;
}

eg_status eg_torch_allocate(eg_tensor *tensor, void **handle) {
  if (torch.aoti_torch_empty_strided(tensor->rank, tensor->shape, tensor->strides, torch_dtypes[tensor->type],
                                     torch_devices[tensor->device], tensor->device_index, handle) ||
      torch.aoti_torch_get_data_ptr(*handle, &tensor->data)) {
    return eg_fail(EG_NO_MEMORY, "%s out of memory: PyTorch could not allocate '%s', of shape %s",
                   tensor->device == EG_CUDA ? "CUDA" : "CPU", tensor->name,
                   eg_print_sizes(tensor->shape, tensor->rank).text);
  }
  return EG_OK;
}

eg_status eg_torch_allocate_workspace(const eg_tensor *a, size_t bytes, void **workspace, void **handle) {
  const int64_t length = (int64_t)bytes, stride = 1;
  eg_tensor memory = {sizeof memory, "the workspace", NULL, EG_U8, a->device, a->device_index, 1, &length, &stride};
  if (bytes > 0) EG_TRY(eg_torch_allocate(&memory, handle));
  *workspace = memory.data;
  return EG_OK;
}

eg_status eg_torch_stream(const eg_tensor *a, void **stream) {
  *stream = NULL;
  if (a->device == EG_CPU) return EG_OK;
  if (!torch.aoti_torch_get_current_cuda_stream || torch.aoti_torch_get_current_cuda_stream(a->device_index, stream)) {
    return eg_fail(EG_UNAVAILABLE, "PyTorch has no CUDA stream on GPU %d", a->device_index);
  }
  return EG_OK;
}
