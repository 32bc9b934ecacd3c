#include "cpu/script.h"

#include "lower/backend.h"

// What is known about one instruction.
typedef struct facts {
  int depth;     // of the reductions that it waits for
  bool per_row;  // as in eg_cpu_step
  bool loads;    // computing it reads a tensor, given the results of reductions
  int state;
  int step[2];  // that makes it in this sweep, for each point and for each row; or -1
} facts;

typedef struct writer {
  eg_scope *scope;
  const eg_stage *stage;
  const eg_cpu_isa *isa;
  bool precise;
  facts *facts;
  eg_cpu_script *script;
  eg_cpu_sweep *sweep;
  int state_registers;
} writer;

eg_block eg_cpu_block(const eg_stage *stage, eg_span span) {
  for (int i = 0; i < stage->instruction_count; i++)
    if (stage->instructions[i].kind == EG_I_REDUCE && stage->instructions[i].block.span == span)
      return stage->instructions[i].block;
  for (int i = 0; i < stage->store_count; i++)
    if (stage->stores[i].block.span == span) return stage->stores[i].block;
  return (eg_block){EG_POINT};
}

// Returns the greatest depth.
static int collect_facts(writer *w) {
  int deepest = 0;
  for (int i = 0; i < w->stage->instruction_count; i++) {
    const eg_instruction *instruction = &w->stage->instructions[i];
    facts *known = &w->facts[i];
    known->loads = instruction->kind == EG_I_LOAD;
    bool has_access = instruction->kind == EG_I_LOAD || instruction->kind == EG_I_INDEX;
    known->per_row = has_access ? !eg_access_varies(instruction->access, false) : instruction->kind != EG_I_ACCUM;
    for (int j = 0; j < instruction->arg_count; j++) {
      const facts *argument = &w->facts[instruction->args[j]];
      if (argument->depth > known->depth) known->depth = argument->depth;
      known->per_row &= argument->per_row;
      known->loads |= argument->loads;
    }
    if (instruction->kind == EG_I_REDUCE) {
      *known = (facts){.depth = known->depth + 1,
                       .per_row = instruction->block.span == EG_ACROSS_COLS,
                       .loads = false,
                       .state = w->state_registers};
      w->state_registers += 2;  // sums along a row are kept in f64
    }
    if (known->depth > deepest) deepest = known->depth;
  }
  return deepest;
}

static eg_cpu_operation *find_operation(const writer *w, const eg_instruction *instruction) {
  if (instruction->kind == EG_I_QUOTIENT) return (*w->isa->operations)[EG_OP_DIVIDE][false];
  if (instruction->kind != EG_I_APPLY) return NULL;
  bool libm = w->precise && eg_operations[instruction->op].rule == EG_RULE_FLOAT;
  bool integer = w->stage->instructions[instruction->args[instruction->arg_count - 1]].integer;
  return (*(libm ? eg_cpu_precise_operations : w->isa->operations))[instruction->op][integer];
}

// Until registers are assigned, a step's arguments are positions of steps.
static int add_step(writer *w, eg_cpu_step step) {
  *EG_PUSH(w->scope, w->sweep->steps, w->sweep->step_count) = step;
  return w->sweep->step_count - 1;
}

// Depth first, so that a value is made just before its first use and few registers are live.
static int compute(writer *w, int value, bool per_row) {
  facts *known = &w->facts[value];
  if (known->step[per_row] >= 0) return known->step[per_row];
  const eg_instruction *instruction = &w->stage->instructions[value];
  eg_cpu_step step = {.kind = EG_STEP_COMPUTE, .instruction = instruction, .per_row = per_row, .state = known->state};
  if (known->per_row && !per_row && instruction->kind != EG_I_SCALAR) {
    step.kind = EG_STEP_SPREAD;
    step.args[step.arg_count++] = compute(w, value, true);
  } else if (instruction->kind != EG_I_REDUCE) {
    step.operation = find_operation(w, instruction);
    if (instruction->arg_count > 0) {
      step.argument_type = eg_instruction_type(&w->stage->instructions[instruction->args[instruction->arg_count - 1]]);
    }
    for (; step.arg_count < instruction->arg_count; step.arg_count++)
      step.args[step.arg_count] = compute(w, instruction->args[step.arg_count], per_row);
  }
  known->step[per_row] = add_step(w, step);
  return known->step[per_row];
}

static void begin_sweep(writer *w, eg_span kept_span) {
  w->sweep = EG_PUSH(w->scope, w->script->sweeps, w->script->sweep_count);
  w->sweep->kept_span = kept_span;
  for (int i = 0; i < w->stage->instruction_count; i++) w->facts[i].step[0] = w->facts[i].step[1] = -1;
}

static void add_reductions(writer *w, int depth) {
  for (int i = 0; i < w->stage->instruction_count; i++) {
    const eg_instruction *instruction = &w->stage->instructions[i];
    if (instruction->kind != EG_I_REDUCE || w->facts[i].depth != depth) continue;
    int argument = compute(w, instruction->args[0], false);
    add_step(w, (eg_cpu_step){.kind = EG_STEP_REDUCE,
                              .instruction = instruction,
                              .arg_count = 1,
                              .args = {argument},
                              .state = w->facts[i].state});
  }
}

// Every value comes before the first store, which may overwrite what they load.
static void add_stores(writer *w, eg_span span) {
  const eg_store *end = w->stage->stores + w->stage->store_count;
  for (const eg_store *store = w->stage->stores; store < end; store++)
    if (store->block.span == span) compute(w, store->value, false);
  for (const eg_store *store = w->stage->stores; store < end; store++) {
    if (store->block.span != span) continue;
    eg_cpu_step step = {.kind = span == EG_POINT ? EG_STEP_STORE : EG_STEP_KEEP,
                        .instruction = &w->stage->instructions[store->value],
                        .store = store,
                        .arg_count = 1,
                        .args = {compute(w, store->value, false)}};
    if (span != EG_POINT) step.state = w->state_registers++;
    add_step(w, step);
  }
}

static void add_store_sweep(writer *w, eg_span span) {
  begin_sweep(w, span);
  add_stores(w, span);
  if (w->sweep->step_count == 0) w->script->sweep_count--;
}

// Whether the points can be stored during the last reductions: their values are ready, and nothing loads afterwards.
static bool can_store_early(const writer *w, int deepest) {
  for (int i = 0; i < w->stage->store_count; i++) {
    const facts *value = &w->facts[w->stage->stores[i].value];
    if (w->stage->stores[i].block.span == EG_POINT ? value->depth == deepest : value->loads) return false;
  }
  return deepest > 0;
}

// A result never shares a register with its arguments. Returns the number of registers, those below `first` included.
static int assign_registers(eg_scope *scope, eg_cpu_sweep *sweep, int first) {
  int *last_use = EG_NEW(scope, int, sweep->step_count), *free_list = EG_NEW(scope, int, sweep->step_count);
  int free_count = 0, register_count = first;
  for (int i = 0; i < sweep->step_count; i++)
    for (int j = 0; j < sweep->steps[i].arg_count; j++) last_use[sweep->steps[i].args[j]] = i;
  for (int i = 0; i < sweep->step_count; i++) {
    eg_cpu_step *step = &sweep->steps[i];
    if (step->kind == EG_STEP_COMPUTE || step->kind == EG_STEP_SPREAD)
      step->result = free_count ? free_list[--free_count] : register_count++;
    for (int j = 0; j < step->arg_count; j++) {
      int maker = step->args[j];
      step->args[j] = sweep->steps[maker].result;
      if (last_use[maker] != i) continue;
      last_use[maker] = -1;
      free_list[free_count++] = step->args[j];
    }
    // Every operation's loop names three operands.
    for (int j = step->arg_count; j < EG_COUNT(step->args); j++) step->args[j] = step->args[0];
  }
  return register_count;
}

eg_cpu_script eg_cpu_write_script(eg_scope *scope, const eg_stage *stage, const eg_cpu_isa *isa, bool precise) {
  eg_block across_cols = eg_cpu_block(stage, EG_ACROSS_COLS);
  eg_cpu_script script = {
      .stage = stage,
      .register_words = EG_CPU_REGISTER_WORDS * (eg_stage_is_wide(stage) ? 2 : 1),
      .spans_rows = eg_cpu_block(stage, EG_ACROSS_ROWS).span != EG_POINT,
      .spans_cols = across_cols.span != EG_POINT,
      .block_cols = across_cols.length == EG_PER_TILE ? stage->tile_cols : across_cols.length,
  };
  writer w = {.scope = scope,
              .stage = stage,
              .isa = isa,
              .precise = precise,
              .facts = EG_NEW(scope, facts, stage->instruction_count),
              .script = &script};
  int deepest = collect_facts(&w);
  bool early = can_store_early(&w, deepest);
  for (int depth = 1; depth <= deepest; depth++) {
    begin_sweep(&w, EG_POINT);
    add_reductions(&w, depth);
  }
  if (early) add_stores(&w, EG_POINT);
  add_store_sweep(&w, EG_ACROSS_COLS);
  add_store_sweep(&w, EG_ACROSS_ROWS);
  if (!early) add_store_sweep(&w, EG_POINT);
  for (int i = 0; i < script.sweep_count; i++)
    script.register_count =
        (int)eg_greatest(script.register_count, assign_registers(scope, &script.sweeps[i], w.state_registers));
  return script;
}
