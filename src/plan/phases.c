// Decides when each formula of a variant is computed, so that a call computes only what it needs.
#include "base/text.h"
#include "plan/planning.h"

// A call keeps the values on its stack.
enum { MOST_FORMULAS = 1 << 15 };

typedef enum formula_state { UNUSED, WANTED, SCHEDULED } formula_state;

typedef struct scheduler {
  const eg_syms *syms;
  formula_state *states;
} scheduler;

static int operand_count(eg_formula_op op) {
  if (op <= EG_F_PROCESSORS) return 0;
  return op == EG_F_SELECT ? 3 : 2;
}

static eg_sym operand(const eg_formula *formula, int which) {
  return which == 0 ? formula->x : which == 1 ? formula->y : formula->z;
}

static scheduler new_scheduler(const eg_syms *syms) {
  return (scheduler){syms, EG_NEW(syms->scope, formula_state, syms->count)};
}

static void want(scheduler *self, eg_sym x) {
  if (self->states[x] == UNUSED) self->states[x] = WANTED;
}

// The guards' formulas, the wanted ones, and what those need that no earlier phase has.
static eg_phase close_phase(scheduler *self, const eg_guard *guards, int guard_count) {
  const eg_syms *syms = self->syms;
  for (int i = 0; i < guard_count; i++) want(self, guards[i].holds);
  for (eg_sym x = syms->count - 1; x >= 0; x--) {
    const eg_formula *formula = &syms->formulas[x];
    for (int i = 0; self->states[x] == WANTED && i < operand_count(formula->op); i++) want(self, operand(formula, i));
  }
  eg_sym *positions = NULL;
  int count = 0;
  for (eg_sym x = 0; x < syms->count; x++) {
    if (self->states[x] != WANTED) continue;
    self->states[x] = SCHEDULED;
    *EG_PUSH(syms->scope, positions, count) = x;
  }
  return (eg_phase){positions, count, guards, guard_count};
}

eg_phase eg_formulas_behind(const eg_syms *syms, const eg_sym *roots, int count) {
  scheduler self = new_scheduler(syms);
  for (int i = 0; i < count; i++) want(&self, roots[i]);
  return close_phase(&self, NULL, 0);
}

static void want_step(scheduler *self, const eg_step *step) {
  want(self, step->blocks);
  for (int i = 0; i < step->field_count; i++) want(self, step->fields[i].value);
  for (int i = 0; i < step->map_count; i++) {
    const eg_tensor_map *map = &step->maps[i];
    want(self, map->address);
    for (int axis = 0; axis < map->rank; axis++) {
      want(self, map->size[axis]);
      want(self, map->box[axis]);
      want(self, map->stride_bytes[axis]);
    }
  }
}

static const bool *find_uses_of_outputs(const eg_syms *syms, int first_output) {
  bool *uses = EG_NEW(syms->scope, bool, syms->count);
  for (eg_sym x = 0; x < syms->count; x++) {
    const eg_formula *formula = &syms->formulas[x];
    uses[x] = formula->op >= EG_F_ADDRESS && formula->op <= EG_F_SCALAR && formula->x >= first_output;
    for (int i = 0; i < operand_count(formula->op); i++) uses[x] |= uses[operand(formula, i)];
  }
  return uses;
}

typedef struct guard_list {
  eg_guard *guards;
  int count;
} guard_list;

static guard_list guard_rows(const eg_build *build) {
  eg_syms *syms = build->syms;
  guard_list list = {0};
  if (build->first_row > 0) {
    *EG_PUSH(syms->scope, list.guards, list.count) =
        (eg_guard){eg_sym_less(syms, eg_sym_constant(syms, build->first_row - 1), build->sizes[EG_ROWS]),
                   eg_format(syms->scope, "the product has at least %lld rows", (long long)build->first_row)};
  }
  if (build->last_row < INT64_MAX) {
    *EG_PUSH(syms->scope, list.guards, list.count) =
        (eg_guard){eg_sym_less(syms, build->sizes[EG_ROWS], eg_sym_constant(syms, build->last_row + 1)),
                   eg_format(syms->scope, "the product has at most %lld rows", (long long)build->last_row)};
  }
  return list;
}

void eg_schedule_formulas(eg_build *build, const eg_signature *signature) {
  const eg_syms *syms = build->syms;
  eg_variant *variant = &build->variant;
  const guard_list on_rows = guard_rows(build);
  if (syms->count > MOST_FORMULAS) {
    eg_raise(syms->scope, EG_UNSUPPORTED, "the epilogue is too large: it has %d sizes and strides, of at most %d",
             syms->count, MOST_FORMULAS);
  }
  const bool *uses_outputs = find_uses_of_outputs(syms, signature->input_count);
  guard_list on_inputs = {0}, on_outputs = {0};
  for (int i = 0; i < syms->guard_count; i++) {
    guard_list *list = uses_outputs[syms->guards[i].holds] ? &on_outputs : &on_inputs;
    *EG_PUSH(syms->scope, list->guards, list->count) = syms->guards[i];
  }

  scheduler self = new_scheduler(syms);
  variant->formulas = syms->formulas;
  variant->formula_count = syms->count;
  variant->phases[EG_PHASE_ROWS] = close_phase(&self, on_rows.guards, on_rows.count);
  for (int i = 0; i < signature->output_count * EG_MAX_RANK; i++) want(&self, variant->output_sizes[i]);
  variant->phases[EG_PHASE_INPUTS] = close_phase(&self, on_inputs.guards, on_inputs.count);
  want(&self, variant->workspace_bytes);
  variant->phases[EG_PHASE_OUTPUTS] = close_phase(&self, on_outputs.guards, on_outputs.count);
  for (int i = 0; build->cuda && i < build->cuda->step_count; i++) want_step(&self, &build->cuda->steps[i]);
  for (eg_sym x = 0; build->cpu && x < syms->count; x++) want(&self, x);
  variant->phases[EG_PHASE_LAUNCH] = close_phase(&self, syms->checks, syms->check_count);
}

void eg_make_dispatcher(eg_plan *plan) {
  eg_dispatcher *dispatcher = &plan->dispatcher;
  eg_variant *variants = EG_NEW(&plan->scope, eg_variant, dispatcher->variant_count);
  dispatcher->signature = plan->request.signature;
  dispatcher->signature.parameters = plan->example->parameters;
  dispatcher->variants = variants;
  for (int i = 0; i < dispatcher->variant_count; i++) {
    eg_schedule_formulas(plan->builds[i], &dispatcher->signature);
    variants[i] = plan->builds[i]->variant;
    if (variants[i].formula_count > dispatcher->value_count) dispatcher->value_count = variants[i].formula_count;
  }
}
