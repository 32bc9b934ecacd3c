#include "streams.h"

// NULL for an array that is not on a's GPU. The library refuses those that have to be.
static const backing *store_on_gpu(call *self, int index) {
  const argument array = array_at(self, index);
  const bool beside_a = array.tensor->device == EG_CUDA && array.tensor->device_index == self->tensors[0].device_index;
  return beside_a ? array.store : NULL;
}

static bool mixes_frameworks(call *self) {
  if (self->tensors[0].device != EG_CUDA) return false;
  for (int i = 1; i < array_count(self); i++) {
    const backing *store = store_on_gpu(self, i);
    if (store && store->framework != self->stores[0].framework) return true;
  }
  return false;
}

static bool is_listed(const other_streams *others, const void *stream) {
  for (int i = 0; i < others->count; i++) {
    if (others->handles[i] == stream) return true;
  }
  return false;
}

static bool follow_stream(const call *self, void *stream, other_streams *others) {
  const int gpu = self->tensors[0].device_index;
  int ours_is_captured = 0, theirs_is_captured = 0;
  if (!succeeded(eg_gpu_stream_is_capturing(gpu, self->stream, &ours_is_captured)) ||
      !succeeded(eg_gpu_stream_is_capturing(gpu, stream, &theirs_is_captured))) {
    return false;
  }
  if (theirs_is_captured && !ours_is_captured) {
    return REFUSE(
        "the current stream of one argument's framework is being captured in a graph, but the call's stream is not, "
        "so the graph would lack the call; pass the captured one as `stream`");
  }
  // A capture runs nothing, and cannot wait for work outside it. Whoever replays the graph orders it.
  if (ours_is_captured && !theirs_is_captured) return true;
  others->handles[others->count++] = stream;
  return succeeded(eg_gpu_stream_wait(gpu, self->stream, stream));
}

bool follow_other_streams(call *self, other_streams *others) {
  others->count = 0;
  if (!mixes_frameworks(self)) return true;
  for (int i = 0; i < array_count(self); i++) {
    const backing *store = store_on_gpu(self, i);
    if (!store || store->synchronous) continue;
    void *stream = NULL;
    if (!current_stream(&self->tensors[0], store, &stream)) return false;
    if (stream != self->stream && !is_listed(others, stream) && !follow_stream(self, stream, others)) return false;
  }
  return true;
}

bool precede_other_streams(const call *self, const other_streams *others) {
  for (int i = 0; i < others->count; i++) {
    if (!succeeded(eg_gpu_stream_wait(self->tensors[0].device_index, others->handles[i], self->stream))) return false;
  }
  return true;
}
