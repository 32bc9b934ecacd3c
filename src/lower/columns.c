#include "lower/columns.h"

#include "lower/sizes.h"

// Whether the term is a load that varies within the task's reductions.
static bool is_reduced_load(const eg_task *task, const eg_term *term) {
  for (int d = 0; term->instruction.kind == EG_I_LOAD && d < task->modes.count; d++) {
    if (task->reduced >> d & 1 && task->forms[term->form + EG_FORM_ADDRESS].step[d] != EG_SYM_ZERO) return true;
  }
  return false;
}

int eg_contiguous_row_mode(const eg_syms *syms, const eg_task *task) {
  int found = -1;
  for (const eg_term *term = task->terms; term < task->terms + task->term_count; term++) {
    if (!is_reduced_load(task, term)) continue;
    for (int d = 0; d < task->modes.count; d++) {
      if (eg_sym_example(syms, task->forms[term->form + EG_FORM_ADDRESS].step[d]) != 1) continue;
      if (task->reduced >> d & 1) return -1;
      found = d;
    }
  }
  return found;
}

static bool loads(const eg_task *task, const eg_buffer *buffer) {
  for (int i = 0; i < task->term_count; i++) {
    if (task->terms[i].instruction.kind == EG_I_LOAD && task->terms[i].buffer == buffer) return true;
  }
  return false;
}

bool eg_reads_along_with(const eg_job *job, const eg_task *task, const eg_task *reducing) {
  // With batch_invariant, neighbouring threads take neighbouring terms of a sum, and their stores would lie apart.
  if (job->options->batch_invariant || task->reduced || task->multiplies || eg_task_puts(task)) return false;
  if (eg_contiguous_row_mode(job->syms, reducing) < 0) return false;
  for (const eg_term *term = reducing->terms; term < reducing->terms + reducing->term_count; term++) {
    if (is_reduced_load(reducing, term) && loads(task, term->buffer)) return true;
  }
  return false;
}

// The place of each of the task's modes among the leader's, if both loads then visit the same elements in turn.
static bool match_modes(eg_syms *syms, const eg_task *task, const eg_form *load, const eg_task *leader,
                        const eg_form *leaders_load, double *places) {
  if (task->modes.count != leader->modes.count || load->offset != leaders_load->offset) return false;
  unsigned matched = 0;
  for (int d = 0; d < task->modes.count; d++) {
    int e = 0;
    while (e < leader->modes.count && (matched >> e & 1 || load->step[d] != leaders_load->step[e] ||
                                       !eg_same(syms, task->modes.size[d], leader->modes.size[e]))) {
      e++;
    }
    if (e == leader->modes.count || load->step[d] == EG_SYM_ZERO) return false;
    if (task->reduced && (task->reduced >> d & 1) != (leader->reduced >> e & 1)) return false;
    matched |= 1u << e;
    places[d] = e;
  }
  return true;
}

bool eg_shares_a_load(const eg_job *job, const eg_task *task, const eg_task *leader, double *places) {
  if (eg_task_puts(task) || eg_task_puts(leader)) return false;
  if (leader->reduced && (job->options->batch_invariant || eg_contiguous_row_mode(job->syms, leader) < 0)) return false;
  for (const eg_term *ours = task->terms; ours < task->terms + task->term_count; ours++) {
    if (ours->instruction.kind != EG_I_LOAD) continue;
    for (const eg_term *theirs = leader->terms; theirs < leader->terms + leader->term_count; theirs++) {
      if (theirs->instruction.kind != EG_I_LOAD || theirs->buffer != ours->buffer) continue;
      if (match_modes(job->syms, task, &task->forms[ours->form + EG_FORM_ADDRESS], leader,
                      &leader->forms[theirs->form + EG_FORM_ADDRESS], places)) {
        return true;
      }
    }
  }
  return false;
}

// A task for a part of a concatenation, such as half of a gate, does not, and cannot have partial results.
static bool fills_its_buffer(eg_syms *syms, const eg_task *task) {
  const eg_sym results = eg_modes_points(syms, &task->modes, eg_mode_range(0, task->modes.count) & ~task->reduced);
  return eg_same(syms, results, eg_shape_elements(syms, &task->buffer->node->shape));
}

// A block of threads takes some 64 columns, so with whole ones the elementwise work too would have only a few blocks.
int eg_piece_of_column(const eg_job *job, const eg_task *task) {
  enum { PIECE = 1024 };
  if (!task->spare || task->buffer->partials || !fills_its_buffer(job->syms, task)) return 0;
  if (eg_sym_example(job->syms, eg_modes_points(job->syms, &task->modes, task->reduced)) <= PIECE) return 0;
  for (int i = 0; i < job->task_count; i++) {
    if (eg_reads_along_with(job, job->tasks[i], task)) return PIECE;
  }
  return 0;
}
