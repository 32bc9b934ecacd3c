// Scales, zero points and offsets through the public functions: what a plan serves, refuses, and keeps outputs off.
#include <stddef.h>

#include "tensors.h"

enum { M = 6, K = 64, N = 8, GROUPS = 2, BLOCK = 32 };

static int8_t a[M * K], b[GROUPS * K * N], zero = 1;
static float scales[K / BLOCK * N], d[M * N];
static int32_t ends[GROUPS] = {2, M};

typedef struct call {
  eg_tensor scale, zero, inputs[3], output;
  eg_arguments arguments;
} call;

static call *fresh_call(void) {
  static const int64_t a_shape[] = {M, K}, b_shape[] = {GROUPS, K, N}, scale_shape[] = {K / BLOCK, N};
  static const int64_t d_shape[] = {M, N};
  static call self;
  self = (call){
      .scale = {sizeof(eg_tensor), NULL, scales, EG_F32, .rank = 2, .shape = scale_shape},
      .zero = SCALAR(NULL, &zero, EG_I8),
      .inputs = {{sizeof(eg_tensor), "a", a, EG_I8, .rank = 2, .shape = a_shape},
                 {sizeof(eg_tensor), "b", b, EG_I8, .rank = 3, .shape = b_shape, .scale = &self.scale,
                  .zero = &self.zero, .block = {BLOCK, 1}},
                 {sizeof(eg_tensor), "offsets", ends, EG_I32, .rank = 1, .shape = b_shape}},
      .output = {sizeof(eg_tensor), NULL, d, EG_F32, .rank = 2, .shape = d_shape},
      .arguments = {sizeof(eg_arguments), self.inputs, 3, &self.output, 1},
  };
  return &self;
}

static eg_status run(const eg_plan *plan, const call *self) {
  size_t bytes = 0;
  (void)eg_plan_workspace_size(plan, &self->arguments, &bytes);
  void *workspace = malloc(bytes + 1);
  const eg_status status = eg_plan_run(plan, &self->arguments, workspace, bytes, NULL);
  free(workspace);
  return status;
}

// Makes one change to a fresh call, which is named `c`.
#define REFUSES(change, status, words)  \
  do {                                  \
    call *c = fresh_call();             \
    change;                             \
    FAILS(run(plan, c), status, words); \
  } while (0)

static void assert_product(void) {
  for (int i = 0; i < M * N; i++) {
    const int row = i / N, column = i % N, group = row >= ends[0];
    float sum = 0;
    for (int k = 0; k < K; k++) {
      sum += (float)(a[row * K + k] * (b[(group * K + k) * N + column] - zero)) * scales[k / BLOCK * N + column];
    }
    assert(d[i] == sum);
  }
}

static void test_running_and_checking(const eg_plan *plan) {
  call *c = fresh_call();
  SUCCEEDS(run(plan, c));
  assert_product();

  const eg_tensor first = c->inputs[0];
  c->inputs[0] = c->inputs[2];
  c->inputs[2] = first;
  c->scale.size = offsetof(eg_tensor, scale);  // from a header that ends before these members
  c->scale.block[0] = -1;
  ends[0] = 5;
  SUCCEEDS(run(plan, c));
  assert_product();

  eg_check_report report = {sizeof report};
  SUCCEEDS(eg_plan_check(plan, &c->arguments, &report));
  assert(report.compared == (int64_t)M * N && report.wrong == 0);
  scales[0] *= 2;
  SUCCEEDS(eg_plan_check(plan, &c->arguments, &report));
  assert(report.wrong > 0 && report.wrong <= M);
}

static void test_other_metadata_need_another_plan(const eg_plan *plan) {
  REFUSES(c->inputs[1].zero = NULL, EG_REPLAN, "'b' has a zero point");
  REFUSES(c->inputs[1] = TENSOR("b", b, EG_I8, GROUPS, K, N), EG_REPLAN, "'b' has a scale");
  REFUSES(c->inputs[0].scale = &c->scale, EG_REPLAN, "'a' has no scale");
  REFUSES(c->inputs[1].block[1] = 2, EG_REPLAN, "the block of 'b' is [32, 1], not [32, 2]");
  REFUSES(c->scale.type = EG_F16, EG_REPLAN, "'b.scale' is f32, not f16");
  REFUSES(c->zero = c->scale, EG_REPLAN, "'b.zero' is i8, not f32");
  REFUSES(c->scale = TENSOR(NULL, scales, EG_F32, 1, K / BLOCK, N), EG_REPLAN, "'b.scale' has 2 axes, not 3");
  REFUSES(c->arguments.input_count = 2, EG_REPLAN, "that 'offsets' are passed");

  eg_tensor plain[] = {TENSOR("a", a, EG_I8, M, K), TENSOR("b", b, EG_I8, GROUPS, K, N)};
  eg_plan *other = NULL;
  SUCCEEDS(eg_plan_create(NULL, QUERY(plain), NULL, &other));
  call *c = fresh_call();
  FAILS(run(other, c), EG_REPLAN, "'b' has no scale");
  c->inputs[1] = plain[1];
  FAILS(run(other, c), EG_REPLAN, "no 'offsets' are passed");
  eg_plan_destroy(other);
}

static void test_bad_metadata(const eg_plan *plan) {
  REFUSES(c->inputs[1].scale = NULL, EG_INVALID, "'b' has a zero point but no scale");
  REFUSES(c->inputs[0].block[1] = BLOCK, EG_INVALID, "'a' has a block but no scale");
  REFUSES(c->inputs[1].block[0] = -1, EG_INVALID, "the block of 'b' is [-1, 1]");
  REFUSES(c->scale.scale = &c->scale, EG_INVALID, "'b.scale' has a scale, a zero point, a block or an index");
  REFUSES(c->output.scale = &c->scale, EG_INVALID, "only a and b may");
  REFUSES(c->scale.size = 0, EG_INVALID, "set it to sizeof(eg_tensor)");
  REFUSES(c->scale.data = NULL, EG_INVALID, "the data of 'b.scale' is NULL");
  REFUSES(c->zero.device = EG_CUDA, EG_INVALID, "'b.zero' is on GPU 0");
  REFUSES(c->inputs[2].name = "b.scale", EG_INVALID, "no input named 'b.scale'; it has none");
  REFUSES(c->inputs[0] = c->inputs[2], EG_INVALID, "'offsets' is passed twice");
  REFUSES(c->scale.data = d, EG_INVALID, "overlaps 'b.scale': give it its own memory");
  REFUSES(c->zero.data = d + 1, EG_INVALID, "overlaps 'b.zero'");
  REFUSES(c->inputs[2].data = d, EG_INVALID, "overlaps 'offsets'");

  call *twice = fresh_call();
  twice->inputs[0].name = "b";
  FAILS(eg_plan_create(NULL, &twice->arguments, NULL, &(eg_plan *){NULL}), EG_INVALID, "'b' is passed twice");
}

static void test_per_group_has_a_gradient_for_each_row(void) {
  call *c = fresh_call();
  const eg_tensor inputs[] = {c->inputs[0],
                              c->inputs[1],
                              c->inputs[2],
                              {sizeof(eg_tensor), "gain", scales, EG_F32, .rank = 1, .shape = c->inputs[2].shape}};
  const eg_arguments arguments = {sizeof arguments, inputs, EG_COUNT(inputs)};
  const char *text = "accum * per_group(gain)";
  eg_derivative *derivative = NULL;
  assert(eg_derivative_create(text, &arguments, NULL, (const char *[]){"gain"}, 1, 0, &derivative) == EG_OK);
  assert(!derivative->results[0]);
  assert(strcmp(derivative->row_results[0], eg_problem_output_name(derivative->backward_problem, 0)) == 0);
  eg_derivative_destroy(derivative);
  FAILS(eg_derivative_create(text, &arguments, NULL, (const char *[]){"b.scale"}, 1, 0, &derivative), EG_INVALID,
        "neither accum nor an input");
}

static void test_a_gathered_operand(const eg_plan *plain) {
  int64_t rows[M] = {5, 0, M, 5, -1, 2};
  const eg_tensor index = TENSOR(NULL, rows, EG_I64, M);
  call *c = fresh_call();
  c->inputs[0].index = &index;
  FAILS(run(plain, c), EG_REPLAN, "'a' has no index");
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create(NULL, &c->arguments, NULL, &plan));
  SUCCEEDS(run(plan, c));
  c->inputs[0].index_axis = 1;
  FAILS(run(plan, c), EG_REPLAN, "the index of 'a' picks its rows");
  c->inputs[0].index_axis = 2;
  FAILS(eg_problem_infer(NULL, &c->arguments, NULL, &(const eg_problem *){NULL}), EG_INVALID, "index_axis of 'a' is 2");
  FAILS(run(plan, fresh_call()), EG_REPLAN, "'a' has an index");
  eg_plan_destroy(plan);

  int8_t stored[M * K];
  memcpy(stored, a, sizeof a);
  for (int i = 0; i < M * K; i++) {
    const int64_t row = rows[i / K];
    a[i] = (int8_t)(row >= 0 && row < M ? stored[row * K + i % K] : 0);
  }
  assert_product();
  memcpy(a, stored, sizeof a);
}

int main(void) {
  for (int i = 0; i < EG_COUNT(a); i++) a[i] = (int8_t)random_between(-4, 4);
  for (int i = 0; i < EG_COUNT(b); i++) b[i] = (int8_t)random_between(-4, 4);
  for (int i = 0; i < EG_COUNT(scales); i++) scales[i] = (float)random_between(1, 4) / 4;
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create(NULL, &fresh_call()->arguments, NULL, &plan));
  test_other_metadata_need_another_plan(plan);
  test_bad_metadata(plan);
  test_per_group_has_a_gradient_for_each_row();
  test_running_and_checking(plan);
  test_a_gathered_operand(plan);
  eg_plan_destroy(plan);
  return 0;
}
