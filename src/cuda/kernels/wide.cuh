// The casts, and the functions that lang/operations.def calls, for values of i64, u64 and f64.
#pragma once
#include "convert.cuh"
#include "math.cuh"

// ---- Integers. Operands have one type, but for a constant of the table, which is an int. ----

template <class T>
constexpr bool IS_SIGNED = (T)-1 < (T)0;

template <class X, class T>
INLINE T eg_add(X x, T y) {
  return (T)((u64)x + (u64)y);
}
template <class X, class T>
INLINE T eg_subtract(X x, T y) {
  return (T)((u64)x - (u64)y);
}
template <class T>
INLINE T eg_multiply(T x, T y) {
  return (T)((u64)x * (u64)y);
}
template <class T>
INLINE T eg_shift_left(T x, T count) {
  return (u64)count < 64 ? (T)((u64)x << count) : 0;
}
INLINE i64 eg_shift_right(i64 x, i64 count) { return x >> ((u64)count < 64 ? count : 63); }
INLINE u64 eg_shift_right(u64 x, u64 count) { return count < 64 ? x >> count : 0; }

INLINE u64 eg_floor_divide_int(u64 x, u64 y) { return y ? x / y : 0; }
INLINE i64 eg_floor_divide_int(i64 x, i64 y) {
  if (y == 0 || y == -1) return eg_multiply(x, y);
  const i64 quotient = x / y;
  return quotient - (quotient * y != x && (x ^ y) < 0);
}

template <class T>
INLINE T eg_modulo_int(T x, T y) {
  return y ? eg_subtract(x, eg_multiply(eg_floor_divide_int(x, y), y)) : 0;
}

template <class T>
INLINE T eg_pow_int(T base, T exponent) {
  if (IS_SIGNED<T> && (i64)exponent < 0) return base == 1 || (i64)base == -1 ? (exponent & 1 ? base : 1) : 0;
  T result = 1;
  for (; exponent; exponent >>= 1, base = eg_multiply(base, base))
    if (exponent & 1) result = eg_multiply(result, base);
  return result;
}

// ---- Doubles ----

INLINE double eg_abs(double x) { return fabs(x); }
template <class Y>
INLINE double eg_max(double x, Y y) {
  return x > y || x != x ? x : y;
}
INLINE double eg_min(double x, double y) { return x < y || x != x ? x : y; }
INLINE double eg_fma(double x, double y, double z) { return fma(x, y, z); }
INLINE double eg_floor(double x) { return floor(x); }
INLINE double eg_ceil(double x) { return ceil(x); }
INLINE double eg_round(double x) { return rint(x); }
INLINE int eg_isnan(double x) { return x != x; }
INLINE int eg_isinf(double x) { return fabs(x) == as_float(INFINITY_BITS); }
INLINE double eg_divide(double x, double y) { return x / y; }
INLINE double eg_sqrt(double x) { return sqrt(x); }
INLINE double eg_rsqrt(double x) { return 1 / sqrt(x); }
INLINE double eg_exp(double x) { return exp(x); }
INLINE double eg_exp2(double x) { return exp2(x); }
INLINE double eg_expm1(double x) { return expm1(x); }
INLINE double eg_log(double x) { return log(x); }
INLINE double eg_log2(double x) { return log2(x); }
INLINE double eg_log1p(double x) { return log1p(x); }
INLINE double eg_sin(double x) { return sin(x); }
INLINE double eg_cos(double x) { return cos(x); }
INLINE double eg_pow(double x, double y) { return pow(x, y); }

INLINE double eg_modulo(double x, double y) {
  const double rest = fmod(x, y);
  return rest == 0 ? copysign(0.0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

INLINE double eg_floor_divide(double x, double y) {
  if (y == 0) return x / y;
  const double rest = fmod(x, y), quotient = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
  return quotient == 0 ? copysign(0.0, x / y) : quotient;
}

// ---- Casts from or to a wide type ----

constexpr i64 HIGHEST_I64 = 0x7fffffffffffffff;

// Conversion instructions saturate, but those to 64 bits do not take NaN to 0.
INLINE i64 to_i64(double x) {
  return x >= 0x1p63 ? HIGHEST_I64 : x > -0x1p63 ? (i64)rint(x) : x < 0 ? ~HIGHEST_I64 : 0;
}
INLINE i64 to_i64(u64 x) { return x < HIGHEST_I64 ? (i64)x : HIGHEST_I64; }
INLINE i64 to_i64(i64 x) { return x; }
INLINE i64 to_i64(int x) { return x; }

INLINE u64 to_u64(double x) { return x >= 0x1p64 ? ~0ULL : x > 0 ? (u64)rint(x) : 0; }
INLINE u64 to_u64(u64 x) { return x; }
INLINE u64 to_u64(i64 x) { return x < 0 ? 0 : (u64)x; }
INLINE u64 to_u64(int x) { return to_u64((i64)x); }

INLINE i64 limit(i64 x, i64 lowest, i64 highest) { return x < lowest ? lowest : x > highest ? highest : x; }

template <int TYPE, class Value>
INLINE auto wide_cast(Value x) {
  if constexpr (TYPE == F64)
    return (double)x;
  else if constexpr (TYPE == F32)
    return (float)x;
  else if constexpr (TYPE == U64)
    return to_u64(x);
  else if constexpr (TYPE == I64)
    return to_i64(x);
  else if constexpr (TYPE == U32)
    return limit(to_i64(x), 0, 0xffffffff);
  else
    return cast<TYPE>((int)limit(to_i64(x), -0x80000000LL, 0x7fffffff));
}
