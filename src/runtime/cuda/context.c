#include "runtime/cuda/context.h"

#include <stdatomic.h>

#include "runtime/error.h"

// NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD mean a stream of whichever context is current.
enum { LAST_DEFAULT_STREAM = 2 };

// The driver reuses a destroyed context's handle, but never its id.
typedef struct known_context {
  void *handle;
  unsigned long long id;
  int processors;
} known_context;

static _Thread_local known_context last_contexts[EG_MAX_GPUS];
static void *_Atomic primary_contexts[EG_MAX_GPUS];  // retained at first use, and never released

// A driver or a platform that has no partitions does not answer.
static int processors_in(const eg_gpu *gpu, void *handle) {
  eg_cu_resource resource = {0};
  const bool answered = gpu->driver->cuCtxGetDevResource &&
                        gpu->driver->cuCtxGetDevResource(handle, &resource, EG_CU_DEV_RESOURCE_TYPE_SM) == 0;
  const int count = (int)resource.processors;
  return answered && count > 0 && count < gpu->processors ? count : gpu->processors;
}

// Gives 0 unless the current context, `handle`, is alive and on this GPU. One that was reset stays current.
static eg_status examine_current(const eg_gpu *gpu, void *handle, int *processors) {
  *processors = 0;
  if (!handle) return EG_OK;
  unsigned long long id = 0;
  const int result = gpu->driver->cuCtxGetId(handle, &id);
  if (result == EG_CUDA_ERROR_CONTEXT_IS_DESTROYED || result == EG_CUDA_ERROR_INVALID_CONTEXT) return EG_OK;
  EG_TRY(eg_driver_check(gpu->driver, result, "cuCtxGetId"));
  known_context *last = &last_contexts[gpu->index];
  if (last->handle != handle || last->id != id) {
    int device = 0;
    EG_TRY(EG_DRIVER_CALL(gpu->driver, cuCtxGetDevice, &device));
    if (device != gpu->device) return EG_OK;
    *last = (known_context){.handle = handle, .id = id, .processors = processors_in(gpu, handle)};
  }
  *processors = last->processors;
  return EG_OK;
}

// After a reset the primary context is inactive until it is retained again.
static eg_status find_primary(const eg_gpu *gpu, void **handle) {
  unsigned flags = 0;
  int active = 0;
  *handle = primary_contexts[gpu->index];
  if (*handle) EG_TRY(EG_DRIVER_CALL(gpu->driver, cuDevicePrimaryCtxGetState, gpu->device, &flags, &active));
  if (active) return EG_OK;
  EG_TRY(EG_DRIVER_CALL(gpu->driver, cuDevicePrimaryCtxRetain, handle, gpu->device));
  primary_contexts[gpu->index] = *handle;
  return EG_OK;
}

// Gives NULL for a default stream. So it does for a green context's stream under a CUDA 12 driver that will not tell;
// kernels run in that context all the same.
static eg_status find_owner(const eg_driver *driver, void *stream, void **handle) {
  *handle = NULL;
  if ((uintptr_t)stream <= LAST_DEFAULT_STREAM) return EG_OK;
  const int result = driver->cuStreamGetCtx(stream, handle);
  if (result != EG_CUDA_ERROR_NOT_SUPPORTED) return eg_driver_check(driver, result, "cuStreamGetCtx");
  *handle = NULL;
  return EG_OK;
}

eg_status eg_context_enter(const eg_gpu *gpu, void *stream, eg_context *context) {
  const eg_driver *driver;
  void *current = NULL, *wanted = NULL;
  *context = (eg_context){gpu};
  EG_TRY(eg_driver_open(&driver));  // refuses a forked child
  EG_TRY(EG_DRIVER_CALL(driver, cuCtxGetCurrent, &current));
  EG_TRY(find_owner(driver, stream, &wanted));
  context->owns_stream = wanted || (uintptr_t)stream <= LAST_DEFAULT_STREAM;
  if (!wanted || wanted == current) EG_TRY(examine_current(gpu, current, &context->processors));
  if (context->processors) return EG_OK;

  if (!wanted) EG_TRY(find_primary(gpu, &wanted));
  EG_TRY(EG_DRIVER_CALL(driver, cuCtxPushCurrent_v2, wanted));
  context->pushed = true;
  eg_status status = examine_current(gpu, wanted, &context->processors);
  if (!status && !context->processors) status = eg_fail(EG_INVALID, "the stream is not one of GPU %d", gpu->index);
  if (status) eg_context_leave(context);
  return status;
}

void eg_context_leave(const eg_context *context) {
  void *popped;
  if (context->pushed) context->gpu->driver->cuCtxPopCurrent_v2(&popped);
}

eg_status eg_context_function(const eg_context *context, void *kernel, void **function) {
  enum { SLOT_BITS = 6 };
  typedef struct known_function {
    void *kernel, *function;
    unsigned long long context_id;
  } known_function;
  static _Thread_local known_function slots[1 << SLOT_BITS];  // kernels are never unloaded

  *function = kernel;
  if (!context->owns_stream) return EG_OK;
  const unsigned long long id = last_contexts[context->gpu->index].id;
  known_function *slot = &slots[(uintptr_t)kernel * 0x9E3779B97F4A7C15U >> (64 - SLOT_BITS)];
  if (slot->kernel != kernel || slot->context_id != id) {
    EG_TRY(EG_DRIVER_CALL(context->gpu->driver, cuKernelGetFunction, function, kernel));
    *slot = (known_function){.kernel = kernel, .function = *function, .context_id = id};
  }
  *function = slot->function;
  return EG_OK;
}

eg_status eg_context_processors(const eg_gpu *gpu, int *processors) {
  void *current = NULL;
  EG_TRY(EG_DRIVER_CALL(gpu->driver, cuCtxGetCurrent, &current));
  EG_TRY(examine_current(gpu, current, processors));
  if (!*processors) *processors = gpu->processors;
  return EG_OK;
}
