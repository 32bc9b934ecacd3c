// A task is a rectangle of a product that one thread takes through the whole of K, so threads never wait for each
// other.
//
// The blocks of K have one fixed length, and b alone decides in which order a block's terms are added. So a sum depends
// neither on how the result is cut into tasks nor on the loop nest that takes it.
#ifndef EG_CPU_TASK_H
#define EG_CPU_TASK_H

#include "cpu/groups.h"
#include "cpu/interpreter.h"
#include "cpu/kernel.h"
#include "cpu/pack.h"

// The segments of a summed product follow one another, and each starts a new block.
typedef struct eg_cpu_segment {
  eg_cpu_source a, b;
  void (*multiply)(const eg_cpu_microtile *tile);
} eg_cpu_segment;

// What all the tasks of one call share.
typedef struct eg_cpu_product {
  const eg_cpu_kernel *kernel;
  eg_cpu_call call;
  eg_cpu_scratch scratch;
  eg_cpu_segment segments[EG_MOST_SEGMENTS];
  int segment_count;
  int64_t batches, rows, cols;
  bool streams_a, streams_b;  // in every task; and in those of one strip, unless a does
  eg_grouping grouping;
  eg_cpu_groups groups;
  int64_t task_batches, task_rows, task_cols, tasks_down, tasks_across;
} eg_cpu_product;

typedef struct eg_cpu_task {
  const eg_cpu_product *product;
  eg_cpu_rectangle area;
  int64_t k_start, k_end;  // in the first segment; the others are taken whole
  eg_word *registers, *packed_a, *packed_b, *sums;
  eg_cpu_accumulators layout;  // of the sums
} eg_cpu_task;

// The words from one row of sums to the next, if a row has this many.
static inline int64_t eg_cpu_padded(int64_t count, const eg_cpu_isa *isa) {
  return ((count + isa->kernel_cols - 1) & -isa->kernel_cols) + EG_CPU_PADDING;
}

static inline int64_t eg_cpu_segment_end(const eg_cpu_task *task, int segment) {
  return segment ? task->product->segments[segment].a.k : task->k_end;
}

// Moves a microtile on to the next band of the `left` rows, or returns false if there are none. The last two bands are
// of even height, since the loops are slow on very few rows.
static inline bool eg_cpu_next_band(eg_cpu_microtile *tile, int *left, int tallest) {
  tile->a += (int64_t)tile->rows * EG_CPU_A_STRIDE;
  tile->c += tile->rows * tile->c_stride;
  tile->rows = *left <= tallest ? *left : *left < 2 * tallest ? *left / 2 : tallest;
  *left -= tile->rows;
  return tile->rows > 0;
}

// For a microtile of any height, which it uses up.
static inline void eg_cpu_multiply_panel(const eg_cpu_segment *segment, eg_cpu_microtile *tile) {
  int left = tile->rows;
  for (tile->rows = 0; eg_cpu_next_band(tile, &left, segment->a.call->isa->kernel_rows);) segment->multiply(tile);
}

// Takes a strip of the task's area, whose sums are complete, through the epilogue.
void eg_cpu_finish_strip(const eg_cpu_task *task, const eg_cpu_rectangle *strip, eg_word *sums);

// The ways to do a task.
void eg_cpu_multiply_stack(const eg_cpu_task *task);
void eg_cpu_multiply_blocks(const eg_cpu_task *task);
void eg_cpu_stream_b(const eg_cpu_task *task);
void eg_cpu_stream_a(const eg_cpu_task *task);

#endif
