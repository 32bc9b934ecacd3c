// The loop nest for batches of small products, where the time would go into starting tasks and epilogues. A task takes
// several batches whole, and stacks their sums, so that they go through the epilogue as the rows of one tile.
#include "cpu/task.h"

void eg_cpu_multiply_stack(const eg_cpu_task *task) {
  const eg_cpu_product *p = task->product;
  const eg_cpu_segment *segment = p->segments;
  const int kernel_cols = p->call.isa->kernel_cols, depth = (int)eg_blocks(task->k_end, segment->a.per_word);
  const int64_t panel_stride = (int64_t)depth * kernel_cols + EG_CPU_PADDING;
  const int64_t batches = eg_least(p->task_batches, p->batches - task->area.batch);
  eg_cpu_slab rows = {.batch = task->area.batch, .count = (int)p->rows, .k_count = (int)task->k_end};
  eg_cpu_slab cols = {.batch = task->area.batch, .count = (int)p->cols, .k_count = (int)task->k_end};
  eg_cpu_microtile tile = {.c_stride = task->layout.row_stride, .depth = depth};
  for (int64_t i = 0; i < batches; i++, rows.batch++, cols.batch++) {
    eg_cpu_pack_a(&segment->a, &rows, task->packed_a);
    eg_cpu_pack_b(&segment->b, &cols, task->packed_b, panel_stride);
    tile.b = task->packed_b;
    for (int col = 0; col < cols.count; col += kernel_cols, tile.b += panel_stride) {
      tile.a = task->packed_a;
      tile.c = task->sums + i * rows.count * tile.c_stride + col;
      tile.rows = rows.count;
      tile.cols = (int)eg_least(kernel_cols, cols.count - col);
      eg_cpu_multiply_panel(segment, &tile);
    }
  }
  eg_cpu_rectangle stack = task->area;
  stack.rows *= batches;
  eg_cpu_finish_strip(task, &stack, task->sums);
}
