// eg_plan_check passes what a run computes, and finds a single element that is slightly off.
#include <math.h>

#include "runtime/convert.h"
#include "runtime/types.h"
#include "tensors.h"

enum { BATCHES = 2, M = 19, N = 48, K = 70, MOST_OUTPUTS = 3 };

static const char *const epilogues[] = {
    "gelu(accum + bias)",
    "where(accum > 0, floor(accum), sin(accum * bias)) + row_index() % 3 - col_index() // 5",
    "g, u = chunk(accum + bias, 2); return quantize(silu(g) * u, e4m3, block=16)",
    "softmax(accum / 8 + bias, -1)",
    "x = accum + bias; return logsumexp(x, dim=-1), argmax(x, dim=-1), min(x, dim=[0, 1])",
    "x = accum * bias; x * rsqrt(mean(x * x, dim=-1, keepdim=True) + 1e-6)",
    "permute(reshape(concat([accum[..., 1::2], -accum[..., 0::2]], -1) * bias, [2, -1, 4, 12]), [0, 2, 1, 3])",
    "cast(cast(accum * bias, i8) * 3 + 1, i32)",
    "x = cast(accum * bias, i64) * 3 + 5000000000; return x, sum(x, dim=-1), cast(x, u64)",
    "x = cast(bias, f64) + 1.7e9; return cast(accum * (x - max(x)), f32), cast(x / 3, f64)",
};

static void *random_array(eg_type type, int count) {
  void *array = calloc((size_t)count, sizeof(double));
  assert(array);
  for (int i = 0; i < count; i++) {
    const bool is_float = eg_type_is_float(type);
    eg_element_set(type, array, i, is_float ? (double)random_between(-999, 999) / 999 : (double)random_between(-3, 3));
  }
  return array;
}

static int64_t count_wrong(const eg_plan *plan, const eg_arguments *arguments) {
  eg_check_report report = {sizeof report};
  SUCCEEDS(eg_plan_check(plan, arguments, &report));
  assert(report.compared == report.elements && report.undecided == 0);
  assert((report.wrong > 0) == (report.first_wrong[0] != '\0'));
  return report.wrong;
}

// Spoils the largest element by a few units in its last place, or by a thousandth if it is f32.
static void test_spoiling(const eg_plan *plan, const eg_arguments *arguments, const eg_tensor *output) {
  int64_t count = 1, largest = 0;
  for (int axis = 0; axis < output->rank; axis++) count *= output->shape[axis];
  for (int64_t i = 0; i < count; i++) {
    if (fabs(eg_element_get(output->type, output->data, i)) > fabs(eg_element_get(output->type, output->data, largest)))
      largest = i;
  }
  const double right = eg_element_get(output->type, output->data, largest);
  const double factor = output->type == EG_F32 ? 0.999 : output->type == EG_BF16 ? 0.97 : 0.6;
  const double wrong[] = {right * factor, NAN};
  for (int i = 0; i < EG_COUNT(wrong); i++) {
    eg_element_set(output->type, output->data, largest, wrong[i]);
    assert(count_wrong(plan, arguments) == 1);
  }
  eg_element_set(output->type, output->data, largest, right);
}

static void test_epilogue(const char *epilogue, eg_type type) {
  eg_tensor inputs[] = {TENSOR("a", random_array(type, BATCHES * M * K), type, BATCHES, M, K),
                        TENSOR("b", random_array(type, K * N), type, K, N),
                        TENSOR("bias", random_array(EG_F32, N), EG_F32, N)};
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create(epilogue, QUERY(inputs), NULL, &plan));
  eg_tensor outputs[MOST_OUTPUTS];
  eg_output_info infos[MOST_OUTPUTS];
  const eg_arguments arguments = {sizeof arguments, inputs, EG_COUNT(inputs), outputs, eg_plan_output_count(plan)};
  for (int i = 0; i < arguments.output_count; i++) {
    infos[i].size = sizeof *infos;
    SUCCEEDS(eg_plan_output_info(plan, QUERY(inputs), i, &infos[i]));
    outputs[i] = (eg_tensor){sizeof(eg_tensor),
                             NULL,
                             random_array(infos[i].type, BATCHES * M * N),
                             infos[i].type,
                             .rank = infos[i].rank,
                             .shape = infos[i].shape};
  }
  size_t bytes = 0;
  SUCCEEDS(eg_plan_workspace_size(plan, &arguments, &bytes));
  void *workspace = malloc(bytes + 1);
  SUCCEEDS(eg_plan_run(plan, &arguments, workspace, bytes, NULL));
  assert(count_wrong(plan, &arguments) == 0);
  for (int i = 0; i < arguments.output_count; i++) test_spoiling(plan, &arguments, &outputs[i]);
  for (int i = 0; i < arguments.output_count; i++) free(outputs[i].data);
  for (int i = 0; i < EG_COUNT(inputs); i++) free(inputs[i].data);
  free(workspace);
  eg_plan_destroy(plan);
}

// The sum is 1 - 1, which rounding could leave on either side of zero.
static void test_undecided(void) {
  eg_tensor inputs[] = {TENSOR("a", ((float[]){1, 1}), EG_F32, 1, 2), TENSOR("b", ((float[]){1, -1}), EG_F32, 2, 1)};
  eg_tensor outputs[] = {TENSOR(NULL, &(float){5}, EG_F32, 1, 1)};
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create("1 / accum", QUERY(inputs), NULL, &plan));
  eg_check_report report = {sizeof report};
  SUCCEEDS(eg_plan_check(plan, CALL(inputs, outputs), &report));
  assert(report.undecided == 1 && report.wrong == 0);
  eg_plan_destroy(plan);
}

// Whether the check accepts exactly these elements for the only output, and no longer when any one of them changes.
static void test_known_result(const char *epilogue, eg_tensor *inputs, int input_count, eg_tensor output, int count) {
  const eg_arguments arguments = {sizeof arguments, inputs, input_count, &output, 1};
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create(epilogue, &arguments, NULL, &plan));
  assert(count_wrong(plan, &arguments) == 0);
  for (float *element = output.data; element < (float *)output.data + count; element++) {
    *element += 0.25F;
    assert(count_wrong(plan, &arguments) == 1);
    *element -= 0.25F;
  }
  eg_plan_destroy(plan);
}

// The last block along K has two elements, and the last along N has one.
static void test_scales(void) {
  enum { DEPTH = 34 };
  int8_t ones[DEPTH * 3];
  memset(ones, 1, sizeof ones);
  eg_tensor inputs[] = {TENSOR("a", ones, EG_I8, 2, DEPTH), TENSOR("b", ones, EG_I8, DEPTH, 3)};
  inputs[0].scale = &TENSOR(NULL, ((float[]){1, 10}), EG_F32, 2, 1);
  inputs[0].block[0] = 1;
  inputs[1].scale = &TENSOR(NULL, ((float[]){1, 2, 3, 4}), EG_F32, 2, 2);
  inputs[1].zero = &TENSOR(NULL, ((int8_t[]){0, 2}), EG_I8, 2, 1);
  inputs[1].block[0] = 32;
  inputs[1].block[1] = 2;
  test_known_result("accum", inputs, 2, TENSOR(NULL, ((float[]){26, 26, 56, 260, 260, 560}), EG_F32, 2, 3), 6);
}

// 257 lies halfway between two values of bf16.
static void test_weights_may_be_rounded(void) {
  const uint16_t one = 0x3f80;
  float found = 0;
  eg_tensor inputs[] = {TENSOR("a", &(uint16_t){one}, EG_BF16, 1, 1), TENSOR("b", &(int8_t){1}, EG_I8, 1, 1)};
  eg_tensor outputs[] = {TENSOR(NULL, &found, EG_F32, 1, 1)};
  inputs[1].scale = &TENSOR(NULL, &(float){257}, EG_F32, 1, 1);
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create("accum", CALL(inputs, outputs), NULL, &plan));
  for (int value = 255; value <= 257; value++) {
    found = (float)value;
    assert(count_wrong(plan, CALL(inputs, outputs)) == (value == 255));
  }
  eg_plan_destroy(plan);
}

// The second offset is out of order, which empties its group, and the last row or element of K is in none.
static void test_groups(void) {
  float a[] = {1, 2, 3, 4}, b[] = {10, 20, 30, 40};
  eg_tensor inputs[] = {TENSOR("a", a, EG_F32, 4, 1), TENSOR("b", b, EG_F32, 3, 1, 1),
                        TENSOR("offsets", ((int32_t[]){2, -1, 3}), EG_I32, 3),
                        TENSOR("c", ((float[]){1, 2, 3}), EG_F32, 3)};
  test_known_result("accum + per_group(c)", inputs, 4, TENSOR(NULL, ((float[]){11, 21, 93, 3}), EG_F32, 4, 1), 4);
  inputs[0] = TENSOR("a", a, EG_F32, 1, 4);
  inputs[1] = TENSOR("b", b, EG_F32, 4, 1);
  test_known_result("accum + per_group(c)", inputs, 4, TENSOR(NULL, ((float[]){51, 2, 93}), EG_F32, 3, 1, 1), 3);
}

// Past 2^53 a double cannot tell neighbours apart.
static void test_last_bits(void) {
  const char *epilogue =
      "x = ids * 6364136223846793005 + accum; return x ^ x >> 33, sum(x // 7, dim=0), argmax(ids + accum, dim=1)";
  int64_t ids[N], mixed[M * N], sums[N];
  int32_t positions[M];
  for (int i = 0; i < N; i++) ids[i] = (INT64_C(1) << 62) + i;
  eg_tensor inputs[] = {TENSOR("a", random_array(EG_I8, M * K), EG_I8, M, K),
                        TENSOR("b", random_array(EG_I8, K * N), EG_I8, K, N), TENSOR("ids", ids, EG_I64, N)};
  const eg_tensor outputs[] = {TENSOR(NULL, mixed, EG_I64, M, N), TENSOR(NULL, sums, EG_I64, N),
                               TENSOR(NULL, positions, EG_I32, M)};
  const eg_arguments arguments = {sizeof arguments, inputs, EG_COUNT(inputs), outputs, EG_COUNT(outputs)};
  eg_plan *plan = NULL;
  size_t bytes = 0;
  SUCCEEDS(eg_plan_create(epilogue, &arguments, NULL, &plan));
  SUCCEEDS(eg_plan_workspace_size(plan, &arguments, &bytes));
  void *workspace = malloc(bytes + 1);
  SUCCEEDS(eg_plan_run(plan, &arguments, workspace, bytes, NULL));
  assert(count_wrong(plan, &arguments) == 0);
  mixed[5] ^= 1, sums[7] ^= 1, positions[3] ^= 1;
  assert(count_wrong(plan, &arguments) == 3);
  eg_plan_destroy(plan);
  free(workspace), free(inputs[0].data), free(inputs[1].data);
}

int main(void) {
  test_last_bits();
  const eg_type types[] = {EG_F32, EG_BF16, EG_I8};
  for (int i = 0; i < EG_COUNT(epilogues); i++) {
    for (int t = 0; t < EG_COUNT(types); t++) {
      test_epilogue(epilogues[i], types[t]);
    }
  }
  test_undecided();
  test_scales();
  test_weights_may_be_rounded();
  test_groups();
  return 0;
}
