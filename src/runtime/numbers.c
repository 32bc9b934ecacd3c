#include "runtime/numbers.h"

#include <math.h>

static bool whole_power(int64_t base, int64_t exponent, int64_t *result) {
  if (exponent < 0) {
    *result = base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    return *result != 0;
  }
  bool overflows = false;
  for (*result = 1; exponent; exponent >>= 1) {
    if (exponent & 1) overflows |= __builtin_mul_overflow(*result, base, result);
    if (exponent > 1) overflows |= __builtin_mul_overflow(base, base, &base);
  }
  return !overflows;
}

static bool whole_shift_left(int64_t x, int64_t count, int64_t *result) {
  if (count < 0 || count > 63) {
    *result = 0;
    return count < 0 || x == 0;
  }
  *result = (int64_t)((uint64_t)x << count);
  return *result >> count == x;
}

static bool whole_floor_divide(int64_t x, int64_t y, int64_t *result) {
  if (y == 0 || y == -1) return !__builtin_mul_overflow(x, y, result);
  *result = x / y - (x % y != 0 && (x < 0) != (y < 0));
  return true;
}

static int64_t whole_modulo(int64_t x, int64_t y) {
  const int64_t rest = y == 0 || y == -1 ? 0 : x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

bool eg_whole_result(eg_number_op op, int64_t x, int64_t y, int64_t *result) {
  switch (op) {
    case EG_NUMBER_ADD: return !__builtin_add_overflow(x, y, result);
    case EG_NUMBER_SUBTRACT: return !__builtin_sub_overflow(x, y, result);
    case EG_NUMBER_MULTIPLY: return !__builtin_mul_overflow(x, y, result);
    case EG_NUMBER_NEGATE: return !__builtin_sub_overflow((int64_t)0, x, result);
    case EG_NUMBER_ABS: return !__builtin_mul_overflow(x, x < 0 ? -1 : 1, result);
    case EG_NUMBER_POWER: return whole_power(x, y, result);
    case EG_NUMBER_SHIFT_LEFT: return whole_shift_left(x, y, result);
    case EG_NUMBER_FLOOR_DIVIDE: return whole_floor_divide(x, y, result);
    case EG_NUMBER_MODULO: *result = whole_modulo(x, y); break;
    case EG_NUMBER_SHIFT_RIGHT: *result = x >> (y < 0 || y > 63 ? 63 : y); break;
    case EG_NUMBER_MAXIMUM: *result = x > y ? x : y; break;
    case EG_NUMBER_MINIMUM: *result = x < y ? x : y; break;
    case EG_NUMBER_RELU: *result = x > 0 ? x : 0; break;
    case EG_NUMBER_SIGN: *result = (x > 0) - (x < 0); break;
    case EG_NUMBER_LESS: *result = x < y; break;
    case EG_NUMBER_LESS_EQUAL: *result = x <= y; break;
    case EG_NUMBER_GREATER: *result = x > y; break;
    case EG_NUMBER_GREATER_EQUAL: *result = x >= y; break;
    case EG_NUMBER_EQUAL: *result = x == y; break;
    case EG_NUMBER_NOT_EQUAL: *result = x != y; break;
    case EG_NUMBER_ISNAN:
    case EG_NUMBER_ISINF: *result = 0; break;
    case EG_NUMBER_AND: *result = x & y; break;
    case EG_NUMBER_OR: *result = x | y; break;
    case EG_NUMBER_XOR: *result = x ^ y; break;
    case EG_NUMBER_INVERT: *result = ~x; break;
    case EG_NUMBER_FLOOR:
    case EG_NUMBER_CEIL:
    case EG_NUMBER_ROUND: *result = x; break;
    default: *result = 0; return false;
  }
  return true;
}

// An emitted project that calls none of these links without libm.
#ifndef EG_WITHOUT_LIBM
static double real_modulo(double x, double y) {
  const double rest = fmod(x, y);
  if (rest == 0) return copysign(0, y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

// Taken from the exact remainder, because x / y may round up to a whole number.
static double real_floor_divide(double x, double y) {
  if (y == 0) return x / y;
  const double rest = fmod(x, y), quotient = rint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
  return quotient == 0 ? copysign(0, x / y) : quotient;
}

static double real_function(eg_number_op op, double x, double y) {
  switch (op) {
    case EG_NUMBER_POWER: return pow(x, y);
    case EG_NUMBER_SHIFT_LEFT: return y < 0 ? 0 : x * exp2(y);
    case EG_NUMBER_FLOOR_DIVIDE: return real_floor_divide(x, y);
    case EG_NUMBER_MODULO: return real_modulo(x, y);
    case EG_NUMBER_FLOOR: return floor(x);
    case EG_NUMBER_CEIL: return ceil(x);
    case EG_NUMBER_ROUND: return rint(x);
    case EG_NUMBER_SQRT: return sqrt(x);
    case EG_NUMBER_RSQRT: return 1 / sqrt(x);
    case EG_NUMBER_EXP: return exp(x);
    case EG_NUMBER_EXP2: return exp2(x);
    case EG_NUMBER_EXPM1: return expm1(x);
    case EG_NUMBER_LOG: return log(x);
    case EG_NUMBER_LOG2: return log2(x);
    case EG_NUMBER_LOG1P: return log1p(x);
    case EG_NUMBER_SIN: return sin(x);
    case EG_NUMBER_COS: return cos(x);
    default: return NAN;
  }
}
#endif

double eg_real_result(eg_number_op op, double x, double y) {
#ifndef EG_WITHOUT_LIBM
  if (eg_number_op_needs_libm(op)) return real_function(op, x, y);
#endif
  switch (op) {
    case EG_NUMBER_ADD: return x + y;
    case EG_NUMBER_SUBTRACT: return x - y;
    case EG_NUMBER_MULTIPLY: return x * y;
    case EG_NUMBER_DIVIDE: return x / y;
    case EG_NUMBER_NEGATE: return -x;
    case EG_NUMBER_ABS: return signbit(x) ? -x : x;
    case EG_NUMBER_MAXIMUM: return x > y || isnan(x) ? x : y;
    case EG_NUMBER_MINIMUM: return x < y || isnan(x) ? x : y;
    case EG_NUMBER_RELU: return x > 0 || isnan(x) ? x : 0;
    case EG_NUMBER_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case EG_NUMBER_LESS: return x < y;
    case EG_NUMBER_LESS_EQUAL: return x <= y;
    case EG_NUMBER_GREATER: return x > y;
    case EG_NUMBER_GREATER_EQUAL: return x >= y;
    case EG_NUMBER_EQUAL: return x == y;
    case EG_NUMBER_NOT_EQUAL: return x != y;
    case EG_NUMBER_ISNAN: return isnan(x) != 0;
    case EG_NUMBER_ISINF: return isinf(x) != 0;
    default: return NAN;
  }
}
