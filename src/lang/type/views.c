// Subscripts, and the functions that rearrange a value without changing its elements.
#include "lang/type/typer.h"

// No size comes near this, so a bound beyond it means the same as this one, and sums of bounds cannot overflow.
#define FARTHEST_BOUND ((int64_t)1 << 60)

int eg_axis_of(const eg_typer *typer, const eg_expr *dim, int rank) {
  if (dim->whole < -rank || dim->whole >= rank) {
    EG_TYPE_ERROR(typer, "there is no axis %lld in a value of rank %d", (long long)dim->whole, rank);
  }
  return (int)(dim->whole < 0 ? dim->whole + rank : dim->whole);
}

static void add_axis(const eg_typer *typer, eg_shape *shape, eg_sym size) {
  if (shape->rank == EG_MAX_RANK) eg_past_limit_at(typer->source, typer->graph->position, EG_MAX_RANK, "axes");
  shape->size[shape->rank++] = size;
}

eg_value eg_view_of(eg_value operand, const eg_node *view) {
  eg_value result = {view, .boolean = operand.boolean, .declared = operand.declared};
  for (int i = 0; i < view->shape.rank; i++) result.spanned = result.spanned << 1 | (view->shape.size[i] != EG_SYM_ONE);
  result.unreduced_axes = __builtin_popcount(result.spanned) + eg_missing_axes(operand);
  return result;
}

// Widths are constants wherever they can be, as N is.
static const eg_node *fix_loose_width(eg_typer *typer, const eg_node *x, int axis) {
  bool loose = axis == x->shape.rank - 1 && eg_size_is_loose(typer, x->shape.size[axis]);
  return loose ? eg_fix_axis(typer, x, axis) : x;
}

// Python's rule: a negative bound counts from the end, and every bound is clamped to [first, last].
static eg_sym clamp_bound(eg_syms *syms, const eg_expr *bound, eg_sym size, eg_sym first, eg_sym last) {
  if (bound->whole >= FARTHEST_BOUND) return last;
  if (bound->whole <= -FARTHEST_BOUND) return first;
  eg_sym index = eg_sym_constant(syms, bound->whole);
  if (bound->whole == 0 && index == first) return first;
  return bound->whole < 0 ? eg_sym_max(syms, eg_sym_add(syms, size, index), first) : eg_sym_min(syms, index, last);
}

static const eg_node *take_slice(eg_typer *typer, const eg_node *x, int axis, const eg_expr *slice) {
  eg_syms *syms = typer->syms;
  const eg_expr *from = slice->args[0];
  const eg_expr *to = slice->args[1];
  int64_t step = slice->args[2]->kind == EG_E_NONE ? 1 : slice->args[2]->whole;
  if (step == 0) eg_invalid_at(typer->source, slice->position, "a slice's step cannot be 0");
  if (step < -INT32_MAX || step > INT32_MAX) eg_past_limit_at(typer->source, slice->position, INT32_MAX, "for a step");
  if (from->whole == 0 && to->kind == EG_E_NONE && step == 1) return x;

  x = fix_loose_width(typer, x, axis);
  eg_sym size = x->shape.size[axis];
  eg_sym first = eg_sym_constant(syms, step > 0 ? 0 : -1);
  eg_sym last = eg_sym_add(syms, size, first);
  eg_sym start = step > 0 ? first : last;
  eg_sym stop = step > 0 ? last : first;
  if (from->kind != EG_E_NONE) start = clamp_bound(syms, from, size, first, last);
  if (to->kind != EG_E_NONE) stop = clamp_bound(syms, to, size, first, last);
  eg_sym span = step > 0 ? eg_sym_sub(syms, stop, start) : eg_sym_sub(syms, start, stop);
  if (step < 0 && from->kind == EG_E_NONE && to->kind == EG_E_NONE) span = size;
  if (span != size) span = eg_sym_max(syms, span, EG_SYM_ZERO);
  eg_sym count = step == 1 || step == -1 ? span : eg_sym_blocks(syms, span, step > 0 ? step : -step);
  return eg_node_slice(typer->graph, x, axis, start, step, count);
}

static const eg_node *take_element(eg_typer *typer, const eg_node *x, int axis, const eg_expr *index) {
  eg_syms *syms = typer->syms;
  eg_sym size = x->shape.size[axis];
  long long skipped = index->whole < 0 ? -(index->whole + 1) : index->whole;
  eg_sym inside = eg_sym_less(syms, eg_sym_constant(syms, skipped), size);
  if (!eg_sym_require(syms, inside, "index %lld is in range", (long long)index->whole)) {
    EG_TYPE_ERROR(typer, "index %lld is out of range for a size of %lld", (long long)index->whole,
                  (long long)eg_sym_example(syms, size));
  }
  eg_sym start = eg_sym_add(syms, index->whole < 0 ? size : EG_SYM_ZERO, eg_sym_constant(syms, index->whole));
  return eg_node_slice(typer->graph, x, axis, start, 1, EG_SYM_ONE);
}

// How many axes the indices leave to "...", or to the end if there is none.
static int unnamed_axes(const eg_typer *typer, const eg_expr *indices, int rank) {
  int named = 0;
  int ellipses = 0;
  for (int i = 0; i < indices->count; i++) {
    ellipses += indices->args[i]->kind == EG_E_ELLIPSIS;
    named += indices->args[i]->kind == EG_E_SLICE || indices->args[i]->kind == EG_E_NUMBER;
  }
  if (ellipses > 1) EG_TYPE_ERROR(typer, "a subscript may hold only one '...'");
  if (named > rank) EG_TYPE_ERROR(typer, "too many indices for a value of rank %d", rank);
  return rank - named;
}

eg_value eg_type_subscript(eg_typer *typer, const eg_expr *expr) {
  eg_value operand = eg_operand_of(typer, expr, 0);
  const eg_node *x = eg_as_node(typer, operand);
  const eg_expr *indices = expr->args[1];
  int unnamed = unnamed_axes(typer, indices, x->shape.rank);
  eg_shape shape = {0};
  int axis = 0;
  for (int i = 0; i < indices->count; i++) {
    const eg_expr *index = indices->args[i];
    if (index->kind == EG_E_NONE) {
      add_axis(typer, &shape, EG_SYM_ONE);
    } else if (index->kind == EG_E_ELLIPSIS) {
      for (int j = 0; j < unnamed; j++) add_axis(typer, &shape, x->shape.size[axis++]);
    } else if (index->kind == EG_E_SLICE) {
      x = take_slice(typer, x, axis, index);
      add_axis(typer, &shape, x->shape.size[axis++]);
    } else {
      x = take_element(typer, x, axis++, index);
    }
  }
  while (axis < x->shape.rank) add_axis(typer, &shape, x->shape.size[axis++]);
  return eg_view_of(operand, eg_node_reshape(typer->graph, x, shape));
}

eg_value eg_type_chunk(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_node(typer, operand);
  int last = x->shape.rank - 1;
  if (last < 0) EG_TYPE_ERROR(typer, "chunk needs a value with at least one axis");
  x = eg_fix_axis(typer, x, last);
  long long width = eg_sym_example(syms, x->shape.size[last]);
  long long parts = call->args[1]->whole;
  if (width % parts != 0)
    EG_TYPE_ERROR(typer, "a last axis of %lld does not split into %lld equal parts", width, parts);
  eg_sym size = eg_sym_constant(syms, width / parts);
  return eg_view_of(operand, eg_node_slice(typer->graph, x, last, eg_sym_times(syms, size, call->part), 1, size));
}

// What the parts of a concat or a stack have in common.
static eg_value common_kind(const eg_typer *typer, const eg_expr *list) {
  eg_value common = eg_operand_of(typer, list, 0);
  for (int i = 1; i < list->count; i++) {
    eg_value part = eg_operand_of(typer, list, i);
    common.boolean &= part.boolean;
    if (part.declared != common.declared) common.declared = EG_NO_TYPE;
    if (eg_missing_axes(part) < eg_missing_axes(common)) {
      common.spanned = part.spanned;
      common.unreduced_axes = part.unreduced_axes;
    }
  }
  return common;
}

const eg_node *eg_insert_axis(eg_typer *typer, const eg_node *x, int axis) {
  eg_shape shape = {0};
  for (int i = 0; i <= x->shape.rank; i++)
    add_axis(typer, &shape, i == axis ? EG_SYM_ONE : x->shape.size[i - (i > axis)]);
  return eg_node_reshape(typer->graph, x, shape);
}

static _Noreturn void parts_disagree(const eg_typer *typer, const eg_node **parts, int count, int axis) {
  const eg_shape *first = &parts[0]->shape;
  const eg_shape *other = first;
  for (int i = 1; i < count; i++) {
    other = &parts[i]->shape;
    if (other->rank != first->rank) break;
    if (axis >= 0 && eg_sym_example(typer->syms, other->size[axis]) != eg_sym_example(typer->syms, first->size[axis]))
      break;
  }
  EG_TYPE_ERROR(typer, "cannot join the shapes %s and %s", eg_shape_text(typer->syms, first),
                eg_shape_text(typer->syms, other));
}

eg_value eg_type_join(eg_typer *typer, const eg_expr *call) {
  const eg_expr *list = call->args[0];
  bool stack = call->kind == EG_E_STACK;
  eg_value common = common_kind(typer, list);
  const eg_node **parts = EG_NEW(typer->syms->scope, const eg_node *, (size_t)list->count);
  eg_value *values = EG_NEW(typer->syms->scope, eg_value, (size_t)list->count);
  for (int i = 0; i < list->count; i++) values[i] = eg_operand_of(typer, list, i);
  const eg_type type = eg_common_type(typer, call, EG_OP_WHERE, values, list->count);
  for (int i = 0; i < list->count; i++) {
    parts[i] = eg_promote(typer, EG_OP_WHERE, values, i, type);
    if (parts[i]->shape.rank != parts[0]->shape.rank) parts_disagree(typer, parts, i + 1, -1);
  }
  int rank = parts[0]->shape.rank;
  int along = eg_axis_of(typer, call->args[1], rank + stack);
  for (int axis = 0; axis < rank; axis++) {
    if ((stack || axis != along) && !eg_unify_axis(typer, parts, list->count, axis)) {
      parts_disagree(typer, parts, list->count, axis);
    }
  }
  for (int i = 0; i < list->count; i++) {
    parts[i] = stack ? eg_insert_axis(typer, parts[i], along) : fix_loose_width(typer, parts[i], along);
  }
  return eg_view_of(common, eg_node_concat(typer->graph, parts, list->count, along));
}

eg_value eg_type_permute(eg_typer *typer, const eg_expr *call) {
  eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_node(typer, operand);
  const eg_expr *dims = call->args[1];
  int rank = x->shape.rank;
  int order[EG_MAX_RANK] = {0};
  unsigned seen = 0;
  for (int i = 0; i < rank && i < dims->count; i++) {
    order[i] = eg_axis_of(typer, dims->args[i], rank);
    seen |= 1U << order[i];
  }
  if (dims->count != rank || __builtin_popcount(seen) != rank) {
    EG_TYPE_ERROR(typer, "'dims' must name each of the value's %d axes once", rank);
  }
  return eg_view_of(operand, eg_node_permute(typer->graph, x, order));
}

static int64_t common_divisor(int64_t x, int64_t y) { return y == 0 ? x : common_divisor(y, x % y); }

// The size that -1 stands for, or -1 if there is none. Constant factors cancel first, so that splitting or merging
// columns leaves the very formula M.
static eg_sym remaining_size(eg_typer *typer, const eg_shape *shape, int64_t known) {
  eg_syms *syms = typer->syms;
  unsigned constants = 0;
  for (int i = 0; i < shape->rank; i++) constants |= (unsigned)eg_sym_is_constant(syms, shape->size[i]) << i;
  int64_t factor = eg_sym_example(syms, eg_shape_count(syms, shape, constants));
  eg_sym size = eg_shape_count(syms, shape, ~constants);
  if (known == 0) return -1;
  int64_t shared = common_divisor(factor, known);
  long long divisor = known / shared;
  if (divisor > 1) {
    eg_sym divides = eg_sym_is_multiple(syms, size, divisor);
    if (!eg_sym_require(syms, divides, "the rows that are reshaped come in multiples of %lld", divisor)) return -1;
    size = eg_sym_div(syms, size, eg_sym_constant(syms, divisor));
  }
  return eg_sym_times(syms, size, factor / shared);
}

// Reads the wanted shape, with a 1 in place of -1, and returns the axis of that, or -1.
static int read_shape(const eg_typer *typer, const eg_expr *sizes, eg_shape *shape, int64_t *known) {
  int open = -1;
  *known = 1;
  for (int i = 0; i < sizes->count; i++) {
    int64_t size = sizes->args[i]->whole;
    if (size == -1 && open < 0) open = i, size = 1;
    if (size < 0) EG_TYPE_ERROR(typer, "a shape may hold one -1, and no other negative size");
    if (__builtin_mul_overflow(*known, size, known)) EG_TYPE_ERROR(typer, "the shape has too many elements");
    add_axis(typer, shape, eg_sym_constant(typer->syms, size));
  }
  return open;
}

eg_value eg_type_reshape(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_node(typer, operand);
  eg_shape shape = {0};
  int64_t known = 0;
  int open = read_shape(typer, call->args[1], &shape, &known);

  // A -1 keeps accum's sizes free, and of an input's the first.
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (open < 0 || (axis > 0 && eg_size_is_loose(typer, x->shape.size[axis]))) x = eg_fix_axis(typer, x, axis);
  }
  if (open >= 0) shape.size[open] = remaining_size(typer, &x->shape, known);
  if (open >= 0 ? shape.size[open] < 0 : eg_sym_example(syms, eg_shape_count(syms, &x->shape, ~0U)) != known) {
    if (open >= 0) shape.size[open] = eg_sym_constant(syms, -1);
    EG_TYPE_ERROR(typer, "cannot reshape %s to %s", eg_shape_text(syms, &x->shape), eg_shape_text(syms, &shape));
  }
  return eg_view_of(operand, eg_node_reshape(typer->graph, x, shape));
}

// The axes from `first` to `last` give way to those of `middle`.
static eg_value replace_axes(eg_typer *typer, eg_value operand, const eg_node *x, int first, int last,
                             const eg_shape *middle) {
  eg_shape shape = {0};
  for (int axis = 0; axis < first; axis++) add_axis(typer, &shape, x->shape.size[axis]);
  for (int axis = 0; axis < middle->rank; axis++) add_axis(typer, &shape, middle->size[axis]);
  for (int axis = last + 1; axis < x->shape.rank; axis++) add_axis(typer, &shape, x->shape.size[axis]);
  return eg_view_of(operand, eg_node_reshape(typer->graph, x, shape));
}

eg_value eg_type_flatten(eg_typer *typer, const eg_expr *call) {
  const eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_node(typer, operand);
  if (x->shape.rank == 0) x = eg_insert_axis(typer, x, 0);
  const int rank = x->shape.rank;
  const int first = call->args[1]->kind == EG_E_NONE ? 0 : eg_axis_of(typer, call->args[1], rank);
  const int last = call->args[2]->kind == EG_E_NONE ? rank - 1 : eg_axis_of(typer, call->args[2], rank);
  if (first > last) EG_TYPE_ERROR(typer, "'start_dim' is axis %d, which comes after 'end_dim', axis %d", first, last);
  for (int axis = first + 1; axis <= last; axis++) {
    if (eg_size_is_loose(typer, x->shape.size[axis])) x = eg_fix_axis(typer, x, axis);
  }
  const eg_shape merged = {1, {eg_shape_count(typer->syms, &x->shape, (2U << last) - (1U << first))}};
  return replace_axes(typer, operand, x, first, last, &merged);
}

eg_value eg_type_unflatten(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  const eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_node(typer, operand);
  const int axis = eg_axis_of(typer, call->args[1], x->shape.rank);
  eg_shape sizes = {0};
  int64_t known = 0;
  const int open = read_shape(typer, call->args[2], &sizes, &known);
  x = open < 0 ? eg_fix_axis(typer, x, axis) : fix_loose_width(typer, x, axis);
  const eg_shape whole = {1, {x->shape.size[axis]}};
  const long long length = eg_sym_example(syms, whole.size[0]);
  if (open >= 0) sizes.size[open] = remaining_size(typer, &whole, known);
  if (open >= 0 ? sizes.size[open] < 0 : sizes.rank == 0 || length != known) {
    if (open >= 0) sizes.size[open] = eg_sym_constant(syms, -1);
    EG_TYPE_ERROR(typer, "cannot unflatten an axis of %lld to %s", length, eg_shape_text(syms, &sizes));
  }
  return replace_axes(typer, operand, x, axis, axis, &sizes);
}

eg_value eg_type_broadcast_to(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_node(typer, operand);
  const eg_expr *sizes = call->args[1];
  if (sizes->count < x->shape.rank) EG_TYPE_ERROR(typer, "the shape has fewer axes than the value's %d", x->shape.rank);
  while (x->shape.rank < sizes->count) x = eg_insert_axis(typer, x, 0);
  for (int axis = 0; axis < sizes->count; axis++) {
    if (sizes->args[axis]->whole != -1) x = eg_fix_axis(typer, x, axis);
  }
  eg_shape shape = x->shape;
  for (int axis = 0; axis < sizes->count; axis++) {
    int64_t wanted = sizes->args[axis]->whole;
    int64_t size = eg_sym_example(syms, shape.size[axis]);
    if (wanted == -1) continue;
    if (wanted < 0 || (size != 1 && size != wanted)) {
      EG_TYPE_ERROR(typer, "cannot broadcast axis %d of %s to a size of %lld", axis, eg_shape_text(syms, &x->shape),
                    (long long)wanted);
    }
    shape.size[axis] = eg_sym_constant(syms, wanted);
  }
  return eg_view_of(operand, eg_node_expand(typer->graph, x, shape));
}
