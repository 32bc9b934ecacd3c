// Copies a kernel, with all that running reads of its stage, into another scope. Names are left out.
#include "cpu/kernel.h"

static const eg_product *copy_product(eg_scope *scope, const eg_product *product) {
  eg_product *copy = EG_COPY(scope, product, 1);
  if (product->segments) copy->segments = EG_COPY(scope, product->segments, product->segment_count);
  if (product->a.scaling) copy->a.scaling = EG_COPY(scope, product->a.scaling, 1);
  if (product->b.scaling) copy->b.scaling = EG_COPY(scope, product->b.scaling, 1);
  return copy;
}

static void detach_access(eg_scope *scope, eg_access *access) {
  access->name = NULL;
  if (access->indexing) access->indexing = EG_COPY(scope, access->indexing, 1);
}

static const eg_stage *copy_stage(eg_scope *scope, const eg_stage *stage) {
  eg_stage *copy = EG_COPY(scope, stage, 1);
  copy->reason = NULL;
  copy->schedule = NULL;
  if (stage->product) copy->product = copy_product(scope, stage->product);
  copy->instructions = EG_COPY(scope, stage->instructions, stage->instruction_count);
  for (eg_instruction *each = copy->instructions; each < copy->instructions + copy->instruction_count; each++) {
    each->name = NULL;
    if (!each->access) continue;
    eg_access *access = EG_COPY(scope, each->access, 1);
    detach_access(scope, access);
    each->access = access;
  }
  copy->stores = EG_COPY(scope, stage->stores, stage->store_count);
  for (int i = 0; i < copy->store_count; i++) detach_access(scope, &copy->stores[i].access);
  return copy;
}

eg_cpu_kernel eg_cpu_copy_kernel(eg_scope *scope, const eg_cpu_kernel *kernel) {
  eg_cpu_kernel copy = *kernel;
  eg_cpu_script *script = &copy.script;
  const eg_stage *old = script->stage, *stage = copy_stage(scope, old);
  script->stage = stage;
  script->sweeps = EG_COPY(scope, script->sweeps, script->sweep_count);
  for (eg_cpu_sweep *sweep = script->sweeps; sweep < script->sweeps + script->sweep_count; sweep++) {
    sweep->steps = EG_COPY(scope, sweep->steps, sweep->step_count);
    for (eg_cpu_step *step = sweep->steps; step < sweep->steps + sweep->step_count; step++) {
      if (step->instruction) step->instruction = stage->instructions + (step->instruction - old->instructions);
      if (step->store) step->store = stage->stores + (step->store - old->stores);
    }
  }
  return copy;
}
