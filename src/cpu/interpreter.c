#include "cpu/interpreter.h"

#include "cpu/wide.h"
#include "lower/backend.h"

enum {
  // A row is summed in f32 pieces of this width, added up in f64: accurate at any length, and alike for any chunks.
  PIECE_COLS = 128,
  TRANSPOSED_CHUNK_COLS = 32,  // chunks this narrow are tall enough to use a transposed tensor's cache lines whole
};

typedef double total_f64 __attribute__((may_alias));

typedef struct machine {
  const eg_cpu_call *call;
  const eg_cpu_script *script;
  const eg_cpu_rectangle *tile;
  eg_cpu_accumulators accumulators;
  eg_word *registers;
  int64_t chunk_rows, chunk_cols;
  eg_cpu_rectangle region;
} machine;

static eg_word *reg(const machine *m, int number) { return m->registers + (int64_t)number * m->script->register_words; }

static eg_wide_word *wide_reg(const machine *m, int number) { return (eg_wide_word *)reg(m, number); }

static int words_of(const eg_instruction *instruction) { return instruction->wide ? 2 : 1; }

static size_t value_bytes(const eg_instruction *instruction, int64_t count) {
  return (size_t)(count * words_of(instruction)) * sizeof(eg_word);
}

static bool has_f64_totals(const eg_instruction *reduction) {
  return reduction->block.span == EG_ACROSS_COLS && reduction->op == EG_OP_ADD &&
         eg_instruction_type(reduction) == EG_F32;
}

static void reset_totals(const machine *m, const eg_cpu_step *step) {
  const eg_instruction *reduction = step->instruction;
  int64_t count = reduction->block.span == EG_ACROSS_COLS ? m->region.rows : m->region.cols;
  if (reduction->wide) {
    const eg_wide_word nothing = eg_identity_bits(reduction->op, reduction->wide);
    eg_wide_spread(&nothing, 1, (int)count, wide_reg(m, step->state));
    return;
  }
  eg_word identity = eg_cpu_identity(reduction->op, reduction->integer);
  m->call->isa->spread(&identity, 1, (int)(has_f64_totals(reduction) ? 2 * count : count), reg(m, step->state));
}

static void add_to_wide_totals(const machine *m, const eg_cpu_step *step, const eg_cpu_rectangle *chunk) {
  const eg_instruction *reduction = step->instruction;
  const bool across_rows = reduction->block.span == EG_ACROSS_ROWS;
  const eg_wide_word *values = wide_reg(m, step->args[0]);
  eg_wide_word *totals =
      wide_reg(m, step->state) + (across_rows ? chunk->col - m->region.col : chunk->row - m->region.row);
  for (int64_t i = 0; i < chunk->rows; i++) {
    for (int64_t j = 0; j < chunk->cols; j++) {
      eg_wide_word *total = &totals[across_rows ? j : i];
      *total = eg_wide_combine(reduction->op, reduction->wide, *total, *values++);
    }
  }
}

static void add_to_totals(const machine *m, const eg_cpu_step *step, const eg_cpu_rectangle *chunk) {
  const eg_cpu_isa *isa = m->call->isa;
  const eg_instruction *reduction = step->instruction;
  const eg_word *values = reg(m, step->args[0]);
  eg_word *totals = reg(m, step->state), results[EG_CPU_CHUNK];
  int rows = (int)chunk->rows, cols = (int)chunk->cols;
  if (reduction->block.span == EG_ACROSS_ROWS) {
    for (int i = 0; i < rows; i++, values += cols)
      isa->fold(reduction->op, reduction->integer, totals + (chunk->col - m->region.col), values, cols);
    return;
  }
  int64_t first = chunk->row - m->region.row;
  if (has_f64_totals(reduction)) {
    for (int i = 0; i < rows; i++, values += cols)
      for (int j = 0; j < cols; j += PIECE_COLS)
        ((total_f64 *)totals)[first + i] +=
            eg_f32_of_bits(isa->reduce(EG_OP_ADD, false, values + j, (int)eg_least(PIECE_COLS, cols - j)));
    return;
  }
  for (int i = 0; i < rows; i++, values += cols)
    results[i] = isa->reduce(reduction->op, reduction->integer, values, cols);
  isa->fold(reduction->op, reduction->integer, totals + first, results, rows);
}

static void read_totals(const machine *m, const eg_cpu_step *step, const eg_cpu_rectangle *chunk, eg_word *result) {
  const eg_word *totals = reg(m, step->state);
  const int64_t first = chunk->row - m->region.row, words = words_of(step->instruction);
  if (step->instruction->block.span == EG_ACROSS_ROWS) {
    const eg_cpu_lines same = {totals + (chunk->col - m->region.col) * words, 0, (int)chunk->rows,
                               (int)(chunk->cols * words)};
    m->call->isa->copy(&same, result, same.length);
  } else if (has_f64_totals(step->instruction)) {
    for (int64_t i = 0; i < chunk->rows; i++) result[i] = eg_bits_of_f32((float)((const total_f64 *)totals)[first + i]);
  } else {
    memcpy(result, totals + first * words, value_bytes(step->instruction, chunk->rows));
  }
}

static void read_accumulators(const machine *m, const eg_instruction *instruction, const eg_cpu_rectangle *chunk,
                              eg_word *result) {
  const eg_cpu_accumulators *sums = &m->accumulators;
  const eg_word *first = sums->first + instruction->a_part * sums->a_part_stride +
                         instruction->b_part * sums->b_part_stride + (chunk->row - m->tile->row) * sums->row_stride +
                         (chunk->col - m->tile->col);
  m->call->isa->copy(&(eg_cpu_lines){first, sums->row_stride, (int)chunk->rows, (int)chunk->cols}, result, chunk->cols);
}

static void spread(const machine *m, const eg_cpu_step *step, const void *values, int64_t rows, int64_t cols) {
  if (step->instruction->wide) {
    eg_wide_spread(values, (int)rows, (int)cols, wide_reg(m, step->result));
  } else {
    m->call->isa->spread(values, (int)rows, (int)cols, reg(m, step->result));
  }
}

static void apply(const machine *m, const eg_cpu_step *step, int count) {
  const eg_word *operands[] = {reg(m, step->args[0]), reg(m, step->args[1]), reg(m, step->args[2])};
  if (eg_type_bits(step->argument_type) == 64) {
    eg_wide_apply(step->instruction->op, step->argument_type, reg(m, step->result), operands, count);
  } else {
    step->operation(reg(m, step->result), operands[0], operands[1], operands[2],
                    (int)eg_blocks(count, EG_CPU_MOST_LANES));
  }
}

static void compute(const machine *m, const eg_cpu_step *step, eg_cpu_rectangle chunk) {
  const eg_instruction *instruction = step->instruction;
  if (step->per_row) chunk.cols = 1;
  int count = (int)(chunk.rows * chunk.cols);
  eg_word *result = reg(m, step->result);
  const eg_word *x = reg(m, step->args[0]);
  switch (instruction->kind) {
    case EG_I_ACCUM: read_accumulators(m, instruction, &chunk, result); break;
    case EG_I_LOAD: eg_cpu_load(m->call, instruction->access, &chunk, eg_instruction_type(instruction), result); break;
    case EG_I_INDEX: eg_cpu_index(m->call, instruction->access, &chunk, result); break;
    case EG_I_SCALAR: {
      const int64_t *bits = &m->call->values[instruction->bits];
      const eg_word low = (uint32_t)*bits;
      spread(m, step, instruction->wide ? (const void *)bits : &low, 1, count);
      break;
    }
    case EG_I_CAST: eg_cpu_cast(m->call, instruction->type, step->argument_type, x, result, count); break;
    case EG_I_REDUCE: read_totals(m, step, &chunk, result); break;
    case EG_I_APPLY:
    case EG_I_QUOTIENT: apply(m, step, count); break;
  }
}

static void run_steps(const machine *m, const eg_cpu_sweep *sweep, const eg_cpu_rectangle *chunk) {
  for (const eg_cpu_step *step = sweep->steps; step < sweep->steps + sweep->step_count; step++) {
    const eg_word *x = reg(m, step->args[0]);
    switch (step->kind) {
      case EG_STEP_COMPUTE: compute(m, step, *chunk); break;
      case EG_STEP_SPREAD: spread(m, step, x, chunk->rows, chunk->cols); break;
      case EG_STEP_REDUCE: (step->instruction->wide ? add_to_wide_totals : add_to_totals)(m, step, chunk); break;
      case EG_STEP_KEEP:
        memcpy(reg(m, step->state), x, value_bytes(step->instruction, chunk->rows * chunk->cols));
        break;
      case EG_STEP_STORE:
        eg_cpu_store(m->call, &step->store->access, chunk, eg_instruction_type(step->instruction), x);
        break;
    }
  }
}

// The first point of each of the region's blocks with this span.
static eg_cpu_rectangle block_starts(const machine *m, eg_span span) {
  eg_cpu_rectangle starts = m->region;
  *(span == EG_ACROSS_COLS ? &starts.cols : &starts.rows) = 1;
  return starts;
}

// The chunk to the right if the tile goes on there, or else the first one of the rows below.
static eg_cpu_rectangle following(const machine *m, eg_cpu_rectangle chunk) {
  chunk.col += chunk.cols;
  if (chunk.col == m->tile->col + m->tile->cols) {
    chunk.col = m->tile->col;
    chunk.row += chunk.rows;
  }
  return chunk;
}

// Loads and stores take turns with arithmetic, so without this the memory would stand idle during that.
static void prefetch_tensors(const machine *m, const eg_cpu_sweep *sweep, eg_cpu_rectangle chunk) {
  for (const eg_cpu_step *step = sweep->steps; step < sweep->steps + sweep->step_count; step++) {
    if (step->kind == EG_STEP_STORE) eg_cpu_prefetch_chunk(m->call, &step->store->access, &chunk);
    if (step->kind == EG_STEP_COMPUTE && step->instruction->kind == EG_I_LOAD)
      eg_cpu_prefetch_chunk(m->call, step->instruction->access, &chunk);
  }
}

static void run_sweep(const machine *m, const eg_cpu_sweep *sweep) {
  if (sweep->kept_span != EG_POINT) {
    eg_cpu_rectangle starts = block_starts(m, sweep->kept_span);
    run_steps(m, sweep, &starts);
    return;
  }
  for (int i = 0; i < sweep->step_count; i++)
    if (sweep->steps[i].kind == EG_STEP_REDUCE) reset_totals(m, &sweep->steps[i]);
  const eg_cpu_rectangle *region = &m->region;
  for (int64_t i = 0; i < region->rows; i += m->chunk_rows) {
    for (int64_t j = 0; j < region->cols; j += m->chunk_cols) {
      eg_cpu_rectangle chunk = {.batch = region->batch,
                                .row = region->row + i,
                                .col = region->col + j,
                                .rows = eg_least(m->chunk_rows, region->rows - i),
                                .cols = eg_least(m->chunk_cols, region->cols - j)};
      prefetch_tensors(m, sweep, following(m, chunk));
      run_steps(m, sweep, &chunk);
    }
  }
}

static void store_kept_values(const machine *m, const eg_cpu_sweep *sweep) {
  eg_cpu_rectangle blocks = block_starts(m, sweep->kept_span);
  if (sweep->kept_span == EG_ACROSS_ROWS)
    blocks.row /= m->script->stage->tile_rows;
  else
    blocks.col = m->script->block_cols ? blocks.col / m->script->block_cols : 0;
  for (const eg_cpu_step *step = sweep->steps; step < sweep->steps + sweep->step_count; step++)
    if (step->kind == EG_STEP_KEEP)
      eg_cpu_store(m->call, &step->store->access, &blocks, eg_instruction_type(step->instruction), reg(m, step->state));
}

static void run_region(const machine *m) {
  const eg_cpu_script *script = m->script;
  for (int i = 0; i < script->sweep_count; i++) run_sweep(m, &script->sweeps[i]);
  for (int i = 0; i < script->sweep_count; i++)
    if (script->sweeps[i].kept_span != EG_POINT) store_kept_values(m, &script->sweeps[i]);
}

static bool is_transposed(const eg_cpu_call *call, const eg_access *access) {
  return eg_cpu_inner_stride(call, &access->row) == 1 && eg_cpu_inner_stride(call, &access->col) > 1;
}

static bool has_transposed_tensor(const eg_cpu_call *call, const eg_stage *stage) {
  for (int i = 0; i < stage->instruction_count; i++)
    if (stage->instructions[i].kind == EG_I_LOAD && is_transposed(call, stage->instructions[i].access)) return true;
  for (int i = 0; i < stage->store_count; i++)
    if (stage->stores[i].block.span == EG_POINT && is_transposed(call, &stage->stores[i].access)) return true;
  return false;
}

void eg_cpu_interpret(const eg_cpu_call *call, const eg_cpu_script *script, const eg_cpu_rectangle *tile,
                      eg_cpu_accumulators accumulators, eg_word *registers) {
  machine m = {call, script, tile, accumulators, registers};
  // A row without columns is still one region, since its reductions are stored.
  int64_t cols = eg_greatest(tile->cols, 1), region_cols = script->block_cols ? script->block_cols : cols;
  m.chunk_cols = eg_least(eg_least(region_cols, cols), EG_CPU_CHUNK);
  if (tile->rows > 1 && has_transposed_tensor(call, script->stage))
    m.chunk_cols = eg_least(m.chunk_cols, script->spans_cols ? PIECE_COLS : TRANSPOSED_CHUNK_COLS);
  m.chunk_rows = EG_CPU_CHUNK / m.chunk_cols;
  int64_t region_rows = script->spans_rows ? tile->rows : m.chunk_rows;
  for (int64_t i = 0; i < tile->rows; i += region_rows) {
    for (int64_t j = 0; j < cols; j += region_cols) {
      m.region = (eg_cpu_rectangle){.batch = tile->batch,
                                    .row = tile->row + i,
                                    .col = tile->col + j,
                                    .rows = eg_least(region_rows, tile->rows - i),
                                    .cols = eg_least(region_cols, tile->cols - j)};
      run_region(&m);
    }
  }
}
