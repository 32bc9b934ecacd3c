// Problems through the public header, in a process that can find neither NVRTC nor a driver.
#include "tensors.h"

enum { M = 3, N = 4, K = 64 };

#define ASSERT_TEXT(found, expected) assert(strcmp(found, expected) == 0)

static const eg_problem *parsed(const char *text) {
  const eg_problem *problem = NULL;
  SUCCEEDS(eg_problem_parse(text, &problem));
  return problem;
}

static void refused(const char *text, eg_status status, const char *words) {
  const eg_problem *problem = NULL;
  FAILS(eg_problem_parse(text, &problem), status, words);
  assert(!problem);
}

// ---- Declaring, and the text ----

static void test_version_1(void) {
  char stored[1024] = "";
  FILE *file = fopen(EG_SOURCE_DIR "/tests/fixtures/problem/everything.1", "r");
  assert(file && fread(stored, 1, sizeof stored - 1, file) > 0 && fclose(file) == 0);

  const eg_options options = {sizeof options,
                              "sm_90a",
                              EG_F16,
                              .fast_accum = 1,
                              .tf32 = 7,
                              .precise = 1,
                              .batch_invariant = 1,
                              .debug = 1,
                              .max_m = 4096,
                              .allow = "^sm90a.*(pairm|pairn)$",
                              .deny = "x{2}?",
                              .max_candidates = 3,
                              .tune = 1,
                              .stream = stored};
  const eg_operand_kind a = {sizeof a, .has_scale = 1, .block = {1, 128}};
  const eg_operand_kind b[] = {{sizeof *b, EG_U4, 1, 1, {128, 1}}, {sizeof *b, EG_U4, 1, 0, {0, 1}}};
  const char *tensors[] = {"bias"}, *scalars[] = {"alpha"};
  const char *epilogue = "y = alpha * accum; D = cast(y, \"bf16\") + bias # \xc3\xa9\\~%\nreturn D";
  const eg_declaration declaration = {sizeof declaration, epilogue, &options, &a, b, 2,
                                      .grouped = 1,       tensors,  scalars,  1,  1};
  const eg_problem *made = NULL, *read = parsed(stored);
  SUCCEEDS(eg_problem_create(&declaration, &made));
  ASSERT_TEXT(eg_problem_text(made), stored);
  ASSERT_TEXT(eg_problem_declaration(read)->epilogue, epilogue);
  ASSERT_TEXT(eg_problem_declaration(read)->options->deny, options.deny);

  const char *names[] = {"a", "b", "b[1]", "bias", "offsets", "a.scale", "b.scale", "b.zero", "b[1].scale", "alpha"};
  assert(eg_problem_input_count(read) == EG_COUNT(names) && !eg_problem_input_name(read, EG_COUNT(names)));
  for (int i = 0; i < EG_COUNT(names); i++) ASSERT_TEXT(eg_problem_input_name(read, i), names[i]);
  assert(eg_problem_output_count(read) == 1);
  ASSERT_TEXT(eg_problem_output_name(read, 0), "D");
  eg_problem_destroy(made);
  eg_problem_destroy(read);

  for (size_t length = strlen(stored); length-- > 0;) {
    stored[length] = '\0';
    refused(stored, EG_INVALID, "problem's text");
  }
}

#define PLAIN "epigemm problem 1;a=plain;b=plain;"

static void test_refusals(void) {
  refused(NULL, EG_INVALID, "NULL");
  refused("accum", EG_INVALID, "not a problem's text");
  refused("epigemm problem 2;anything", EG_UNSUPPORTED, "version 2");
  refused(PLAIN "colour=red;epilogue=accum;", EG_UNSUPPORTED, "'colour'");
  refused(PLAIN "tf32=yes;epilogue=accum;", EG_INVALID, "damaged");
  refused(PLAIN "epilogue=accum~00 + 1;", EG_INVALID, "damaged");
  refused(PLAIN "target=sm_1;epilogue=accum;", EG_INVALID, "no target 'sm_1'");
  refused(PLAIN "epilogue=accum + x;", EG_INVALID, "'x' is missing");
  refused(PLAIN "tensor=x;epilogue=accum;", EG_INVALID, "no input named 'x'");
  refused(PLAIN "tensor=x;scalar=x;epilogue=accum + x;", EG_INVALID, "twice");
  refused(PLAIN "tensor=offsets;epilogue=accum;", EG_INVALID, "grouped");
  refused(PLAIN "b=i4;epilogue=accum;", EG_INVALID, "share one");
  refused("epigemm problem 1;a=i4;b=plain;epilogue=accum;", EG_INVALID, "only b");
  refused("epigemm problem 1;a=plain;b=zero;epilogue=accum;", EG_INVALID, "no scale");
  const eg_problem *problem = NULL;
  FAILS(eg_problem_create(&(eg_declaration){sizeof(eg_declaration), .b_count = 9}, &problem), EG_UNSUPPORTED,
        "9 parts");
  FAILS(eg_problem_create(&(eg_declaration){sizeof(eg_declaration), .tensor_count = 1}, &problem), EG_INVALID, "NULL");
  FAILS(eg_problem_create(NULL, &problem), EG_INVALID, "NULL");
  FAILS(eg_problem_parse(PLAIN "epilogue=accum;", NULL), EG_INVALID, "NULL");
}

// ---- From a flat list to a result ----

static void test_a_flat_list_runs(void) {
  int8_t a[M][K];
  uint8_t packed[N][K / 2];
  float scales[K / 32][N], zero = 8, bias[N], d[M][N];
  double alpha = 0.5;
  for (int i = 0; i < M * K; i++) a[i / K][i % K] = (int8_t)random_between(-9, 9);
  for (int i = 0; i < N * K / 2; i++) packed[i % N][i / N] = (uint8_t)random_between(0, 255);
  for (int j = 0; j < N; j++) bias[j] = scales[0][j] = (float)j + 1, scales[1][j] = 2;

  const eg_problem *problem =
      parsed("epigemm problem 1;a=plain;b=u4 scale 32 1 zero;tensor=bias;scalar=alpha;epilogue=alpha * accum + bias;");
  eg_tensor flat[] = {TENSOR(NULL, a, EG_I8, M, K),  TENSOR(NULL, packed, EG_U8, N, K / 2),
                      TENSOR(NULL, bias, EG_F32, N), TENSOR(NULL, scales, EG_F32, K / 32, N),
                      SCALAR(NULL, &zero, EG_F32),   SCALAR(NULL, &alpha, EG_F64)};
  eg_arrangement call = {.size = sizeof call};
  FAILS(eg_problem_arrange(problem, flat, 5, &call), EG_INVALID, "has 6");
  SUCCEEDS(eg_problem_arrange(problem, flat, EG_COUNT(flat), &call));
  const eg_tensor output = TENSOR("D", d, EG_F32, M, N);
  call.arguments.outputs = &output;
  call.arguments.output_count = 1;

  const eg_problem *inferred = NULL;
  SUCCEEDS(eg_problem_infer("alpha * accum + bias", &call.arguments, NULL, &inferred));
  ASSERT_TEXT(eg_problem_text(inferred), eg_problem_text(problem));
  eg_plan *plan = NULL;
  SUCCEEDS(eg_problem_plan(inferred, &call.arguments, NULL, &plan));
  eg_problem_destroy(inferred);

  size_t bytes = 0;
  SUCCEEDS(eg_plan_workspace_size(plan, &call.arguments, &bytes));
  void *workspace = malloc(bytes);
  SUCCEEDS(eg_plan_run(plan, &call.arguments, workspace, bytes, NULL));
  for (int i = 0; i < M * N; i++) {
    const int row = i / N, col = i % N;
    double sum = 0;
    for (int k = 0; k < K; k++)
      sum += (double)(a[row][k] * ((packed[col][k / 2] >> k % 2 * 4 & 15) - 8)) * scales[k / 32][col];
    assert(d[row][col] == alpha * sum + bias[col]);
  }
  eg_estimate *estimate = NULL;
  SUCCEEDS(eg_problem_estimate(problem, &call.arguments, NULL, &estimate));
  const char *kernel = NULL;
  SUCCEEDS(eg_plan_describe(plan, EG_DESCRIBE_KERNEL, &kernel));
  ASSERT_TEXT(estimate->candidates[0]->name, kernel);
  assert(estimate->workspace_bytes == bytes && estimate->launches == eg_plan_launches(plan));
  eg_estimate_destroy(estimate);
  eg_plan_destroy(plan);
  free(workspace);

  call.tensors[1].block[0] = 64;
  FAILS(eg_problem_plan(problem, &call.arguments, NULL, &plan), EG_INVALID, "declares it as 'u4 scale 32 1 zero'");
  flat[1].shape = SIZES(N, K);
  FAILS(eg_problem_arrange(problem, flat, EG_COUNT(flat), &call), EG_INVALID, "ceil(K / 2)");
  eg_problem_destroy(problem);
}

// ---- Questions ----

static eg_tensor on_gpu(eg_tensor tensor) {
  tensor.device = EG_CUDA;
  return tensor;
}

static void test_questions_about_an_absent_gpu(void) {
  eg_tensor inputs[] = {on_gpu(TENSOR("a", NULL, EG_BF16, 512, 1024)), on_gpu(TENSOR("b", NULL, EG_BF16, 1024, 4096))};
  const eg_problem *problem = parsed(PLAIN "deny=_gang;max_candidates=5;epilogue=softmax(accum, -1)[1:];");
  eg_shapes *shapes = NULL;
  eg_estimate *hopper = NULL, *ampere = NULL;
  eg_derivative *derivative = NULL;
  eg_plan *plan = NULL;
  FAILS(eg_problem_plan(problem, QUERY(inputs), NULL, &plan), EG_UNAVAILABLE, "");
  FAILS(eg_problem_estimate(problem, QUERY(inputs), "sm_1", &hopper), EG_INVALID, "no target");
  FAILS(eg_problem_shapes(NULL, QUERY(inputs), &shapes), EG_INVALID, "NULL");
  SUCCEEDS(eg_problem_shapes(problem, QUERY(inputs), &shapes));
  SUCCEEDS(eg_problem_estimate(problem, QUERY(inputs), "sm_90a", &hopper));
  SUCCEEDS(eg_problem_estimate(problem, QUERY(inputs), "sm_80", &ampere));
  SUCCEEDS(eg_problem_derivative(problem, QUERY(inputs), (const char *[]){"accum"}, 1, 0, &derivative));
  eg_problem_destroy(problem);

  const eg_output_shape *output = shapes->outputs[0];
  assert(output->info.type == EG_BF16 && output->info.shape[0] == 511 && output->info.shape[1] == 4096);
  ASSERT_TEXT(output->info.name, "D");
  ASSERT_TEXT(output->formulas[1], "inputs[1].shape[1]");
  ASSERT_TEXT(shapes->conditions[0]->formula, "inputs[0].shape[1] == inputs[1].shape[0]");

  assert(hopper->launches == 2 && hopper->candidate_count == 5 && hopper->candidates[5]->dropped);
  assert(hopper->candidates[0]->microseconds < hopper->microseconds && hopper->microseconds < ampere->microseconds);
  ASSERT_TEXT(hopper->candidates[0]->family, "hopper");
  ASSERT_TEXT(ampere->candidates[0]->family, "mma");

  const eg_problem *backward = eg_problem_retain(derivative->backward_problem);
  ASSERT_TEXT(eg_problem_declaration(derivative->forward_problem)->epilogue, derivative->forward);
  assert(eg_problem_declaration(derivative->forward_problem)->options->max_candidates == 5);
  ASSERT_TEXT(eg_problem_input_name(backward, eg_problem_input_count(backward) - 1), derivative->gradients[0]);
  eg_derivative_destroy(derivative);
  assert(eg_problem_declaration(backward)->options->max_candidates == 0);
  eg_problem_destroy(backward);
  eg_shapes_destroy(shapes);
  eg_estimate_destroy(hopper);
  eg_estimate_destroy(ampere);
}

static void test_parts_of_b(void) {
  const eg_tensor scale = TENSOR(NULL, NULL, EG_F32, 2, 16);
  eg_tensor inputs[] = {TENSOR("b[1]", NULL, EG_I8, K, 16), TENSOR("a", NULL, EG_I8, M, K),
                        TENSOR("b", NULL, EG_I8, K, 8), TENSOR("bias", NULL, EG_I32, 24)};
  inputs[0].strides = SIZES(1, K);
  inputs[0].scale = &scale;
  inputs[0].block[0] = 32;
  inputs[0].block[1] = 1;
  const eg_problem *problem = NULL;
  SUCCEEDS(eg_problem_infer("accum + bias", QUERY(inputs), NULL, &problem));
  ASSERT_TEXT(eg_problem_text(problem), PLAIN "b=scale 32 1;tensor=bias;epilogue=accum + bias;");
  eg_shapes *shapes = NULL;
  SUCCEEDS(eg_problem_shapes(problem, QUERY(inputs), &shapes));
  assert(shapes->outputs[0]->info.type == EG_F32 && shapes->outputs[0]->info.shape[1] == 24);
  ASSERT_TEXT(shapes->outputs[0]->formulas[1], "(inputs[1].shape[1] + inputs[2].shape[1])");
  eg_shapes_destroy(shapes);

  eg_plan *plan = NULL;
  SUCCEEDS(eg_problem_plan(problem, QUERY(inputs), NULL, &plan));
  eg_plan_destroy(plan);
  inputs[0].shape = SIZES(K, 17);
  FAILS(eg_problem_shapes(problem, QUERY(inputs), &shapes), EG_INVALID, "b[1].scale is [2, 16]");
  inputs[0].shape = SIZES(K, 16);
  inputs[0].type = EG_U8;
  FAILS(eg_problem_shapes(problem, QUERY(inputs), &shapes), EG_INVALID, "share one type");
  inputs[0].type = EG_I8;
  inputs[2] = TENSOR("b", NULL, EG_I8, 2, K, 8);
  FAILS(eg_problem_shapes(problem, QUERY(inputs), &shapes), EG_INVALID, "differ only in N");
  inputs[0].name = "b[2]";
  FAILS(eg_problem_shapes(problem, QUERY(inputs), &shapes), EG_INVALID, "'b[1]' is missing");
  eg_problem_destroy(problem);
}

static void test_one_epilogue_goes_on_from_another(void) {
  const eg_problem *first = parsed("epigemm problem 1;a=plain;b=plain;tensor=t0;epilogue=relu(accum + t0), accum;");
  const eg_problem *second =
      parsed("epigemm problem 1;a=plain;b=plain;tensor=y;tensor=raw;scalar=s;epilogue=y * s - raw;");
  const eg_problem *both = NULL;
  SUCCEEDS(eg_problem_append(first, second, &both));

  float a[M] = {1, -2, 3}, b[N] = {1, 2, 3, 4}, bias[N] = {-2, 5, 0, 1}, d[M][N];
  double s = 3;
  const eg_tensor flat[] = {TENSOR(NULL, a, EG_F32, M, 1), TENSOR(NULL, b, EG_F32, 1, N), TENSOR(NULL, bias, EG_F32, N),
                            SCALAR(NULL, &s, EG_F64)};
  const eg_tensor output = TENSOR("D", d, EG_F32, M, N);
  eg_arrangement call = {.size = sizeof call};
  SUCCEEDS(eg_problem_arrange(both, flat, EG_COUNT(flat), &call));
  call.arguments.outputs = &output;
  call.arguments.output_count = 1;
  eg_plan *plan = NULL;
  SUCCEEDS(eg_problem_plan(both, &call.arguments, NULL, &plan));
  size_t bytes = 0;
  SUCCEEDS(eg_plan_workspace_size(plan, &call.arguments, &bytes));
  void *workspace = malloc(bytes);
  SUCCEEDS(eg_plan_run(plan, &call.arguments, workspace, bytes, NULL));
  for (int i = 0; i < M * N; i++) {
    const float product = a[i / N] * b[i % N], biased = product + bias[i % N];
    assert(d[i / N][i % N] == (biased > 0 ? biased : 0) * s - product);
  }
  free(workspace);
  eg_plan_destroy(plan);
  eg_problem_destroy(both);

  FAILS(eg_problem_append(first, first, &both), EG_INVALID, "has 2 outputs, but the second declares only 1");
  FAILS(eg_problem_append(first, NULL, &both), EG_INVALID, "NULL");
  eg_problem_destroy(first);
  eg_problem_destroy(second);
}

static void test_targets(void) {
  eg_target_info info = {.size = sizeof info};
  for (int i = 0; i < eg_target_count(); i++) {
    SUCCEEDS(eg_target_get_info(i, &info));
    ASSERT_TEXT(eg_target_for_capability(info.capability), info.name);
    assert(info.bytes_per_microsecond > 0 && info.processors > 0 && info.widest_tile > 0);
  }
  FAILS(eg_target_get_info(eg_target_count(), &info), EG_INVALID, "no target");
  assert(!eg_target_for_capability(75));
  ASSERT_TEXT(eg_target_for_capability(87), "sm_86");
  ASSERT_TEXT(eg_target_for_capability(121), "sm_120");
}

int main(void) {
  assert(setenv("EPIGEMM_NVRTC", "/nonexistent/libnvrtc.so", 1) == 0);
  assert(setenv("EPIGEMM_DRIVER", "/nonexistent/libcuda.so.1", 1) == 0);
  test_version_1();
  test_refusals();
  test_a_flat_list_runs();
  test_questions_about_an_absent_gpu();
  test_parts_of_b();
  test_one_epilogue_goes_on_from_another();
  test_targets();
  return 0;
}
