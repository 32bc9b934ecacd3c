// A stage with a product. A task is a rectangle of the result that one thread takes through the whole of K, so threads
// never wait for each other. For each block of K it packs its columns of b, which then stay in L2, and multiplies them
// by its rows of a, which stay in L1 a few at a time. During the last block, each strip of rows goes through the
// epilogue as soon as it is complete.
//
// The blocks of K have one fixed length, so the order of a sum does not depend on how the result is cut into tasks.
//
// Groups only decide which rows and which range of K a task gets: no task crosses the end of a group.
// The segments of a summed product follow one another, and each starts a new block.
#include <unistd.h>

#include "cpu/groups.h"
#include "cpu/interpreter.h"
#include "cpu/kernel.h"
#include "cpu/overflow.h"
#include "cpu/pack.h"
#include "cpu/pool.h"

enum {
  MOST_TASK_ROWS = 11 * EG_CPU_STRIP_ROWS,
  PARTIAL_COLS = 128,           // the width of an EG_PER_TILE block
  PADDING = EG_CPU_MOST_LANES,  // keeps rows and panels from competing for the same cache sets
  PACKING_COST = 24,            // of one element, in multiply-adds
  WORK_PER_THREAD = 1 << 21,
  FEW_COLS = 4,
};

// A summed product has one of these for each segment, which differ in a, b and k.
typedef struct product {
  const eg_cpu_kernel *kernel;
  eg_cpu_call call;
  eg_cpu_scratch scratch;
  eg_cpu_source a, b;
  int64_t batches, rows, cols, k;
  bool is_first, is_last;  // of the segments
  bool has_few_columns;
  eg_grouping grouping;
  eg_cpu_groups groups;
  int64_t task_rows, task_cols, tasks_down, tasks_across;
} product;

// What one thread is working on.
typedef struct task {
  const product *product;
  eg_cpu_rectangle area;
  int64_t k_start, k_end;
  int64_t k;  // where the current block starts
  int k_count, depth;
  bool single_block;  // so the accumulators need hold only one strip
  int64_t panels_per_part, panel_stride;
  eg_word *registers, *packed_a, *packed_b, *sums;
  eg_cpu_accumulators layout;  // of the sums
} task;

// ---- Planning ----

void eg_cpu_choose_tile(eg_syms *syms, eg_stage *stage, const eg_cpu_isa *isa) {
  eg_block block = eg_cpu_block(stage, EG_ACROSS_COLS);
  int widest = EG_CPU_WIDEST_TILE / stage->product->b.parts;
  stage->tile_rows = EG_CPU_STRIP_ROWS;
  if (block.span == EG_POINT) {
    stage->tile_cols = isa->kernel_cols;
  } else if (block.length == EG_PER_TILE) {
    stage->tile_cols = (int)eg_least(PARTIAL_COLS, widest);
  } else if (block.length == EG_WHOLE) {
    stage->tile_cols = (int)eg_greatest(eg_sym_example(syms, stage->cols), 1);
  } else {
    stage->tile_cols = block.length;
    while (stage->tile_cols % isa->kernel_cols && stage->tile_cols + block.length <= widest)
      stage->tile_cols += block.length;
  }
}

// As many columns as leave half of L2 free when packed.
static int columns_for_cache(void) {
  int64_t bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  int64_t cols = bytes > 0 ? bytes / 2 / (EG_CPU_DEPTH * (int64_t)sizeof(eg_word)) : EG_CPU_WIDEST_TILE;
  return (int)eg_least(eg_greatest(cols, EG_CPU_WIDEST_TILE / 4), EG_CPU_WIDEST_TILE);
}

static eg_sym plus(eg_syms *syms, eg_sym x, int64_t y) { return eg_sym_add(syms, x, eg_sym_constant(syms, y)); }
static eg_sym at_most(eg_syms *syms, eg_sym x, int64_t y) { return eg_sym_min(syms, x, eg_sym_constant(syms, y)); }

static void size_buffers(eg_syms *syms, eg_cpu_kernel *kernel) {
  const eg_stage *stage = kernel->script.stage;
  const eg_product *p = stage->product;
  int kernel_cols = kernel->isa->kernel_cols;
  eg_sym panels =
      eg_sym_times(syms, eg_sym_blocks(syms, at_most(syms, stage->cols, kernel->most_cols), kernel_cols), p->b.parts);
  eg_sym panel_words = plus(syms, eg_sym_times(syms, at_most(syms, p->k, EG_CPU_DEPTH), kernel_cols), PADDING);
  eg_sym strip_rows = at_most(syms, stage->rows, EG_CPU_STRIP_ROWS);
  eg_sym several_blocks = p->segments ? EG_SYM_ONE : eg_sym_less(syms, eg_sym_constant(syms, EG_CPU_DEPTH), p->k);
  eg_sym sum_rows = eg_sym_select(syms, several_blocks, at_most(syms, stage->rows, kernel->most_rows), strip_rows);
  eg_sym sum_words = eg_sym_mul(syms, eg_sym_times(syms, sum_rows, p->a.parts),
                                plus(syms, eg_sym_times(syms, panels, kernel_cols), PADDING));
  kernel->a_words = eg_sym_times(syms, strip_rows, EG_CPU_A_STRIDE);
  kernel->b_words = eg_sym_round_up(syms, eg_sym_mul(syms, panels, panel_words), PADDING);
  kernel->buffer_words =
      eg_sym_add(syms, eg_sym_add(syms, kernel->a_words, kernel->b_words), eg_sym_round_up(syms, sum_words, PADDING));
}

// Packing b costs about as much as a few more rows, and the epilogue as a longer K. Each group has one of the two anew.
static eg_sym count_threads(eg_syms *syms, const eg_stage *stage) {
  const eg_product *p = stage->product;
  bool splits_m = p->offsets.grouping == EG_GROUPS_SPLIT_M, splits_k = p->offsets.grouping == EG_GROUPS_SPLIT_K;
  eg_sym packings = splits_m ? p->offsets.count : EG_SYM_ONE, epilogues = splits_k ? p->offsets.count : EG_SYM_ONE;
  const eg_sym work[] = {splits_k ? EG_SYM_ONE : stage->batches,
                         eg_sym_add(syms, stage->rows, eg_sym_times(syms, packings, PACKING_COST)), stage->cols,
                         eg_sym_add(syms, p->k, eg_sym_times(syms, epilogues, PACKING_COST)),
                         eg_sym_constant(syms, (int64_t)p->a.parts * p->b.parts)};
  return eg_cpu_threads_for(syms, work, EG_COUNT(work), WORK_PER_THREAD);
}

void eg_cpu_prepare_product(eg_syms *syms, eg_workspace *workspace, eg_cpu_kernel *kernel) {
  const eg_stage *stage = kernel->script.stage;
  const eg_product *p = stage->product;
  kernel->most_rows = (int)eg_greatest(MOST_TASK_ROWS / p->a.parts / stage->tile_rows, 1) * stage->tile_rows;
  kernel->most_cols = (int)eg_greatest(columns_for_cache() / p->b.parts / stage->tile_cols, 1) * stage->tile_cols;
  size_buffers(syms, kernel);
  kernel->threads = count_threads(syms, stage);
  if (p->offsets.grouping != EG_NO_GROUPS)
    kernel->group_list = eg_workspace_take(workspace, eg_cpu_group_list_bytes(syms, &p->offsets));
}

// ---- Running ----

static bool has_few_columns(const product *p) {
  return p->cols <= FEW_COLS && p->a.bits >= 16 && !p->a.along_outer && p->a.operand->parts * p->b.operand->parts == 1;
}

static int64_t cut_rows(const product *p, int64_t task_rows) {
  return p->grouping == EG_GROUPS_SPLIT_M ? eg_cpu_cut_groups(&p->groups, task_rows) : eg_blocks(p->rows, task_rows);
}

// Large tasks pack the least, and small ones share out most evenly: this finds the shape that should finish first.
static void shape_tasks(product *p, int threads) {
  const eg_stage *stage = p->kernel->script.stage;
  int64_t tallest = p->grouping == EG_GROUPS_SPLIT_M ? p->groups.longest : p->rows;
  int64_t most_rows = eg_least(p->kernel->most_rows, tallest), most_cols = eg_least(p->kernel->most_cols, p->cols);
  // With so few rows the time goes into reading b, which is quickest along a few whole columns at a time.
  if (tallest <= p->call.isa->kernel_rows && !p->b.along_outer) most_cols = 1;
  if (p->has_few_columns) most_rows = 1;
  double best = INFINITY;
  for (int64_t rows = stage->tile_rows; rows < most_rows + stage->tile_rows; rows += stage->tile_rows) {
    int64_t down = cut_rows(p, rows), height = eg_least(rows, tallest);
    for (int64_t cols = stage->tile_cols; cols < most_cols + stage->tile_cols; cols += stage->tile_cols) {
      int64_t across = eg_blocks(p->cols, cols), width = eg_least(cols, p->cols);
      double time = (double)eg_blocks(p->batches * down * across, threads) *
                    (double)(height * width + PACKING_COST * (height + width));
      if (time >= best) continue;
      best = time;
      p->task_rows = rows;
      p->task_cols = cols;
      p->tasks_across = across;
    }
  }
  p->tasks_down = cut_rows(p, p->task_rows);
}

static bool is_first_block(const task *t) { return t->k == t->k_start && t->product->is_first; }

// A transposed a is packed a strip at a time, so that its cache lines are used whole.
static int band_rows(const eg_cpu_source *a) { return a->along_outer ? EG_CPU_STRIP_ROWS : a->call->isa->kernel_rows; }

// The rows that are packed after these: the next of the task, or else its first in the next block of K.
static eg_cpu_slab next_band(const task *t, eg_cpu_slab band) {
  int64_t end = t->area.row + t->area.rows;
  band.first += band.count;
  if (band.first == end) {
    band.first = t->area.row;
    band.k += band.k_count;
    band.k_count = (int)eg_least(band.k_count, t->k_end - band.k);
  }
  band.count = (int)eg_least(band_rows(&t->product->a), end - band.first);
  return band;
}

static void multiply_band(const task *t, const eg_cpu_slab *band, eg_word *sums) {
  const product *p = t->product;
  const eg_cpu_isa *isa = p->call.isa;
  eg_cpu_pack_a(&p->a, band, t->packed_a);
  eg_cpu_slab next = next_band(t, *band);
  int call = 0, calls = (int)(eg_blocks(band->count, isa->kernel_rows) * t->panels_per_part * p->b.operand->parts);
  for (int64_t i = 0; i < band->count; i += isa->kernel_rows) {
    eg_cpu_microtile tile = {.a = t->packed_a + i * EG_CPU_A_STRIDE,
                             .b = t->packed_b,
                             .c = sums + i * t->layout.row_stride,
                             .c_stride = t->layout.row_stride,
                             .rows = (int)eg_least(isa->kernel_rows, band->count - i),
                             .depth = t->depth,
                             .accumulate = !is_first_block(t)};
    for (int part = 0; part < p->b.operand->parts; part++) {
      for (int64_t j = 0; j < t->area.cols;
           j += isa->kernel_cols, tile.b += t->panel_stride, tile.c += isa->kernel_cols) {
        eg_cpu_prefetch_slab(&p->a, &next, call++, calls);
        tile.cols = (int)eg_least(isa->kernel_cols, t->area.cols - j);
        isa->multiply[p->kernel->packing](&tile);
      }
    }
  }
}

static void multiply_strip(const task *t, const eg_cpu_rectangle *strip, int part, eg_word *sums) {
  int64_t rows = band_rows(&t->product->a);
  for (int64_t i = 0; i < strip->rows; i += rows) {
    eg_cpu_slab band = {.batch = strip->batch,
                        .part = part,
                        .first = strip->row + i,
                        .k = t->k,
                        .count = (int)eg_least(rows, strip->rows - i),
                        .k_count = t->k_count};
    multiply_band(t, &band, sums + i * t->layout.row_stride);
  }
}

static eg_cpu_slab block_of_b(const task *t, int part) {
  return (eg_cpu_slab){.batch = t->area.batch,
                       .part = part,
                       .first = t->area.col,
                       .k = t->k,
                       .count = (int)t->area.cols,
                       .k_count = t->k_count};
}

static void mend_overflows(const task *t, const eg_cpu_rectangle *strip, eg_word *sums) {
  const product *p = t->product;
  for (int a_part = 0; a_part < p->a.operand->parts; a_part++) {
    for (int b_part = 0; b_part < p->b.operand->parts; b_part++) {
      eg_cpu_slab rows = {.batch = strip->batch,
                          .part = a_part,
                          .first = strip->row,
                          .k = t->k_start,
                          .count = (int)strip->rows},
                  cols = {.batch = strip->batch,
                          .part = b_part,
                          .first = strip->col,
                          .k = t->k_start,
                          .count = (int)strip->cols};
      eg_cpu_mend_overflows(&p->a, &p->b, rows, cols, t->k_end,
                            sums + a_part * t->layout.a_part_stride + b_part * t->layout.b_part_stride,
                            t->layout.row_stride);
    }
  }
}

static void finish_strip(const task *t, const eg_cpu_rectangle *strip, eg_word *sums) {
  if (t->k + t->k_count < t->k_end || !t->product->is_last) return;
  if (t->product->a.operand->scaling || t->product->b.operand->scaling) mend_overflows(t, strip, sums);
  eg_cpu_accumulators accumulators = t->layout;
  accumulators.first = sums;
  eg_cpu_interpret(&t->product->call, &t->product->kernel->script, strip, accumulators, t->registers);
}

static void multiply_block(const task *t) {
  const product *p = t->product;
  for (int part = 0; part < p->b.operand->parts; part++) {
    eg_cpu_slab slab = block_of_b(t, part);
    eg_cpu_pack_b(&p->b, &slab, t->packed_b + part * t->panels_per_part * t->panel_stride, t->panel_stride);
  }
  for (int64_t i = 0; i < t->area.rows; i += EG_CPU_STRIP_ROWS) {
    eg_cpu_rectangle strip = t->area;
    strip.row += i;
    strip.rows = eg_least(EG_CPU_STRIP_ROWS, t->area.rows - i);
    eg_word *sums = t->sums + (t->single_block ? 0 : i * t->layout.row_stride);
    for (int part = 0; part < p->a.operand->parts; part++)
      multiply_strip(t, &strip, part, sums + part * t->layout.a_part_stride);
    finish_strip(t, &strip, sums);
  }
}

// The same for a few rows, without packing b. Returns false, having changed no sum, if b cannot be read that way.
static bool multiply_block_unpacked(const task *t) {
  const product *p = t->product;
  if (t->area.rows > p->call.isa->kernel_rows) return false;
  for (int a_part = 0; a_part < p->a.operand->parts; a_part++) {
    for (int b_part = 0; b_part < p->b.operand->parts; b_part++) {
      eg_cpu_slab rows = {.batch = t->area.batch,
                          .part = a_part,
                          .first = t->area.row,
                          .k = t->k,
                          .count = (int)t->area.rows,
                          .k_count = t->k_count},
                  cols = block_of_b(t, b_part);
      eg_cpu_unpacked how;
      const eg_word *b = eg_cpu_find_unpacked(&p->b, &cols, &how);
      if (!b) return false;
      how.buffer = t->packed_b;
      if (b_part == 0) eg_cpu_pack_a(&p->a, &rows, t->packed_a);
      eg_word *sums = t->sums + a_part * t->layout.a_part_stride + b_part * t->layout.b_part_stride;
      eg_cpu_microtile tile = {.a = t->packed_a,
                               .b = b,
                               .c = sums,
                               .c_stride = t->layout.row_stride,
                               .rows = rows.count,
                               .cols = cols.count,
                               .depth = t->depth,
                               .accumulate = !is_first_block(t)};
      p->call.isa->multiply_unpacked(&tile, &how);
    }
  }
  finish_strip(t, &t->area, t->sums);
  return true;
}

// Likewise for a few columns and one strip, with the operands' roles exchanged. That gives the sums transposed.
static bool multiply_block_swapped(const task *t) {
  const product *p = t->product;
  if (!p->has_few_columns) return false;
  eg_cpu_slab rows = {.batch = t->area.batch,
                      .part = 0,
                      .first = t->area.row,
                      .k = t->k,
                      .count = (int)t->area.rows,
                      .k_count = t->k_count},
              cols = block_of_b(t, 0);
  eg_cpu_unpacked how;
  const eg_word *a = eg_cpu_find_unpacked(&p->a, &rows, &how);
  if (!a) return false;
  eg_word transposed[FEW_COLS * EG_CPU_STRIP_ROWS];
  eg_cpu_pack_a(&p->b, &cols, t->packed_a);
  eg_cpu_microtile tile = {.a = t->packed_a,
                           .b = a,
                           .c = transposed,
                           .c_stride = rows.count,
                           .rows = cols.count,
                           .cols = rows.count,
                           .depth = t->depth};
  p->call.isa->multiply_unpacked(&tile, &how);
  for (int64_t i = 0; i < rows.count; i++) {
    eg_word *sums = t->sums + i * t->layout.row_stride;
    for (int64_t j = 0; j < cols.count; j++) {
      float sum = eg_f32_of_bits(transposed[j * rows.count + i]);
      sums[j] = eg_bits_of_f32(is_first_block(t) ? sum : eg_f32_of_bits(sums[j]) + sum);
    }
  }
  finish_strip(t, &t->area, t->sums);
  return true;
}

// Gives a task its batch, its rows and columns, and its range of K.
static task place_task(const product *p, int64_t index) {
  int64_t down = index % p->tasks_down, col = index / p->tasks_down % p->tasks_across * p->task_cols;
  task t = {.product = p,
            .area = {.batch = index / p->tasks_down / p->tasks_across, .row = down * p->task_rows, .col = col},
            .k_end = p->k};
  int64_t end_row = p->rows;
  if (p->grouping == EG_GROUPS_SPLIT_M) {
    t.area.batch = eg_cpu_group_of_tile(&p->groups, down);
    const eg_cpu_group *group = &p->groups.list[t.area.batch];
    t.area.row = group->start + (down - group->first_tile) * p->task_rows;
    end_row = group->start + group->length;
    if (t.area.batch == p->groups.count - 1) {  // the rows past the last end
      t.area.batch = eg_greatest(t.area.batch - 1, 0);
      t.k_end = 0;
    }
  } else if (p->grouping == EG_GROUPS_SPLIT_K) {
    const eg_cpu_group *group = &p->groups.list[t.area.batch];
    t.k_start = group->start;
    t.k_end = group->start + group->length;
  }
  t.area.rows = eg_least(p->task_rows, end_row - t.area.row);
  t.area.cols = eg_least(p->task_cols, p->cols - col);
  return t;
}

// K = 0 takes one empty block, which leaves zeros.
static void multiply_segment(task *t, int64_t k_block) {
  const product *p = t->product;
  t->k = t->k_start;
  do {
    t->k_count = (int)eg_least(k_block, t->k_end - t->k);
    t->depth = (int)eg_blocks(t->k_count, p->a.per_word);
    t->panel_stride = t->depth * p->call.isa->kernel_cols + PADDING;
    if (!multiply_block_swapped(t) && !multiply_block_unpacked(t)) multiply_block(t);
    t->k += k_block;
  } while (t->k < t->k_end);
}

static void run_task(const void *context, int64_t index, int seat) {
  const product *p = context;
  int64_t kernel_cols = p->call.isa->kernel_cols, k_block = (int64_t)EG_CPU_DEPTH * p->a.per_word;
  task t = place_task(p, index);
  t.single_block = p->is_last && t.k_end - t.k_start <= k_block;
  t.registers = p->scratch.first + seat * p->scratch.words;
  t.packed_a = t.registers + eg_cpu_register_words(p->kernel);
  t.packed_b = t.packed_a + p->call.values[p->kernel->a_words];
  t.sums = t.packed_b + p->call.values[p->kernel->b_words];
  t.panels_per_part = eg_blocks(t.area.cols, kernel_cols);
  t.layout.b_part_stride = t.panels_per_part * kernel_cols;
  t.layout.row_stride = t.layout.b_part_stride * p->b.operand->parts + PADDING;
  t.layout.a_part_stride =
      t.layout.row_stride * (t.single_block ? eg_least(t.area.rows, EG_CPU_STRIP_ROWS) : t.area.rows);
  multiply_segment(&t, k_block);
  while (!t.product->is_last) {
    t.product++;
    t.k_end = t.product->k;
    multiply_segment(&t, k_block);
  }
}

static void open_segment(product *p, int index) {
  const eg_product *whole = p->kernel->script.stage->product, *segment = eg_segment(whole, index);
  eg_cpu_open_sources(&p->call, segment, p->kernel->packing, &p->a, &p->b);
  p->k = p->call.values[segment->k];
  p->is_first = index == 0;
  p->is_last = index + 1 == eg_segment_count(whole);
}

void eg_cpu_run_product(const eg_cpu_kernel *kernel, const int64_t *values, eg_cpu_scratch scratch) {
  const eg_stage *stage = kernel->script.stage;
  product segments[EG_MOST_SEGMENTS], *p = segments;
  *p = (product){.kernel = kernel,
                 .call = {kernel->isa, values},
                 .scratch = scratch,
                 .batches = values[stage->batches],
                 .rows = values[stage->rows],
                 .cols = values[stage->cols],
                 .grouping = stage->product->offsets.grouping};
  if (p->batches == 0 || p->rows == 0 || p->cols == 0) return;
  int threads = (int)values[kernel->threads];
  open_segment(p, 0);
  p->has_few_columns = has_few_columns(p);
  if (p->grouping != EG_NO_GROUPS) {
    p->groups =
        eg_cpu_read_groups(&p->call, &stage->product->offsets, p->grouping == EG_GROUPS_SPLIT_M ? p->rows : p->k,
                           eg_cpu_pointer(values[kernel->group_list]));
  }
  shape_tasks(p, threads);
  for (int i = 1; i < eg_segment_count(stage->product); i++) {
    segments[i] = *p;
    open_segment(&segments[i], i);
    segments[i].has_few_columns &= has_few_columns(&segments[i]);
  }
  int64_t tasks = p->batches * p->tasks_down * p->tasks_across;
  eg_cpu_pool_run(&(eg_cpu_job){.task = run_task,
                                .context = p,
                                .task_count = tasks,
                                .tasks_per_claim = eg_blocks(tasks, (int64_t)threads * 64),
                                .threads = threads});
}
