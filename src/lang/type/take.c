// take(x, index, dim), the slices of a value at an index, and the way back that its gradient takes.
#include "lang/type/typer.h"

enum { X, INDEX };

static const eg_node *index_of(eg_typer *typer, const eg_expr *call, int operand) {
  const eg_value index = eg_operand_of(typer, call, operand);
  if (!index.integer || index.boolean) {
    EG_TYPE_ERROR(typer, "take's index must hold integers, not %s", index.boolean ? "bools" : "floats");
  }
  // What i32 cannot hold saturates, and so stays out of range.
  return eg_type_cast(typer, index, EG_I32).node;
}

// `links` may be NULL.
static const eg_node *take(eg_typer *typer, const eg_node *x, const eg_node *index, const eg_node *links, int axis) {
  if (x->shape.rank - 1 + index->shape.rank > EG_MAX_RANK) {
    EG_TYPE_ERROR(typer, "take of %s at an index of %s would have more than %d axes",
                  eg_shape_text(typer->syms, &x->shape), eg_shape_text(typer->syms, &index->shape), EG_MAX_RANK);
  }
  eg_require_positions(typer, x->shape.size[axis]);
  eg_require_positions(typer, eg_shape_count(typer->syms, &index->shape, ~0U));
  eg_shape shape = {0};
  for (int i = 0; i < axis; i++) shape.size[shape.rank++] = x->shape.size[i];
  for (int i = 0; i < index->shape.rank; i++) shape.size[shape.rank++] = index->shape.size[i];
  for (int i = axis + 1; i < x->shape.rank; i++) shape.size[shape.rank++] = x->shape.size[i];
  const eg_node *args[] = {[EG_TAKE_FROM] = x, [EG_TAKE_INDEX] = index, [EG_TAKE_LINKS] = links};
  return eg_node_add(typer->graph, (eg_node){.kind = EG_N_TAKE,
                                             .integer = x->integer,
                                             .shape = shape,
                                             .arg_count = links ? EG_TAKE_LINKS + 1 : EG_TAKE_INDEX + 1,
                                             .args = args,
                                             .wide = x->wide,
                                             .axis = axis});
}

eg_value eg_type_take(eg_typer *typer, const eg_expr *call) {
  enum { DIM = INDEX + 1 };
  const eg_value operand = eg_operand_of(typer, call, X);
  const eg_node *x = eg_as_node(typer, operand);
  const int axis = eg_axis_of(typer, call->args[DIM], x->shape.rank);
  return eg_view_of(operand, take(typer, x, index_of(typer, call, INDEX), NULL, axis));
}

// For each row of `matches`, the first column that is set, or else a position that no axis has.
static const eg_node *first_match(eg_graph *graph, const eg_node *matches) {
  const eg_node *columns = eg_node_index(graph, 2, 1, matches->shape.size[1]);
  const eg_node *found = eg_node_apply(graph, EG_OP_WHERE, matches, columns, eg_node_integer(graph, INT32_MAX));
  const eg_shape rows = {1, {matches->shape.size[0]}};
  return eg_node_reshape(graph, eg_node_reduce(graph, EG_R_MIN, found, 1U << 1), rows);
}

// _untake(x, index, like, dim): zeros of the shape of `like`, to which each slice of x is added at its entry of the
// index. Atomics would add in any order. So each slice of the result finds the first entry that names it, and each
// entry the next that is equal, and a load follows those links.
eg_value eg_type_untake(eg_typer *typer, const eg_expr *call) {
  enum { LIKE = INDEX + 1, DIM };
  eg_graph *graph = typer->graph;
  const eg_node *x = eg_as_node(typer, eg_operand_of(typer, call, X)), *index = index_of(typer, call, INDEX);
  const eg_shape *like = &eg_as_node(typer, eg_operand_of(typer, call, LIKE))->shape;
  const int axis = eg_axis_of(typer, call->args[DIM], like->rank), index_rank = index->shape.rank;
  const eg_sym count = eg_shape_count(typer->syms, &index->shape, ~0U);
  bool fits = !x->integer && x->shape.rank == like->rank - 1 + index_rank;
  for (int i = 0; fits && i < index_rank; i++) {
    fits = eg_sym_require(typer->syms, eg_sym_equal(typer->syms, x->shape.size[axis + i], index->shape.size[i]),
                          "a gradient has a slice for each entry of take's index");
  }
  if (!fits) {
    EG_TYPE_ERROR(typer, "a gradient of %s does not fit take at an index of %s", eg_shape_text(typer->syms, &x->shape),
                  eg_shape_text(typer->syms, &index->shape));
  }
  eg_shape flat = {like->rank};
  for (int i = 0; i < flat.rank; i++)
    flat.size[i] = i == axis ? count : x->shape.size[i < axis ? i : i - 1 + index_rank];

  const eg_node *across = eg_node_reshape(graph, index, (eg_shape){2, {EG_SYM_ONE, count}});
  const eg_node *down = eg_node_reshape(graph, index, (eg_shape){2, {count, EG_SYM_ONE}});
  const eg_node *names = eg_node_apply(graph, EG_OP_EQUAL, eg_node_index(graph, 2, 0, like->size[axis]), across, NULL);
  const eg_node *is_later =
      eg_node_apply(graph, EG_OP_LESS, eg_node_index(graph, 2, 0, count), eg_node_index(graph, 2, 1, count), NULL);
  const eg_node *repeats =
      eg_node_apply(graph, EG_OP_AND, eg_node_apply(graph, EG_OP_EQUAL, down, across, NULL), is_later, NULL);
  const eg_node *sums =
      take(typer, eg_node_reshape(graph, x, flat), first_match(graph, names), first_match(graph, repeats), axis);
  return eg_view_of((eg_value){0}, sums);
}

// _follow(x, first, links, dim): the same sums, for a caller that has found the links by sorting, which is quicker.
eg_value eg_type_follow(eg_typer *typer, const eg_expr *call) {
  enum { LINKS = INDEX + 1, DIM };
  eg_syms *syms = typer->syms;
  const eg_node *x = eg_as_node(typer, eg_operand_of(typer, call, X)), *links = index_of(typer, call, LINKS);
  const int axis = eg_axis_of(typer, call->args[DIM], x->shape.rank);
  if (x->integer || links->shape.rank != 1 ||
      !eg_sym_require(syms, eg_sym_equal(syms, links->shape.size[0], x->shape.size[axis]), "each slice has a link")) {
    EG_TYPE_ERROR(typer, "_follow takes floats, and a link for each of their slices");
  }
  return eg_view_of((eg_value){0}, take(typer, x, index_of(typer, call, INDEX), links, axis));
}
