// What tuning's own tensors hold for scaled operands and groups.
#include <math.h>

#include "plan/tuning/scratch.h"
#include "runtime/convert.h"
#include "tensors.h"

enum { M = 12, K = 96, N = 8, GROUPS = 3 };

static void assert_between(const eg_tensor *table, double low, double high) {
  for (int i = 0; i < K / 32 * N; i++) {
    const double value = eg_element_get(table->type, table->data, i);
    assert(value >= low && value <= high);
  }
}

static void inspect(eg_scope *scope, void *plan) {
  eg_scratch scratch = {scope, NULL, plan};
  eg_scratch_allocate(&scratch, 0);
  const eg_tensor *b = &scratch.calls[0].inputs[1], *offsets = &scratch.calls[0].inputs[2];
  for (int exact = 0; exact < 2; exact++) {
    eg_scratch_fill(&scratch, exact);
    assert_between(b->scale, 1.0 / 16, 1.0 / 8);
    assert_between(b->zero, 8, 9);
    const int32_t *ends = offsets->data;
    const int share = (b->rank == 3 ? M : K) / GROUPS;
    assert(ends[0] == share && ends[-2] == 2 * share && ends[-4] == 3 * share);
  }
  int exponent = 0;
  for (int i = 0; i < N; i++) assert(frexp(eg_element_get(EG_F16, b->scale->data, i), &exponent) == 0.5);
}

static void test_groups_that_split(eg_tensor b) {
  const eg_tensor scale = TENSOR(NULL, NULL, EG_F16, K / 32, N), zero = TENSOR(NULL, NULL, EG_U8, K / 32, N);
  const int64_t strides[] = {(int64_t)K * N, 1, K};
  b.strides = strides + 3 - b.rank;
  b.scale = &scale;
  b.zero = &zero;
  b.block[0] = 32;
  b.block[1] = 1;
  eg_tensor inputs[] = {TENSOR("a", NULL, EG_F16, M, K), b, TENSOR("offsets", NULL, EG_I32, GROUPS)};
  inputs[2].strides = SIZES(-2);
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create(NULL, QUERY(inputs), NULL, &plan));
  eg_plan draft;
  SUCCEEDS(eg_redraft_plan(plan, &draft));
  SUCCEEDS(eg_scope_try(&draft.scope, inspect, &draft));
  eg_scope_free(&draft.scope);
  eg_plan_destroy(plan);
}

int main(void) {
  test_groups_that_split(TENSOR("b", NULL, EG_U4, GROUPS, K, N));
  test_groups_that_split(TENSOR("b", NULL, EG_U4, K, N));
  return 0;
}
