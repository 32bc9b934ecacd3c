// Reductions, and the operations that are made of them.
#include "base/types.h"
#include "lang/typer.h"

// A scalar is reduced as a vector of one element.
static const eg_node *with_an_axis(eg_graph *graph, const eg_node *x) {
  return x->shape.rank ? x : eg_node_reshape(graph, x, (eg_shape){1, {EG_SYM_ONE}});
}

unsigned eg_axes_of(const eg_typer *typer, const eg_expr *dims, int rank) {
  if (dims->kind == EG_E_NONE) return (1U << rank) - 1;
  if (dims->count == 0) EG_TYPE_ERROR(typer, "'dim' names no axis; leave it out to reduce them all");
  unsigned axes = 0;
  for (int i = 0; i < dims->count; i++) {
    int axis = eg_axis_of(typer, dims->args[i], rank);
    if (axes >> axis & 1) EG_TYPE_ERROR(typer, "'dim' names axis %d twice", axis);
    axes |= 1U << axis;
  }
  return axes;
}

static const eg_node *reduce(eg_graph *graph, eg_expr_kind kind, const eg_node *x, unsigned axes) {
  switch (kind) {
    case EG_E_AMAX:
    case EG_E_MAX: return eg_node_reduce(graph, EG_R_MAX, x, axes);
    case EG_E_AMIN:
    case EG_E_MIN: return eg_node_reduce(graph, EG_R_MIN, x, axes);
    case EG_E_ARGMAX: return eg_node_reduce(graph, EG_R_ARGMAX, x, axes);
    case EG_E_ARGMIN: return eg_node_reduce(graph, EG_R_ARGMIN, x, axes);
    case EG_E_MEAN: {
      const eg_node *sum = eg_node_reduce(graph, EG_R_SUM, x, axes);
      const eg_formula count = {x->wide ? EG_F_DOUBLE_BITS : EG_F_FLOAT_BITS,
                                eg_shape_count(graph->syms, &x->shape, axes)};
      const eg_node *divisor = eg_node_scalar(graph, eg_sym_number(graph->syms, count), eg_node_type(x));
      return eg_node_apply(graph, EG_OP_DIVIDE, sum, divisor, NULL);
    }
    case EG_E_LOGSUMEXP: {
      const eg_node *largest = eg_node_reduce(graph, EG_R_MAX, x, axes);
      const eg_node *rest = eg_node_apply(graph, EG_OP_LOG, eg_node_reduce(graph, EG_R_SUM_EXP, x, axes), NULL, NULL);
      return eg_node_apply(graph, EG_OP_ADD, largest, rest, NULL);
    }
    default: return eg_node_reduce(graph, EG_R_SUM, x, axes);
  }
}

static bool count_fits_i32(eg_syms *syms, const eg_node *x, unsigned axes) {
  const eg_sym fits = eg_sym_less(syms, eg_shape_count(syms, &x->shape, axes), eg_sym_constant(syms, INT32_MAX));
  return eg_sym_assume(syms, fits, "a sum of bools has fewer than 2^31 terms");
}

static bool is_extreme(eg_expr_kind kind) {
  return kind == EG_E_MAX || kind == EG_E_MIN || kind == EG_E_AMAX || kind == EG_E_AMIN;
}

// Over no elements the extreme of integers is an end of i32, where that of bools must be 0 or 1.
static const eg_node *bool_over_nothing(eg_graph *graph, const eg_node *extreme) {
  const eg_sym count = eg_shape_count(graph->syms, &extreme->args[0]->shape, extreme->axes);
  if (eg_sym_is_constant(graph->syms, count) && count != EG_SYM_ZERO) return extreme;
  return eg_node_apply(graph, EG_OP_GREATER, extreme, eg_node_integer(graph, 0), NULL);
}

eg_value eg_type_reduction(eg_typer *typer, const eg_expr *call) {
  eg_value operand = eg_operand_of(typer, call, 0);
  const bool in_f32 = call->kind == EG_E_LOGSUMEXP || (call->kind == EG_E_MEAN && operand.integer);
  const eg_node *x = in_f32 ? eg_as_float(typer, operand) : eg_as_node(typer, operand);
  int rank = x->shape.rank;
  x = with_an_axis(typer->graph, x);
  unsigned axes = eg_axes_of(typer, call->args[1], x->shape.rank);
  const bool widens = call->kind == EG_E_SUM && eg_node_type(x) == EG_I32 && typer->widened[call->id];
  if (widens && !(operand.boolean && count_fits_i32(typer->syms, x, axes))) x = eg_node_cast(typer->graph, x, EG_I64);
  const eg_node *reduced = reduce(typer->graph, call->kind, x, axes);
  if (widens) reduced = eg_node_cast(typer->graph, reduced, EG_I64);

  eg_value result = {.boolean = operand.boolean && is_extreme(call->kind)};
  if (result.boolean) reduced = bool_over_nothing(typer->graph, reduced);
  eg_shape shape = {0};
  for (int axis = 0; axis < rank; axis++) {
    bool gone = axes >> axis & 1;
    if (gone && !call->args[2]->whole) continue;
    shape.size[shape.rank++] = reduced->shape.size[axis];
    result.spanned = result.spanned << 1 | (gone ? 0 : operand.spanned >> (rank - 1 - axis) & 1);
  }
  int lost = __builtin_popcount(operand.spanned) - __builtin_popcount(result.spanned);
  result.unreduced_axes = __builtin_popcount(result.spanned) + eg_missing_axes(operand) + (lost ? lost : 1);
  result.node = eg_node_reshape(typer->graph, reduced, shape);
  return result;
}

// exp(x - logsumexp(x)) would need one statistic fewer, but loses the logarithm's digits beside a large maximum.
eg_value eg_type_softmax(eg_typer *typer, const eg_expr *call) {
  eg_graph *graph = typer->graph;
  eg_value operand = eg_operand_of(typer, call, 0);
  const eg_node *x = eg_as_float(typer, operand);
  unsigned axes = eg_axes_of(typer, call->args[1], x->shape.rank);
  const eg_node *shifted = eg_node_apply(graph, EG_OP_SUBTRACT, x, eg_node_reduce(graph, EG_R_MAX, x, axes), NULL);
  const eg_node *total = eg_node_reduce(graph, EG_R_SUM_EXP, x, axes);
  // An infinite total becomes NaN, and with it the whole row, as in NumPy and PyTorch.
  total = eg_node_apply(graph, EG_OP_MULTIPLY_ADD, total, eg_node_float(graph, 0), total);
  const eg_node *share = eg_node_apply(graph, EG_OP_DIVIDE, eg_node_float(graph, 1), total, NULL);
  const eg_node *weights = eg_node_apply(graph, EG_OP_EXP, shifted, NULL, NULL);
  return (eg_value){eg_node_apply(graph, EG_OP_MULTIPLY, weights, share, NULL), .spanned = operand.spanned,
                    .unreduced_axes = operand.unreduced_axes};
}

eg_value eg_type_quantize(eg_typer *typer, const eg_expr *call) {
  eg_graph *graph = typer->graph;
  eg_value operand = eg_operand_of(typer, call, 0);
  eg_type type = call->args[1]->type;
  bool per_row = call->args[2]->kind == EG_E_NONE;
  int64_t block = call->args[2]->whole;
  const eg_node *x = eg_as_float(typer, operand);
  if (type == EG_BOOL || eg_wide_type(type)) EG_TYPE_ERROR(typer, "cannot quantize to %s", eg_type_name(type));
  if (x->shape.rank == 0) EG_TYPE_ERROR(typer, "quantize needs a value with at least one axis");
  if (!per_row && block < 1) EG_TYPE_ERROR(typer, "'block' must be at least 1");

  int last = x->shape.rank - 1;
  if (!per_row) {
    x = eg_fix_axis(typer, x, last);
    int64_t width = eg_sym_example(typer->syms, x->shape.size[last]);
    per_row = width > 0 && block >= width;
    if (width == 0) block = 1;
  }
  const eg_node *magnitude = eg_node_apply(graph, EG_OP_ABS, x, NULL, NULL);
  const eg_node *largest =
      per_row ? eg_node_reduce(graph, EG_R_MAX, magnitude, 1U << last) : eg_node_block_max(graph, magnitude, block);
  // The maximum of an empty row is minus infinity, and a NaN must stay one.
  const eg_node *is_zero = eg_node_apply(graph, EG_OP_LESS_EQUAL, largest, eg_node_float(graph, 0), NULL);
  const eg_node *ratio = eg_node_quotient(graph, largest, eg_node_float(graph, (float)eg_type_largest(type)));
  const eg_node *scale = eg_node_apply(graph, EG_OP_WHERE, is_zero, eg_node_float(graph, 1), ratio);

  eg_value result = {.spanned = operand.spanned, .unreduced_axes = operand.unreduced_axes};
  if (call->part == 0) {
    result.node =
        eg_node_quotient(graph, x, per_row ? scale : eg_node_repeat(graph, scale, block, x->shape.size[last]));
    return eg_type_cast(typer, result, type);
  }
  result.node = scale;
  result.declared = EG_F32;
  result.spanned &= ~1U;
  result.unreduced_axes = __builtin_popcount(result.spanned) + eg_missing_axes(operand) + 1;
  return result;
}
