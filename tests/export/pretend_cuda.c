// Makes an emitted operator take CPU tensors for CUDA ones, so that all of it runs against the stand-in driver. Link
// this into the module with --wrap=dlsym.
#include <stdint.h>
#include <string.h>

enum { CPU_DEVICE_TYPE = 0 };

static int32_t cuda_device_type(void) { return CPU_DEVICE_TYPE; }

static int32_t get_device_index(void *tensor, int32_t *index) {
  *index = 0;
  return tensor == NULL;
}

static int32_t get_current_stream(int32_t index, void **stream) {
  *stream = NULL;
  return index;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_dlsym(void *library, const char *name);

void *__wrap_dlsym(void *library, const char *name) {
  if (strcmp(name, "aoti_torch_device_type_cuda") == 0) return (void *)cuda_device_type;
  if (strcmp(name, "aoti_torch_get_device_index") == 0) return (void *)get_device_index;
  if (strcmp(name, "aoti_torch_get_current_cuda_stream") == 0) return (void *)get_current_stream;
  return __real_dlsym(library, name);
}
// NOLINTEND(bugprone-reserved-identifier)
