#include "lower/job.h"

#include <string.h>

#include "lower/gather.h"
#include "lower/sizes.h"

void eg_packed_strides(eg_syms *syms, const eg_shape *shape, eg_sym *strides) {
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    strides[axis] = axis == shape->rank - 1 ? EG_SYM_ONE : eg_sym_mul(syms, strides[axis + 1], shape->size[axis + 1]);
  }
}

eg_sym eg_shape_elements(eg_syms *syms, const eg_shape *shape) {
  return eg_shape_count(syms, shape, eg_mode_range(0, shape->rank));
}

// ---- Arguments ----

// Makes constants of the strides that back ends look for: the contiguous axis, and those that broadcast. The stride
// of an axis of one element says little about other calls, so it counts only where it is the last.
static void assume_strides(eg_syms *syms, const char *name, const eg_shape *shape, eg_sym *strides) {
  bool last = true, found = false;
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    if (shape->size[axis] == EG_SYM_ONE) continue;
    const bool long_axis = eg_sym_example(syms, shape->size[axis]) > 1;
    if (!found && (last || long_axis) &&
        eg_sym_assume(syms, eg_sym_is(syms, strides[axis], 1), "%s is contiguous along axis %d", name,
                      axis - shape->rank)) {
      strides[axis] = EG_SYM_ONE;
      found = true;
    } else if (long_axis && eg_sym_assume(syms, eg_sym_is(syms, strides[axis], 0), "%s repeats along axis %d", name,
                                          axis - shape->rank)) {
      strides[axis] = EG_SYM_ZERO;
    }
    last = false;
  }
}

// Groups of rows count as an axis of b before the first.
static void require_packed_nibbles(eg_syms *syms, const eg_shape *shape, eg_sym groups, const char *name,
                                   eg_layout *b) {
  const int k_axis = shape->rank - 2;
  const eg_sym empty = eg_sym_is(syms, eg_sym_mul(syms, groups, eg_shape_elements(syms, shape)), 0);
  for (int axis = groups == EG_SYM_ONE ? 0 : -1; axis < shape->rank; axis++) {
    const eg_sym stride = axis < 0 ? b->group_stride : b->stride[axis];
    const eg_sym unused = eg_sym_or(syms, empty, eg_sym_is(syms, axis < 0 ? groups : shape->size[axis], 1));
    const eg_sym fits = axis == k_axis ? eg_sym_is(syms, stride, 1) : eg_sym_is_multiple(syms, stride, 2);
    if (eg_sym_require(syms, eg_sym_or(syms, unused, fits), "%s is packed two elements to a byte along K", name))
      continue;
    eg_raise(syms->scope, EG_INVALID,
             "%s is %s, so it must be packed two elements to a byte along K: its stride along axis %d must be %s, "
             "not %lld",
             name, eg_type_name(b->type), axis - shape->rank, axis == k_axis ? "1" : "even",
             (long long)eg_sym_example(syms, stride));
  }
  b->stride[k_axis] = EG_SYM_ONE;
}

// With a single block along K, the example's strides say little about a longer K.
static void assume_table_strides(eg_syms *syms, eg_scale_table *table, int k_axis) {
  const eg_sym blocks = table->shape.size[k_axis];
  if (table->layout.type == EG_NO_TYPE || (blocks != EG_SYM_ONE && eg_sym_example(syms, blocks) <= 1)) return;
  assume_strides(syms, table->name, &table->shape, table->layout.stride);
}

static bool reads_accum(const eg_graph *graph) {
  for (int id = 0; id < graph->node_count; id++) {
    if (graph->nodes[id]->kind == EG_N_ACCUM) return true;
  }
  return false;
}

static bool has_product(const eg_graph *graph) { return reads_accum(graph) || graph->groups.grouping != EG_NO_GROUPS; }

static void read_operands(const eg_job *job, int subproduct) {
  const eg_graph *graph = job->graph;
  eg_subproduct *product = &job->subproducts[subproduct];
  eg_shape a = eg_subproduct_shape(graph, subproduct), b = a;
  a.size[a.rank - 1] = b.size[b.rank - 2] = product->k;
  assume_strides(job->syms, product->names[0], &a, product->a.stride);
  // A backward epilogue takes only the shape of b, so a stand-in with any strides serves.
  if (eg_type_bits(product->b.type) == 4 && has_product(graph)) {
    const eg_sym groups = graph->groups.grouping == EG_GROUPS_SPLIT_M ? graph->groups.count : EG_SYM_ONE;
    require_packed_nibbles(job->syms, &b, groups, product->names[1], &product->b);
    // K is the contiguous axis, so nothing is to be assumed about N.
    b.size[b.rank - 1] = EG_SYM_ONE;
  }
  assume_strides(job->syms, product->names[1], &b, product->b.stride);
  for (int side = 0; side < 2; side++) {
    assume_table_strides(job->syms, &product->scales[side].scale, a.rank - 1 - side);
    assume_table_strides(job->syms, &product->scales[side].zero, a.rank - 1 - side);
  }
}

// An input node may have its argument's axes in another order; each stride's formula tells which axis it belongs to.
static int argument_axis(const eg_syms *syms, eg_sym stride) {
  while (syms->formulas[stride].op == EG_F_SELECT) stride = syms->formulas[stride].z;
  return syms->formulas[stride].op == EG_F_STRIDE ? syms->formulas[stride].y : -1;
}

static eg_buffer *input_buffer(eg_job *job, const eg_node *node) {
  eg_buffer *buffer = EG_NEW(job->scope, eg_buffer, 1);
  *buffer = (eg_buffer){.name = node->name ? node->name : "input",
                        .type = node->layout.type,
                        .node = node,
                        .argument = node->layout.argument};
  memcpy(buffer->stride, node->layout.stride, sizeof buffer->stride);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    const int own = argument_axis(job->syms, buffer->stride[axis]);
    // The node's axes that lie further in than this one in the argument.
    unsigned inner = 0;
    for (int i = 0; i < node->shape.rank; i++)
      inner |= (unsigned)(argument_axis(job->syms, buffer->stride[i]) > own) << i;
    buffer->permuted |= own >= 0 && (inner & eg_mode_range(0, axis));
    buffer->packed_stride[axis] = eg_shape_count(job->syms, &node->shape, inner);
  }
  assume_strides(job->syms, buffer->name, &node->shape, buffer->stride);
  return buffer;
}

static eg_buffer *per_group_buffer(eg_job *job, const eg_node *node) {
  eg_buffer *buffer = input_buffer(job, node);
  buffer->per_group = true;
  buffer->group_stride = node->layout.group_stride;
  // The position is then the row, which tells whether a task reads the value beside that row of accum.
  buffer->packed_stride[0] = EG_SYM_ONE;
  buffer->packed_stride[1] = EG_SYM_ZERO;
  return buffer;
}

static eg_buffer output_buffer(eg_syms *syms, const eg_output *output) {
  eg_buffer buffer = {.name = output->name, .type = output->type, .node = output->value, .argument = output->argument};
  for (int axis = 0; axis < output->value->shape.rank; axis++) {
    buffer.stride[axis] = eg_sym_leaf(syms, EG_F_STRIDE, output->argument, axis);
  }
  eg_packed_strides(syms, &output->value->shape, buffer.packed_stride);
  assume_strides(syms, buffer.name, &output->value->shape, buffer.stride);
  return buffer;
}

bool eg_reduction_has_extreme(const eg_node *node) {
  return node->reduction == EG_R_SUM_EXP || node->reduction == EG_R_ARGMAX || node->reduction == EG_R_ARGMIN;
}

// A sum of exponentials, or a position, comes with its extreme, so the maximum of the same values is had for nothing.
static const eg_node *find_sibling(const eg_graph *graph, const eg_node *node) {
  if (node->kind != EG_N_REDUCE || (node->reduction != EG_R_MAX && node->reduction != EG_R_MIN)) return NULL;
  for (int id = node->args[0]->id + 1; id < graph->node_count; id++) {
    const eg_node *other = graph->nodes[id];
    if (other->kind == EG_N_REDUCE && other->args[0] == node->args[0] && other->axes == node->axes &&
        eg_reduction_has_extreme(other) && (other->reduction == EG_R_ARGMIN) == (node->reduction == EG_R_MIN)) {
      return other;
    }
  }
  return NULL;
}

eg_job *eg_job_new(const eg_graph *graph, const eg_options *options, eg_backend *backend, eg_workspace *workspace) {
  eg_scope *scope = graph->syms->scope;
  eg_job *job = EG_NEW(scope, eg_job, 1);
  *job = (eg_job){scope, graph->syms, graph, options, backend, workspace};
  job->subproducts = EG_COPY(scope, graph->subproducts, graph->subproduct_count);
  if (reads_accum(graph)) eg_gather_operands(job);
  for (int i = 0; i < graph->subproduct_count; i++) read_operands(job, i);
  job->outputs = EG_NEW(scope, eg_buffer, graph->output_count);
  for (int i = 0; i < graph->output_count; i++) job->outputs[i] = output_buffer(job->syms, &graph->outputs[i]);
  job->decisions = EG_NEW(scope, eg_node_decision, graph->node_count);
  eg_job_propagate(job);
  for (int id = 0; id < graph->node_count; id++) {
    const eg_node *node = graph->nodes[id];
    eg_node_decision *decision = &job->decisions[id];
    decision->from_accum = decision->multiplies;
    decision->takes = node->kind == EG_N_TAKE;
    const bool keeps_slices = eg_node_is_elementwise(node) || eg_node_is_view(node) || node->kind == EG_N_REDUCE;
    for (int i = 0; keeps_slices && i < node->arg_count; i++)
      decision->takes |= job->decisions[node->args[i]->id].takes;
    decision->sibling = find_sibling(graph, node);
    if (node->kind == EG_N_INPUT) decision->input = input_buffer(job, node);
    if (node->kind == EG_N_PER_GROUP) decision->input = per_group_buffer(job, node);
  }
  return job;
}

// ---- Decisions ----

void eg_job_reset(eg_job *job) {
  for (int id = 0; id < job->graph->node_count; id++) {
    job->decisions[id].stored = NULL;
    job->decisions[id].partials = NULL;
    job->decisions[id].varies_along_cols = false;
  }
}

void eg_job_propagate(eg_job *job) {
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_node *node = job->graph->nodes[id];
    bool multiplies = node->kind == EG_N_ACCUM;
    for (int i = 0; i < node->arg_count; i++) {
      const eg_node_decision *operand = &job->decisions[node->args[i]->id];
      multiplies |= operand->multiplies && !operand->stored && !eg_job_partials(job, node->args[i]);
    }
    job->decisions[id].multiplies = multiplies;
  }
}

// The smallest type that holds every value of the node exactly.
static eg_type exact_type(const eg_node *node) {
  while (eg_node_is_view(node) || (node->kind == EG_N_TAKE && !eg_node_has_links(node))) node = node->args[0];
  if (node->kind == EG_N_CAST) return node->type;
  const bool loaded = node->kind == EG_N_INPUT || node->kind == EG_N_PER_GROUP;
  if (loaded && eg_type_bits(node->layout.type) < 32) return node->layout.type;
  if (node->kind == EG_N_APPLY && eg_operations[node->op].rule == EG_RULE_COMPARE) return EG_BOOL;
  return eg_node_type(node);
}

static eg_buffer *exact_output(const eg_job *job, const eg_node *node) {
  for (int i = 0; i < job->graph->output_count; i++) {
    eg_buffer *output = &job->outputs[i];
    if (output->node == node && (output->type == exact_type(node) || output->type == eg_node_type(node))) return output;
  }
  return NULL;
}

// Long rows are padded to the alignment that vector and bulk accesses need. A reshape is written as its operand, in
// row-major order, and so stays packed.
static eg_buffer *new_temporary(eg_job *job, const eg_node *node) {
  enum { ALIGNMENT_BITS = 128, SHORTEST_PADDED_ROW = 64 };
  eg_buffer *buffer = EG_NEW(job->scope, eg_buffer, 1);
  *buffer = (eg_buffer){
      .name = node->name ? node->name : "temporary", .type = exact_type(node), .node = node, .temporary = true};
  eg_shape padded = node->shape;
  int64_t row = 0;
  if (node->kind != EG_N_RESHAPE && padded.rank > 1 && eg_known(job->syms, padded.size[padded.rank - 1], &row) &&
      row >= SHORTEST_PADDED_ROW) {
    padded.size[padded.rank - 1] =
        eg_sym_round_up(job->syms, padded.size[padded.rank - 1], ALIGNMENT_BITS / eg_type_bits(buffer->type));
  }
  eg_packed_strides(job->syms, &padded, buffer->stride);
  buffer->elements = eg_shape_elements(job->syms, &padded);
  return buffer;
}

void eg_job_store(eg_job *job, const eg_node *node, const char *reason) {
  eg_node_decision *decision = &job->decisions[node->id];
  if (decision->stored) return;
  eg_buffer *buffer = exact_output(job, node);
  if (!buffer || (node->kind == EG_N_RESHAPE && !eg_buffer_is_packed(job->syms, buffer))) {
    buffer = new_temporary(job, node);
  }
  buffer->reason = reason;
  decision->stored = buffer;
  job->stored_count++;
}

double eg_job_storing_bytes(const eg_job *job, const eg_node *node) {
  double bytes = eg_type_bits(exact_type(node)) / 8.0;
  for (int axis = 0; axis < node->shape.rank; axis++) bytes *= eg_weight(job->syms, node->shape.size[axis]);
  return exact_output(job, node) ? bytes : 2 * bytes;  // it is read, and written unless it is written anyway
}

eg_partials *eg_job_partials(const eg_job *job, const eg_node *node) {
  const eg_node_decision *decision = &job->decisions[node->id];
  eg_partials *shared = decision->sibling ? job->decisions[decision->sibling->id].partials : NULL;
  return shared ? shared : decision->partials;
}

eg_partials *eg_job_add_partials(eg_job *job, const eg_node *node, const char *reason) {
  eg_partials *source = eg_job_partials(job, node);
  if (source) node = source->value.node;
  eg_partials *partials = EG_NEW(job->scope, eg_partials, 1);
  partials->source = source;
  partials->value = (eg_buffer){.name = "partials",
                                .type = eg_node_type(node),
                                .node = node,
                                .temporary = true,
                                .partials = partials,
                                .reason = reason};
  partials->extreme = partials->value;
  partials->extreme.name = "extremes";
  partials->extreme.type = eg_node_type(node->args[0]);
  job->decisions[node->id].partials = partials;
  return partials;
}

// ---- Buffers ----

void eg_partials_lay_out(eg_syms *syms, eg_partials *partials, eg_sym count, bool results_adjacent) {
  const eg_sym results = eg_shape_elements(syms, &partials->value.node->shape);
  partials->laid_out = true;
  partials->count = count;
  partials->result_stride = results_adjacent ? EG_SYM_ONE : count;
  partials->partial_stride = results_adjacent ? results : EG_SYM_ONE;
  partials->value.elements = partials->extreme.elements = eg_sym_mul(syms, results, count);
}

eg_sym eg_buffer_address(eg_job *job, eg_buffer *buffer, eg_sym offset) {
  eg_syms *syms = job->syms;
  const int bytes = eg_type_bits(buffer->type) / 8;
  if (buffer->address == EG_SYM_ZERO) {
    buffer->address = buffer->temporary ? eg_workspace_take(job->workspace, eg_sym_times(syms, buffer->elements, bytes))
                                        : eg_sym_leaf(syms, EG_F_ADDRESS, buffer->argument, 0);
  }
  return eg_sym_add(syms, buffer->address, eg_sym_times(syms, offset, bytes));
}

bool eg_buffer_is_packed(eg_syms *syms, const eg_buffer *buffer) {
  const eg_shape *shape = &buffer->node->shape;
  eg_sym strides[EG_MAX_RANK], packed = EG_SYM_ONE;
  eg_packed_strides(syms, shape, strides);
  for (int axis = 0; axis < shape->rank; axis++) {
    if (eg_same(syms, buffer->stride[axis], strides[axis])) continue;
    const eg_sym unused = eg_sym_is(syms, shape->size[axis], 1);
    packed = eg_sym_and(syms, packed, eg_sym_or(syms, unused, eg_sym_equal(syms, buffer->stride[axis], strides[axis])));
  }
  return eg_sym_assume(syms, packed, "%s is packed and row-major", buffer->name);
}
