#include "lower/put.h"

// A store compares its entry with all later ones, for every few elements. Past this a launch that does so once is
// cheaper.
enum { LONGEST_SCANNED_INDEX = 32 };

static bool needs_masking(const eg_graph *graph, const eg_options *options, const eg_node *node) {
  if (node->kind != EG_N_PUT) return false;
  eg_syms *syms = graph->syms;
  const eg_node *index = node->args[EG_PUT_INDEX];
  const eg_sym is_short = eg_sym_less(syms, index->shape.size[0], eg_sym_constant(syms, LONGEST_SCANNED_INDEX + 1));
  // A plan for a range of rows must serve them all.
  if (is_short != EG_SYM_ONE && options->max_m > LONGEST_SCANNED_INDEX) return true;
  return !eg_sym_assume(syms, is_short, "%s has at most %d entries", index->name, LONGEST_SCANNED_INDEX);
}

static const eg_node *masked(eg_graph *graph, const eg_node *index) {
  const eg_sym count = index->shape.size[0];
  const eg_node *none = eg_node_integer(graph, -1);
  const eg_node *down = eg_node_reshape(graph, index, (eg_shape){2, {count, EG_SYM_ONE}});
  const eg_node *equal = eg_node_apply(graph, EG_OP_EQUAL, down, index, NULL);
  const eg_node *entries = eg_node_apply(graph, EG_OP_WHERE, equal, eg_node_index(graph, 2, 1, count), none);
  const eg_node *last = eg_node_reshape(graph, eg_node_reduce(graph, EG_R_MAX, entries, 1U << 1), index->shape);
  const eg_node *is_last = eg_node_apply(graph, EG_OP_EQUAL, last, eg_node_index(graph, 1, 0, count), NULL);
  return eg_node_apply(graph, EG_OP_WHERE, is_last, index, none);
}

const eg_graph *eg_mask_long_indices(const eg_graph *graph, const eg_options *options) {
  eg_scope *scope = graph->syms->scope;
  bool any = false;
  for (int id = 0; id < graph->node_count; id++) any |= needs_masking(graph, options, graph->nodes[id]);
  if (!any) return graph;

  eg_graph *copy = EG_COPY(scope, graph, 1);
  copy->nodes = NULL;
  copy->node_count = 0;
  copy->index = NULL;
  const eg_node **copies = EG_NEW(scope, const eg_node *, graph->node_count);
  for (int id = 0; id < graph->node_count; id++) {
    eg_node node = *graph->nodes[id];
    const eg_node **args = EG_NEW(scope, const eg_node *, node.arg_count);
    for (int i = 0; i < node.arg_count; i++) args[i] = copies[node.args[i]->id];
    copy->position = node.position;
    if (needs_masking(graph, options, &node)) args[EG_PUT_INDEX] = masked(copy, args[EG_PUT_INDEX]);
    node.args = args;
    copies[id] = eg_node_add(copy, node);
  }
  copy->outputs = EG_COPY(scope, graph->outputs, graph->output_count);
  for (int i = 0; i < graph->output_count; i++) copy->outputs[i].value = copies[graph->outputs[i].value->id];
  return copy;
}

eg_sym eg_puts_in_place(eg_syms *syms, const eg_node *put, int output_argument) {
  return eg_sym_equal(syms, eg_sym_leaf(syms, EG_F_ADDRESS, put->args[EG_PUT_INTO]->layout.argument, 0),
                      eg_sym_leaf(syms, EG_F_ADDRESS, output_argument, 0));
}
