#include "cuda/families/parallel_split.h"

#include "cuda/codegen/lines.h"

bool eg_can_partition_k(const eg_stage *stage) {
  bool can = stage->product->a.parts == 1 && stage->product->b.parts == 1 && !stage->product->offsets.grouping;
  for (int i = 0; i < stage->instruction_count; i++) can &= stage->instructions[i].kind != EG_I_REDUCE;
  for (int s = 0; s < stage->store_count; s++) can &= stage->stores[s].block.span == EG_POINT;
  return can;
}

static eg_sym pitch_of(eg_syms *syms, const eg_stage *stage) { return eg_sym_round_up(syms, stage->cols, 4); }

static eg_sym matrix_of(eg_syms *syms, const eg_stage *stage) {
  return eg_sym_mul(syms, eg_sym_max(syms, stage->rows, EG_SYM_ONE), pitch_of(syms, stage));
}

eg_sym eg_partial_bytes(eg_syms *syms, const eg_stage *stage, int k_partitions) {
  return eg_sym_times(syms, eg_sym_mul(syms, stage->batches, matrix_of(syms, stage)), 4 * (int64_t)k_partitions);
}

eg_stage *eg_partial_stage(eg_syms *syms, const eg_stage *stage, int k_partitions, eg_sym address) {
  const bool integer = stage->product->integer;
  eg_stage *partial = EG_NEW(syms->scope, eg_stage, 1);
  *partial = (eg_stage){.reason = stage->reason,
                        .batches = eg_sym_times(syms, stage->batches, k_partitions),
                        .rows = stage->rows,
                        .cols = stage->cols,
                        .product = stage->product};
  const eg_access sums = {.name = "partial_sums",
                          .type = integer ? EG_I32 : EG_F32,
                          .base = address,
                          .batch = eg_strided(partial->batches, matrix_of(syms, stage)),
                          .row = eg_strided(stage->rows, pitch_of(syms, stage)),
                          .col = eg_strided(stage->cols, EG_SYM_ONE)};
  *EG_PUSH(syms->scope, partial->instructions, partial->instruction_count) =
      (eg_instruction){.kind = EG_I_ACCUM, .integer = integer};
  *EG_PUSH(syms->scope, partial->stores, partial->store_count) = (eg_store){.access = sums};
  return partial;
}

static int append(eg_scope *scope, eg_stage *stage, eg_instruction instruction) {
  *EG_PUSH(scope, stage->instructions, stage->instruction_count) = instruction;
  return stage->instruction_count - 1;
}

static int append_sum(eg_syms *syms, eg_stage *summing, const eg_access *sums, int k_partitions) {
  const bool integer = sums->type == EG_I32;
  const eg_sym matrix = sums->batch.stride[0];
  int total = 0;
  for (int partition = 0; partition < k_partitions; partition++) {
    eg_access *access = EG_NEW(syms->scope, eg_access, 1);
    *access = *sums;
    access->base = eg_sym_add(syms, sums->base, eg_sym_times(syms, matrix, 4 * (int64_t)partition));
    access->batch = (eg_map){.rank = summing->batches != EG_SYM_ONE,
                             .size = {summing->batches},
                             .stride = {eg_sym_times(syms, matrix, k_partitions)}};
    const int term =
        append(syms->scope, summing, (eg_instruction){.kind = EG_I_LOAD, .integer = integer, .access = access});
    total = partition ? append(syms->scope, summing,
                               (eg_instruction){.kind = EG_I_APPLY,
                                                .integer = integer,
                                                .name = "accum",
                                                .arg_count = 2,
                                                .args = {total, term},
                                                .op = EG_OP_ADD})
                      : term;
  }
  return total;
}

eg_stage *eg_summing_stage(eg_syms *syms, const eg_stage *stage, const eg_stage *partial, int k_partitions) {
  eg_scope *scope = syms->scope;
  eg_stage *summing = EG_NEW(scope, eg_stage, 1);
  *summing = (eg_stage){.reason = stage->reason, .batches = stage->batches, .rows = stage->rows, .cols = stage->cols};
  const int total = append_sum(syms, summing, &partial->stores[0].access, k_partitions);
  int *moved_to = EG_NEW(scope, int, (size_t)stage->instruction_count);
  for (int i = 0; i < stage->instruction_count; i++) {
    eg_instruction instruction = stage->instructions[i];
    for (int arg = 0; arg < instruction.arg_count; arg++) instruction.args[arg] = moved_to[instruction.args[arg]];
    moved_to[i] = instruction.kind == EG_I_ACCUM ? total : append(scope, summing, instruction);
  }
  for (int s = 0; s < stage->store_count; s++) {
    eg_store *store = EG_PUSH(scope, summing->stores, summing->store_count);
    *store = stage->stores[s];
    store->value = moved_to[store->value];
  }
  return summing;
}
