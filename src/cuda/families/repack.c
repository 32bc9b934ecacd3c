#include "cuda/families/repack.h"

#include "cuda/codegen/lines.h"
#include "cuda/families/pass/pass.h"

enum { LINE_ALIGNMENT = 128 };

double eg_repack_microseconds(const eg_gemm_problem *problem, unsigned segments, double bytes) {
  const eg_product *product = problem->stage->product;
  const double whole_k = (double)eg_sym_example(problem->syms, product->k);
  double microseconds = 0;
  for (int i = 0; segments >> i; i++) {
    const double share = whole_k > 0 ? (double)eg_sym_example(problem->syms, eg_segment(product, i)->k) / whole_k : 1;
    if (segments >> i & 1) microseconds += 1.5 + 2 * share * bytes / (0.85 * problem->memory_bytes_per_microsecond);
  }
  return microseconds;
}

eg_operand eg_repack(eg_generator *generator, const char *name, const eg_operand *operand, eg_sym extent, eg_sym k,
                     bool k_major) {
  eg_syms *syms = generator->syms;
  const eg_lines layout = eg_operand_lines(syms, operand, extent, k, k_major);
  const int per_unit = eg_type_bits(operand->type) == 4 ? 2 : 1;
  const eg_sym depth = layout.axes[k_major ? 0 : 1].map.size[0];
  const eg_sym cols = k_major ? depth : extent, rows = k_major ? extent : depth;
  // Strides stay positive, as TMA needs, even when the operand is empty.
  const eg_sym pitch = eg_sym_round_up(syms, eg_sym_max(syms, cols, EG_SYM_ONE), LINE_ALIGNMENT / layout.element_bytes);
  const eg_sym matrix = eg_sym_mul(syms, eg_sym_max(syms, rows, EG_SYM_ONE), pitch);

  // The copy's batches are the operand's parts and the modes of its batch that are not broadcasts. Parts with
  // bases of their own each get a launch.
  const int launches = eg_base_count(&operand->bases);
  eg_operand packed = *operand;
  packed.bases = (eg_bases){0};
  eg_access from = {.name = name,
                    .type = per_unit == 2 ? EG_U8 : operand->type,
                    .batch = launches > 1 ? (eg_map){0} : layout.axes[2].map,
                    .row = layout.axes[1].map,
                    .col = layout.axes[0].map};
  const eg_map *batch = &layout.axes[3].map;
  eg_sym matrices = EG_SYM_ONE;
  for (int mode = batch->rank - 1; mode >= 0; mode--) {
    if (batch->stride[mode] == EG_SYM_ZERO) continue;
    packed.batch.stride[mode] = eg_sym_times(syms, eg_sym_mul(syms, matrices, matrix), per_unit);
    matrices = eg_sym_mul(syms, matrices, batch->size[mode]);
  }
  for (int mode = 0; mode < batch->rank; mode++) {
    if (batch->stride[mode] == EG_SYM_ZERO) continue;
    from.batch.size[from.batch.rank] = batch->size[mode];
    from.batch.stride[from.batch.rank++] = batch->stride[mode];
  }
  packed.part_stride = eg_sym_times(syms, eg_sym_mul(syms, matrices, matrix), per_unit);
  matrices = eg_sym_times(syms, matrices, operand->parts / launches);

  const eg_sym bytes = eg_sym_times(syms, eg_sym_mul(syms, matrices, matrix), layout.element_bytes);
  packed.address = eg_workspace_take(generator->workspace, eg_sym_times(syms, bytes, launches));
  packed.k_stride = k_major ? EG_SYM_ONE : pitch;
  packed.outer = eg_strided(extent, k_major ? eg_sym_times(syms, pitch, per_unit) : EG_SYM_ONE);
  eg_access to = {.name = "packed",
                  .type = from.type,
                  .batch = {.rank = from.batch.rank > 0, .size = {matrices}, .stride = {matrix}},
                  .row = eg_strided(rows, pitch),
                  .col = eg_strided(cols, EG_SYM_ONE)};
  const char *purpose =
      eg_format(generator->scope, "copies %s into aligned lines, which the product loads faster", name);
  for (int i = 0; i < launches; i++) {
    from.base = eg_base_of(&operand->bases, operand->address, i);
    to.base = eg_sym_add(syms, packed.address, eg_sym_times(syms, bytes, i));
    eg_generate_pass(generator, eg_copy_stage(generator->scope, purpose, matrices, rows, cols, &from, &to), purpose);
  }
  return packed;
}
