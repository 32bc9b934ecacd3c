#include "check/functions.h"

#include <math.h>

// ---- What the table's expressions call, as plainly as can be ----

#define eg_abs fabs
#define eg_ceil ceil
#define eg_cos cos
#define eg_erf erf
#define eg_exp exp
#define eg_exp2 exp2
#define eg_expm1 expm1
#define eg_floor floor
#define eg_fma fma
#define eg_log log
#define eg_log1p log1p
#define eg_log2 log2
#define eg_pow pow
#define eg_round nearbyint
#define eg_sin sin
#define eg_sqrt sqrt
#define eg_tanh tanh

static int eg_isnan(double x) { return isnan(x) != 0; }
static int eg_isinf(double x) { return isinf(x) != 0; }
static double eg_divide(double x, double y) { return x / y; }
static double eg_rsqrt(double x) { return 1 / sqrt(x); }
static double eg_max(double x, double y) { return x > y || isnan(x) ? x : y; }
static double eg_min(double x, double y) { return x < y || isnan(x) ? x : y; }
static double eg_sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double eg_gelu(double x) { return x * erfc(-x * M_SQRT1_2) / 2; }
static double eg_gelu_tanh(double x) { return x * (1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x))) / 2; }

static double eg_modulo(double x, double y) {
  const double rest = fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

static double eg_floor_divide(double x, double y) {
  if (y == 0) return x / y;
  const double rest = fmod(x, y);
  return nearbyint((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0));
}

static int32_t eg_add(int32_t x, int32_t y) { return (int32_t)((uint32_t)x + (uint32_t)y); }
static int32_t eg_subtract(int32_t x, int32_t y) { return (int32_t)((uint32_t)x - (uint32_t)y); }
static int32_t eg_multiply(int32_t x, int32_t y) { return (int32_t)((uint32_t)x * (uint32_t)y); }
static int32_t eg_floor_divide_int(int32_t x, int32_t y) { return y ? (int32_t)(int64_t)eg_floor_divide(x, y) : 0; }
static int32_t eg_modulo_int(int32_t x, int32_t y) { return y ? (int32_t)eg_modulo(x, y) : 0; }
static int32_t eg_shift_left(int32_t x, int32_t y) { return y < 0 || y > 31 ? 0 : (int32_t)((uint32_t)x << y); }
static int32_t eg_shift_right(int32_t x, int32_t y) { return x >> (y < 0 || y > 31 ? 31 : y); }

static int32_t eg_pow_int(int32_t x, int32_t y) {
  if (y < 0) return x == 1 || x == -1 ? (y % 2 ? x : 1) : 0;
  int32_t power = 1;
  for (; y; y /= 2, x = eg_multiply(x, x)) power = y % 2 ? eg_multiply(power, x) : power;
  return power;
}

// ---- The table ----

// NOLINTBEGIN(bugprone-branch-clone)
double eg_exact_on_float(eg_op op, double x, double y, double z) {
  switch (op) {
#define EG_OPERATION(id, spelling, arity, rule, cost, on_float, ...) \
  case EG_OP_##id:                                                   \
    return on_float;
#include "lang/operations.def"
#undef EG_OPERATION
    default: return NAN;
  }
}

int32_t eg_exact_on_integer(eg_op op, int32_t x, int32_t y, int32_t z) {
  switch (op) {
#define EG_OPERATION(id, spelling, arity, rule, cost, on_float, on_integer, ...) \
  case EG_OP_##id:                                                               \
    return on_integer;
#include "lang/operations.def"
#undef EG_OPERATION
    default: return 0;
  }
}
// NOLINTEND(bugprone-branch-clone)
