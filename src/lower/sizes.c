#include "lower/sizes.h"

#include <string.h>

enum { MOST_FACTORS = 24, DEEPEST = 24 };

// numerator / denominator times the factors, which ascend.
typedef struct monomial {
  int64_t numerator, denominator;
  int count;
  eg_sym factors[MOST_FACTORS];
} monomial;

// Keeps the fraction in lowest terms with a positive denominator, so that equal monomials have equal members.
static bool scale(monomial *m, int64_t numerator, int64_t denominator) {
  if (__builtin_mul_overflow(m->numerator, denominator < 0 ? -numerator : numerator, &m->numerator) ||
      __builtin_mul_overflow(m->denominator, denominator < 0 ? -denominator : denominator, &m->denominator) ||
      m->numerator == INT64_MIN) {
    return false;
  }
  int64_t common = m->denominator;
  for (int64_t rest = m->numerator < 0 ? -m->numerator : m->numerator; rest != 0;) {
    const int64_t next = common % rest;
    common = rest;
    rest = next;
  }
  m->numerator /= common;
  m->denominator /= common;
  return true;
}

// EG_F_DIV leaves no remainder wherever it makes a size or an index: inexact sizes come from EG_F_CEIL_DIV.
static bool multiply(const eg_syms *syms, monomial *m, eg_sym x, int depth) {
  const eg_formula *f = &syms->formulas[x];
  int64_t divisor = 0;
  if (depth == DEEPEST) return false;
  if (f->op == EG_F_CONSTANT) return f->constant != INT64_MIN && scale(m, f->constant, 1);
  if (f->op == EG_F_MUL) return multiply(syms, m, f->x, depth + 1) && multiply(syms, m, f->y, depth + 1);
  if (f->op == EG_F_DIV && eg_known(syms, f->y, &divisor) && divisor > 0) {
    return scale(m, 1, divisor) && multiply(syms, m, f->x, depth + 1);
  }
  if (m->count == MOST_FACTORS) return false;
  int at = m->count++;
  for (; at > 0 && m->factors[at - 1] > x; at--) m->factors[at] = m->factors[at - 1];
  m->factors[at] = x;
  return true;
}

// A formula too large to factor stands for itself, which is right but proves less.
static monomial factor(const eg_syms *syms, eg_sym x) {
  monomial m = {1, 1};
  return multiply(syms, &m, x, 0) ? m : (monomial){.numerator = 1, .denominator = 1, .count = 1, .factors = {x}};
}

bool eg_same(const eg_syms *syms, eg_sym x, eg_sym y) {
  if (x == y) return true;
  const monomial p = factor(syms, x), q = factor(syms, y);
  return p.numerator == q.numerator && p.denominator == q.denominator && p.count == q.count &&
         memcmp(p.factors, q.factors, (size_t)p.count * sizeof *p.factors) == 0;
}

bool eg_divides(eg_syms *syms, eg_sym x, eg_sym y, eg_sym *quotient) {
  if (x == EG_SYM_ZERO || y == EG_SYM_ONE) {
    *quotient = x;
    return true;
  }
  monomial p = factor(syms, x);
  const monomial q = factor(syms, y);
  if (q.numerator == 0 || !scale(&p, q.denominator, q.numerator)) return false;
  eg_sym rest = EG_SYM_ONE;
  int cancelled = 0;
  for (int i = 0; i < p.count; i++) {
    if (cancelled < q.count && p.factors[i] == q.factors[cancelled]) {
      cancelled++;
    } else {
      rest = eg_sym_mul(syms, rest, p.factors[i]);
    }
  }
  if (cancelled < q.count) return false;
  if (!eg_holds(syms, eg_sym_is_multiple(syms, rest, p.denominator), "a view divides a size evenly")) return false;
  *quotient = eg_sym_times(syms, eg_sym_div(syms, rest, eg_sym_constant(syms, p.denominator)), p.numerator);
  return true;
}

bool eg_holds(eg_syms *syms, eg_sym condition, const char *rule) {
  for (int i = 0; i < syms->guard_count; i++) {
    if (syms->guards[i].holds == condition) return true;
  }
  return eg_sym_assume(syms, condition, "%s", rule);
}

bool eg_known(const eg_syms *syms, eg_sym x, int64_t *value) {
  *value = eg_sym_example(syms, x);
  return eg_sym_is_constant(syms, x);
}

double eg_weight(const eg_syms *syms, eg_sym size) {
  const int64_t value = eg_sym_example(syms, size);
  return value > 1 ? (double)value : 1;
}
