#include "base/sym.h"

#include "base/text.h"

// An open-addressed table of positions, at most half full; 0 marks a free slot, so a position is stored plus one.
struct eg_sym_index {
  uint32_t size;
  eg_sym slots[];
};

static eg_sym *slot_for(const eg_syms *syms, eg_formula f) {
  const uint64_t parts[] = {f.op, (uint64_t)f.x, (uint64_t)f.y, (uint64_t)f.z, (uint64_t)f.constant};
  uint64_t hash = 0;
  for (int i = 0; i < EG_COUNT(parts); i++) hash = (hash ^ (hash >> 29) ^ parts[i]) * 0x9e3779b97f4a7c15U;
  for (uint32_t at = (uint32_t)(hash >> 32);; at++) {
    eg_sym *slot = &syms->index->slots[at & (syms->index->size - 1)];
    if (*slot == 0) return slot;
    const eg_formula *g = &syms->formulas[*slot - 1];
    if (g->op == f.op && g->x == f.x && g->y == f.y && g->z == f.z && g->constant == f.constant) return slot;
  }
}

static void rebuild_index(eg_syms *syms, uint32_t size) {
  syms->index = eg_allocate(syms->scope, 1, sizeof *syms->index + size * sizeof(eg_sym));
  syms->index->size = size;
  for (eg_sym x = 0; x < syms->count; x++) *slot_for(syms, syms->formulas[x]) = x + 1;
}

static void evaluate_example(eg_syms *syms, const eg_formula *formulas, int position, int64_t *values) {
  if (!eg_evaluate(formulas, position, position + 1, &syms->example, values)) {
    eg_raise(syms->scope, EG_INVALID, "the sizes are too large: a size or an offset overflows 64 bits");
  }
}

static eg_sym intern(eg_syms *syms, eg_formula formula) {
  if (2 * (uint32_t)syms->count >= syms->index->size) rebuild_index(syms, 2 * syms->index->size);
  eg_sym *slot = slot_for(syms, formula);
  if (*slot) return *slot - 1;
  syms->formulas = eg_grow(syms->scope, syms->formulas, syms->count, sizeof formula);
  syms->example_values = eg_grow(syms->scope, syms->example_values, syms->count, sizeof(int64_t));
  syms->formulas[syms->count] = formula;
  evaluate_example(syms, syms->formulas, syms->count, syms->example_values);
  *slot = ++syms->count;
  return *slot - 1;
}

eg_syms *eg_syms_new(eg_scope *scope, eg_call example, bool general) {
  eg_syms *syms = EG_NEW(scope, eg_syms, 1);
  *syms = (eg_syms){.scope = scope, .example = example, .general = general};
  rebuild_index(syms, 512);
  eg_sym_constant(syms, 0);
  eg_sym_constant(syms, 1);
  return syms;
}

eg_sym eg_sym_constant(eg_syms *syms, int64_t value) {
  return intern(syms, (eg_formula){.op = EG_F_CONSTANT, .constant = value});
}

eg_sym eg_sym_leaf(eg_syms *syms, eg_formula_op op, int argument, int axis) {
  return intern(syms, (eg_formula){.op = op, .x = argument, .y = axis});
}

int64_t eg_sym_example(const eg_syms *syms, eg_sym x) { return syms->example_values[x]; }
bool eg_sym_is_constant(const eg_syms *syms, eg_sym x) { return syms->formulas[x].op == EG_F_CONSTANT; }

// Host scalars meet only each other and constants, so any operand that varies leads to one.
const eg_formula *eg_sym_scalar_behind(const eg_syms *syms, eg_sym x) {
  const eg_formula *formula = &syms->formulas[x];
  while (formula->op > EG_F_PROCESSORS) {
    formula = &syms->formulas[eg_sym_is_constant(syms, formula->x) ? formula->y : formula->x];
  }
  return formula->op == EG_F_SCALAR ? formula : NULL;
}

// ---- Operations ----

eg_sym eg_sym_number(eg_syms *syms, eg_formula formula) {
  const eg_sym x = formula.x, y = formula.y;
  if (!eg_sym_is_constant(syms, x) || !eg_sym_is_constant(syms, y)) return intern(syms, formula);
  // Constants are folded by the evaluator that calls use, so that the two cannot disagree.
  const eg_formula folded[] = {{0}, {0}, {formula.op, 0, 1, formula.z}};
  int64_t values[] = {eg_sym_example(syms, x), eg_sym_example(syms, y), 0};
  evaluate_example(syms, folded, 2, values);
  return eg_sym_constant(syms, values[2]);
}

static eg_sym apply(eg_syms *syms, eg_formula_op op, eg_sym x, eg_sym y) {
  return eg_sym_number(syms, (eg_formula){op, x, y});
}

// Orders the operands, a constant last, so that both spellings are one formula.
static eg_sym commute(eg_syms *syms, eg_formula_op op, eg_sym x, eg_sym y) {
  const bool x_constant = eg_sym_is_constant(syms, x);
  const bool swap = x_constant == eg_sym_is_constant(syms, y) ? x > y : x_constant;
  return swap ? apply(syms, op, y, x) : apply(syms, op, x, y);
}

eg_sym eg_sym_add(eg_syms *syms, eg_sym x, eg_sym y) {
  if (x == EG_SYM_ZERO) return y;
  return y == EG_SYM_ZERO ? x : commute(syms, EG_F_ADD, x, y);
}

eg_sym eg_sym_sub(eg_syms *syms, eg_sym x, eg_sym y) {
  if (x == y) return EG_SYM_ZERO;
  return y == EG_SYM_ZERO ? x : apply(syms, EG_F_SUB, x, y);
}

eg_sym eg_sym_mul(eg_syms *syms, eg_sym x, eg_sym y) {
  if (x == EG_SYM_ZERO || y == EG_SYM_ZERO) return EG_SYM_ZERO;
  if (x == EG_SYM_ONE) return y;
  return y == EG_SYM_ONE ? x : commute(syms, EG_F_MUL, x, y);
}

static eg_sym quotient(eg_syms *syms, eg_formula_op op, eg_sym x, eg_sym y) {
  return x == EG_SYM_ZERO || y == EG_SYM_ONE ? x : apply(syms, op, x, y);
}

eg_sym eg_sym_div(eg_syms *syms, eg_sym x, eg_sym y) { return quotient(syms, EG_F_DIV, x, y); }
eg_sym eg_sym_ceil_div(eg_syms *syms, eg_sym x, eg_sym y) { return quotient(syms, EG_F_CEIL_DIV, x, y); }

eg_sym eg_sym_mod(eg_syms *syms, eg_sym x, eg_sym y) {
  return x == EG_SYM_ZERO || y == EG_SYM_ONE || x == y ? EG_SYM_ZERO : apply(syms, EG_F_MOD, x, y);
}

eg_sym eg_sym_min(eg_syms *syms, eg_sym x, eg_sym y) { return x == y ? x : commute(syms, EG_F_MIN, x, y); }
eg_sym eg_sym_max(eg_syms *syms, eg_sym x, eg_sym y) { return x == y ? x : commute(syms, EG_F_MAX, x, y); }
eg_sym eg_sym_equal(eg_syms *syms, eg_sym x, eg_sym y) { return x == y ? EG_SYM_ONE : commute(syms, EG_F_EQUAL, x, y); }
eg_sym eg_sym_less(eg_syms *syms, eg_sym x, eg_sym y) { return x == y ? EG_SYM_ZERO : apply(syms, EG_F_LESS, x, y); }

eg_sym eg_sym_and(eg_syms *syms, eg_sym x, eg_sym y) {
  if (x == EG_SYM_ZERO || y == EG_SYM_ONE || x == y) return x;
  return y == EG_SYM_ZERO || x == EG_SYM_ONE ? y : commute(syms, EG_F_AND, x, y);
}

eg_sym eg_sym_or(eg_syms *syms, eg_sym x, eg_sym y) {
  if (x == EG_SYM_ONE || y == EG_SYM_ZERO || x == y) return x;
  return y == EG_SYM_ONE || x == EG_SYM_ZERO ? y : commute(syms, EG_F_OR, x, y);
}

eg_sym eg_sym_not(eg_syms *syms, eg_sym x) { return eg_sym_equal(syms, x, EG_SYM_ZERO); }

eg_sym eg_sym_select(eg_syms *syms, eg_sym condition, eg_sym x, eg_sym y) {
  if (x == y || eg_sym_is_constant(syms, condition)) return eg_sym_example(syms, condition) ? x : y;
  return intern(syms, (eg_formula){EG_F_SELECT, condition, x, y});
}

eg_sym eg_sym_float_bits(eg_syms *syms, eg_sym x) { return apply(syms, EG_F_FLOAT_BITS, x, EG_SYM_ZERO); }

eg_sym eg_sym_times(eg_syms *syms, eg_sym x, int64_t factor) {
  return eg_sym_mul(syms, x, eg_sym_constant(syms, factor));
}

eg_sym eg_sym_blocks(eg_syms *syms, eg_sym x, int64_t block) {
  return eg_sym_ceil_div(syms, x, eg_sym_constant(syms, block));
}

eg_sym eg_sym_round_up(eg_syms *syms, eg_sym x, int64_t multiple) {
  return eg_sym_times(syms, eg_sym_blocks(syms, x, multiple), multiple);
}

eg_sym eg_sym_is(eg_syms *syms, eg_sym x, int64_t value) { return eg_sym_equal(syms, x, eg_sym_constant(syms, value)); }

// Whether x is a multiple in every call, as addresses in the workspace are: a general plan may rely on that too.
static bool is_always_multiple(const eg_syms *syms, eg_sym x, int64_t of, int depth) {
  const eg_formula *f = &syms->formulas[x];
  if (f->op == EG_F_CONSTANT) return f->constant % of == 0;
  if (f->op == EG_F_WORKSPACE) return EG_WORKSPACE_ALIGNMENT % of == 0;
  if (depth == 0 || (f->op != EG_F_MUL && f->op != EG_F_ADD && f->op != EG_F_SUB)) return false;
  const bool right = is_always_multiple(syms, f->y, of, depth - 1);
  // One factor that is a multiple settles a product, and one term that is not settles a sum.
  if (right == (f->op == EG_F_MUL)) return right;
  return is_always_multiple(syms, f->x, of, depth - 1);
}

eg_sym eg_sym_is_multiple(eg_syms *syms, eg_sym x, int64_t of) {
  enum { SEARCH_DEPTH = 16 };
  if (of > 0 && is_always_multiple(syms, x, of, SEARCH_DEPTH)) return EG_SYM_ONE;
  return eg_sym_not(syms, eg_sym_mod(syms, x, eg_sym_constant(syms, of)));
}

// ---- Guards ----

__attribute__((format(printf, 3, 0))) static void guard(eg_syms *syms, eg_sym condition, const char *rule,
                                                        va_list arguments) {
  if (eg_sym_is_constant(syms, condition)) return;
  for (int i = 0; i < syms->guard_count; i++) {
    if (syms->guards[i].holds == condition) return;
  }
  eg_text text = {syms->scope};
  eg_text_add_list(&text, rule, arguments);
  *EG_PUSH(syms->scope, syms->guards, syms->guard_count) = (eg_guard){condition, text.data};
}

bool eg_sym_require(eg_syms *syms, eg_sym condition, const char *rule, ...) {
  if (!eg_sym_example(syms, condition)) return false;
  va_list arguments;
  va_start(arguments, rule);
  guard(syms, condition, rule, arguments);
  va_end(arguments);
  return true;
}

void eg_sym_check(eg_syms *syms, eg_sym condition, const char *message) {
  if (condition != EG_SYM_ONE) *EG_PUSH(syms->scope, syms->checks, syms->check_count) = (eg_guard){condition, message};
}

bool eg_sym_could_assume(const eg_syms *syms, eg_sym condition) {
  return eg_sym_example(syms, condition) && (!syms->general || eg_sym_is_constant(syms, condition));
}

bool eg_sym_assume(eg_syms *syms, eg_sym condition, const char *rule, ...) {
  if (!eg_sym_could_assume(syms, condition)) return false;
  va_list arguments;
  va_start(arguments, rule);
  guard(syms, condition, rule, arguments);
  va_end(arguments);
  return true;
}

eg_guard_mark eg_mark_guards(const eg_syms *syms) { return (eg_guard_mark){syms->guard_count}; }
void eg_rewind_guards(eg_syms *syms, eg_guard_mark mark) { syms->guard_count = mark.count; }

eg_sym eg_sym_fix(eg_syms *syms, eg_sym x, const char *what) {
  const int64_t value = eg_sym_example(syms, x);
  eg_sym_require(syms, eg_sym_is(syms, x, value), "%s is %lld", what, (long long)value);
  return eg_sym_constant(syms, value);
}
