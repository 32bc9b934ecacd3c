#include "lang/graph.h"

#include <string.h>

#include "base/text.h"
#include "runtime/types.h"

// ---- The table of nodes ----

// Open addressing, at most half full.
typedef struct eg_node_index {
  size_t capacity;
  eg_node **slots;
} eg_node_table;

static uint64_t mix(uint64_t hash, int64_t value) {
  return (hash ^ hash >> 29 ^ (uint64_t)value) * 0x9e3779b97f4a7c15U;
}

// Any subset of what nodes_equal compares would be right; these tell most nodes apart.
static size_t hash_node(const eg_node *node) {
  const int64_t members[] = {node->kind, node->op, node->bits, node->start, node->axes, node->layout.argument};
  uint64_t hash = 0;
  for (int i = 0; i < EG_COUNT(members); i++) hash = mix(hash, members[i]);
  for (int i = 0; i < node->shape.rank; i++) hash = mix(hash, node->shape.size[i]);
  for (int i = 0; i < node->arg_count; i++) hash = mix(hash, node->args[i]->id);
  return (size_t)(hash >> 32);
}

static bool nodes_equal(const eg_node *x, const eg_node *y) {
  if (x->kind != y->kind || x->arg_count != y->arg_count || !eg_shape_equal(&x->shape, &y->shape)) return false;
  for (int i = 0; i < x->arg_count; i++) {
    if (x->args[i] != y->args[i]) return false;
  }
  for (int i = 0; i < x->shape.rank; i++) {
    if (x->layout.stride[i] != y->layout.stride[i] || x->order[i] != y->order[i]) return false;
  }
  return eg_node_type(x) == eg_node_type(y) && x->layout.argument == y->layout.argument &&
         x->layout.type == y->layout.type && x->bits == y->bits && x->op == y->op && x->type == y->type &&
         x->reduction == y->reduction && x->axes == y->axes && x->axis == y->axis && x->block == y->block &&
         x->start == y->start && x->step == y->step && x->subproduct == y->subproduct;
}

static eg_node **find_slot(const eg_node_table *table, const eg_node *node) {
  size_t at = hash_node(node) % table->capacity;
  while (table->slots[at] && !nodes_equal(table->slots[at], node)) at = (at + 1) % table->capacity;
  return &table->slots[at];
}

static void rebuild_table(eg_graph *graph) {
  eg_node_table *table = graph->index = EG_NEW(graph->syms->scope, eg_node_table, 1);
  table->capacity = 4 * (size_t)graph->node_count + 64;
  table->slots = EG_NEW(graph->syms->scope, eg_node *, table->capacity);
  for (int i = 0; i < graph->node_count; i++) *find_slot(table, graph->nodes[i]) = graph->nodes[i];
}

const eg_node *eg_node_add(eg_graph *graph, eg_node node) {
  eg_scope *scope = graph->syms->scope;
  if (!graph->index || 2 * (size_t)graph->node_count >= graph->index->capacity) rebuild_table(graph);
  eg_node **slot = find_slot(graph->index, &node);
  if (*slot) return *slot;

  const eg_node **args = EG_NEW(scope, const eg_node *, (size_t)node.arg_count);
  for (int i = 0; i < node.arg_count; i++) args[i] = node.args[i];
  node.args = args;
  node.id = graph->node_count;
  node.position = graph->position;
  eg_node *added = EG_NEW(scope, eg_node, 1);
  *added = node;
  *EG_PUSH(scope, graph->nodes, graph->node_count) = added;
  return *slot = added;
}

void eg_graph_prune(eg_graph *graph) {
  bool *needed = EG_NEW(graph->syms->scope, bool, (size_t)graph->node_count);
  for (int i = 0; i < graph->output_count; i++) needed[graph->outputs[i].value->id] = true;
  for (int i = graph->node_count - 1; i >= 0; i--) {
    for (int j = 0; needed[i] && j < graph->nodes[i]->arg_count; j++) needed[graph->nodes[i]->args[j]->id] = true;
  }
  // The table hashes the numbers of operands, so it is dropped, and rebuilt when a node is next added.
  eg_node **nodes = graph->nodes;
  int count = graph->node_count;
  graph->nodes = NULL;
  graph->node_count = 0;
  graph->index = NULL;
  for (int i = 0; i < count; i++) {
    if (!needed[i]) continue;
    nodes[i]->id = graph->node_count;
    *EG_PUSH(graph->syms->scope, graph->nodes, graph->node_count) = nodes[i];
  }
}

// ---- Values ----

const eg_node *eg_node_scalar(eg_graph *graph, eg_sym bits, eg_type type) {
  return eg_node_add(
      graph,
      (eg_node){.kind = EG_N_SCALAR, .integer = !eg_type_is_float(type), .wide = eg_wide_type(type), .bits = bits});
}

const eg_node *eg_node_float(eg_graph *graph, float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return eg_node_scalar(graph, eg_sym_constant(graph->syms, bits), EG_F32);
}

const eg_node *eg_node_integer(eg_graph *graph, int32_t value) {
  return eg_node_scalar(graph, eg_sym_constant(graph->syms, value), EG_I32);
}

const eg_node *eg_node_index(eg_graph *graph, int rank, int axis, eg_sym size) {
  eg_node node = {.kind = EG_N_INDEX, .integer = true, .shape = {rank}, .axis = axis};
  for (int i = 0; i < rank; i++) node.shape.size[i] = i == axis ? size : EG_SYM_ONE;
  return eg_node_add(graph, node);
}

static const eg_node *add_elementwise(eg_graph *graph, eg_node node) {
  for (int i = 0; i < node.arg_count; i++) {
    if (node.args[i]->shape.rank > node.shape.rank) node.shape.rank = node.args[i]->shape.rank;
  }
  for (int back = 1; back <= node.shape.rank; back++) {
    eg_sym size = EG_SYM_ONE;
    for (int i = 0; i < node.arg_count && size == EG_SYM_ONE; i++) size = eg_size_from_end(node.args[i], back);
    node.shape.size[node.shape.rank - back] = size;
  }
  return eg_node_add(graph, node);
}

const eg_node *eg_node_apply(eg_graph *graph, eg_op op, const eg_node *x, const eg_node *y, const eg_node *z) {
  const eg_operation *row = &eg_operations[op];
  const eg_type type = row->rule == EG_RULE_COMPARE ? EG_I32 : eg_node_type(row->rule == EG_RULE_SELECT && y ? y : x);
  const eg_node *args[] = {x, y, z};
  return add_elementwise(graph, (eg_node){.kind = EG_N_APPLY,
                                          .integer = !eg_type_is_float(type),
                                          .arg_count = row->arity,
                                          .args = args,
                                          .wide = eg_wide_type(type),
                                          .op = op});
}

const eg_node *eg_node_quotient(eg_graph *graph, const eg_node *x, const eg_node *y) {
  return add_elementwise(graph, (eg_node){EG_N_QUOTIENT, .arg_count = 2, .args = (const eg_node *[]){x, y}});
}

// The start of a node with one operand, whose shape and kind it shares so far.
static eg_node unary(eg_node_kind kind, const eg_node *const *x) {
  return (eg_node){
      .kind = kind, .integer = (*x)->integer, .shape = (*x)->shape, .arg_count = 1, .args = x, .wide = (*x)->wide};
}

// An input of i64 or f64, or a view of one, that is narrowed as it is read; else NULL. Kernels then stay 32 bits wide.
static const eg_node *narrowed_input(eg_graph *graph, const eg_node *x) {
  const bool is_input = (x->kind == EG_N_INPUT || x->kind == EG_N_PER_GROUP) && x->layout.type == x->wide;
  const eg_node *operand = eg_node_is_view(x) ? narrowed_input(graph, x->args[0]) : NULL;
  if (!is_input && !operand) return NULL;
  eg_node node = *x;
  node.wide = EG_NO_TYPE;
  node.args = &operand;
  return eg_node_add(graph, node);
}

const eg_node *eg_node_expand(eg_graph *graph, const eg_node *x, eg_shape shape) {
  if (eg_shape_equal(&x->shape, &shape)) return x;
  return eg_node_add(graph, (eg_node){.kind = EG_N_APPLY,
                                      .integer = x->integer,
                                      .shape = shape,
                                      .arg_count = 1,
                                      .args = &x,
                                      .wide = x->wide,
                                      .op = EG_OP_IDENTITY});
}

const eg_node *eg_node_cast(eg_graph *graph, const eg_node *x, eg_type type) {
  if (type != eg_node_type(x)) x = eg_node_unwidened(x);
  if (type == eg_node_type(x)) return x;
  const bool narrows = (x->wide == EG_F64 && type == EG_F32) || (x->wide == EG_I64 && type == EG_I32);
  const eg_node *input = narrows ? narrowed_input(graph, x) : NULL;
  if (input) return input;
  eg_node node = unary(EG_N_CAST, &x);
  node.wide = eg_wide_type(type);
  node.integer = !eg_type_is_float(type);
  node.type = type;
  return eg_node_add(graph, node);
}

// ---- Reductions ----

const eg_node *eg_node_reduce(eg_graph *graph, eg_reduction reduction, const eg_node *x, unsigned axes) {
  eg_node node = unary(EG_N_REDUCE, &x);
  if (reduction == EG_R_ARGMAX || reduction == EG_R_ARGMIN) node.integer = true, node.wide = EG_NO_TYPE;
  node.reduction = reduction;
  node.axes = axes;
  for (int i = 0; i < node.shape.rank; i++) {
    if (axes >> i & 1) node.shape.size[i] = EG_SYM_ONE;
  }
  return eg_node_add(graph, node);
}

const eg_node *eg_node_block_max(eg_graph *graph, const eg_node *x, int64_t block) {
  eg_node node = unary(EG_N_BLOCK_MAX, &x);
  node.block = block;
  node.shape.size[node.shape.rank - 1] = eg_sym_blocks(graph->syms, eg_size_from_end(x, 1), block);
  return eg_node_add(graph, node);
}

const eg_node *eg_node_repeat(eg_graph *graph, const eg_node *x, int64_t block, eg_sym size) {
  eg_node node = unary(EG_N_REPEAT, &x);
  node.block = block;
  node.shape.size[node.shape.rank - 1] = size;
  return eg_node_add(graph, node);
}

// ---- Views. Those that only rearrange an input's axes give another input. ----

// The operand of a concatenation that holds the whole slice, or NULL. `start` then counts from its beginning.
static const eg_node *piece_holding(eg_syms *syms, const eg_node *joined, eg_sym *start, int64_t step, eg_sym size) {
  if (!eg_sym_is_constant(syms, *start) || !eg_sym_is_constant(syms, size) || size == EG_SYM_ZERO) return NULL;
  int64_t first = eg_sym_example(syms, *start), last = first + step * (eg_sym_example(syms, size) - 1);
  for (int i = 0; i < joined->arg_count; i++) {
    const eg_sym length = joined->args[i]->shape.size[joined->axis];
    const int64_t end = eg_sym_example(syms, length);
    if (!eg_sym_is_constant(syms, length) || (first < end) != (last < end)) return NULL;
    if (first < end) {
      *start = eg_sym_constant(syms, first);
      return joined->args[i];
    }
    first -= end;
    last -= end;
  }
  return NULL;
}

const eg_node *eg_node_slice(eg_graph *graph, const eg_node *x, int axis, eg_sym start, int64_t step, eg_sym size) {
  if (size == EG_SYM_ONE) step = 1;
  if (start == EG_SYM_ZERO && step == 1 && size == x->shape.size[axis]) return x;
  int64_t joint_step = 0;
  if (x->kind == EG_N_SLICE && x->axis == axis && !__builtin_mul_overflow(step, x->step, &joint_step)) {
    eg_sym joint_start = eg_sym_add(graph->syms, x->start, eg_sym_times(graph->syms, start, x->step));
    return eg_node_slice(graph, x->args[0], axis, joint_start, joint_step, size);
  }
  if (x->kind == EG_N_CONCAT && x->axis == axis && x->args[0]->kind == EG_N_ACCUM) {
    const eg_node *piece = piece_holding(graph->syms, x, &start, step, size);
    if (piece) return eg_node_slice(graph, piece, axis, start, step, size);
  }
  eg_node node = unary(EG_N_SLICE, &x);
  node.axis = axis;
  node.start = start;
  node.step = step;
  node.shape.size[axis] = size;
  return eg_node_add(graph, node);
}

const eg_node *eg_node_permute(eg_graph *graph, const eg_node *x, const int *order) {
  eg_node node = x->kind == EG_N_INPUT || x->kind == EG_N_PERMUTE ? *x : unary(EG_N_PERMUTE, &x);
  bool moves = false;
  for (int i = 0; i < x->shape.rank; i++) {
    node.shape.size[i] = x->shape.size[order[i]];
    if (x->kind == EG_N_INPUT) {
      node.layout.stride[i] = x->layout.stride[order[i]];
    } else {
      node.order[i] = x->kind == EG_N_PERMUTE ? x->order[order[i]] : order[i];
      moves |= node.order[i] != i;
    }
  }
  if (node.kind == EG_N_INPUT) return eg_node_add(graph, node);
  node.name = NULL;
  return moves ? eg_node_add(graph, node) : node.args[0];
}

bool eg_shape_match_axes(const eg_shape *from, const eg_shape *to, int *origins) {
  int next = 0;
  for (int i = 0;; i++) {
    while (next < from->rank && from->size[next] == EG_SYM_ONE) next++;
    if (i == to->rank) return next == from->rank;
    origins[i] = -1;
    if (to->size[i] == EG_SYM_ONE) continue;
    if (next == from->rank || from->size[next] != to->size[i]) return false;
    origins[i] = next++;
  }
}

const eg_node *eg_node_reshape(eg_graph *graph, const eg_node *x, eg_shape shape) {
  if (x->kind == EG_N_RESHAPE) x = x->args[0];
  if (eg_shape_equal(&x->shape, &shape)) return x;
  eg_node node = unary(EG_N_RESHAPE, &x);
  int origins[EG_MAX_RANK];
  if (x->kind == EG_N_INPUT && eg_shape_match_axes(&x->shape, &shape, origins)) {
    node = *x;
    for (int i = 0; i < EG_MAX_RANK; i++) {
      node.layout.stride[i] = i < shape.rank && origins[i] >= 0 ? x->layout.stride[origins[i]] : EG_SYM_ZERO;
    }
  }
  node.shape = shape;
  return eg_node_add(graph, node);
}

const eg_node *eg_node_concat(eg_graph *graph, const eg_node *const *parts, int count, int axis) {
  if (count == 1) return parts[0];
  eg_node node = {.kind = EG_N_CONCAT,
                  .integer = parts[0]->integer,
                  .shape = parts[0]->shape,
                  .arg_count = count,
                  .args = parts,
                  .wide = parts[0]->wide,
                  .axis = axis};
  for (int i = 1; i < count; i++) {
    node.shape.size[axis] = eg_sym_add(graph->syms, node.shape.size[axis], parts[i]->shape.size[axis]);
  }
  return eg_node_add(graph, node);
}

// ---- Reading ----

eg_sym eg_whole_k(const eg_graph *graph) {
  eg_sym k = EG_SYM_ZERO;
  for (int i = 0; i < eg_leaf_segments(graph); i++) k = eg_sym_add(graph->syms, k, graph->subproducts[i].k);
  return k;
}

bool eg_graph_has_scales(const eg_graph *graph) {
  bool found = false;
  for (int i = 0; i < graph->subproduct_count; i++) found |= eg_has_scales(&graph->subproducts[i]);
  return found;
}

bool eg_shape_equal(const eg_shape *x, const eg_shape *y) {
  return x->rank == y->rank && memcmp(x->size, y->size, (size_t)x->rank * sizeof *x->size) == 0;
}

const eg_node *eg_node_unwidened(const eg_node *node) {
  if (node->kind != EG_N_CAST) return node;
  const eg_type from = eg_node_type(node->args[0]);
  return (from == EG_I32 && node->type == EG_I64) || (from == EG_F32 && node->type == EG_F64) ? node->args[0] : node;
}

bool eg_node_is_elementwise(const eg_node *node) {
  return node->kind == EG_N_APPLY || node->kind == EG_N_CAST || node->kind == EG_N_QUOTIENT;
}

eg_sym eg_size_from_end(const eg_node *node, int back) {
  return back > node->shape.rank ? EG_SYM_ONE : node->shape.size[node->shape.rank - back];
}

eg_sym eg_shape_count(eg_syms *syms, const eg_shape *shape, unsigned axes) {
  eg_sym count = EG_SYM_ONE;
  for (int i = 0; i < shape->rank; i++) {
    if (axes >> i & 1) count = eg_sym_mul(syms, count, shape->size[i]);
  }
  return count;
}

const char *eg_shape_text(const eg_syms *syms, const eg_shape *shape) {
  eg_text text = {syms->scope};
  for (int i = 0; i < shape->rank; i++) {
    eg_text_add(&text, "%s%lld", i ? ", " : "", (long long)eg_sym_example(syms, shape->size[i]));
  }
  return eg_format(syms->scope, "[%s]", eg_text_string(&text));
}
