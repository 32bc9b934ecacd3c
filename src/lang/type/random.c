// uniform(seed) and dropout(x, p, seed), as arithmetic on i32 that every back end has already. docs/language.md defines
// the generator. Its keys depend on the seed alone, so compilers take them out of a tile's loops.
#include "lang/type/typer.h"

enum { WORD_BITS = 32, FRACTION_BITS = 24 };

static const uint32_t GOLDEN_RATIO = 0x9e3779b9;

// The two halves of a 64-bit number, each an i32.
typedef struct words {
  const eg_node *low, *high;
} words;

// ---- Arithmetic ----

static const eg_node *apply(eg_graph *graph, eg_op op, const eg_node *x, const eg_node *y) {
  return eg_node_apply(graph, op, x, y, NULL);
}

static const eg_node *with_constant(eg_graph *graph, eg_op op, const eg_node *x, int64_t y) {
  const eg_sym bits = eg_sym_constant(graph->syms, x->wide ? y : (int32_t)y);
  return apply(graph, op, x, eg_node_scalar(graph, bits, eg_node_type(x)));
}

// Shifts zeros in. Compilers make one instruction of it.
static const eg_node *shift_down(eg_graph *graph, const eg_node *x, int count) {
  return with_constant(graph, EG_OP_AND, with_constant(graph, EG_OP_SHIFT_RIGHT, x, count), UINT32_MAX >> count);
}

// The rounds of Chris Wellons's hash triple32, with a key after the first. Its last shift is left out, since only the
// high bits count. Two rounds leave a measurable correlation at a few distances.
static const eg_node *mix(eg_graph *graph, const eg_node *x, const eg_node *key) {
  static const struct {
    int shift;
    uint32_t factor;
  } rounds[] = {{17, 0xed5ad4bb}, {11, 0xac4c1b51}, {15, 0x31848bab}};
  for (int i = 0; i < EG_COUNT(rounds); i++) {
    x = apply(graph, EG_OP_XOR, x, shift_down(graph, x, rounds[i].shift));
    if (i == 1) x = apply(graph, EG_OP_XOR, x, key);
    x = with_constant(graph, EG_OP_MULTIPLY, x, rounds[i].factor);
  }
  return x;
}

// Of an i64 or a u64. A cast saturates, so each word is first brought into the range of i32.
static const eg_node *word_of_wide(eg_graph *graph, const eg_node *x, int shift) {
  const int64_t sign = INT64_C(1) << (WORD_BITS - 1);
  x = with_constant(graph, EG_OP_AND, with_constant(graph, EG_OP_SHIFT_RIGHT, x, shift), UINT32_MAX);
  x = with_constant(graph, EG_OP_XOR, eg_node_cast(graph, x, EG_I64), sign);
  return eg_node_cast(graph, with_constant(graph, EG_OP_SUBTRACT, x, sign), EG_I32);
}

// ---- The seed ----

static words words_of_number(eg_typer *typer, eg_number seed) {
  return (words){eg_node_scalar(typer->graph, eg_seed_word(typer, seed, false), EG_I32),
                 eg_node_scalar(typer->graph, eg_seed_word(typer, seed, true), EG_I32)};
}

// One word of a 64-bit input, or of a view of one, read by itself so that the kernel has no wide value; else NULL.
// Every target is little-endian.
static const eg_node *word_in_memory(eg_graph *graph, const eg_node *x, int word) {
  enum { WORDS = 2 };
  eg_node node = *x;
  node.wide = EG_NO_TYPE;
  if (eg_node_is_view(x)) {
    const eg_node *operand = word_in_memory(graph, x->args[0], word);
    node.args = &operand;
    return operand ? eg_node_add(graph, node) : NULL;
  }
  const int rank = x->shape.rank;
  if (x->kind != EG_N_INPUT || x->layout.type != x->wide || rank == EG_MAX_RANK) return NULL;
  node.layout.type = EG_I32;
  for (int axis = 0; axis < rank; axis++)
    node.layout.stride[axis] = eg_sym_times(graph->syms, node.layout.stride[axis], WORDS);
  node.layout.stride[rank] = EG_SYM_ONE;
  node.shape.size[node.shape.rank++] = eg_sym_constant(graph->syms, WORDS);
  const eg_sym start = eg_sym_constant(graph->syms, word);
  return eg_node_reshape(graph, eg_node_slice(graph, eg_node_add(graph, node), rank, start, 1, EG_SYM_ONE), x->shape);
}

static words words_of_tensor(eg_graph *graph, const eg_node *x) {
  if (!x->wide) return (words){x, with_constant(graph, EG_OP_SHIFT_RIGHT, x, WORD_BITS - 1)};
  const eg_node *low = word_in_memory(graph, x, 0);
  if (low) return (words){low, word_in_memory(graph, x, 1)};
  return (words){word_of_wide(graph, x, 0), word_of_wide(graph, x, WORD_BITS)};
}

static words seed_of(eg_typer *typer, const eg_expr *call) {
  const eg_value seed = typer->values[eg_seed_of(call)->id];
  const char *name = eg_call_name(call->kind);
  if (!seed.integer || seed.boolean) {
    EG_TYPE_ERROR(typer, "%s's seed must be an integer, not a %s", name, seed.boolean ? "bool" : "float");
  }
  if (seed.number.type) return words_of_number(typer, seed.number);
  eg_syms *syms = typer->syms;
  const eg_sym count = eg_shape_count(syms, &seed.node->shape, ~0U);
  if (!eg_sym_require(syms, eg_sym_is(syms, count, 1), "a seed has one element")) {
    EG_TYPE_ERROR(typer, "%s's seed must have one element, but is %s", name, eg_shape_text(syms, &seed.node->shape));
  }
  const eg_node *x = seed.node;
  for (int axis = 0; axis < x->shape.rank; axis++) x = eg_node_slice(typer->graph, x, axis, EG_SYM_ZERO, 1, EG_SYM_ONE);
  return words_of_tensor(typer->graph, eg_node_reshape(typer->graph, x, (eg_shape){0}));
}

// ---- The numbers ----

// Of each element's position in row-major order. The high word needs wide values, so it is NULL where it is zero
// throughout.
static words positions_in(eg_typer *typer, const eg_shape *shape) {
  eg_graph *graph = typer->graph;
  eg_syms *syms = typer->syms;
  const eg_sym count = eg_shape_count(syms, shape, ~0U);
  const eg_node *low = eg_node_reshape(graph, eg_node_index(graph, 1, 0, count), *shape);
  const eg_sym fits = eg_sym_less(syms, count, eg_sym_constant(syms, (INT64_C(1) << WORD_BITS) + 1));
  if (syms->for_shapes || eg_sym_assume(syms, fits, "at most 2^32 random numbers are drawn")) return (words){low};
  const eg_node *position = eg_node_scalar(graph, EG_SYM_ZERO, EG_I64);
  for (int axis = 0; axis < shape->rank; axis++) {
    eg_require_positions(typer, shape->size[axis]);
    const eg_node *index = eg_node_cast(graph, eg_node_index(graph, shape->rank, axis, shape->size[axis]), EG_I64);
    const eg_node *size = eg_node_scalar(graph, shape->size[axis], EG_I64);
    position = eg_node_apply(graph, EG_OP_MULTIPLY_ADD, position, size, index);
  }
  return (words){low, eg_node_cast(graph, with_constant(graph, EG_OP_SHIFT_RIGHT, position, WORD_BITS), EG_I32)};
}

// Integers from 0 to 2^FRACTION_BITS - 1.
static const eg_node *draw(eg_typer *typer, const eg_expr *call, const eg_shape *shape) {
  eg_graph *graph = typer->graph;
  const words seed = seed_of(typer, call), position = positions_in(typer, shape);
  const eg_node *key = mix(graph, seed.high, mix(graph, seed.low, eg_node_integer(graph, (int32_t)GOLDEN_RATIO)));
  const eg_node *counter = apply(graph, EG_OP_ADD, position.low, mix(graph, key, seed.low));
  if (position.high) {
    const eg_node *turn = with_constant(graph, EG_OP_MULTIPLY, position.high, GOLDEN_RATIO);
    counter = apply(graph, EG_OP_ADD, counter, turn);
    key = apply(graph, EG_OP_XOR, key, turn);
  }
  return shift_down(graph, mix(graph, counter, key), WORD_BITS - FRACTION_BITS);
}

eg_value eg_type_uniform(eg_typer *typer, const eg_expr *call) {
  eg_graph *graph = typer->graph;
  eg_value result = eg_type_accum(graph);
  const eg_node *whole = eg_node_cast(graph, draw(typer, call, &result.node->shape), EG_F32);
  result.node = apply(graph, EG_OP_MULTIPLY, whole, eg_node_float(graph, 1.0f / (1 << FRACTION_BITS)));
  return result;
}

// ---- Dropout ----

// uniform >= p, compared as integers, which spares each element a conversion.
static const eg_node *is_kept(eg_typer *typer, const eg_node *drawn, eg_number p) {
  eg_graph *graph = typer->graph;
  const eg_node *rounded = eg_number_node(typer, p, EG_F32, EG_NO_LEEWAY);
  const eg_node *scaled = apply(graph, EG_OP_MULTIPLY, rounded, eg_node_float(graph, 1 << FRACTION_BITS));
  return apply(graph, EG_OP_GREATER_EQUAL, drawn, eg_node_cast(graph, apply(graph, EG_OP_CEIL, scaled, NULL), EG_I32));
}

eg_value eg_type_dropout(eg_typer *typer, const eg_expr *call) {
  enum { X, P };
  eg_graph *graph = typer->graph;
  const eg_value operand = eg_operand_of(typer, call, X);
  const eg_number p = eg_operand_of(typer, call, P).number;
  if (!p.type) EG_TYPE_ERROR(typer, "dropout's p must be a literal or a host scalar, not a tensor");
  const eg_type type = eg_common_type(typer, call, EG_OP_DIVIDE, &operand, 1);
  const eg_node *x = eg_promote(typer, EG_OP_MULTIPLY, &operand, 0, type);
  const eg_node *kept = is_kept(typer, draw(typer, call, &x->shape), p);
  const eg_node *factor = eg_number_node(typer, eg_dropout_factor(typer, p), type, EG_NO_LEEWAY);
  const eg_node *scaled = apply(graph, EG_OP_MULTIPLY, x, factor);
  return (eg_value){eg_node_apply(graph, EG_OP_WHERE, kept, scaled, eg_node_scalar(graph, EG_SYM_ZERO, type)),
                    .spanned = operand.spanned, .unreduced_axes = operand.unreduced_axes};
}
