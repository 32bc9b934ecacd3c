// Reductions, and the operations that are made of them.
#include <float.h>
#include <math.h>

#include "lang/type/typer.h"
#include "runtime/types.h"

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

static const eg_node *clamp_magnitude(eg_graph *graph, const eg_node *x, const eg_node *limit) {
  return eg_node_apply(graph, EG_OP_CLAMP, x, eg_node_apply(graph, EG_OP_NEGATE, limit, NULL, NULL), limit);
}

static bool is_square(const eg_node *x) {
  return x->kind == EG_N_APPLY && x->op == EG_OP_MULTIPLY && x->args[0] == x->args[1];
}

// Terms and count alike are multiplied by a power of two below 1 / (2 * count), so that no sum overflows.
static const eg_node *mean_of_large(eg_graph *graph, const eg_node *x, unsigned axes, const eg_node *count) {
  enum { BIAS = 127, DOUBLING = 1 << 23 };  // of an f32's exponent, and what a factor of 2 adds to its bits
  eg_syms *syms = graph->syms;
  eg_sym exponent = eg_sym_div(syms, count->bits, eg_sym_constant(syms, DOUBLING));
  eg_sym bits = eg_sym_times(syms, eg_sym_sub(syms, eg_sym_constant(syms, 2 * BIAS - 2), exponent), DOUBLING);
  const eg_node *factor = eg_node_scalar(graph, bits, EG_F32);
  const eg_node *sum = eg_node_reduce(graph, EG_R_SUM, eg_node_apply(graph, EG_OP_MULTIPLY, x, factor, NULL), axes);
  const eg_node *divisor = eg_node_apply(graph, EG_OP_MULTIPLY, count, factor, NULL);
  const eg_node *quotient = eg_node_apply(graph, EG_OP_DIVIDE, sum, divisor, NULL);
  // Rounding may take the mean of the largest numbers past them. Only an infinite sum may give infinity.
  const eg_node *size = is_square(x) ? sum : eg_node_apply(graph, EG_OP_ABS, sum, NULL, NULL);
  const eg_node *limit = eg_node_apply(graph, EG_OP_MAXIMUM, size, eg_node_float(graph, FLT_MAX), NULL);
  return is_square(x) ? eg_node_apply(graph, EG_OP_MINIMUM, quotient, limit, NULL)
                      : clamp_magnitude(graph, quotient, limit);
}

// Small terms would underflow in mean_of_large, so it serves only where the plain sum is not finite. A norm's squares
// are spared the second sum: they lose digits only near where they underflow anyway.
static const eg_node *mean(eg_graph *graph, const eg_node *x, unsigned axes) {
  const eg_formula count_bits = {x->wide ? EG_F_DOUBLE_BITS : EG_F_FLOAT_BITS,
                                 eg_shape_count(graph->syms, &x->shape, axes)};
  const eg_node *count = eg_node_scalar(graph, eg_sym_number(graph->syms, count_bits), eg_node_type(x));
  if (is_square(x) && !x->wide) return mean_of_large(graph, x, axes, count);
  const eg_node *plain = eg_node_apply(graph, EG_OP_DIVIDE, eg_node_reduce(graph, EG_R_SUM, x, axes), count, NULL);
  // Over batches alone the sum is the product's own, which lowering may make part of K.
  const bool over_batches = x->kind == EG_N_ACCUM && axes >> (x->shape.rank - 2) == 0;
  if (over_batches || x->wide) return plain;
  const eg_node *size = eg_node_apply(graph, EG_OP_ABS, plain, NULL, NULL);
  const eg_node *finite = eg_node_apply(graph, EG_OP_LESS_EQUAL, size, eg_node_float(graph, FLT_MAX), NULL);
  return eg_node_apply(graph, EG_OP_WHERE, finite, plain, mean_of_large(graph, x, axes, count));
}

static const eg_node *reduce(eg_graph *graph, eg_expr_kind kind, const eg_node *x, unsigned axes) {
  switch (kind) {
    case EG_E_AMAX:
    case EG_E_MAX: return eg_node_reduce(graph, EG_R_MAX, x, axes);
    case EG_E_AMIN:
    case EG_E_MIN: return eg_node_reduce(graph, EG_R_MIN, x, axes);
    case EG_E_ARGMAX: return eg_node_reduce(graph, EG_R_ARGMAX, x, axes);
    case EG_E_ARGMIN: return eg_node_reduce(graph, EG_R_ARGMIN, x, axes);
    case EG_E_MEAN: return mean(graph, x, axes);
    case EG_E_LOGSUMEXP: {
      const eg_node *largest = eg_node_reduce(graph, EG_R_MAX, x, axes);
      const eg_node *rest = eg_node_apply(graph, EG_OP_LOG, eg_node_reduce(graph, EG_R_SUM_EXP, x, axes), NULL, NULL);
      return eg_node_apply(graph, EG_OP_ADD, largest, rest, NULL);
    }
    default: return eg_node_reduce(graph, EG_R_SUM, x, axes);
  }
}

static eg_sym fits_i32(eg_syms *syms, eg_sym count) {
  return eg_sym_less(syms, count, eg_sym_constant(syms, INT64_C(1) << 31));
}

void eg_require_positions(eg_typer *typer, eg_sym count) {
  const eg_sym fits = fits_i32(typer->syms, count);
  if (typer->syms->for_shapes && eg_sym_example(typer->syms, fits)) return;
  if (eg_sym_require(typer->syms, fits, "there are fewer than 2^31 positions")) return;
  EG_TYPE_ERROR(typer, "a position is an i32, which cannot number %lld elements",
                (long long)eg_sym_example(typer->syms, count));
}

static bool count_fits_i32(eg_syms *syms, const eg_node *x, unsigned axes) {
  const eg_sym fits = fits_i32(syms, eg_shape_count(syms, &x->shape, axes));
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
  if (call->kind == EG_E_ARGMAX || call->kind == EG_E_ARGMIN) {
    eg_require_positions(typer, eg_shape_count(typer->syms, &x->shape, axes));
  }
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
  const float limit = (float)eg_type_largest(type);
  const bool saturates = !eg_type_is_float(type) || eg_type_is_fp8(type);
  const eg_node *ratio = eg_node_quotient(graph, largest, eg_node_float(graph, limit));
  // Against the range of a wide type most ratios would be subnormal, and have too few digits.
  if (!saturates) ratio = eg_node_apply(graph, EG_OP_MAXIMUM, ratio, eg_node_float(graph, FLT_MIN), NULL);
  // Up to this maximum the ratio is 0. The maximum of an empty row is minus infinity, and a NaN must stay one.
  const float negligible = saturates ? floorf(limit / 2) * FLT_TRUE_MIN : 0;
  const eg_node *is_zero = eg_node_apply(graph, EG_OP_LESS_EQUAL, largest, eg_node_float(graph, negligible), NULL);
  const eg_node *scale = eg_node_apply(graph, EG_OP_WHERE, is_zero, eg_node_float(graph, 1), ratio);

  eg_value result = {.spanned = operand.spanned, .unreduced_axes = operand.unreduced_axes};
  if (call->part == 0) {
    result.node =
        eg_node_quotient(graph, x, per_row ? scale : eg_node_repeat(graph, scale, block, x->shape.size[last]));
    // A scale that was rounded down takes the largest values past the limit.
    if (!saturates) result.node = clamp_magnitude(graph, result.node, eg_node_float(graph, limit));
    return eg_type_cast(typer, result, type);
  }
  result.node = scale;
  result.declared = EG_F32;
  result.spanned &= ~1U;
  result.unreduced_axes = __builtin_popcount(result.spanned) + eg_missing_axes(operand) + 1;
  return result;
}
