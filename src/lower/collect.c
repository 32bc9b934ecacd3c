// Makes the tasks that the outputs need, directly or through temporaries.
#include <string.h>

#include "lower/columns.h"
#include "lower/put.h"
#include "lower/sizes.h"
#include "lower/task.h"

// Where a node's elements go: the offset and strides of their addresses, and of their positions.
typedef struct destination {
  eg_sym offset[2], stride[2][EG_MAX_RANK];
} destination;

static void add_task(eg_job *job, eg_buffer *buffer, const eg_node *root, const destination *to) {
  const eg_shape *shape = root->kind == EG_N_PUT ? &root->args[EG_PUT_VALUE]->shape : &root->shape;
  if (eg_shape_elements(job->syms, shape) == EG_SYM_ZERO) return;
  eg_task *task = EG_NEW(job->scope, eg_task, 1);
  const bool copies = (root->kind == EG_N_RESHAPE || root->kind == EG_N_CONCAT) && job->decisions[root->id].stored;
  *task = (eg_task){.buffer = buffer, .root = root, .computes_root = root == buffer->node && !copies, .copies = 1};
  task->prefills = buffer->node->kind == EG_N_PUT && root != buffer->node;
  task->form_count = EG_FORM_ROOT + shape->rank;
  task->forms = EG_NEW(job->scope, eg_form, task->form_count);
  eg_form *index = task->forms + EG_FORM_ROOT;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->size[axis] == EG_SYM_ONE) continue;
    index[axis].step[task->modes.count] = EG_SYM_ONE;
    task->modes.size[task->modes.count++] = shape->size[axis];
  }
  for (int form = EG_FORM_ADDRESS; form <= EG_FORM_POSITION; form++) {
    task->forms[form] = eg_form_dot(job->syms, index, to->stride[form], shape->rank);
    task->forms[form].offset = to->offset[form];
  }
  *EG_PUSH(job->scope, job->tasks, job->task_count) = task;
}

// The index takes the place of the coordinate along its axis.
static void schedule_put(eg_job *job, eg_buffer *output, destination to) {
  const eg_node *put = output->node, *into = put->args[EG_PUT_INTO];
  if (!eg_sym_assume(job->syms, eg_puts_in_place(job->syms, put, output->argument), "%s is written in the place of %s",
                     output->name, into->name)) {
    add_task(job, output, into, &to);
  }
  to.stride[EG_FORM_ADDRESS][put->axis] = EG_SYM_ZERO;
  add_task(job, output, put, &to);
}

// A reshape that cannot be read through, and a concatenation, become part of the store instead.
static void schedule(eg_job *job, eg_buffer *buffer) {
  eg_syms *syms = job->syms;
  const eg_node *root = buffer->node;
  destination to = {{0}};
  buffer->scheduled = true;
  memcpy(to.stride[EG_FORM_ADDRESS], buffer->stride, sizeof buffer->stride);
  if (root->kind == EG_N_RESHAPE && job->decisions[root->id].stored && eg_buffer_is_packed(syms, buffer)) {
    root = root->args[0];
    eg_packed_strides(syms, &root->shape, to.stride[EG_FORM_ADDRESS]);
  }
  eg_packed_strides(syms, &root->shape, to.stride[EG_FORM_POSITION]);
  if (root->kind == EG_N_PUT) {
    schedule_put(job, buffer, to);
    return;
  }
  const eg_buffer *stored = job->decisions[root->id].stored;
  if (root->kind != EG_N_CONCAT || (stored && stored != buffer)) {
    add_task(job, buffer, root, &to);
    return;
  }
  for (int i = 0; i < root->arg_count; i++) {
    add_task(job, buffer, root->args[i], &to);
    for (int form = EG_FORM_ADDRESS; form <= EG_FORM_POSITION; form++) {
      const eg_sym length = eg_sym_mul(syms, root->args[i]->shape.size[root->axis], to.stride[form][root->axis]);
      to.offset[form] = eg_sym_add(syms, to.offset[form], length);
    }
  }
}

static void schedule_sources(eg_job *job, const eg_task *task) {
  for (int i = 0; i < task->term_count; i++) {
    eg_buffer *buffer = task->terms[i].buffer;
    if (buffer && buffer->partials) buffer = &buffer->partials->value;
    if (buffer && buffer->temporary && !buffer->scheduled) schedule(job, buffer);
  }
}

// Tasks recompute the arithmetic that they share, which along a chain of reductions would grow with its square.
static void store_if_common(eg_job *job, const eg_task *task, int *uses) {
  enum { MOST_USES = 64 };
  const eg_node *latest_shared = NULL;
  bool too_many = false;
  for (int i = 0; i < task->term_count; i++) {
    const eg_node *node = task->terms[i].node;
    if (task->terms[i].buffer || !eg_node_is_elementwise(node) || (i > 0 && task->terms[i - 1].node == node)) continue;
    if (++uses[node->id] > 1) latest_shared = node;
    too_many |= uses[node->id] > MOST_USES;
  }
  if (!too_many) return;
  eg_job_store(job, latest_shared, "it reads a value that too many stages would compute");
  memset(uses, 0, (size_t)job->graph->node_count * sizeof *uses);
}

// A stage makes one pass for each reduction in a chain, and each pass computes again all that came before. So a long
// chain is cut into short ones, at values that vary within the reductions' blocks.
static void store_if_deep(eg_job *job, const eg_task *task) {
  enum { LONGEST_CHAIN = 8 };
  int reductions = 0;
  for (int i = 0; i < task->term_count; i++) reductions += task->terms[i].instruction.kind == EG_I_REDUCE;
  if (reductions <= LONGEST_CHAIN) return;
  int *depth = EG_NEW(job->scope, int, task->term_count);
  bool *varies = EG_NEW(job->scope, bool, task->term_count);
  for (int i = 0; i < task->term_count; i++) {
    const eg_instruction *instruction = &task->terms[i].instruction;
    const eg_node *node = task->terms[i].node;
    const bool reduces = instruction->kind == EG_I_REDUCE;
    varies[i] = instruction->arg_count == 0 && instruction->kind != EG_I_SCALAR;
    for (const int *arg = instruction->args; arg < instruction->args + instruction->arg_count; arg++) {
      if (depth[*arg] + reduces > depth[i]) depth[i] = depth[*arg] + reduces;
      varies[i] |= varies[*arg] && !reduces;
    }
    if (depth[i] < LONGEST_CHAIN || !varies[i] || !eg_node_is_elementwise(node) || node == task->root) continue;
    eg_job_store(job, node, "it continues a long chain of reductions");
    depth[i] = 0;
  }
}

static void unschedule(eg_buffer *buffer) {
  buffer->scheduled = false;
  buffer->pieces = 0;
}

void eg_collect_tasks(eg_job *job) {
  // A node that is newly stored changes the tasks made before it, so this runs to a fixed point.
  for (int stored = -1; stored != job->stored_count;) {
    stored = job->stored_count;
    eg_job_propagate(job);
    job->tasks = NULL;
    job->task_count = 0;
    for (int id = 0; id < job->graph->node_count; id++) {
      const eg_node_decision *decision = &job->decisions[id];
      if (decision->stored) unschedule(decision->stored);
      if (decision->partials) unschedule(&decision->partials->value);
    }
    for (int i = 0; i < job->graph->output_count; i++) {
      unschedule(&job->outputs[i]);
      schedule(job, &job->outputs[i]);
    }
    int *uses = EG_NEW(job->scope, int, job->graph->node_count);
    for (int i = 0; i < job->task_count; i++) {
      do {
        eg_resolve(job, job->tasks[i]);
      } while (eg_reject_stray_addends(job, job->tasks[i]));
      eg_store_stray_lookups(job, job->tasks[i]);
      store_if_common(job, job->tasks[i], uses);
      store_if_deep(job, job->tasks[i]);
      schedule_sources(job, job->tasks[i]);
    }
  }
}

// ---- Long reductions ----

// One block of threads reduces a row, so a few long rows would leave most of a GPU idle. Where the result feeds
// arithmetic on the row, dividing it costs more launches, and pays only for longer rows.
static bool is_too_long(const eg_job *job, const eg_task *task) {
  enum { FEW_ROWS = 64, LONG_ROW = 1 << 15, LONG_ROW_IN_USE = 1 << 20 };
  if (!task->reduced || task->buffer->partials) return false;
  const unsigned kept = eg_mode_range(0, task->modes.count) & ~task->reduced;
  const eg_sym rows = eg_modes_points(job->syms, &task->modes, kept);
  const eg_sym cols = eg_modes_points(job->syms, &task->modes, task->reduced);
  if (job->options->batch_invariant && !eg_sym_is_constant(job->syms, rows)) return false;
  return eg_sym_example(job->syms, rows) <= FEW_ROWS &&
         eg_sym_example(job->syms, cols) >= (task->spare ? LONG_ROW : LONG_ROW_IN_USE);
}

// The elements that each partial result should cover, or 0 if the task's reductions stay whole.
static int partial_length(const eg_job *job, const eg_task *task) {
  enum { PIECE_OF_ROW = 4096 };
  return is_too_long(job, task) ? PIECE_OF_ROW : eg_piece_of_column(job, task);
}

static bool divide_reductions(eg_job *job, const eg_task *task) {
  const int length = partial_length(job, task);
  if (length == 0) return false;
  const eg_sym cols = eg_modes_points(job->syms, &task->modes, task->reduced);
  const eg_sym count = eg_sym_blocks(job->syms, cols, length);
  bool divided = false;
  for (int i = 0; i < task->term_count; i++) {
    const eg_node *node = task->terms[i].node;
    if (task->terms[i].instruction.kind != EG_I_REDUCE || node->kind != EG_N_REDUCE) continue;
    const eg_partials *before = eg_job_partials(job, node);
    if (before ? !eg_same(job->syms, before->count, cols) : job->decisions[node->id].multiplies) continue;
    eg_partials *partials = eg_job_add_partials(job, node, "it finishes a reduction that is too long for one block");
    partials->length = length;
    eg_partials_lay_out(job->syms, partials, count, false);
    divided = true;
  }
  return divided;
}

void eg_complete_tasks(eg_job *job) {
  eg_job_propagate(job);
  for (int i = 0; i < job->task_count; i++) {
    eg_task *task = job->tasks[i];
    if (task->multiplies) continue;
    task->buffer->pieces = 0;
    do {
      eg_resolve(job, task);
    } while (divide_reductions(job, task));
    schedule_sources(job, task);
  }
}
