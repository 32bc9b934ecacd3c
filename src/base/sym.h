// Builds a plan's formulas. Each has the value it takes for the example arguments, so planning can decide by looking
// at examples; a decision that the result depends on is recorded as a guard.
#ifndef EG_BASE_SYM_H
#define EG_BASE_SYM_H

#include "base/scope.h"
#include "runtime/formula.h"

typedef struct eg_syms {
  eg_scope *scope;
  eg_call example;
  bool general;     // assume nothing: the result must serve any strides and alignment
  bool for_shapes;  // no kernel will be made, so N may vary, and limits that only an invalid call breaks need no guard
  eg_formula *formulas;
  int64_t *example_values;
  int count;
  eg_guard *guards;
  int guard_count;
  eg_guard *checks;  // on the values of host scalars, which only running reads
  int check_count;
  struct eg_sym_index *index;  // equal formulas are one formula
} eg_syms;

eg_syms *eg_syms_new(eg_scope *scope, eg_call example, bool general);

eg_sym eg_sym_constant(eg_syms *syms, int64_t value);

// EG_F_ADDRESS to EG_F_PROCESSORS; unused operands are 0.
eg_sym eg_sym_leaf(eg_syms *syms, eg_formula_op op, int argument, int axis);

// These fold constants and identities (x * 1, x * 0, x + 0, x == x).
eg_sym eg_sym_add(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_sub(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_mul(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_div(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_ceil_div(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_mod(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_min(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_max(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_equal(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_less(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_and(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_or(eg_syms *syms, eg_sym x, eg_sym y);
eg_sym eg_sym_not(eg_syms *syms, eg_sym x);
eg_sym eg_sym_select(eg_syms *syms, eg_sym condition, eg_sym x, eg_sym y);
eg_sym eg_sym_float_bits(eg_syms *syms, eg_sym x);

// EG_F_FLOAT_BITS to EG_F_REAL, which fold only constants.
eg_sym eg_sym_number(eg_syms *syms, eg_formula formula);

// The same with a constant on the right.
eg_sym eg_sym_times(eg_syms *syms, eg_sym x, int64_t factor);
eg_sym eg_sym_blocks(eg_syms *syms, eg_sym x, int64_t block);  // ceil(x / block)
eg_sym eg_sym_round_up(eg_syms *syms, eg_sym x, int64_t multiple);
eg_sym eg_sym_is(eg_syms *syms, eg_sym x, int64_t value);
eg_sym eg_sym_is_multiple(eg_syms *syms, eg_sym x, int64_t of);

int64_t eg_sym_example(const eg_syms *syms, eg_sym x);
bool eg_sym_is_constant(const eg_syms *syms, eg_sym x);

// The formula of a host scalar that x is computed from, or NULL.
const eg_formula *eg_sym_scalar_behind(const eg_syms *syms, eg_sym x);

// Makes a run fail with this message unless the condition holds. No other plan would serve it.
void eg_sym_check(eg_syms *syms, eg_sym condition, const char *message);

// For what the program's meaning rests on. If the condition holds in the example, guards it and returns true.
bool eg_sym_require(eg_syms *syms, eg_sym condition, const char *rule, ...) EG_PRINTF(3);

// The same for what only speed rests on; in a general plan nothing but a constant holds.
bool eg_sym_assume(eg_syms *syms, eg_sym condition, const char *rule, ...) EG_PRINTF(3);

// What eg_sym_assume would return, with no guard: for weighing choices before making one.
bool eg_sym_could_assume(const eg_syms *syms, eg_sym condition);

// For trying a choice: rewinding drops the guards made since the mark. Their formulas stay, unused.
typedef struct eg_guard_mark {
  int count;
} eg_guard_mark;
eg_guard_mark eg_mark_guards(const eg_syms *syms);
void eg_rewind_guards(eg_syms *syms, eg_guard_mark mark);

// Guards that x keeps its example value, and returns that constant.
eg_sym eg_sym_fix(eg_syms *syms, eg_sym x, const char *what);

#endif
