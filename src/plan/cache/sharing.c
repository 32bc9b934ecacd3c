#include "plan/cache/sharing.h"

// A model has a few layers that differ only in their weights' depth. More than this are not layers.
enum { MOST_LAYERS = 6 };

static bool is_empty(eg_product_sizes sizes) {
  return !sizes.along[EG_BATCHES] || !sizes.along[EG_ROWS] || !sizes.along[EG_K];
}

// In a weight's gradient the tokens lie along K, which is then the outer axis of both operands.
static bool sums_over_tokens(const eg_build *build) {
  const eg_graph *graph = build->graph;
  if (graph->groups.grouping) return graph->groups.grouping == EG_GROUPS_SPLIT_K;
  const int last = graph->accum_shape.rank - 1;
  return eg_sym_example(build->syms, graph->subproducts->a.stride[last]) > 1 &&
         eg_sym_example(build->syms, graph->subproducts->b.stride[last - 1]) > 1;
}

// Those that the epilogue does not fix.
static unsigned free_axes(const eg_build *build) {
  unsigned axes = 0;
  for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) {
    axes |= (unsigned)!eg_sym_is_constant(build->syms, build->sizes[axis]) << axis;
  }
  return axes;
}

static bool is_new_layer(const eg_decision *first, const eg_decision *decision, eg_product_axis layer_axis) {
  while (first->sizes.along[layer_axis] != decision->sizes.along[layer_axis]) first = first->next;
  return first == decision;
}

unsigned eg_varying_axes(const eg_decision *first, const eg_options *options, const eg_build *build) {
  const eg_product_sizes sizes = eg_example_sizes(build);
  if (is_empty(sizes) || (options->tune && !options->dynamic)) return 0;
  const eg_product_axis token_axis = sums_over_tokens(build) ? EG_K : EG_ROWS;
  const eg_product_axis layer_axis = token_axis == EG_K ? EG_ROWS : EG_K;
  unsigned in_this_layer = 0, in_any_layer = 0;
  int layers = 0;
  for (const eg_decision *each = first; each; each = each->next) {
    if (is_empty(each->sizes)) continue;
    const unsigned differing = eg_differing_axes(each->sizes, sizes);
    in_any_layer |= differing;
    if (!(differing >> layer_axis & 1)) in_this_layer |= differing;
    if (layers < MOST_LAYERS) layers += is_new_layer(first, each, layer_axis);
  }
  const unsigned seen = in_this_layer ? in_this_layer : layers == MOST_LAYERS ? in_any_layer : 0;
  return (seen | (unsigned)options->dynamic << token_axis) & free_axes(build);
}
