#include "lang/derive/rounding.h"

#include "base/text.h"
#include "lang/type/typer.h"
#include "runtime/types.h"

static bool *new_marks(const eg_rounding *self) {
  return EG_NEW(self->graph->syms->scope, bool, (size_t)self->syntax->expr_count);
}

static bool reads_any(const eg_expr *expr, const bool *marked) {
  for (int i = 0; i < expr->count; i++) {
    if (marked[expr->args[i]->id]) return true;
  }
  return false;
}

// It gives its operands' elements unchanged.
static bool is_view(const eg_expr *expr) {
  switch (expr->kind) {
    case EG_E_SUBSCRIPT:
    case EG_E_CHUNK:
    case EG_E_CONCAT:
    case EG_E_STACK:
    case EG_E_TUPLE:
    case EG_E_PERMUTE:
    case EG_E_RESHAPE:
    case EG_E_FLATTEN:
    case EG_E_UNFLATTEN:
    case EG_E_BROADCAST_TO:
    case EG_E_PER_GROUP:
    case EG_E_STOP_GRADIENT: return true;
    default: return false;
  }
}

// ---- What PyTorch would round ----

static const eg_shape *shape_of(const eg_rounding *self, const eg_expr *expr) {
  return &self->graph->values[expr->id].node->shape;
}

// Whether it could make PyTorch compute in a wider type than the product's. Scalars and tensors of rank 0 do not.
static bool widens(const eg_rounding *self, const eg_expr *expr, const bool *wide) {
  if (expr->kind == EG_E_ACCUM || expr->kind == EG_E_NUMBER) return false;
  if (expr->kind == EG_E_CAST) return expr->args[1]->type != self->type;
  if (expr->kind == EG_E_INPUT) {
    const bool has_axes = self->graph->values[expr->id].node && shape_of(self, expr)->rank > 0;
    return has_axes && self->input_types[expr->argument - EG_OPERAND_COUNT] != self->type;
  }
  const bool keeps_type = expr->kind == EG_E_OPERATION || is_view(expr) || !eg_expr_is_tensor(expr);
  return !keeps_type || reads_any(expr, wide);
}

// No derivative of these reads the result.
static bool is_sum_or_product(const eg_expr *expr) {
  const eg_op op = expr->op;
  return expr->kind == EG_E_OPERATION &&
         (op == EG_OP_ADD || op == EG_OP_SUBTRACT || op == EG_OP_MULTIPLY || op == EG_OP_MULTIPLY_ADD);
}

static double example_elements(const eg_rounding *self, const eg_shape *shape) {
  double elements = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    elements *= (double)eg_sym_example(self->graph->syms, shape->size[axis]);
  return elements;
}

static bool exceeds_accum(const eg_rounding *self, const eg_expr *expr) {
  return example_elements(self, shape_of(self, expr)) > example_elements(self, &self->graph->accum_shape);
}

static bool asks_for_wide_accum(const eg_syntax *syntax) {
  for (int i = 0; i < syntax->expr_count; i++) {
    const eg_expr *expr = syntax->exprs[i];
    const bool casts_accum = expr->live && expr->kind == EG_E_CAST && expr->args[0]->kind == EG_E_ACCUM;
    if (casts_accum && eg_type_bits(expr->args[1]->type) >= 32) return true;
  }
  return false;
}

const bool *eg_find_roundable(const eg_rounding *rounding) {
  bool *roundable = new_marks(rounding), *wide = new_marks(rounding);
  if ((rounding->type != EG_BF16 && rounding->type != EG_F16) || asks_for_wide_accum(rounding->syntax))
    return roundable;
  for (int i = 0; i < rounding->syntax->expr_count; i++) {
    const eg_expr *expr = rounding->syntax->exprs[i];
    if (!expr->live) continue;
    wide[i] = widens(rounding, expr, wide);
    const bool is_narrow = !wide[i] && rounding->graph->values[i].from_accum && !rounding->graph->values[i].integer;
    roundable[i] = expr->kind == EG_E_ACCUM || (is_narrow && is_sum_or_product(expr) && !exceeds_accum(rounding, expr));
  }
  return roundable;
}

// ---- What bears it ----

typedef enum smoothness {
  JUMPS,            // it or its derivative does, or nothing is known
  KINK_AT_ZERO,     // which rounding its very operand does not cross
  SMOOTH,           // wherever it is finite
  SLOPE_SATURATES,  // and past the range of f16 its derivative is constant
  SATURATES,        // and so is its value
} smoothness;

static smoothness smoothness_of_operation(eg_op op) {
  switch (op) {
    case EG_OP_SIGMOID:
    case EG_OP_TANH:
    case EG_OP_ERF: return SATURATES;
    case EG_OP_SILU:
    case EG_OP_GELU:
    case EG_OP_GELU_TANH:
    case EG_OP_SOFTPLUS: return SLOPE_SATURATES;
    case EG_OP_RELU:
    case EG_OP_LEAKY_RELU:
    case EG_OP_ABS: return KINK_AT_ZERO;
    case EG_OP_ADD:
    case EG_OP_SUBTRACT:
    case EG_OP_MULTIPLY:
    case EG_OP_MULTIPLY_ADD:
    case EG_OP_DIVIDE:
    case EG_OP_POWER:
    case EG_OP_NEGATE:
    case EG_OP_IDENTITY:
    case EG_OP_WHERE:  // a condition that depends on the value has been through a comparison
    case EG_OP_SQRT:
    case EG_OP_RSQRT:
    case EG_OP_EXP:
    case EG_OP_EXP2:
    case EG_OP_EXPM1:
    case EG_OP_LOG:
    case EG_OP_LOG2:
    case EG_OP_LOG1P:
    case EG_OP_SIN:
    case EG_OP_COS: return SMOOTH;
    default: return JUMPS;
  }
}

static smoothness smoothness_of(const eg_expr *expr) {
  switch (expr->kind) {
    case EG_E_OPERATION: return smoothness_of_operation(expr->op);
    case EG_E_CAST: {
      const eg_type type = expr->args[1]->type;
      return eg_type_is_float(type) && !eg_type_is_fp8(type) ? SMOOTH : JUMPS;
    }
    case EG_E_SUM:
    case EG_E_MEAN:
    case EG_E_LOGSUMEXP:
    case EG_E_SOFTMAX:
    case EG_E_TAKE: return SMOOTH;
    default: return is_view(expr) ? SMOOTH : JUMPS;
  }
}

// f16 saturates, and takes the sign from tiny values. Only a reader that cannot tell may get it.
static bool bears_f16(const eg_expr *reader, bool is_needed) {
  return smoothness_of(reader) >= (is_needed ? SATURATES : SLOPE_SATURATES);
}

bool eg_bears_rounding(const eg_rounding *rounding, const eg_expr *saved, const bool *needed, const bool *active) {
  // The saved value and its views; and what else the backward computes from them.
  bool *rounded = new_marks(rounding), *inexact = new_marks(rounding);
  rounded[saved->id] = true;
  for (int i = saved->id + 1; i < rounding->syntax->expr_count; i++) {
    const eg_expr *expr = rounding->syntax->exprs[i];
    const bool reads_rounded = reads_any(expr, rounded), reads_inexact = reads_any(expr, inexact);
    if (!(reads_rounded || reads_inexact) || !(needed[i] || active[i])) continue;
    if (is_view(expr) && !reads_inexact) {
      rounded[i] = true;
      continue;
    }
    if (smoothness_of(expr) < (reads_inexact ? SMOOTH : KINK_AT_ZERO)) return false;
    if (reads_rounded && rounding->type == EG_F16 && !bears_f16(expr, needed[i])) return false;
    inexact[i] = needed[i];
  }
  return true;
}

// Its value jumps, as that of a comparison, a position or a step function does.
static bool decides(const eg_rounding *self, const eg_expr *expr) {
  const eg_op op = expr->op;
  const bool steps = op == EG_OP_FLOOR || op == EG_OP_CEIL || op == EG_OP_ROUND || op == EG_OP_SIGN ||
                     op == EG_OP_FLOOR_DIVIDE || op == EG_OP_MODULO;
  if (expr->kind == EG_E_CAST) return smoothness_of(expr) == JUMPS;
  return (expr->kind == EG_E_OPERATION && steps) || expr->kind == EG_E_QUANTIZE ||
         (eg_expr_is_tensor(expr) && self->graph->values[expr->id].integer);
}

// Its derivative jumps, somewhere that rounding could cross. That leaves the sign of an output itself alone.
static bool branches(const eg_expr *expr, bool reads_only_outputs) {
  const bool is_extreme =
      expr->kind == EG_E_MAX || expr->kind == EG_E_MIN || expr->kind == EG_E_AMAX || expr->kind == EG_E_AMIN;
  const smoothness least = reads_only_outputs ? KINK_AT_ZERO : SMOOTH;
  return is_extreme || (expr->kind == EG_E_OPERATION && smoothness_of(expr) < least);
}

bool eg_keeps_decisions(const eg_rounding *rounding, const eg_type *outputs, const bool *computed, const bool *active) {
  // What differs from the forward's value; and of that, what is more than an output or a view of one.
  bool *inexact = new_marks(rounding), *derived = new_marks(rounding);
  for (int i = 0; i < rounding->syntax->expr_count; i++) {
    const eg_expr *expr = rounding->syntax->exprs[i];
    inexact[i] = outputs[i] != EG_NO_TYPE;
    if (!reads_any(expr, inexact)) continue;
    if (active[i] && branches(expr, !reads_any(expr, derived))) return false;
    if (!computed[i]) continue;
    const bool rounds_alike = expr->kind == EG_E_CAST && expr->args[1]->type == outputs[expr->args[0]->id];
    if (rounds_alike) continue;
    if (decides(rounding, expr)) return false;
    inexact[i] = true;
    derived[i] = !is_view(expr) || reads_any(expr, derived);
  }
  return true;
}

const char *eg_spell_rounded(eg_scope *scope, const char *value, eg_type type) {
  if (type == EG_F16) value = eg_format(scope, "clamp(%s, -65504.0, 65504.0)", value);
  return eg_format(scope, "cast(%s, '%s')", value, eg_type_name(type));
}
