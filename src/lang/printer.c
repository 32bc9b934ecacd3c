// A graph as text for people. It resembles the language, but also shows the nodes that the language has no word for.
#include <string.h>

#include "base/text.h"
#include "lang/graph.h"
#include "runtime/convert.h"

typedef struct printer {
  const eg_graph *graph;
  eg_text text;
  const char **names;  // by node
} printer;

const char *eg_constant_text(eg_scope *scope, eg_type type, int64_t bits) {
  switch (type) {
    case EG_F32: return eg_format(scope, "%.7g", (double)eg_f32_of_bits((uint32_t)bits));
    case EG_F64: return eg_format(scope, "%.16g", eg_f64_of_bits(bits));
    case EG_U64: return eg_format(scope, "%llu", (unsigned long long)bits);
    default: return eg_format(scope, "%lld", (long long)(type == EG_I32 ? (int32_t)bits : bits));
  }
}

static const char *constant_text(const eg_syms *syms, const eg_node *scalar) {
  const char *text = eg_constant_text(syms->scope, eg_node_type(scalar), eg_sym_example(syms, scalar->bits));
  return scalar->integer || text[strspn(text, "-0123456789")] ? text : eg_format(syms->scope, "%s.0", text);
}

static bool is_leaf(const eg_node *node) {
  return node->kind == EG_N_ACCUM || node->kind == EG_N_INPUT || node->kind == EG_N_PER_GROUP ||
         node->kind == EG_N_SCALAR;
}

// Values that the user gave one name are numbered after a prime.
static const char *name_node(const printer *out, const eg_node *node, int *temporaries) {
  const eg_syms *syms = out->graph->syms;
  if (node->kind == EG_N_ACCUM)
    return eg_leaf_count(out->graph) > 1 ? eg_format(syms->scope, "accum.%d", node->subproduct) : "accum";
  if (node->kind == EG_N_SCALAR && !eg_sym_scalar_behind(syms, node->bits)) return constant_text(syms, node);
  if (!node->name) return eg_format(syms->scope, "%%%d", ++*temporaries);
  int earlier = 0;
  for (int i = 0; i < node->id; i++) {
    const char *other = out->graph->nodes[i]->name;
    earlier += other && strcmp(other, node->name) == 0;
  }
  return earlier ? eg_format(syms->scope, "%s'%d", node->name, earlier) : node->name;
}

static void print_operands(printer *out, const eg_node *node) {
  for (int i = 0; i < node->arg_count; i++)
    eg_text_add(&out->text, "%s%s", i ? ", " : "", out->names[node->args[i]->id]);
}

static void print_call(printer *out, const eg_node *node, const char *function, const char *more) {
  eg_text_add(&out->text, "%s(", function);
  print_operands(out, node);
  eg_text_add(&out->text, "%s)", more);
}

static void print_operation(printer *out, const eg_node *node) {
  const char *spelling = eg_operations[node->op].spelling;
  const char *x = out->names[node->args[0]->id];
  if (*spelling >= 'a' && *spelling <= 'z') {
    print_call(out, node, spelling, "");
  } else if (node->arg_count == 1) {
    eg_text_add(&out->text, "%s%s", spelling, x);
  } else {
    eg_text_add(&out->text, "%s %s %s", x, spelling, out->names[node->args[1]->id]);
  }
}

// The axes of a reduction, or the order of a permutation.
static const char *axes_text(eg_scope *scope, const eg_node *node) {
  eg_text text = {scope};
  for (int i = 0; i < node->shape.rank; i++) {
    if (node->kind == EG_N_REDUCE && !(node->axes >> i & 1)) continue;
    eg_text_add(&text, "%s%d", text.length ? ", " : "", node->kind == EG_N_REDUCE ? i : node->order[i]);
  }
  return eg_format(scope, ", %s[%s]", node->kind == EG_N_REDUCE ? "dim=" : "", eg_text_string(&text));
}

static void print_value(printer *out, const eg_node *node) {
  static const char *const reductions[] = {
      [EG_R_SUM] = "sum",         [EG_R_MAX] = "max",       [EG_R_MIN] = "min",
      [EG_R_SUM_EXP] = "sum_exp", [EG_R_ARGMAX] = "argmax", [EG_R_ARGMIN] = "argmin",
  };
  const eg_syms *syms = out->graph->syms;
  eg_scope *scope = syms->scope;
  switch (node->kind) {
    case EG_N_INDEX: print_call(out, node, "index", eg_format(scope, "dim=%d", node->axis)); break;
    case EG_N_APPLY: print_operation(out, node); break;
    case EG_N_CAST: print_call(out, node, "cast", eg_format(scope, ", %s", eg_type_name(node->type))); break;
    case EG_N_QUOTIENT: print_call(out, node, "quotient", ""); break;
    case EG_N_REDUCE: print_call(out, node, reductions[node->reduction], axes_text(scope, node)); break;
    case EG_N_BLOCK_MAX: print_call(out, node, "block_max", eg_format(scope, ", %lld", (long long)node->block)); break;
    case EG_N_REPEAT: print_call(out, node, "repeat", eg_format(scope, ", %lld", (long long)node->block)); break;
    case EG_N_PERMUTE: print_call(out, node, "permute", axes_text(scope, node)); break;
    case EG_N_RESHAPE: print_call(out, node, "reshape", ""); break;
    case EG_N_CONCAT: print_call(out, node, "concat", eg_format(scope, ", dim=%d", node->axis)); break;
    case EG_N_TAKE: print_call(out, node, "take", eg_format(scope, ", dim=%d", node->axis)); break;
    case EG_N_PUT: print_call(out, node, "put", eg_format(scope, ", dim=%d", node->axis)); break;
    case EG_N_SLICE:
      print_call(out, node, "slice",
                 eg_format(scope, ", dim=%d, start=%lld, step=%lld", node->axis,
                           (long long)eg_sym_example(syms, node->start), (long long)node->step));
      break;
    default: break;
  }
}

static void print_statement(printer *out, const eg_node *node) {
  enum { COMMENT_COLUMN = 48 };
  static const char *const grouping_text[] = {
      [EG_NO_GROUPS] = "", [EG_GROUPS_SPLIT_M] = ", in groups of rows", [EG_GROUPS_SPLIT_K] = ", in groups along K"};
  size_t start = out->text.length;
  const char *type = eg_type_name(eg_node_type(node));
  if (node->kind == EG_N_INPUT || node->kind == EG_N_PER_GROUP) type = eg_type_name(node->layout.type);
  eg_text_add(&out->text, "%s", out->names[node->id]);
  for (int i = 0; node->kind == EG_N_ACCUM && i < eg_leaf_segments(out->graph); i++) {
    const char *const *names = out->graph->subproducts[node->subproduct + i].names;
    eg_text_add(&out->text, " %c %s @ %s%s", i ? '+' : '=', names[0], names[1],
                grouping_text[out->graph->groups.grouping]);
  }
  if (node->kind == EG_N_PER_GROUP) eg_text_add(&out->text, ", of each row's group");
  if (!is_leaf(node)) eg_text_add(&out->text, " = ");
  print_value(out, node);
  int width = (int)(out->text.length - start);
  eg_text_add(&out->text, "%*s  # %s %s\n", width < COMMENT_COLUMN ? COMMENT_COLUMN - width : 0, "", type,
              node->kind == EG_N_SCALAR ? "host scalar" : eg_shape_text(out->graph->syms, &node->shape));
}

const char *eg_graph_text(const eg_graph *graph) {
  eg_scope *scope = graph->syms->scope;
  printer out = {.graph = graph, .text = {scope}, .names = EG_NEW(scope, const char *, (size_t)graph->node_count)};
  int temporaries = 0;
  for (int i = 0; i < graph->node_count; i++) {
    const eg_node *node = graph->nodes[i];
    out.names[i] = name_node(&out, node, &temporaries);
    if (node->kind != EG_N_SCALAR || eg_sym_scalar_behind(graph->syms, node->bits)) print_statement(&out, node);
  }
  for (int i = 0; i < graph->output_count; i++) {
    const eg_output *output = &graph->outputs[i];
    eg_text_add(&out.text, "output %s: %s = %s\n", output->name, eg_type_name(output->type),
                out.names[output->value->id]);
  }
  return eg_text_string(&out.text);
}
