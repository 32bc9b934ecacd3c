// Scopes, texts, formulas and guards.
#include "base/sym.h"
#include "base/text.h"
#include "tensors.h"

static eg_view example_view = {.address = 4096, .shape = {48, 100}, .strides = {104, 1}};

static eg_syms *new_syms(eg_scope *scope, bool general) {
  return eg_syms_new(scope, (eg_call){&example_view, EG_WORKSPACE_ALIGNMENT, 4}, general);
}

static int64_t value_for(const eg_syms *syms, eg_sym x, int64_t rows, int64_t cols) {
  const eg_view view = {.shape = {rows, cols}};
  int64_t *values = EG_NEW(syms->scope, int64_t, syms->count);
  assert(eg_evaluate(syms->formulas, 0, syms->count, &(eg_call){&view}, values));
  return values[x];
}

static void test_arithmetic(eg_scope *scope) {
  eg_syms *syms = new_syms(scope, false);
  const eg_sym x = eg_sym_leaf(syms, EG_F_SHAPE, 0, 0), y = eg_sym_leaf(syms, EG_F_SHAPE, 0, 1);
  const eg_sym quotient = eg_sym_div(syms, x, y), ceiling = eg_sym_ceil_div(syms, x, y), rest = eg_sym_mod(syms, x, y);
  const eg_sym distance = eg_sym_select(syms, eg_sym_less(syms, x, y), eg_sym_sub(syms, y, x), eg_sym_sub(syms, x, y));
  for (int64_t i = -9; i <= 9; i++) {
    for (int64_t j = -9; j <= 9; j++) {
      assert(value_for(syms, quotient, i, j) == (j ? i / j : 0));
      assert(value_for(syms, rest, i, j) == (j ? i % j : 0));
      assert(value_for(syms, ceiling, i, j) == (j ? (int64_t)__builtin_ceil((double)i / (double)j) : 0));
      assert(value_for(syms, distance, i, j) == llabs(i - j));
    }
  }
  assert(eg_sym_example(syms, eg_sym_round_up(syms, y, 64)) == 128);
  assert(eg_sym_example(syms, eg_sym_float_bits(syms, x)) == 0x42400000);
}

static void test_equal_formulas_are_one(eg_scope *scope) {
  eg_syms *syms = new_syms(scope, false);
  const eg_sym x = eg_sym_leaf(syms, EG_F_SHAPE, 0, 0), y = eg_sym_leaf(syms, EG_F_SHAPE, 0, 1);
  assert(eg_sym_mul(syms, x, y) == eg_sym_mul(syms, y, x));
  assert(eg_sym_times(syms, x, 1) == x && eg_sym_times(syms, x, 0) == EG_SYM_ZERO);
  assert(eg_sym_equal(syms, x, x) == EG_SYM_ONE);
  assert(eg_sym_times(syms, eg_sym_constant(syms, 6), 7) == eg_sym_constant(syms, 42));
  const eg_sym first = eg_sym_constant(syms, 1000);
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < 3000; i++) assert(eg_sym_constant(syms, 1000 + i) == first + i);
  }
}

static void test_guards(eg_scope *scope, bool general) {
  eg_syms *syms = new_syms(scope, general);
  const eg_sym pitch = eg_sym_leaf(syms, EG_F_STRIDE, 0, 0);
  assert(!eg_sym_assume(syms, eg_sym_is_multiple(syms, pitch, 16), "false in the example"));
  assert(eg_sym_assume(syms, eg_sym_is_multiple(syms, pitch, 8), "the pitch is a multiple of %d", 8) == !general);
  const eg_sym temporary = eg_sym_add(syms, eg_sym_leaf(syms, EG_F_WORKSPACE, 0, 0), eg_sym_round_up(syms, pitch, 256));
  assert(eg_sym_assume(syms, eg_sym_is_multiple(syms, temporary, 16), "always true"));
  assert(syms->guard_count == !general);
  for (int i = 0; i < 2; i++) assert(eg_sym_fix(syms, pitch, "the pitch") == eg_sym_constant(syms, 104));
  assert(syms->guard_count == 1 + !general);
  assert(strcmp(syms->guards[!general].rule, "the pitch is 104") == 0);

  const eg_guard_mark mark = eg_mark_guards(syms);
  const eg_sym is_long = eg_sym_less(syms, eg_sym_constant(syms, 100), pitch);
  assert(eg_sym_require(syms, is_long, "tried") && syms->guard_count == 2 + !general);
  eg_rewind_guards(syms, mark);
  assert(syms->guard_count == 1 + !general);
  assert(eg_sym_require(syms, is_long, "kept") && strcmp(syms->guards[1 + !general].rule, "kept") == 0);
}

static void overflow(eg_scope *scope, void *context) {
  (void)context;
  eg_syms *syms = new_syms(scope, false);
  eg_sym_times(syms, eg_sym_leaf(syms, EG_F_SHAPE, 0, 0), INT64_MAX / 4);
}

static void allocate_too_much(eg_scope *scope, void *context) {
  (void)context;
  eg_allocate(scope, SIZE_MAX / 2, 4);
}

static void test_growth(eg_scope *scope) {
  eg_text text = {scope};
  int *items = NULL, count = 0;
  for (int i = 0; i < 1000; i++) {
    eg_text_add(&text, "%03d", i);
    *EG_PUSH(scope, items, count) += i;
  }
  for (int i = 0; i < count; i++)
    assert(items[i] == i && strncmp(text.data + 3L * i, eg_format(scope, "%03d", i), 3) == 0);
  assert(strlen(eg_text_string(&text)) == 3000);
}

static void test_all(eg_scope *scope, void *context) {
  FAILS(eg_scope_try(scope, overflow, context), EG_INVALID, "overflows");
  FAILS(eg_scope_try(scope, allocate_too_much, context), EG_NO_MEMORY, "out of memory");
  test_arithmetic(scope);
  test_equal_formulas_are_one(scope);
  test_guards(scope, false);
  test_guards(scope, true);
  test_growth(scope);
}

int main(void) {
  eg_scope scope = {0};
  SUCCEEDS(eg_scope_try(&scope, test_all, NULL));
  eg_scope_free(&scope);
  return 0;
}
