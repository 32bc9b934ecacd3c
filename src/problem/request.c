#include "problem/request.h"

#include <string.h>

#include "base/text.h"
#include "cpu/backend.h"
#include "cuda/gpu.h"
#include "problem/build.h"

static eg_request bind_request(eg_scope *scope, const eg_problem *problem, const eg_program *program,
                               eg_signature signature, const eg_arguments *examples) {
  eg_binding *binding = EG_NEW(scope, eg_binding, 1);
  eg_must(scope, eg_bind(&signature, examples, binding));
  return (eg_request){.problem = problem,
                      .epilogue = problem->declaration.epilogue,
                      .program = program,
                      .options = *problem->declaration.options,
                      .signature = signature,
                      .examples = binding};
}

// ---- For a target ----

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
  eg_match_arguments(scope, problem, examples);
  if (problem->declaration.b_count > 1) {
    eg_raise(scope, EG_UNSUPPORTED,
             "b has %d parts, but this release has kernels for one only: concatenate them along N",
             problem->declaration.b_count);
  }
  eg_request request = bind_request(scope, problem, problem->program, problem->signature, examples);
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

// ---- For typing ----

typedef struct part_reading {
  const eg_problem *problem;
  const eg_passed_inputs *passed;
  int part;
  eg_request request;
} part_reading;

static void read_part(eg_scope *scope, void *context) {
  part_reading *job = context;
  const eg_declaration *declaration = &job->problem->declaration;
  const eg_passed_inputs *passed = job->passed;
  eg_tensor inputs[EG_OPERAND_COUNT + 1] = {passed->operands[0], passed->operands[1 + job->part]};
  eg_arguments arguments = {.size = sizeof arguments, .inputs = inputs, .input_count = EG_OPERAND_COUNT};
  inputs[1].name = "b";
  for (int i = 0; i < passed->other_count; i++) {
    if (strcmp(passed->others[i].name, "offsets") != 0) continue;
    inputs[arguments.input_count++] = passed->others[i];
    break;
  }
  const eg_program *product = eg_parse(scope, NULL);
  const eg_signature signature =
      eg_signature_for(scope, product, declaration->a, &declaration->b[job->part], declaration->grouped);
  job->request = bind_request(scope, job->problem, product, signature, &arguments);
  eg_build_graph(scope, &job->request, job->request.examples, true);
}

static void require_side_by_side(eg_scope *scope, const eg_tensor *first, const eg_tensor *part) {
  if (part->type != first->type) {
    eg_raise(scope, EG_INVALID, "'%s' is %s and 'b' is %s, but b's parts share one type", part->name,
             eg_type_name(part->type), eg_type_name(first->type));
  }
  const int rank = first->rank;
  if (rank >= 2 && part->rank == rank && !memcmp(part->shape, first->shape, (size_t)(rank - 1) * sizeof(int64_t)))
    return;
  eg_raise(scope, EG_INVALID, "'%s' is %s and 'b' is %s, but b's parts are [..., K, N] and differ only in N",
           part->name, eg_print_sizes(part->shape, part->rank).text, eg_print_sizes(first->shape, rank).text);
}

// Types depend only on whether there is a scale, so one number stands for all the parts' tables.
static eg_request join_parts(eg_scope *scope, const eg_problem *problem, const eg_passed_inputs *passed) {
  static const int64_t one_by_one[] = {1, 1};
  const eg_declaration *declaration = &problem->declaration;
  const eg_tensor *parts = passed->operands + 1;
  const int last = parts->rank - 1;
  int64_t shape[EG_MAX_RANK] = {0};
  eg_operand_kind kind = {0};
  for (int i = 0; i < declaration->b_count; i++) {
    if (i > 0) require_side_by_side(scope, parts, &parts[i]);
    shape[last] += parts[i].shape[last];
    kind.has_scale |= declaration->b[i].has_scale;
  }
  memcpy(shape, parts->shape, (size_t)last * sizeof *shape);
  const eg_tensor whole = {sizeof whole,        "b",         NULL, parts->type, parts->device,
                           parts->device_index, parts->rank, shape};
  const eg_tensor scale = {sizeof scale, NULL, NULL, EG_F32, parts->device, parts->device_index, 2, one_by_one};

  eg_arguments arguments = passed->arguments;
  arguments.input_count = EG_OPERAND_COUNT + passed->other_count;
  eg_tensor *inputs = EG_NEW(scope, eg_tensor, (size_t)arguments.input_count);
  arguments.inputs = inputs;
  inputs[0] = passed->operands[0];
  inputs[1] = whole;
  if (kind.has_scale) inputs[1].scale = &scale;
  for (int i = 0; i < passed->other_count; i++) inputs[EG_OPERAND_COUNT + i] = passed->others[i];
  const eg_signature signature = eg_signature_for(scope, problem->program, declaration->a, &kind, declaration->grouped);
  return bind_request(scope, problem, problem->program, signature, &arguments);
}

eg_typing_requests eg_read_typing_requests(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples) {
  const eg_passed_inputs *passed = eg_match_arguments(scope, problem, examples);
  if (problem->declaration.b_count == 1) {
    return (eg_typing_requests){.whole = bind_request(scope, problem, problem->program, problem->signature, examples)};
  }
  eg_typing_requests requests = {.part_count = problem->declaration.b_count};
  for (int part = 0; part < requests.part_count; part++) {
    part_reading job = {.problem = problem, .passed = passed, .part = part};
    const eg_status status = eg_scope_try(scope, read_part, &job);
    if (status != EG_OK) eg_raise(scope, status, "in part %d of b: %s", part, eg_format(scope, "%s", eg_last_error()));
    requests.parts[part] = job.request;
  }
  requests.whole = join_parts(scope, problem, passed);
  return requests;
}
