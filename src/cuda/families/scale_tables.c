#include "cuda/families/scale_tables.h"

#include "cuda/codegen/lines.h"
#include "cuda/families/pass/pass.h"
#include "runtime/types.h"

enum { WARP_ROWS = 16, LINE_BYTES = 128 };

// A multiprocessor's cache takes one line in a clock. About half of that time is hidden.
static const double lines_per_microsecond = 3600, copy_microseconds = 2.5;

static bool has_scale_for_each_line(const eg_scaling *scaling) {
  return scaling && scaling->block_lines == 1 && scaling->block_k > 0 && scaling->scale.line_stride != EG_SYM_ZERO;
}

static bool is_constant_from(const eg_syms *syms, eg_sym x, int64_t least) {
  return eg_sym_is_constant(syms, x) && eg_sym_example(syms, x) >= least;
}

// The stage's lines must count upwards from the table's first, in one table for each batch.
static bool can_transpose(const eg_syms *syms, const eg_scaling *scaling) {
  if (!has_scale_for_each_line(scaling)) return false;
  const eg_table *table = &scaling->scale;
  const bool is_plain = table->bases.count == 0 && table->outer.rank == 0 && table->batch.rank <= 1;
  return is_plain && eg_type_bits(table->type) <= 32 && scaling->batch.rank == 0 && scaling->outer.rank == 1 &&
         is_constant_from(syms, scaling->outer.stride[0], 1) && is_constant_from(syms, scaling->part_lines, 0);
}

// `readers` is the number of warps that load each entry.
static bool repays_copy(const eg_gemm_problem *problem, const eg_operand *operand, int64_t extent, double readers) {
  if (!can_transpose(problem->syms, operand->scaling) || operand->scaling->scale.line_stride == EG_SYM_ONE)
    return false;
  const double blocks = (double)problem->k / (double)operand->scaling->block_k;
  const double loads = (double)problem->batches * (double)extent * operand->parts * blocks * readers;
  return loads / problem->processors / lines_per_microsecond > copy_microseconds;
}

static void transpose(eg_generator *generator, const char *name, eg_operand *operand, eg_sym extent, eg_sym k) {
  eg_syms *syms = generator->syms;
  eg_scaling *scaling = EG_COPY(generator->scope, operand->scaling, 1);
  eg_table *table = &scaling->scale;
  const int bytes = eg_type_bits(table->type) / 8;
  const eg_sym last_part =
      eg_sym_add(syms, scaling->first_line, eg_sym_times(syms, scaling->part_lines, operand->parts - 1));
  const eg_sym last =
      eg_sym_add(syms, last_part, eg_sym_mul(syms, eg_sym_sub(syms, extent, EG_SYM_ONE), scaling->outer.stride[0]));
  const eg_sym lines = eg_sym_select(syms, extent, eg_sym_add(syms, last, EG_SYM_ONE), EG_SYM_ZERO);
  const eg_sym blocks = eg_sym_blocks(syms, k, scaling->block_k),
               pitch = eg_sym_round_up(syms, lines, LINE_BYTES / bytes);
  const eg_sym batches = table->batch.rank > 0 ? table->batch.size[0] : EG_SYM_ONE,
               matrix = eg_sym_mul(syms, blocks, pitch);
  const eg_type copied = table->type == EG_E8M0 ? EG_U8 : table->type;  // a pass has no e8m0
  const eg_access from = {.name = name,
                          .type = copied,
                          .base = table->address,
                          .batch = table->batch,
                          .row = eg_strided(blocks, table->scale_block_stride),
                          .col = eg_strided(lines, table->line_stride)};
  table->address =
      eg_workspace_take(generator->workspace, eg_sym_times(syms, eg_sym_mul(syms, batches, matrix), bytes));
  table->batch.stride[0] = matrix;
  table->line_stride = EG_SYM_ONE;
  table->scale_block_stride = pitch;
  const eg_access to = {.name = "transposed",
                        .type = copied,
                        .base = table->address,
                        .batch = table->batch,
                        .row = eg_strided(blocks, pitch),
                        .col = eg_strided(lines, EG_SYM_ONE)};
  const char *purpose = eg_format(generator->scope, "transposes %s, which the product then loads faster", name);
  eg_generate_pass(generator, eg_copy_stage(generator->scope, purpose, batches, blocks, lines, &from, &to), purpose);
  operand->scaling = scaling;
}

const eg_stage *eg_transpose_scale_tables(eg_generator *generator, const eg_gemm_problem *problem,
                                          const eg_schedule *schedule, double *microseconds) {
  const eg_product *original = problem->stage->product;
  const bool was_timed = generator->target->wgmma && !schedule->swapped;
  if (!was_timed || !eg_scales_sums(original) || !has_scale_for_each_line(original->b.scaling)) {
    return problem->stage;
  }
  eg_stage *stage = EG_COPY(generator->scope, problem->stage, 1);
  eg_product *product = EG_COPY(generator->scope, original, 1);
  stage->product = product;
  if (repays_copy(problem, &product->a, problem->rows, (double)problem->cols / schedule->tile_cols)) {
    transpose(generator, "a.scale", &product->a, stage->rows, product->k);
    *microseconds += copy_microseconds;
  }
  if (repays_copy(problem, &product->b, problem->cols, (double)problem->rows / WARP_ROWS)) {
    transpose(generator, "b.scale", &product->b, stage->cols, product->k);
    *microseconds += copy_microseconds;
  }
  return stage;
}
