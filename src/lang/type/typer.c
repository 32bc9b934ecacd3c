// Gives each live expression its value, and each output its type.
#include "lang/type/typer.h"

#include "runtime/types.h"

static bool only_per_group_reads(const eg_syntax *syntax, const eg_expr *input) {
  bool read = false;
  for (int i = input->id + 1; i < syntax->expr_count; i++) {
    const eg_expr *reader = syntax->exprs[i];
    for (int j = 0; reader->live && j < reader->count; j++) {
      if (reader->args[j] != input) continue;
      if (reader->kind != EG_E_PER_GROUP) return false;
      read = true;
    }
  }
  return read;
}

static eg_value type_input(eg_typer *typer, const eg_expr *input) {
  eg_syms *syms = typer->syms;
  eg_argument_type given = typer->arguments[input->argument];
  if (eg_type_is_for_operands(given.type)) {
    EG_TYPE_ERROR(typer, "%s is %s, but an input's type has 8 bits or more, and is not e8m0", input->name,
                  eg_type_name(given.type));
  }
  bool integer = !eg_type_is_float(given.type);
  eg_value value = {.boolean = given.type == EG_BOOL};
  if (given.host_scalar) return eg_number_value(typer, eg_number_of_scalar(syms, input, given.type), value.boolean);
  eg_node node = {.kind = EG_N_INPUT,
                  .integer = integer,
                  .shape = {given.rank},
                  .wide = eg_wide_type(given.type),
                  .layout = {input->argument, given.type},
                  .name = input->name};
  for (int axis = 0; axis < given.rank; axis++) {
    node.shape.size[axis] = eg_sym_leaf(syms, EG_F_SHAPE, input->argument, axis);
    node.layout.stride[axis] = eg_sym_leaf(syms, EG_F_STRIDE, input->argument, axis);
    value.spanned = value.spanned << 1 | (eg_sym_example(syms, node.shape.size[axis]) != 1);
  }
  value.node = eg_node_add(typer->graph, node);

  // [..., 1] is taken to be per row and [..., 1, N] per column. Any other size of 1 may be an M or a batch that grows.
  if (given.rank >= 2 && (value.spanned & 3) != 3 && !only_per_group_reads(typer->syntax, input)) {
    value.node = eg_fix_axis(typer, value.node, given.rank - (value.spanned & 1 ? 2 : 1));
  }
  return value;
}

static eg_value type_expression(eg_typer *typer, const eg_expr *expr) {
  switch (expr->kind) {
    case EG_E_NUMBER: return eg_number_value(typer, eg_number_of_literal(typer->syms, expr), expr->type == EG_BOOL);
    case EG_E_ACCUM: return eg_type_accum(typer->graph);
    case EG_E_INPUT: return type_input(typer, expr);
    case EG_E_OPERATION: return eg_type_operation(typer, expr);
    case EG_E_SUBSCRIPT: return eg_type_subscript(typer, expr);
    case EG_E_ROW_INDEX: return eg_type_line_index(typer, 0);
    case EG_E_COL_INDEX: return eg_type_line_index(typer, 1);
    case EG_E_PER_GROUP: return eg_type_per_group(typer, expr);
    case EG_E_CAST: return eg_type_cast(typer, eg_operand_of(typer, expr, 0), expr->args[1]->type);
    case EG_E_STOP_GRADIENT: return eg_operand_of(typer, expr, 0);
    case EG_E_UNIFORM: return eg_type_uniform(typer, expr);
    case EG_E_DROPOUT: return eg_type_dropout(typer, expr);
    case EG_E_SUM:
    case EG_E_MEAN:
    case EG_E_MAX:
    case EG_E_MIN:
    case EG_E_AMAX:
    case EG_E_AMIN:
    case EG_E_LOGSUMEXP:
    case EG_E_ARGMAX:
    case EG_E_ARGMIN: return eg_type_reduction(typer, expr);
    case EG_E_SOFTMAX: return eg_type_softmax(typer, expr);
    case EG_E_QUANTIZE: return eg_type_quantize(typer, expr);
    case EG_E_CHUNK: return eg_type_chunk(typer, expr);
    case EG_E_CONCAT:
    case EG_E_STACK: return eg_type_join(typer, expr);
    case EG_E_PERMUTE: return eg_type_permute(typer, expr);
    case EG_E_RESHAPE: return eg_type_reshape(typer, expr);
    case EG_E_FLATTEN: return eg_type_flatten(typer, expr);
    case EG_E_UNFLATTEN: return eg_type_unflatten(typer, expr);
    case EG_E_BROADCAST_TO: return eg_type_broadcast_to(typer, expr);
    case EG_E_TAKE: return eg_type_take(typer, expr);
    case EG_E_UNTAKE: return eg_type_untake(typer, expr);
    case EG_E_FOLLOW: return eg_type_follow(typer, expr);
    case EG_E_PUT: return eg_type_put(typer, expr);
    case EG_E_EXPAND: return eg_type_expand(typer, expr);
    case EG_E_SUM_TO: return eg_type_sum_to(typer, expr);
    case EG_E_UNVIEW: return eg_type_unview(typer, expr);
    case EG_E_PARTS: return eg_type_parts(typer, expr);
    case EG_E_COUNT: return eg_type_count(typer, expr);
    case EG_E_POSITION: return eg_type_position(typer, expr);
    default: return (eg_value){0};
  }
}

static void type_expressions(eg_typer *typer) {
  const eg_syntax *syntax = typer->syntax;
  eg_graph *graph = typer->graph;
  for (int i = 0; i < syntax->expr_count && !typer->accum_changed; i++) {
    const eg_expr *expr = syntax->exprs[i];
    if (!expr->live) continue;
    graph->position = expr->position;
    eg_value value = type_expression(typer, expr);
    if (value.node) {
      value.integer = value.node->integer;
      if (!value.node->name) graph->nodes[value.node->id]->name = expr->name;
    }
    value.from_accum = expr->kind == EG_E_ACCUM;
    for (int j = 0; j < expr->count; j++) value.from_accum |= eg_operand_of(typer, expr, j).from_accum;
    typer->values[i] = value;
    // Typing leaves some dead nodes behind, which do not count.
    if (graph->node_count > 8 * EG_MAX_NODES)
      eg_past_limit_at(typer->source, expr->position, EG_MAX_NODES, "operations");
  }
}

static eg_type default_type(eg_typer *typer, eg_value value, eg_type out_dtype) {
  const eg_graph *graph = typer->graph;
  if (value.boolean) return EG_BOOL;
  const bool asks_for_wide_integers = value.integer && eg_wide_type(out_dtype) && out_dtype != EG_F64;
  if (out_dtype != EG_NO_TYPE && (eg_missing_axes(value) == 0 || asks_for_wide_integers)) return out_dtype;
  if (value.integer) return eg_node_type(eg_as_node(typer, value));
  if (eg_missing_axes(value) > 0) return EG_F32;
  if (!eg_type_is_float(eg_type_of_a(graph))) return EG_F32;
  return eg_type_is_fp8(eg_type_of_a(graph)) ? EG_BF16 : eg_type_of_a(graph);
}

static void type_output(eg_typer *typer, eg_output *output, const eg_expr *expr, eg_type out_dtype) {
  eg_value value = typer->values[expr->id];
  eg_type buffer = typer->arguments[output->argument].type;
  typer->graph->position = expr->position;
  if (value.declared != EG_NO_TYPE && buffer != EG_NO_TYPE && value.declared != buffer) {
    EG_TYPE_ERROR(typer, "output %s is %s here, but the buffer passed for it is %s", output->name,
                  eg_type_name(value.declared), eg_type_name(buffer));
  }
  output->type = value.declared != EG_NO_TYPE ? value.declared : buffer;
  if (output->type == EG_NO_TYPE) output->type = default_type(typer, value, out_dtype);
  if (eg_type_is_for_operands(output->type)) {
    eg_raise(typer->syms->scope, EG_INVALID,
             "output %s would be %s, but an output's type has 8 bits or more, and is not e8m0", output->name,
             eg_type_name(output->type));
  }
  // A store converts a value of 32 bits itself, but cannot test for zero.
  const bool needs_cast =
      output->type == EG_BOOL || value.number.type || value.node->wide || eg_wide_type(output->type);
  output->value = needs_cast && expr->kind != EG_E_PUT ? eg_type_cast(typer, value, output->type).node : value.node;
}

// Returns whether an output has turned out to be wide, so that typing must start again.
static bool type_outputs(eg_typer *typer, eg_type out_dtype) {
  bool widens = false;
  for (int i = 0; i < typer->graph->output_count; i++) {
    const eg_expr *expr = typer->syntax->outputs[i];
    eg_output *output = &typer->graph->outputs[i];
    type_output(typer, output, expr, out_dtype);
    if (!eg_wide_type(output->type) || typer->widened[expr->id]) continue;
    widens = typer->widened[expr->id] = true;
  }
  return widens || eg_widen_sums_before_floats(typer);
}

eg_graph *eg_type_program(eg_syms *syms, const eg_program *program, const eg_argument_type *arguments,
                          const eg_metadata *metadata, const eg_options *options) {
  const eg_syntax *syntax = program->syntax;
  eg_source source = {syms->scope, syntax->source.text};
  eg_graph *graph = EG_NEW(syms->scope, eg_graph, 1);
  graph->syms = syms;
  eg_type_product(graph, arguments, metadata);

  eg_typer typer = {.source = &source,
                    .syntax = syntax,
                    .syms = syms,
                    .graph = graph,
                    .arguments = arguments,
                    .values = EG_NEW(syms->scope, eg_value, (size_t)syntax->expr_count)};
  typer.widened = EG_NEW(syms->scope, bool, (size_t)syntax->expr_count);
  graph->values = typer.values;
  const int first_output = EG_OPERAND_COUNT + program->input_count + metadata->count;
  graph->outputs = EG_NEW(syms->scope, eg_output, (size_t)program->output_count);
  for (int i = 0; i < program->output_count; i++) {
    graph->outputs[i] = (eg_output){.name = program->outputs[i], .argument = first_output + i};
  }
  // Typing may learn that a size of accum is a constant, or that a value must be wide. Either changes nodes made
  // earlier, so the graph is emptied and typed again.
  do {
    graph->output_count = syms->check_count = 0;
    eg_graph_prune(graph);
    typer.accum_changed = false;
    eg_spread_widening(&typer);
    type_expressions(&typer);
    graph->output_count = program->output_count;
  } while (typer.accum_changed || type_outputs(&typer, options ? options->out_dtype : EG_NO_TYPE));
  eg_graph_prune(graph);
  if (graph->node_count > EG_MAX_NODES) {
    eg_past_limit_at(&source, graph->nodes[EG_MAX_NODES]->position, EG_MAX_NODES, "operations");
  }
  return graph;
}
