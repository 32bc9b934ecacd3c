// Any bytes as a problem's text. What is accepted is the one text of its declaration, and answers questions.
#include <stdlib.h>
#include <string.h>

#include "epigemm.h"
#include "fuzz.h"

static void assert_answer(eg_status status) {
  assert(status == EG_OK || ((status == EG_INVALID || status == EG_UNSUPPORTED) && *eg_last_error()));
}

// Types and shapes that suit most declarations.
static eg_tensor example_of(const eg_problem *problem, int index) {
  static const int64_t square[] = {64, 64}, packed[] = {64, 32}, one[] = {1, 1};
  const eg_declaration *declared = eg_problem_declaration(problem);
  const char *name = eg_problem_input_name(problem, index);
  eg_tensor tensor = {.size = sizeof tensor, .type = EG_I8, .rank = 2, .shape = square};
  if (index > 0 && index <= declared->b_count && declared->b[index - 1].packed) tensor.shape = packed;
  if (strchr(name, '.')) tensor.shape = one;
  if (index >= eg_problem_input_count(problem) - declared->scalar_count) tensor.rank = 0;
  if (strcmp(name, "offsets") == 0)
    tensor = (eg_tensor){.size = sizeof tensor, .type = EG_I32, .rank = 1, .shape = one};
  return tensor;
}

static void ask(const eg_problem *problem) {
  static eg_tensor inputs[EG_MAX_PROBLEM_INPUTS];
  static eg_arrangement arrangement = {.size = sizeof arrangement};
  const int count = eg_problem_input_count(problem);
  for (int i = 0; i < count; i++) inputs[i] = example_of(problem, i);
  assert(eg_problem_arrange(problem, inputs, count, &arrangement) == EG_OK);
  eg_shapes *shapes = NULL;
  assert_answer(eg_problem_shapes(problem, &arrangement.arguments, &shapes));
  assert(!shapes || shapes->output_count == eg_problem_output_count(problem));
  eg_shapes_destroy(shapes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup(size ? (const char *)data : "", size);
  assert(text);
  const eg_problem *problem = NULL, *again = NULL;
  const eg_status status = eg_problem_parse(text, &problem);
  assert_answer(status);
  assert(!problem == (status != EG_OK));
  if (problem) {
    assert(eg_problem_create(eg_problem_declaration(problem), &again) == EG_OK);
    assert(strcmp(eg_problem_text(again), text) == 0);
    for (const char *c = text; *c; c++) assert(*c >= ' ' && *c <= '~' && !strchr("\"'\\?{}%$#", *c));
    ask(problem);
  }
  eg_problem_destroy(problem);
  eg_problem_destroy(again);
  free(text);
  return 0;
}
