// The host's version of src/cuda/kernels/ptx/mma.cuh.
#pragma once
#include "types.cuh"

template <int X, int Y, typename Sum>
INLINE void mma(Sum *sum, const u32 *x, const u32 *y) {
  standin_mma(EMULATED<X>, EMULATED<Y>, sum, x, y);
}

INLINE float fma_toward_zero(float x, float y, float z) {
  const double exact = (double)x * y + z;
  const float nearest = (float)exact;
  return __builtin_fabs(nearest) > __builtin_fabs(exact) ? as_float(as_bits(nearest) - 1) : nearest;
}
