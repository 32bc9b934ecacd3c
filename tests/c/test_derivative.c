// eg_derivative_create: running its texts at another size, what it reports, and bad input.
#include <math.h>

#include "tensors.h"

enum { M = 5, N = 4, K = 3 };
static const char *const wanted[] = {"accum", "bias"};

static eg_status derive(const char *epilogue, const char *const *names, int count, uint64_t ignored,
                        eg_derivative **derivative) {
  eg_tensor examples[] = {TENSOR("a", NULL, EG_F32, 1, 2), TENSOR("b", NULL, EG_F32, 2, N),
                          TENSOR("bias", NULL, EG_F32, N)};
  return eg_derivative_create(epilogue, QUERY(examples), NULL, names, count, ignored, derivative);
}

static void run(const char *text, const eg_arguments *arguments) {
  eg_plan *plan = NULL;
  size_t bytes = 0;
  SUCCEEDS(eg_plan_create(text, arguments, NULL, &plan));
  SUCCEEDS(eg_plan_workspace_size(plan, arguments, &bytes));
  void *workspace = malloc(bytes + 1);
  SUCCEEDS(eg_plan_run(plan, arguments, workspace, bytes, NULL));
  eg_check_report report = {sizeof report};
  SUCCEEDS(eg_plan_check(plan, arguments, &report));
  assert(report.wrong == 0);
  free(workspace);
  eg_plan_destroy(plan);
}

static void test_an_example_of_one_row_serves_more(void) {
  float a[M * K], b[K * N], bias[N], seed[N], output[N], accum[M * N], of_accum[M * N], of_bias[N];
  for (int i = 0; i < M * K; i++) a[i] = (float)random_between(-9, 9) / 8;
  for (int i = 0; i < K * N; i++) b[i] = (float)random_between(-9, 9) / 8;
  for (int j = 0; j < N; j++) bias[j] = (float)j / 4, seed[j] = (float)j + 1;
  eg_derivative *derivative = NULL;
  SUCCEEDS(derive("mean(sin(accum + bias), dim=0)", wanted, 2, 0, &derivative));
  assert(derivative->output_count == 1 && derivative->forward_output_count == 2 && !derivative->saved[0]);
  assert(derivative->read_count == 1 && strcmp(derivative->reads[0], "bias") == 0);

  eg_tensor inputs[] = {TENSOR("a", a, EG_F32, M, K), TENSOR("b", b, EG_F32, K, N), TENSOR("bias", bias, EG_F32, N),
                        TENSOR(derivative->saved[1], accum, EG_F32, M, N),
                        TENSOR(derivative->gradients[0], seed, EG_F32, N)};
  eg_tensor outputs[] = {TENSOR("D", output, EG_F32, N), inputs[3]};
  run(derivative->forward, &(eg_arguments){sizeof(eg_arguments), inputs, 3, outputs, 2});
  eg_tensor results[] = {TENSOR(derivative->results[0], of_accum, EG_F32, M, N),
                         TENSOR(derivative->results[1], of_bias, EG_F32, N)};
  run(derivative->backward, CALL(inputs, results));

  for (int j = 0; j < N; j++) {
    double total = 0;
    for (int i = 0; i < M; i++) {
      double x = bias[j];
      for (int k = 0; k < K; k++) x += (double)a[i * K + k] * b[k * N + j];
      double expected = seed[j] * cos(x) / M;
      assert(fabs(of_accum[i * N + j] - expected) < 1e-5);
      total += expected;
    }
    assert(fabs(of_bias[j] - total) < 1e-5);
  }
  eg_derivative_destroy(derivative);
}

static void test_gradients_that_need_no_work(void) {
  static const char *const epilogue = "accum + 1, exp(bias), argmax(accum)";
  eg_derivative *derivative = NULL;
  SUCCEEDS(derive(epilogue, wanted, 2, 1 << 1, &derivative));
  assert(strcmp(derivative->forward, epilogue) == 0 && !derivative->backward);
  assert(strcmp(derivative->results[0], derivative->gradients[0]) == 0 && !derivative->results[1]);
  assert(derivative->gradients[1] && !derivative->gradients[2]);
  eg_derivative_destroy(derivative);
}

static void test_gradients_that_do_not_exist(void) {
  static const char *const epilogue = "q, s = quantize(accum, i8); return accum + bias, q * s, cast(accum, e4m3)";
  eg_derivative *derivative = NULL;
  FAILS(derive(epilogue, wanted, 2, 1 << 2, &derivative), EG_UNSUPPORTED, "would pass through quantize");
  FAILS(derive(epilogue, wanted, 2, 1 << 1, &derivative), EG_UNSUPPORTED, "a gradient in FP8 would underflow");
  SUCCEEDS(derive(epilogue, wanted, 2, 1 << 1 | 1 << 2, &derivative));
  assert(derivative->results[0] && derivative->results[1]);
  eg_derivative_destroy(derivative);
}

static void *failing_calloc(size_t count, size_t bytes) { return count * bytes > 1024 ? NULL : calloc(count, bytes); }

static void test_failures(void) {
  eg_derivative *derivative = NULL;
  FAILS(derive("accum + bias", (const char *[]){"a"}, 1, 0, &derivative), EG_INVALID, "neither accum nor an input");
  FAILS(derive("accum + bias", (const char *[]){"bias", "bias"}, 2, 0, &derivative), EG_INVALID, "twice");
  FAILS(derive("accum + bias", NULL, 1, 0, &derivative), EG_INVALID, "NULL");
  FAILS(derive("accum + bias", wanted, -1, 0, &derivative), EG_INVALID, "wanted_count");
  FAILS(derive("accum + bias", wanted, 2, 0, NULL), EG_INVALID, "NULL");
  FAILS(derive("_sum_to(accum, bias)", wanted, 2, 0, &derivative), EG_UNSUPPORTED, "derived epilogue");
  FAILS(derive("_sum_to(bias, accum)", wanted, 2, 0, &derivative), EG_INVALID, "does not fit");
  FAILS(derive("_unview(accum, bias[::2])", wanted, 2, 0, &derivative), EG_INVALID, "does not fit");
  FAILS(derive("_parts(bias, [bias, bias], 0)", wanted, 2, 0, &derivative), EG_INVALID, "does not fit");
  eg_scope_calloc = failing_calloc;
  FAILS(derive("accum + bias", wanted, 2, 0, &derivative), EG_NO_MEMORY, "out of memory");
  eg_scope_calloc = calloc;
  assert(!derivative);
}

int main(void) {
  test_an_example_of_one_row_serves_more();
  test_gradients_that_need_no_work();
  test_gradients_that_do_not_exist();
  test_failures();
  return 0;
}
