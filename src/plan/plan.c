// The public functions that use a plan.
#include <stdlib.h>

#include "check/check.h"
#include "plan/planning.h"
#include "runtime/cuda/debug.h"
#include "runtime/sized.h"

// ---- Using ----

static eg_status fail_null(const char *what) { return eg_fail(EG_INVALID, "%s is NULL", what); }

// `loaded` is NULL for arguments on the host.
static eg_status bind(const eg_plan *plan, const eg_arguments *arguments, eg_binding *binding,
                      const eg_loaded_kernels **loaded) {
  EG_TRY(eg_bind(&plan->dispatcher.signature, arguments, binding));
  *loaded = NULL;
  if (binding->device == EG_CPU) return EG_OK;
  for (int i = 0; i < plan->loaded_count; i++) {
    *loaded = &plan->loaded[i];
    if ((*loaded)->gpu->index == binding->device_index) return EG_OK;
  }
  return eg_fail(EG_REPLAN, "these arguments need a plan of their own: this one, for %s, is not loaded on GPU %d",
                 plan->request.target ? plan->request.target->name : "the CPU", binding->device_index);
}

static int processors(const eg_plan *plan, const eg_loaded_kernels *loaded) {
  return loaded ? loaded->gpu->processors : plan->request.processors;
}

static eg_status ask(const eg_plan *plan, const eg_arguments *arguments, eg_binding *binding, eg_choice *choice) {
  const eg_loaded_kernels *loaded = NULL;
  EG_TRY(bind(plan, arguments, binding, &loaded));
  if (plan->request.target && !loaded) eg_forget_addresses(&plan->dispatcher.signature, binding);
  int64_t values[plan->dispatcher.value_count];
  return eg_dispatch(&plan->dispatcher, binding, processors(plan, loaded), values, choice);
}

int eg_plan_output_count(const eg_plan *plan) { return plan ? plan->dispatcher.signature.output_count : 0; }
int eg_plan_launches(const eg_plan *plan) { return plan ? plan->example->report.launch_count : 0; }

eg_status eg_plan_output_info(const eg_plan *plan, const eg_arguments *arguments, int index, eg_output_info *info) {
  if (!plan) return fail_null("the plan");
  eg_binding binding;
  eg_choice choice;
  EG_TRY(ask(plan, arguments, &binding, &choice));
  return eg_describe_output(&plan->dispatcher.signature, &binding, index, info);
}

eg_status eg_plan_workspace_size(const eg_plan *plan, const eg_arguments *arguments, size_t *bytes) {
  if (!plan || !bytes) return fail_null(plan ? "the pointer that is to receive the size" : "the plan");
  eg_binding binding;
  eg_choice choice;
  EG_TRY(ask(plan, arguments, &binding, &choice));
  *bytes = choice.workspace_bytes;
  return EG_OK;
}

eg_status eg_plan_layout(const eg_plan *plan, const eg_arguments *arguments, eg_output_info *outputs,
                         size_t *workspace_bytes) {
  eg_binding binding;
  eg_choice choice;
  EG_TRY(ask(plan, arguments, &binding, &choice));
  *workspace_bytes = choice.workspace_bytes;
  for (int i = 0; i < eg_plan_output_count(plan); i++) {
    outputs[i].size = sizeof *outputs;
    EG_TRY(eg_describe_output(&plan->dispatcher.signature, &binding, i, &outputs[i]));
  }
  return EG_OK;
}

bool eg_plan_serves(const eg_plan *plan, const eg_arguments *arguments) {
  return eg_plan_workspace_size(plan, arguments, &(size_t){0}) == EG_OK;
}

// Formulas that overflow are left for the guards to find.
eg_product_sizes eg_sizes_for(eg_scope *scope, const eg_plan *plan, const eg_binding *binding) {
  const eg_build *build = plan->example;
  int64_t *values = EG_NEW(scope, int64_t, build->variant.formula_count);
  const eg_call call = {binding->views, EG_WORKSPACE_ALIGNMENT, plan->request.processors};
  (void)eg_evaluate(build->variant.formulas, 0, build->variant.formula_count, &call, values);
  eg_product_sizes sizes;
  for (int axis = 0; axis < EG_PRODUCT_AXES; axis++) sizes.along[axis] = values[build->sizes[axis]];
  return sizes;
}

static eg_status run_on_cpu(const eg_plan *plan, eg_binding *binding, void *workspace, size_t workspace_bytes) {
  if (plan->request.target) {
    return eg_fail(EG_INVALID, "the plan is for %s, but the tensors are on the CPU", plan->request.target->name);
  }
  int64_t values[plan->dispatcher.value_count];
  eg_choice choice;
  EG_TRY(eg_dispatch_run(&plan->dispatcher, binding, plan->request.processors, 0, workspace, workspace_bytes, values,
                         &choice));
  return eg_cpu_run(plan->builds[choice.variant]->cpu, values);
}

// Grids are cut to the context's multiprocessors. The kernels are the whole GPU's, so that the bits are too.
static eg_status run_in(const eg_context *context, const eg_plan *plan, const eg_loaded_kernels *loaded,
                        eg_binding *binding, void *workspace, size_t workspace_bytes, void *stream) {
  int64_t values[plan->dispatcher.value_count];
  eg_choice choice;
  EG_TRY(eg_dispatch_run(&plan->dispatcher, binding, context->processors, eg_withheld(context), workspace,
                         workspace_bytes, values, &choice));
  const eg_build *build = plan->builds[choice.variant];
  const eg_launch launch = {.steps = build->cuda->steps,
                            .step_count = build->cuda->step_count,
                            .context = context,
                            .functions = loaded->functions[choice.variant],
                            .print_step = plan->request.options.debug ? eg_print_step : NULL};
  return eg_launch_steps(&launch, values, stream);
}

eg_status eg_plan_run(const eg_plan *plan, const eg_arguments *arguments, void *workspace, size_t workspace_bytes,
                      void *stream) {
  if (!plan) return fail_null("the plan");
  eg_binding binding;
  const eg_loaded_kernels *loaded = NULL;
  EG_TRY(bind(plan, arguments, &binding, &loaded));
  if (!loaded) return run_on_cpu(plan, &binding, workspace, workspace_bytes);
  eg_context context;
  EG_TRY(eg_context_enter(loaded->gpu, stream, &context));
  const eg_status status = run_in(&context, plan, loaded, &binding, workspace, workspace_bytes, stream);
  eg_context_leave(&context);
  return status;
}

// ---- Describing ----

typedef struct describing {
  eg_plan draft;
  eg_description what;
  char *text;
} describing;

static void describe(eg_scope *scope, void *context) {
  describing *job = context;
  const char *text = eg_describe_draft(&job->draft, job->what);
  const size_t bytes = strlen(text) + 1;
  job->text = eg_scope_calloc(bytes, 1);
  if (!job->text) eg_raise(scope, EG_NO_MEMORY, "out of memory");
  memcpy(job->text, text, bytes);
}

// Of threads that race, the first one's text stays.
static eg_status add_description(eg_plan *plan, eg_description what) {
  describing job = {.what = what};
  eg_status status = eg_redraft_plan(plan, &job.draft);
  if (status == EG_OK) status = eg_scope_try(&job.draft.scope, describe, &job);
  eg_scope_free(&job.draft.scope);
  if (!atomic_compare_exchange_strong(&plan->descriptions[what], &(char *){NULL}, job.text)) free(job.text);
  return status;
}

eg_status eg_plan_describe(const eg_plan *plan, eg_description what, const char **text) {
  if (!plan || !text) return fail_null(plan ? "the pointer that is to receive the text" : "the plan");
  if ((unsigned)what >= EG_DESCRIPTION_COUNT) return eg_fail(EG_INVALID, "there is no description %d", (int)what);
  if (what == EG_DESCRIBE_KERNEL) {
    *text = plan->example->report.kernel;
    return EG_OK;
  }
  if (!plan->descriptions[what]) EG_TRY(add_description((eg_plan *)plan, what));
  *text = plan->descriptions[what];
  return EG_OK;
}

// ---- Checking ----

typedef struct checking {
  const eg_request *request;
  eg_binding binding;
  eg_check_report report;
} checking;

// The program is typed afresh, so the check rests on none of the plan's guards.
static void check(eg_scope *scope, void *context) {
  checking *job = context;
  const eg_build *build = eg_build_graph(scope, job->request, &job->binding, true);
  job->report = eg_check_outputs(build->graph, &job->request->options, job->request->target != NULL);
}

eg_status eg_plan_check(const eg_plan *plan, const eg_arguments *arguments, eg_check_report *report) {
  if (!plan) return fail_null("the plan");
  checking job = {&plan->request};
  EG_TRY(eg_bind(&plan->request.signature, arguments, &job.binding));
  if (job.binding.device != EG_CPU) return eg_fail(EG_INVALID, "checking needs copies of the tensors on the host");
  EG_TRY(eg_bind_memory(&plan->request.signature, &job.binding));
  eg_scope scope = {0};
  const eg_status status = eg_scope_try(&scope, check, &job);
  eg_scope_free(&scope);
  return status == EG_OK ? eg_sized_write("eg_check_report", report, &job.report, sizeof job.report) : status;
}
