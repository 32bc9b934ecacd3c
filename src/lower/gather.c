#include "lower/gather.h"

#include "base/text.h"
#include "runtime/types.h"

enum { LINE_ALIGNMENT = 128 };  // as TMA likes it

// A copy moves bits, whatever they mean.
static eg_type bits_of(eg_type type) {
  const int bits = eg_type_bits(type);
  return bits == 8 ? EG_U8 : bits == 16 ? EG_U16 : bits == 32 ? EG_I32 : EG_I64;
}

static eg_map along(eg_sym size, eg_sym stride) { return (eg_map){stride != EG_SYM_ZERO, {size}, {stride}}; }

static const eg_indexing *indexing_of(const eg_job *job, const eg_gather *gather, const eg_layout *layout) {
  eg_indexing *indexing = EG_NEW(job->scope, eg_indexing, 1);
  *indexing = (eg_indexing){.type = gather->type,
                            .address = eg_sym_leaf(job->syms, EG_F_ADDRESS, gather->argument, 0),
                            .count = gather->count,
                            .entry_stride = eg_sym_leaf(job->syms, EG_F_STRIDE, gather->argument, 0),
                            .entry = {.row = along(gather->count, EG_SYM_ONE)},
                            .limit = gather->limit,
                            .stride = layout->stride[job->graph->accum_shape.rank - 2 + gather->axis]};
  return indexing;
}

// Of the operand's values or its scales, with `length` elements in a line.
static void gather_lines(eg_job *job, const eg_gather *gather, const char *name, eg_sym length, int alignment,
                         eg_layout *layout) {
  eg_syms *syms = job->syms;
  eg_sym *strides = &layout->stride[job->graph->accum_shape.rank - 2];
  eg_sym *between = &strides[gather->axis], *within = &strides[1 - gather->axis];
  const bool is_contiguous =
      length != EG_SYM_ONE && eg_sym_assume(syms, eg_sym_is(syms, *within, 1), "the lines of %s are contiguous", name);
  const int bytes = eg_type_bits(layout->type) / 8;
  const eg_sym pitch = eg_sym_round_up(syms, eg_sym_max(syms, length, EG_SYM_ONE), alignment / bytes);
  const eg_access from = {.name = name,
                          .type = bits_of(layout->type),
                          .base = eg_layout_address(syms, layout),
                          .col = along(length, is_contiguous ? EG_SYM_ONE : *within),
                          .indexing = indexing_of(job, gather, layout)};
  layout->copy = eg_workspace_take(job->workspace, eg_sym_times(syms, eg_sym_mul(syms, gather->count, pitch), bytes));
  *between = pitch;
  *within = *within == EG_SYM_ZERO ? EG_SYM_ZERO : EG_SYM_ONE;
  const eg_access to = {.name = eg_format(job->scope, "gathered %s", name),
                        .type = from.type,
                        .base = layout->copy,
                        .row = along(gather->count, pitch),
                        .col = along(length, EG_SYM_ONE)};
  *EG_PUSH(job->scope, job->gathering.stages, job->gathering.count) = eg_copy_stage(
      job->scope, eg_format(job->scope, "it gathers %s", name), EG_SYM_ONE, gather->count, length, &from, &to);
}

static void gather_operand(eg_job *job, int side) {
  enum { TABLE_ALIGNMENT = 16 };
  eg_subproduct *first = job->subproducts;
  const eg_gather *gather = &first->gathers[side];
  const int rank = job->graph->accum_shape.rank;
  const bool picks_lines = gather->axis == side;
  const eg_sym lines = side ? first->n : job->graph->accum_shape.size[rank - 2];
  eg_layout *values = side ? &first->b : &first->a;
  if (job->backend->indexes && !job->indexing[0]) {
    job->indexing[side] = indexing_of(job, gather, values);
  } else {
    gather_lines(job, gather, first->names[side], picks_lines ? first->k : lines, LINE_ALIGNMENT, values);
    job->backend->has_gathered = true;
  }
  eg_scale_table *table = &first->scales[side].scale;
  if (picks_lines && first->scales[side].block_lines) {
    gather_lines(job, gather, table->name, table->shape.size[rank - 1 - side], TABLE_ALIGNMENT, &table->layout);
    table->shape.size[rank - 2 + side] = gather->count;
  }
  // A gathered b is no list, but a gathered a serves all of b's parts.
  for (int i = 1; i < job->graph->subproduct_count; i++) {
    job->subproducts[i].a = first->a;
    job->subproducts[i].scales[0] = first->scales[0];
  }
}

void eg_gather_operands(eg_job *job) {
  for (int side = 0; side < 2; side++) {
    if (job->subproducts->gathers[side].argument) gather_operand(job, side);
  }
}
