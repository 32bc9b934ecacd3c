// The type in which values meet, and conversions to it. Values stay 32 bits wide wherever that cannot change a result.
#include "lang/type/typer.h"
#include "runtime/types.h"

// ---- What is known of a value ----

static const eg_node *origin_of(const eg_node *node) {
  node = eg_node_unwidened(node);
  while (eg_node_is_view(node) || (node->kind == EG_N_TAKE && !eg_node_has_links(node))) {
    node = eg_node_unwidened(node->args[0]);
  }
  return node;
}

// The type that a value was read from or cast to, if any.
static eg_type element_type(const eg_node *origin) {
  return origin->kind == EG_N_CAST ? origin->type : origin->layout.type;
}

static bool is_position(const eg_node *origin) {
  return origin->kind == EG_N_INDEX || origin->reduction == EG_R_ARGMAX || origin->reduction == EG_R_ARGMIN;
}

// Whether the value is an integer that never reaches either end of i32, so that others may saturate to compare with it.
static bool is_short(eg_value value) {
  if (value.number.type || !value.integer) return false;
  const eg_node *origin = origin_of(value.node);
  return value.boolean || is_position(origin) || (element_type(origin) && eg_type_bits(element_type(origin)) < 32);
}

static bool may_be_negative(eg_value value) {
  const eg_node *origin = origin_of(value.node);
  const eg_type type = element_type(origin);
  return !(value.boolean || is_position(origin) || value.node->wide == EG_U64 || type == EG_U8 || type == EG_U16 ||
           type == EG_U32);
}

static eg_leeway leeway_of(eg_op op, const eg_value *values, int index) {
  switch (op) {
    case EG_OP_ADD:
    case EG_OP_SUBTRACT:
    case EG_OP_MULTIPLY:
    case EG_OP_MULTIPLY_ADD:
    case EG_OP_AND:
    case EG_OP_OR:
    case EG_OP_XOR: return EG_MAY_WRAP;
    case EG_OP_MINIMUM: return EG_MAY_LOWER;
    case EG_OP_MAXIMUM: return EG_MAY_RAISE;
    case EG_OP_CLAMP: return index == 2 ? EG_MAY_LOWER : index == 1 ? EG_MAY_RAISE : EG_NO_LEEWAY;
    case EG_OP_SHIFT_LEFT:
    case EG_OP_SHIFT_RIGHT: return index == 1 ? EG_MAY_SATURATE : EG_NO_LEEWAY;
    default: break;
  }
  const bool compares_two = eg_operations[op].rule == EG_RULE_COMPARE && eg_operations[op].arity == 2;
  return compares_two && is_short(values[1 - index]) ? EG_MAY_SATURATE : EG_NO_LEEWAY;
}

// ---- The common type ----

typedef struct census {
  bool floats, f32, f64, i64, u64;  // of these, only the first counts numbers
  bool negative;                    // an integer tensor may be
  bool from_accum;                  // a value other than an f64 is
  bool overflowed;                  // an integer constant has left i64
} census;

static census take_census(const eg_value *values, int count) {
  census found = {0};
  for (const eg_value *value = values; value < values + count; value++) {
    found.floats |= !value->integer;
    found.overflowed |= value->number.type && value->integer && value->number.exact == EG_SYM_ZERO;
    if (value->number.type) continue;
    const eg_type type = eg_node_type(value->node);
    found.f32 |= type == EG_F32;
    found.f64 |= type == EG_F64;
    found.i64 |= type == EG_I64;
    found.u64 |= type == EG_U64;
    found.negative |= value->integer && may_be_negative(*value);
    found.from_accum |= value->from_accum && type != EG_F64;
  }
  return found;
}

static eg_type common_float(eg_op op, census found) {
  const eg_type_rule rule = eg_operations[op].rule;
  if (rule == EG_RULE_FLOAT && !eg_number_op_of(op)) return EG_F32;
  const bool wide = found.f64 || found.i64 || found.u64;
  return wide && !found.f32 && !found.from_accum ? EG_F64 : EG_F32;
}

// Whether the operation can take operands that fit i32 to a result that does not.
static bool may_wrap(eg_op op, const eg_value *values) {
  if (op == EG_OP_MULTIPLY) return !values[0].boolean && !values[1].boolean;
  return op == EG_OP_MULTIPLY_ADD || eg_may_overflow(op);
}

static bool needs_i64(const eg_typer *typer, const eg_expr *expr, eg_op op, const eg_value *values, int index) {
  const eg_value value = values[index];
  const eg_leeway leeway = leeway_of(op, values, index);
  if (value.number.type) {
    const bool is_widened = typer->widened[expr->id];
    const eg_leeway allowed = is_widened && leeway == EG_MAY_WRAP ? EG_NO_LEEWAY : leeway;
    const eg_sym fits = value.boolean ? EG_SYM_ONE : eg_number_fits(typer->syms, value.number, EG_I32, allowed);
    return fits == EG_SYM_ZERO || (fits != EG_SYM_ONE && is_widened);
  }
  if (eg_operations[op].rule != EG_RULE_COMPARE) return value.node->wide;
  return eg_node_unwidened(value.node)->wide && leeway != EG_MAY_SATURATE;
}

eg_type eg_common_type(const eg_typer *typer, const eg_expr *expr, eg_op op, const eg_value *values, int count) {
  const census found = take_census(values, count);
  const eg_type_rule rule = eg_operations[op].rule;
  const bool needs_float = found.overflowed && !found.i64 && !found.u64 && rule != EG_RULE_BITS;
  if (found.floats || rule == EG_RULE_FLOAT || needs_float) return common_float(op, found);
  if (found.u64 && found.negative) {
    EG_TYPE_ERROR(typer, "a u64 meets a signed integer, and no type holds both; cast one to the other's type");
  }
  if (found.u64) return EG_U64;
  if (typer->widened[expr->id] && may_wrap(op, values)) return EG_I64;
  for (int i = 0; i < count; i++) {
    if (needs_i64(typer, expr, op, values, i)) return EG_I64;
  }
  // A comparison that its 64-bit operand makes exact must not refuse a host scalar.
  const bool has_number = values[0].number.type || values[count - 1].number.type;
  const bool may_refuse = has_number && !is_short(values[0]) && !is_short(values[count - 1]);
  return found.i64 && may_refuse ? EG_I64 : EG_I32;
}

// ---- Conversions ----

static const eg_node *as_type(eg_typer *typer, eg_value value, eg_type type, eg_leeway leeway) {
  if (value.number.type) return eg_number_node(typer, value.number, type, value.boolean ? EG_MAY_SATURATE : leeway);
  return eg_node_cast(typer->graph, value.node, type);
}

// Whether the result is one of the operands, or tells their order, so that rounding them first does no harm.
static bool only_chooses(eg_op op) {
  return op == EG_OP_WHERE || op == EG_OP_MINIMUM || op == EG_OP_MAXIMUM || op == EG_OP_CLAMP ||
         eg_operations[op].rule == EG_RULE_COMPARE;
}

const eg_node *eg_promote(eg_typer *typer, eg_op op, const eg_value *values, int index, eg_type type) {
  if (type == EG_F32 && values[index].number.type && !only_chooses(op)) {
    const bool divides = op == EG_OP_DIVIDE || op == EG_OP_FLOOR_DIVIDE || op == EG_OP_MODULO;
    eg_number_require_f32(typer, values[index].number, divides && index == 1);
  }
  return as_type(typer, values[index], type, leeway_of(op, values, index));
}

const eg_node *eg_as_float(eg_typer *typer, eg_value value) { return as_type(typer, value, EG_F32, EG_NO_LEEWAY); }

const eg_node *eg_as_node(eg_typer *typer, eg_value value) {
  if (!value.number.type) return value.node;
  return eg_promote(typer, EG_OP_WHERE, &value, 0, eg_common_type(typer, value.number.expr, EG_OP_WHERE, &value, 1));
}

const eg_node *eg_as_bool(eg_typer *typer, eg_value value) {
  eg_graph *graph = typer->graph;
  if (value.number.type) {
    return eg_number_node(typer, eg_number_truth(typer->syms, value.number), EG_I32, EG_MAY_SATURATE);
  }
  if (value.boolean) return value.node;
  const eg_node *x = eg_node_unwidened(value.node);
  return eg_node_apply(graph, EG_OP_NOT_EQUAL, x, eg_node_scalar(graph, EG_SYM_ZERO, eg_node_type(x)), NULL);
}

// A node from which a cast to the type rounds or saturates as it would from the value itself.
static const eg_node *before_cast(eg_typer *typer, eg_value x, eg_type type) {
  if (eg_type_is_float(type)) return as_type(typer, x, eg_value_type(type), EG_NO_LEEWAY);
  if (!x.number.type) return x.node;
  if (!x.integer) return as_type(typer, x, EG_F64, EG_NO_LEEWAY);
  const bool is_unsigned = x.number.type == EG_U64 || (type == EG_U64 && x.number.exact == EG_SYM_ZERO);
  return as_type(typer, x, is_unsigned ? EG_U64 : eg_wide_type(type) ? EG_I64 : EG_I32, EG_MAY_SATURATE);
}

eg_value eg_type_cast(eg_typer *typer, eg_value x, eg_type type) {
  eg_value result = {.declared = type, .spanned = x.spanned, .unreduced_axes = x.unreduced_axes};
  result.boolean = type == EG_BOOL;
  result.node = result.boolean ? eg_as_bool(typer, x) : eg_node_cast(typer->graph, before_cast(typer, x, type), type);
  return result;
}

// ---- Widening ----

// Whether an operand that wrapped in i32 would spoil the expression's own value.
static bool passes_width_on(const eg_expr *expr) {
  if (expr->kind == EG_E_CAST) return eg_wide_type(expr->args[1]->type);
  if (expr->kind == EG_E_OPERATION) return eg_operations[expr->op].rule != EG_RULE_COMPARE;
  return expr->kind != EG_E_ARGMAX && expr->kind != EG_E_ARGMIN;
}

void eg_spread_widening(eg_typer *typer) {
  for (int i = typer->syntax->expr_count - 1; i >= 0; i--) {
    const eg_expr *expr = typer->syntax->exprs[i];
    if (expr->live && eg_seed_of(expr)) typer->widened[eg_seed_of(expr)->id] = true;
    if (!expr->live || !passes_width_on(expr) || !(typer->widened[i] || expr->kind == EG_E_CAST)) continue;
    for (int j = 0; j < expr->count; j++) typer->widened[expr->args[j]->id] = true;
  }
}

static bool is_long_sum(const eg_typer *typer, const eg_expr *expr) {
  const eg_value value = typer->values[expr->id];
  return expr->kind == EG_E_SUM && eg_node_type(value.node) == EG_I32 && !is_short(eg_operand_of(typer, expr, 0));
}

bool eg_widen_sums_before_floats(eg_typer *typer) {
  enum { BECOMES_FLOAT = 1, IS_STORED_AS_I32 = 2 };  // the second keeps its output's type
  const eg_syntax *syntax = typer->syntax;
  unsigned *fates = EG_NEW(typer->syms->scope, unsigned, (size_t)syntax->expr_count);
  for (int i = 0; i < typer->graph->output_count; i++) {
    const eg_type type = typer->graph->outputs[i].type;
    fates[syntax->outputs[i]->id] |= eg_type_is_float(type) ? BECOMES_FLOAT : type == EG_I32 ? IS_STORED_AS_I32 : 0;
  }
  bool widens = false;
  for (int i = syntax->expr_count - 1; i >= 0; i--) {
    const eg_expr *expr = syntax->exprs[i];
    if (!expr->live) continue;
    const bool is_float = eg_expr_is_tensor(expr) && !typer->values[i].integer;
    const unsigned passed_on = is_float ? BECOMES_FLOAT : passes_width_on(expr) ? fates[i] : 0;
    for (int j = 0; j < expr->count; j++) fates[expr->args[j]->id] |= passed_on;
    if (fates[i] == BECOMES_FLOAT && !typer->widened[i] && is_long_sum(typer, expr)) widens = typer->widened[i] = true;
  }
  return widens;
}
