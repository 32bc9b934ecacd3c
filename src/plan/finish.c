// Copies out of a draft what running needs, and what the draft can be made from again. Planning leaves some hundred
// times as much behind.
#include "base/text.h"
#include "plan/planning.h"

// ---- What a plan is made from ----

eg_examples eg_examples_of(const eg_request *request) {
  const eg_binding *binding = request->examples;
  const int count = request->signature.input_count + request->signature.output_count;
  return (eg_examples){binding->device, binding->device_index, count, binding->passed, binding->views};
}

eg_examples eg_copy_examples(eg_scope *scope, eg_examples examples) {
  examples.passed = EG_COPY(scope, examples.passed, examples.count);
  examples.views = EG_COPY(scope, examples.views, examples.count);
  return examples;
}

const eg_binding *eg_bind_examples(eg_scope *scope, eg_examples examples) {
  eg_binding *binding = EG_NEW(scope, eg_binding, 1);
  binding->device = examples.device;
  binding->device_index = examples.device_index;
  for (int i = 0; i < examples.count; i++) {
    binding->passed[i] = examples.passed[i];
    binding->views[i] = examples.views[i];
  }
  return binding;
}

const eg_tuning_result *eg_copy_tuning_result(eg_scope *scope, const eg_tuning_result *result) {
  if (!result) return NULL;
  eg_tuning_result *copy = EG_COPY(scope, result, 1);
  const char **const texts[] = {&copy->device,   &copy->target, &copy->arguments,     &copy->options,
                                &copy->epilogue, &copy->kernel, &copy->default_kernel};
  for (int i = 0; i < EG_COUNT(texts); i++) *texts[i] = eg_copy_text(scope, *texts[i]);
  return copy;
}

static eg_tuning copy_tuning(eg_scope *scope, const eg_tuning *tuning) {
  const eg_trial_list timed = {EG_COPY(scope, tuning->timed.trials, tuning->timed.count), tuning->timed.count};
  for (eg_trial *trial = timed.trials; trial < timed.trials + timed.count; trial++) {
    trial->name = eg_copy_text(scope, trial->name);
    trial->dropped = eg_copy_text(scope, trial->dropped);
  }
  return (eg_tuning){eg_copy_tuning_result(scope, tuning->result), timed, eg_copy_text(scope, tuning->note)};
}

// ---- What it runs ----

static eg_phase copy_phase(eg_scope *scope, eg_phase phase) {
  eg_guard *guards = EG_COPY(scope, phase.guards, phase.guard_count);
  for (int i = 0; i < phase.guard_count; i++) guards[i].rule = eg_copy_text(scope, guards[i].rule);
  return (eg_phase){EG_COPY(scope, phase.positions, phase.position_count), phase.position_count, guards,
                    phase.guard_count};
}

static eg_variant copy_variant(eg_scope *scope, eg_variant variant, int output_count) {
  variant.formulas = EG_COPY(scope, variant.formulas, variant.formula_count);
  for (int i = 0; i < EG_PHASE_COUNT; i++) variant.phases[i] = copy_phase(scope, variant.phases[i]);
  variant.output_sizes = EG_COPY(scope, variant.output_sizes, (size_t)output_count * EG_MAX_RANK);
  variant.may_replace = EG_COPY(scope, variant.may_replace, output_count);
  return variant;
}

// The kernels' sources stay with their modules.
static const eg_cuda_program *copy_steps(eg_scope *scope, const eg_cuda_program *program) {
  eg_step *steps = EG_COPY(scope, program->steps, program->step_count);
  for (eg_step *step = steps; step < steps + program->step_count; step++) {
    step->fields = EG_COPY(scope, step->fields, step->field_count);
    step->maps = EG_COPY(scope, step->maps, step->map_count);
  }
  const eg_cuda_program copy = {.steps = steps, .step_count = program->step_count};
  return EG_COPY(scope, &copy, 1);
}

static eg_build *copy_build(eg_scope *scope, const eg_build *build, int output_count) {
  eg_build *copy = EG_NEW(scope, eg_build, 1);
  copy->variant = copy_variant(scope, build->variant, output_count);
  copy->report.kernel = eg_copy_text(scope, build->report.kernel);
  copy->report.launch_count = build->report.launch_count;
  for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) copy->sizes[axis] = build->sizes[axis];
  if (build->cuda) copy->cuda = copy_steps(scope, build->cuda);
  if (build->cpu) copy->cpu = eg_cpu_copy_program(scope, build->cpu);
  return copy;
}

static eg_loaded_kernels copy_loaded(eg_scope *scope, const eg_plan *draft, eg_loaded_kernels loaded) {
  loaded.functions = EG_COPY(scope, loaded.functions, draft->dispatcher.variant_count);
  for (int i = 0; i < draft->dispatcher.variant_count; i++) {
    loaded.functions[i] = EG_COPY(scope, loaded.functions[i], draft->builds[i]->cuda->kernel_count);
  }
  return loaded;
}

// The names and the options' texts are the problem's.
void eg_copy_essentials(const eg_plan *draft, eg_plan *plan) {
  eg_scope *scope = &plan->scope;
  const eg_signature *signature = &draft->dispatcher.signature;
  const int count = draft->dispatcher.variant_count;
  plan->request = draft->request;
  plan->request.examples = NULL;
  plan->request.preferred = eg_copy_text(scope, draft->request.preferred);
  plan->request.options.progress = NULL;
  plan->examples = eg_copy_examples(scope, eg_examples_of(&draft->request));
  plan->tuning = copy_tuning(scope, &draft->tuning);

  eg_variant *variants = EG_NEW(scope, eg_variant, count);
  plan->builds = EG_NEW(scope, eg_build *, count);
  for (int i = 0; i < count; i++) {
    plan->builds[i] = copy_build(scope, draft->builds[i], signature->output_count);
    variants[i] = plan->builds[i]->variant;
    if (draft->builds[i] == draft->example) plan->example = plan->builds[i];
  }
  plan->dispatcher = draft->dispatcher;
  plan->dispatcher.variants = variants;
  plan->dispatcher.signature.parameters =
      EG_COPY(scope, signature->parameters, signature->input_count + signature->output_count);

  plan->loaded = EG_NEW(scope, eg_loaded_kernels, draft->loaded_count);
  plan->loaded_count = draft->loaded_count;
  for (int i = 0; i < plan->loaded_count; i++) plan->loaded[i] = copy_loaded(scope, draft, draft->loaded[i]);
}
