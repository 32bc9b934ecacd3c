#include "cuda/stopwatch.h"

#include "runtime/error.h"

eg_status eg_stopwatch_open(eg_stopwatch *watch, const eg_gpu *gpu, void *callers_stream) {
  const eg_driver *driver = gpu->driver;
  EG_TRY(eg_context_enter(gpu, NULL, &watch->context));
  watch->gpu = gpu;
  watch->capture_mode = EG_CU_STREAM_CAPTURE_MODE_RELAXED;
  EG_TRY(EG_DRIVER_CALL(driver, cuThreadExchangeStreamCaptureMode, &watch->capture_mode));
  watch->relaxed = true;
  int capturing = 0;
  EG_TRY(EG_DRIVER_CALL(driver, cuStreamIsCapturing, callers_stream, &capturing));
  if (capturing) {
    return eg_fail(EG_INVALID,
                   "tune cannot time kernels during graph capture: make the same call once before the capture begins");
  }
  EG_TRY(EG_DRIVER_CALL(driver, cuStreamSynchronize, callers_stream));
  EG_TRY(EG_DRIVER_CALL(driver, cuStreamCreate, &watch->stream, EG_CU_STREAM_NON_BLOCKING));
  EG_TRY(EG_DRIVER_CALL(driver, cuEventCreate, &watch->start, 0));
  return EG_DRIVER_CALL(driver, cuEventCreate, &watch->stop, 0);
}

void eg_stopwatch_close(eg_stopwatch *watch) {
  if (!watch->gpu) return;
  const eg_driver *driver = watch->gpu->driver;
  if (watch->stop) driver->cuEventDestroy_v2(watch->stop);
  if (watch->start) driver->cuEventDestroy_v2(watch->start);
  if (watch->stream) driver->cuStreamDestroy_v2(watch->stream);
  if (watch->relaxed) driver->cuThreadExchangeStreamCaptureMode(&watch->capture_mode);
  eg_context_leave(&watch->context);
}

eg_status eg_stopwatch_capture(const eg_stopwatch *watch, eg_status (*queue)(void *), void *context, void **graph) {
  const eg_driver *driver = watch->gpu->driver;
  EG_TRY(EG_DRIVER_CALL(driver, cuStreamBeginCapture_v2, watch->stream, EG_CU_STREAM_CAPTURE_MODE_RELAXED));
  eg_status status = queue(context);
  void *recorded = NULL;
  const int ended = driver->cuStreamEndCapture(watch->stream, &recorded);
  if (!status) status = eg_driver_check(driver, ended, "cuStreamEndCapture");
  if (!status) status = EG_DRIVER_CALL(driver, cuGraphInstantiateWithFlags, graph, recorded, 0);
  if (recorded) driver->cuGraphDestroy(recorded);
  return status;
}

void eg_stopwatch_discard(const eg_stopwatch *watch, void *graph) { watch->gpu->driver->cuGraphExecDestroy(graph); }

eg_status eg_stopwatch_time(const eg_stopwatch *watch, void *graph, double *microseconds) {
  const eg_driver *driver = watch->gpu->driver;
  float milliseconds = 0;
  EG_TRY(EG_DRIVER_CALL(driver, cuGraphLaunch, graph, watch->stream));
  EG_TRY(EG_DRIVER_CALL(driver, cuEventRecord, watch->start, watch->stream));
  EG_TRY(EG_DRIVER_CALL(driver, cuGraphLaunch, graph, watch->stream));
  EG_TRY(EG_DRIVER_CALL(driver, cuEventRecord, watch->stop, watch->stream));
  EG_TRY(EG_DRIVER_CALL(driver, cuStreamSynchronize, watch->stream));
  EG_TRY(EG_DRIVER_CALL(driver, cuEventElapsedTime, &milliseconds, watch->start, watch->stop));
  *microseconds = (double)milliseconds * 1e3;
  return EG_OK;
}

eg_status eg_stopwatch_copy(const eg_stopwatch *watch, void *to, const void *from, size_t bytes) {
  const eg_driver *driver = watch->gpu->driver;
  EG_TRY(EG_DRIVER_CALL(driver, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, bytes, watch->stream));
  return EG_DRIVER_CALL(driver, cuStreamSynchronize, watch->stream);
}

eg_status eg_stopwatch_poison(const eg_stopwatch *watch, void *memory, size_t bytes) {
  if (bytes < 4) return EG_OK;
  return EG_DRIVER_CALL(watch->gpu->driver, cuMemsetD32Async, (uintptr_t)memory, ~0U, bytes / 4, watch->stream);
}
