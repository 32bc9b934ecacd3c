#include "lower/task.h"

#include <string.h>

eg_task *eg_task_copy(eg_scope *scope, const eg_task *task) {
  eg_task *copy = EG_NEW(scope, eg_task, 1);
  *copy = *task;
  copy->forms = EG_NEW(scope, eg_form, task->form_count);
  memcpy(copy->forms, task->forms, (size_t)task->form_count * sizeof *task->forms);
  return copy;
}

// Mode d becomes what mode from[d] was.
static void renumber(eg_task *task, const int *from, int count) {
  const eg_task old = *task;
  task->modes = (eg_modes){count};
  task->reduced = task->spare = 0;
  for (int d = 0; d < count; d++) {
    task->modes.size[d] = old.modes.size[from[d]];
    task->reduced |= (old.reduced >> from[d] & 1) << d;
    task->spare |= (old.spare >> from[d] & 1) << d;
  }
  for (int i = 0; i < task->form_count; i++) {
    eg_form form = {task->forms[i].offset};
    for (int d = 0; d < count; d++) form.step[d] = task->forms[i].step[from[d]];
    task->forms[i] = form;
  }
}

bool eg_task_split(eg_syms *syms, eg_task *task, eg_split split) {
  if (task->modes.count == EG_MAX_MODES) return false;
  int from[EG_MAX_MODES];
  for (int d = 0; d < EG_MAX_MODES; d++) from[d] = d - (d > split.mode);
  renumber(task, from, task->modes.count + 1);
  task->modes.size[split.mode] = split.outer;
  task->modes.size[split.mode + 1] = split.inner;
  for (int i = 0; i < task->form_count; i++) {
    eg_sym *step = &task->forms[i].step[split.mode];
    *step = eg_sym_mul(syms, *step, split.inner);
  }
  return true;
}

static void advance(eg_syms *syms, eg_task *task, int mode, eg_sym steps) {
  for (int i = 0; i < task->form_count; i++) {
    eg_form *form = &task->forms[i];
    form->offset = eg_sym_add(syms, form->offset, eg_sym_mul(syms, form->step[mode], steps));
  }
}

void eg_task_narrow(eg_syms *syms, eg_task *task, int mode, int64_t start, int64_t size) {
  advance(syms, task, mode, eg_sym_constant(syms, start));
  task->modes.size[mode] = eg_sym_constant(syms, size);
  if (size > 1) return;
  int from[EG_MAX_MODES];
  for (int d = 0; d < EG_MAX_MODES; d++) from[d] = d + (d >= mode);
  renumber(task, from, task->modes.count - 1);
}

void eg_task_reverse(eg_syms *syms, eg_task *task, int mode) {
  advance(syms, task, mode, eg_sym_sub(syms, task->modes.size[mode], EG_SYM_ONE));
  for (int i = 0; i < task->form_count; i++) {
    task->forms[i].step[mode] = eg_sym_times(syms, task->forms[i].step[mode], -1);
  }
}

void eg_task_sort(eg_task *task, const double *keys) {
  int from[EG_MAX_MODES] = {0};
  for (int d = 0; d < task->modes.count; d++) {
    int at = d;
    for (; at > 0 && keys[from[at - 1]] > keys[d]; at--) from[at] = from[at - 1];
    from[at] = d;
  }
  renumber(task, from, task->modes.count);
}
