// The functions that lang/operations.def calls. ACCURACY says how good they must be:
//   0  results are rounded to 16 bits or fewer: within 2^-12 relative or 5e-6 absolute
//   1  within 1e-5 relative or 1e-6 absolute
//   2  as good as libm
// Below 2 nothing but `**`, `//` and `%` branches, and nothing at all uses local memory. The special-function unit
// takes 8 clocks for a warp's instruction, so the activations trade its work for multiply-adds.
#pragma once
#include "ptx/math.cuh"

constexpr bool PRECISE = ACCURACY == 2;
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.693147181f;

// Coefficients come highest power first.
INLINE float polynomial(float, float sum) { return sum; }
template <typename... Rest>
INLINE float polynomial(float x, float sum, float next, Rest... rest) {
  return polynomial(x, fmaf(sum, x, next), rest...);
}

// ---- Integers ----

INLINE int eg_add(int x, int y) { return (int)((u32)x + (u32)y); }
INLINE int eg_subtract(int x, int y) { return (int)((u32)x - (u32)y); }
INLINE int eg_multiply(int x, int y) { return (int)((u32)x * (u32)y); }
INLINE int eg_shift_left(int x, int count) { return (u32)count < 32 ? (int)((u32)x << count) : 0; }
INLINE int eg_shift_right(int x, int count) { return x >> ((u32)count < 32 ? count : 31); }

INLINE int eg_floor_divide_int(int x, int y) {
  if (y == 0 || y == -1) return eg_multiply(x, y);
  return x / y - (x % y != 0 && (x ^ y) < 0);
}

INLINE int eg_modulo_int(int x, int y) { return y ? eg_subtract(x, eg_multiply(eg_floor_divide_int(x, y), y)) : 0; }

INLINE int eg_pow_int(int base, int exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  int result = 1;
  for (; exponent; exponent >>= 1, base = eg_multiply(base, base))
    if (exponent & 1) result = eg_multiply(result, base);
  return result;
}

// ---- Exact operations ----

INLINE float eg_abs(float x) { return fabsf(x); }
INLINE float eg_max(float x, float y) { return max_or_nan(x, y); }
INLINE float eg_min(float x, float y) { return min_or_nan(x, y); }
INLINE float eg_fma(float x, float y, float z) { return fmaf(x, y, z); }
INLINE float eg_floor(float x) { return floorf(x); }
INLINE float eg_ceil(float x) { return ceilf(x); }
INLINE float eg_round(float x) { return rintf(x); }
INLINE int eg_isnan(float x) { return x != x; }
INLINE int eg_isinf(float x) { return fabsf(x) == __int_as_float(0x7f800000); }

INLINE float eg_modulo(float x, float y) {
  const float rest = fmodf(x, y);
  return rest == 0.0f ? copysignf(0.0f, y) : (rest < 0.0f) != (y < 0.0f) ? rest + y : rest;
}

INLINE float eg_floor_divide(float x, float y) {
  if (y == 0.0f) return x / y;
  const float rest = fmodf(x, y);
  const float quotient = (x - rest) / y - (rest != 0.0f && (rest < 0.0f) != (y < 0.0f) ? 1.0f : 0.0f);
  const float below = floorf(quotient);
  return quotient == 0.0f ? copysignf(0.0f, x * y) : quotient - below > 0.5f ? below + 1.0f : below;
}

// x / y without a branch, correctly rounded for any y unless the quotient is below 2^-76, where the last bit may be
// off. What depends on y alone is computed once for all the elements that share it.
INLINE float eg_quotient(float x, float y) {
  // A signed power of two that takes y into [2^-24, 2), so that neither its reciprocal nor the remainder underflows.
  const u32 bits = __float_as_uint(y), exponent = bits & 0x7f800000;
  const float scale = __uint_as_float(((253u << 23) - min(exponent, 252u << 23)) | (bits & 0x80000000));
  const float divisor = y * scale, rough = approximate_reciprocal(divisor);
  const float refined = fmaf(fmaf(-divisor, rough, 1.0f), rough, rough);
  const float reciprocal = refined == refined ? refined : rough;

  const float dividend = x * scale, estimate = dividend * reciprocal;
  const float corrected = fmaf(-fmaf(divisor, estimate, -dividend), reciprocal, estimate);
  return corrected == corrected ? corrected : estimate;  // an infinity or a zero divisor leaves no remainder
}

// ---- Elementary functions ----

INLINE float eg_divide(float x, float y) { return PRECISE ? x / y : approximate_divide(x, y); }
INLINE float eg_sqrt(float x) { return PRECISE ? sqrtf(x) : approximate_sqrt(x); }
INLINE float eg_rsqrt(float x) { return PRECISE ? 1.0f / sqrtf(x) : approximate_rsqrt(x); }
INLINE float eg_exp2(float x) { return PRECISE ? exp2f(x) : gradual_exp2(x); }

// A subnormal result must not become zero, or a logarithm of it would be infinite. Squaring gets it in one instruction.
INLINE float eg_exp(float x) {
  if (PRECISE) return expf(x);
  const float root = approximate_exp2(x * (LOG2_E / 2));
  return root * root;
}

INLINE float eg_log2(float x) { return PRECISE ? log2f(x) : approximate_log2(x); }
INLINE float eg_log(float x) { return PRECISE ? logf(x) : approximate_log2(x) * LN_2; }
INLINE float eg_pow(float x, float y) { return powf(x, y); }

INLINE float eg_expm1(float x) {
  if (PRECISE) return expm1f(x);
  const float series = x * polynomial(x, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f), direct = eg_exp(x) - 1.0f;
  return fabsf(x) < 0.25f ? series : direct;
}

INLINE float eg_log1p(float x) {
  if (PRECISE) return log1pf(x);
  const float series = x * polynomial(x, -0.25f, 0.333333333f, -0.5f, 1.0f), direct = eg_log(1.0f + x);
  return fabsf(x) < 0.0625f ? series : direct;
}

// The angle modulo one turn, in units of 2^-32 turns. The exponent picks the 64 bits of 1 / (2 pi) that matter.
INLINE u32 turns(float angle) {
  const u64 first = 0x28be60db9391054a, second = 0x7f09d5f47d4d3770, third = 0x36d8a5664f10e410;
  const u32 bits = __float_as_uint(angle), position = max(bits >> 23 & 255, 86u) - 86;
  const u64 high = position < 64 ? 0 : position < 128 ? first : second;
  const u64 low = position < 64 ? first : position < 128 ? second : third;
  const u64 window = high << position % 64 | low >> 1 >> (63 - position % 64);
  const u32 magnitude = (u32)(window * ((bits & 0x7fffff) | 0x800000) >> 32);
  return angle < 0.0f ? 0 - magnitude : magnitude;
}

// The angle in [-pi/2, pi/2] that has the same sine.
INLINE float folded_angle(u32 turn) {
  return (float)(int)((int)(turn + 0x40000000) < 0 ? 0x80000000 - turn : turn) * 1.46291808e-9f;
}

INLINE float small_sine(float x) {
  return x * polynomial(x * x, 2.60892898e-6f, -1.98111113e-4f, 8.3330879e-3f, -0.166666612f, 1.0f);
}

// Adding x * 0 makes the result NaN where x is not finite.
INLINE float eg_sin(float x) {
  if (PRECISE) return sinf(x);
  const float folded = fmaf(x, 0.0f, folded_angle(turns(x)));
  return small_sine(fabsf(x) < 1.5f ? x : folded);
}

INLINE float eg_cos(float x) {
  return PRECISE ? cosf(x) : small_sine(fmaf(x, 0.0f, folded_angle(turns(x) + 0x40000000)));
}

// log2(erfc(a)) is nearly a polynomial. Like the one in eg_gelu, it is a minimax fit weighted by the allowed error.
INLINE float eg_erf(float x) {
  if (PRECISE) return erff(x);
  const float a = min_or_nan(fabsf(x), 4.25f);
  const float exponent = a * polynomial(a, 9.34354757e-5f, -4.42335644e-4f, -2.28870264e-3f, 0.029363744f,
                                        -0.148868158f, -0.918366134f, -1.62790918f);
  const float series = x * fmaf(x * x, -0.376126389f, 1.12837917f);
  const float direct = copysignf(1.0f - approximate_exp2(exponent), x);
  return ACCURACY > 0 && a < 0.0625f ? series : direct;
}

// ---- Activations ----

// 1 / (1 + 2^x). The tanh instruction would do it in one step, but only to 2^-12 absolute, which loses the tail.
INLINE float falling_step(float x) { return approximate_reciprocal(1.0f + approximate_exp2(x)); }

INLINE float eg_sigmoid(float x) {
  if (!PRECISE) return falling_step(x * -LOG2_E);
  const float tail = expf(-fabsf(x));
  return (x < 0.0f ? tail : 1.0f) / (1.0f + tail);
}

INLINE float eg_tanh(float x) {
  if (PRECISE) return tanhf(x);
  const float series = x * fmaf(x * x, -0.333333333f, 1.0f);
  const float direct = fmaf(falling_step(x * (2.0f * LOG2_E)), -2.0f, 1.0f);
  return fabsf(x) < 0.0625f ? series : direct;
}

// relu(x) - |x| * P(Z > |x|), with the normal tail as 2^polynomial, which has underflowed to zero by 16.
INLINE float eg_gelu(float x) {
  if (PRECISE) return 0.5f * x * erfcf(x * -0.707106781f);
  const float a = fminf(fabsf(x), 16.0f);
  const float tail = approximate_exp2(
      polynomial(a, -4.57878079e-4f, 6.98310649e-3f, -0.0515948907f, -0.460212052f, -1.15071118f, -1.00004411f));
  return fmaf(-a, tail, max_or_nan(x, 0.0f));
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
INLINE float eg_gelu_tanh(float x) {
  constexpr float linear = 1.59576912f, cubic = linear * 0.044715f;
  if (PRECISE) return x * eg_sigmoid(x * fmaf(x * x, cubic, linear));
  return x * falling_step(x * fmaf(x * x, cubic * -LOG2_E, linear * -LOG2_E));
}
