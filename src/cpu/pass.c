// A stage without a product: the threads share tiles of the domain and interpret them.
#include "cpu/interpreter.h"
#include "cpu/kernel.h"
#include "cpu/pool.h"

enum { POINTS_PER_CLAIM = 32768, POINTS_PER_THREAD = 65536, TILE_COLS = 2048 };

typedef struct pass {
  const eg_cpu_kernel *kernel;
  eg_cpu_call call;
  eg_cpu_scratch scratch;
  int64_t rows, cols, tile_rows, tile_cols, tiles_down, tiles_across;
} pass;

void eg_cpu_prepare_pass(eg_syms *syms, eg_cpu_kernel *kernel) {
  const eg_stage *stage = kernel->script.stage;
  const eg_sym sizes[] = {stage->batches, stage->rows, stage->cols};
  kernel->threads = eg_cpu_threads_for(syms, sizes, EG_COUNT(sizes), POINTS_PER_THREAD);
}

static void run_tile(const void *context, int64_t index, int seat) {
  const pass *p = context;
  int64_t col = index % p->tiles_across * p->tile_cols, row = index / p->tiles_across % p->tiles_down * p->tile_rows;
  eg_cpu_rectangle tile = {.batch = index / p->tiles_across / p->tiles_down,
                           .row = row,
                           .col = col,
                           .rows = eg_least(p->tile_rows, p->rows - row),
                           .cols = eg_least(p->tile_cols, p->cols - col)};
  eg_cpu_interpret(&p->call, &p->kernel->script, &tile, (eg_cpu_accumulators){0},
                   p->scratch.first + seat * p->scratch.words);
}

void eg_cpu_run_pass(const eg_cpu_kernel *kernel, const int64_t *values, eg_cpu_scratch scratch) {
  const eg_cpu_script *script = &kernel->script;
  pass p = {.kernel = kernel,
            .call = {kernel->isa, values},
            .scratch = scratch,
            .rows = values[script->stage->rows],
            .cols = values[script->stage->cols]};
  int64_t batches = values[script->stage->batches], cols = eg_greatest(p.cols, 1),
          block = eg_greatest(script->block_cols, 1);
  bool whole_rows = script->spans_cols && script->block_cols == 0;
  if (batches == 0 || p.rows == 0 || (p.cols == 0 && !whole_rows)) return;

  p.tile_cols = whole_rows ? cols : eg_least(cols, eg_blocks(TILE_COLS, block) * block);
  p.tile_rows = eg_least(p.rows, eg_blocks(POINTS_PER_CLAIM, p.tile_cols));
  p.tiles_across = eg_blocks(cols, p.tile_cols);
  p.tiles_down = eg_blocks(p.rows, p.tile_rows);
  eg_cpu_pool_run(&(eg_cpu_job){.task = run_tile,
                                .context = &p,
                                .task_count = batches * p.tiles_down * p.tiles_across,
                                .tasks_per_claim = eg_blocks(POINTS_PER_CLAIM, p.tile_rows * p.tile_cols),
                                .threads = (int)values[kernel->threads]});
}
