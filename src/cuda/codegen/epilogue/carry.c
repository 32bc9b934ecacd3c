// Chooses the value that each sweep leaves in the accumulators' registers (kernels/epilogue/carry.cuh).
#include "cuda/codegen/epilogue/epilogue.h"
#include "runtime/types.h"

const eg_stage *eg_store_rounded_values(eg_scope *scope, const eg_stage *stage) {
  eg_stage *copy = EG_COPY(scope, stage, 1);
  copy->stores = EG_COPY(scope, stage->stores, stage->store_count);
  for (eg_store *store = copy->stores; store < copy->stores + copy->store_count; store++) {
    if (store->block.span != EG_POINT || !eg_type_is_float(store->access.type)) continue;
    for (int i = store->value + 1; i < stage->instruction_count; i++) {
      const eg_instruction *cast = &stage->instructions[i];
      if (cast->kind == EG_I_CAST && cast->type == store->access.type && cast->args[0] == store->value)
        store->value = i;
    }
  }
  return copy;
}

void eg_hand_down_needs(const eg_stage *stage, const uint64_t *taken, uint64_t *needed) {
  for (int i = stage->instruction_count - 1; i >= 0; i--) {
    const eg_instruction *instruction = &stage->instructions[i];
    if (instruction->kind == EG_I_REDUCE) continue;
    const uint64_t computed = needed[i] & ~(taken ? taken[i] : 0);
    for (int arg = 0; arg < instruction->arg_count; arg++) needed[instruction->args[arg]] |= computed;
  }
}

// The values that are computed from their own point's accumulators.
static const bool *find_from_accum(eg_scope *scope, const eg_stage *stage) {
  bool *from_accum = EG_NEW(scope, bool, stage->instruction_count);
  for (int i = 0; i < stage->instruction_count; i++) {
    const eg_instruction *instruction = &stage->instructions[i];
    from_accum[i] = instruction->kind == EG_I_ACCUM;
    for (int arg = 0; arg < instruction->arg_count && instruction->kind != EG_I_REDUCE; arg++)
      from_accum[i] |= from_accum[instruction->args[arg]];
  }
  return from_accum;
}

// The last value that this sweep has, and through which all later sweeps' paths to the accumulators pass; or -1. A walk
// down the positions meets a value after all its readers, so that is one which is alone in the walk's frontier.
static int find_dominator(eg_scope *scope, const eg_stage *stage, const uint64_t *wanted, const uint64_t *needed,
                          int sweep) {
  const bool *from_accum = find_from_accum(scope, stage);
  bool *reached = EG_NEW(scope, bool, stage->instruction_count);
  int frontier = 0;
  for (int i = 0; i < stage->instruction_count; i++) {
    reached[i] = from_accum[i] && wanted[i] >> (sweep + 1) != 0;
    frontier += reached[i];
  }
  for (int i = stage->instruction_count - 1; i >= 0; i--) {
    const eg_instruction *instruction = &stage->instructions[i];
    if (!reached[i] || instruction->kind == EG_I_ACCUM) continue;
    if (frontier == 1 && needed[i] >> sweep & 1 && !instruction->wide) return i;
    frontier--;
    for (int arg = 0; arg < instruction->arg_count; arg++) {
      const int operand = instruction->args[arg];
      frontier += from_accum[operand] && !reached[operand];
      reached[operand] |= from_accum[operand];
    }
  }
  return -1;
}

const uint64_t *eg_choose_carried(eg_scope *scope, const eg_stage *stage, const uint64_t *wanted, int sweeps) {
  uint64_t *taken = EG_NEW(scope, uint64_t, stage->instruction_count);
  for (int sweep = 0, carried = -1; sweep + 1 < sweeps; sweep++) {
    uint64_t *needed = EG_COPY(scope, wanted, stage->instruction_count);
    eg_hand_down_needs(stage, taken, needed);
    const int dominator = find_dominator(scope, stage, wanted, needed, sweep);
    if (dominator > carried) carried = dominator;
    if (carried >= 0) taken[carried] |= 1ULL << (sweep + 1);
  }
  return taken;
}
