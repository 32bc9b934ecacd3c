// put(x, index, value, dim): an input with some of its slices replaced.
#include "lang/type/typer.h"

enum { X, INDEX, VALUE, DIM };

static const eg_node *input_of(const eg_typer *typer, const eg_expr *call, int parameter) {
  const eg_expr *input = call->args[parameter];
  if (input->kind != EG_E_INPUT || typer->arguments[input->argument].host_scalar) {
    EG_TYPE_ERROR(typer, "put's '%s' must be an input tensor itself, not a number or a computed value",
                  eg_parameter_name(call->kind, parameter));
  }
  return eg_operand_of(typer, call, parameter).node;
}

static void require_no_readers(const eg_typer *typer, const eg_expr *call) {
  for (int i = call->id + 1; i < typer->syntax->expr_count; i++) {
    const eg_expr *reader = typer->syntax->exprs[i];
    for (int j = 0; reader->live && j < reader->count; j++) {
      if (reader->args[j] == call) EG_TYPE_ERROR(typer, "the result of put can only be an output, and not be read");
    }
  }
}

static void require_shape(const eg_typer *typer, const eg_expr *call, const eg_shape *wanted, const eg_shape *given) {
  bool fits = given->rank == wanted->rank;
  for (int axis = 0; fits && axis < given->rank; axis++) {
    fits = eg_sym_require(typer->syms, eg_sym_equal(typer->syms, given->size[axis], wanted->size[axis]),
                          "what is put into %s fits it along axis %d", call->args[X]->name, axis);
  }
  if (fits) return;
  EG_TYPE_ERROR(typer, "the value is %s, but to be put into %s at %s it must be %s", eg_shape_text(typer->syms, given),
                call->args[X]->name, call->args[INDEX]->name, eg_shape_text(typer->syms, wanted));
}

eg_value eg_type_put(eg_typer *typer, const eg_expr *call) {
  require_no_readers(typer, call);
  const eg_node *x = input_of(typer, call, X);
  eg_node index = *input_of(typer, call, INDEX);
  if ((index.layout.type != EG_I32 && index.layout.type != EG_I64) || index.shape.rank != 1) {
    EG_TYPE_ERROR(typer, "%s is %s %s, but put's index must be i32 or i64 with one axis", call->args[INDEX]->name,
                  eg_type_name(index.layout.type), eg_shape_text(typer->syms, &index.shape));
  }
  const int axis = eg_axis_of(typer, call->args[DIM], x->shape.rank);
  const eg_node *value = eg_type_cast(typer, eg_operand_of(typer, call, VALUE), x->layout.type).node;
  eg_shape slices = x->shape;
  slices.size[axis] = index.shape.size[0];
  require_shape(typer, call, &slices, &value->shape);
  eg_require_positions(typer, x->shape.size[axis]);
  eg_require_positions(typer, index.shape.size[0]);

  // An i64 saturates as it is read, and so stays out of range.
  index.wide = EG_NO_TYPE;
  index.shape.size[0] = value->shape.size[axis];
  const eg_node *args[] = {
      [EG_PUT_INTO] = x, [EG_PUT_INDEX] = eg_node_add(typer->graph, index), [EG_PUT_VALUE] = value};
  const eg_node put = {.kind = EG_N_PUT,
                       .integer = x->integer,
                       .shape = x->shape,
                       .arg_count = EG_COUNT(args),
                       .args = args,
                       .wide = x->wide,
                       .axis = axis};
  eg_value result = eg_view_of(eg_operand_of(typer, call, X), eg_node_add(typer->graph, put));
  result.declared = x->layout.type;
  return result;
}
