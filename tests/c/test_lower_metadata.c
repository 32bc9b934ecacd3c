// Scaled operands and grouped products from arguments to stages: what is refused, what is guarded, and the maps that
// back ends get. Nothing is run.
#include "lower/lower.h"
#include "plan/planning.h"
#include "requests.h"
#include "tensors.h"

enum { M = 300, N = 512, K = 320, G = 3, BLOCKS = 3 };

#define A(type, ...) TENSOR("a", NULL, type, __VA_ARGS__)
#define B(type, ...) TENSOR("b", NULL, type, __VA_ARGS__)
#define INPUT(name, ...) TENSOR(name, NULL, EG_F32, __VA_ARGS__)
#define TABLE(...) (&TENSOR(NULL, NULL, EG_F32, __VA_ARGS__))
#define OFFSETS(count) TENSOR("offsets", NULL, EG_I32, count)
#define EXPERTS A(EG_BF16, M, K), B(EG_BF16, G, K, N), OFFSETS(G)
#define ALONG_K A(EG_BF16, M, K), B(EG_BF16, K, N), OFFSETS(G)
#define ARGUMENTS(...) QUERY(((eg_tensor[]){__VA_ARGS__}))
#define LOWER(text, ...) lower(text, ARGUMENTS(__VA_ARGS__))
#define REFUSES(status, words, text, ...) FAILS(try_lowering(text, ARGUMENTS(__VA_ARGS__)), status, words)

static eg_scope *scope;
static const eg_options options = {sizeof options, "cpu"};
static bool general;

typedef struct result {
  const char *text;
  const eg_arguments *arguments;
  const eg_request *request;
  const eg_graph *graph;
  eg_lowered lowered;
  int count;
  const eg_stage *first;
  const eg_product *product;  // of the first stage
} result;

static eg_tensor scaled(eg_tensor operand, const eg_tensor *scale, const eg_tensor *zero, int64_t rows, int64_t cols) {
  operand.scale = scale;
  operand.zero = zero;
  operand.block[0] = rows;
  operand.block[1] = cols;
  return operand;
}

static eg_tensor strided(eg_tensor tensor, const int64_t *strides) {
  tensor.strides = strides;
  return tensor;
}

static void choose_tiles(eg_backend *backend, eg_stage_list siblings) {
  for (int i = 0; i < siblings.count; i++) {
    siblings.stages[i]->tile_rows = siblings.stages[i]->tile_cols = backend->widest_tile / 2;
  }
}

static void fill_result(eg_scope *in, void *context) {
  result *r = context;
  eg_request *request = EG_NEW(in, eg_request, 1);
  *request = request_of(in, r->text, r->arguments, &options);
  r->request = request;
  r->graph = eg_build_graph(in, request, request->examples, general)->graph;
  eg_backend backend = {.widest_tile = 256, .most_a_parts = 2, .most_b_parts = 4, .choose_tiles = choose_tiles};
  r->lowered = eg_lower(r->graph, &options, &backend, &(eg_workspace){r->graph->syms});
  r->count = r->lowered.stages.count;
  r->first = r->lowered.stages.stages[0];
  r->product = r->first->product;
}

static eg_status try_lowering(const char *text, const eg_arguments *arguments) {
  return eg_scope_try(scope, fill_result, &(result){text, arguments});
}

static int64_t value(result r, eg_sym x) { return eg_sym_example(r.graph->syms, x); }
static bool is_constant(result r, eg_sym x, int64_t wanted) { return x == eg_sym_constant(r.graph->syms, wanted); }
static bool steps_by(result r, eg_map map, int64_t stride) {
  return map.rank == 1 && value(r, map.stride[0]) == stride;
}

static void check_rules_of_offsets(result r, const eg_stage *stage) {
  const eg_product *product = stage->product;
  if (product->offsets.grouping == EG_GROUPS_SPLIT_K) {
    assert(value(r, stage->batches) == G && product->a.batch.rank == 0 && product->b.batch.rank == 0);
  }
  if (product->offsets.grouping != EG_GROUPS_SPLIT_M) return;
  assert(stage->batches == EG_SYM_ONE && value(r, stage->rows) == M && product->a.parts == 1);
  assert(steps_by(r, product->a.outer, K));
  for (int i = 0; i < stage->instruction_count; i++) assert(stage->instructions[i].block.span != EG_ACROSS_ROWS);
}

static result lower(const char *text, const eg_arguments *arguments) {
  result r = {text, arguments};
  fill_result(scope, &r);
  printf("%s\n", text);
  for (int i = 0; i < r.count; i++) {
    const eg_stage *stage = r.lowered.stages.stages[i];
    printf("%s\n", eg_stage_text(r.graph->syms, stage));
    (void)fflush(stdout);
    if (stage->product) check_rules_of_offsets(r, stage);
  }
  return r;
}

// Whether the guards hold for other inputs. They say nothing of outputs in a general plan.
static bool serves(result r, const eg_arguments *arguments) {
  const eg_syms *syms = r.graph->syms;
  eg_binding *binding = EG_NEW(scope, eg_binding, 1);
  int64_t *values = EG_NEW(scope, int64_t, syms->count);
  SUCCEEDS(eg_bind(&r.request->signature, arguments, binding));
  bool holds = eg_evaluate(syms->formulas, 0, syms->count, &(eg_call){binding->views}, values);
  for (int i = 0; i < syms->guard_count; i++) holds &= values[syms->guards[i].holds] != 0;
  return holds;
}

// ---- Scales ----

static void test_types(void) {
  result r = LOWER("accum", A(EG_F16, M, K), B(EG_U8, K, N));
  assert(r.graph->outputs[0].type == EG_F16 && !r.product->integer && !r.product->b.scaling);
  r = LOWER("accum", scaled(A(EG_I8, M, K), TABLE(M, 1), NULL, 1, 0), B(EG_I8, K, N));
  assert(r.graph->outputs[0].type == EG_F32 && !r.product->integer && !r.product->b.scaling);
  r = LOWER("accum", A(EG_E4M3, M, K), scaled(B(EG_E5M2, K, N), TABLE(BLOCKS, 4), NULL, 128, 128));
  assert(r.graph->outputs[0].type == EG_BF16 && r.product->b.scaling->block_lines == 128);

  REFUSES(EG_UNSUPPORTED, "a is f16 and has a scale", "accum", scaled(A(EG_F16, M, K), TABLE(1, 1), NULL, 0, 0),
          B(EG_I8, K, N));
  REFUSES(EG_UNSUPPORTED, "b is f16 and has a scale", "accum", A(EG_F16, M, K),
          scaled(B(EG_F16, K, N), TABLE(1, 1), NULL, 0, 0));
  REFUSES(EG_UNSUPPORTED, "a is u8 and has a zero", "accum", scaled(A(EG_U8, M, K), TABLE(1, 1), TABLE(1, 1), 0, 0),
          B(EG_I8, K, N));
  REFUSES(EG_UNSUPPORTED, "b is e4m3 and has a zero", "accum", A(EG_E4M3, M, K),
          scaled(B(EG_E4M3, K, N), TABLE(1, 1), TABLE(1, 1), 0, 0));
  REFUSES(EG_INVALID, "b.scale is u4", "accum", A(EG_F16, M, K),
          scaled(B(EG_I8, K, N), &TENSOR(NULL, NULL, EG_U4, 1, 1), NULL, 0, 0));
}

static void test_pairs(void) {
  const eg_tensor *e8m0 = &TENSOR(NULL, NULL, EG_E8M0, K / 16, N);
  result r = LOWER("accum", A(EG_F16, M, K), scaled(B(EG_E4M3, K, N), e8m0, NULL, 16, 1));
  assert(r.graph->outputs[0].type == EG_F16 && r.product->b.scaling->block_k == 16);
  r = LOWER("accum", A(EG_F32, M, K), B(EG_I8, K, N));
  assert(r.graph->outputs[0].type == EG_F32 && !r.product->integer);

  REFUSES(EG_INVALID, "a is e4m3 and b is nf4, but with that a, b must be e4m3, e5m2, i4, u4 or e2m1", "accum",
          A(EG_E4M3, M, K), B(EG_NF4, K, N));
  REFUSES(EG_INVALID, "a is u8 and b is i4, but with that a, b must be i8 or u8", "accum", A(EG_U8, M, K),
          B(EG_I4, K, N));
  REFUSES(EG_INVALID, "a is e2m1 and b is e2m1, but a must be f32, f16, bf16, e4m3, e5m2, i8 or u8", "accum",
          A(EG_E2M1, M, K), B(EG_E2M1, K, N));
  REFUSES(EG_INVALID, "a is i8 and b is e2m1", "accum", A(EG_I8, M, K), B(EG_E2M1, K, N));
  REFUSES(EG_INVALID, "a is f16 and b is e8m0", "accum", A(EG_F16, M, K), B(EG_E8M0, K, N));
  REFUSES(EG_INVALID, "a is f32 and b is bf16", "accum", A(EG_F32, M, K), B(EG_BF16, K, N));
  REFUSES(EG_UNSUPPORTED, "multiple of 32 there when a is e4m3", "accum", A(EG_E4M3, M, K),
          scaled(B(EG_E4M3, K, N), e8m0, NULL, 16, 1));
  REFUSES(EG_UNSUPPORTED, "b is nf4 and has a zero", "accum", A(EG_F16, M, K),
          scaled(B(EG_NF4, K, N), TABLE(1, 1), TABLE(1, 1), 0, 0));
  REFUSES(EG_UNSUPPORTED, "b is u4 and has a zero, but takes none when a is e4m3", "accum", A(EG_E4M3, M, K),
          scaled(B(EG_U4, K, N), TABLE(1, 1), TABLE(1, 1), 0, 0));
  REFUSES(EG_INVALID, "s is e8m0", "accum * s", A(EG_F16, M, K), B(EG_F16, K, N), TENSOR("s", NULL, EG_E8M0, N));
  REFUSES(EG_INVALID, "expected one of the types", "cast(accum, e8m0)", A(EG_F16, M, K), B(EG_F16, K, N));
}

#define WEIGHTS(k, scale, zero, block) A(EG_F16, M, k), scaled(B(EG_I8, k, N), scale, zero, block, 1)

static void test_shapes_of_scales(void) {
  REFUSES(EG_INVALID, "b.scale is [512, 3], but b is [320, 512] in blocks of (128, 1), so it must be [3, 512]", "accum",
          WEIGHTS(K, TABLE(N, BLOCKS), NULL, 128));
  REFUSES(EG_INVALID, "so it must be [3, 512]", "accum", WEIGHTS(K, TABLE(1, N), NULL, 128));
  REFUSES(EG_INVALID, "b.scale has 3 axes", "accum", WEIGHTS(K, TABLE(2, BLOCKS, N), NULL, 128));
  REFUSES(EG_INVALID, "b.zero is [2, 512]", "accum", WEIGHTS(K, TABLE(BLOCKS, N), TABLE(2, N), 128));
  REFUSES(EG_UNSUPPORTED, "blocks of 8 along K", "accum", WEIGHTS(K, TABLE(K / 8, N), NULL, 8));
  REFUSES(EG_INVALID, "or broadcast along the leading axes", "accum", A(EG_F16, M, K),
          scaled(B(EG_I8, 3, K, N), TABLE(2, 1, N), NULL, 0, 1));

  const result r = LOWER("accum", WEIGHTS(K, TABLE(BLOCKS, N), TABLE(N), 128));
  const eg_scaling *scaling = r.product->b.scaling;
  assert(scaling->scale.line_stride == EG_SYM_ONE && value(r, scaling->scale.scale_block_stride) == N);
  assert(scaling->zero.line_stride == EG_SYM_ONE && scaling->zero.scale_block_stride == EG_SYM_ZERO);
}

static void test_k_stays_free(void) {
  general = true;
  result r = LOWER("accum", WEIGHTS(128, TABLE(1, N), TABLE(1, N), 128));
  assert(r.product->b.scaling->block_k == 128);
  assert(serves(r, ARGUMENTS(WEIGHTS(K, TABLE(BLOCKS, N), TABLE(BLOCKS, N), 128))));
  assert(serves(r, ARGUMENTS(WEIGHTS(K, TABLE(BLOCKS, N), TABLE(1, N), 128))));
  assert(!serves(r, ARGUMENTS(WEIGHTS(K, TABLE(1, N), TABLE(1, N), 128))));
  assert(!serves(r, ARGUMENTS(WEIGHTS(K, TABLE(BLOCKS, N), TABLE(2, N), 128))));

  r = LOWER("accum", WEIGHTS(100, TABLE(1, N), NULL, 100));
  assert(r.product->b.scaling->block_k == 0 && r.product->b.scaling->scale.scale_block_stride == EG_SYM_ZERO);
  assert(serves(r, ARGUMENTS(WEIGHTS(7, TABLE(1, N), NULL, 100))));
  assert(!serves(r, ARGUMENTS(WEIGHTS(200, TABLE(2, N), NULL, 100))));
  assert(!serves(r, ARGUMENTS(WEIGHTS(0, TABLE(0, N), NULL, 100))));
  general = false;
}

static void test_lines_follow_views(void) {
  for (int pass = 0; pass < 2; pass++) {
    general = pass;
    result r = LOWER("g, u = chunk(accum, 2); g * u", WEIGHTS(K, TABLE(BLOCKS, N), NULL, 128));
    const eg_scaling *s = r.product->b.scaling;
    assert(s->first_line == EG_SYM_ZERO && is_constant(r, s->part_lines, N / 2) && s->outer.stride[0] == EG_SYM_ONE);
    r = LOWER("accum[:, 5::4] * accum[:, 6::4]", WEIGHTS(K, TABLE(BLOCKS, N), NULL, 128));
    s = r.product->b.scaling;
    assert(is_constant(r, s->first_line, 5) && s->part_lines == EG_SYM_ONE && is_constant(r, s->outer.stride[0], 4));
  }
  general = false;
}

static void test_batches(void) {
  result r = LOWER("accum", scaled(A(EG_I8, 2, M, K), TABLE(2, 3, BLOCKS), NULL, 128, 128), B(EG_I8, K, N));
  const eg_scaling *s = r.product->a.scaling;
  assert(value(r, r.first->rows) == 2L * M && s->outer.rank == 2 && s->outer.stride[0] == EG_SYM_ZERO);
  assert(s->scale.outer.rank == 2 && value(r, s->scale.outer.stride[0]) == 3L * BLOCKS);

  // The batches share b's stored values, but not its scales.
  r = LOWER("accum", A(EG_F16, 2, M, K),
            scaled(strided(B(EG_I8, 2, K, N), SIZES(0, N, 1)), TABLE(2, 1, N), NULL, 0, 1));
  assert(value(r, r.first->batches) == 2 && steps_by(r, r.product->b.scaling->scale.batch, N));

  const eg_tensor a = strided(A(EG_F16, 2, M, K), SIZES((int64_t)M * K, 1, M));
  r = LOWER("sum(accum, dim=0)", a, B(EG_I8, 2, K, N));
  assert(r.count == 1 && value(r, r.product->k) == 2L * K);
  r = LOWER("sum(accum, dim=0)", a, scaled(B(EG_I8, 2, K, N), TABLE(2, 1, N), NULL, 0, 1));
  assert(r.count == 2 && value(r, r.product->k) == K);
}

// ---- Groups ----

static void test_bad_groups(void) {
  REFUSES(EG_INVALID, "a must be [M, K]", "accum", A(EG_F16, G, M, K), B(EG_F16, G, K, N), OFFSETS(G));
  REFUSES(EG_INVALID, "one matrix for each group", "accum", A(EG_F16, M, K), B(EG_F16, 1, K, N), OFFSETS(G));
  REFUSES(EG_INVALID, "i32", "accum", A(EG_F16, M, K), B(EG_F16, K, N), TENSOR("offsets", NULL, EG_F32, G));
  REFUSES(EG_INVALID, "stride along axis -3 must be even", "accum", A(EG_F16, M, K),
          strided(B(EG_I4, G, K, N), SIZES((int64_t)K * N + 1, 1, K)), OFFSETS(G));
  REFUSES(EG_INVALID, "no offsets were passed", "per_group(c)", A(EG_F16, M, K), B(EG_F16, K, N), INPUT("c", G));
  REFUSES(EG_INVALID, "not a computed value", "per_group(c * 2)", EXPERTS, INPUT("c", G));
  REFUSES(EG_INVALID, "c is [512], but", "per_group(c)", EXPERTS, INPUT("c", N));
  REFUSES(EG_INVALID, "c is [], but", "per_group(c)", EXPERTS, SCALAR("c", &(float){1}, EG_F32));
  REFUSES(EG_INVALID, "must be 1 or M", "per_group(c)", EXPERTS, INPUT("c", G, 2, N));
  REFUSES(EG_INVALID, "at least one group", "per_group(c)", A(EG_F16, M, K), B(EG_F16, 0, K, N), OFFSETS(0),
          INPUT("c", 0));
  assert(LOWER("accum + per_group", A(EG_F16, M, K), B(EG_F16, K, N), INPUT("per_group", N)).count == 1);
}

#define SOME_EXPERTS(m, groups, rows) A(EG_F16, m, K), B(EG_F16, groups, K, N), OFFSETS(groups), INPUT("c", rows, N)

static void test_groups_stay_free(void) {
  general = true;
  result made = {"accum + per_group(c)", ARGUMENTS(SOME_EXPERTS(1, 1, 1))};
  fill_result(scope, &made);
  assert(serves(made, ARGUMENTS(SOME_EXPERTS(M, 8, 8))) && made.first->instructions[1].access->batch.rank == 1);
  assert(!serves(made, ARGUMENTS(SOME_EXPERTS(M, 8, 1))) && !serves(made, ARGUMENTS(SOME_EXPERTS(M, 0, 0))));
  general = false;
}

static void test_groups_of_rows(void) {
  result r = LOWER("g, u = chunk(accum + per_group(c), 2); return quantize(silu(g) * u, e4m3, block=128)",
                   scaled(A(EG_E4M3, M, K), TABLE(M, BLOCKS), NULL, 1, 128),
                   scaled(B(EG_E4M3, G, K, N), TABLE(G, BLOCKS, 4), NULL, 128, 128), OFFSETS(G), INPUT("c", G, 1, N));
  assert(r.count == 1 && value(r, r.product->offsets.count) == G && steps_by(r, r.product->b.batch, (int64_t)K * N));
  assert(steps_by(r, r.product->b.scaling->scale.batch, 4L * BLOCKS) && r.product->a.scaling->scale.batch.rank == 0);
  assert(LOWER("logsumexp(accum * per_group(c), dim=-1)", EXPERTS, INPUT("c", G)).count == 2);

  const char *const stored[] = {"accum[1:]", "accum[0::2] + accum[1::2]", "sum(accum, dim=0)", "accum[::-1] + accum"};
  for (int i = 0; i < EG_COUNT(stored); i++) assert(LOWER(stored[i], EXPERTS).count == 2);
}

static void test_lookups(void) {
  result r = LOWER("softmax(accum + per_group(c), -1)", EXPERTS, INPUT("c", G, N));
  assert(r.count == 2);
  r = LOWER("softmax(accum, -1) * per_group(c)", EXPERTS, INPUT("c", G));
  const eg_stage *lookup = r.lowered.stages.stages[1];
  assert(r.count == 3 && r.product->k != EG_SYM_ZERO && lookup->product->k == EG_SYM_ZERO &&
         lookup->cols == EG_SYM_ONE);
  r = LOWER("accum + per_group(c)[::-1]", EXPERTS, INPUT("c", G, N));
  assert(r.count == 2 && r.product->k == EG_SYM_ZERO);

  r = LOWER("accum + c + per_group(d)", EXPERTS, INPUT("c", M, N), INPUT("d", G, N));
  assert(r.lowered.in_place_count == 1 && r.lowered.in_place[0].input == 2);
}

static void test_groups_along_k(void) {
  result r = LOWER("accum * per_group(c)", ALONG_K, INPUT("c", G));
  assert(r.count == 1 && value(r, r.first->rows) == M && steps_by(r, r.first->instructions[1].access->batch, 1));
  assert(LOWER("accum[:, 0:4] + accum[:, 4:8]", ALONG_K).count == 1);
  const char *const stored[] = {"accum[1]", "accum[1:]", "sum(accum, dim=0)"};
  for (int i = 0; i < EG_COUNT(stored); i++) assert(LOWER(stored[i], ALONG_K).count == 2);
}

static void test_all(eg_scope *in, void *unused) {
  (void)unused;
  scope = in;
  test_types();
  test_pairs();
  test_shapes_of_scales();
  test_k_stays_free();
  test_lines_follow_views();
  test_batches();
  test_bad_groups();
  test_groups_stay_free();
  test_groups_of_rows();
  test_lookups();
  test_groups_along_k();
}

int main(void) {
  static eg_scope whole;
  SUCCEEDS(eg_scope_try(&whole, test_all, NULL));
  eg_scope_free(&whole);
  return 0;
}
