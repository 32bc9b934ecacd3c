// Arithmetic on 64-bit integers and doubles, for literals, host scalars and the CPU's wide values.
// Emitted projects carry this file.
#ifndef EG_RUNTIME_NUMBERS_H
#define EG_RUNTIME_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// These have the names and the meanings of rows of lang/operations.def. From POWER on, doubles need libm.
// clang-format off
#define EG_NUMBER_OPS(X)                                                                                           \
  X(ADD) X(SUBTRACT) X(MULTIPLY) X(DIVIDE) X(NEGATE) X(ABS) X(MAXIMUM) X(MINIMUM) X(RELU) X(SIGN) X(LESS)          \
  X(LESS_EQUAL) X(GREATER) X(GREATER_EQUAL) X(EQUAL) X(NOT_EQUAL) X(ISNAN) X(ISINF) X(AND) X(OR) X(XOR) X(INVERT)  \
  X(SHIFT_RIGHT) X(POWER) X(SHIFT_LEFT) X(FLOOR_DIVIDE) X(MODULO) X(FLOOR) X(CEIL) X(ROUND) X(SQRT) X(RSQRT)       \
  X(EXP) X(EXP2) X(EXPM1) X(LOG) X(LOG2) X(LOG1P) X(SIN) X(COS)
// clang-format on

typedef enum eg_number_op {
  EG_NO_NUMBER_OP,
#define EG_NUMBER_OP(id) EG_NUMBER_##id,
  EG_NUMBER_OPS(EG_NUMBER_OP)
#undef EG_NUMBER_OP
} eg_number_op;

static inline bool eg_number_op_needs_libm(eg_number_op op) { return op >= EG_NUMBER_POWER; }

// Sets what i64 arithmetic gives, which wraps, and returns whether that is the true result.
bool eg_whole_result(eg_number_op op, int64_t x, int64_t y, int64_t *result);

// A comparison gives 0 or 1.
double eg_real_result(eg_number_op op, double x, double y);

static inline int64_t eg_bits_of_f64(double value) {
  int64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline double eg_f64_of_bits(int64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

#endif
