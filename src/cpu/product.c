// A stage with a product: the room that it needs, its tasks, and the loop nest that each takes.
//
// Groups only decide which rows and which range of K a task gets: no task crosses the end of a group.
#include <unistd.h>

#include "cpu/pool.h"
#include "cpu/task.h"

enum {
  MOST_TASK_ROWS = 11 * EG_CPU_STRIP_ROWS,
  PARTIAL_COLS = 128,  // the width of an EG_PER_TILE block
  PACKING_COST = 24,   // of one element, in multiply-adds
  WORK_PER_THREAD = 1 << 21,
  FEW_COLS = 8,                        // with no more, a streams past b
  THIN_LINES = 4 * EG_CPU_STRIP_ROWS,  // of one block each, that a thin task packs at once
  THIN_SUMS = 1 << 15,                 // the most words of sums, in a thin task that is wider than others may be
  LONGEST_SWEEP = 4096,                // the most columns of such a task
  STACK_SUMS = 1 << 12,                // the most words of sums, in a task of several batches
  STACKED_B = 256,                     // elements of b for each row of a, up to which packing beats streaming
};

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
  eg_sym panel_words = plus(syms, eg_sym_times(syms, at_most(syms, p->k, EG_CPU_DEPTH), kernel_cols), EG_CPU_PADDING);
  eg_sym strip_rows = at_most(syms, stage->rows, EG_CPU_STRIP_ROWS);
  eg_sym several_blocks = p->segments ? EG_SYM_ONE : eg_sym_less(syms, eg_sym_constant(syms, EG_CPU_DEPTH), p->k);
  eg_sym sum_rows = eg_sym_select(syms, several_blocks, at_most(syms, stage->rows, kernel->most_rows), strip_rows);
  eg_sym row_words = plus(syms, eg_sym_times(syms, panels, kernel_cols), EG_CPU_PADDING);
  eg_sym sum_words = eg_sym_mul(syms, eg_sym_times(syms, sum_rows, p->a.parts), row_words);

  // A thin task's sums may have either axis as their long one. They need room twice, and a strip's if transposed.
  eg_sym long_axis = at_most(syms, eg_sym_max(syms, stage->rows, stage->cols), THIN_SUMS);
  eg_sym thin_row =
      eg_sym_times(syms, plus(syms, long_axis, kernel_cols + EG_CPU_PADDING), (int64_t)p->a.parts * p->b.parts);
  eg_sym thin_words = at_most(syms, eg_sym_mul(syms, strip_rows, thin_row), THIN_SUMS);
  sum_words = eg_sym_max(syms, sum_words, eg_sym_add(syms, thin_words, eg_sym_mul(syms, strip_rows, row_words)));
  eg_sym stack_rows = eg_sym_mul(syms, at_most(syms, stage->batches, STACK_SUMS), strip_rows);
  sum_words = eg_sym_max(syms, sum_words, at_most(syms, eg_sym_mul(syms, stack_rows, row_words), STACK_SUMS));
  eg_sym blocks = eg_sym_max(syms, at_most(syms, eg_sym_blocks(syms, p->k, EG_CPU_DEPTH), THIN_LINES), EG_SYM_ONE);

  kernel->a_words =
      eg_sym_times(syms, at_most(syms, eg_sym_mul(syms, strip_rows, blocks), THIN_LINES), EG_CPU_A_STRIDE);
  kernel->b_words =
      eg_sym_round_up(syms, eg_sym_max(syms, eg_sym_mul(syms, panels, panel_words), thin_words), EG_CPU_PADDING);
  kernel->buffer_words = eg_sym_add(syms, eg_sym_add(syms, kernel->a_words, kernel->b_words),
                                    eg_sym_round_up(syms, sum_words, EG_CPU_PADDING));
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

// How many batches a task should take: 1, unless the products are plain and small, and streaming has little to save.
static int64_t batches_to_stack(const eg_cpu_product *p, int threads) {
  const eg_cpu_source *a = &p->segments[0].a, *b = &p->segments[0].b;
  const bool is_plain = p->segment_count == 1 && p->grouping == EG_NO_GROUPS && !a->operand->scaling &&
                        !b->operand->scaling && a->operand->parts * b->operand->parts == 1;
  const bool is_small = p->rows <= EG_CPU_STRIP_ROWS && p->cols <= p->kernel->most_cols && a->k <= EG_CPU_DEPTH;
  if (!is_plain || !is_small || p->kernel->script.spans_rows || p->cols * a->k > STACKED_B * (p->rows + 1)) return 1;
  return eg_greatest(eg_least(STACK_SUMS / (p->rows * eg_cpu_padded(p->cols, p->call.isa)), p->batches / threads), 1);
}

static void choose_loops(eg_cpu_product *p) {
  const eg_product *whole = p->kernel->script.stage->product;
  p->streams_b = true;
  p->streams_a = p->cols <= FEW_COLS && p->rows >= 2 * p->cols && whole->a.parts * whole->b.parts == 1;
  for (const eg_cpu_segment *segment = p->segments; segment < p->segments + p->segment_count; segment++) {
    p->streams_b &= segment->b.streams;
    p->streams_a &= segment->a.streams && !segment->b.is_interleaved;
  }
}

static bool streams_b(const eg_cpu_product *p, int64_t rows) {
  return p->streams_b && !p->streams_a && rows <= EG_CPU_STRIP_ROWS;
}

// A thin task sweeps along the rows of b, which is quickest if they are long.
static int64_t widest_task(const eg_cpu_product *p, int64_t tallest) {
  const eg_cpu_kernel *kernel = p->kernel;
  const eg_stage *stage = kernel->script.stage;
  if (!streams_b(p, tallest) || !p->segments[0].b.along_outer) return kernel->most_cols;
  int64_t lines = eg_greatest(tallest, 1) * stage->product->a.parts * stage->product->b.parts;
  int64_t cols = eg_least(THIN_SUMS / lines - kernel->isa->kernel_cols - EG_CPU_PADDING, LONGEST_SWEEP);
  return eg_greatest(cols / stage->tile_cols * stage->tile_cols, kernel->most_cols);
}

static int64_t cut_rows(const eg_cpu_product *p, int64_t task_rows) {
  return p->grouping == EG_GROUPS_SPLIT_M ? eg_cpu_cut_groups(&p->groups, task_rows) : eg_blocks(p->rows, task_rows);
}

// Large tasks pack the least, and small ones share out most evenly: this finds the shape that should finish first.
static void shape_tasks(eg_cpu_product *p, int threads) {
  const eg_stage *stage = p->kernel->script.stage;
  int64_t tallest = p->grouping == EG_GROUPS_SPLIT_M ? p->groups.longest : p->rows;
  int64_t most_rows = eg_least(p->kernel->most_rows, tallest), most_cols = eg_least(widest_task(p, tallest), p->cols);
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

// Gives a task its batch, its rows and columns, and its range of K.
static eg_cpu_task place_task(const eg_cpu_product *p, int64_t index) {
  int64_t down = index % p->tasks_down, col = index / p->tasks_down % p->tasks_across * p->task_cols;
  eg_cpu_task t = {.product = p,
                   .area = {.batch = index / p->tasks_down / p->tasks_across * p->task_batches,
                            .row = down * p->task_rows,
                            .col = col},
                   .k_end = p->segments[0].a.k};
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

static void run_task(const void *context, int64_t index, int seat) {
  const eg_cpu_product *p = context;
  const eg_cpu_segment *first = p->segments;
  eg_cpu_task t = place_task(p, index);
  t.registers = p->scratch.first + seat * p->scratch.words;
  t.packed_a = t.registers + eg_cpu_register_words(p->kernel);
  t.packed_b = t.packed_a + p->call.values[p->kernel->a_words];
  t.sums = t.packed_b + p->call.values[p->kernel->b_words];
  // With one block of K, the sums need hold only one strip.
  bool single_block = p->segment_count == 1 && t.k_end - t.k_start <= (int64_t)EG_CPU_DEPTH * first->a.per_word;
  t.layout.b_part_stride = eg_cpu_padded(t.area.cols, p->call.isa) - EG_CPU_PADDING;
  t.layout.row_stride = t.layout.b_part_stride * first->b.operand->parts + EG_CPU_PADDING;
  t.layout.a_part_stride =
      t.layout.row_stride * (single_block ? eg_least(t.area.rows, EG_CPU_STRIP_ROWS) : t.area.rows);
  if (p->task_batches > 1)
    eg_cpu_multiply_stack(&t);
  else if (p->streams_a)
    eg_cpu_stream_a(&t);
  else if (streams_b(p, t.area.rows))
    eg_cpu_stream_b(&t);
  else
    eg_cpu_multiply_blocks(&t);
}

// The order of the sums follows from b alone, so a row has the same bits among few others and among many.
static void open_segment(const eg_cpu_product *p, const eg_product *product, eg_cpu_segment *segment) {
  const eg_cpu_isa *isa = p->call.isa;
  eg_cpu_open_sources(&p->call, product, p->kernel->packing, &segment->a, &segment->b);
  segment->multiply = segment->b.is_interleaved ? isa->multiply_interleaved : isa->multiply[p->kernel->packing];
}

void eg_cpu_run_product(const eg_cpu_kernel *kernel, const int64_t *values, eg_cpu_scratch scratch) {
  const eg_stage *stage = kernel->script.stage;
  const eg_product *whole = stage->product;
  eg_cpu_product p = {.kernel = kernel,
                      .call = {kernel->isa, values},
                      .scratch = scratch,
                      .segment_count = eg_segment_count(whole),
                      .batches = values[stage->batches],
                      .rows = values[stage->rows],
                      .cols = values[stage->cols],
                      .grouping = whole->offsets.grouping};
  if (p.batches == 0 || p.rows == 0 || p.cols == 0) return;
  for (int i = 0; i < p.segment_count; i++) open_segment(&p, eg_segment(whole, i), &p.segments[i]);
  if (p.grouping != EG_NO_GROUPS) {
    p.groups = eg_cpu_read_groups(&p.call, &whole->offsets, p.grouping == EG_GROUPS_SPLIT_M ? p.rows : values[whole->k],
                                  eg_cpu_pointer(values[kernel->group_list]));
  }
  int threads = (int)values[kernel->threads];
  p.task_batches = batches_to_stack(&p, threads);
  if (p.task_batches > 1) {
    p.call.batch_rows = p.task_rows = p.rows;
    p.task_cols = p.cols;
    p.tasks_down = p.tasks_across = 1;
  } else {
    choose_loops(&p);
    shape_tasks(&p, threads);
  }
  int64_t tasks = eg_blocks(p.batches, p.task_batches) * p.tasks_down * p.tasks_across;
  eg_cpu_pool_run(&(eg_cpu_job){.task = run_task,
                                .context = &p,
                                .task_count = tasks,
                                .tasks_per_claim = eg_blocks(tasks, (int64_t)threads * 64),
                                .threads = threads});
}
