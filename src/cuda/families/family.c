#include "cuda/families/family.h"

#include "runtime/types.h"

const char *eg_product_name(const eg_gemm_problem *problem) {
  const eg_product *product = problem->stage->product;
  const eg_operand *a = &product->a, *b = &product->b;
  return eg_format(problem->scope, "%s%s_%c%c%s%s%s%s%s", eg_type_name(a->type),
                   a->type == b->type ? "" : eg_type_name(b->type), a->k_stride == EG_SYM_ONE ? 'n' : 't',
                   b->k_stride == EG_SYM_ONE ? 't' : 'n', eg_is_scaled(product) ? "_scaled" : "",
                   eg_grouping_of(problem) ? "_grouped" : "", eg_is_indexed(product) ? "_indexed" : "",
                   product->segments ? "_summed" : "", a->type == EG_F32 && problem->options->tf32 ? "_tf32" : "");
}

void eg_add_misfit(eg_gemm_problem *problem, const char *name, const char *reason) {
  *EG_PUSH(problem->scope, problem->misfits, problem->misfit_count) = (eg_candidate){.name = name, .dropped = reason};
}

static eg_sym clusters_on(eg_syms *syms, eg_sym processors, int cluster) {
  return eg_sym_max(syms, eg_sym_div(syms, processors, eg_sym_constant(syms, cluster)), EG_SYM_ONE);
}

eg_sym eg_resident_clusters(eg_syms *syms, int cluster) {
  return clusters_on(syms, eg_sym_leaf(syms, EG_F_PROCESSORS, 0, 0), cluster);
}

eg_sym eg_gpu_clusters(eg_syms *syms, int cluster) {
  const eg_sym withheld = eg_sym_leaf(syms, EG_F_WITHHELD, 0, 0);
  return clusters_on(syms, eg_sym_add(syms, eg_sym_leaf(syms, EG_F_PROCESSORS, 0, 0), withheld), cluster);
}

// For `divide` in kernels/schedule/tile_order.cuh.
static void add_divisor(eg_builder *builder, const char *name, eg_sym divisor) {
  eg_syms *syms = builder->syms;
  const eg_sym reciprocal = eg_sym_div(syms, eg_sym_constant(syms, (int64_t)1 << 62), divisor);
  eg_add_member(builder, EG_MEMBER_COORD, name, divisor);
  eg_add_member(builder, EG_MEMBER_I64, eg_format(builder->scope, "per_%s", name),
                eg_sym_add(syms, reciprocal, EG_SYM_ONE));
}

double eg_operand_bytes(const eg_gemm_problem *problem, const eg_operand *operand, double extent) {
  const double batches = operand->batch.rank > 0 || eg_grouping_of(problem) ? (double)problem->batches : 1;
  return batches * extent * operand->parts * (double)problem->k * eg_type_bits(operand->type) / 8;
}

// For kernels/schedule/groups.cuh. Returns the most tiles there can be: when groups split M, each may leave one partly
// empty.
static eg_sym add_groups(eg_builder *builder, const eg_stage *stage, int tile_m, int tile_n, eg_sym tiles) {
  eg_syms *syms = builder->syms;
  const eg_offsets *offsets = &stage->product->offsets;
  eg_define(builder, "GROUPED_M", offsets->grouping == EG_GROUPS_SPLIT_M);
  eg_define(builder, "GROUPED_K", offsets->grouping == EG_GROUPS_SPLIT_K);
  eg_define_text(builder, "OFFSET", offsets->type == EG_I64 ? "i64" : "int");
  if (offsets->grouping == EG_NO_GROUPS) return tiles;
  const eg_sym along_n = eg_sym_blocks(syms, stage->cols, tile_n);
  eg_add_member(builder, EG_MEMBER_COORD, "k", stage->product->k);
  eg_add_member(builder, EG_MEMBER_COORD, "groups", offsets->count);
  eg_add_member(builder, EG_MEMBER_POINTER, "offsets", offsets->address);
  eg_add_member(builder, EG_MEMBER_I64, "offsets_stride", offsets->stride);
  add_divisor(builder, "tiles_along_n", along_n);
  if (offsets->grouping == EG_GROUPS_SPLIT_K) return tiles;
  const eg_sym along_m = eg_sym_add(syms, eg_sym_blocks(syms, stage->rows, tile_m), offsets->count);
  return eg_sym_mul(syms, eg_sym_min(syms, along_m, stage->rows), along_n);
}

eg_sym eg_add_tile_order(eg_builder *builder, const eg_epilogue *epilogue, int tile_rows, int tile_cols, int band_tiles,
                         int strip_tiles) {
  eg_syms *syms = builder->syms;
  const eg_sym batches = epilogue->stage->batches;
  const eg_sym down = eg_sym_blocks(syms, epilogue->rows, tile_rows),
               across = eg_sym_blocks(syms, epilogue->cols, tile_cols);
  const eg_sym tiles =
      add_groups(builder, epilogue->stage, epilogue->swapped ? tile_cols : tile_rows,
                 epilogue->swapped ? tile_rows : tile_cols, eg_sym_mul(syms, batches, eg_sym_mul(syms, down, across)));
  eg_define(builder, "BATCHED", batches != EG_SYM_ONE);
  eg_define(builder, "BAND_TILES", band_tiles);
  add_divisor(builder, "batch_tiles", eg_sym_mul(syms, down, across));
  add_divisor(builder, "tiles_across", across);
  eg_define(builder, "STRIP_TILES", strip_tiles);
  add_divisor(builder, "last_strip_tiles", eg_sym_mod(syms, across, eg_sym_constant(syms, strip_tiles)));
  add_divisor(builder, "last_band_tiles", eg_sym_mod(syms, down, eg_sym_constant(syms, band_tiles)));
  eg_add_member(builder, EG_MEMBER_COORD, "whole_bands", eg_sym_div(syms, down, eg_sym_constant(syms, band_tiles)));
  eg_add_member(builder, EG_MEMBER_COORD, "tiles", tiles);
  builder->tiles = tiles;
  return tiles;
}
