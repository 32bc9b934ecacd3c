#include "cuda/gpu.h"

#include <stdio.h>

#include "cuda/jit/search.h"
#include "runtime/cuda/context.h"
#include "runtime/error.h"

// NVRTC 12 has no sm_110, but such a card also runs the PTX of sm_100.
static const eg_target *best_target(const eg_gpu *gpu) {
  enum { FIRST_NVRTC_WITH_SM_110 = 1300 };
  const eg_target *target = eg_target_for(gpu->capability);
  const eg_nvrtc_file *nvrtc = NULL;
  if (target != eg_target_named("sm_110") || eg_nvrtc_find(&nvrtc)) return target;
  return nvrtc->version && nvrtc->version < FIRST_NVRTC_WITH_SM_110 ? eg_target_named("sm_100") : target;
}

eg_status eg_gpu_target(const eg_gpu *gpu, const eg_target **target) {
  *target = best_target(gpu);
  if (*target) return EG_OK;
  return eg_fail(EG_UNSUPPORTED, "GPU %d has compute capability %d.%d; epigemm needs 8.0 (Ampere) or later", gpu->index,
                 gpu->capability / 10, gpu->capability % 10);
}

eg_status eg_gpu_describe(int index, eg_device_info *info) {
  const eg_gpu *gpu;
  size_t bytes = 0;
  eg_status status = eg_gpu_open(index, &gpu);
  if (!status) status = EG_DRIVER_CALL(gpu->driver, cuDeviceGetName, info->name, sizeof info->name, gpu->device);
  if (!status) status = EG_DRIVER_CALL(gpu->driver, cuDeviceTotalMem_v2, &bytes, gpu->device);
  if (!status) status = eg_context_processors(gpu, &info->processors);
  if (status) return status;
  const eg_target *target = best_target(gpu);
  snprintf(info->target, sizeof info->target, "%s", target ? target->name : "");
  info->memory_bytes = (int64_t)bytes;
  return EG_OK;
}

eg_status eg_gpu_count(int *count) {
  if (!count) return eg_fail(EG_INVALID, "eg_gpu_count: count is NULL");
  const eg_driver *driver;
  eg_status status = eg_driver_open(&driver);
  *count = status ? 0 : driver->gpu_count;
  return status;
}

static eg_status begin_visit(int index, void *stream, eg_context *at) {
  const eg_gpu *gpu;
  EG_TRY(eg_gpu_open(index, &gpu));
  return eg_context_enter(gpu, stream, at);
}

static eg_status end_visit(const eg_context *at, eg_status status) {
  eg_context_leave(at);
  return status;
}

eg_status eg_gpu_allocate(int index, size_t bytes, void **memory) {
  if (!memory) return eg_fail(EG_INVALID, "eg_gpu_allocate: memory is NULL");
  *memory = NULL;
  eg_context at;
  eg_status status = begin_visit(index, NULL, &at);
  if (status) return status;
  uint64_t address = 0;
  if (bytes > 0) status = EG_DRIVER_CALL(at.gpu->driver, cuMemAlloc_v2, &address, bytes);
  if (!status) *memory = (void *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
  return end_visit(&at, status);
}

eg_status eg_gpu_free(int index, void *memory) {
  if (!memory) return EG_OK;
  eg_context at;
  eg_status status = begin_visit(index, NULL, &at);
  return status ? status : end_visit(&at, EG_DRIVER_CALL(at.gpu->driver, cuMemFree_v2, (uintptr_t)memory));
}

eg_status eg_gpu_copy(int index, void *to, const void *from, size_t bytes) {
  if (bytes == 0) return EG_OK;
  if (!to || !from) return eg_fail(EG_INVALID, "eg_gpu_copy: an address is NULL");
  eg_context at;
  eg_status status = begin_visit(index, NULL, &at);
  if (status) return status;
  status = EG_DRIVER_CALL(at.gpu->driver, cuMemcpy, (uintptr_t)to, (uintptr_t)from, bytes);
  // A copy to the GPU may still be on its way when the driver returns.
  if (!status) status = eg_driver_check(at.gpu->driver, at.gpu->driver->cuCtxSynchronize(), "cuCtxSynchronize");
  return end_visit(&at, status);
}

eg_status eg_gpu_synchronize(int index) {
  eg_context at;
  eg_status status = begin_visit(index, NULL, &at);
  if (status) return status;
  return end_visit(&at, eg_driver_check(at.gpu->driver, at.gpu->driver->cuCtxSynchronize(), "cuCtxSynchronize"));
}

eg_status eg_gpu_stream_is_capturing(int index, void *stream, int *capturing) {
  if (!capturing) return eg_fail(EG_INVALID, "eg_gpu_stream_is_capturing: capturing is NULL");
  eg_context at;
  EG_TRY(begin_visit(index, stream, &at));
  int state = 0;
  int result = at.gpu->driver->cuStreamIsCapturing(stream, &state);
  *capturing = result == EG_CUDA_SUCCESS && state != 0;
  // The legacy stream's answer while another stream, which blocks it, is being captured.
  if (result == EG_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) result = EG_CUDA_SUCCESS;
  return end_visit(&at, eg_driver_check(at.gpu->driver, result, "cuStreamIsCapturing"));
}

// An event is recorded in its own context, but a stream of any may wait for it.
static eg_status record_event(int index, void *stream, void **event) {
  eg_context at;
  EG_TRY(begin_visit(index, stream, &at));
  eg_status status = EG_DRIVER_CALL(at.gpu->driver, cuEventCreate, event, EG_CU_EVENT_DISABLE_TIMING);
  if (!status) status = EG_DRIVER_CALL(at.gpu->driver, cuEventRecord, *event, stream);
  return end_visit(&at, status);
}

eg_status eg_gpu_stream_wait(int index, void *stream, void *other) {
  const eg_gpu *gpu;
  EG_TRY(eg_gpu_open(index, &gpu));
  eg_context at;
  void *event = NULL;
  eg_status status = record_event(index, other, &event);
  if (!status) status = eg_context_enter(gpu, stream, &at);
  if (!status) status = end_visit(&at, EG_DRIVER_CALL(gpu->driver, cuStreamWaitEvent, stream, event, 0));
  if (event) gpu->driver->cuEventDestroy_v2(event);
  return status;
}
