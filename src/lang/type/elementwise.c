// The type rules of operations.def, and the rewrites that make common operations cheap.
#include <math.h>

#include "lang/type/typer.h"
#include "runtime/types.h"

static const eg_node *constant_like(eg_graph *graph, const eg_node *x, double value) {
  if (!x->wide && !x->integer) return eg_node_float(graph, (float)value);
  const int64_t bits = x->integer ? (int64_t)value : eg_bits_of_f64(value);
  return eg_node_scalar(graph, eg_sym_constant(graph->syms, bits), eg_node_type(x));
}

// NULL if the general operation is best.
static const eg_node *constant_power(eg_graph *graph, const eg_node *x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2 || exponent == 3) {
    return eg_node_apply(graph, EG_OP_MULTIPLY, constant_power(graph, x, exponent - 1), x, NULL);
  }
  if (exponent == 4) return constant_power(graph, constant_power(graph, x, 2), 2);
  if (x->integer) return NULL;
  if (fabs(exponent) == 0.5) return eg_node_apply(graph, exponent > 0 ? EG_OP_SQRT : EG_OP_RSQRT, x, NULL, NULL);
  if (exponent == -1) return eg_node_apply(graph, EG_OP_DIVIDE, constant_like(graph, x, 1), x, NULL);
  if (exponent == -2) return constant_power(graph, constant_power(graph, x, -1), 2);
  return NULL;
}

// A cheaper node for x `op` y, or NULL.
static const eg_node *with_constant(eg_graph *graph, eg_op op, const eg_node *x, double y) {
  int exponent = 0;
  bool power_of_two = frexp(y, &exponent) == 0.5 && exponent > -100 && exponent < 100;
  if (op == EG_OP_POWER) return constant_power(graph, x, y);
  if (op == EG_OP_DIVIDE && power_of_two) {
    return eg_node_apply(graph, EG_OP_MULTIPLY, x, constant_like(graph, x, 1 / y), NULL);
  }
  if (x->integer && power_of_two && y >= 1 && y < 0x1p53) {
    if (op == EG_OP_MODULO) return eg_node_apply(graph, EG_OP_AND, x, constant_like(graph, x, y - 1), NULL);
    if (op == EG_OP_FLOOR_DIVIDE) {
      return eg_node_apply(graph, EG_OP_SHIFT_RIGHT, x, constant_like(graph, x, exponent - 1), NULL);
    }
  }
  return NULL;
}

// Whether the operation takes bools to a bool.
static bool keeps_bools(eg_op op) {
  return op == EG_OP_AND || op == EG_OP_OR || op == EG_OP_XOR || op == EG_OP_INVERT || op == EG_OP_WHERE ||
         op == EG_OP_MULTIPLY || op == EG_OP_MAXIMUM || op == EG_OP_MINIMUM || op == EG_OP_CLAMP;
}

// The result has no type unless the host can compute it.
static eg_number on_host(eg_typer *typer, const eg_expr *expr, const eg_value *operands, bool boolean) {
  eg_number numbers[3] = {{0}};
  for (int i = 0; i < expr->count; i++) {
    if (!operands[i].number.type) return (eg_number){0};
    numbers[i] = operands[i].number;
  }
  if (expr->op == EG_OP_INVERT && boolean) return eg_number_not(typer->syms, numbers[0]);
  return eg_number_apply(typer, expr, numbers);
}

eg_value eg_type_operation(eg_typer *typer, const eg_expr *expr) {
  eg_graph *graph = typer->graph;
  eg_op op = expr->op;
  eg_type_rule rule = eg_operations[op].rule;
  if (op == EG_OP_IDENTITY) return eg_operand_of(typer, expr, 0);

  eg_value result = {0}, operands[3] = {{0}};
  bool integers = true;
  bool bools = true;
  int first = rule == EG_RULE_SELECT;  // the condition has no say in the type
  for (int i = 0; i < expr->count; i++) {
    eg_value operand = operands[i] = eg_operand_of(typer, expr, i);
    integers &= i < first || operand.integer;
    bools &= i < first || operand.boolean;
    result.spanned |= operand.spanned;
    if (operand.unreduced_axes > result.unreduced_axes) result.unreduced_axes = operand.unreduced_axes;
  }
  if (rule == EG_RULE_BITS && !integers) {
    EG_TYPE_ERROR(typer, "'%s' takes integers or bools, not floats%s", eg_operations[op].spelling,
                  op == EG_OP_XOR ? "; a power is x ** y" : "; a comparison beside it needs brackets");
  }
  result.boolean = rule == EG_RULE_COMPARE || (bools && keeps_bools(op));
  const eg_number number = on_host(typer, expr, operands, result.boolean);
  if (number.type) return eg_number_value(typer, number, result.boolean);

  const eg_type type = eg_common_type(typer, expr, op, operands + first, expr->count - first);
  const eg_node *args[3] = {0};
  if (first) args[0] = eg_as_bool(typer, operands[0]);
  for (int i = first; i < expr->count; i++) args[i] = eg_promote(typer, op, operands + first, i - first, type);
  eg_broadcast(typer, args, expr->count);

  const eg_number right = operands[1].number;
  if (op == EG_OP_INVERT && bools) {
    result.node = eg_node_apply(graph, EG_OP_XOR, args[0], eg_node_integer(graph, 1), NULL);
  } else if (expr->count == 2 && right.type && eg_number_is_constant(typer->syms, right)) {
    result.node = with_constant(graph, op, args[0], eg_f64_of_bits(eg_sym_example(typer->syms, right.real)));
  }
  if (!result.node) result.node = eg_node_apply(graph, op, args[0], args[1], args[2]);
  return result;
}
