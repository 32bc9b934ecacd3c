// The host's version of src/cuda/kernels/ptx/math.cuh. It rounds correctly where the GPU approximates, and flushes
// subnormal numbers where the GPU does.
#pragma once

INLINE float standin_flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0.0f, x) : x; }

INLINE float approximate_exp2(float x) { return standin_flush(exp2f(x)); }
INLINE float approximate_reciprocal(float x) { return standin_flush(1.0f / standin_flush(x)); }
INLINE float gradual_exp2(float x) { return exp2f(x); }
INLINE float approximate_log2(float x) { return log2f(x); }
INLINE float approximate_sqrt(float x) { return sqrtf(x); }
INLINE float approximate_rsqrt(float x) { return 1.0f / sqrtf(x); }

// As div.full is assembled: both operands are scaled until the reciprocal is normal.
INLINE float approximate_divide(float x, float y) {
  const float scale = fabsf(y) > 0x1p126f ? 0.25f : fabsf(y) < 0x1p-126f ? 0x1p24f : 1.0f;
  return x * scale * approximate_reciprocal(y * scale);
}

// +0 is greater than -0.
INLINE float max_or_nan(float x, float y) {
  if (__builtin_isunordered(x, y)) return as_float(0x7fffffff);
  return x == y ? as_float(as_bits(x) & as_bits(y)) : x > y ? x : y;
}

INLINE float min_or_nan(float x, float y) {
  if (__builtin_isunordered(x, y)) return as_float(0x7fffffff);
  return x == y ? as_float(as_bits(x) | as_bits(y)) : x < y ? x : y;
}
