#include "problem/build.h"

#include "lower/lower.h"
#include "problem/ways.h"

eg_build *eg_build_graph(eg_scope *scope, const eg_request *request, const eg_binding *arguments, bool general) {
  const eg_signature *signature = &request->signature;
  const int count = signature->input_count + signature->output_count;
  eg_binding *binding = EG_NEW(scope, eg_binding, 1);
  *binding = *arguments;
  eg_parameter *parameters = EG_NEW(scope, eg_parameter, count);
  eg_argument_type *types = EG_NEW(scope, eg_argument_type, count);
  for (int i = 0; i < count; i++) {
    const eg_passed *passed = &binding->passed[i];
    parameters[i] = (eg_parameter){signature->parameters[i].name, passed->type, passed->rank, passed->host_scalar};
    types[i] = (eg_argument_type){passed->type, passed->rank, passed->host_scalar};
  }

  eg_syms *syms = eg_syms_new(scope, (eg_call){binding->views, EG_WORKSPACE_ALIGNMENT, request->processors}, general);
  syms->for_shapes = request->for_shapes;
  const eg_graph *graph = eg_type_program(syms, request->program, types, &signature->metadata, &request->options);

  eg_sym *all_sizes = EG_NEW(scope, eg_sym, (size_t)graph->output_count * EG_MAX_RANK);
  for (int i = 0; i < graph->output_count; i++) {
    const eg_output *output = &graph->outputs[i];
    eg_parameter *parameter = &parameters[output->argument];
    eg_sym *sizes = &all_sizes[(size_t)i * EG_MAX_RANK];
    parameter->type = output->type;
    parameter->rank = output->value->shape.rank;
    for (int axis = 0; axis < parameter->rank; axis++) sizes[axis] = output->value->shape.size[axis];
    eg_must(scope, eg_settle_output(parameter, sizes, syms->example_values, binding, output->argument));
  }

  eg_build *build = EG_NEW(scope, eg_build, 1);
  *build = (eg_build){.variant.output_sizes = all_sizes, .parameters = parameters, .syms = syms, .graph = graph};
  return build;
}

static const uint64_t *replaceable_inputs(eg_scope *scope, const eg_signature *signature, const eg_lowered *lowered) {
  uint64_t *masks = EG_NEW(scope, uint64_t, signature->output_count);
  for (int i = 0; i < lowered->in_place_count; i++) {
    const eg_in_place pair = lowered->in_place[i];
    if (!eg_is_epilogue_input(signature, pair.input)) continue;
    masks[pair.output - signature->input_count] |= UINT64_C(1) << (pair.input - EG_OPERAND_COUNT);
  }
  return masks;
}

static void set_sizes(eg_build *build) {
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    if (!stage->product) continue;
    for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) build->sizes[axis] = eg_product_size(stage, axis);
    return;
  }
}

eg_product_sizes eg_example_sizes(const eg_build *build) {
  eg_product_sizes sizes;
  for (int axis = 0; axis < EG_PRODUCT_AXES; axis++)
    sizes.along[axis] = eg_sym_example(build->syms, build->sizes[axis]);
  return sizes;
}

typedef enum way { USUAL, SPREAD, INDEXED, WAYS } way;

typedef struct attempt {
  const eg_request *request;
  int64_t rows_hint;
  bool general;
  way way;
  const eg_backend *backend;  // even of one that fails
  eg_build *build;
} attempt;

static void attempt_build(eg_scope *scope, void *context) {
  attempt *self = context;
  const eg_request *request = self->request;
  eg_build *build = eg_build_graph(scope, request, request->examples, self->general);
  const eg_options *options = &request->options;
  eg_backend *backend = request->target ? eg_cuda_backend(build->syms, options, request->target, request->card)
                                        : eg_cpu_backend(build->syms, options);
  backend->preferred = request->preferred;
  backend->sizes = request->sizes;
  if (self->rows_hint) backend->sizes.along[EG_ROWS] = self->rows_hint;
  backend->spreads = self->way == SPREAD;
  backend->indexes = self->way == INDEXED;
  self->backend = backend;
  build->chosen_for = backend->sizes;
  eg_workspace *workspace = EG_NEW(scope, eg_workspace, 1);
  workspace->syms = build->syms;
  const eg_lowered lowered = eg_lower(build->graph, options, backend, workspace);
  if (request->target) {
    build->cuda = eg_cuda_generate(backend, lowered.stages, workspace, &build->report);
  } else {
    build->cpu = eg_cpu_prepare(backend, lowered.stages, workspace, &build->report);
  }
  if (!build->report.kernel) build->report.kernel = "";
  build->stages = lowered.stages;
  set_sizes(build);
  build->last_row = INT64_MAX;
  build->variant.may_replace = replaceable_inputs(scope, &request->signature, &lowered);
  build->variant.workspace_bytes = workspace->bytes;
  self->build = build;
}

// The ways may round differently, so with batch_invariant the choice cannot be left to M.
static bool is_open(const attempt *usual, way other) {
  const eg_backend *backend = usual->backend;
  const eg_target *target = usual->request->target;
  if (!backend || usual->general || usual->request->options.batch_invariant) return false;
  return other == SPREAD ? backend->has_cut && backend->met_wide_row : backend->has_gathered && target && target->wgmma;
}

// Any way may have no kernel: for these types, or among those that allow and deny leave.
static bool only_lacks_kernel(eg_status status) { return status == EG_INVALID || status == EG_UNSUPPORTED; }

// NULL if the way has no kernel of its own.
static eg_build *build_another_way(eg_scope *scope, const attempt *usual, way other) {
  attempt self = {usual->request, usual->rows_hint, usual->general, other};
  const eg_status status = eg_scope_try(scope, attempt_build, &self);
  if (!only_lacks_kernel(status)) eg_must(scope, status);
  if (!self.build || self.build->report.candidate_count == 0) return NULL;
  const eg_candidate *chosen = self.build->report.candidates;
  return (other == SPREAD ? chosen->spread > 1 : chosen->indexed) ? self.build : NULL;
}

eg_build *eg_build_program(eg_scope *scope, const eg_request *request, int64_t rows_hint, bool general) {
  attempt usual = {request, rows_hint, general, USUAL};
  const eg_status status = eg_scope_try(scope, attempt_build, &usual);
  const bool has_others = is_open(&usual, SPREAD) || is_open(&usual, INDEXED);
  if (!has_others || !only_lacks_kernel(status)) eg_must(scope, status);
  eg_build *best = usual.build;
  for (way other = SPREAD; other < WAYS; other++) {
    if (is_open(&usual, other)) best = eg_choose_way(scope, request, best, build_another_way(scope, &usual, other));
  }
  if (!best) attempt_build(scope, &usual);  // raises its error again
  return best;
}
