#include "runtime/formula.h"

#include <string.h>

// Most divisors are tile sizes and alignments, and a shift is many times quicker than a division.
static inline bool divide(eg_formula_op op, int64_t x, int64_t y, int64_t *result) {
  if (y == 0 || (y == -1 && x == INT64_MIN)) {
    *result = 0;
    return y == 0;
  }
  const int64_t quotient = x >= 0 && y > 0 && (y & (y - 1)) == 0 ? x >> __builtin_ctzll((uint64_t)y) : x / y;
  const int64_t remainder = x - quotient * y;
  const bool rounds_up = op == EG_F_CEIL_DIV && remainder != 0 && (remainder > 0) == (y > 0);
  *result = op == EG_F_MOD ? remainder : quotient + rounds_up;
  return true;
}

static inline int64_t float_bits(float converted) {
  uint32_t bits = 0;
  memcpy(&bits, &converted, sizeof bits);
  return bits;
}

static int64_t compute_number(const eg_formula *f, int64_t x, int64_t y) {
  const eg_number_op op = (eg_number_op)f->z;
  if (f->op == EG_F_REAL) return eg_bits_of_f64(eg_real_result(op, eg_f64_of_bits(x), eg_f64_of_bits(y)));
  int64_t whole = 0;
  const bool exact = eg_whole_result(op, x, y, &whole);
  return f->op == EG_F_WHOLE ? whole : exact;
}

static inline bool evaluate(const eg_formula *f, const eg_call *call, const int64_t *v, int64_t *result) {
  switch (f->op) {
    case EG_F_CONSTANT: *result = f->constant; break;
    case EG_F_ADDRESS: *result = call->arguments[f->x].address; break;
    case EG_F_SHAPE: *result = call->arguments[f->x].shape[f->y]; break;
    case EG_F_STRIDE: *result = call->arguments[f->x].strides[f->y]; break;
    case EG_F_SCALAR: *result = call->arguments[f->x].scalar_bits; break;
    case EG_F_WORKSPACE: *result = call->workspace; break;
    case EG_F_WITHHELD: *result = call->withheld; break;
    case EG_F_PROCESSORS: *result = call->processors; break;
    case EG_F_ADD: return !__builtin_add_overflow(v[f->x], v[f->y], result);
    case EG_F_SUB: return !__builtin_sub_overflow(v[f->x], v[f->y], result);
    case EG_F_MUL: return !__builtin_mul_overflow(v[f->x], v[f->y], result);
    case EG_F_DIV:
    case EG_F_CEIL_DIV:
    case EG_F_MOD: return divide(f->op, v[f->x], v[f->y], result);
    case EG_F_MIN: *result = v[f->x] < v[f->y] ? v[f->x] : v[f->y]; break;
    case EG_F_MAX: *result = v[f->x] > v[f->y] ? v[f->x] : v[f->y]; break;
    case EG_F_EQUAL: *result = v[f->x] == v[f->y]; break;
    case EG_F_LESS: *result = v[f->x] < v[f->y]; break;
    case EG_F_AND: *result = v[f->x] && v[f->y]; break;
    case EG_F_OR: *result = v[f->x] || v[f->y]; break;
    case EG_F_SELECT: *result = v[f->x] ? v[f->y] : v[f->z]; break;
    case EG_F_FLOAT_BITS: *result = float_bits(v[f->y] ? (float)(uint64_t)v[f->x] : (float)v[f->x]); break;
    case EG_F_DOUBLE_BITS: *result = eg_bits_of_f64(v[f->y] ? (double)(uint64_t)v[f->x] : (double)v[f->x]); break;
    case EG_F_NARROW_BITS: *result = float_bits((float)eg_f64_of_bits(v[f->x])); break;
    case EG_F_WHOLE:
    case EG_F_IS_EXACT:
    case EG_F_REAL: *result = compute_number(f, v[f->x], v[f->y]); break;
  }
  return true;
}

bool eg_evaluate_some(const eg_formula *formulas, const eg_sym *positions, int count, const eg_call *call,
                      int64_t *values) {
  bool fits = true;
  for (int i = 0; i < count; i++) {
    int64_t value = 0;
    fits &= evaluate(&formulas[positions[i]], call, values, &value);
    values[positions[i]] = value;
  }
  return fits;
}

bool eg_evaluate(const eg_formula *formulas, int first, int last, const eg_call *call, int64_t *values) {
  bool fits = true;
  for (eg_sym position = first; position < last; position++) {
    fits &= eg_evaluate_some(formulas, &position, 1, call, values);
  }
  return fits;
}
