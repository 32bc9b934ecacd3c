// The interpreter on every instruction set, with each tensor and the workspace an allocation of exactly its size, so
// that the sanitizers see any step past an edge. The library's float64 checker judges the results.
#include "cpu/machine.h"
#include "cpu/pack.h"
#include "runtime/convert.h"
#include "tensors.h"

enum { K = 3, MOST_OUTPUTS = 4 };

static const char *const epilogues[] = {
    "gelu(accum + c) * v + col_index() - row_index(), cast(accum, e5m2), cast(c * 9, i8), accum > v",
    "x = accum + c * v; sum(x, dim=-1), max(x, dim=0), argmin(x, dim=-1), mean(x)",
    "softmax(accum + c * v, dim=-1)",
    "softmax(accum + c * v, dim=0)",
    "quantize(accum + c * v, e4m3, block=24)",
    "quantize(accum + c * v, i8, block=700)",
    "permute(accum + c, [1, 0]), sum(c * v, dim=0), concat([accum, c], -1)",
};

static eg_tensor allocate(const char *name, eg_type type, int rank, const int64_t *shape, const int64_t *strides) {
  int64_t count = 1;
  for (int i = 0; i < rank; i++) count *= shape[i];
  void *data = malloc((size_t)(count * eg_type_bits(type) / 8));
  assert(data);
  for (int64_t i = 0; i < count; i++) eg_element_set(type, data, i, (double)random_between(-64, 64) / 32);
  return (eg_tensor){sizeof(eg_tensor), name, data, type, EG_CPU, 0, rank, shape, strides};
}

static void run_and_check(const eg_plan *plan, const eg_arguments *call, const char *epilogue) {
  size_t bytes = 0;
  SUCCEEDS(eg_plan_workspace_size(plan, call, &bytes));
  void *workspace = malloc(bytes);
  assert(workspace);
  memset(workspace, 0xff, bytes);
  SUCCEEDS(eg_plan_run(plan, call, workspace, bytes, NULL));
  free(workspace);
  eg_check_report report = {sizeof report};
  SUCCEEDS(eg_plan_check(plan, call, &report));
  if (report.wrong) (void)fprintf(stderr, "%s: %s\n", epilogue, report.first_wrong);
  assert(report.wrong == 0 && report.compared == report.elements);
}

static void check(const char *kernel, const char *epilogue, int64_t rows, int64_t cols) {
  static const eg_type types[] = {EG_F32, EG_F16, EG_BF16, EG_E4M3, EG_F64};
  const int64_t *transposed = SIZES(1, rows);
  eg_tensor inputs[] = {
      allocate("a", EG_F32, 2, SIZES(rows, K), NULL),
      allocate("b", EG_F32, 2, SIZES(K, cols), NULL),
      allocate("c", types[random_between(0, EG_COUNT(types) - 1)], 2, SIZES(rows, cols),
               random_between(0, 1) ? transposed : NULL),
      allocate("v", EG_I64, 2, SIZES(rows, 1), NULL),
  };
  eg_plan *plan = NULL;
  const char *chosen = NULL;
  SUCCEEDS(eg_plan_create(epilogue, QUERY(inputs), &(eg_options){sizeof(eg_options), .allow = kernel}, &plan));
  SUCCEEDS(eg_plan_describe(plan, EG_DESCRIBE_KERNEL, &chosen));
  assert(strncmp(chosen, kernel, strlen(kernel)) == 0);

  eg_output_info infos[MOST_OUTPUTS];
  eg_tensor outputs[MOST_OUTPUTS];
  int count = eg_plan_output_count(plan);
  for (int i = 0; i < count; i++) {
    infos[i].size = sizeof infos[i];
    SUCCEEDS(eg_plan_output_info(plan, QUERY(inputs), i, &infos[i]));
    outputs[i] = allocate(NULL, infos[i].type, infos[i].rank, infos[i].shape, NULL);
  }
  run_and_check(plan, &(eg_arguments){sizeof(eg_arguments), inputs, EG_COUNT(inputs), outputs, count}, epilogue);
  for (int i = 0; i < count; i++) free(outputs[i].data);
  for (int i = 0; i < EG_COUNT(inputs); i++) free(inputs[i].data);
  eg_plan_destroy(plan);
}

static void check_kernel(const char *kernel) {
  static const int64_t sizes[][2] = {
      {1, 1}, {EG_CPU_CHUNK + 1, 3}, {EG_CPU_STRIP_ROWS + 1, 33}, {9, EG_CPU_WIDEST_TILE}, {2, 2 * EG_CPU_CHUNK + 1},
  };
  for (int i = 0; i < EG_COUNT(epilogues); i++)
    for (int j = 0; j < EG_COUNT(sizes); j++) check(kernel, epilogues[i], sizes[j][0], sizes[j][1]);
}

int main(void) {
  check_kernel("cpu_portable");
  if (eg_cpu_has(EG_HAS_AVX2)) check_kernel("cpu_avx2");
  if (eg_cpu_has(EG_HAS_AVX512)) check_kernel("cpu_avx512");
  return 0;
}
