// The host's version of src/cuda/kernels/ptx/halves.cuh.
#pragma once
#include "types.cuh"

// The f32 between is exact for all that the kernels compute this way.
template <int TYPE>
INLINE u32 fma_halves(u32 x, u32 y, u32 z) {
  constexpr standin_type type = EMULATED<TYPE>;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const float value =
        fmaf(standin_widen(type, x >> shift), standin_widen(type, y >> shift), standin_widen(type, z >> shift));
    result |= standin_narrow(type, value, 0) << shift;
  }
  return result;
}

template <int TYPE>
INLINE u32 multiply_halves(u32 x, u32 y) {
  return fma_halves<TYPE>(x, y, 0x80008000);
}

template <int HALF>
INLINE u32 repeat_half(u32 pair) {
  return (pair >> 16 * HALF & 0xFFFF) * 0x10001;
}

INLINE u32 mask_and_flip(u32 x, u32 mask, u32 flip) { return (x & mask) ^ flip; }
