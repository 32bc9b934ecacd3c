// Literals, host scalars and arithmetic among them, as formulas that the host evaluates in 64 bits at each run. An
// integer is followed both as an i64 and as a double, which takes over where the i64 overflows or cannot hold a
// fraction.
#include <float.h>

#include "base/text.h"
#include "lang/type/typer.h"
#include "runtime/types.h"

// ---- Formulas ----

static eg_sym real_constant(eg_syms *syms, double value) { return eg_sym_constant(syms, eg_bits_of_f64(value)); }

static eg_sym compute(eg_syms *syms, eg_formula_op kind, eg_number_op op, eg_sym x, eg_sym y) {
  return eg_sym_number(syms, (eg_formula){kind, x, y, (int32_t)op});
}

static eg_sym convert(eg_syms *syms, eg_formula_op kind, eg_sym whole, bool is_unsigned) {
  return eg_sym_number(syms, (eg_formula){kind, whole, is_unsigned ? EG_SYM_ONE : EG_SYM_ZERO});
}

static eg_sym compare_reals(eg_syms *syms, eg_number_op op, eg_sym x, eg_sym y) {
  return eg_sym_less(syms, EG_SYM_ZERO, compute(syms, EG_F_REAL, op, x, y));
}

static eg_sym magnitude(eg_syms *syms, eg_sym real) { return compute(syms, EG_F_REAL, EG_NUMBER_ABS, real, real); }

// Below this a double holds every integer.
static eg_sym is_small(eg_syms *syms, eg_number x) {
  return compare_reals(syms, EG_NUMBER_LESS, magnitude(syms, x.real), real_constant(syms, 0x1p53));
}

static eg_sym is_negative(eg_syms *syms, eg_sym whole) { return eg_sym_less(syms, whole, EG_SYM_ZERO); }

// ---- Making numbers ----

static eg_number real_number(eg_sym real) { return (eg_number){EG_F64, real}; }

static eg_number whole_number(eg_syms *syms, eg_sym whole, eg_type type) {
  const bool is_unsigned = type == EG_U64;
  const eg_sym exact = is_unsigned ? eg_sym_not(syms, is_negative(syms, whole)) : EG_SYM_ONE;
  return (eg_number){.type = is_unsigned ? EG_U64 : EG_I64,
                     .real = convert(syms, EG_F_DOUBLE_BITS, whole, is_unsigned),
                     .whole = whole,
                     .exact = exact};
}

static eg_number written_as(const eg_expr *expr, eg_number x) {
  x.expr = expr;
  return x;
}

eg_number eg_number_of_literal(eg_syms *syms, const eg_expr *literal) {
  if (literal->type == EG_F64) return written_as(literal, real_number(real_constant(syms, literal->real)));
  return written_as(literal, whole_number(syms, eg_sym_constant(syms, literal->whole), literal->type));
}

eg_number eg_number_of_scalar(eg_syms *syms, const eg_expr *input, eg_type type) {
  const eg_sym bits = eg_sym_leaf(syms, EG_F_SCALAR, input->argument, 0);
  return written_as(input, eg_type_is_float(type) ? real_number(bits) : whole_number(syms, bits, type));
}

eg_number eg_number_truth(eg_syms *syms, eg_number x) {
  return written_as(x.expr, whole_number(syms, compare_reals(syms, EG_NUMBER_NOT_EQUAL, x.real, EG_SYM_ZERO), EG_I64));
}

eg_number eg_number_not(eg_syms *syms, eg_number x) {
  return written_as(x.expr, whole_number(syms, eg_sym_not(syms, x.whole), EG_I64));
}

bool eg_number_is_constant(const eg_syms *syms, eg_number x) {
  return eg_sym_is_constant(syms, x.real) && eg_sym_is_constant(syms, x.whole);
}

// ---- Refusing ----

static void check(eg_typer *typer, eg_number x, eg_sym holds, const char *complaint) {
  eg_syms *syms = typer->syms;
  const bool integer = x.type != EG_F64;
  if (holds == EG_SYM_ONE) return;
  if (holds == EG_SYM_ZERO)
    eg_invalid_at(typer->source, x.expr->position, "this %s %s", integer ? "integer" : "float", complaint);
  const int argument = eg_sym_scalar_behind(syms, holds)->x;
  const char *name = "";
  for (int i = 0; i < typer->syntax->expr_count; i++) {
    const eg_expr *expr = typer->syntax->exprs[i];
    if (expr->live && expr->kind == EG_E_INPUT && expr->argument == argument) name = expr->name;
  }
  const char *computed = integer ? "an integer computed from " : "a float computed from ";
  const char *subject = x.expr->kind == EG_E_INPUT ? "" : computed;
  eg_sym_check(syms, holds, eg_format(syms->scope, "%sthe host scalar '%s' %s", subject, name, complaint));
}

// Past 64 bits only the double is left, so an operation that depends on the digits which it drops is refused.
static void check_digits(eg_typer *typer, eg_op op, eg_number x, eg_number result) {
  eg_syms *syms = typer->syms;
  eg_sym enough = x.exact;
  if (op == EG_OP_MODULO) {
    enough = eg_sym_or(syms, enough, is_small(syms, x));
  } else if (op == EG_OP_ADD || op == EG_OP_SUBTRACT) {
    const eg_sym least =
        compute(syms, EG_F_REAL, EG_NUMBER_MULTIPLY, magnitude(syms, x.real), real_constant(syms, 0x1p-24));
    const eg_sym cancels = compare_reals(syms, EG_NUMBER_LESS, magnitude(syms, result.real), least);
    enough = eg_sym_or(syms, enough, eg_sym_or(syms, is_small(syms, x), eg_sym_not(syms, cancels)));
  } else if (eg_operations[op].rule != EG_RULE_BITS) {
    return;
  }
  check(typer, x, enough, eg_format(syms->scope, "does not fit i64, as '%s' needs here", eg_operations[op].spelling));
}

// Whether the magnitude is from `least` to `most`.
static eg_sym lies_within(eg_syms *syms, eg_number x, double least, double most) {
  const eg_sym size = magnitude(syms, x.real);
  return eg_sym_and(syms, compare_reals(syms, EG_NUMBER_GREATER_EQUAL, size, real_constant(syms, least)),
                    compare_reals(syms, EG_NUMBER_LESS_EQUAL, size, real_constant(syms, most)));
}

void eg_number_require_f32(eg_typer *typer, eg_number x, bool is_divisor) {
  // Halfway between the largest f32 and 2^128, and between the least and 0.
  static const double ROUNDS_TO_INFINITY = 0x1.ffffffp127, ROUNDS_TO_ZERO = 0x1p-150;
  eg_syms *syms = typer->syms;
  if (x.type == EG_U64 || (x.type == EG_I64 && x.exact == EG_SYM_ONE)) return;
  check(typer, x, eg_sym_not(syms, lies_within(syms, x, ROUNDS_TO_INFINITY, DBL_MAX)),
        "is too large for f32, the type that it takes here; write cast(x, f64) around the tensor that it meets");
  if (!is_divisor) return;
  check(typer, x, eg_sym_not(syms, lies_within(syms, x, DBL_TRUE_MIN, ROUNDS_TO_ZERO)),
        "is too small for f32, in which it would divide by 0; write cast(x, f64) around the tensor that it meets");
}

// ---- Arithmetic ----

// Integers that round to one large double differ by little, which their low bits tell.
static eg_number compare(eg_syms *syms, eg_number_op op, eg_number x, eg_number y) {
  eg_sym holds = compare_reals(syms, op, x.real, y.real);
  if (x.type != EG_F64 && y.type != EG_F64) {
    const eg_sym alike = eg_sym_and(syms, eg_sym_equal(syms, x.real, y.real), eg_sym_not(syms, is_small(syms, x)));
    const eg_sym difference = compute(syms, EG_F_WHOLE, EG_NUMBER_SUBTRACT, x.whole, y.whole);
    holds = eg_sym_select(syms, alike, compute(syms, EG_F_WHOLE, op, difference, EG_SYM_ZERO), holds);
  }
  return whole_number(syms, holds, EG_I64);
}

// The result's low bits follow from those of the operands.
static bool is_modular(eg_op op) {
  return op == EG_OP_ADD || op == EG_OP_SUBTRACT || op == EG_OP_MULTIPLY || op == EG_OP_NEGATE;
}

bool eg_may_overflow(eg_op op) {
  return is_modular(op) || op == EG_OP_ABS || op == EG_OP_POWER || op == EG_OP_SHIFT_LEFT || op == EG_OP_FLOOR_DIVIDE;
}

static eg_number apply(eg_typer *typer, eg_op op, eg_number x, eg_number y) {
  eg_syms *syms = typer->syms;
  const eg_number_op number_op = eg_number_op_of(op);
  const eg_type_rule rule = eg_operations[op].rule;
  if (rule == EG_RULE_COMPARE) return compare(syms, number_op, x, y);
  const eg_sym real = compute(syms, EG_F_REAL, number_op, x.real, y.real);
  if (rule == EG_RULE_FLOAT || x.type == EG_F64 || y.type == EG_F64) return real_number(real);

  const eg_sym operands_exact = eg_sym_and(syms, x.exact, y.exact);
  eg_sym whole = compute(syms, EG_F_WHOLE, number_op, x.whole, y.whole);
  if (!is_modular(op)) whole = eg_sym_select(syms, operands_exact, whole, EG_SYM_ZERO);
  eg_number result = whole_number(syms, whole, EG_I64);
  const eg_sym fits = eg_may_overflow(op) ? compute(syms, EG_F_IS_EXACT, number_op, x.whole, y.whole) : EG_SYM_ONE;
  result.exact = eg_sym_and(syms, operands_exact, fits);
  result.real = eg_sym_select(syms, result.exact, result.real, real);
  check_digits(typer, op, x, result);
  check_digits(typer, op, y, result);
  return result;
}

static eg_number choose(eg_syms *syms, eg_number condition, eg_number x, eg_number y) {
  const eg_sym holds = eg_number_truth(syms, condition).whole, real = eg_sym_select(syms, holds, x.real, y.real);
  if (x.type == EG_F64 || y.type == EG_F64) return real_number(real);
  return (eg_number){.type = EG_I64,
                     .real = real,
                     .whole = eg_sym_select(syms, holds, x.whole, y.whole),
                     .exact = eg_sym_select(syms, holds, x.exact, y.exact)};
}

// A plan has one type for each value, so for a power it goes by what the text says of the exponent's sign.
static bool is_reciprocal(const eg_syms *syms, const eg_expr *operation, const eg_number *operands) {
  if (operation->op != EG_OP_POWER) return false;
  const eg_number exponent = operands[1];
  if (eg_number_is_constant(syms, exponent)) return eg_f64_of_bits(eg_sym_example(syms, exponent.real)) < 0;
  return exponent.expr->kind == EG_E_OPERATION && exponent.expr->op == EG_OP_NEGATE;
}

eg_number eg_number_apply(eg_typer *typer, const eg_expr *operation, const eg_number *operands) {
  const eg_op op = operation->op;
  const eg_number x = operands[0], last = operands[operation->count - 1];
  eg_number result = {0};
  if (op == EG_OP_WHERE) {
    result = choose(typer->syms, x, operands[1], last);
  } else if (op == EG_OP_CLAMP) {
    result = apply(typer, EG_OP_MINIMUM, written_as(operation, apply(typer, EG_OP_MAXIMUM, x, operands[1])), last);
  } else if (op == EG_OP_MULTIPLY_ADD) {
    result = apply(typer, EG_OP_ADD, written_as(operation, apply(typer, EG_OP_MULTIPLY, x, operands[1])), last);
  } else if (eg_number_op_of(op)) {
    result = apply(typer, op, x, last);
    if (is_reciprocal(typer->syms, operation, operands)) result = real_number(result.real);
  }
  return written_as(operation, result);
}

// ---- Meeting tensors ----

eg_sym eg_number_fits(eg_syms *syms, eg_number x, eg_type type, eg_leeway leeway) {
  const bool wraps = leeway & EG_MAY_WRAP && eg_number_is_constant(syms, x);
  if (type == EG_I32) {
    const int64_t highest = wraps ? (int64_t)UINT32_MAX : INT32_MAX;
    const eg_sym high_enough = eg_sym_less(syms, eg_sym_constant(syms, INT32_MIN - INT64_C(1)), x.whole);
    const eg_sym low_enough = eg_sym_less(syms, x.whole, eg_sym_constant(syms, highest + 1));
    return eg_sym_and(syms, x.exact,
                      eg_sym_and(syms, leeway & EG_MAY_RAISE ? EG_SYM_ONE : high_enough,
                                 leeway & EG_MAY_LOWER ? EG_SYM_ONE : low_enough));
  }
  if (type == EG_I64 && !wraps) return x.exact;
  const eg_sym top_bit = is_negative(syms, x.whole);
  const eg_sym in_upper_half =
      eg_sym_and(syms, compare_reals(syms, EG_NUMBER_GREATER_EQUAL, x.real, real_constant(syms, 0x1p63)),
                 compare_reals(syms, EG_NUMBER_LESS_EQUAL, x.real, real_constant(syms, 0x1p64)));
  const eg_sym fits_if_exact = type == EG_I64 ? EG_SYM_ONE : eg_sym_not(syms, top_bit);
  return eg_sym_select(syms, x.exact, fits_if_exact, eg_sym_and(syms, top_bit, in_upper_half));
}

static eg_sym bits_as(eg_syms *syms, eg_number x, eg_type type, eg_leeway leeway) {
  if (type == EG_F64) return x.real;
  if (type == EG_F32) {
    if (x.type == EG_U64) return convert(syms, EG_F_FLOAT_BITS, x.whole, true);
    const eg_sym rounded = eg_sym_number(syms, (eg_formula){EG_F_NARROW_BITS, x.real});
    return x.type == EG_F64 ? rounded : eg_sym_select(syms, x.exact, eg_sym_float_bits(syms, x.whole), rounded);
  }
  if (type != EG_I32) return x.whole;
  eg_sym bits = x.whole;
  if (leeway & EG_MAY_LOWER) bits = eg_sym_min(syms, bits, eg_sym_constant(syms, INT32_MAX));
  if (leeway & EG_MAY_RAISE) bits = eg_sym_max(syms, bits, eg_sym_constant(syms, INT32_MIN));
  return eg_sym_is_constant(syms, bits) ? eg_sym_constant(syms, (int32_t)eg_sym_example(syms, bits)) : bits;
}

static const eg_node *scalar_node(eg_typer *typer, eg_number x, eg_type type, eg_leeway leeway) {
  const eg_node *node = eg_node_scalar(typer->graph, bits_as(typer->syms, x, type, leeway), type);
  if (!node->name && !eg_number_is_constant(typer->syms, x)) typer->graph->nodes[node->id]->name = x.expr->name;
  return node;
}

eg_value eg_number_value(eg_typer *typer, eg_number x, bool boolean) {
  const bool integer = x.type != EG_F64;
  const eg_node *node =
      x.expr->kind == EG_E_NUMBER ? NULL : scalar_node(typer, x, integer ? EG_I32 : EG_F32, EG_NO_LEEWAY);
  return (eg_value){.node = node, .number = x, .integer = integer, .boolean = boolean};
}

const eg_node *eg_number_node(eg_typer *typer, eg_number x, eg_type type, eg_leeway leeway) {
  if (!eg_type_is_float(type)) {
    const char *advice = type == EG_I32 ? "; write cast(x, i64) or cast(x, f32) around it to compute in that type" : "";
    check(typer, x, eg_number_fits(typer->syms, x, type, leeway),
          eg_format(typer->syms->scope, "does not fit %s, the type that it takes here%s", eg_type_name(type), advice));
  }
  return scalar_node(typer, x, type, leeway);
}

// ---- Arguments of random numbers ----

eg_sym eg_seed_word(eg_typer *typer, eg_number seed, bool high) {
  enum { WORD_BITS = 32 };
  eg_syms *syms = typer->syms;
  const eg_sym fits = eg_sym_or(syms, seed.exact, eg_number_fits(syms, seed, EG_U64, EG_NO_LEEWAY));
  if (!high) check(typer, seed, fits, "is a seed, but does not fit 64 bits");
  const eg_sym raise = eg_sym_constant(syms, INT64_C(1) << WORD_BITS);
  const eg_sym bits = high ? seed.whole : compute(syms, EG_F_WHOLE, EG_NUMBER_MULTIPLY, seed.whole, raise);
  return compute(syms, EG_F_WHOLE, EG_NUMBER_SHIFT_RIGHT, bits, eg_sym_constant(syms, WORD_BITS));
}

eg_number eg_dropout_factor(eg_typer *typer, eg_number p) {
  eg_syms *syms = typer->syms;
  const eg_sym one = real_constant(syms, 1);
  const eg_sym is_probability = eg_sym_and(syms, compare_reals(syms, EG_NUMBER_GREATER_EQUAL, p.real, EG_SYM_ZERO),
                                           compare_reals(syms, EG_NUMBER_LESS_EQUAL, p.real, one));
  check(typer, p, is_probability, "is dropout's p, which must be from 0 to 1");
  const eg_sym kept = compute(syms, EG_F_REAL, EG_NUMBER_SUBTRACT, one, p.real);
  return written_as(p.expr, real_number(compute(syms, EG_F_REAL, EG_NUMBER_DIVIDE, one, kept)));
}
