#include "check/range.h"

#include <float.h>

#include "check/functions.h"
#include "runtime/convert.h"
#include "runtime/types.h"

// The accuracy that functions promise for f32 results.
#define FUNCTION_RELATIVE 1e-5
#define FUNCTION_ABSOLUTE 1e-6

static bool is_point(eg_range x) { return !(x.low < x.high); }
static bool holds_zero(eg_range x) { return x.low <= 0 && x.high >= 0; }

eg_range eg_range_join(eg_range x, eg_range y) {
  if (eg_range_is_nan(x) != eg_range_is_nan(y)) return eg_range_anything(false);
  return (eg_range){x.low < y.low ? x.low : y.low, x.high > y.high ? x.high : y.high};
}

// The unrounded end stays in, since a multiplication may be fused with the addition that follows it.
static double move_up(double end, double relative, double absolute) {
  if (!isfinite(end)) return end;
  const double moved = end + fabs(end) * relative + absolute, rounded = (float)moved;
  return rounded > moved || isinf(rounded) ? rounded : moved;
}

eg_range eg_range_widen(eg_range x, double relative, double absolute) {
  return (eg_range){-move_up(-x.low, relative, absolute), move_up(x.high, relative, absolute)};
}

double eg_wrap_to_i32(int64_t value) { return (int32_t)(uint32_t)value; }

// A whole unit in the last place for each step, since tensor cores truncate.
double eg_summation_error(int64_t count, double sum, double sum_of_magnitudes) {
  return FLT_EPSILON * ((2 * sqrt((double)count) + 8) * sum_of_magnitudes + (double)count / 4 * fabs(sum));
}

bool eg_is_approximated(eg_op op) {
  return op == EG_OP_POWER || (eg_operations[op].rule == EG_RULE_FLOAT && op != EG_OP_LEAKY_RELU);
}

// ---- Operations ----

// Ranges are narrow and operations bend only gently away from 0, so the extremes lie at these few points.
static int points_of(eg_range x, bool integer, double *points) {
  points[0] = x.low;
  if (is_point(x)) return 1;
  points[1] = x.high;
  if (x.low < 0 && x.high > 0) {
    points[2] = 0;
    return 3;
  }
  points[2] = (x.low + x.high) / 2;
  return integer ? 2 : 3;
}

static eg_range try_points(eg_op op, bool integer, const eg_range *operands) {
  double points[3][3] = {{0}};
  int counts[3] = {1, 1, 1};
  for (int i = 0; i < eg_operations[op].arity; i++) counts[i] = points_of(operands[i], integer, points[i]);
  eg_range result = {0};
  for (int i = 0; i < counts[0]; i++) {
    for (int j = 0; j < counts[1]; j++) {
      for (int k = 0; k < counts[2]; k++) {
        const double x = points[0][i], y = points[1][j], z = points[2][k];
        const eg_range value = eg_range_exactly(integer ? eg_exact_on_integer(op, (int32_t)x, (int32_t)y, (int32_t)z)
                                                        : eg_exact_on_float(op, x, y, z));
        result = i + j + k ? eg_range_join(result, value) : value;
      }
    }
  }
  return result;
}

// Whether an operation on integers can jump between the ends of its operands' ranges: by its nature, or by wrapping.
static bool jumps_between_integers(eg_op op, const eg_range *operands) {
  bool has_inner_points = false;
  for (int i = 0; i < eg_operations[op].arity; i++) has_inner_points |= operands[i].high - operands[i].low > 1;
  if (!has_inner_points) return false;
  if (eg_operations[op].rule == EG_RULE_BITS || op == EG_OP_MODULO || op == EG_OP_POWER) return true;
  const eg_range unwrapped = try_points(op, false, operands);
  return !(unwrapped.low >= INT32_MIN && unwrapped.high <= INT32_MAX);
}

// The cases in which the extremes may lie between the points that are tried.
static bool find_hidden_extremes(eg_op op, bool integer, const eg_range *x, eg_range *result) {
  const bool divides = op == EG_OP_DIVIDE || op == EG_OP_FLOOR_DIVIDE || op == EG_OP_MODULO;
  *result = eg_operations[op].rule == EG_RULE_COMPARE ? (eg_range){0, 1} : eg_range_anything(integer);
  for (int i = 0; i < eg_operations[op].arity; i++) {
    if (eg_range_is_anything(x[i])) return true;
  }
  if (op == EG_OP_EQUAL || op == EG_OP_NOT_EQUAL) {
    return !(is_point(x[0]) && is_point(x[1])) && x[0].low <= x[1].high && x[1].low <= x[0].high;
  }
  if (divides && !is_point(x[1]) && holds_zero(x[1])) return true;
  if (integer) return jumps_between_integers(op, x);
  // Ranges do not follow the sign of a zero, which decides between the infinities at a pole.
  if (divides && op != EG_OP_MODULO) return holds_zero(x[1]);
  if (op == EG_OP_RSQRT) return holds_zero(x[0]);
  if (op == EG_OP_POWER) {
    const bool may_be_whole = !is_point(x[1]) && floor(x[1].high) >= x[1].low;  // only then is a negative base no NaN
    return (holds_zero(x[0]) && x[1].low < 0) || (x[0].low < 0 && may_be_whole);
  }
  if (op == EG_OP_MODULO) {
    const eg_range quotients = try_points(EG_OP_FLOOR_DIVIDE, false, x);
    if (!eg_range_is_anything(quotients)) *result = eg_range_join(eg_range_exactly(0), x[1]);  // or else it may be NaN
    return !is_point(quotients);
  }
  *result = (eg_range){-1, 1};
  return (op == EG_OP_SIN || op == EG_OP_COS) && x[0].high - x[0].low > 0.25;
}

// These have no zero to cross, so an absolute error would hide a wrong small result, as in a softmax.
static bool has_relative_error(eg_op op) {
  return op == EG_OP_DIVIDE || op == EG_OP_SQRT || op == EG_OP_RSQRT || op == EG_OP_EXP || op == EG_OP_EXP2;
}

// An f64 operation is rounded once, or fused with the next; libm's functions are good to a few units in the last place.
static eg_range allow_for_f64(eg_op op, eg_range x) {
  const bool rounds = op == EG_OP_MULTIPLY || op == EG_OP_MULTIPLY_ADD || eg_is_approximated(op);
  if (!rounds || !isfinite(x.low) || !isfinite(x.high)) return x;
  return (eg_range){x.low - fabs(x.low) * 4 * DBL_EPSILON, x.high + fabs(x.high) * 4 * DBL_EPSILON};
}

eg_range eg_range_apply(eg_op op, eg_type type, const eg_range *operands) {
  const bool integer = type == EG_I32;
  eg_range result;
  if (op == EG_OP_WHERE) {
    if (!is_point(operands[0])) return eg_range_join(operands[1], operands[2]);
    return operands[operands[0].low != 0 ? 1 : 2];
  }
  if (find_hidden_extremes(op, integer, operands, &result)) return result;
  result = try_points(op, integer, operands);
  if (integer) return result;
  if (type == EG_F64) return allow_for_f64(op, result);
  if (!eg_is_approximated(op)) return eg_range_widen(result, 0, 0);
  if (!has_relative_error(op)) return eg_range_widen(result, FUNCTION_RELATIVE, FUNCTION_ABSOLUTE);
  const bool underflows = result.low > 0 ? result.low < FLT_MIN : result.high < 0 && result.high > -FLT_MIN;
  return eg_range_widen(underflows ? eg_range_join(result, eg_range_exactly(0)) : result, FUNCTION_RELATIVE, 0);
}

eg_range eg_range_quotient(eg_range x, eg_range y) {
  const eg_range operands[3] = {x, y};
  eg_range result;
  if (find_hidden_extremes(EG_OP_DIVIDE, false, operands, &result)) return result;
  return eg_range_widen(try_points(EG_OP_DIVIDE, false, operands), 0, 0);
}

eg_range eg_range_cast(eg_range x, eg_type type) {
  if (eg_range_is_anything(x) && eg_type_is_float(type)) return x;
  return (eg_range){eg_round_to_type(type, x.low), eg_round_to_type(type, x.high)};
}
