// What the parts of type checking share: typer.c walks the expressions, and each other file types one kind of them.
#ifndef EG_LANG_TYPE_TYPER_H
#define EG_LANG_TYPE_TYPER_H

#include "lang/program.h"
#include "lang/syntax.h"

// A value that the host knows when the plan is run: a literal, a host scalar, or arithmetic among those.
typedef struct eg_number {
  eg_type type;  // EG_I64, EG_U64 or EG_F64; EG_NO_TYPE for a tensor
  eg_sym real;   // the bits of its value as a double
  eg_sym whole;  // of an integer: its low 64 bits
  eg_sym exact;  // whether `whole`, as an i64, is its value; a power may be a fraction, and anything may overflow
  const eg_expr *expr;
} eg_number;

// A node, and what decides its type if it becomes an output.
typedef struct eg_value {
  const eg_node *node;  // a number becomes a node only when its type is known, so this gives just its shape, or is NULL
  eg_number number;
  bool integer, boolean;
  bool from_accum;
  eg_type declared;  // by cast or quantize

  // A value is reduced if it spans fewer axes than it would without reductions. It does not span an axis that is only
  // there to broadcast. Bit 0 is the last axis.
  unsigned spanned;
  int unreduced_axes;
} eg_value;

typedef struct eg_typer {
  const eg_source *source;
  const eg_syntax *syntax;
  eg_syms *syms;
  eg_graph *graph;
  const eg_argument_type *arguments;
  eg_value *values;    // by expression
  bool *widened;       // by expression: it is on its way to a 64-bit result, so its integers must not wrap in i32
  bool accum_changed;  // one of its sizes has become a constant, so typing must start again
} eg_typer;

#define EG_TYPE_ERROR(typer, ...) eg_invalid_at((typer)->source, (typer)->graph->position, __VA_ARGS__)

// ---- product.c ----

// Checks a, b and their metadata, and fills in the graph's description of their product.
void eg_type_product(eg_graph *graph, const eg_argument_type *arguments, const eg_metadata *metadata);

eg_value eg_type_accum(eg_graph *graph);

// row_index() for side 0, and col_index() for side 1.
eg_value eg_type_line_index(eg_typer *typer, int side);

// An argument's last `rank` axes, with axes of size 1 in front if it has fewer.
eg_shape eg_read_layout(eg_syms *syms, int argument, eg_argument_type type, int rank, eg_layout *layout);

const char *eg_argument_shape_text(eg_syms *syms, const eg_argument_type *arguments, int argument);

// ---- pairs.c ----

typedef struct eg_pair {
  unsigned a, b;           // bit t is type t
  int k_block_multiple;    // of the scales' blocks, if the operands take any
  bool takes_zero_points;  // on b
} eg_pair;

// Refuses types that do not multiply.
const eg_pair *eg_find_pair(eg_scope *scope, eg_type a, eg_type b);

// ---- scales.c ----

// For a (side 0) or b (side 1), once accum has its shape.
void eg_type_scales(const eg_graph *graph, const eg_argument_type *arguments, const eg_part_arguments *part, int side,
                    eg_subproduct *product);

// ---- groups.c ----

// Gives the operand's shape the length of its index, if it has one.
void eg_type_gather(const eg_graph *graph, const eg_argument_type *arguments, const eg_part_arguments *part, int side,
                    eg_subproduct *product, eg_shape *shape);

void eg_type_offsets(eg_graph *graph, const eg_argument_type *arguments, int argument);
eg_value eg_type_per_group(eg_typer *typer, const eg_expr *call);

// ---- sizes.c: from sizes that agree in the example to guards and equal formulas ----

// Makes the nodes' shapes fit for an elementwise node, or raises an error.
void eg_broadcast(eg_typer *typer, const eg_node **nodes, int count);

// Gives the nodes, which have one rank, the same formula along the axis. Returns false if their sizes differ.
bool eg_unify_axis(eg_typer *typer, const eg_node **nodes, int count, int axis);

// The same value with a constant size along the axis.
const eg_node *eg_fix_axis(eg_typer *typer, const eg_node *node, int axis);

// Whether this size is read from an input and so far tied to nothing.
bool eg_size_is_loose(const eg_typer *typer, eg_sym size);

// ---- host.c: numbers ----

eg_number eg_number_of_literal(eg_syms *syms, const eg_expr *literal);
eg_number eg_number_of_scalar(eg_syms *syms, const eg_expr *input, eg_type type);
eg_number eg_number_truth(eg_syms *syms, eg_number x);
eg_number eg_number_not(eg_syms *syms, eg_number x);  // of a bool
bool eg_number_is_constant(const eg_syms *syms, eg_number x);

// Whether the operation, of one or two integers, can give one that their type does not hold.
bool eg_may_overflow(eg_op op);

// The operation on numbers. Its result has no type if only a kernel can compute it.
eg_number eg_number_apply(eg_typer *typer, const eg_expr *operation, const eg_number *operands);

// How an integer may be fitted to a type that does not hold it, without changing the result.
typedef enum eg_leeway {
  EG_NO_LEEWAY = 0,
  EG_MAY_LOWER = 1,  // to the highest i32
  EG_MAY_RAISE = 2,  // to the lowest
  EG_MAY_SATURATE = EG_MAY_LOWER | EG_MAY_RAISE,
  EG_MAY_WRAP = 4,  // a constant may have the unsigned type of the same width
} eg_leeway;

// The condition under which the integer can become an i32, an i64 or a u64.
eg_sym eg_number_fits(eg_syms *syms, eg_number x, eg_type type, eg_leeway leeway);

// Refuses a finite number that f32 would make infinite, or a divisor that it would make 0, when the plan is made or
// run.
void eg_number_require_f32(eg_typer *typer, eg_number x, bool is_divisor);

// The number as a value, with a node that gives its shape.
eg_value eg_number_value(eg_typer *typer, eg_number x, bool boolean);

// The number as a scalar of a value type. An integer that does not fit is refused, when the plan is made or run.
const eg_node *eg_number_node(eg_typer *typer, eg_number x, eg_type type, eg_leeway leeway);

// The low or the high half of a seed's bits, as an i32. A seed that neither i64 nor u64 holds is refused.
eg_sym eg_seed_word(eg_typer *typer, eg_number seed, bool high);

// 1 / (1 - p), which is infinite where nothing is kept. A p that is not from 0 to 1 is refused.
eg_number eg_dropout_factor(eg_typer *typer, eg_number p);

// ---- promotion.c: the types in which values meet ----

// The type of values that are operands of `op`, or that stand side by side if that is EG_OP_WHERE.
eg_type eg_common_type(const eg_typer *typer, const eg_expr *expr, eg_op op, const eg_value *values, int count);

// Value `index` of those as a node of that type.
const eg_node *eg_promote(eg_typer *typer, eg_op op, const eg_value *values, int index, eg_type type);

const eg_node *eg_as_node(eg_typer *typer, eg_value value);
const eg_node *eg_as_float(eg_typer *typer, eg_value value);
const eg_node *eg_as_bool(eg_typer *typer, eg_value value);
eg_value eg_type_cast(eg_typer *typer, eg_value x, eg_type type);

// Sets `widened` for what the widened expressions, seeds, and casts to wide types are computed from.
void eg_spread_widening(eg_typer *typer);

// Once all is typed: sets `widened` for the sums of i32 that go on to be floats. Returns whether there were any more.
bool eg_widen_sums_before_floats(eg_typer *typer);

// ---- elementwise.c ----

eg_value eg_type_operation(eg_typer *typer, const eg_expr *expr);

// ---- reductions.c ----

// The axes that a `dim` names, as bits; None names them all.
unsigned eg_axes_of(const eg_typer *typer, const eg_expr *dims, int rank);

// Refuses more positions than an i32 can number.
void eg_require_positions(eg_typer *typer, eg_sym count);

eg_value eg_type_reduction(eg_typer *typer, const eg_expr *call);
eg_value eg_type_softmax(eg_typer *typer, const eg_expr *call);
eg_value eg_type_quantize(eg_typer *typer, const eg_expr *call);

// ---- views.c ----

// The axis that a `dim` names, which counts from the end if it is negative.
int eg_axis_of(const eg_typer *typer, const eg_expr *dim, int rank);

// A view is as much a bool, a cast or a reduced value as its operand is.
eg_value eg_view_of(eg_value operand, const eg_node *view);

const eg_node *eg_insert_axis(eg_typer *typer, const eg_node *x, int axis);

eg_value eg_type_subscript(eg_typer *typer, const eg_expr *expr);
eg_value eg_type_chunk(eg_typer *typer, const eg_expr *call);
eg_value eg_type_join(eg_typer *typer, const eg_expr *call);
eg_value eg_type_permute(eg_typer *typer, const eg_expr *call);
eg_value eg_type_reshape(eg_typer *typer, const eg_expr *call);
eg_value eg_type_flatten(eg_typer *typer, const eg_expr *call);
eg_value eg_type_unflatten(eg_typer *typer, const eg_expr *call);
eg_value eg_type_broadcast_to(eg_typer *typer, const eg_expr *call);

// ---- take.c ----

eg_value eg_type_take(eg_typer *typer, const eg_expr *call);
eg_value eg_type_untake(eg_typer *typer, const eg_expr *call);
eg_value eg_type_follow(eg_typer *typer, const eg_expr *call);

// ---- put.c ----

eg_value eg_type_put(eg_typer *typer, const eg_expr *call);

// ---- random.c ----

eg_value eg_type_uniform(eg_typer *typer, const eg_expr *call);
eg_value eg_type_dropout(eg_typer *typer, const eg_expr *call);

// ---- adjoints.c ----

eg_value eg_type_expand(eg_typer *typer, const eg_expr *call);
eg_value eg_type_sum_to(eg_typer *typer, const eg_expr *call);
eg_value eg_type_unview(eg_typer *typer, const eg_expr *call);
eg_value eg_type_parts(eg_typer *typer, const eg_expr *call);
eg_value eg_type_count(eg_typer *typer, const eg_expr *call);
eg_value eg_type_position(eg_typer *typer, const eg_expr *call);

static inline eg_value eg_operand_of(const eg_typer *typer, const eg_expr *expr, int index) {
  return typer->values[expr->args[index]->id];
}

// How many axes the value lacks because it was reduced.
static inline int eg_missing_axes(eg_value value) {
  int missing = value.unreduced_axes - __builtin_popcount(value.spanned);
  return missing > 0 ? missing : 0;
}

#endif
