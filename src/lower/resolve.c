// Carries a task's coordinates from its root down to the leaves, through views and reductions. Nodes are taken in
// descending order, so a long program needs no deep recursion.
#include <stdlib.h>
#include <string.h>

#include "lower/sizes.h"
#include "lower/strides.h"
#include "lower/visit.h"
#include "runtime/binding.h"

// Past these, storing a value is cheaper than computing it at every index, or in every piece.
enum { MOST_VISITS = 32, MOST_PIECES = 32 };

typedef enum outcome {
  RESOLVED,
  AGAIN,  // the task's modes have changed, so its visits are void
  STORE,  // the node cannot be computed at this index
} outcome;

typedef struct resolver {
  eg_job *job;
  eg_syms *syms;
  eg_task *task;
  bool may_reduce;  // nodes other than the root may be reduced in the task's stage
  bool may_finish;  // and that includes those with partial results
} resolver;

static eg_form *new_index(const resolver *self, const eg_node *node, const eg_form *like) {
  eg_form *index = EG_NEW(self->job->scope, eg_form, node->shape.rank);
  if (like) memcpy(index, like, (size_t)node->shape.rank * sizeof *index);
  return index;
}

static eg_visit *visit(const resolver *self, const eg_node *node, const eg_form *index) {
  eg_visit **at = &self->job->decisions[node->id].visits;
  for (; *at; at = &(*at)->next) {
    if (memcmp((*at)->index, index, (size_t)node->shape.rank * sizeof *index) == 0) return *at;
  }
  *at = EG_NEW(self->job->scope, eg_visit, 1);
  **at = (eg_visit){node, index};
  return *at;
}

static eg_form position_of(const resolver *self, const eg_visit *v) {
  eg_sym strides[EG_MAX_RANK];
  eg_packed_strides(self->syms, &v->node->shape, strides);
  return eg_form_dot(self->syms, v->index, strides, v->node->shape.rank);
}

static outcome load(const resolver *self, eg_visit *v, eg_buffer *buffer, eg_form address, eg_form position) {
  v->buffer = buffer;
  v->place = EG_NEW(self->job->scope, eg_form, 2);
  v->place[EG_FORM_ADDRESS] = address;
  v->place[EG_FORM_POSITION] = position;
  return RESOLVED;
}

// ---- Changing the modes ----

static outcome divide(const resolver *self, eg_form *form, eg_sym divisor, eg_form *remainder) {
  eg_split split;
  if (eg_form_divide(self->syms, &self->task->modes, form, divisor, remainder, &split)) return RESOLVED;
  return split.mode >= 0 && eg_task_split(self->syms, self->task, split) ? AGAIN : STORE;
}

// Turns a count through these axes, in row-major order, into their coordinates.
static outcome unflatten(const resolver *self, eg_form count, const eg_shape *shape, unsigned axes, eg_form *index) {
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->size[axis] == EG_SYM_ONE) axes &= ~(1U << axis);
  }
  for (int axis = EG_MAX_RANK - 1; axis >= 0; axis--) {
    if (!(axes >> axis & 1)) continue;
    axes &= ~(1U << axis);
    if (!axes) index[axis] = count;
    const outcome result = axes ? divide(self, &count, shape->size[axis], &index[axis]) : RESOLVED;
    if (result != RESOLVED) return result;
  }
  return RESOLVED;
}

// The task keeps the first values of a mode of constant size, and a new task takes the others.
static outcome hand_over(const resolver *self, int mode, int64_t kept) {
  eg_task *task = self->task;
  if (task->buffer->partials || (task->reduced | task->spare) >> mode & 1) return STORE;
  if (task->buffer->pieces++ >= MOST_PIECES) return STORE;
  eg_task *rest = eg_task_copy(self->job->scope, task);
  eg_task_narrow(self->syms, rest, mode, kept, eg_sym_example(self->syms, task->modes.size[mode]) - kept);
  eg_task_narrow(self->syms, task, mode, 0, kept);
  *EG_PUSH(self->job->scope, self->job->tasks, self->job->task_count) = rest;
  return AGAIN;
}

// The form's range is constant and straddles the boundary: hands the far side, or a step towards it, to a new task.
static outcome part_at(const resolver *self, const eg_form *form, int64_t low, int64_t high, int64_t boundary) {
  const eg_task *task = self->task;
  // The longest step is divided first, which leaves the fewest pieces.
  int mode = 0;
  for (int d = 1; d < task->modes.count; d++) {
    if (llabs(eg_sym_example(self->syms, form->step[d])) > llabs(eg_sym_example(self->syms, form->step[mode])))
      mode = d;
  }
  const int64_t step = eg_sym_example(self->syms, form->step[mode]);
  const int64_t size = eg_sym_example(self->syms, task->modes.size[mode]);
  const int64_t beyond = step > 0 ? (high - boundary) / step + 1 : (boundary - 1 - low) / -step + 1;
  return hand_over(self, mode, beyond < size ? size - beyond : 1);
}

// ---- Elementwise operations and views ----

static outcome resolve_elementwise(const resolver *self, eg_visit *v) {
  for (int i = 0; i < v->node->arg_count; i++) {
    const eg_node *operand = v->node->args[i];
    const int skipped = v->node->shape.rank - operand->shape.rank;
    const eg_form *index = v->index + skipped;
    eg_form *broadcast = NULL;
    for (int axis = 0; axis < operand->shape.rank; axis++) {
      if (operand->shape.size[axis] == v->node->shape.size[skipped + axis]) continue;
      if (!broadcast) broadcast = new_index(self, operand, index);
      broadcast[axis] = (eg_form){0};
    }
    v->operands[i] = visit(self, operand, broadcast ? broadcast : index);
  }
  return RESOLVED;
}

// Visits the operand at the same index but for one axis.
static outcome visit_along(const resolver *self, eg_visit *v, const eg_node *operand, int axis, eg_form coordinate) {
  eg_form *index = new_index(self, operand, v->index);
  index[axis] = coordinate;
  v->operands[0] = visit(self, operand, index);
  return RESOLVED;
}

static outcome resolve_slice(const resolver *self, eg_visit *v) {
  eg_form coordinate = {v->node->start};
  eg_form_add(self->syms, &coordinate, &v->index[v->node->axis], eg_sym_constant(self->syms, v->node->step));
  return visit_along(self, v, v->node->args[0], v->node->axis, coordinate);
}

static outcome resolve_permute(const resolver *self, eg_visit *v) {
  eg_form *index = new_index(self, v->node, NULL);
  for (int axis = 0; axis < v->node->shape.rank; axis++) index[v->node->order[axis]] = v->index[axis];
  v->operands[0] = visit(self, v->node->args[0], index);
  return RESOLVED;
}

// Passes on the coordinates of the axes that both shapes share at one end, and takes those axes out of the two sets.
static void peel(const resolver *self, const eg_visit *v, bool from_back, unsigned *to_axes, unsigned *from_axes,
                 eg_form *index) {
  const eg_shape *to = &v->node->shape, *from = &v->node->args[0]->shape;
  while (*to_axes && *from_axes) {
    const int i = from_back ? 31 - __builtin_clz(*to_axes) : __builtin_ctz(*to_axes);
    const int j = from_back ? 31 - __builtin_clz(*from_axes) : __builtin_ctz(*from_axes);
    const bool shared = eg_same(self->syms, to->size[i], from->size[j]);
    if (!shared && to->size[i] != EG_SYM_ONE && from->size[j] != EG_SYM_ONE) return;
    if (shared) index[j] = v->index[i];
    if (shared || to->size[i] == EG_SYM_ONE) *to_axes &= ~(1U << i);
    if (shared || from->size[j] == EG_SYM_ONE) *from_axes &= ~(1U << j);
  }
}

static outcome resolve_reshape(const resolver *self, eg_visit *v) {
  const eg_shape *shape = &v->node->shape;
  const eg_node *operand = v->node->args[0];
  eg_form *index = new_index(self, operand, NULL), count = {0};
  unsigned to_axes = eg_mode_range(0, shape->rank), from_axes = eg_mode_range(0, operand->shape.rank);
  peel(self, v, false, &to_axes, &from_axes, index);
  peel(self, v, true, &to_axes, &from_axes, index);
  for (int axis = 0; axis < shape->rank; axis++) {
    if (!(to_axes >> axis & 1)) continue;
    const eg_sym stride = eg_shape_count(self->syms, shape, to_axes & eg_mode_range(axis + 1, shape->rank));
    eg_form_add(self->syms, &count, &v->index[axis], stride);
  }
  const outcome result = unflatten(self, count, &operand->shape, from_axes, index);
  if (result == RESOLVED) v->operands[0] = visit(self, operand, index);
  eg_buffer *buffer = eg_job_buffer(self->job, operand);
  if (result != STORE || !buffer || buffer->per_group || !eg_buffer_is_packed(self->syms, buffer)) return result;
  // An output that is the same view as a packed input has its addresses, but maybe not its order of axes.
  const eg_form address = position_of(self, v), nowhere = {eg_sym_constant(self->syms, -1)};
  return load(self, v, buffer, address, buffer->permuted ? nowhere : address);
}

static outcome resolve_concat(const resolver *self, eg_visit *v) {
  const eg_node *node = v->node;
  eg_form coordinate = v->index[node->axis];
  int64_t low = 0, high = 0, start = 0, size = 0;
  if (!eg_form_range(self->syms, &self->task->modes, &coordinate, &low, &high)) return STORE;
  int part = 0;
  for (; part < node->arg_count - 1; part++, start += size) {
    if (!eg_known(self->syms, node->args[part]->shape.size[node->axis], &size)) return STORE;
    if (high < start + size) break;
    if (low < start + size) return part_at(self, &coordinate, low, high, start + size);
  }
  coordinate.offset = eg_sym_sub(self->syms, coordinate.offset, eg_sym_constant(self->syms, start));
  return visit_along(self, v, node->args[part], node->axis, coordinate);
}

// A load reads both the index and the slices from memory. Its own forms are those of the first slice.
static outcome resolve_take(const resolver *self, eg_visit *v) {
  eg_job *job = self->job;
  const eg_node *node = v->node, *from = node->args[EG_TAKE_FROM];
  for (int i = EG_TAKE_INDEX; i < node->arg_count; i++) {
    const eg_node *operand = node->args[i];
    if (i == EG_TAKE_LINKS || !eg_viewed_buffer(job, operand)) eg_job_store(job, operand, "it reads a computed index");
    v->operands[i] = visit(self, operand, i == EG_TAKE_INDEX ? &v->index[node->axis] : new_index(self, operand, NULL));
  }
  while (!eg_find_stride(job, from, node->axis, &v->slice_stride))
    eg_job_store(job, from, "it takes slices of a computed value");
  eg_form *first = new_index(self, from, NULL);
  const int added = node->shape.rank - from->shape.rank;
  for (int axis = 0; axis < from->shape.rank; axis++) {
    if (axis != node->axis) first[axis] = v->index[axis < node->axis ? axis : axis + added];
  }
  v->operands[EG_TAKE_FROM] = visit(self, from, first);
  return RESOLVED;
}

// A store reads its index from memory.
static outcome resolve_put(const resolver *self, eg_visit *v) {
  const eg_node *index = v->node->args[EG_PUT_INDEX];
  if (!eg_job_buffer(self->job, index)) eg_job_store(self->job, index, "it reads an index whose repeats are masked");
  v->operands[EG_PUT_INDEX] = visit(self, index, &v->index[v->node->axis]);
  v->operands[EG_PUT_VALUE] = visit(self, v->node->args[EG_PUT_VALUE], v->index);
  return RESOLVED;
}

static bool pads(const resolver *self, int64_t size, int64_t block) {
  return self->job->pad_blocks && size > block && size % block != 0 && block % EG_BLOCK_MULTIPLE == 0;
}

// Notes that the coordinate passes the end of its axis. A task has room for one such.
static outcome limit(const resolver *self, const eg_form *coordinate, int64_t size) {
  eg_form *column = &self->task->forms[EG_FORM_COLUMN];
  if (self->task->width)
    return self->task->width == size && memcmp(column, coordinate, sizeof *column) == 0 ? RESOLVED : STORE;
  self->task->width = size;
  *column = *coordinate;
  return RESOLVED;
}

static outcome pad(const resolver *self, const eg_form *coordinate, int64_t size, int64_t block) {
  const eg_sym unpadded = eg_sym_constant(self->syms, size);
  for (int d = 0; d < self->task->modes.count; d++) {
    if (coordinate->step[d] != EG_SYM_ONE || self->task->modes.size[d] != unpadded) continue;
    if ((self->task->reduced | self->task->spare) >> d & 1) return STORE;
    self->task->modes.size[d] = eg_sym_round_up(self->syms, unpadded, block);
    return AGAIN;
  }
  return limit(self, coordinate, size);
}

static outcome resolve_repeat(const resolver *self, eg_visit *v) {
  const eg_node *node = v->node;
  const int axis = node->shape.rank - 1;
  eg_form coordinate = v->index[axis], within;
  const int64_t size = eg_sym_example(self->syms, node->shape.size[axis]), whole = size / node->block * node->block;
  int64_t low = 0, high = 0;
  outcome result = RESOLVED;
  if (pads(self, size, node->block)) {
    result = pad(self, &coordinate, size, node->block);
  } else if (eg_form_range(self->syms, &self->task->modes, &coordinate, &low, &high) && low < whole && high >= whole) {
    result = part_at(self, &coordinate, low, high, whole);
  }
  if (result == RESOLVED) result = divide(self, &coordinate, eg_sym_constant(self->syms, node->block), &within);
  return result == RESOLVED ? visit_along(self, v, node->args[0], axis, coordinate) : result;
}

// ---- Reductions ----

// The innermost run of these modes that has `count` points, or none.
static unsigned find_run(const resolver *self, unsigned modes, eg_sym count) {
  for (int end = self->task->modes.count; end > 0; end--) {
    for (int first = end - 1; first >= 0; first--) {
      const unsigned run = modes & eg_mode_range(first, end);
      if (run && eg_same(self->syms, eg_modes_points(self->syms, &self->task->modes, run), count)) return run;
    }
  }
  return 0;
}

static unsigned unused_modes(const resolver *self, const eg_visit *v) {
  return eg_mode_range(0, self->task->modes.count) & ~eg_forms_modes(v->index, v->node->shape.rank);
}

// Finds the modes that the reduction spans, among those that its index leaves unused. If it uses them all, the task
// gains a spare one.
static outcome bind_modes(const resolver *self, const eg_visit *v, eg_sym count) {
  eg_task *task = self->task;
  const unsigned unused = unused_modes(self, v);
  const unsigned bound = task->reduced | task->spare;
  if (bound) {
    if ((bound & ~unused) || !eg_same(self->syms, eg_modes_points(self->syms, &task->modes, bound), count))
      return STORE;
    task->reduced = bound;
  } else if (unused) {
    task->reduced = find_run(self, unused, count);
  } else if (task->modes.count < EG_MAX_MODES) {
    task->reduced = task->spare = 1U << task->modes.count;
    task->modes.size[task->modes.count++] = count;
  }
  return task->reduced ? RESOLVED : STORE;
}

// The number of parts that the reduction samples at each point.
static int parts_sampled(const resolver *self, const eg_visit *v, eg_sym count) {
  const eg_job *job = self->job;
  const int parts = job->block_parts.count;
  int64_t known = 0;
  if (!parts || !job->decisions[self->task->root->id].multiplies || v->partials || self->task->buffer->partials)
    return 1;
  return eg_known(self->syms, count, &known) && known > parts && known % parts == 0 ? parts : 1;
}

// A task that runs through several parts of a reduction's block is divided, until its unused modes span only one.
static outcome keep_to_one_part(const resolver *self, const eg_visit *v, int64_t length) {
  eg_task *task = self->task;
  const unsigned unused = unused_modes(self, v);
  int64_t points = 0;
  if (!eg_known(self->syms, eg_modes_points(self->syms, &task->modes, unused), &points) || points <= length)
    return RESOLVED;
  const bool interleaved = self->job->block_parts.interleaved;
  const int mode = interleaved ? 31 - __builtin_clz(unused) : __builtin_ctz(unused);
  const int64_t size = eg_sym_example(self->syms, task->modes.size[mode]), parts = points / length;
  if (points % length != 0 || parts > self->job->block_parts.count) return STORE;
  if (size <= parts) return hand_over(self, mode, 1);
  if (size % parts != 0) return STORE;
  if (!interleaved) return hand_over(self, mode, size / parts);
  const eg_split split = {mode, eg_sym_constant(self->syms, size / parts), eg_sym_constant(self->syms, parts)};
  return eg_task_split(self->syms, task, split) ? AGAIN : STORE;
}

// Each sample runs through the task's reduced modes, within its own part.
static outcome sample_in_stage(const resolver *self, eg_visit *v, eg_sym count) {
  const int parts = parts_sampled(self, v, count);
  const eg_sym part_count = eg_sym_constant(self->syms, parts);
  const eg_sym length = parts > 1 ? eg_sym_div(self->syms, count, part_count) : count;
  outcome result = parts > 1 ? keep_to_one_part(self, v, eg_sym_example(self->syms, length)) : RESOLVED;
  if (result == RESOLVED) result = bind_modes(self, v, length);
  const eg_form counter = eg_modes_counter(self->syms, &self->task->modes, self->task->reduced);
  const bool interleaved = self->job->block_parts.interleaved;
  v->in_stage = true;
  v->sample_count = parts;
  for (int i = 0; i < parts; i++) {
    v->samples[i].offset = eg_sym_times(self->syms, interleaved ? EG_SYM_ONE : length, i);
    eg_form_add(self->syms, &v->samples[i], &counter, interleaved ? part_count : EG_SYM_ONE);
  }
  return result;
}

// Whether the reduction runs along a short axis of an input, over slices that a take has as rows.
static bool unrolls_taken_rows(const resolver *self, const eg_node *node, eg_sym count) {
  eg_syms *syms = self->syms;
  const eg_node_decision *decision = &self->job->decisions[node->id];
  const int64_t example = eg_sym_example(syms, count);
  const eg_formula *size = &syms->formulas[count];
  const bool is_of_input = size->op == EG_F_SHAPE && size->x >= EG_OPERAND_COUNT;
  const bool keeps_rows = node->kind == EG_N_REDUCE && !(node->axes >> (node->shape.rank - 1) & 1);
  if (!decision->takes || decision->multiplies || !keeps_rows || example > EG_MOST_SAMPLES) return false;
  return eg_sym_is_constant(syms, count) ||
         (is_of_input &&
          eg_sym_assume(syms, eg_sym_is(syms, count, example), "%lld taken slices are reduced", (long long)example));
}

static outcome choose_samples(const resolver *self, eg_visit *v, eg_sym count) {
  const bool root = v->node == self->task->root && self->task->computes_root;
  const bool multiplies = self->job->decisions[v->node->id].multiplies && !v->partials;
  const int most = multiplies && !self->job->unroll_product ? 1 : EG_MOST_UNROLLED;
  int64_t known = 0;
  const bool unrolls =
      !(root && self->task->buffer->partials) && ((eg_known(self->syms, count, &known) && known <= most) ||
                                                  (!v->partials && unrolls_taken_rows(self, v->node, count)));
  v->samples = EG_NEW(self->job->scope, eg_form, unrolls ? EG_MOST_SAMPLES : EG_MOST_UNROLLED);
  if (unrolls) {
    v->sample_count = (int)eg_sym_example(self->syms, count);
    for (int i = 0; i < v->sample_count; i++) v->samples[i].offset = eg_sym_constant(self->syms, i);
    return RESOLVED;
  }
  if (!root && !(v->partials ? self->may_finish : self->may_reduce)) return STORE;
  return sample_in_stage(self, v, count);
}

static outcome resolve_reduce(const resolver *self, eg_visit *v) {
  const eg_node *node = v->node, *operand = node->args[0];
  const eg_partials *written = node == self->task->root ? self->task->buffer->partials : NULL;
  v->partials = written ? written->source : eg_job_partials(self->job, node);
  if (v->partials && !v->partials->laid_out) return load(self, v, &v->partials->value, (eg_form){0}, (eg_form){0});
  const eg_node *summed = eg_find_addends(self->job, self->task, node, &v->addends);
  if (summed) {
    v->operands[0] = visit(self, summed, v->index);
    return RESOLVED;
  }
  const eg_sym count = v->partials ? v->partials->count : eg_shape_count(self->syms, &operand->shape, node->axes);
  outcome result = choose_samples(self, v, count);
  if (v->partials) {
    v->place = EG_NEW(self->job->scope, eg_form, 2);
    v->place[EG_FORM_POSITION] = position_of(self, v);
    return result;
  }
  for (int i = 0; i < v->sample_count && result == RESOLVED; i++) {
    eg_form *index = new_index(self, operand, v->index);
    result = unflatten(self, v->samples[i], &operand->shape, node->axes, index);
    if (result == RESOLVED) v->operands[i] = visit(self, operand, index);
  }
  return result;
}

static outcome resolve_block_max(const resolver *self, eg_visit *v) {
  const eg_node *node = v->node, *operand = node->args[0];
  const int axis = node->shape.rank - 1;
  const int64_t size = eg_sym_example(self->syms, operand->shape.size[axis]), whole_blocks = size / node->block;
  int64_t low = 0, high = 0;
  const bool padded = pads(self, size, node->block);
  if (size % node->block && !padded) {
    if (!eg_form_range(self->syms, &self->task->modes, &v->index[axis], &low, &high)) return STORE;
    if (low < whole_blocks && high >= whole_blocks) return part_at(self, &v->index[axis], low, high, whole_blocks);
  }
  const int64_t length = low < whole_blocks ? node->block : size % node->block;
  outcome result = choose_samples(self, v, eg_sym_constant(self->syms, length));
  for (int i = 0; i < v->sample_count && result == RESOLVED; i++) {
    eg_form *index = new_index(self, operand, v->index);
    index[axis] = v->samples[i];
    eg_form_add(self->syms, &index[axis], &v->index[axis], eg_sym_constant(self->syms, node->block));
    if (padded) result = limit(self, &index[axis], size);
    v->operands[i] = visit(self, operand, index);
  }
  return result;
}

// ---- The walk ----

static outcome resolve_visit(const resolver *self, eg_visit *v) {
  const bool computed = v->node == self->task->root && self->task->computes_root;
  eg_buffer *buffer = computed ? self->job->decisions[v->node->id].input : eg_job_buffer(self->job, v->node);
  if (buffer) {
    return load(self, v, buffer, eg_form_dot(self->syms, v->index, buffer->stride, v->node->shape.rank),
                eg_form_dot(self->syms, v->index, buffer->packed_stride, v->node->shape.rank));
  }
  switch (v->node->kind) {
    case EG_N_REDUCE: return resolve_reduce(self, v);
    case EG_N_BLOCK_MAX: return resolve_block_max(self, v);
    case EG_N_REPEAT: return resolve_repeat(self, v);
    case EG_N_SLICE: return resolve_slice(self, v);
    case EG_N_PERMUTE: return resolve_permute(self, v);
    case EG_N_RESHAPE: return resolve_reshape(self, v);
    case EG_N_CONCAT: return resolve_concat(self, v);
    case EG_N_TAKE: return resolve_take(self, v);
    case EG_N_PUT: return resolve_put(self, v);
    default: return resolve_elementwise(self, v);
  }
}

static const char *why_stored(const eg_node *node) {
  switch (node->kind) {
    case EG_N_REDUCE:
    case EG_N_BLOCK_MAX: return "it reads a reduction whose blocks are not its own";
    case EG_N_CONCAT: return "it reads across the parts of a concatenation";
    default: return "it reads a view that strides cannot express";
  }
}

// Returns AGAIN or STORE after changing the modes or a decision.
static outcome resolve_node(const resolver *self, const eg_node *node) {
  const eg_node_decision *decision = &self->job->decisions[node->id];
  int count = 0;
  for (const eg_visit *v = decision->visits; v; v = v->next) count++;
  if (count > MOST_VISITS && node->arg_count > 0 && !decision->stored) {
    eg_job_store(self->job, node, "it reads a value at too many places to compute each");
    return STORE;
  }
  for (eg_visit *v = decision->visits; v; v = v->next) {
    const outcome result = resolve_visit(self, v);
    if (result == STORE) eg_job_store(self->job, node, why_stored(node));
    if (result != RESOLVED) return result;
  }
  return RESOLVED;
}

static void drop_spare_modes(eg_syms *syms, eg_task *task) {
  while (task->spare) eg_task_narrow(syms, task, __builtin_ctz(task->spare), 0, 1);
}

void eg_resolve(eg_job *job, eg_task *task) {
  // A task that reduces already keeps its modes for that: its terms were settled before partial results had a size.
  const bool may_reduce = !task->buffer->partials;
  bool reduced_operand = false;
  for (int i = 0; i < task->term_count; i++) {
    const eg_term *term = &task->terms[i];
    reduced_operand |= term->instruction.kind == EG_I_REDUCE && !eg_job_partials(job, term->node);
  }
  const resolver self = {.job = job,
                         .syms = job->syms,
                         .task = task,
                         .may_reduce = may_reduce,
                         .may_finish = may_reduce && !reduced_operand};
  const eg_node *root = task->root;
  task->form_count = EG_FORM_ROOT + root->shape.rank;
  task->term_count = 0;
  // A split mode or a newly stored node voids the visits, and the walk starts again from the root.
  for (outcome result = STORE; result != RESOLVED;) {
    if (result == STORE) drop_spare_modes(job->syms, task);
    task->reduced = 0;
    task->width = 0;
    for (int id = 0; id <= root->id; id++) job->decisions[id].visits = NULL;
    visit(&self, root, new_index(&self, root, task->forms + EG_FORM_ROOT));
    result = resolve_node(&self, root);
    if (result == STORE && task->computes_root) return;
    bool stored = result == STORE;
    for (int id = root->id - 1; id >= 0 && result != AGAIN; id--) {
      result = resolve_node(&self, job->graph->nodes[id]);
      stored |= result == STORE;
    }
    if (stored) result = STORE;
  }
  eg_make_terms(job, task);
}
