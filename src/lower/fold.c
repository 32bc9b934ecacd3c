#include "lower/fold.h"

static bool reads_accum(const eg_node *node) {
  for (int i = 0; i < node->arg_count; i++) {
    if (node->args[i]->kind == EG_N_ACCUM) return true;
  }
  return false;
}

// The axes that every reader of accum sums over.
static unsigned summed_axes(const eg_graph *graph) {
  for (int i = 0; i < graph->output_count; i++) {
    if (graph->outputs[i].value->kind == EG_N_ACCUM) return 0;
  }
  unsigned axes = ~0U;
  for (int id = 0; id < graph->node_count; id++) {
    const eg_node *node = graph->nodes[id];
    if (reads_accum(node)) axes &= node->kind == EG_N_REDUCE && node->reduction == EG_R_SUM ? node->axes : 0;
  }
  return axes == ~0U ? 0 : axes;
}

static eg_sym continues_k(const eg_graph *graph, const eg_layout *operand, int axis, int k_axis) {
  eg_syms *syms = graph->syms;
  return eg_sym_equal(syms, operand->stride[axis], eg_sym_mul(syms, graph->subproducts->k, operand->stride[k_axis]));
}

// Changes only the product's description.
static bool fold_axis(eg_graph *graph, int axis) {
  eg_syms *syms = graph->syms;
  const int rank = graph->accum_shape.rank;
  eg_subproduct *product = graph->subproducts;
  const eg_sym size = graph->accum_shape.size[axis];
  const eg_sym continues = eg_sym_and(syms, continues_k(graph, &product->a, axis, rank - 1),
                                      continues_k(graph, &product->b, axis, rank - 2));
  if (!eg_sym_could_assume(syms, continues)) return false;
  eg_sym_assume(syms, eg_sym_or(syms, continues, eg_sym_is(syms, size, 1)), "axis %d of a and b continues their K",
                axis - rank);
  product->k = eg_sym_mul(syms, product->k, size);
  graph->accum_shape.size[axis] = EG_SYM_ONE;
  product->a.stride[axis] = product->b.stride[axis] = EG_SYM_ZERO;
  return true;
}

static const eg_node *copy_node(eg_graph *folded, const eg_node *node, const eg_node **copies, unsigned axes) {
  const eg_node **args = EG_NEW(folded->syms->scope, const eg_node *, node->arg_count);
  for (int i = 0; i < node->arg_count; i++) args[i] = copies[node->args[i]->id];
  eg_node copy = *node;
  copy.args = args;
  if (node->kind == EG_N_ACCUM) copy.shape = folded->accum_shape;
  if (reads_accum(node)) {
    copy.axes &= ~axes;
    if (!copy.axes) return args[0];
  }
  folded->position = node->position;
  return eg_node_add(folded, copy);
}

const eg_graph *eg_fold_summed_batches(const eg_graph *graph, const eg_options *options) {
  eg_scope *scope = graph->syms->scope;
  const int m_axis = graph->accum_shape.rank - 2;
  // Integer and fast_accum sums have limits that depend on K. With a single row, strides may fit by chance, and the
  // guard would then refuse every other M.
  if (graph->integer_accum || options->fast_accum || options->batch_invariant) return graph;
  if (eg_graph_has_scales(graph) || graph->groups.grouping != EG_NO_GROUPS || graph->subproduct_count > 1) return graph;
  if (graph->subproducts->gathers[0].argument || graph->subproducts->gathers[1].argument) return graph;
  if (eg_sym_example(graph->syms, graph->accum_shape.size[m_axis]) <= 1) return graph;

  eg_graph *folded = EG_NEW(scope, eg_graph, 1);
  *folded = (eg_graph){graph->syms, EG_COPY(scope, graph->subproducts, 1), 1, graph->accum_shape};
  const unsigned summed = summed_axes(graph);
  unsigned axes = 0;
  for (int axis = m_axis - 1; axis >= 0; axis--) {
    if (summed >> axis & 1 && fold_axis(folded, axis)) axes |= 1U << axis;
  }
  if (!axes) return graph;

  const eg_node **copies = EG_NEW(scope, const eg_node *, graph->node_count);
  for (int id = 0; id < graph->node_count; id++) copies[id] = copy_node(folded, graph->nodes[id], copies, axes);
  for (int i = 0; i < graph->output_count; i++) {
    eg_output output = graph->outputs[i];
    output.value = copies[output.value->id];
    *EG_PUSH(scope, folded->outputs, folded->output_count) = output;
  }
  return folded;
}
