// A problem whose epilogue goes on from another's outputs.
#include <string.h>

#include "lang/derive/spelling.h"
#include "problem/problem.h"

typedef struct problem_pair {
  const eg_problem *first, *second;
} problem_pair;

static const char **joined(eg_scope *scope, const char *const *first, int *count, const char *const *second,
                           int second_count) {
  const char **names = EG_NEW(scope, const char *, (size_t)*count + (size_t)second_count);
  for (int i = 0; i < *count + second_count; i++) names[i] = i < *count ? first[i] : second[i - *count];
  *count += second_count;
  return names;
}

// Spells the second program with the first one's variables in the place of the inputs that stand for its outputs.
static eg_speller second_speller(const eg_speller *first, const eg_problem *second) {
  eg_scope *scope = first->scope;
  eg_program *renamed = EG_COPY(scope, second->program, 1);
  renamed->inputs = EG_COPY(scope, renamed->inputs, (size_t)renamed->input_count);
  for (int output = 0; output < first->program->output_count; output++) {
    for (int i = 0; i < renamed->input_count; i++) {
      if (strcmp(second->program->inputs[i], second->declaration.tensors[output]) != 0) continue;
      renamed->inputs[i] = eg_spell(first, first->program->syntax->outputs[output]);
    }
  }
  return (eg_speller){.scope = scope, .program = renamed, .prefix = eg_format(scope, "%s_", first->prefix)};
}

static const char *spell_both(eg_scope *scope, const problem_pair *pair, const eg_declaration *both) {
  // Every declared name is a parameter, so that any may go unused, and no variable takes one.
  eg_program named = *pair->first->program;
  int count = both->tensor_count;
  named.unused_inputs = joined(scope, both->tensors, &count, both->scalars, both->scalar_count);
  named.unused_input_count = count;
  const eg_speller first = eg_new_speller(scope, &named), second = second_speller(&first, pair->second);

  eg_text text = {scope}, names = {scope}, values = {scope};
  eg_text_add(&text, "def epilogue(accum");
  for (int i = 0; i < count; i++) eg_text_add(&text, ", %s", named.unused_inputs[i]);
  eg_text_add(&text, "):\n");
  eg_spell_statements(&first, &text, NULL);
  eg_spell_statements(&second, &text, NULL);
  for (int i = 0; i < second.program->output_count; i++) {
    eg_text_add(&names, "%s%s", i ? ", " : "", second.program->outputs[i]);
    eg_text_add(&values, "%s%s", i ? ", " : "", eg_spell(&second, second.program->syntax->outputs[i]));
  }
  const char *outputs = eg_text_string(&names);
  eg_text_add(&text, "  %s = %s\n  return %s\n", outputs, eg_text_string(&values), outputs);
  return eg_text_string(&text);
}

static eg_declaration declare_both(eg_scope *scope, const void *context) {
  const problem_pair *pair = context;
  if (!pair->first || !pair->second) eg_raise(scope, EG_INVALID, "a problem to append is NULL");
  const eg_declaration *second = &pair->second->declaration;
  const int taken = pair->first->program->output_count;
  if (second->tensor_count < taken) {
    eg_raise(scope, EG_INVALID, "the first problem has %d outputs, but the second declares only %d tensors for them",
             taken, second->tensor_count);
  }
  eg_declaration both = pair->first->declaration;
  both.tensors = joined(scope, both.tensors, &both.tensor_count, second->tensors + taken, second->tensor_count - taken);
  both.scalars = joined(scope, both.scalars, &both.scalar_count, second->scalars, second->scalar_count);
  both.epilogue = spell_both(scope, pair, &both);
  return both;
}

eg_status eg_problem_append(const eg_problem *first, const eg_problem *second, const eg_problem **problem) {
  return eg_problem_from(declare_both, &(problem_pair){first, second}, problem);
}
