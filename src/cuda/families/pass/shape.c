#include "cuda/families/pass/shape.h"

#include "cuda/codegen/indexing.h"

enum {
  USUAL_THREADS = 256,
  TRANSPOSING_THREADS = 128,
  TRANSPOSING_LANES = 16,
  MOST_THREADS = 512,        // which leaves each 128 registers
  LARGE_THREADS = 384,       // on one multiprocessor, which leaves each the 168 registers of a large patch
  BUSY_THREADS = 1024,       // on one multiprocessor, enough to cover the latency of memory
  MOST_POINTS = 32,          // that a thread holds at once
  MOST_TURNED_POINTS = 64,   // of a transposition to bytes, so that four lanes fill a sector
  MOST_COPIED_POINTS = 128,  // which stay packed
  LONGEST_RUN = 8,
  LONGEST_COPIED_RUN = 16,
  MOST_STEPS = 16,
  MOST_INSTRUCTIONS = 2048,  // of unrolled epilogue, which bounds the time to compile
  LEAST_ASSUMED_LENGTH = 64  // of a row whose length differs between calls
};

static int least(int64_t x, int y) { return x < y ? (int)x : y; }
static int most(int x, int y) { return x > y ? x : y; }
static int64_t ceil_div(int64_t x, int64_t y) { return (x + y - 1) / y; }

// The least power of two that is at least x, or else `limit`, which is a power of two.
static int power_above(int64_t x, int limit) {
  int power = 1;
  while (power < x && power < limit) power *= 2;
  return power;
}

static bool lies_in_workspace(const eg_syms *syms, eg_sym address) {
  const eg_formula *formula = &syms->formulas[address];
  if (formula->op != EG_F_ADD) return formula->op == EG_F_WORKSPACE;
  return lies_in_workspace(syms, formula->x) || lies_in_workspace(syms, formula->y);
}

eg_sym eg_runs_are_aligned(eg_syms *syms, const eg_access *access, bool down, int length) {
  const eg_lines layout = {.address = access->base,
                           .element_bytes = eg_type_bits(access->type) / 8,
                           .axis_count = 4,
                           .axes = {eg_axis(down ? &access->row : &access->col, EG_SYM_ONE, NULL),
                                    eg_axis(down ? &access->col : &access->row, EG_SYM_ONE, NULL),
                                    {access->batch},
                                    eg_indexed_axis(access)}};
  const eg_sym aligned = eg_lines_aligned(syms, &layout, least((int64_t)length * layout.element_bytes, 16));
  const eg_sym whole =
      eg_sym_and(syms, eg_lines_have_runs(syms, &layout, 0, length), eg_runs_share_entries(syms, access, down, length));
  const eg_sym holds = eg_sym_and(syms, aligned, whole);
  // A scratch tensor's pitch may be M, and a guard on it would tie the plan to some values of M.
  return holds != EG_SYM_ONE && lies_in_workspace(syms, access->base) ? EG_SYM_ZERO : holds;
}

bool eg_is_same_along(eg_syms *syms, const eg_access *access, bool down, int length) {
  if (!eg_access_varies(access, down)) return true;
  const eg_map *map = down ? &access->row : &access->col;
  return !access->indexing && map->stride[map->rank - 1] == EG_SYM_ZERO &&
         eg_sym_is_multiple(syms, map->size[map->rank - 1], length) == EG_SYM_ONE;
}

// What the tensors that are contiguous along one axis ask of a patch.
typedef struct axis {
  bool used;
  int run;
} axis;

static bool is_dense(const eg_syms *syms, const eg_map *map, eg_sym extent) {
  if (map->rank == 0 || (eg_sym_is_constant(syms, extent) && eg_sym_example(syms, extent) <= 1)) return false;
  int64_t stride = eg_sym_example(syms, map->stride[map->rank - 1]);
  return stride == 1 || stride == -1;
}

// A load copes with any run, since the cache merges its pieces. A store that is not aligned would write each sector
// many times, so it shortens the run until neighbouring threads write neighbouring elements.
static void weigh_access(eg_syms *syms, const eg_stage *stage, const eg_access *access, bool is_store, axis axes[2]) {
  bool broadcast = (!eg_access_varies(access, true) && stage->rows != EG_SYM_ONE) ||
                   (!eg_access_varies(access, false) && stage->cols != EG_SYM_ONE);
  int along = is_dense(syms, &access->col, stage->cols) ? 1 : is_dense(syms, &access->row, stage->rows) ? 0 : -1;
  if (broadcast) return;
  if (along < 0) {
    if (is_store && eg_access_varies(access, false) && axes[1].used) axes[1].run = 1;  // as for a stack's last axis
    return;
  }
  int run = least(128 / eg_type_bits(access->type), axes[along].run);
  if (!eg_map_is_contiguous(along ? &access->col : &access->row)) run = 1;
  while (is_store && run > 1 && !eg_sym_could_assume(syms, eg_runs_are_aligned(syms, access, !along, run))) {
    run /= 2;
  }
  axes[along] = (axis){.used = true, .run = run * eg_type_bits(access->type) < 32 ? 1 : run};
}

// Whether one full-size tensor becomes bytes, which leaves the registers for a larger patch.
static bool narrows_one_tensor(eg_syms *syms, const eg_stage *stage) {
  for (int s = 0; s < stage->store_count; s++) {
    if (stage->stores[s].block.span == EG_POINT && eg_type_bits(stage->stores[s].access.type) > 8) return false;
  }
  int tensors = 0;
  for (int i = 0; i < stage->instruction_count; i++) {
    const eg_instruction *load = &stage->instructions[i];
    tensors += load->kind == EG_I_LOAD && !eg_is_same_along(syms, load->access, true, LONGEST_RUN) &&
               !eg_is_same_along(syms, load->access, false, LONGEST_RUN);
  }
  return tensors == 1;
}

static bool suits_a_large_patch(eg_syms *syms, const eg_stage *stage, const eg_pass_shape *shape, int rows, int cols) {
  const int64_t length = shape->block.length > 0 ? shape->block.length : eg_sym_example(syms, stage->cols);
  const bool is_held = length <= (int64_t)TRANSPOSING_LANES * cols;
  if (shape->copies || (shape->block.span != EG_POINT && !is_held) || !narrows_one_tensor(syms, stage)) return false;
  // Code for the edges would keep every value in a register.
  const eg_sym is_whole =
      eg_sym_and(syms, eg_sym_is_multiple(syms, stage->rows, rows), eg_sym_is_multiple(syms, stage->cols, cols));
  return eg_sym_assume(syms, is_whole, "a transposing pass has multiples of %d rows and %d columns", rows, cols);
}

// That a thread can hold, if it has the registers for `limit` of 32 bits.
static int points_within(const eg_function *function, int limit) {
  const int unrolled = MOST_INSTRUCTIONS / (function->cost + function->out_count + 1);
  return most(1, least(unrolled, limit * 4 / function->value_bytes));
}

static void choose_patch(eg_syms *syms, const eg_stage *stage, const eg_function *function, eg_pass_shape *shape) {
  int most_points = points_within(function, MOST_POINTS);
  int longest = shape->copies ? LONGEST_COPIED_RUN : least(power_above(most_points, MOST_POINTS), LONGEST_RUN);
  axis axes[2] = {{.run = longest}, {.run = longest}};
  for (int i = 0; i < stage->instruction_count; i++) {
    if (stage->instructions[i].kind == EG_I_LOAD) weigh_access(syms, stage, stage->instructions[i].access, false, axes);
  }
  for (int s = 0; s < stage->store_count; s++) {
    if (stage->stores[s].block.span == EG_POINT) weigh_access(syms, stage, &stage->stores[s].access, true, axes);
  }
  int rows = axes[0].used ? axes[0].run : 1, cols = axes[1].used ? axes[1].run : 1;
  if (eg_sym_is_constant(syms, stage->cols)) cols = power_above(eg_sym_example(syms, stage->cols), cols);
  while (shape->block.length % cols != 0) cols /= 2;
  shape->large = rows * cols > MOST_POINTS && rows * cols <= points_within(function, MOST_TURNED_POINTS) &&
                 suits_a_large_patch(syms, stage, shape, rows, cols);
  while (!shape->large && rows * cols > (shape->copies ? MOST_COPIED_POINTS : most(most_points, longest))) {
    *(rows > cols ? &rows : &cols) /= 2;
  }
  shape->patch_rows = rows;
  shape->patch_cols = cols;
  shape->teams_first = axes[0].used && (!axes[1].used || cols > 1);
}

// `patches` is their number along a segment, and `strips` the number of patches down all batches.
static void spread_points(eg_pass_shape *shape, int64_t patches, int64_t strips, int64_t busy_threads) {
  shape->steps = most(1, least((int64_t)((double)patches * (double)strips / (double)busy_threads), shape->steps));
  // A transposition gives each warp 8 patches down and 4 across; otherwise a warp lies along the contiguous axis.
  int most_lanes = !shape->teams_first ? USUAL_THREADS : shape->patch_cols > 1 ? TRANSPOSING_LANES : 1;
  if (shape->teams_first) most_lanes = most(most_lanes, USUAL_THREADS / power_above(strips, USUAL_THREADS));
  if (!shape->teams_first && patches > 64) most_lanes = 32;  // short segments waste little at a ragged edge
  shape->lanes = power_above(ceil_div(patches, shape->teams_first ? shape->steps : 1), most_lanes);
  shape->steps = most(1, least(ceil_div(patches, shape->lanes), shape->steps));
  shape->teams = (shape->teams_first && shape->patch_cols > 1 ? TRANSPOSING_THREADS : USUAL_THREADS) / shape->lanes;
  if (shape->teams == 0) shape->teams = 1;
}

// Teams are as small as can hold a segment, and grow while the GPU would be short of threads.
static void spread_blocks(eg_pass_shape *shape, int64_t patches, int64_t segments, int64_t busy_threads) {
  int least_teams = shape->teams_first ? power_above(segments, 8) : 1;
  int most_lanes = power_above(patches, MOST_THREADS / least_teams);
  int lanes = power_above(ceil_div(patches, shape->steps), most_lanes);
  if (!shape->teams_first) lanes = most(lanes, least(8, most_lanes));
  while (lanes < most_lanes && segments < busy_threads / 2 / lanes && patches > (lanes < 32 ? 1 : 2) * (int64_t)lanes) {
    lanes *= 2;
  }
  shape->lanes = lanes;
  shape->steps = most(1, least(ceil_div(patches, lanes), shape->steps));
  shape->teams = most(least_teams, (shape->large ? TRANSPOSING_THREADS : USUAL_THREADS) / lanes);
}

static void describe_program(const eg_stage *stage, const eg_function *function, eg_pass_shape *shape) {
  shape->sweeps = 1;
  shape->copies = true;
  for (int i = 0; i < stage->instruction_count; i++) {
    const eg_instruction *instruction = &stage->instructions[i];
    shape->copies &= instruction->kind == EG_I_LOAD && !eg_load_adds(instruction->access);
    if (instruction->kind != EG_I_REDUCE) continue;
    shape->block = instruction->block;
    shape->sweeps = most(shape->sweeps, function->ready[i]);
  }
  for (int s = 0; s < stage->store_count; s++) {
    const eg_store *store = &stage->stores[s];
    eg_type type = store->access.type;
    shape->copies = shape->copies && stage->instructions[store->value].access->type == type && type != EG_BOOL &&
                    eg_type_bits(type) <= 32 && store->block.span == EG_POINT;
    if (store->block.span == EG_POINT) {
      shape->sweeps = most(shape->sweeps, function->ready[store->value] + 1);
    } else {
      shape->block = store->block;
    }
  }
}

eg_pass_shape eg_choose_pass_shape(const eg_generator *generator, const eg_stage *stage, const eg_function *function) {
  eg_syms *syms = generator->syms;
  eg_pass_shape shape = {0};
  describe_program(stage, function, &shape);
  bool blocked = shape.block.span != EG_POINT;
  int most_points = points_within(function, MOST_POINTS);
  int64_t busy_threads = (int64_t)BUSY_THREADS * generator->target->processors;
  if (blocked && generator->options->batch_invariant) {
    // The order of a sum follows the patch and the lanes, so these may depend on nothing but the length.
    shape.patch_rows = 1;
    shape.patch_cols = shape.block.length % 4 == 0 ? 4 : 1;
    busy_threads = 0;
  } else {
    choose_patch(syms, stage, function, &shape);
  }

  int64_t cols = eg_sym_example(syms, stage->cols), rows = eg_sym_example(syms, stage->rows);
  int64_t batches = eg_sym_example(syms, stage->batches);
  bool fixed = shape.block.length > 0 || eg_sym_is_constant(syms, stage->cols);
  int64_t length = shape.block.length > 0 ? shape.block.length : cols;
  if (!fixed && length < LEAST_ASSUMED_LENGTH) length = LEAST_ASSUMED_LENGTH;
  if (blocked && (double)batches * (double)rows * (double)cols < (double)busy_threads * MOST_POINTS) {
    shape.patch_rows = 1;
    shape.large = false;
  }
  int64_t patches = ceil_div(length, shape.patch_cols), strips = batches * ceil_div(rows, shape.patch_rows);
  shape.steps = most(1, least(most_points / (shape.patch_rows * shape.patch_cols), MOST_STEPS));
  if (blocked) {
    spread_blocks(&shape, patches, strips * (shape.block.length > 0 ? ceil_div(cols, length) : 1), busy_threads);
  } else {
    spread_points(&shape, patches, strips, busy_threads);
  }
  shape.kept = !blocked || (fixed && patches <= (int64_t)shape.lanes * shape.steps);
  int threads = shape.lanes * shape.teams;
  shape.resident = shape.large ? LARGE_THREADS / threads : threads > USUAL_THREADS ? 1 : 2;
  return shape;
}
