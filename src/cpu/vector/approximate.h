// The transcendental functions, without calls or branches so that loops over them vectorise. The including file
// defines multiply_add, fused if the instruction set can.
#include "cpu/vector/exact.h"

#define HORNER(x, ...) horner(x, (const float[]){__VA_ARGS__}, sizeof(const float[]){__VA_ARGS__} / sizeof(float))

// The coefficients start with the highest power's.
EG_INLINE float horner(float x, const float *coefficients, int count) {
  float sum = coefficients[0];
  EG_UNROLL
  for (int i = 1; i < count; i++) sum = multiply_add(sum, x, coefficients[i]);
  return sum;
}

// Adding this rounds a small number to a whole one, and leaves that in the sum's low bits.
static const float ROUNDER = 0x1.8p23f;

// exp(r) * 2^n for |r| <= log(2) / 2, where `rounded` is n + ROUNDER. Two factors reach n = 128 and overflow beyond.
EG_INLINE float scaled_exp(float r, float rounded) {
  int32_t n = (int32_t)(eg_bits_of_f32(rounded) - eg_bits_of_f32(ROUNDER)), half = n >> 1;
  float series = HORNER(r, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f);
  return series * eg_f32_of_bits((uint32_t)(half + 127) << 23) * eg_f32_of_bits((uint32_t)(n - half + 127) << 23);
}

// The comparisons let NaN through.
EG_INLINE float limit(float x, float lowest, float highest) {
  float raised = x < lowest ? lowest : x;
  return raised > highest ? highest : raised;
}

// Subnormal numbers are very slow on some processors, so an exponent whose result is zero is kept away from them.
EG_INLINE float eg_exp(float x) {
  int vanishes = x < -104.0f;
  float inside = vanishes ? 0.0f : limit(x, -104.0f, 89.0f);
  float rounded = multiply_add(inside, (float)M_LOG2E, ROUNDER), n = rounded - ROUNDER;
  // The first part of log(2) is short enough for its product with n to be exact.
  float r = multiply_add(n, (float)(0x1.63p-1 - M_LN2), multiply_add(n, -0x1.63p-1f, inside));
  float result = scaled_exp(r, rounded);
  return vanishes ? 0.0f : result;
}

EG_INLINE float eg_exp2(float x) {
  int vanishes = x < -150.0f;
  float inside = vanishes ? 0.0f : limit(x, -150.0f, 129.0f), rounded = inside + ROUNDER;
  float result = scaled_exp((inside - (rounded - ROUNDER)) * (float)M_LN2, rounded);
  return vanishes ? 0.0f : result;
}

EG_INLINE float eg_expm1(float x) {
  float near_zero = x * HORNER(x, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f);
  float elsewhere = eg_exp(x) - 1.0f;
  return fabsf(x) < 0.25f ? near_zero : elsewhere;
}

// With x = m * 2^e and m within a factor of sqrt(2) of 1, gives e * exponent_weight + log(m) * mantissa_weight.
EG_INLINE float logarithm(float x, float exponent_weight, float mantissa_weight) {
  int tiny = x < 0x1p-126f;
  uint32_t bits = eg_bits_of_f32(x * (tiny ? 0x1p23f : 1.0f));
  int32_t e = (int32_t)(bits - eg_bits_of_f32((float)M_SQRT1_2)) >> 23;
  float m = eg_f32_of_bits(bits - ((uint32_t)e << 23)), s = (m - 1.0f) / (m + 1.0f);
  float log_m = s * HORNER(s * s, 2.0f / 9, 2.0f / 7, 2.0f / 5, 2.0f / 3, 2.0f);
  float result = multiply_add((float)(e - (tiny ? 23 : 0)), exponent_weight, log_m * mantissa_weight);
  result = x < INFINITY ? result : x;
  result = x == 0.0f ? -INFINITY : result;
  return x < 0.0f ? NAN : result;
}

EG_INLINE float eg_log(float x) { return logarithm(x, (float)M_LN2, 1.0f); }
EG_INLINE float eg_log2(float x) { return logarithm(x, 1.0f, (float)M_LOG2E); }

// The second term restores, to first order, what rounding 1 + x lost.
EG_INLINE float eg_log1p(float x) {
  float sum = 1.0f + x, lost = (x - (sum - 1.0f)) / sum;
  return eg_log(sum) + (eg_isnan(lost) ? 0.0f : lost);
}

// sin(x + 2 pi * turns). The pieces of 1 / (2 pi) have 29 bits each, so their products with x are exact in f64, and
// whole turns can be dropped from each without error however large x is.
EG_INLINE float shifted_sine(float x, double turns) {
  static const double pieces[] = {0x0517cc1bp-29,  0x0e4e4415p-58,  0x053f84eap-87,
                                  0x1f47d4d3p-116, 0x0ee06db1p-145, 0x095993c4p-174};
  EG_UNROLL
  for (int i = 0; i < 6; i++) turns += x * pieces[i] - rint(x * pieces[i]);
  turns -= rint(turns);
  double mirrored = fabs(turns) > 0.25 ? copysign(0.5, turns) - turns : turns;
  float angle = (float)(mirrored * (2 * M_PI));
  float series = HORNER(angle * angle, -1.0f / 39916800, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f);
  return limit(angle * series, -1.0f, 1.0f);
}

EG_INLINE float eg_sin(float x) { return x == 0.0f ? x : shifted_sine(x, 0.0); }
EG_INLINE float eg_cos(float x) { return x == 0.0f ? 1.0f : shifted_sine(x, 0.25); }

EG_INLINE float eg_sigmoid(float x) { return 1.0f / (1.0f + eg_exp(-x)); }

EG_INLINE float eg_tanh(float x) {
  float near_zero = x * HORNER(x * x, 62.0f / 2835, -17.0f / 315, 2.0f / 15, -1.0f / 3, 1.0f);
  float decay = eg_exp(-2.0f * fabsf(x)), elsewhere = copysignf((1.0f - decay) / (1.0f + decay), x);
  return fabsf(x) < 0.3f ? near_zero : elsewhere;
}

// erfc(z) for z >= 0. The polynomial is a minimax fit of erfc(z) * exp(z^2) on [0, 9.3], within 4e-7 relative.
EG_INLINE float complementary_erf(float z) {
  float t = 1.0f / multiply_add(z, 0.4f, 1.0f);
  float fit = t * HORNER(t, 0.0535947281f, -0.302199175f, 0.512418347f, -0.201088088f, 0.307661692f, 0.174025115f,
                         0.230160467f, 0.225426553f);
  return fit * eg_exp(-z * z);
}

EG_INLINE float eg_erf(float x) {
  float series = HORNER(x * x, -1.0f / 1320, 1.0f / 216, -1.0f / 42, 1.0f / 10, -1.0f / 3, 1.0f);
  float near_zero = x * (float)M_2_SQRTPI * series, elsewhere = copysignf(1.0f - complementary_erf(fabsf(x)), x);
  return fabsf(x) < 0.5f ? near_zero : elsewhere;
}

EG_INLINE float eg_gelu(float x) {
  float tail = 0.5f * complementary_erf(fabsf(x) * (float)M_SQRT1_2);
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

EG_INLINE float eg_gelu_tanh(float x) {
  return x * eg_sigmoid(x * multiply_add(x * x, (float)EG_GELU_TANH_CUBIC, (float)EG_GELU_TANH_LINEAR));
}
