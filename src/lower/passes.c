// Orders the tasks, and bundles those without a product: tasks of one level share a stage if their domains have the
// same numbers of rows and columns, since each access has maps of its own.
#include <math.h>

#include "lower/bundle.h"
#include "lower/columns.h"
#include "lower/sizes.h"

// Copies of inputs come first, then those that fill the output of a put, then what the product needs, then the product.
enum { COPY_LEVEL = 1, PREFILL_LEVEL = 2, FIRST_LEVEL = 3, PRODUCT_LEVEL = 1 << 20 };

static const eg_buffer *source_of(const eg_term *term) {
  return term->buffer && term->buffer->partials ? &term->buffer->partials->value : term->buffer;
}

const eg_buffer *eg_latest_source(const eg_task *task) {
  const eg_buffer *latest = NULL;
  for (int i = 0; i < task->term_count; i++) {
    const eg_buffer *source = source_of(&task->terms[i]);
    if (source && source->scheduled && (!latest || source->level > latest->level)) latest = source;
  }
  return latest;
}

static bool product_waits(const eg_job *job) {
  for (int i = 0; i < job->task_count; i++) {
    if (job->tasks[i]->multiplies && eg_latest_source(job->tasks[i])) return true;
  }
  return false;
}

// Readers mostly come before writers in the list, so few sweeps are needed.
static void assign_levels(const eg_job *job) {
  // A plan is named after its first product and tuned for it, so the empty one of a lookup follows where it can.
  const int lookup_level = product_waits(job) ? FIRST_LEVEL : PRODUCT_LEVEL;
  for (int i = 0; i < job->task_count; i++) job->tasks[i]->buffer->level = 0;
  for (bool changed = true; changed;) {
    changed = false;
    for (int i = job->task_count - 1; i >= 0; i--) {
      eg_task *task = job->tasks[i];
      const eg_buffer *source = eg_latest_source(task);
      const bool copies_input = task->buffer->node->kind == EG_N_INPUT && task->buffer->temporary;
      task->level = source && source->level >= FIRST_LEVEL ? source->level + 1 : FIRST_LEVEL;
      if (task->multiplies || copies_input) task->level = copies_input ? COPY_LEVEL : PRODUCT_LEVEL;
      if (eg_task_looks_up(task)) task->level = lookup_level;
      if (task->prefills) task->level = PREFILL_LEVEL;
      if (task->level <= task->buffer->level) continue;
      task->buffer->level = task->level;
      changed = true;
    }
  }
}

// Of the store, in the example. An index is taken to count upwards.
static double likely_step(const eg_syms *syms, const eg_task *task, int mode) {
  const double step = (double)eg_sym_example(syms, task->forms[EG_FORM_ADDRESS].step[mode]);
  if (!eg_task_puts(task)) return step;
  const int axis = task->root->axis;
  return step + (double)eg_sym_example(syms, task->forms[EG_FORM_ROOT + axis].step[mode]) *
                    (double)eg_sym_example(syms, task->buffer->stride[axis]);
}

// Columns are the reduced modes, or else those along which the store is closest to contiguous.
static eg_member arrange(eg_syms *syms, eg_task *task) {
  enum { SHORTEST_ROW = 32, LONG_ENOUGH_ROW = 256 };
  const eg_modes *modes = &task->modes;
  if (eg_task_looks_up(task)) return (eg_member){task, .first_col = task->root->shape.size[0] != EG_SYM_ONE};
  double keys[EG_MAX_MODES] = {0};
  for (int d = 0; d < modes->count; d++) {
    const double stride = fabs(likely_step(syms, task, d));
    keys[d] = task->reduced ? task->reduced >> d & 1 : -stride;
  }
  // As the last of the rows' modes, it lets neighbouring threads read neighbouring elements.
  const int down = eg_contiguous_row_mode(syms, task);
  if (down >= 0) keys[down] = 0.5;
  eg_task_sort(task, keys);
  int first_col = modes->count - __builtin_popcount(task->reduced);
  if (task->reduced) return (eg_member){task, .first_col = first_col, .span = EG_ACROSS_COLS};
  for (double cols = 1; first_col > 0; cols *= eg_weight(syms, modes->size[--first_col])) {
    if (cols >= (eg_sym_is_constant(syms, modes->size[first_col - 1]) ? LONG_ENOUGH_ROW : SHORTEST_ROW)) break;
  }
  return (eg_member){task, .first_col = first_col, .span = EG_POINT};
}

static bool same_domain(eg_syms *syms, const eg_member *x, const eg_member *y) {
  const eg_modes *p = &x->task->modes, *q = &y->task->modes;
  return eg_same(syms, eg_modes_points(syms, p, eg_mode_range(0, x->first_col)),
                 eg_modes_points(syms, q, eg_mode_range(0, y->first_col))) &&
         eg_same(syms, eg_modes_points(syms, p, eg_mode_range(x->first_col, p->count)),
                 eg_modes_points(syms, q, eg_mode_range(y->first_col, q->count)));
}

// Takes the order of the bundle's modes, so that a tensor which is stored both ways round is read once.
static bool try_following(const eg_job *job, eg_bundle *bundle, eg_member member) {
  double places[EG_MAX_MODES] = {0};
  if (!eg_shares_a_load(job, member.task, bundle->members[0].task, places)) return false;
  eg_task_sort(member.task, places);
  member.first_col = bundle->members[0].first_col;
  *EG_PUSH(job->scope, bundle->members, bundle->count) = member;
  return true;
}

// Joins a reduction down the columns of what the task reads, by taking its own last modes for the rows.
static bool try_turning(const eg_job *job, eg_bundle *bundle, eg_task *task) {
  if (!eg_reads_along_with(job, task, bundle->members[0].task)) return false;
  const int count = task->modes.count;
  for (int rows = 1; rows < count; rows++) {
    double keys[EG_MAX_MODES] = {0};
    for (int d = 0; d < count - rows; d++) keys[d] = 1;
    eg_task *turned = eg_task_copy(job->scope, task);
    eg_task_sort(turned, keys);
    if (!same_domain(job->syms, &bundle->members[0], &(eg_member){turned, .first_col = rows})) continue;
    eg_task_sort(task, keys);
    *EG_PUSH(job->scope, bundle->members, bundle->count) = (eg_member){task, .first_col = rows, .span = EG_POINT};
    return true;
  }
  return false;
}

// A task that does not reduce may draw the line between rows and columns anywhere.
static bool try_join(const eg_job *job, eg_bundle *bundle, eg_member member, int length) {
  enum { MOST_MEMBERS = 16 };  // bounds a kernel's parameters
  const eg_task *task = member.task;
  if (bundle->multiplies || bundle->level != task->level || bundle->count == MOST_MEMBERS) return false;
  if (eg_task_looks_up(task) || eg_task_looks_up(bundle->members[0].task)) return false;
  if (task->prefills) return false;  // its stage may be skipped
  if (task->reduced && bundle->length != length) return false;
  if (try_following(job, bundle, member) || try_turning(job, bundle, member.task)) return true;
  const int last = task->reduced ? member.first_col : task->modes.count;
  for (member.first_col = task->reduced ? last : 0; member.first_col <= last; member.first_col++) {
    if (!same_domain(job->syms, &bundle->members[0], &member)) continue;
    *EG_PUSH(job->scope, bundle->members, bundle->count) = member;
    return true;
  }
  return false;
}

static void place_task(const eg_job *job, eg_task *task, eg_bundles *bundles) {
  const eg_member member = arrange(job->syms, task);
  const int length = task->buffer->partials ? task->buffer->partials->length : EG_WHOLE;
  for (int i = 0; i < bundles->count; i++) {
    if (try_join(job, &bundles->items[i], member, length)) return;
  }
  eg_bundle *bundle = EG_PUSH(job->scope, bundles->items, bundles->count);
  *bundle = (eg_bundle){.level = task->level, .length = length};
  *EG_PUSH(job->scope, bundle->members, bundle->count) = member;
}

// Whether some load is contiguous along the mode, for long enough that a warp should read along it.
static bool is_read_along(const eg_syms *syms, const eg_task *task, int mode) {
  enum { SHORTEST_LINE = 64 };
  if (eg_sym_example(syms, task->modes.size[mode]) < SHORTEST_LINE) return false;
  for (const eg_term *term = task->terms; term < task->terms + task->term_count; term++) {
    if (term->instruction.kind != EG_I_LOAD) continue;
    const eg_sym *steps = task->forms[term->form + EG_FORM_ADDRESS].step;
    const int64_t across = eg_sym_example(syms, steps[task->modes.count - 1]);
    if (eg_sym_example(syms, steps[mode]) == 1 && across > 1) return true;
  }
  return false;
}

// A transposition reads runs only along the last of its rows' modes. A task with company keeps the order they agreed
// on.
static void order_rows_for_loads(const eg_syms *syms, const eg_bundle *bundle) {
  const eg_member *member = &bundle->members[0];
  eg_task *task = member->task;
  if (bundle->multiplies || bundle->count > 1 || task->reduced || eg_task_looks_up(task)) return;
  double keys[EG_MAX_MODES] = {0};
  for (int d = 0; d < task->modes.count; d++) keys[d] = d >= member->first_col ? 2 : is_read_along(syms, task, d);
  eg_task_sort(task, keys);
}

void eg_bundle_other_tasks(eg_job *job, eg_bundles *bundles) {
  assign_levels(job);
  for (int i = 0; i < bundles->count; i++) bundles->items[i].level = PRODUCT_LEVEL;
  // Reductions are placed first, since they fix which modes are columns, and the other tasks can adapt.
  for (int reducing = 1; reducing >= 0; reducing--) {
    for (int i = 0; i < job->task_count; i++) {
      eg_task *task = job->tasks[i];
      if (!task->multiplies && (task->reduced != 0) == reducing) place_task(job, task, bundles);
    }
  }
  for (int i = 0; i < bundles->count; i++) order_rows_for_loads(job->syms, &bundles->items[i]);
  for (int i = 1; i < bundles->count; i++) {
    // An insertion sort, being stable, keeps the product's stages in the order in which they were built.
    const eg_bundle bundle = bundles->items[i];
    int at = i;
    for (; at > 0 && bundles->items[at - 1].level > bundle.level; at--) bundles->items[at] = bundles->items[at - 1];
    bundles->items[at] = bundle;
  }
}
