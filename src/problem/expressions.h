// Prints formulas of sizes as Python expressions that work on PyTorch's symbolic integers too, given its min and max.
#ifndef EG_PROBLEM_EXPRESSIONS_H
#define EG_PROBLEM_EXPRESSIONS_H

#include "base/scope.h"
#include "runtime/formula.h"

// Long expressions, which others refer to as t0, t1 and so on. Without them, nested slices would grow exponentially.
typedef struct eg_terms {
  eg_scope *scope;
  const char **texts;
  int count;
} eg_terms;

typedef const char *eg_size_printer(eg_scope *scope, const void *context, int argument, int axis);

// "inputs[1].shape[0]"; it needs no context.
eg_size_printer eg_print_input_size;

typedef struct eg_expression_printer eg_expression_printer;

// For a list of formulas, with `print_size` for the arguments' sizes in it.
eg_expression_printer *eg_expression_printer_new(eg_terms *terms, const eg_formula *formulas,
                                                 eg_size_printer *print_size, const void *context);

const char *eg_print_size(eg_expression_printer *self, eg_sym size);

// "True" if it is plain that the condition always holds.
const char *eg_print_condition(eg_expression_printer *self, eg_sym condition);

#endif
