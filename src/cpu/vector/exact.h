// The functions of lang/operations.def that are the same with and without the option `precise`.
#ifndef EG_CPU_VECTOR_EXACT_H
#define EG_CPU_VECTOR_EXACT_H

#include "cpu/vector/compiler.h"
#include "runtime/convert.h"

EG_INLINE int32_t eg_add(int32_t x, int32_t y) { return (int32_t)((uint32_t)x + (uint32_t)y); }
EG_INLINE int32_t eg_subtract(int32_t x, int32_t y) { return (int32_t)((uint32_t)x - (uint32_t)y); }
EG_INLINE int32_t eg_multiply(int32_t x, int32_t y) { return (int32_t)((uint32_t)x * (uint32_t)y); }
EG_INLINE int32_t eg_shift_left(int32_t x, int32_t y) { return (uint32_t)y < 32 ? (int32_t)((uint32_t)x << y) : 0; }
EG_INLINE int32_t eg_shift_right(int32_t x, int32_t y) { return x >> ((uint32_t)y < 32 ? y : 31); }

// An f64 quotient of two i32 is never rounded across a whole number, and unlike integer division it has vector forms.
EG_INLINE int32_t eg_floor_divide_int(int32_t x, int32_t y) {
  int32_t quotient = (int32_t)floor((double)x / (y == 0 || y == -1 ? 1 : y));
  return y == 0 ? 0 : y == -1 ? eg_subtract(0, x) : quotient;
}

EG_INLINE int32_t eg_modulo_int(int32_t x, int32_t y) {
  return y == 0 ? 0 : eg_subtract(x, eg_multiply(eg_floor_divide_int(x, y), y));
}

EG_INLINE int32_t eg_pow_int(int32_t x, int32_t y) {
  if (y < 0) return x == 1 || x == -1 ? (y & 1 ? x : 1) : 0;
  int32_t power = 1;
  for (; y; y >>= 1, x = eg_multiply(x, x)) power = y & 1 ? eg_multiply(power, x) : power;
  return power;
}

EG_INLINE int eg_isnan(float x) { return x != x; }
EG_INLINE int eg_isinf(float x) { return fabsf(x) == INFINITY; }
EG_INLINE float eg_abs(float x) { return fabsf(x); }
EG_INLINE float eg_max(float x, float y) { return (x > y) | eg_isnan(x) ? x : y; }
EG_INLINE float eg_min(float x, float y) { return (x < y) | eg_isnan(x) ? x : y; }
EG_INLINE float eg_fma(float x, float y, float z) { return fmaf(x, y, z); }
EG_INLINE float eg_divide(float x, float y) { return x / y; }
EG_INLINE float eg_sqrt(float x) { return sqrtf(x); }
EG_INLINE float eg_rsqrt(float x) { return 1.0f / sqrtf(x); }
EG_INLINE float eg_floor(float x) { return floorf(x); }
EG_INLINE float eg_ceil(float x) { return ceilf(x); }
EG_INLINE float eg_round(float x) { return rintf(x); }
EG_INLINE float eg_pow(float x, float y) { return powf(x, y); }

// The result has the divisor's sign, as in Python.
EG_INLINE float eg_modulo(float x, float y) {
  float remainder = fmodf(x, y);
  if (remainder == 0.0f) return copysignf(0.0f, y);
  return (remainder < 0.0f) != (y < 0.0f) ? remainder + y : remainder;
}

// Taken from the exact remainder, because x / y may round up to a whole number.
EG_INLINE float eg_floor_divide(float x, float y) {
  if (y == 0.0f) return x / y;
  double remainder = fmodf(x, y), quotient = rint((x - remainder) / y);
  if (remainder != 0.0 && (remainder < 0.0) != (y < 0.0f)) quotient -= 1.0;
  return quotient == 0.0 ? copysignf(0.0f, x / y) : (float)quotient;
}

// The argument of the logistic function that equals gelu_tanh(x) / x.
#define EG_GELU_TANH_LINEAR 1.5957691216057308
#define EG_GELU_TANH_CUBIC (EG_GELU_TANH_LINEAR * 0.044715)

#endif
