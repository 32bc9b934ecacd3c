#include "estimate.h"

#include <stdio.h>

enum { MOST_CANDIDATES_SHOWN = 8 };

static void print_shapes(const eg_problem *problem, const eg_shapes *shapes) {
  printf("\ninputs\n");
  for (int i = 0; i < eg_problem_input_count(problem); i++)
    printf("  inputs[%d]: %s\n", i, eg_problem_input_name(problem, i));
  printf("\noutputs\n");
  for (int i = 0; i < shapes->term_count; i++) printf("  t%d = %s\n", i, shapes->terms[i]);
  for (int i = 0; i < shapes->output_count; i++) {
    const eg_output_shape *output = shapes->outputs[i];
    printf("  %s: %s[", output->info.name, eg_type_name(output->info.type));
    for (int axis = 0; axis < output->info.rank; axis++)
      printf("%s%lld", axis ? ", " : "", (long long)output->info.shape[axis]);
    printf("], in general [");
    for (int axis = 0; axis < output->info.rank; axis++) printf("%s%s", axis ? ", " : "", output->formulas[axis]);
    printf("]\n");
  }
  if (shapes->condition_count) printf("\nconditions\n");
  for (int i = 0; i < shapes->condition_count; i++) {
    printf("  %s: %s\n", shapes->conditions[i]->rule, shapes->conditions[i]->formula);
  }
}

static void print_candidates(const eg_estimate *estimate) {
  const int count = estimate->candidate_count;
  if (count) printf("\ncandidates\n");
  for (int i = 0; i < count && i < MOST_CANDIDATES_SHOWN; i++) {
    printf("  %s: about %.1f us\n", estimate->candidates[i]->name, estimate->candidates[i]->microseconds);
  }
  if (count > MOST_CANDIDATES_SHOWN) printf("  and %d more\n", count - MOST_CANDIDATES_SHOWN);
}

void print_estimate(const job *given) {
  const eg_arguments examples = {sizeof examples, as_tensors(given->inputs, given->input_count), given->input_count};
  const eg_problem *problem = NULL;
  eg_shapes *shapes = NULL;
  eg_estimate *estimate = NULL;
  must(eg_problem_infer(given->epilogue, &examples, &given->options, &problem));
  must(eg_problem_shapes(problem, &examples, &shapes));
  must(eg_problem_estimate(problem, &examples, NULL, &estimate));
  printf("problem: %s\ntarget: %s\nlaunches: %d\nworkspace: %zu bytes\nestimate: about %.1f us\n",
         eg_problem_text(problem), estimate->target, estimate->launches, estimate->workspace_bytes,
         estimate->microseconds);
  print_shapes(problem, shapes);
  print_candidates(estimate);
  eg_estimate_destroy(estimate);
  eg_shapes_destroy(shapes);
  eg_problem_destroy(problem);
}
