#include "problem/request.h"

#include "cpu/backend.h"
#include "cuda/gpu.h"

eg_request eg_read_typing_request(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples) {
  eg_match_arguments(scope, problem, examples);
  eg_binding *binding = EG_NEW(scope, eg_binding, 1);
  eg_must(scope, eg_bind(&problem->signature, examples, binding));
  return (eg_request){.problem = problem,
                      .epilogue = problem->declaration.epilogue,
                      .program = problem->program,
                      .options = *problem->declaration.options,
                      .signature = problem->signature,
                      .examples = binding};
}

// Without a GPU that holds the examples, a present card of the target's own kind says more than the typical one.
static int likely_processors(const eg_target *target, int index) {
  const eg_gpu *gpu = NULL;
  const bool present = eg_gpu_open(index, &gpu) == EG_OK && eg_target_for(gpu->capability) == target;
  return present ? gpu->processors : target->processors;
}

static void choose_target(eg_scope *scope, eg_request *request, bool is_hypothetical) {
  const char *name = request->options.target;
  const bool on_cpu = request->examples->device == EG_CPU;
  if (name) request->target = eg_require_target(scope, name);
  if (name ? !request->target : on_cpu) {
    if (!on_cpu && !is_hypothetical) eg_raise(scope, EG_INVALID, "the target is cpu, but the tensors are on a GPU");
    request->processors = eg_cpu_threads();
  } else if (on_cpu || is_hypothetical) {
    request->processors = likely_processors(request->target, request->examples->device_index);
    request->card = request->target;
  } else {
    const eg_gpu *gpu = NULL;
    eg_must(scope, eg_gpu_open(request->examples->device_index, &gpu));
    if (!name) eg_must(scope, eg_gpu_target(gpu, &request->target));
    request->processors = gpu->processors;
    request->card = eg_target_for(gpu->capability) ? eg_target_for(gpu->capability) : request->target;
  }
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

eg_request eg_read_request_for(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples,
                               const char *target) {
  eg_request request = eg_read_typing_request(scope, problem, examples);
  if (target) request.options.target = target;
  choose_target(scope, &request, target != NULL);
  if (request.target && request.examples->device == EG_CPU) {
    eg_forget_addresses(&request.signature, (eg_binding *)request.examples);
  }
  return request;
}

eg_request eg_read_request(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples) {
  return eg_read_request_for(scope, problem, examples, NULL);
}
