// Literals. They are 64 bits wide; one narrows only when it meets a tensor.
#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "lang/parse/parser.h"

eg_expr *eg_float_literal(eg_parser *parser, int position, double value) {
  eg_expr *number = eg_expr_new(parser, EG_E_NUMBER, position, NULL, 0);
  number->type = EG_F64;
  number->real = value;
  return number;
}

eg_expr *eg_integer_literal(eg_parser *parser, int position, eg_type type, int64_t value) {
  eg_expr *number = eg_float_literal(parser, position, type == EG_U64 ? (double)(uint64_t)value : (double)value);
  number->type = type;
  number->whole = value;
  return number;
}

// The host program's locale may write a decimal comma.
static double read_double(eg_scope *scope, const char *text, char **end) {
  locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
  if (!plain) eg_raise(scope, EG_NO_MEMORY, "out of memory");
  locale_t previous = uselocale(plain);
  double value = strtod(text, end);
  uselocale(previous);
  freelocale(plain);
  return value;
}

static int base_of(const char *text) {
  if (text[0] != '0') return 10;
  switch (text[1] | 0x20) {
    case 'x': return 16;
    case 'o': return 8;
    case 'b': return 2;
    default: return 10;
  }
}

eg_expr *eg_parse_number(eg_parser *parser) {
  const eg_token *token = parser->token++;
  char *text = eg_token_text(parser, token);
  char *end = text;
  for (const char *c = text; *c; c++) {
    if (*c != '_') *end++ = *c;
  }
  *end = '\0';

  int base = base_of(text);
  const char *digits = base == 10 ? text : text + 2;
  errno = 0;
  const int64_t whole = (int64_t)strtoull(digits, &end, base);
  if (!*end && end != digits && errno == 0) {
    return eg_integer_literal(parser, token->position, whole < 0 ? EG_U64 : EG_I64, whole);
  }
  if (base == 10) {
    double real = read_double(parser->scope, text, &end);
    if (!*end) return eg_float_literal(parser, token->position, real);
  }
  eg_invalid_at(parser->source, token->position, "'%.60s' is not a number", eg_token_text(parser, token));
}

// Axes, sizes and indices must be known while parsing, so plain arithmetic is done here already. NULL for the rest,
// which host.c computes.
static eg_expr *fold(eg_parser *parser, eg_op op, int position, const eg_expr *x, const eg_expr *y) {
  const eg_number_op number_op = eg_number_op_of(op);
  const eg_type_rule rule = eg_operations[op].rule;
  if (!number_op || rule == EG_RULE_COMPARE) return NULL;
  if (x->type == EG_F64 || y->type == EG_F64 || rule == EG_RULE_FLOAT) {
    if (rule == EG_RULE_BITS) return NULL;
    return eg_float_literal(parser, position, eg_real_result(number_op, x->real, y->real));
  }
  if (op == EG_OP_NEGATE && x->type == EG_U64 && x->whole == INT64_MIN) {
    return eg_integer_literal(parser, position, EG_I64, INT64_MIN);
  }
  int64_t whole = 0;
  if (x->type != EG_I64 || y->type != EG_I64 || !eg_whole_result(number_op, x->whole, y->whole, &whole)) return NULL;
  return eg_integer_literal(parser, position, EG_I64, whole);
}

eg_expr *eg_expr_operation(eg_parser *parser, eg_op op, int position, eg_expr *const *operands) {
  int arity = eg_operations[op].arity;
  for (int i = 0; i < arity; i++) eg_need_tensor(parser, operands[i], position);
  const eg_expr *x = operands[0];
  const eg_expr *y = operands[arity - 1];
  eg_expr *folded = x->kind == EG_E_NUMBER && y->kind == EG_E_NUMBER ? fold(parser, op, position, x, y) : NULL;
  if (folded) return folded;
  eg_expr *expr = eg_expr_new(parser, EG_E_OPERATION, position, operands, arity);
  expr->op = op;
  return expr;
}
