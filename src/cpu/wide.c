#include "cpu/wide.h"

static int64_t on_signed(eg_number_op op, int64_t x, int64_t y) {
  int64_t wrapped = 0;
  eg_whole_result(op, x, y, &wrapped);
  return wrapped;
}

static uint64_t unsigned_power(uint64_t base, uint64_t exponent) {
  uint64_t power = 1;
  for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}

static uint64_t on_unsigned(eg_number_op op, uint64_t x, uint64_t y) {
  switch (op) {
    case EG_NUMBER_ABS:
    case EG_NUMBER_RELU: return x;
    case EG_NUMBER_SIGN: return x != 0;
    case EG_NUMBER_MAXIMUM: return x > y ? x : y;
    case EG_NUMBER_MINIMUM: return x < y ? x : y;
    case EG_NUMBER_LESS: return x < y;
    case EG_NUMBER_LESS_EQUAL: return x <= y;
    case EG_NUMBER_GREATER: return x > y;
    case EG_NUMBER_GREATER_EQUAL: return x >= y;
    case EG_NUMBER_FLOOR_DIVIDE: return y ? x / y : 0;
    case EG_NUMBER_MODULO: return y ? x % y : 0;
    case EG_NUMBER_SHIFT_RIGHT: return y < 64 ? x >> y : 0;
    case EG_NUMBER_POWER: return unsigned_power(x, y);
    default: return (uint64_t)on_signed(op, (int64_t)x, (int64_t)y);
  }
}

static int64_t on_bits(eg_number_op op, eg_type type, int64_t x, int64_t y) {
  if (type == EG_F64) return eg_bits_of_f64(eg_real_result(op, eg_f64_of_bits(x), eg_f64_of_bits(y)));
  return type == EG_U64 ? (int64_t)on_unsigned(op, (uint64_t)x, (uint64_t)y) : on_signed(op, x, y);
}

int64_t eg_wide_combine(eg_op op, eg_type type, int64_t x, int64_t y) {
  return on_bits(eg_number_op_of(op), type, x, y);
}

void eg_wide_apply(eg_op op, eg_type type, eg_word *result, const eg_word *const *operands, int count) {
  const eg_wide_word *x = (const eg_wide_word *)operands[0], *y = (const eg_wide_word *)operands[1],
                     *z = (const eg_wide_word *)operands[2];
  eg_wide_word *wide = (eg_wide_word *)result;
  const eg_number_op plain = eg_number_op_of(op);
  for (int i = 0; i < count; i++) {
    if (op == EG_OP_WHERE) {
      wide[i] = operands[0][i] ? y[i] : z[i];
    } else if (op == EG_OP_IDENTITY) {
      wide[i] = x[i];
    } else if (op == EG_OP_CLAMP) {
      wide[i] = on_bits(EG_NUMBER_MINIMUM, type, on_bits(EG_NUMBER_MAXIMUM, type, x[i], y[i]), z[i]);
    } else if (op == EG_OP_MULTIPLY_ADD) {
      wide[i] = on_bits(EG_NUMBER_ADD, type, on_bits(EG_NUMBER_MULTIPLY, type, x[i], y[i]), z[i]);
    } else if (eg_operations[op].rule == EG_RULE_COMPARE) {
      result[i] = on_bits(plain, type, x[i], y[i]) != 0;
    } else {
      wide[i] = on_bits(plain, type, x[i], y[i]);
    }
  }
}

void eg_wide_spread(const eg_wide_word *values, int rows, int cols, eg_wide_word *to) {
  for (int i = 0; i < rows; i++) {
    for (int j = 0; j < cols; j++) *to++ = values[i];
  }
}

void eg_wide_convert(eg_type to_type, void *to, eg_type from_type, const void *from, int count) {
  if (to_type == from_type) {
    memcpy(to, from, (size_t)count * (size_t)(eg_type_bits(to_type) / 8));
    return;
  }
  for (int i = 0; i < count; i++) eg_element_convert(to_type, to, from_type, from, i);
}
