// An epilogue as a graph of typed tensor values whose shapes are formulas. lang/program.h makes one from text.
#ifndef EG_LANG_GRAPH_H
#define EG_LANG_GRAPH_H

#include "base/sym.h"
#include "lang/grouping.h"
#include "lang/operations.h"

typedef struct eg_shape {
  int rank;
  eg_sym size[EG_MAX_RANK];
} eg_shape;

// Part of an argument: the element at an index lies sum(index * stride) elements past the argument's address.
typedef struct eg_layout {
  int argument;
  eg_type type;
  eg_sym stride[EG_MAX_RANK];
  eg_sym group_stride;  // where groups split M: what each group of the row at hand adds
  eg_sym copy;          // if not zero, the address of a copy that lowering reads in the argument's place
} eg_layout;

static inline eg_sym eg_layout_address(eg_syms *syms, const eg_layout *layout) {
  return layout->copy != EG_SYM_ZERO ? layout->copy : eg_sym_leaf(syms, EG_F_ADDRESS, layout->argument, 0);
}

typedef enum eg_node_kind {
  EG_N_ACCUM,      // the sums of one `subproduct`, or if they are summed, of all
  EG_N_INPUT,      // `layout`, converted to the node's type; one argument may appear as several nodes
  EG_N_PER_GROUP,  // [M, columns], where groups split M: row i is read from `layout` for the group of accum's row i
  EG_N_SCALAR,     // rank 0: the bits of the formula `bits`; constants are formulas too
  EG_N_INDEX,      // the coordinate along `axis`, which wraps; the other axes have size 1

  // Elementwise. Operands are aligned at their last axes. Each size of an operand is either the very formula that the
  // node has there, or EG_SYM_ONE, which broadcasts: no other size ever does.
  EG_N_APPLY,     // `op` on operands of one type, but for the condition of `where`, an i32 that is 0 or 1
  EG_N_CAST,      // rounded to `type` and widened again; never bool, and narrow floats come only from f32
  EG_N_QUOTIENT,  // of two f32, correctly rounded whatever the options

  EG_N_REDUCE,     // `reduction` over `axes`, which stay with size 1
  EG_N_BLOCK_MAX,  // of f32, over each `block` elements of the last axis, whose size is constant; the last may be short
  EG_N_REPEAT,     // the way back: element i of the last axis is the operand's i / block

  EG_N_SLICE,    // element i along `axis` is the operand's start + i * step
  EG_N_PERMUTE,  // axis i is the operand's order[i]
  EG_N_RESHAPE,  // the same elements in row-major order; most only add or drop axes of size 1
  EG_N_CONCAT,   // two or more operands of one type along `axis`; their other sizes are the node's very formulas

  // The slices along `axis` that an i32 index names, whose axes take its place. An entry that is out of range gives
  // zeros. With links, an i32 of one axis, it gives the sum of the slices i, links[i], links[links[i]] and so on, in
  // that order, until one is out of range or does not lead upwards.
  EG_N_TAKE,

  // Only as an output: an input, but that its slice at index[i] along `axis` is the value's slice i. The index is an
  // i32 of one axis. An entry that is out of range does nothing, and of equal ones the last counts.
  EG_N_PUT,
} eg_node_kind;

// Their operands.
enum { EG_TAKE_FROM, EG_TAKE_INDEX, EG_TAKE_LINKS };
enum { EG_PUT_INTO, EG_PUT_INDEX, EG_PUT_VALUE };

// NaN wins every comparison. Over nothing a sum is 0, a maximum the lowest value, and a position 0.
typedef enum eg_reduction {
  EG_R_SUM,
  EG_R_MAX,
  EG_R_MIN,
  // sum(exp(x - m)) of f32, where m is max(x) over the same axes, or 0 if that is infinite. With EG_R_MAX it makes up
  // logsumexp and softmax. Partial results (m, s) combine as sum(s * exp(m - overall m)), so one pass gives both.
  EG_R_SUM_EXP,
  EG_R_ARGMAX,  // the first position, in row-major order of the reduced axes
  EG_R_ARGMIN,
} eg_reduction;

// Values are f32 or i32 unless they are wide; a bool is an i32 that is 0 or 1. Members that a kind does not use are
// zero.
typedef struct eg_node {
  eg_node_kind kind;
  bool integer;
  eg_shape shape;
  int arg_count;
  const struct eg_node *const *args;

  eg_type wide;  // EG_I64, EG_U64 or EG_F64, or EG_NO_TYPE for 32 bits
  int subproduct;
  eg_layout layout;
  eg_sym bits;
  eg_op op;
  eg_type type;
  eg_reduction reduction;
  unsigned axes;  // bit i is axis i
  int axis;
  int64_t block;
  eg_sym start;
  int64_t step;
  int order[EG_MAX_RANK];

  // These do not count when nodes are compared.
  int id;            // the position in the graph's list, which is after the operands'
  const char *name;  // the user's name for the value, or NULL; any UTF-8, and not unique
  int position;      // where the text first asks for it, in bytes
} eg_node;

typedef struct eg_output {
  const char *name;
  int argument;
  eg_type type;  // storing converts to it; for EG_BOOL the value is 0 or 1 already
  const eg_node *value;
} eg_output;

// Scales or zero points, with the axes of their operand. The last two count blocks.
typedef struct eg_scale_table {
  const char *name;
  eg_shape shape;
  eg_layout layout;  // of type EG_NO_TYPE if there are none
} eg_scale_table;

// An operand's value is (stored - zero) * scale. Its lines are the rows of a, or the columns of b.
typedef struct eg_scales {
  eg_scale_table scale, zero;
  int64_t block_lines, block_k;  // 0 if one block spans the axis; its strides are then zero
} eg_scales;

// Groups that split M leave accum [M, N]; those that split K are its first axis.
typedef struct eg_groups {
  eg_grouping grouping;
  int argument;  // the offsets
  eg_type type;  // theirs
  eg_sym count;
} eg_groups;

// Row i of an operand, or its column i, is the stored one index[i], or zeros. Its layout is the stored matrix's.
typedef struct eg_gather {
  int argument;         // the index, or 0 if there is none
  eg_type type;         // its
  int axis;             // 0 for rows, 1 for columns
  eg_sym count, limit;  // of the entries, and of the stored rows or columns
} eg_gather;

// The product with one part of b, of a or of its matching part. Both operands have accum's rank, with strides of zero
// where their batches broadcast:
// [..., M, K] and [..., K, N].
typedef struct eg_subproduct {
  const char *names[2];  // of a and of b, like the scales
  eg_layout a, b;
  eg_scales scales[2];
  eg_gather gathers[2];
  eg_sym k, n;
  bool integer;  // its sums are i32
} eg_subproduct;

typedef struct eg_graph {
  eg_syms *syms;

  eg_subproduct *subproducts;  // they share their types
  int subproduct_count;
  eg_shape accum_shape;  // N is a constant
  bool is_vector[2];     // a or b has one axis: M or N is 1, and the text's accum is a view without that axis
  bool integer_accum;
  bool summed;  // accum is the sum of the subproducts, with one leaf; else they lie side by side along N
  eg_groups groups;

  eg_node **nodes;  // no two are equal; the outputs may not need accum
  int node_count;
  eg_output *outputs;
  int output_count;

  const struct eg_value *values;  // by expression of the program, for differentiating it

  int position;  // given to new nodes
  struct eg_node_index *index;
} eg_graph;

// ---- Building. Each function returns an equal node if the graph has one, and checks nothing. ----

// Copies the node and its list of operands.
const eg_node *eg_node_add(eg_graph *graph, eg_node node);

const eg_node *eg_node_scalar(eg_graph *graph, eg_sym bits, eg_type type);
const eg_node *eg_node_float(eg_graph *graph, float value);
const eg_node *eg_node_integer(eg_graph *graph, int32_t value);
const eg_node *eg_node_index(eg_graph *graph, int rank, int axis, eg_sym size);

// Operands past the operation's arity are NULL.
const eg_node *eg_node_apply(eg_graph *graph, eg_op op, const eg_node *x, const eg_node *y, const eg_node *z);
const eg_node *eg_node_cast(eg_graph *graph, const eg_node *x, eg_type type);
const eg_node *eg_node_expand(eg_graph *graph, const eg_node *x, eg_shape shape);
const eg_node *eg_node_quotient(eg_graph *graph, const eg_node *x, const eg_node *y);

const eg_node *eg_node_reduce(eg_graph *graph, eg_reduction reduction, const eg_node *x, unsigned axes);
const eg_node *eg_node_block_max(eg_graph *graph, const eg_node *x, int64_t block);
const eg_node *eg_node_repeat(eg_graph *graph, const eg_node *x, int64_t block, eg_sym size);

// A view that changes nothing gives its operand, and a view of a view of its own kind is one view. A slice of accum
// that lies in one subproduct is a slice of that.
const eg_node *eg_node_slice(eg_graph *graph, const eg_node *x, int axis, eg_sym start, int64_t step, eg_sym size);
const eg_node *eg_node_permute(eg_graph *graph, const eg_node *x, const int *order);
const eg_node *eg_node_reshape(eg_graph *graph, const eg_node *x, eg_shape shape);
const eg_node *eg_node_concat(eg_graph *graph, const eg_node *const *parts, int count, int axis);

// Drops the nodes that no output needs, and numbers the others afresh. Pointers to those stay valid.
void eg_graph_prune(eg_graph *graph);

// ---- Reading ----

static inline bool eg_has_scales(const eg_subproduct *product) {
  return product->scales[0].scale.layout.type != EG_NO_TYPE || product->scales[1].scale.layout.type != EG_NO_TYPE;
}

bool eg_graph_has_scales(const eg_graph *graph);

// Of accum.
static inline int eg_leaf_count(const eg_graph *graph) { return graph->summed ? 1 : graph->subproduct_count; }

// The subproducts that each leaf adds up, starting with its own.
static inline int eg_leaf_segments(const eg_graph *graph) { return graph->summed ? graph->subproduct_count : 1; }

// The number of terms in each sum.
eg_sym eg_whole_k(const eg_graph *graph);

static inline eg_type eg_type_of_a(const eg_graph *graph) { return graph->subproducts->a.type; }

static inline eg_shape eg_subproduct_shape(const eg_graph *graph, int subproduct) {
  eg_shape shape = graph->accum_shape;
  shape.size[shape.rank - 1] = graph->subproducts[subproduct].n;
  return shape;
}

static inline eg_type eg_node_type(const eg_node *node) {
  return node->wide ? node->wide : node->integer ? EG_I32 : EG_F32;
}

// Whether strides alone could give it from its operand.
static inline bool eg_node_is_view(const eg_node *node) {
  return node->kind == EG_N_SLICE || node->kind == EG_N_PERMUTE || node->kind == EG_N_RESHAPE;
}

static inline bool eg_node_has_links(const eg_node *node) {
  return node->kind == EG_N_TAKE && node->arg_count > EG_TAKE_LINKS;
}

bool eg_shape_equal(const eg_shape *x, const eg_shape *y);
bool eg_node_is_elementwise(const eg_node *node);

// The operand of a cast from i32 to i64 or from f32 to f64, which has the same value; else the node itself.
const eg_node *eg_node_unwidened(const eg_node *node);

// The size of the last axis for back = 1, and so on; 1 before the first axis.
eg_sym eg_size_from_end(const eg_node *node, int back);

// Whether the shapes differ only by axes of size 1. If so, axis i of `to` is axis origins[i] of `from`, or -1.
bool eg_shape_match_axes(const eg_shape *from, const eg_shape *to, int *origins);

// The product of the sizes along these axes.
eg_sym eg_shape_count(eg_syms *syms, const eg_shape *shape, unsigned axes);

// "[16, 4096]", with the example's sizes.
const char *eg_shape_text(const eg_syms *syms, const eg_shape *shape);

// A scalar of a value type, given its bits.
const char *eg_constant_text(eg_scope *scope, eg_type type, int64_t bits);

// The program as it is understood, one statement a line, with the example's types and shapes.
const char *eg_graph_text(const eg_graph *graph);

#endif
