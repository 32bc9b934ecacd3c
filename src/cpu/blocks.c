// The loop nest that packs both operands. For each block of K a task packs its columns of b, which then stay in L2, and
// multiplies them by its rows of a, which stay in L1 a few at a time. During the last block, each strip of rows goes
// through the epilogue as soon as it is complete.
#include "cpu/task.h"

typedef struct block {
  const eg_cpu_task *task;
  const eg_cpu_source *a, *b;
  void (*multiply)(const eg_cpu_microtile *tile);
  int64_t k, k_end;  // where the block starts, and where its segment ends
  int k_count, depth;
  bool is_first, is_last;  // of the task
  int64_t panel_stride;
} block;

// A transposed a is packed a strip at a time, so that its cache lines are used whole.
static int band_rows(const eg_cpu_source *a) { return a->along_outer ? EG_CPU_STRIP_ROWS : a->call->isa->kernel_rows; }

// The rows that are packed after these: the next of the task, or else its first in the next block of K.
static eg_cpu_slab next_band(const block *x, eg_cpu_slab band) {
  const eg_cpu_rectangle *area = &x->task->area;
  int64_t end = area->row + area->rows;
  band.first += band.count;
  if (band.first == end) {
    band.first = area->row;
    band.k += band.k_count;
    band.k_count = (int)eg_least(band.k_count, x->k_end - band.k);
  }
  band.count = (int)eg_least(band_rows(x->a), end - band.first);
  return band;
}

static void multiply_band(const block *x, const eg_cpu_slab *band, eg_word *sums) {
  const eg_cpu_task *t = x->task;
  const eg_cpu_isa *isa = t->product->call.isa;
  eg_cpu_pack_a(x->a, band, t->packed_a);
  eg_cpu_slab next = next_band(x, *band);
  int64_t calls =
      eg_blocks(band->count, isa->kernel_rows) * eg_blocks(t->area.cols, isa->kernel_cols) * x->b->operand->parts;
  eg_cpu_prefetcher prefetcher = eg_cpu_start_prefetching(x->a, &next, calls);
  for (int64_t i = 0; i < band->count; i += isa->kernel_rows) {
    eg_cpu_microtile tile = {.a = t->packed_a + i * EG_CPU_A_STRIDE,
                             .b = t->packed_b,
                             .c = sums + i * t->layout.row_stride,
                             .c_stride = t->layout.row_stride,
                             .rows = (int)eg_least(isa->kernel_rows, band->count - i),
                             .depth = x->depth,
                             .accumulate = !x->is_first};
    for (int part = 0; part < x->b->operand->parts; part++) {
      for (int64_t j = 0; j < t->area.cols;
           j += isa->kernel_cols, tile.b += x->panel_stride, tile.c += isa->kernel_cols) {
        eg_cpu_prefetch_share(&prefetcher);
        tile.cols = (int)eg_least(isa->kernel_cols, t->area.cols - j);
        x->multiply(&tile);
      }
    }
  }
}

static void multiply_strip(const block *x, const eg_cpu_rectangle *strip, int part, eg_word *sums) {
  int64_t rows = band_rows(x->a);
  for (int64_t i = 0; i < strip->rows; i += rows) {
    eg_cpu_slab band = {.batch = strip->batch,
                        .part = part,
                        .first = strip->row + i,
                        .k = x->k,
                        .count = (int)eg_least(rows, strip->rows - i),
                        .k_count = x->k_count};
    multiply_band(x, &band, sums + i * x->task->layout.row_stride);
  }
}

static void multiply_block(const block *x) {
  const eg_cpu_task *t = x->task;
  int64_t part_words = t->layout.b_part_stride / t->product->call.isa->kernel_cols * x->panel_stride;
  eg_cpu_slab cols = {
      .batch = t->area.batch, .first = t->area.col, .k = x->k, .count = (int)t->area.cols, .k_count = x->k_count};
  for (; cols.part < x->b->operand->parts; cols.part++)
    eg_cpu_pack_b(x->b, &cols, t->packed_b + cols.part * part_words, x->panel_stride);
  for (int64_t i = 0; i < t->area.rows; i += EG_CPU_STRIP_ROWS) {
    eg_cpu_rectangle strip = t->area;
    strip.row += i;
    strip.rows = eg_least(EG_CPU_STRIP_ROWS, t->area.rows - i);
    eg_word *sums = t->sums + (x->is_first && x->is_last ? 0 : i * t->layout.row_stride);
    for (int part = 0; part < x->a->operand->parts; part++)
      multiply_strip(x, &strip, part, sums + part * t->layout.a_part_stride);
    if (x->is_last) eg_cpu_finish_strip(t, &strip, sums);
  }
}

// K = 0 takes one empty block, which leaves zeros.
void eg_cpu_multiply_blocks(const eg_cpu_task *task) {
  const eg_cpu_product *p = task->product;
  block x = {.task = task, .is_first = true};
  for (int segment = 0; segment < p->segment_count; segment++) {
    x.a = &p->segments[segment].a;
    x.b = &p->segments[segment].b;
    x.multiply = p->segments[segment].multiply;
    x.k = task->k_start;
    x.k_end = eg_cpu_segment_end(task, segment);
    do {
      x.k_count = (int)eg_least((int64_t)EG_CPU_DEPTH * x.a->per_word, x.k_end - x.k);
      x.depth = (int)eg_blocks(x.k_count, x.a->per_word);
      x.panel_stride = x.depth * p->call.isa->kernel_cols + EG_CPU_PADDING;
      x.is_last = segment + 1 == p->segment_count && x.k + x.k_count == x.k_end;
      multiply_block(&x);
      x.is_first = false;
      x.k += x.k_count;
    } while (x.k < x.k_end);
  }
}
