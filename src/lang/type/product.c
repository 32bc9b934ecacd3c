// The types and shapes of a, b and their product.
#include "base/text.h"
#include "lang/type/typer.h"

static const char *const operand_names[] = {"a", "b"};

static bool is_byte(eg_type type) { return type == EG_I8 || type == EG_U8; }

eg_shape eg_read_layout(eg_syms *syms, int argument, eg_argument_type type, int rank, eg_layout *layout) {
  eg_shape shape = {rank};
  *layout = (eg_layout){argument, type.type};
  for (int i = 0; i < rank; i++) {
    int axis = i - (rank - type.rank);
    shape.size[i] = axis < 0 ? EG_SYM_ONE : eg_sym_leaf(syms, EG_F_SHAPE, argument, axis);
    layout->stride[i] = axis < 0 ? EG_SYM_ZERO : eg_sym_leaf(syms, EG_F_STRIDE, argument, axis);
  }
  return shape;
}

const char *eg_argument_shape_text(eg_syms *syms, const eg_argument_type *arguments, int argument) {
  eg_layout unused;
  eg_shape shape = eg_read_layout(syms, argument, arguments[argument], arguments[argument].rank, &unused);
  return eg_shape_text(syms, &shape);
}

// Makes the operand's parts repeat along the axis where the condition holds.
static void repeat_where(eg_graph *graph, int side, int axis, eg_sym condition) {
  for (eg_subproduct *each = graph->subproducts; each < graph->subproducts + graph->subproduct_count; each++) {
    eg_sym *stride = &(side ? &each->b : &each->a)->stride[axis];
    *stride = condition == EG_SYM_ONE ? EG_SYM_ZERO : eg_sym_select(graph->syms, condition, EG_SYM_ZERO, *stride);
  }
}

static bool broadcast_batch(eg_graph *graph, int axis, eg_sym of_a, eg_sym of_b) {
  eg_syms *syms = graph->syms;
  eg_sym *size = &graph->accum_shape.size[axis];
  *size = of_a == EG_SYM_ONE ? of_b : of_a;
  if (of_a == EG_SYM_ONE || of_b == EG_SYM_ONE) return true;

  eg_sym a_is_one = eg_sym_is(syms, of_a, 1);
  eg_sym b_is_one = eg_sym_is(syms, of_b, 1);
  if (eg_sym_example(syms, a_is_one) && eg_sym_example(syms, b_is_one)) {
    // The example does not show which side will broadcast, so either may.
    *size = eg_sym_select(syms, a_is_one, of_b, of_a);
    repeat_where(graph, 0, axis, a_is_one);
    repeat_where(graph, 1, axis, b_is_one);
    eg_sym fits = eg_sym_or(syms, b_is_one, eg_sym_equal(syms, of_b, *size));
    return eg_sym_require(syms, fits, "a and b broadcast along axis %d", axis);
  }
  if (eg_sym_require(syms, a_is_one, "a broadcasts along axis %d", axis)) {
    *size = of_b;
    repeat_where(graph, 0, axis, EG_SYM_ONE);
    return true;
  }
  if (eg_sym_require(syms, b_is_one, "b broadcasts along axis %d", axis)) {
    repeat_where(graph, 1, axis, EG_SYM_ONE);
    return true;
  }
  return eg_sym_require(syms, eg_sym_equal(syms, of_a, of_b), "a and b have one size along axis %d", axis);
}

static _Noreturn void shapes_disagree(eg_syms *syms, const eg_argument_type *arguments, const char *rule) {
  eg_raise(syms->scope, EG_INVALID, "a is %s and b is %s, but %s", eg_argument_shape_text(syms, arguments, 0),
           eg_argument_shape_text(syms, arguments, 1), rule);
}

static void row_to_column(eg_shape *shape, eg_layout *layout) {
  const int last = shape->rank - 1;
  shape->size[last - 1] = shape->size[last];
  layout->stride[last - 1] = layout->stride[last];
  shape->size[last] = EG_SYM_ONE;
  layout->stride[last] = EG_SYM_ZERO;
}

static const char *part_name(eg_scope *scope, int side, int part) {
  return part ? eg_format(scope, "%s[%d]", operand_names[side], part) : operand_names[side];
}

// Guards that a later part of an operand differs from the first only in N, or if they are summed, only in K.
static void require_like_first(const eg_graph *graph, const eg_argument_type *arguments, int side, int argument,
                               const char *name) {
  eg_syms *syms = graph->syms;
  const char *operand = operand_names[side];
  const eg_argument_type first = arguments[side], own = arguments[argument];
  if (own.type != first.type) {
    eg_raise(syms->scope, EG_INVALID, "'%s' is %s and '%s' is %s, but %s's parts share one type", name,
             eg_type_name(own.type), operand, eg_type_name(first.type), operand);
  }
  const int free_axis = first.rank - (graph->summed && side == 1 && first.rank > 1 ? 2 : 1);
  bool fits = (first.rank >= 2 || graph->summed) && own.rank == first.rank;
  for (int axis = 0; fits && axis < own.rank; axis++) {
    const eg_sym same =
        eg_sym_equal(syms, eg_sym_leaf(syms, EG_F_SHAPE, argument, axis), eg_sym_leaf(syms, EG_F_SHAPE, side, axis));
    fits = axis == free_axis ||
           eg_sym_require(syms, same, "%s and %s have one size along axis %d", name, operand, axis - own.rank);
  }
  if (fits) return;
  eg_raise(syms->scope, EG_INVALID, "'%s' is %s and '%s' is %s, but %s's parts are %s and differ only in %s", name,
           eg_argument_shape_text(syms, arguments, argument), operand, eg_argument_shape_text(syms, arguments, side),
           operand, side ? "[..., K, N]" : "[..., M, K]", graph->summed ? "K" : "N");
}

static void require_one_k(const eg_graph *graph, const eg_argument_type *arguments, const eg_subproduct *product,
                          const eg_shape *b) {
  eg_syms *syms = graph->syms;
  const char *const *names = product->names;
  if (eg_sym_require(syms, eg_sym_equal(syms, product->k, b->size[b->rank - 2]),
                     "%s has as many columns as %s has rows", names[0], names[1]))
    return;
  if (product->gathers[0].argument || product->gathers[1].argument) {
    eg_raise(syms->scope, EG_INVALID, "once gathered, %s has %lld columns and %s has %lld rows, but both are K",
             names[0], (long long)eg_sym_example(syms, product->k), names[1],
             (long long)eg_sym_example(syms, b->size[b->rank - 2]));
  }
  const bool transposed =
      !graph->is_vector[1] && eg_sym_example(syms, product->k) == eg_sym_example(syms, b->size[b->rank - 1]);
  eg_raise(syms->scope, EG_INVALID, "%s is %s and %s is %s, but K differs: a must be [..., M, K] and b [..., K, N]%s",
           names[0], eg_argument_shape_text(syms, arguments, product->a.argument), names[1],
           eg_argument_shape_text(syms, arguments, product->b.argument), transposed ? "; pass b transposed" : "");
}

// Fills in all but the scales, and gives the operands' shapes.
static void read_subproduct(eg_graph *graph, const eg_argument_type *arguments, const eg_metadata *metadata, int part,
                            eg_shape *a, eg_shape *b) {
  eg_syms *syms = graph->syms;
  const int rank = graph->accum_shape.rank, a_part = graph->summed ? part : 0;
  const int of_a = metadata->parts[0][a_part].values, of_b = metadata->parts[1][part].values;
  eg_subproduct *product = &graph->subproducts[part];
  *product = (eg_subproduct){.names = {part_name(syms->scope, 0, a_part), part_name(syms->scope, 1, part)}};
  if (a_part > 0) require_like_first(graph, arguments, 0, of_a, product->names[0]);
  if (part > 0) require_like_first(graph, arguments, 1, of_b, product->names[1]);
  *a = eg_read_layout(syms, of_a, arguments[of_a], rank, &product->a);
  *b = eg_read_layout(syms, of_b, arguments[of_b], rank, &product->b);
  eg_type_gather(graph, arguments, &metadata->parts[0][a_part], 0, product, a);
  eg_type_gather(graph, arguments, &metadata->parts[1][part], 1, product, b);
  if (graph->is_vector[1]) row_to_column(b, &product->b);
  if (graph->groups.grouping == EG_GROUPS_SPLIT_M) product->b.group_stride = eg_sym_leaf(syms, EG_F_STRIDE, of_b, 0);
  product->k = a->size[rank - 1];
  require_one_k(graph, arguments, product, b);
  const eg_sym n = b->size[rank - 1];
  // N is a constant of the plan, since views and reductions of columns decide the kernel's structure.
  const char *width = graph->subproduct_count > 1 ? eg_format(syms->scope, "the N of %s", product->names[1]) : "N";
  product->n = syms->for_shapes ? n : eg_sym_fix(syms, n, width);
}

void eg_type_product(eg_graph *graph, const eg_argument_type *arguments, const eg_metadata *metadata) {
  eg_syms *syms = graph->syms;
  if (arguments[0].rank == 0) shapes_disagree(syms, arguments, "a needs an axis: it is [..., M, K] or [K]");
  if (arguments[1].rank == 0) shapes_disagree(syms, arguments, "b needs an axis: it is [..., K, N] or [K]");
  for (int side = 0; side < 2; side++) graph->is_vector[side] = arguments[side].rank == 1;
  (void)eg_find_pair(syms->scope, arguments[0].type, arguments[1].type);
  if (metadata->offsets) eg_type_offsets(graph, arguments, metadata->offsets);

  int rank = arguments[0].rank > arguments[1].rank ? arguments[0].rank : arguments[1].rank;
  if (rank < 2) rank = 2;
  const eg_grouping grouping = graph->groups.grouping;
  // Along M the first axis of b is the groups, which accum lacks. Along K accum gains them as its first.
  if (grouping != EG_NO_GROUPS) rank = grouping == EG_GROUPS_SPLIT_M ? 2 : 3;
  graph->accum_shape.rank = rank;
  graph->summed = metadata->part_count[0] > 1;
  graph->subproduct_count = metadata->part_count[1];
  graph->subproducts = EG_NEW(syms->scope, eg_subproduct, (size_t)graph->subproduct_count);
  eg_shape a, b, like_a, like_b;
  read_subproduct(graph, arguments, metadata, 0, &a, &b);
  eg_sym n = graph->subproducts->n;
  for (int i = 1; i < graph->subproduct_count; i++) {
    read_subproduct(graph, arguments, metadata, i, &like_a, &like_b);
    if (!graph->summed) n = eg_sym_add(syms, n, graph->subproducts[i].n);
  }
  graph->accum_shape.size[rank - 2] = a.size[rank - 2];
  graph->accum_shape.size[rank - 1] = n;
  for (int axis = 0; axis < rank - 2; axis++) {
    if (!broadcast_batch(graph, axis, a.size[axis], b.size[axis])) {
      shapes_disagree(syms, arguments, "their batch dimensions do not broadcast");
    }
  }
  if (grouping == EG_GROUPS_SPLIT_K) graph->accum_shape.size[0] = graph->groups.count;
  for (int i = 0; i < graph->subproduct_count; i++) {
    eg_subproduct *product = &graph->subproducts[i];
    eg_type_scales(graph, arguments, &metadata->parts[0][0], 0, product);
    eg_type_scales(graph, arguments, &metadata->parts[1][i], 1, product);
    product->integer = is_byte(arguments[0].type) && !eg_has_scales(product);
  }
  graph->integer_accum = is_byte(arguments[0].type) && !eg_graph_has_scales(graph);
}

// ---- The product's values in the text. As in matmul, they lack the axis of M or N if a or b is a vector. ----

static const eg_node *join_leaves(eg_graph *graph) {
  const int count = eg_leaf_count(graph);
  const eg_node *sums[EG_MAX_B_PARTS];
  for (int i = 0; i < count; i++) {
    sums[i] = eg_node_add(graph, (eg_node){.kind = EG_N_ACCUM,
                                           .integer = graph->subproducts[i].integer,
                                           .shape = eg_subproduct_shape(graph, i),
                                           .subproduct = i});
  }
  // Only some of the parts may have scales.
  for (int i = 0; !graph->integer_accum && i < count; i++) sums[i] = eg_node_cast(graph, sums[i], EG_F32);
  return eg_node_concat(graph, sums, count, graph->accum_shape.rank - 1);
}

eg_value eg_type_accum(eg_graph *graph) {
  const eg_shape *whole = &graph->accum_shape;
  eg_shape shape = {0};
  for (int axis = 0; axis < whole->rank; axis++) {
    const int side = axis - (whole->rank - 2);
    if (side < 0 || !graph->is_vector[side]) shape.size[shape.rank++] = whole->size[axis];
  }
  return (eg_value){eg_node_reshape(graph, join_leaves(graph), shape), .spanned = (1U << shape.rank) - 1};
}

eg_value eg_type_line_index(eg_typer *typer, int side) {
  eg_graph *graph = typer->graph;
  if (graph->is_vector[side]) return (eg_value){eg_node_integer(graph, 0)};
  const int rank = side == 0 && !graph->is_vector[1] ? 2 : 1;
  const eg_sym size = graph->accum_shape.size[graph->accum_shape.rank - 2 + side];
  eg_require_positions(typer, size);
  return (eg_value){eg_node_index(graph, rank, 0, size), .spanned = 1U << (rank - 1)};
}
