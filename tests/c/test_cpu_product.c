// The CPU's main loop on stages built by hand: every kernel, type pair and layout, at sizes around the tiles. The
// elements are small whole numbers, so every sum is exact, and each buffer is no larger than it must be.
#include "cpu/backend.h"
#include "cpu/machine.h"
#include "cpu/pack.h"
#include "runtime/convert.h"
#include "runtime/types.h"
#include "tensors.h"

typedef enum layout { ALONG_K, ALONG_OUTER, SPARSE_BACKWARDS, NESTED, LAYOUT_COUNT } layout;
enum { NESTED_RUN = 5, MOST_PARTS = 2 };

typedef struct problem {
  const char *kernel;
  eg_type a_type, b_type;
  layout a_layout, b_layout;
  int64_t batches, rows, cols, k;
  int a_parts, b_parts, threads;
} problem;

typedef struct matrix {
  eg_operand operand;
  void *memory;
  double *values;  // [batch][part][outer][k]
} matrix;

static int draw(int bound) { return (int)random_between(0, bound - 1); }

static double draw_element(eg_type type) {
  if (eg_type_is_float(type)) return (double)draw(15) - 7;
  return (double)draw(1 << eg_type_bits(type)) - (type == EG_I8 ? 128 : type == EG_I4 ? 8 : 0);
}

static eg_map plain_map(eg_syms *syms, int64_t size, int64_t stride) {
  return (eg_map){1, {eg_sym_constant(syms, size)}, {eg_sym_constant(syms, stride)}};
}

static matrix make_matrix(eg_syms *syms, const problem *p, eg_type type, layout order, int64_t outer, int parts) {
  if (eg_type_bits(type) == 4 && order != NESTED) order = ALONG_K;
  int64_t pitch = p->k + (eg_type_bits(type) == 4 ? p->k % 2 : 0), runs = (outer + NESTED_RUN - 1) / NESTED_RUN;
  int64_t k_stride = order == ALONG_OUTER ? outer : order == SPARSE_BACKWARDS ? -2 : 1;
  int64_t stride = order == ALONG_OUTER ? 1 : order == SPARSE_BACKWARDS ? -2 * pitch : pitch;
  int64_t part_size = pitch * (order == NESTED ? runs * NESTED_RUN : order == SPARSE_BACKWARDS ? 2 * outer : outer);
  int64_t origin = order == SPARSE_BACKWARDS && part_size ? part_size - 1 : 0, count = p->batches * parts;
  size_t bytes = (size_t)(count * part_size * eg_type_bits(type) / 8);
  matrix m = {.memory = calloc(bytes ? bytes : 1, 1), .values = EG_NEW(syms->scope, double, count *outer * p->k)};
  assert(m.memory);
  double *value = m.values;
  for (int64_t i = 0; i < count * outer; i++) {
    int64_t line = order == NESTED ? i % outer / NESTED_RUN + i % outer % NESTED_RUN * runs : i % outer;
    for (int64_t k = 0; k < p->k; k++, value++) {
      *value = draw_element(type);
      eg_element_set(type, m.memory, origin + i / outer * part_size + line * stride + k * k_stride, *value);
    }
  }
  m.operand = (eg_operand){type,
                           eg_sym_constant(syms, (intptr_t)m.memory + origin * eg_type_bits(type) / 8),
                           plain_map(syms, p->batches, parts * part_size),
                           plain_map(syms, outer, stride),
                           eg_sym_constant(syms, k_stride),
                           parts,
                           eg_sym_constant(syms, part_size)};
  if (order == NESTED)
    m.operand.outer = (eg_map){2,
                               {eg_sym_constant(syms, runs), eg_sym_constant(syms, NESTED_RUN)},
                               {eg_sym_constant(syms, pitch), eg_sym_constant(syms, runs * pitch)}};
  return m;
}

static void run_stage(eg_syms *syms, const char *kernel, eg_stage *stage) {
  eg_options options = {.allow = kernel};
  eg_backend *backend = eg_cpu_backend(syms, &options);
  backend->main_stage = stage;
  backend->choose_tiles(backend, (eg_stage_list){&stage, 1});
  eg_workspace workspace = {syms};
  eg_report report;
  const eg_cpu_program *program = eg_cpu_prepare(backend, (eg_stage_list){&stage, 1}, &workspace, &report);
  assert(strncmp(report.kernel, kernel, strlen(kernel)) == 0);
  size_t bytes = (size_t)eg_sym_example(syms, workspace.bytes);
  void *memory = aligned_alloc(256, bytes);
  assert(memory);
  memset(memory, 0xff, bytes);
  int64_t *values = EG_NEW(syms->scope, int64_t, syms->count);
  eg_call call = {NULL, (intptr_t)memory, syms->example.processors};
  bool ran = eg_evaluate(syms->formulas, 0, syms->count, &call, values) && eg_cpu_run(program, values) == EG_OK;
  assert(ran);
  free(memory);
}

static eg_type output_type(const eg_instruction *accum) { return accum->integer ? EG_I64 : EG_F64; }

static void compare(const problem *p, const matrix *a, const matrix *b, const eg_instruction *accum, const void *out) {
  for (int64_t i = 0; i < p->batches * p->rows * p->cols; i++) {
    int64_t batch = i / p->cols / p->rows, row = i / p->cols % p->rows, col = i % p->cols;
    const double *x = a->values + ((batch * p->a_parts + accum->a_part) * p->rows + row) * p->k;
    const double *y = b->values + ((batch * p->b_parts + accum->b_part) * p->cols + col) * p->k;
    double expected = 0;
    for (int64_t k = 0; k < p->k; k++) expected += x[k] * y[k];
    const double got = eg_element_get(output_type(accum), out, i);
    if (got == expected) continue;
    (void)fprintf(stderr, "%s, %s x %s, layouts %d and %d, %ldx%ldx%ld: [%ld, %ld, %ld] is %g and not %g\n", p->kernel,
                  eg_type_name(p->a_type), eg_type_name(p->b_type), p->a_layout, p->b_layout, p->rows, p->cols, p->k,
                  batch, row, col, got, expected);
    abort();
  }
}

static bool is_integer(eg_type a_type) { return !eg_type_is_float(a_type); }

static void solve(eg_scope *scope, void *context) {
  const problem *p = context;
  eg_syms *syms = eg_syms_new(scope, (eg_call){.processors = p->threads}, false);
  matrix a = make_matrix(syms, p, p->a_type, p->a_layout, p->rows, p->a_parts);
  matrix b = make_matrix(syms, p, p->b_type, p->b_layout, p->cols, p->b_parts);
  eg_product product = {a.operand, b.operand, eg_sym_constant(syms, p->k), is_integer(p->a_type)};
  eg_instruction accums[MOST_PARTS * MOST_PARTS];
  eg_store stores[MOST_PARTS * MOST_PARTS];
  double *outputs[MOST_PARTS * MOST_PARTS];
  int count = p->a_parts * p->b_parts;
  for (int i = 0; i < count; i++) {
    outputs[i] = EG_NEW(scope, double, p->batches * p->rows * p->cols);
    memset(outputs[i], 0xff, (size_t)(p->batches * p->rows * p->cols) * sizeof(double));
    accums[i] = (eg_instruction){EG_I_ACCUM, product.integer, .a_part = i / p->b_parts, .b_part = i % p->b_parts};
    stores[i] = (eg_store){i, .access = {"D", output_type(&accums[i]), eg_sym_constant(syms, (intptr_t)outputs[i]),
                                         plain_map(syms, p->batches, p->rows * p->cols),
                                         plain_map(syms, p->rows, p->cols), plain_map(syms, p->cols, 1)}};
  }
  eg_stage stage = {NULL,
                    eg_sym_constant(syms, p->batches),
                    eg_sym_constant(syms, p->rows),
                    eg_sym_constant(syms, p->cols),
                    &product,
                    accums,
                    count,
                    stores,
                    count};
  run_stage(syms, p->kernel, &stage);
  for (int i = 0; i < count; i++) compare(p, &a, &b, &accums[i], outputs[i]);
  free(a.memory);
  free(b.memory);
}

static void check(problem p) {
  eg_scope scope = {0};
  SUCCEEDS(eg_scope_try(&scope, solve, &p));
  eg_scope_free(&scope);
}

static int64_t around(int64_t size) { return size + draw(3) - 1; }

// Each problem is large along one axis, and small along the others to stay quick.
static void check_types(const char *prefix, const eg_cpu_isa *isa, eg_type a_type, eg_type b_type) {
  char kernel[64];
  (void)snprintf(kernel, sizeof kernel, "%s_%s_", prefix, eg_type_name(a_type));
  int64_t k_block = (int64_t)EG_CPU_DEPTH * (is_integer(a_type) ? 4 : 1);
  for (int i = 0; i < LAYOUT_COUNT * LAYOUT_COUNT; i++) {
    problem p = {kernel,
                 a_type,
                 b_type,
                 i / LAYOUT_COUNT,
                 i % LAYOUT_COUNT,
                 1 + draw(2),
                 1 + draw(isa->kernel_rows + 1),
                 around(isa->kernel_cols),
                 draw(40),
                 1 + draw(MOST_PARTS),
                 1 + draw(MOST_PARTS),
                 1 + draw(3)};
    switch (draw(3)) {
      case 0: p.rows = around((int64_t)EG_CPU_STRIP_ROWS * (1 + draw(2))); break;
      case 1: p.cols = around(EG_CPU_WIDEST_TILE); break;
      default: p.k = around(k_block * (1 + draw(2)));
    }
    check(p);
    // Many small products, which are stacked.
    check((problem){kernel, a_type, b_type, p.a_layout, p.b_layout, 7 + draw(9), 1 + draw(7),
                    1 + draw(isa->kernel_cols + 3), draw(12), 1, 1, p.threads});
    if (is_integer(a_type) || p.a_layout == SPARSE_BACKWARDS || p.b_layout == SPARSE_BACKWARDS) continue;
    // Few rows, so that b streams. K is whole blocks, whole steps, or neither.
    static const int past_blocks[] = {0, 32, 37};
    p.rows = 1 + draw(draw(2) ? EG_CPU_FUSED_ROWS : 2 * isa->kernel_rows + 2);
    p.cols = isa->kernel_cols + draw(isa->kernel_cols + 1);
    p.k = 2 * k_block + past_blocks[draw(EG_COUNT(past_blocks))];
    check(p);
    // The same with few columns, so that a streams.
    p.rows = EG_CPU_STRIP_ROWS + EG_CPU_MOST_LANES + draw(2);
    p.cols = 1 + draw(9);
    p.a_parts = p.b_parts = 1;
    check(p);
  }
}

static void check_kernel(const char *prefix, const eg_cpu_isa *isa, bool floats) {
  static const eg_type pairs[][2] = {
      {EG_F32, EG_F32}, {EG_F16, EG_F16}, {EG_BF16, EG_BF16}, {EG_E4M3, EG_E5M2}, {EG_E5M2, EG_E4M3}, {EG_F16, EG_I4},
      {EG_BF16, EG_U4}, {EG_BF16, EG_I8}, {EG_I8, EG_I8},     {EG_I8, EG_U8},     {EG_U8, EG_I8},     {EG_U8, EG_U8},
      {EG_I8, EG_I4},   {EG_I8, EG_U4},   {EG_U8, EG_I4},     {EG_U8, EG_U4},
  };
  for (int i = 0; i < EG_COUNT(pairs); i++)
    if (floats || is_integer(pairs[i][0])) check_types(prefix, isa, pairs[i][0], pairs[i][1]);
  eg_type type = floats ? EG_F32 : EG_I8;
  static const int64_t sizes[][4] = {{0, 3, 3, 3}, {1, 0, 3, 3},   {1, 3, 0, 3},      {2, 3, 3, 0},
                                     {1, 1, 1, 1}, {300, 2, 3, 4}, {1, 601, 35, 1030}};
  for (int i = 0; i < EG_COUNT(sizes); i++)
    check((problem){prefix, type, type, ALONG_K, ALONG_OUTER, sizes[i][0], sizes[i][1], sizes[i][2], sizes[i][3], 1, 1,
                    3});
  if (!floats) return;
  // Thin tasks that are wider than a tile, or take K in several spans.
  check((problem){prefix, EG_F32, EG_F32, ALONG_K, ALONG_OUTER, 1, 1, 4200, 19, 1, 1, 1});
  check((problem){prefix, EG_F32, EG_F32, ALONG_K, ALONG_OUTER, 1, 7, 1300, 11, 2, 2, 1});
  check((problem){prefix, EG_BF16, EG_U4, ALONG_K, ALONG_K, 1, 47, 5, 2500, 1, 1, 1});
  check((problem){prefix, EG_F32, EG_F32, ALONG_K, ALONG_K, 1, 1, 1, 53248, 1, 1, 1});
  check((problem){prefix, EG_F16, EG_F16, ALONG_K, ALONG_K, 1, 2, 35, 4400, 2, 2, 1});
  check((problem){prefix, EG_BF16, EG_I8, ALONG_K, ALONG_K, 1, 2, 5, 4500, 1, 1, 1});
}

int main(void) {
  check_kernel("cpu_portable", &eg_cpu_portable, true);
#ifdef __x86_64__
  if (eg_cpu_has(EG_HAS_AVX2)) check_kernel("cpu_avx2", &eg_cpu_avx2, true);
  if (eg_cpu_has(EG_HAS_AVX512)) check_kernel("cpu_avx512", &eg_cpu_avx512, true);
  if (eg_cpu_has(EG_HAS_AVX512_VNNI)) check_kernel("cpu_avx512_vnni", &eg_cpu_avx512, false);
#endif
  return 0;
}
