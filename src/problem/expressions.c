#include "problem/expressions.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

enum { LONGEST_EXPRESSION = 80 };

// Stands for the text of a formula that is about to be printed.
static const char needed[] = "";

struct eg_expression_printer {
  eg_terms *terms;
  const eg_formula *formulas;
  eg_size_printer *print_size;
  const void *context;
  const char **numbers;  // by formula; NULL until it is printed
  int count;
};

const char *eg_print_input_size(eg_scope *scope, const void *context, int argument, int axis) {
  (void)context;
  return eg_format(scope, "inputs[%d].shape[%d]", argument, axis);
}

eg_expression_printer *eg_expression_printer_new(eg_terms *terms, const eg_formula *formulas,
                                                 eg_size_printer *print_size, const void *context) {
  eg_expression_printer *self = EG_NEW(terms->scope, eg_expression_printer, 1);
  *self = (eg_expression_printer){.terms = terms, .formulas = formulas, .print_size = print_size, .context = context};
  return self;
}

static bool is_truth_value(const eg_formula *formula) { return formula->op >= EG_F_EQUAL && formula->op <= EG_F_OR; }
static bool has_operands(const eg_formula *formula) { return formula->op >= EG_F_ADD && formula->op <= EG_F_SELECT; }

// A negation is pushed down to the comparisons, because `not` would force a symbolic truth value.
static const char *print_truth(const eg_expression_printer *self, eg_sym condition, bool holds) {
  eg_scope *scope = self->terms->scope;
  const eg_formula *f = &self->formulas[condition];
  if (!is_truth_value(f)) return eg_format(scope, "%s %s 0", self->numbers[condition], holds ? "!=" : "==");
  if (f->op == EG_F_AND || f->op == EG_F_OR) {
    const char *x = print_truth(self, f->x, holds), *y = print_truth(self, f->y, holds);
    return eg_format(scope, "(%s) %s (%s)", x, (f->op == EG_F_AND) == holds ? "&" : "|", y);
  }
  if (f->op == EG_F_EQUAL && f->y == EG_SYM_ZERO) return print_truth(self, f->x, !holds);
  const char *x = self->numbers[f->x], *y = self->numbers[f->y];
  if (f->op == EG_F_LESS) return eg_format(scope, "%s %s %s", x, holds ? "<" : ">=", y);
  if (strcmp(x, y) == 0) return holds ? "True" : "False";
  return eg_format(scope, "%s %s %s", x, holds ? "==" : "!=", y);
}

// Sizes are never negative, so // truncates.
static const char *print_division(const eg_expression_printer *self, const eg_formula *f) {
  eg_scope *scope = self->terms->scope;
  const char *x = self->numbers[f->x], *y = self->numbers[f->y];
  const char *result = f->op == EG_F_CEIL_DIV ? eg_format(scope, "((%s + %s - 1) // %s)", x, y, y)
                                              : eg_format(scope, "(%s %s %s)", x, f->op == EG_F_MOD ? "%" : "//", y);
  const eg_formula *divisor = &self->formulas[f->y];
  const bool may_be_zero = divisor->op != EG_F_CONSTANT || divisor->constant == 0;
  return may_be_zero ? eg_format(scope, "(%s if %s else 0)", result, y) : result;
}

static const char *print_number(const eg_expression_printer *self, eg_sym position) {
  eg_scope *scope = self->terms->scope;
  const eg_formula *f = &self->formulas[position];
  if (f->op == EG_F_CONSTANT) return eg_format(scope, "%" PRId64, f->constant);
  if (f->op == EG_F_SHAPE) return self->print_size(scope, self->context, f->x, f->y);
  if (!has_operands(f)) eg_raise(scope, EG_INTERNAL, "an output's shape depends on more than the inputs' shapes");
  if (is_truth_value(f)) return eg_format(scope, "(1 if %s else 0)", print_truth(self, position, true));
  const char *x = self->numbers[f->x], *y = self->numbers[f->y];
  switch (f->op) {
    case EG_F_ADD: return eg_format(scope, "(%s + %s)", x, y);
    case EG_F_SUB: return eg_format(scope, "(%s - %s)", x, y);
    case EG_F_MUL: return eg_format(scope, "(%s * %s)", x, y);
    case EG_F_MIN: return eg_format(scope, "min(%s, %s)", x, y);
    case EG_F_MAX: return eg_format(scope, "max(%s, %s)", x, y);
    case EG_F_SELECT:
      return eg_format(scope, "(%s if %s else %s)", y, print_truth(self, f->x, true), self->numbers[f->z]);
    default: return print_division(self, f);
  }
}

// Making a truth value a number forces it, so that is never a term: only an expression that needs it evaluates it.
static void print_formula(eg_expression_printer *self, eg_sym position) {
  eg_terms *terms = self->terms;
  const char *text = print_number(self, position);
  if (strlen(text) > LONGEST_EXPRESSION && !is_truth_value(&self->formulas[position])) {
    *EG_PUSH(terms->scope, terms->texts, terms->count) = text;
    text = eg_format(terms->scope, "t%d", terms->count - 1);
  }
  self->numbers[position] = text;
}

// Marks what the size needs, and prints that from the leaves up: a chain of formulas may be too long to recurse along.
const char *eg_print_size(eg_expression_printer *self, eg_sym size) {
  while (self->count <= size) *EG_PUSH(self->terms->scope, self->numbers, self->count) = NULL;
  if (!self->numbers[size]) self->numbers[size] = needed;
  for (eg_sym position = size; position >= 0; position--) {
    const eg_formula *f = &self->formulas[position];
    if (self->numbers[position] != needed || !has_operands(f)) continue;
    const eg_sym operands[] = {f->x, f->y, f->op == EG_F_SELECT ? f->z : f->y};
    for (int i = 0; i < EG_COUNT(operands); i++) {
      if (!self->numbers[operands[i]]) self->numbers[operands[i]] = needed;
    }
  }
  for (eg_sym position = 0; position <= size; position++) {
    if (self->numbers[position] == needed) print_formula(self, position);
  }
  return self->numbers[size];
}

const char *eg_print_condition(eg_expression_printer *self, eg_sym condition) {
  eg_print_size(self, condition);
  return print_truth(self, condition, true);
}
