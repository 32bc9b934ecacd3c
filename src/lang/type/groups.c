// Grouped products: the offsets, and the inputs that each group has its own part of.
#include "lang/type/typer.h"

void eg_type_offsets(eg_graph *graph, const eg_argument_type *arguments, int argument) {
  eg_syms *syms = graph->syms;
  const eg_argument_type given = arguments[argument];
  if ((given.type != EG_I32 && given.type != EG_I64) || given.rank != 1) {
    eg_raise(syms->scope, EG_INVALID,
             "offsets is %s %s, but it must be i32 or i64 with one axis: the end of each group",
             eg_type_name(given.type), eg_argument_shape_text(syms, arguments, argument));
  }
  if (arguments[0].rank != 2 || arguments[1].rank < 2 || arguments[1].rank > 3) {
    eg_raise(syms->scope, EG_INVALID,
             "a is %s and b is %s, but with offsets a must be [M, K], and b [G, K, N] for groups of rows or [K, N] for "
             "groups along K",
             eg_argument_shape_text(syms, arguments, 0), eg_argument_shape_text(syms, arguments, 1));
  }
  const eg_sym count = eg_sym_leaf(syms, EG_F_SHAPE, argument, 0);
  const bool split_m = arguments[1].rank == 3;
  graph->groups = (eg_groups){.grouping = split_m ? EG_GROUPS_SPLIT_M : EG_GROUPS_SPLIT_K,
                              .argument = argument,
                              .type = given.type,
                              .count = count};
  if (!split_m) return;
  const eg_sym matrices = eg_sym_leaf(syms, EG_F_SHAPE, 1, 0);
  if (!eg_sym_require(syms, eg_sym_equal(syms, matrices, count), "b has one matrix for each offset")) {
    eg_raise(syms->scope, EG_INVALID, "b is %s and offsets is %s, but b must have one matrix for each group",
             eg_argument_shape_text(syms, arguments, 1), eg_argument_shape_text(syms, arguments, argument));
  }
}

// The input as [G, rows, columns], where the last two may be 1.
static const eg_node *by_group(eg_typer *typer, const eg_expr *call) {
  eg_syms *syms = typer->syms;
  const eg_sym count = typer->graph->groups.count;
  const eg_expr *input = call->args[0];
  if (typer->graph->groups.grouping == EG_NO_GROUPS) {
    EG_TYPE_ERROR(typer, "per_group needs a grouped product, but no offsets were passed");
  }
  if (input->kind != EG_E_INPUT) {
    EG_TYPE_ERROR(typer,
                  "per_group takes an input itself, not a computed value: write per_group(x) * 2 for "
                  "per_group(x * 2)");
  }
  const eg_node *x = eg_operand_of(typer, call, 0).node;
  const int rank = x->shape.rank;
  if (rank < 1 || rank > 3 ||
      !eg_sym_require(syms, eg_sym_equal(syms, x->shape.size[0], count), "%s has an entry for each group",
                      input->name)) {
    EG_TYPE_ERROR(typer, "%s is %s, but per_group needs a tensor of one to three axes, the first for the %lld groups",
                  input->name, eg_shape_text(syms, &x->shape), (long long)eg_sym_example(syms, count));
  }
  // The argument's own strides, since a lone group looks like an axis that broadcasts.
  eg_node node = {.kind = EG_N_INPUT, .integer = x->integer, .wide = x->wide, .name = input->name};
  const eg_shape given = eg_read_layout(syms, input->argument, typer->arguments[input->argument], rank, &node.layout);
  node.shape = (eg_shape){3, {count, EG_SYM_ONE, EG_SYM_ONE}};
  if (rank == 2) node.layout.stride[2] = node.layout.stride[1], node.layout.stride[1] = EG_SYM_ZERO;
  for (int back = 1; back < rank; back++) node.shape.size[3 - back] = given.size[rank - back];
  x = eg_fix_axis(typer, eg_node_add(typer->graph, node), 2);
  return eg_sym_example(syms, x->shape.size[1]) == 1 ? eg_fix_axis(typer, x, 1) : x;
}

static const eg_node *for_each_row(eg_typer *typer, const eg_node *x) {
  eg_syms *syms = typer->syms;
  const eg_sym m = typer->graph->accum_shape.size[0], rows = x->shape.size[1];
  if (!eg_sym_require(syms, eg_sym_less(syms, EG_SYM_ZERO, x->shape.size[0]), "per_group has a group to read")) {
    EG_TYPE_ERROR(typer, "per_group needs at least one group, since every row reads some group's values");
  }
  if (rows != EG_SYM_ONE && !eg_sym_require(syms, eg_sym_equal(syms, rows, m), "axis 1 of %s equals M", x->name)) {
    EG_TYPE_ERROR(typer, "%s is %s, but its second axis must be 1 or M, which is %lld", x->name,
                  eg_shape_text(syms, &x->shape), (long long)eg_sym_example(syms, m));
  }
  const eg_layout *whole = &x->layout;
  const eg_layout part = {.argument = whole->argument,
                          .type = whole->type,
                          .stride = {whole->stride[1], whole->stride[2]},
                          .group_stride = whole->stride[0]};
  const eg_shape shape = {2, {m, x->shape.size[2]}};
  return eg_node_add(typer->graph, (eg_node){.kind = EG_N_PER_GROUP,
                                             .integer = x->integer,
                                             .shape = shape,
                                             .wide = x->wide,
                                             .layout = part,
                                             .name = x->name});
}

eg_value eg_type_per_group(eg_typer *typer, const eg_expr *call) {
  const eg_node *x = by_group(typer, call);
  if (typer->graph->groups.grouping == EG_GROUPS_SPLIT_M) x = for_each_row(typer, x);
  return eg_view_of(eg_operand_of(typer, call, 0), x);
}
