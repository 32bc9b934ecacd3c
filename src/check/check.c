#include "check/check.h"

#include <float.h>
#include <stdio.h>

#include "check/evaluate.h"
#include "check/integers.h"
#include "check/operands.h"
#include "check/product.h"
#include "runtime/binding.h"

// About 20 seconds of work: a product of 4096^3.
#define MOST_MULTIPLICATIONS 0x1p36

typedef struct judge {
  const eg_graph *graph;
  eg_evaluator *evaluator;
  bool approximates;
  int64_t band_step;  // every so many bands of rows are compared, and the last
  eg_check_report report;
} judge;

// After a fast approximation a narrow result may be off by a unit in its last place or by 1e-5. Rounding explains
// half a unit.
static eg_range allow_for_approximation(eg_range x, eg_type type) {
  switch (type) {
    case EG_F16: return eg_range_widen(x, 0x1p-11, 1e-5);
    case EG_BF16: return eg_range_widen(x, 0x1p-8, 1e-5);
    case EG_E4M3: return eg_range_widen(x, 0x1p-4, 1e-5);
    case EG_E5M2: return eg_range_widen(x, 0x1p-3, 1e-5);
    default: return x;
  }
}

static bool holds(eg_range x, double value) {
  return eg_range_is_nan(x) ? isnan(value) : value >= x.low - FLT_MIN && value <= x.high + FLT_MIN;
}

static eg_range_text print_range(eg_range x, eg_type type) {
  if (eg_is_wide_integer(type)) return eg_integer_range_text(x);
  const int digits = type == EG_F64 ? 17 : 10;
  eg_range_text text;
  (void)snprintf(text.low, sizeof text.low, "%.*g", digits, x.low);
  (void)snprintf(text.high, sizeof text.high, "%.*g", digits, x.high);
  return text;
}

static void compare_element(judge *self, const eg_output *output, int64_t position) {
  const eg_syms *syms = self->graph->syms;
  const eg_view *view = &syms->example.arguments[output->argument];
  const int rank = output->value->shape.rank;
  int64_t index[EG_MAX_RANK], offset = 0, rest = position;
  for (int axis = rank - 1; axis >= 0; rest /= view->shape[axis--]) {
    index[axis] = rest % view->shape[axis];
    offset += index[axis] * view->strides[axis];
  }
  const eg_range found = eg_read_exactly(syms, output->argument, output->type, offset);
  eg_range exact = eg_range_at(self->evaluator, output->value, position);
  const bool wide_integer = eg_is_wide_integer(output->type);
  const bool undecided = eg_range_is_anything(exact) || (exact.low == INT32_MIN && exact.high == INT32_MAX) ||
                         (wide_integer && eg_integer_range_is_undecided(exact));
  if (self->approximates) exact = allow_for_approximation(exact, output->type);
  const eg_range allowed = eg_range_converted(output->value, exact, output->type);

  eg_check_report *report = &self->report;
  report->compared++;
  report->undecided += undecided;
  if (undecided || (wide_integer ? eg_integer_range_holds(allowed, found) : holds(allowed, found.low))) return;
  if (report->wrong++) return;
  const eg_range_text bounds = print_range(allowed, output->type);
  (void)snprintf(report->first_wrong, sizeof report->first_wrong, "%.40s%.80s is %s, but must be from %s to %s",
                 output->name, eg_print_sizes(index, rank).text, print_range(found, output->type).low, bounds.low,
                 bounds.high);
}

static void compare_output(judge *self, const eg_output *output) {
  eg_syms *syms = self->graph->syms;
  const eg_shape *shape = &output->value->shape;
  const int64_t count = eg_sym_example(syms, eg_shape_count(syms, shape, ~0U));
  const int64_t band = EG_BAND_ROWS * (shape->rank > 1 ? eg_sym_example(syms, shape->size[shape->rank - 1]) : 1);
  self->report.elements += count;
  for (int64_t first = 0; first < count; first += band) {
    if (first / band % self->band_step != 0 && first + band < count) continue;
    for (int64_t i = first; i < first + band && i < count; i++) compare_element(self, output, i);
  }
}

eg_check_report eg_check_outputs(const eg_graph *graph, const eg_options *options, bool ran_on_gpu) {
  eg_syms *syms = graph->syms;
  judge self = {.graph = graph,
                .evaluator = eg_evaluator_new(graph, options, ran_on_gpu),
                .report.size = sizeof(eg_check_report)};
  const unsigned axes = graph->groups.grouping == EG_GROUPS_SPLIT_K ? ~1U : ~0U;  // such groups share one K
  const double multiplications = (double)eg_sym_example(syms, eg_shape_count(syms, &graph->accum_shape, axes)) *
                                 (double)eg_sym_example(syms, eg_whole_k(graph));
  self.band_step =
      (int64_t)fmin(ceil(multiplications / MOST_MULTIPLICATIONS), INT32_MAX) | 1;  // odd, to drift across tiles
  for (int i = 0; i < graph->node_count; i++) {
    self.approximates |= graph->nodes[i]->kind == EG_N_APPLY && eg_is_approximated(graph->nodes[i]->op);
  }
  for (int i = 0; i < graph->output_count; i++) compare_output(&self, &graph->outputs[i]);
  return self.report;
}
