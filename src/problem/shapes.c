// The outputs' types and shapes: as numbers, and as formulas of the flat list's sizes.
#include <string.h>

#include "base/text.h"
#include "problem/build.h"
#include "problem/expressions.h"
#include "problem/owned.h"

typedef struct answer {
  eg_scope *scope;
  eg_terms terms;
  const eg_condition **conditions;
  int condition_count;
} answer;

static bool is_part_of_b(const eg_signature *signature, int argument) {
  bool found = false;
  for (int i = 0; i < signature->metadata.part_count[1]; i++)
    found |= signature->metadata.parts[1][i].values == argument;
  return found;
}

// The flat list has 4-bit weights as bytes, [..., N, ceil(K / 2)].
static const char *print_argument_size(eg_scope *scope, const void *context, int argument, int axis) {
  const eg_request *request = context;
  const eg_passed *passed = request->examples->passed;
  const int input = eg_input_named(request->problem, request->signature.parameters[argument].name);
  const int rank = passed[argument].rank;
  const bool is_packed = request->problem->declaration.b->packed && is_part_of_b(&request->signature, argument);
  if (!is_packed || axis < rank - 2) return eg_print_input_size(scope, NULL, input, axis);
  if (axis == rank - 1) return eg_print_input_size(scope, NULL, input, rank - 2);
  if (request->problem->declaration.a->index_axis == 1)
    return eg_print_input_size(scope, NULL, request->problem->parts[0][0].index, 0);
  return eg_print_input_size(scope, NULL, 0, passed[0].rank - 1);
}

// ---- Typing with N left open ----

typedef struct open_typing {
  eg_request request;
  const eg_build *build;
} open_typing;

// The typer treats a constant size of 1 in ways of its own, so a size that follows from N alone must stay 1, or not 1.
static void guard_unit_widths(eg_scope *scope, const eg_signature *signature, const eg_build *build) {
  eg_syms *syms = build->syms;
  const int count = syms->count, last_axis = build->parameters[1].rank - 1;
  const eg_part_arguments *b = signature->metadata.parts[1];
  bool *from_width = EG_NEW(scope, bool, (size_t)count);
  for (int i = 0; i < count; i++) {
    const eg_formula *f = &syms->formulas[i];
    const bool is_arithmetic = f->op >= EG_F_ADD && f->op <= EG_F_MAX;
    const bool is_width = f->op == EG_F_SHAPE &&
                          (b->index_axis == 1 ? f->x == b->index : is_part_of_b(signature, f->x) && f->y == last_axis);
    from_width[i] = is_arithmetic ? from_width[f->x] && from_width[f->y] : f->op == EG_F_CONSTANT || is_width;
  }
  for (int i = 0; i < build->graph->node_count; i++) {
    const eg_shape *shape = &build->graph->nodes[i]->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
      if (!from_width[shape->size[axis]]) continue;
      const eg_sym is_one = eg_sym_is(syms, shape->size[axis], 1);
      if (!eg_sym_require(syms, is_one, "a width is 1"))
        eg_sym_require(syms, eg_sym_not(syms, is_one), "a width is not 1");
    }
  }
}

static void type_openly(eg_scope *scope, void *context) {
  open_typing *job = context;
  job->request.for_shapes = true;
  job->build = eg_build_graph(scope, &job->request, job->request.examples, true);
  guard_unit_widths(scope, &job->request.signature, job->build);
}

static bool have_same_outputs(const eg_build *x, const eg_build *y) {
  for (int i = 0; i < x->graph->output_count; i++) {
    const int argument = x->graph->outputs[i].argument, rank = x->parameters[argument].rank;
    const int64_t *shape = x->syms->example.arguments[argument].shape;
    if (y->parameters[argument].type != x->parameters[argument].type || y->parameters[argument].rank != rank ||
        memcmp(y->syms->example.arguments[argument].shape, shape, (size_t)rank * sizeof *shape) != 0) {
      return false;
    }
  }
  return true;
}

// A plan fixes N, and its typing is what counts. Formulas that leave N open serve more calls, where they agree with it.
static const eg_build *type_for_shapes(eg_scope *scope, const eg_request *request) {
  const eg_build *fixed = eg_build_graph(scope, request, request->examples, true);
  open_typing job = {.request = *request};
  const eg_status status = eg_scope_try(scope, type_openly, &job);
  if (status != EG_INVALID && status != EG_UNSUPPORTED) eg_must(scope, status);
  return status == EG_OK && have_same_outputs(fixed, job.build) ? job.build : fixed;
}

// ---- The answer ----

static void add_condition(answer *self, const char *formula, const char *rule) {
  if (strcmp(formula, "True") == 0) return;
  for (int i = 0; i < self->condition_count; i++) {
    if (strcmp(self->conditions[i]->formula, formula) == 0) return;
  }
  eg_condition *condition = EG_NEW(self->scope, eg_condition, 1);
  *condition = (eg_condition){.formula = formula, .rule = rule};
  *EG_PUSH(self->scope, self->conditions, self->condition_count) = condition;
}

static eg_expression_printer *add_guards(answer *self, const eg_build *build, const eg_request *request) {
  const eg_syms *syms = build->syms;
  eg_expression_printer *printer =
      eg_expression_printer_new(&self->terms, syms->formulas, print_argument_size, request);
  for (int i = 0; i < syms->guard_count; i++) {
    add_condition(self, eg_print_condition(printer, syms->guards[i].holds), syms->guards[i].rule);
  }
  return printer;
}

static const eg_output_shape *describe_output(eg_scope *scope, const eg_build *build, eg_expression_printer *printer,
                                              int index) {
  const eg_parameter *parameter = &build->parameters[build->graph->outputs[index].argument];
  eg_output_shape *output = EG_NEW(scope, eg_output_shape, 1);
  output->info = (eg_output_info){.size = sizeof output->info,
                                  .name = eg_format(scope, "%s", parameter->name),
                                  .type = parameter->type,
                                  .rank = parameter->rank};
  for (int axis = 0; axis < parameter->rank; axis++) {
    const eg_sym size = build->variant.output_sizes[index * EG_MAX_RANK + axis];
    output->info.shape[axis] = eg_sym_example(build->syms, size);
    output->formulas[axis] = eg_print_size(printer, size);
  }
  return output;
}

typedef struct question {
  const eg_problem *problem;
  const eg_arguments *arguments;
} question;

static void find_shapes(eg_scope *scope, void *object, const void *context) {
  const question *job = context;
  const eg_request request = eg_read_typing_request(scope, job->problem, job->arguments);
  answer self = {.scope = scope, .terms.scope = scope};
  const eg_build *build = type_for_shapes(scope, &request);
  eg_expression_printer *printer = add_guards(&self, build, &request);
  const int count = build->graph->output_count;
  const eg_output_shape **outputs = EG_NEW(scope, const eg_output_shape *, (size_t)count);
  for (int i = 0; i < count; i++) outputs[i] = describe_output(scope, build, printer, i);
  *(eg_shapes *)object = (eg_shapes){.size = sizeof(eg_shapes),
                                     .output_count = count,
                                     .term_count = self.terms.count,
                                     .condition_count = self.condition_count,
                                     .outputs = outputs,
                                     .terms = self.terms.texts,
                                     .conditions = self.conditions};
}

eg_status eg_problem_shapes(const eg_problem *problem, const eg_arguments *arguments, eg_shapes **shapes) {
  if (!shapes) return eg_fail_without_receiver("shapes");
  void *made = NULL;
  const eg_status status = eg_owned_create(sizeof(eg_shapes), find_shapes, &(question){problem, arguments}, &made);
  *shapes = made;
  return status;
}

void eg_shapes_destroy(eg_shapes *shapes) { eg_owned_destroy(shapes); }
