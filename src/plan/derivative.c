// The public functions on derivatives.
#include "lang/derive/derivative.h"

#include <stdlib.h>

#include "plan/planning.h"

// The caller's pointer is to the first member.
typedef struct owned_derivative {
  eg_derivative derivative;
  eg_scope scope;
} owned_derivative;

typedef struct derivation {
  eg_derivative *result;
  const char *epilogue;
  const eg_arguments *examples;
  const eg_options *options;
  const char *const *wanted;
  int wanted_count;
  uint64_t ignored;
} derivation;

static void derive(eg_scope *scope, void *context) {
  const derivation *job = context;
  if (job->wanted_count < 0) eg_raise(scope, EG_INVALID, "wanted_count is %d", job->wanted_count);
  for (int i = 0; i < job->wanted_count; i++) {
    if (!job->wanted || !job->wanted[i]) eg_raise(scope, EG_INVALID, "wanted name %d is NULL", i);
  }
  const eg_request request = eg_read_request(scope, job->epilogue, job->examples, job->options);
  const eg_build *build = eg_build_graph(scope, &request, request.examples, true);
  eg_type *types = EG_NEW(scope, eg_type, request.program->input_count);
  for (int i = 0; i < request.program->input_count; i++) types[i] = build->parameters[EG_OPERAND_COUNT + i].type;
  *job->result = eg_differentiate(request.program, build->graph, types, job->wanted, job->wanted_count, job->ignored);
}

eg_status eg_derivative_create(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                               const char *const *wanted, int wanted_count, uint64_t ignored,
                               eg_derivative **derivative) {
  if (!derivative) return eg_fail(EG_INVALID, "the pointer that is to receive the derivative is NULL");
  *derivative = NULL;
  owned_derivative *owned = eg_scope_calloc(1, sizeof *owned);
  if (!owned) return eg_fail(EG_NO_MEMORY, "out of memory");
  derivation job = {&owned->derivative, epilogue, examples, options, wanted, wanted_count, ignored};
  const eg_status status = eg_scope_try(&owned->scope, derive, &job);
  if (status == EG_OK) {
    *derivative = job.result;
  } else {
    eg_derivative_destroy(job.result);
  }
  return status;
}

void eg_derivative_destroy(eg_derivative *derivative) {
  owned_derivative *owned = (owned_derivative *)derivative;
  if (owned) eg_scope_free(&owned->scope);
  free(owned);
}
