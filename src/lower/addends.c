// Finds the sums that a product's stage takes as it loads, such as a norm's partial sums from the product before.
#include "lower/strides.h"
#include "lower/task.h"

// A mean's second sum, for large values, is of a product with a scalar.
static const eg_node *without_factor(const eg_job *job, const eg_node *node, eg_sym *factor) {
  const bool has_factor = node->kind == EG_N_APPLY && node->op == EG_OP_MULTIPLY &&
                          node->args[1]->kind == EG_N_SCALAR && !eg_job_buffer(job, node);
  *factor = has_factor ? node->args[1]->bits : eg_sym_constant(job->syms, EG_NO_FACTOR);
  return has_factor ? node->args[0] : node;
}

// The count of an input's axis is seldom a constant, so the example's decides. A general plan expects nothing of it.
static bool expect_count(eg_syms *syms, eg_addends *addends) {
  enum { ROUND = EG_SHARES * EG_ADDEND_RUN, LIMIT = 1 << 30 };
  const int64_t count = eg_sym_example(syms, addends->count);
  const int too_few = eg_sym_is_constant(syms, addends->count) ? EG_MOST_UNROLLED : 0;
  if (count <= too_few || count > EG_MOST_ADDENDS) return false;
  addends->expected = (int)(count + ROUND - 1) / ROUND * ROUND;
  return eg_sym_assume(syms, eg_sym_less(syms, addends->count, eg_sym_constant(syms, LIMIT)),
                       "a short sum of an input has fewer than 2^30 addends");
}

const eg_node *eg_find_addends(const eg_job *job, const eg_task *task, const eg_node *sum, eg_addends *addends) {
  const eg_node_decision *decision = &job->decisions[sum->id];
  if (sum->reduction != EG_R_SUM || eg_node_type(sum) != EG_F32) return NULL;
  if (!job->decisions[task->root->id].multiplies || decision->from_accum || decision->varies_along_cols) return NULL;
  eg_addends found = {0};
  const eg_node *operand = without_factor(job, sum->args[0], &found.factor);
  found.count = eg_shape_count(job->syms, &operand->shape, sum->axes);
  for (int axis = 0; axis < operand->shape.rank; axis++) {
    if (!(sum->axes >> axis & 1) || operand->shape.size[axis] != found.count) continue;
    const eg_buffer *buffer = eg_find_stride(job, operand, axis, &found.stride);
    if (!buffer || buffer->type != EG_F32 || !expect_count(job->syms, &found)) return NULL;
    *addends = found;
    return operand;
  }
  return NULL;
}

bool eg_reject_stray_addends(eg_job *job, const eg_task *task) {
  const int last = job->graph->accum_shape.rank - 1;
  unsigned cols = 0;
  bool rejected = false;
  for (int i = 0; i < task->term_count; i++) {
    const eg_term *term = &task->terms[i];
    if (term->instruction.kind == EG_I_ACCUM) cols |= eg_forms_modes(&task->forms[term->form + last], 1);
  }
  for (int i = 0; i < task->term_count; i++) {
    const eg_term *term = &task->terms[i];
    if (!term->addends.expected || !(eg_forms_modes(&task->forms[term->form], 1) & cols)) continue;
    job->decisions[term->node->id].varies_along_cols = rejected = true;
  }
  return rejected;
}
