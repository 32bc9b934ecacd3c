#include "check/integers.h"

#include <stdio.h>

#include "runtime/convert.h"
#include "runtime/types.h"

typedef __int128 whole;

static whole low_of(eg_range x) { return (whole)x.low + x.rest; }
static whole high_of(eg_range x) { return (whole)x.high + x.rest; }
static whole least(whole x, whole y) { return x < y ? x : y; }
static whole most(whole x, whole y) { return x > y ? x : y; }
static whole lowest(eg_type type) { return type == EG_U64 ? 0 : INT64_MIN; }
static whole highest(eg_type type) { return type == EG_U64 ? (whole)UINT64_MAX : INT64_MAX; }
static whole wrap(eg_type type, whole x) { return type == EG_U64 ? (whole)(uint64_t)x : (int64_t)(uint64_t)x; }

static eg_range between(whole low, whole high) {
  eg_range x = {(double)low, (double)high};
  if (low == high) return (eg_range){x.low, x.high, (int32_t)(low - low_of(x))};
  if (low_of(x) > low) x.low = nextafter(x.low, -INFINITY);
  if (high_of(x) < high) x.high = nextafter(x.high, INFINITY);
  return x;
}

// What is left of the range if the values may have wrapped.
static eg_range wrapped(eg_type type, whole low, whole high) {
  const whole first = wrap(type, low), last = first + (high - low);
  return last <= highest(type) ? between(first, last) : between(lowest(type), highest(type));
}

eg_range eg_integer_range(eg_type type, int64_t bits) { return wrapped(type, bits, bits); }
bool eg_integer_range_is_undecided(eg_range x) { return x.high - x.low >= 0x1p64; }

bool eg_integer_range_holds(eg_range x, eg_range value) {
  return low_of(x) <= low_of(value) && low_of(value) <= high_of(x);
}

// ---- What the table's expressions call. Operands have 64 bits, and only the result's low 64 bits count. ----

static whole eg_add(whole x, whole y) { return x + y; }
static whole eg_subtract(whole x, whole y) { return x - y; }
static whole eg_multiply(whole x, whole y) { return (whole)((unsigned __int128)x * (unsigned __int128)y << 32 >> 32); }
static whole eg_floor_divide_int(whole x, whole y) { return y ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : 0; }
static whole eg_modulo_int(whole x, whole y) { return y ? x - eg_floor_divide_int(x, y) * y : 0; }
static whole eg_shift_left(whole x, whole y) { return y < 0 || y > 63 ? 0 : eg_multiply(x, (whole)1 << y); }
static whole eg_shift_right(whole x, whole y) { return x >> (y < 0 || y > 63 ? 64 : y); }

static whole eg_pow_int(whole x, whole y) {
  if (y < 0) return x == 1 || x == -1 ? (y % 2 ? x : 1) : 0;
  whole power = 1;
  for (; y; y /= 2, x = eg_multiply(x, x)) power = y % 2 ? eg_multiply(power, x) : power;
  return power;
}

// NOLINTBEGIN(bugprone-branch-clone)
static whole compute(eg_op op, whole x, whole y, whole z) {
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

// ---- Ranges ----

// Values that rounding has left in doubt are mostly small, and the rules for i32 then apply.
eg_range eg_integer_range_apply(eg_op op, eg_type type, const eg_range *operands) {
  const eg_range *x = operands;
  if (op == EG_OP_WHERE && x[0].low == x[0].high) return x[x[0].low != 0 ? 1 : 2];
  if (op == EG_OP_WHERE) return between(least(low_of(x[1]), low_of(x[2])), most(high_of(x[1]), high_of(x[2])));
  if (op == EG_OP_ADD) return wrapped(type, low_of(x[0]) + low_of(x[1]), high_of(x[0]) + high_of(x[1]));
  if (op == EG_OP_SUBTRACT) return wrapped(type, low_of(x[0]) - high_of(x[1]), high_of(x[0]) - low_of(x[1]));
  bool known = true, small = type == EG_I64 && op != EG_OP_SHIFT_LEFT && op != EG_OP_POWER;
  for (int i = 0; i < eg_operations[op].arity; i++) {
    known &= x[i].low == x[i].high;
    small &= x[i].low > INT16_MIN && x[i].high < INT16_MAX;
  }
  if (known) {
    const whole result = compute(op, low_of(x[0]), low_of(x[1]), low_of(x[2]));
    return wrapped(type, result, result);
  }
  const eg_range in_i32 = small ? eg_range_apply(op, EG_I32, operands) : eg_range_anything(true);
  if (in_i32.low > INT32_MIN) return in_i32;
  return eg_operations[op].rule == EG_RULE_COMPARE ? (eg_range){0, 1} : between(lowest(type), highest(type));
}

static whole saturate(eg_type type, whole x) {
  if (eg_is_wide_integer(type)) return least(most(x, lowest(type)), highest(type));
  return (whole)eg_round_to_type(type, (double)x);
}

eg_range eg_integer_range_cast(eg_range x, eg_type type) {
  if (type == EG_F32) return (eg_range){(float)low_of(x), (float)high_of(x)};
  if (eg_type_is_float(type)) return eg_range_cast(x, type);
  return between(saturate(type, low_of(x)), saturate(type, high_of(x)));
}

eg_range eg_integer_range_reduce(eg_reduction reduction, eg_type type, const eg_range *terms, int64_t count) {
  whole (*const combine)(whole, whole) = reduction == EG_R_SUM ? eg_add : reduction == EG_R_MAX ? most : least;
  whole low = reduction == EG_R_SUM ? 0 : reduction == EG_R_MAX ? lowest(type) : highest(type), high = low;
  for (int64_t i = 0; i < count; i++) {
    low = combine(low, low_of(terms[i]));
    high = combine(high, high_of(terms[i]));
  }
  return wrapped(type, low, high);
}

void eg_integer_range_centre(eg_range origin, eg_range *terms, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    terms[i] = (eg_range){(double)(low_of(terms[i]) - low_of(origin)), (double)(high_of(terms[i]) - low_of(origin))};
  }
}

static void print_whole(whole x, char *text, size_t size) {
  (void)snprintf(text, size, "%s%llu", x < 0 ? "-" : "", (unsigned long long)(x < 0 ? -x : x));
}

eg_range_text eg_integer_range_text(eg_range x) {
  eg_range_text text;
  print_whole(low_of(x), text.low, sizeof text.low);
  print_whole(high_of(x), text.high, sizeof text.high);
  return text;
}
