// The functions with which derived programs undo broadcasts, reductions and views. Sizes such as M cannot be written
// in a text, so each takes them from a value `like`, of which it uses only the shape: that value is never computed.
#include "lang/type/typer.h"

static const eg_node *node_of(eg_typer *typer, const eg_expr *call, int index) {
  return eg_as_node(typer, eg_operand_of(typer, call, index));
}

static eg_value value_of(const eg_node *node) { return eg_view_of((eg_value){0}, node); }

static _Noreturn void misfit(const eg_typer *typer, const eg_node *x, const eg_node *like) {
  EG_TYPE_ERROR(typer, "a gradient of %s does not fit a value of %s", eg_shape_text(typer->syms, &x->shape),
                eg_shape_text(typer->syms, &like->shape));
}

// _expand(x, like): x broadcast against `like`.
eg_value eg_type_expand(eg_typer *typer, const eg_expr *call) {
  const eg_node *pair[] = {node_of(typer, call, 1), node_of(typer, call, 0)};
  eg_broadcast(typer, pair, EG_COUNT(pair));
  eg_shape both = eg_node_apply(typer->graph, EG_OP_ADD, pair[0], pair[1], NULL)->shape;
  return value_of(eg_node_expand(typer->graph, pair[1], both));
}

// _sum_to(x, like): x summed over the axes along which `like` broadcasts to it.
eg_value eg_type_sum_to(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  const eg_node *x = node_of(typer, call, 0);
  const eg_node *like = node_of(typer, call, 1);
  if (x->shape.rank < like->shape.rank) misfit(typer, x, like);
  eg_shape shape = {like->shape.rank};
  unsigned axes = 0;
  for (int back = 1; back <= x->shape.rank; back++) {
    eg_sym size = eg_size_from_end(x, back);
    eg_sym wanted = eg_size_from_end(like, back);
    if (wanted == EG_SYM_ONE || !eg_sym_require(syms, eg_sym_equal(syms, size, wanted), "no more axes broadcast")) {
      if (!eg_sym_require(syms, eg_sym_is(syms, wanted, 1), "no fewer axes broadcast")) misfit(typer, x, like);
      if (size != EG_SYM_ONE) axes |= 1U << (x->shape.rank - back);
      size = EG_SYM_ONE;
    }
    if (back <= shape.rank) shape.size[shape.rank - back] = size;
  }
  if (axes) x = eg_node_reduce(typer->graph, EG_R_SUM, x, axes);
  return value_of(eg_node_reshape(typer->graph, x, shape));
}

// x with so many zeros before and after it along the axis.
static const eg_node *pad(eg_graph *graph, const eg_node *x, int axis, eg_sym before, eg_sym after) {
  const eg_sym sizes[] = {before, x->shape.size[axis], after};
  const eg_node *parts[EG_COUNT(sizes)];
  int count = 0;
  for (int i = 0; i < EG_COUNT(sizes); i++) {
    eg_shape shape = x->shape;
    shape.size[axis] = sizes[i];
    if (i == 1 || sizes[i] != EG_SYM_ZERO)
      parts[count++] = eg_node_expand(graph, i == 1 ? x : eg_node_scalar(graph, EG_SYM_ZERO, eg_node_type(x)), shape);
  }
  return eg_node_concat(graph, parts, count, axis);
}

// x with step - 1 zeros after each element along the axis.
static const eg_node *spread(eg_typer *typer, const eg_node *x, int axis, int64_t step) {
  eg_shape shape = x->shape;
  shape.size[axis] = eg_sym_times(typer->syms, shape.size[axis], step);
  x = eg_insert_axis(typer, x, axis + 1);
  x = pad(typer->graph, x, axis + 1, EG_SYM_ZERO, eg_sym_constant(typer->syms, step - 1));
  return eg_node_reshape(typer->graph, x, shape);
}

static const eg_node *unslice(eg_typer *typer, const eg_node *x, const eg_node *slice) {
  eg_syms *syms = typer->syms;
  eg_graph *graph = typer->graph;
  int axis = slice->axis;
  eg_sym size = slice->args[0]->shape.size[axis];
  eg_sym count = slice->shape.size[axis];
  eg_sym start = slice->start;
  int64_t step = slice->step;
  if (step < 0) {
    eg_sym last = eg_sym_sub(syms, count, EG_SYM_ONE);
    x = eg_node_slice(graph, x, axis, last, -1, count);
    start = eg_sym_add(syms, start, eg_sym_times(syms, last, step));
    start = eg_sym_max(syms, eg_sym_min(syms, start, size), EG_SYM_ZERO);  // an empty slice may start anywhere
    step = -step;
  }
  eg_sym room = eg_sym_sub(syms, size, start);
  eg_sym single = eg_sym_less(syms, count, eg_sym_constant(syms, 2));
  if (step > 1 && !eg_sym_require(syms, single, "a slice has one element at most")) {
    x = spread(typer, x, axis, step);
    count = start == EG_SYM_ZERO && x->shape.size[axis] == size ? size : eg_sym_min(syms, x->shape.size[axis], room);
    x = eg_node_slice(graph, x, axis, EG_SYM_ZERO, 1, count);
  }
  x = pad(graph, x, axis, start, count == room ? EG_SYM_ZERO : eg_sym_sub(syms, room, count));
  return eg_node_slice(graph, x, axis, EG_SYM_ZERO, 1, size);
}

// _unview(x, view), where the view is a subscript or a reshape of zeros: those zeros, with x in the view's place.
eg_value eg_type_unview(eg_typer *typer, const eg_expr *call) {
  const eg_node *pair[] = {node_of(typer, call, 1), eg_as_float(typer, eg_operand_of(typer, call, 0))};
  if (pair[0]->shape.rank != pair[1]->shape.rank) misfit(typer, pair[1], pair[0]);
  for (int axis = 0; axis < pair[0]->shape.rank; axis++) {
    if (!eg_unify_axis(typer, pair, EG_COUNT(pair), axis)) misfit(typer, pair[1], pair[0]);
  }
  const eg_node *x = pair[1];
  for (const eg_node *view = pair[0]; view->kind == EG_N_SLICE || view->kind == EG_N_RESHAPE; view = view->args[0]) {
    x = view->kind == EG_N_SLICE ? unslice(typer, x, view) : eg_node_reshape(typer->graph, x, view->args[0]->shape);
  }
  return value_of(x);
}

// _parts(x, like, dim): x cut as concat(like, dim) would be joined.
eg_value eg_type_parts(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  const eg_node *x = node_of(typer, call, 0);
  int axis = eg_axis_of(typer, call->args[2], x->shape.rank);
  eg_sym start = EG_SYM_ZERO;
  eg_sym size = EG_SYM_ZERO;
  for (int i = 0; i <= call->part; i++) {
    const eg_node *like = node_of(typer, call->args[1], i);
    if (like->shape.rank != x->shape.rank) misfit(typer, x, like);
    if (axis == x->shape.rank - 1 && eg_size_is_loose(typer, like->shape.size[axis]))
      like = eg_fix_axis(typer, like, axis);
    start = eg_sym_add(syms, start, size);
    size = like->shape.size[axis];
  }
  eg_sym overruns = eg_sym_less(syms, x->shape.size[axis], eg_sym_add(syms, start, size));
  if (!eg_sym_require(syms, eg_sym_not(syms, overruns), "the parts fit the whole")) {
    misfit(typer, x, node_of(typer, call->args[1], call->part));
  }
  return value_of(eg_node_slice(typer->graph, x, axis, start, 1, size));
}

// _count(like, dim): how many elements a reduction takes together, as a float.
eg_value eg_type_count(eg_typer *typer, const eg_expr *call) {
  const eg_shape *shape = &node_of(typer, call, 0)->shape;
  eg_sym count = eg_shape_count(typer->syms, shape, eg_axes_of(typer, call->args[1], shape->rank));
  return value_of(eg_node_scalar(typer->graph, eg_sym_float_bits(typer->syms, count), EG_F32));
}

// _position(like, dim): for each element, what argmax gives if it picks that one.
eg_value eg_type_position(eg_typer *typer, const eg_expr *call) {
  eg_graph *graph = typer->graph;
  const eg_shape *shape = &node_of(typer, call, 0)->shape;
  unsigned axes = eg_axes_of(typer, call->args[1], shape->rank);
  const eg_node *position = NULL;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!(axes >> axis & 1)) continue;
    const eg_node *index = eg_node_index(graph, shape->rank, axis, shape->size[axis]);
    const eg_node *size = eg_node_scalar(graph, shape->size[axis], EG_I32);
    position = position ? eg_node_apply(graph, EG_OP_MULTIPLY_ADD, position, size, index) : index;
  }
  return value_of(position ? position : eg_node_integer(graph, 0));
}
