// Brings tasks that need accum to one set of modes. Where one task has a mode that another lacks, as a whole row has
// beside a gate, the task is copied for each of the mode's values, and the copies read different parts.
#include <assert.h>

#include "lower/bundle.h"
#include "lower/sizes.h"

const eg_form *eg_accum_index(const eg_task *task) {
  const eg_term *term = task->terms;
  while (term->instruction.kind != EG_I_ACCUM) term++;
  return &task->forms[term->form];
}

int eg_accum_axis(const eg_job *job, const eg_task *task, int mode) {
  const eg_form *index = eg_accum_index(task);
  int axis = job->graph->accum_shape.rank - 1;
  while (axis >= 0 && index[axis].step[mode] == EG_SYM_ZERO) axis--;
  return axis;
}

static eg_sym accum_step(const eg_job *job, const eg_task *task, int mode) {
  const int axis = eg_accum_axis(job, task, mode);
  return axis < 0 ? EG_SYM_ZERO : eg_accum_index(task)[axis].step[mode];
}

// Whether each mode moves along one axis only, and moves every leaf alike.
static bool leaves_agree(const eg_job *job, const eg_task *task) {
  for (int d = 0; d < task->modes.count; d++) {
    const int along = eg_accum_axis(job, task, d);
    const eg_sym step = accum_step(job, task, d);
    for (int i = 0; i < task->term_count; i++) {
      if (task->terms[i].instruction.kind != EG_I_ACCUM) continue;
      const eg_form *index = &task->forms[task->terms[i].form];
      for (int axis = 0; axis < job->graph->accum_shape.rank; axis++) {
        if (!eg_same(job->syms, index[axis].step[d], axis == along ? step : EG_SYM_ZERO)) return false;
      }
    }
  }
  return true;
}

static void add_member(const eg_job *job, eg_bundle *bundle, eg_task *task) {
  *EG_PUSH(job->scope, bundle->members, bundle->count) = (eg_member){task};
}

bool eg_bundle_start(const eg_job *job, const eg_task *original, eg_bundle *bundle) {
  if (!leaves_agree(job, original)) return false;
  eg_task *task = eg_task_copy(job->scope, original);
  double keys[EG_MAX_MODES] = {0};
  for (int d = 0; d < task->modes.count; d++) {
    // The product is always walked forwards; a reversed slice reverses the task's other accesses instead.
    if (eg_sym_example(job->syms, accum_step(job, task, d)) < 0) eg_task_reverse(job->syms, task, d);
    keys[d] = -eg_weight(job->syms, accum_step(job, task, d));
  }
  eg_task_sort(task, keys);
  // Sorting is stable, so along each of accum's axes the longer steps stay outside.
  for (int d = 0; d < task->modes.count; d++) keys[d] = eg_accum_axis(job, task, d);
  eg_task_sort(task, keys);
  *bundle = (eg_bundle){.multiplies = true};
  add_member(job, bundle, task);
  return true;
}

// One of the two bundles being joined, and its innermost mode that has no match yet.
typedef struct side {
  eg_bundle bundle;  // never empty
  int unrolled;
  int mode, axis;
  eg_sym size, step;
} side;

enum { NO_MODE = -2 };

static void find_mode(const eg_job *job, side *s, int matched) {
  assert(s->bundle.members);
  const eg_task *task = s->bundle.members[0].task;
  s->mode = task->modes.count - 1 - matched;
  s->axis = s->mode < 0 ? NO_MODE : eg_accum_axis(job, task, s->mode);
  if (s->mode < 0) return;
  s->size = task->modes.size[s->mode];
  s->step = accum_step(job, task, s->mode);
}

static bool split(const eg_job *job, const side *s, eg_sym inner) {
  eg_split at = {s->mode, .inner = inner};
  int64_t outer = 0;
  if (!eg_divides(job->syms, s->size, inner, &at.outer) || (eg_known(job->syms, at.outer, &outer) && outer < 2)) {
    return false;
  }
  for (int i = 0; i < s->bundle.count; i++) {
    if (!eg_task_split(job->syms, s->bundle.members[i].task, at)) return false;
  }
  return true;
}

// Replaces each task by a copy for every value of the mode. The copies read different parts of an operand, of which a
// back end has only a few, and none along batch axes.
static bool unroll(const eg_job *job, side *s) {
  int64_t size = 0;
  if (s->axis < job->graph->accum_shape.rank - 2 || !eg_known(job->syms, s->size, &size)) return false;
  if (size > job->backend->most_a_parts * job->backend->most_b_parts / s->unrolled) return false;
  s->unrolled *= (int)size;
  eg_bundle unrolled = {.multiplies = true};
  for (int i = 0; i < s->bundle.count; i++) {
    const eg_task *task = s->bundle.members[i].task;
    const bool reduced = task->reduced >> s->mode & 1;
    if (reduced && !task->buffer->partials) return false;
    for (int value = 0; value < size; value++) {
      eg_task *copy = eg_task_copy(job->scope, task);
      eg_task_narrow(job->syms, copy, s->mode, value, 1);
      if (reduced) {
        copy->copy = task->copy * (int)size + value;
        copy->copies *= (int)size;
      }
      add_member(job, &unrolled, copy);
    }
  }
  s->bundle = unrolled;
  return true;
}

// Makes `fine` take the longer steps of `coarse`.
static bool skip_like(const eg_job *job, side *fine, const side *coarse) {
  eg_sym ratio = EG_SYM_ZERO;
  int64_t steps = 0, size = 0;
  if (eg_known(job->syms, fine->size, &size) &&
      size <= eg_sym_example(job->syms, coarse->step) / (int64_t)eg_weight(job->syms, fine->step)) {
    return unroll(job, fine);
  }
  if (!eg_divides(job->syms, coarse->step, fine->step, &ratio) || !eg_known(job->syms, ratio, &steps)) return false;
  return steps > 1 && split(job, fine, ratio);
}

// Changes one of two modes that differ.
static bool approach(const eg_job *job, side *x, side *y) {
  if (x->axis != y->axis) return unroll(job, x->axis > y->axis ? x : y);
  if (eg_same(job->syms, x->step, y->step)) return split(job, x, y->size) || split(job, y, x->size);
  const bool x_finer = eg_sym_example(job->syms, x->step) < eg_sym_example(job->syms, y->step);
  return x_finer ? skip_like(job, x, y) : skip_like(job, y, x);
}

// Slices of a free axis have formulas of their own for sizes that are usually equal.
static bool sizes_match(eg_syms *syms, eg_sym x, eg_sym y) {
  return eg_same(syms, x, y) || eg_holds(syms, eg_sym_equal(syms, x, y), "slices of accum have the same size");
}

// Pads tasks whose innermost mode is the width that the other bundle was padded from.
static void pad_like(const eg_job *job, const eg_bundle *bundle, const eg_task *padded) {
  const unsigned cols = eg_forms_modes(&padded->forms[EG_FORM_COLUMN], 1);
  for (int i = 0; padded->width && i < bundle->count; i++) {
    eg_task *task = bundle->members[i].task;
    const int mode = task->modes.count - 1;
    if (task->width || mode < 0 || task->modes.size[mode] != eg_sym_constant(job->syms, padded->width)) continue;
    task->width = padded->width;
    task->modes.size[mode] = eg_modes_points(job->syms, &padded->modes, cols);
    task->forms[EG_FORM_COLUMN] = eg_modes_counter(job->syms, &task->modes, 1U << mode);
  }
}

bool eg_bundle_join(const eg_job *job, const eg_bundle *x, const eg_bundle *y, eg_bundle *joined) {
  side sides[2] = {{{.multiplies = true}, 1}, {{.multiplies = true}, 1}};
  for (int i = 0; i < x->count; i++) add_member(job, &sides[0].bundle, eg_task_copy(job->scope, x->members[i].task));
  for (int i = 0; i < y->count; i++) add_member(job, &sides[1].bundle, eg_task_copy(job->scope, y->members[i].task));
  side *p = &sides[0], *q = &sides[1];
  pad_like(job, &p->bundle, y->members[0].task);
  pad_like(job, &q->bundle, x->members[0].task);
  // Modes are matched from the innermost outwards. Where two differ, one is split or unrolled, and they are compared
  // again.
  for (int matched = 0;;) {
    find_mode(job, p, matched);
    find_mode(job, q, matched);
    if (p->axis == NO_MODE && q->axis == NO_MODE) break;
    if (p->axis == q->axis && eg_same(job->syms, p->step, q->step) && sizes_match(job->syms, p->size, q->size)) {
      matched++;
    } else if (!approach(job, p, q)) {
      return false;
    }
  }
  *joined = p->bundle;
  for (int i = 0; i < q->bundle.count; i++) add_member(job, joined, q->bundle.members[i].task);
  return true;
}
