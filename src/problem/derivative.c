// The public functions on derivatives.
#include "lang/derive/derivative.h"

#include "problem/build.h"
#include "problem/owned.h"

typedef struct derivation {
  const eg_problem *problem;
  const eg_arguments *examples;
  const char *const *wanted;
  int wanted_count;
  uint64_t ignored;
} derivation;

static eg_declaration declare_backward(eg_scope *scope, const derivation *job, const eg_derivative *derivative) {
  eg_declaration declaration = job->problem->declaration;
  const char **tensors = NULL;
  int count = 0;
  for (int i = 0; i < declaration.tensor_count; i++) *EG_PUSH(scope, tensors, count) = declaration.tensors[i];
  for (int i = 0; i < derivative->forward_output_count; i++) {
    if (derivative->saved[i]) *EG_PUSH(scope, tensors, count) = derivative->saved[i];
  }
  for (int i = 0; i < derivative->output_count; i++) {
    if (derivative->gradients[i] && !(job->ignored >> i & 1))
      *EG_PUSH(scope, tensors, count) = derivative->gradients[i];
  }
  // These choose among the forward's kernels, and could leave the backward none.
  eg_options *options = EG_NEW(scope, eg_options, 1);
  *options = *declaration.options;
  options->allow = options->deny = NULL;
  options->max_m = options->max_candidates = 0;

  declaration.epilogue = derivative->backward;
  declaration.options = options;
  declaration.tensors = tensors;
  declaration.tensor_count = count;
  return declaration;
}

// Nothing may raise an error once the derivative holds a reference.
static void make_problems(eg_scope *scope, const derivation *job, eg_derivative *derivative) {
  const eg_declaration backward = declare_backward(scope, job, derivative);
  eg_declaration forward = job->problem->declaration;
  forward.epilogue = derivative->forward;
  eg_must(scope, eg_problem_create(&forward, &derivative->forward_problem));
  if (!derivative->backward) return;
  const eg_status status = eg_problem_create(&backward, &derivative->backward_problem);
  if (status != EG_OK) eg_problem_destroy(derivative->forward_problem);
  eg_must(scope, status);
}

static void derive(eg_scope *scope, void *object, const void *context) {
  const derivation *job = context;
  eg_derivative *derivative = object;
  if (job->wanted_count < 0) eg_raise(scope, EG_INVALID, "wanted_count is %d", job->wanted_count);
  for (int i = 0; i < job->wanted_count; i++) {
    if (!job->wanted || !job->wanted[i]) eg_raise(scope, EG_INVALID, "wanted name %d is NULL", i);
  }
  eg_request request = eg_read_typing_request(scope, job->problem, job->examples);
  // The result points to the program's names, and outlives the problem.
  const eg_program *program = request.program = eg_parse(scope, request.epilogue);
  const eg_build *build = eg_build_graph(scope, &request, request.examples, true);
  eg_type *types = EG_NEW(scope, eg_type, program->input_count);
  for (int i = 0; i < program->input_count; i++) types[i] = build->parameters[EG_OPERAND_COUNT + i].type;
  *derivative = eg_differentiate(program, build->graph, types, job->wanted, job->wanted_count, job->ignored);
  make_problems(scope, job, derivative);
}

eg_status eg_problem_derivative(const eg_problem *problem, const eg_arguments *examples, const char *const *wanted,
                                int wanted_count, uint64_t ignored, eg_derivative **derivative) {
  if (!derivative) return eg_fail_without_receiver("derivative");
  const derivation job = {problem, examples, wanted, wanted_count, ignored};
  void *made = NULL;
  const eg_status status = eg_owned_create(sizeof(eg_derivative), derive, &job, &made);
  *derivative = made;
  return status;
}

eg_status eg_derivative_create(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                               const char *const *wanted, int wanted_count, uint64_t ignored,
                               eg_derivative **derivative) {
  if (derivative) *derivative = NULL;
  const eg_problem *problem = NULL;
  EG_TRY(eg_problem_infer(epilogue, examples, options, &problem));
  const eg_status status = eg_problem_derivative(problem, examples, wanted, wanted_count, ignored, derivative);
  eg_problem_destroy(problem);
  return status;
}

void eg_derivative_destroy(eg_derivative *derivative) {
  if (!derivative) return;
  eg_problem_destroy(derivative->forward_problem);
  eg_problem_destroy(derivative->backward_problem);
  eg_owned_destroy(derivative);
}
