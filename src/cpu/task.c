#include "cpu/task.h"

#include "cpu/overflow.h"
#include "cpu/scaling.h"

static void finish_scaling(const eg_cpu_task *t, const eg_cpu_rectangle *strip, eg_word *sums) {
  if (t->k_start == t->k_end) return;  // there may then be no tables
  const eg_cpu_source *a = &t->product->segments[0].a, *b = &t->product->segments[0].b;
  eg_cpu_slab rows = {.batch = strip->batch, .first = strip->row, .k = t->k_start, .count = (int)strip->rows};
  eg_cpu_slab cols = {.batch = strip->batch, .first = strip->col, .k = t->k_start, .count = (int)strip->cols};
  for (rows.part = 0; rows.part < a->operand->parts; rows.part++) {
    for (cols.part = 0; cols.part < b->operand->parts; cols.part++) {
      eg_word *own = sums + rows.part * t->layout.a_part_stride + cols.part * t->layout.b_part_stride;
      if (b->scales_sums) eg_cpu_scale_sums(b, &cols, own, rows.count, t->layout.row_stride);
      eg_cpu_mend_overflows(a, b, rows, cols, t->k_end, own, t->layout.row_stride);
    }
  }
}

void eg_cpu_finish_strip(const eg_cpu_task *task, const eg_cpu_rectangle *strip, eg_word *sums) {
  const eg_cpu_product *p = task->product;
  if (p->segments[0].a.operand->scaling || p->segments[0].b.operand->scaling) finish_scaling(task, strip, sums);
  eg_cpu_accumulators accumulators = task->layout;
  accumulators.first = sums;
  eg_cpu_interpret(&p->call, &p->kernel->script, strip, accumulators, task->registers);
}
