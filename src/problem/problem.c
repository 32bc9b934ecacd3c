// A problem's life, and what it tells without arguments.
#include "problem/problem.h"

#include "problem/owned.h"

typedef struct creation {
  eg_declaration_reader *read;
  const void *context;
  eg_declaration declaration;
} creation;

static void fill_problem(eg_scope *scope, void *object, const void *declaration) {
  eg_problem *problem = object;
  *problem = *eg_declare(scope, declaration);
  atomic_init(&problem->references, 1);
}

eg_status eg_problem_create(const eg_declaration *declaration, const eg_problem **problem) {
  if (!problem) return eg_fail_without_receiver("problem");
  void *made = NULL;
  const eg_status status = eg_owned_create(sizeof(eg_problem), fill_problem, declaration, &made);
  *problem = made;
  return status;
}

static void read_declaration(eg_scope *scope, void *context) {
  creation *job = context;
  job->declaration = job->read(scope, job->context);
}

eg_status eg_problem_from(eg_declaration_reader *read, const void *context, const eg_problem **problem) {
  if (!problem) return eg_fail_without_receiver("problem");
  *problem = NULL;
  eg_scope scope = {0};
  creation job = {read, context};
  eg_status status = eg_scope_try(&scope, read_declaration, &job);
  if (status == EG_OK) status = eg_problem_create(&job.declaration, problem);
  eg_scope_free(&scope);
  return status;
}

const eg_problem *eg_problem_retain(const eg_problem *problem) {
  if (problem) atomic_fetch_add(&((eg_problem *)problem)->references, 1);
  return problem;
}

void eg_problem_destroy(const eg_problem *problem) {
  eg_problem *counted = (eg_problem *)problem;
  if (counted && atomic_fetch_sub(&counted->references, 1) == 1) eg_owned_destroy(counted);
}

const char *eg_problem_text(const eg_problem *problem) { return problem ? problem->text : NULL; }

const eg_declaration *eg_problem_declaration(const eg_problem *problem) {
  return problem ? &problem->declaration : NULL;
}

int eg_problem_input_count(const eg_problem *problem) { return problem ? problem->input_count : 0; }
int eg_problem_output_count(const eg_problem *problem) { return problem ? problem->program->output_count : 0; }

const char *eg_problem_input_name(const eg_problem *problem, int index) {
  return index >= 0 && index < eg_problem_input_count(problem) ? problem->inputs[index] : NULL;
}

const char *eg_problem_output_name(const eg_problem *problem, int index) {
  return index >= 0 && index < eg_problem_output_count(problem) ? problem->program->outputs[index] : NULL;
}
