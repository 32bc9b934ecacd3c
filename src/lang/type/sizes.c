// Two values that meet have sizes that agree in the example, but often different formulas for them: an input's size is
// read from the input. This file guards the agreement and rewrites one value to use the other's formula.
#include "base/text.h"
#include "lang/type/typer.h"

// Rewriting copies the arithmetic between an input and the meeting place, so it stops at about this many nodes.
enum { MOST_COPIED_NODES = 256 };

// The axis of accum whose size this is, or -1.
static int accum_axis(const eg_typer *typer, eg_sym size) {
  const eg_shape *shape = &typer->graph->accum_shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->size[axis] == size) return axis;
  }
  return -1;
}

bool eg_size_is_loose(const eg_typer *typer, eg_sym size) {
  return typer->syms->formulas[size].op == EG_F_SHAPE && accum_axis(typer, size) < 0;
}

// Of two formulas for one size, the one with the higher number is kept.
static int firmness(const eg_typer *typer, eg_sym size) {
  if (eg_sym_is_constant(typer->syms, size)) return 3;
  if (accum_axis(typer, size) >= 0) return 2;
  return eg_size_is_loose(typer, size) ? 0 : 1;
}

static const char *describe_node(const eg_node *node) { return node->name ? node->name : "a value"; }

// For guards, which should name what the user passed.
static const char *describe_size(const eg_typer *typer, const eg_node *node, int back) {
  eg_scope *scope = typer->syms->scope;
  int axis = accum_axis(typer, eg_size_from_end(node, back));
  if (axis < 0) return eg_format(scope, "axis %d of %s", -back, describe_node(node));
  return axis == typer->graph->accum_shape.rank - 2 ? "M" : eg_format(scope, "axis %d of accum", axis);
}

// Whether the axis comes through few elementwise nodes: from inputs alone, unless other nodes may be sliced.
static bool comes_from_inputs(const eg_node *node, int back, bool may_slice, int *budget) {
  if (eg_size_from_end(node, back) == EG_SYM_ONE || node->kind == EG_N_INPUT) return true;
  if (!eg_node_is_elementwise(node)) return may_slice;
  if (--*budget < 0) return false;
  for (int i = 0; i < node->arg_count; i++) {
    if (!comes_from_inputs(node->args[i], back, may_slice, budget)) return false;
  }
  return true;
}

static bool can_rewrite(const eg_node *node, int back, bool may_slice) {
  return comes_from_inputs(node, back, may_slice, &(int){MOST_COPIED_NODES});
}

// Gives the inputs under the node a new size. Where `repeats` holds, they have one element there, to be repeated.
static const eg_node *rewrite(eg_typer *typer, const eg_node *node, int back, eg_sym size, eg_sym repeats) {
  if (eg_size_from_end(node, back) == EG_SYM_ONE) return node;
  int axis = node->shape.rank - back;
  if (node->kind != EG_N_INPUT && !eg_node_is_elementwise(node))
    return eg_node_slice(typer->graph, node, axis, EG_SYM_ZERO, 1, size);
  eg_node copy = *node;
  copy.shape.size[axis] = size;
  const eg_node *args[3];
  for (int i = 0; i < node->arg_count; i++) args[i] = rewrite(typer, node->args[i], back, size, repeats);
  copy.args = args;
  if (node->kind == EG_N_INPUT) {
    eg_sym *stride = &copy.layout.stride[axis];
    if (size == EG_SYM_ONE) *stride = EG_SYM_ZERO;
    if (repeats != EG_SYM_ZERO) *stride = eg_sym_select(typer->syms, repeats, EG_SYM_ZERO, *stride);
  }
  return eg_node_add(typer->graph, copy);
}

// The same value with another formula for a size, which must be equal to the old one in the example.
static const eg_node *resize(eg_typer *typer, const eg_node *node, int back, eg_sym size, const char *size_text) {
  eg_syms *syms = typer->syms;
  eg_sym old = eg_size_from_end(node, back);
  if (old == size) return node;
  bool constant = eg_sym_is_constant(syms, size);
  if (constant) size_text = eg_format(syms->scope, "%lld", (long long)eg_sym_example(syms, size));
  eg_sym_require(syms, eg_sym_equal(syms, old, size), "%s equals %s", describe_size(typer, node, back), size_text);
  int axis = accum_axis(typer, old);
  if (constant && axis >= 0) {
    typer->graph->accum_shape.size[axis] = size;
    typer->accum_changed = true;
  }
  // An input that kept its own formula could not be overwritten in place.
  if (can_rewrite(node, back, eg_size_is_loose(typer, old) && size != EG_SYM_ONE))
    return rewrite(typer, node, back, size, EG_SYM_ZERO);
  return eg_node_slice(typer->graph, node, node->shape.rank - back, EG_SYM_ZERO, 1, size);
}

const eg_node *eg_fix_axis(eg_typer *typer, const eg_node *node, int axis) {
  eg_sym size = eg_sym_constant(typer->syms, eg_sym_example(typer->syms, node->shape.size[axis]));
  return resize(typer, node, node->shape.rank - axis, size, "");
}

// Of the nodes whose size is this in the example, the one with the formula to keep; NULL if there is none.
static const eg_node *firmest(const eg_typer *typer, const eg_node **nodes, int count, int back, int64_t example,
                              eg_sym except) {
  const eg_node *best = NULL;
  for (int i = 0; i < count; i++) {
    eg_sym size = eg_size_from_end(nodes[i], back);
    if (size == except || eg_sym_example(typer->syms, size) != example) continue;
    if (!best || firmness(typer, size) > firmness(typer, eg_size_from_end(best, back))) best = nodes[i];
  }
  return best;
}

bool eg_unify_axis(eg_typer *typer, const eg_node **nodes, int count, int axis) {
  int back = nodes[0]->shape.rank - axis;
  int64_t example = eg_sym_example(typer->syms, nodes[0]->shape.size[axis]);
  const eg_node *leader = firmest(typer, nodes, count, back, example, -1);
  const char *size_text = describe_size(typer, leader, back);
  for (int i = 0; i < count; i++) {
    if (eg_sym_example(typer->syms, nodes[i]->shape.size[axis]) != example) return false;
    nodes[i] = resize(typer, nodes[i], back, leader->shape.size[axis], size_text);
  }
  return true;
}

static const eg_node *follow(eg_typer *typer, const eg_node *node, const eg_node *leader, int back) {
  eg_syms *syms = typer->syms;
  eg_sym size = eg_size_from_end(node, back);
  eg_sym target = eg_size_from_end(leader, back);
  if (size == EG_SYM_ONE || size == target) return node;
  const char *target_text = describe_size(typer, leader, back);
  if (eg_sym_example(syms, size) != 1) return resize(typer, node, back, target, target_text);
  if (eg_sym_example(syms, target) != 1) return resize(typer, node, back, EG_SYM_ONE, "");
  if (!can_rewrite(node, back, false)) return resize(typer, node, back, target, target_text);

  // Both are 1, so the example does not show whether this value will broadcast or grow. It may do either.
  eg_sym repeats = eg_sym_is(syms, size, 1);
  eg_sym_require(syms, eg_sym_or(syms, repeats, eg_sym_equal(syms, size, target)), "%s is 1 or equals %s",
                 describe_size(typer, node, back), target_text);
  return rewrite(typer, node, back, target, repeats);
}

// The size that the nodes broadcast to along one axis, in the example.
static int64_t common_example(const eg_typer *typer, const eg_node **nodes, int count, int back) {
  int64_t common = 1;
  const eg_node *first = NULL;
  for (int i = 0; i < count; i++) {
    int64_t size = eg_sym_example(typer->syms, eg_size_from_end(nodes[i], back));
    if (size == 1 || size == common) continue;
    if (first) {
      EG_TYPE_ERROR(typer, "shapes do not broadcast: %s is %s and %s is %s%s", describe_node(first),
                    eg_shape_text(typer->syms, &first->shape), describe_node(nodes[i]),
                    eg_shape_text(typer->syms, &nodes[i]->shape),
                    first->shape.rank == 1 || nodes[i]->shape.rank == 1
                        ? "; a vector counts per column, and one value per row has the shape [M, 1]"
                        : "");
    }
    first = nodes[i];
    common = size;
  }
  return common;
}

void eg_broadcast(eg_typer *typer, const eg_node **nodes, int count) {
  int64_t examples[EG_MAX_RANK];
  for (int back = 1; back <= EG_MAX_RANK; back++) examples[back - 1] = common_example(typer, nodes, count, back);
  for (int back = 1; back <= EG_MAX_RANK; back++) {
    const eg_node *leader = firmest(typer, nodes, count, back, examples[back - 1], EG_SYM_ONE);
    for (int i = 0; leader && i < count; i++) nodes[i] = follow(typer, nodes[i], leader, back);
  }
  // Where N is 1, an input of one element must not leave the width open.
  bool one_column = false;
  for (int i = 0; i < count; i++) one_column |= nodes[i]->shape.rank > 1 && eg_size_from_end(nodes[i], 1) == EG_SYM_ONE;
  for (int i = 0; one_column && examples[0] == 1 && i < count; i++) {
    if (eg_size_is_loose(typer, eg_size_from_end(nodes[i], 1))) nodes[i] = resize(typer, nodes[i], 1, EG_SYM_ONE, "");
  }
}
