// The shape of what lowering makes: stages, parts, blocks, temporaries, guards and outputs in place. Nothing is run;
// tests/language/test_lowering.py checks the numbers.
#include "base/text.h"
#include "lower/lower.h"
#include "plan/planning.h"
#include "requests.h"
#include "tensors.h"

enum { M = 1000, N = 4096, K = 64, TILE = 128, WIDEST_TILE = 256 };

#define A(...) TENSOR("a", NULL, EG_BF16, __VA_ARGS__)
#define B(n) TENSOR("b", NULL, EG_BF16, K, n)
#define INPUT(name, ...) TENSOR(name, NULL, EG_F32, __VA_ARGS__)
#define LOWER(text, ...) lower(text, QUERY(((eg_tensor[]){__VA_ARGS__})))

static eg_scope *scope;
static eg_options options = {sizeof options, "cpu"};
static bool general;

typedef struct result {
  eg_syms *syms;
  eg_lowered lowered;
  int count;
  const eg_stage *first, *last;
  int64_t workspace;
} result;

static void choose_tiles(eg_backend *backend, eg_stage_list siblings) {
  (void)backend;
  for (int i = 0; i < siblings.count; i++) {
    eg_stage *stage = siblings.stages[i];
    assert(stage->product && stage->tile_rows == 0);
    stage->tile_rows = stage->tile_cols = TILE;
  }
}

static result lower(const char *text, const eg_arguments *arguments) {
  const eg_request request = request_of(scope, text, arguments, &options);
  const eg_build *build = eg_build_graph(scope, &request, request.examples, general);
  eg_backend backend = {WIDEST_TILE, .most_a_parts = 2, .most_b_parts = 4, .choose_tiles = choose_tiles};
  eg_workspace workspace = {build->syms};
  const eg_lowered lowered = eg_lower(build->graph, &options, &backend, &workspace);
  result r = {build->syms, lowered, lowered.stages.count, .workspace = eg_sym_example(build->syms, workspace.bytes)};
  printf("%.200s\n", text);
  for (int i = 0; i < r.count; i++) {
    r.last = lowered.stages.stages[i];
    if (i == 0) r.first = r.last;
    assert((r.last->reason != NULL) == (i > 0));
    printf("%.2000s\n", eg_stage_text(r.syms, r.last));
  }
  (void)fflush(stdout);
  return r;
}

static int64_t value(result r, eg_sym x) { return eg_sym_example(r.syms, x); }

static bool has_domain(result r, const eg_stage *stage, int64_t batches, int64_t rows, int64_t cols) {
  return value(r, stage->batches) == batches && value(r, stage->rows) == rows && value(r, stage->cols) == cols;
}

static int count_of(const eg_stage *stage, eg_instruction_kind kind) {
  int count = 0;
  for (int i = 0; i < stage->instruction_count; i++) count += stage->instructions[i].kind == kind;
  return count;
}

static bool has_guard(result r, const char *words) {
  for (int i = 0; i < r.syms->guard_count; i++) {
    if (strstr(r.syms->guards[i].rule, words)) return true;
  }
  return false;
}

static void test_outputs_share_one_stage(void) {
  const result r = LOWER("Z = accum + bias; return gelu(Z), Z, permute(Z, [1, 0])", A(M, K), B(N), INPUT("bias", N));
  assert(r.count == 1 && r.workspace == 0 && has_domain(r, r.first, 1, M, N));
  assert(r.first->instruction_count == 4 && r.first->store_count == 3);
  assert(r.first->product->a.k_stride == EG_SYM_ONE && r.first->product->b.outer.stride[0] == EG_SYM_ONE);
  assert(r.first->stores[0].access.col.stride[0] == EG_SYM_ONE);
  assert(r.first->stores[2].access.row.stride[0] == EG_SYM_ONE);
}

static void test_batches(void) {
  result r = LOWER("accum + bias", A(3, M, K), B(N), INPUT("bias", N));
  assert(has_domain(r, r.first, 1, 3L * M, N) && r.first->product->a.outer.rank == 1);
  r = LOWER("accum + shared", A(3, M, K), B(N), INPUT("shared", M, N));
  assert(has_domain(r, r.first, 3, M, N));
  r = LOWER("accum", A(3, M, K), TENSOR("b", NULL, EG_BF16, 3, K, N));
  assert(has_domain(r, r.first, 3, M, N));

  eg_tensor last_positions = A(8, 1, K);
  last_positions.strides = SIZES(100L * K, K, 1);
  r = LOWER("accum * scale", last_positions, B(N), INPUT("scale", 8, 1, 1));
  assert(has_domain(r, r.first, 1, 8, N) && r.first->product->a.outer.rank == 1);
  assert(value(r, r.first->product->a.outer.stride[0]) == 100L * K);
}

static void test_summed_batches_join_k(void) {
  eg_tensor a = A(8, M, K);
  const eg_tensor b = TENSOR("b", NULL, EG_BF16, 8, K, N);
  result r = LOWER("sum(accum, dim=0)", a, b);
  assert(r.count == 2 && r.workspace == 8L * M * N * 4 && strstr(r.last->reason, "batch axes alone"));

  a.strides = SIZES((int64_t)K * M, 1, M);
  r = LOWER("relu(mean(accum, dim=0) + bias)", a, b, INPUT("bias", N));
  assert(r.count == 1 && r.workspace == 0 && has_domain(r, r.first, 1, M, N));
  assert(value(r, r.first->product->k) == 8L * K && has_guard(r, "continues their K"));
  r = LOWER("sum(accum, dim=0), max(accum, dim=0)", a, b);
  assert(value(r, r.first->product->k) == K && strstr(r.last->reason, "batch axes alone"));
}

static void test_a_general_plan_assumes_nothing(void) {
  general = true;
  const result r = LOWER("g, u = chunk(accum + bias, 2); g * u", A(3, M, K), B(N), INPUT("bias", N));
  general = false;
  assert(r.count == 1 && has_domain(r, r.first, 3, M, N / 2) && r.first->product->b.parts == 2);
  assert(!has_guard(r, "contiguous") && !has_guard(r, "gap") && r.first->product->a.k_stride != EG_SYM_ONE);
}

static void expect_parts(const char *text, int64_t cols, int parts, int64_t spacing) {
  const result r = LOWER(text, A(M, K), B(N));
  const eg_operand *b = &r.first->product->b;
  assert(r.count == 1 && r.workspace == 0 && has_domain(r, r.first, 1, M, cols));
  assert(b->parts == parts && value(r, b->part_stride) == spacing && count_of(r.first, EG_I_ACCUM) == parts);
}

static void test_parts(void) {
  expect_parts("g, u = chunk(accum, 2); silu(g) * u", N / 2, 2, N / 2);
  expect_parts("g, u = chunk(accum, 2); return silu(g) * u, accum", N / 2, 2, N / 2);
  expect_parts("return accum, silu(accum[:, 0::2]) * accum[:, 1::2]", N / 2, 2, 1);
  expect_parts("x, y = chunk(reshape(accum, [-1, 32, 128]), 2); reshape(concat([x - y, x + y], -1), [-1, 4096])", N / 2,
               2, 64);
  expect_parts("x = accum[:, 0::2]; y = accum[:, 1::2]; reshape(stack([x - y, x + y], -1), [-1, 4096])", N / 2, 2, 1);
  expect_parts("accum[:, 100:300]", 200, 1, 0);
  expect_parts("accum[:, ::-1]", N, 1, 0);

  result r = LOWER("sum(reshape(accum, [-1, 2, 2048, 2]), dim=[1, 3])", A(M, K), B(N));
  assert(r.count == 1 && r.workspace == 0 && has_domain(r, r.first, 1, M / 2, N / 2));
  assert(r.first->product->a.parts == 2 && r.first->product->b.parts == 2);
  r = LOWER("accum[0::2] - accum[1::2]", A(M, K), B(N));
  assert(r.count == 1 && r.first->product->a.parts == 2);

  // Slices that share no column need no temporary; those that do are read from one.
  r = LOWER("return accum[:, :3000], accum[:, 3000:]", A(M, K), B(N));
  assert(r.count == 2 && r.last->product && r.workspace == 0);
  r = LOWER("accum[:, 1:] - accum[:, :-1]", A(M, K), B(N));
  assert(r.count == 2 && !r.last->product && r.workspace == 4L * M * N);
}

static void expect_block(const char *text, int64_t n, int64_t cols, int length) {
  const result r = LOWER(text, A(M, K), B(n));
  assert(r.count == 1 && r.workspace == 0 && has_domain(r, r.first, 1, M, cols) && count_of(r.first, EG_I_REDUCE));
  for (int i = 0; i < r.first->instruction_count; i++) {
    const eg_instruction *in = &r.first->instructions[i];
    assert(in->kind != EG_I_REDUCE || (in->block.span == EG_ACROSS_COLS && in->block.length == length));
  }
}

static void test_reductions_that_fit_a_tile(void) {
  expect_block("softmax(accum, -1)", 250, 250, EG_WHOLE);
  expect_block("g, u = chunk(accum, 2); quantize(silu(g) * u, e4m3, block=128)", N, N / 2, 128);
  expect_block("g, u = chunk(accum, 2); quantize(silu(g) * u, e4m3, block=128)", 2736, 1368, 128);
  expect_block("q, s = quantize(accum, i8, block=128); return accum, q, s", 200, 200, 128);
  expect_block("x = reshape(accum, [-1, 32, 128]); x * rsqrt(mean(x * x, dim=-1, keepdim=True))", N, N, 128);
}

static void expect_partials(const char *text, int64_t n, int stages, int64_t most_values) {
  const result r = LOWER(text, A(M, K), B(n));
  assert(r.count == stages && r.first->product && !r.last->product);
  assert(r.workspace > 0 && r.workspace <= 4 * most_values + 1024);
}

static void test_partial_results(void) {
  const int64_t by_row = (int64_t)M * N / TILE, by_column = 8L * N;
  expect_partials("logsumexp(accum, dim=-1)", N, 2, 2 * by_row);
  expect_partials("return argmax(accum, dim=-1), max(accum, dim=-1)", N, 2, 2 * by_row);
  expect_partials("return accum, sqrt(mean(accum * accum, dim=-1)), min(accum, dim=-1)", N, 2, 2 * by_row);
  expect_partials("return accum, sum(accum, dim=0)", N, 2, by_column);
  expect_partials("return sum(accum, dim=-1), sum(accum, dim=0)", N, 3, by_row + by_column);
  expect_partials("g, u = chunk(accum, 2); return g * u, sum(accum, dim=-1)", N, 2, by_row);
  expect_partials("sum(reshape(accum, [-1, 4, 1024]), dim=-1)", N, 2, by_row);
  expect_partials("sum(reshape(accum, [-1, 250, 4096]), dim=1)", N, 2, by_column);
  expect_partials("q, s = quantize(accum, i8, block=128); return q, s, sum(accum, dim=-1)", 256, 2, 2L * M);
  expect_partials("sum(accum)", N, 2, by_row);
  expect_partials("sum(accum)", 8L * N, 3, 8 * by_row + TILE);
}

static void expect_one_follow_up(const char *text, int64_t bytes_per_element) {
  const result r = LOWER(text, A(M, K), B(N), INPUT("x", M, N));
  assert(r.count == 2 && r.workspace == bytes_per_element * M * N && r.first->store_count == 1);
  assert(!count_of(r.first, EG_I_REDUCE) && count_of(r.last, EG_I_LOAD) == 1 && count_of(r.last, EG_I_REDUCE));
}

static void test_wide_reductions_that_feed_arithmetic(void) {
  expect_one_follow_up("softmax(accum + x, -1)", 4);
  expect_one_follow_up("h = accum + x; d = h - mean(h, dim=-1, keepdim=True); d / sum(d * d, dim=-1, keepdim=True)", 4);
  expect_one_follow_up("g, u = chunk(accum + x, 2); quantize(g * u, e4m3)", 2);
  expect_one_follow_up("h = cast(accum + x, bf16); h / sum(h * h, dim=-1, keepdim=True)", 2);
  expect_one_follow_up("h = cast(accum + x, bf16); return h, h / sum(h * h, dim=-1, keepdim=True)", 0);
}

static void test_batch_invariance_keeps_long_rows_whole(void) {
  const char *text = "accum + sum(x, dim=-1, keepdim=True)";
  assert(LOWER(text, A(2, K), B(N), INPUT("x", 2, 1 << 20)).count == 3);
  options.batch_invariant = 1;
  assert(LOWER(text, A(2, K), B(N), INPUT("x", 2, 1 << 20)).count == 2);
  options.batch_invariant = 0;
}

static void test_empty_and_huge(void) {
  assert(LOWER("accum", A(M, K), B(0)).count == 0);
  result r = LOWER("max(accum, dim=-1)", A(M, K), B(0));
  assert(r.count == 1 && !r.first->product);
  r = LOWER("softmax(accum, -1)", A(1L << 22, K), B(1L << 17));
  assert(r.count == 2 && r.workspace == 1L << 41 && has_domain(r, r.last, 1, 1L << 22, 1L << 17));
}

static void test_outputs_in_place(void) {
  enum { SIDE = 512 };
  assert(LOWER("accum + C", A(SIDE, K), B(SIDE), INPUT("C", SIDE, SIDE)).lowered.in_place_count == 1);
  assert(LOWER("accum + permute(C, [1, 0])", A(SIDE, K), B(SIDE), INPUT("C", SIDE, SIDE)).lowered.in_place_count == 0);
  assert(LOWER("accum + C[:, ::-1]", A(SIDE, K), B(SIDE), INPUT("C", SIDE, SIDE)).lowered.in_place_count == 0);
  assert(LOWER("maximum(C, max(accum, dim=-1))", A(M, K), B(N), INPUT("C", M)).lowered.in_place_count == 1);

  // The second stage reads C after the first has written D, so a call with both in one place needs a copy.
  static float memory[3];
  const char *text = "D = accum + C; E = softmax(D, -1) * C; return D, E";
  eg_tensor inputs[] = {A(M, K), B(N), TENSOR("C", memory, EG_F32, M, N)};
  eg_tensor outputs[] = {TENSOR("D", memory + 1, EG_F32, M, N), TENSOR("E", memory + 2, EG_F32, M, N)};
  result r = lower(text, CALL(inputs, outputs));
  assert(r.count == 2 && r.lowered.in_place_count == 2 && has_guard(r, "D is not written in the place of C"));
  outputs[0].data = memory;
  r = lower(text, CALL(inputs, outputs));
  assert(r.count == 3 && !r.first->product && r.lowered.in_place_count == 2 && !has_guard(r, "in the place"));
}

// Each line doubles the paths to accum, and shifts half of them.
static void test_a_long_program(void) {
  eg_text text = {scope};
  eg_text_add(&text, "x = accum\n");
  for (int i = 0; i < 200; i++) eg_text_add(&text, "x = x[:, 1:] + x[:, :-1]\n");
  for (int i = 0; i < 2000; i++) eg_text_add(&text, "x = x * x - x\n");
  const result r = LOWER(eg_text_string(&text), A(M, K), B(N));
  assert(r.count > 1 && r.count < 16 && has_domain(r, r.last, 1, M, N - 200));
}

static void lower_nibbles(eg_scope *in, void *strides) {
  (void)in;
  eg_tensor b = TENSOR("b", NULL, EG_I4, K, N);
  b.strides = strides;
  const result r = LOWER("accum[:, 3:]", TENSOR("a", NULL, EG_I8, M, K), b);
  assert(value(r, r.first->product->b.address) == 3L * K / 2);
}

static void test_nibbles_are_packed_along_k(void) {
  SUCCEEDS(eg_scope_try(scope, lower_nibbles, SIZES(1, K)));
  FAILS(eg_scope_try(scope, lower_nibbles, SIZES(N, 1)), EG_INVALID, "stride along axis -2 must be 1, not 4096");
  FAILS(eg_scope_try(scope, lower_nibbles, SIZES(1, K + 1)), EG_INVALID, "stride along axis -1 must be even");
}

static void filter(eg_scope *in, void *given) {
  eg_candidate candidates[] = {{"big", 1, "too big"}, {"wide"}, {"tall"}, {"tall_split"}, {"tall_thin"}};
  assert(eg_filter_candidates(in, given, NULL, true, candidates, EG_COUNT(candidates)) == 3);
  assert(candidates[1].dropped && candidates[2].dropped && !candidates[3].dropped && candidates[4].dropped);
}

static void test_filtering_candidates(void) {
  SUCCEEDS(eg_scope_try(scope, filter, &(eg_options){.allow = "big|tall", .deny = "l$", .max_candidates = 1}));
  FAILS(eg_scope_try(scope, filter, &(eg_options){.allow = "big"}), EG_INVALID, "leave no kernel");
  FAILS(eg_scope_try(scope, filter, &(eg_options){.deny = "("}), EG_INVALID, "not a regular expression");
}

static void test_all(eg_scope *in, void *unused) {
  (void)unused;
  scope = in;
  test_outputs_share_one_stage();
  test_batches();
  test_summed_batches_join_k();
  test_a_general_plan_assumes_nothing();
  test_parts();
  test_reductions_that_fit_a_tile();
  test_partial_results();
  test_wide_reductions_that_feed_arithmetic();
  test_batch_invariance_keeps_long_rows_whole();
  test_empty_and_huge();
  test_outputs_in_place();
  test_a_long_program();
  test_nibbles_are_packed_along_k();
  test_filtering_candidates();
}

int main(void) {
  static eg_scope whole;
  SUCCEEDS(eg_scope_try(&whole, test_all, NULL));
  eg_scope_free(&whole);
  return 0;
}
