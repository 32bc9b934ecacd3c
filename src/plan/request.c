// Validates and copies what eg_plan_create is given.
#include <string.h>

#include "base/text.h"
#include "cuda/gpu.h"
#include "plan/planning.h"
#include "runtime/sized.h"

_Static_assert(EG_OPERAND_COUNT + EG_MAX_INPUTS + EG_MAX_METADATA + EG_MAX_OUTPUTS <= EG_MAX_ARGUMENTS,
               "a binding holds any program");
_Static_assert(EG_MAX_INPUTS <= 64, "may_replace has a bit for each input");

static const char *copy_setting(eg_scope *scope, const char *text) {
  return text && *text ? eg_format(scope, "%s", text) : NULL;
}

static eg_options read_options(eg_scope *scope, const eg_options *given) {
  eg_options options = {0};
  if (given) eg_must(scope, eg_sized_read("eg_options", given, &options, sizeof options));
  options.size = sizeof options;
  options.target = copy_setting(scope, options.target);
  options.allow = copy_setting(scope, options.allow);
  options.deny = copy_setting(scope, options.deny);
  if (options.out_dtype != EG_NO_TYPE && !eg_type_name(options.out_dtype)) {
    eg_raise(scope, EG_INVALID, "out_dtype is %d, which is no element type", (int)options.out_dtype);
  }
  if (options.max_m < 0 || options.max_m > INT32_MAX) {
    eg_raise(scope, EG_INVALID, "max_m is %lld; it may be 0 to %d", (long long)options.max_m, INT32_MAX);
  }
  if (options.max_candidates < 0) {
    eg_raise(scope, EG_INVALID, "max_candidates is %d; it may not be negative", options.max_candidates);
  }
  return options;
}

static void name_metadata(const eg_metadata *metadata, eg_parameter *parameters) {
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    if (metadata->scale[side]) parameters[metadata->scale[side]].name = side ? "b.scale" : "a.scale";
    if (metadata->zero[side]) parameters[metadata->zero[side]].name = side ? "b.zero" : "a.zero";
  }
  if (metadata->offsets) parameters[metadata->offsets].name = "offsets";
}

static eg_signature name_parameters(eg_scope *scope, const eg_program *program, const eg_arguments *examples) {
  eg_metadata metadata;
  eg_must(scope, eg_find_metadata(examples, EG_OPERAND_COUNT + program->input_count, &metadata));
  const int input_count = EG_OPERAND_COUNT + program->input_count + metadata.count;
  eg_parameter *parameters = EG_NEW(scope, eg_parameter, input_count + program->output_count);
  parameters[0].name = "a";
  parameters[1].name = "b";
  for (int i = 0; i < program->input_count; i++) parameters[EG_OPERAND_COUNT + i].name = program->inputs[i];
  name_metadata(&metadata, parameters);
  for (int i = 0; i < program->output_count; i++) parameters[input_count + i].name = program->outputs[i];
  return (eg_signature){
      parameters, input_count, program->output_count, program->unused_inputs, program->unused_input_count, metadata};
}

// For examples on the host: a present card of the target's own kind says more than the typical one.
static int likely_processors(const eg_target *target) {
  const eg_gpu *gpu = NULL;
  const bool present = eg_gpu_open(0, &gpu) == EG_OK && eg_target_for(gpu->capability) == target;
  return present ? gpu->processors : target->processors;
}

static void choose_target(eg_scope *scope, eg_request *request) {
  const char *name = request->options.target;
  const bool on_cpu = request->examples->device == EG_CPU;
  if (name ? strcmp(name, "cpu") == 0 : on_cpu) {
    if (!on_cpu) eg_raise(scope, EG_INVALID, "the target is cpu, but the tensors are on a GPU");
    request->processors = eg_cpu_threads();
    return;
  }
  if (name) {
    request->target = eg_target_named(name);
    if (!request->target) {
      eg_raise(scope, EG_INVALID, "there is no target '%s'; there are cpu, %s", name, eg_target_names());
    }
    if (on_cpu) {
      request->processors = likely_processors(request->target);
      return;
    }
  }
  const eg_gpu *gpu = NULL;
  eg_must(scope, eg_gpu_open(request->examples->device_index, &gpu));
  if (!name) eg_must(scope, eg_gpu_target(gpu, &request->target));
  request->processors = gpu->processors;
}

void eg_forget_addresses(const eg_signature *signature, eg_binding *binding) {
  enum { SPACING = EG_WORKSPACE_ALIGNMENT, FIRST = 2 * SPACING };  // past the address of an absent output
  const eg_passed *passed = binding->passed;
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    int first = 0;
    while (first < i && (passed[first].type == EG_NO_TYPE || passed[first].data != passed[i].data)) first++;
    binding->views[i].address = FIRST + (int64_t)first * SPACING;
  }
}

eg_request eg_read_request(eg_scope *scope, const char *epilogue, const eg_arguments *examples,
                           const eg_options *options) {
  eg_request request = {.options = read_options(scope, options)};
  request.program = eg_parse(scope, epilogue);
  request.epilogue = eg_format(scope, "%s", epilogue ? epilogue : "accum");
  request.signature = name_parameters(scope, request.program, examples);
  eg_binding *binding = EG_NEW(scope, eg_binding, 1);
  eg_must(scope, eg_bind(&request.signature, examples, binding));
  request.examples = binding;
  choose_target(scope, &request);
  if (request.target && binding->device == EG_CPU) eg_forget_addresses(&request.signature, binding);
  return request;
}
