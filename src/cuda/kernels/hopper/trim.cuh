// With GROUPED_K, clears the K of other groups out of a tile's first and last slot. An operand that is loaded by
// an index has zeros there already.
#pragma once
#include "hopper/schedule.cuh"

constexpr int TILE_THREADS = TILE_WARPGROUPS * WARPGROUP_THREADS;

template <class T, bool K_MAJOR>
INLINE void trim_operand(u32 start, int begin, int end) {
  constexpr int SLICE_BYTES = T::SLOT_BYTES / SLICES, SIZE = 128 * SLICES / STEP_K;
#pragma unroll 1
  for (u32 offset = threadIdx.x % TILE_THREADS * 16; offset < T::SLOT_BYTES; offset += TILE_THREADS * 16) {
    const int slice = offset / SLICE_BYTES;
    if constexpr (K_MAJOR) {
      const int byte = slice * 128 + swizzle<128>(offset) % 128;
      trim_chunk(start + offset, begin * SIZE - byte, end * SIZE - byte);
    } else {
      const int k = slice * 64 + offset / 128 % 64;
      trim_chunk(start + offset, 0, k >= begin && k < end ? 16 : 0);
    }
  }
}

INLINE void trim_slot(u32 slot, const work &tile, int step, const place &at) {
  const int k = (tile.first_step + step) * STEP_K, begin = max(tile.begin - k, 0), end = min(tile.end - k, STEP_K);
  if (begin == 0 && end == STEP_K) return;
  if constexpr (!X_INDEXED) trim_operand<x_operand, X_K_MAJOR>(slot, begin, end);
  if constexpr (!Y_INDEXED) trim_operand<y_operand, Y_K_MAJOR>(slot + x_operand::SLOT_BYTES, begin, end);
  async_proxy_fence();
  // All read y. Only ping-pong has another use for barrier 1.
  barrier_sync(PINGPONG ? FIRST_WARPGROUP_BARRIER + warpgroup(at) : 1, TILE_THREADS);
}
