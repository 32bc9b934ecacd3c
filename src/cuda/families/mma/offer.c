// Lists the schedules that the mma.sync family has for a product.
#include "cuda/codegen/segments.h"
#include "cuda/families/mma/mma.h"
#include "runtime/types.h"

const eg_family eg_mma_family = {.offer = eg_mma_offer,
                                 .describe = eg_mma_describe,
                                 .estimate = eg_mma_microseconds,
                                 .write = eg_mma_write,
                                 .generate = eg_mma_generate};

enum {
  BOOKKEEPING_REGISTERS = 32,
  EARLY_INPUT_REGISTERS = 12,
  SEGMENT_REGISTERS = 12,  // the strides of the segment in hand, and the tile's place for the next
  REGISTER_FILE = 64 * 1024,
  MOST_RESIDENT = 16,            // blocks, on every target
  RESERVED_SHARED_BYTES = 1024,  // that CUDA takes for each block
  WIDEST_VECTOR = 16,            // bytes of one cp.async
  NARROWEST_VECTOR = 4,
};

// The ring that is aimed at.
enum {
  LEAST_SLOTS = 2,
  ENOUGH_SLOTS = 3,
  USUAL_SLOTS = 4,
  MOST_SLOTS = 8,
  DEEP_RING_BYTES = 64 * 1024,  // more than this is taken only to reach USUAL_SLOTS
};

// These only keep the list short. They are not fitted to timings.
enum {
  THIN_ROWS = 32,  // a tile with no more has steps twice as deep
  SHORT_LINE_BYTES = 64,
  LONG_LINE_BYTES = 128,
  MOST_SPLIT = 32,
  MOST_SPLIT_BLOCKS = 4,  // for each multiprocessor
  LEAST_SPLIT_STEPS = 4,
};

eg_sym eg_mma_has_vectors(eg_syms *syms, const eg_product *product, const eg_mma_source *source, int segment,
                          int bytes) {
  const eg_lines layout = eg_operand_lines(syms, eg_mma_operand_in(product, source, segment), source->extent,
                                           eg_segment(product, segment)->k, source->k_major);
  return eg_sym_and(syms, eg_lines_aligned(syms, &layout, bytes),
                    eg_lines_have_runs(syms, &layout, 0, bytes / layout.element_bytes));
}

static unsigned segments_without_vectors(const eg_gemm_problem *problem, const eg_mma_source *source, int bytes) {
  const eg_product *product = problem->stage->product;
  unsigned lacking = 0;
  for (int i = 0; i < eg_segment_count(product); i++) {
    if (!eg_sym_could_assume(problem->syms, eg_mma_has_vectors(problem->syms, product, source, i, bytes)))
      lacking |= 1U << i;
  }
  return lacking;
}

static int widest_vector(const eg_gemm_problem *problem, const eg_mma_source *source) {
  for (int bytes = WIDEST_VECTOR; bytes >= NARROWEST_VECTOR; bytes /= 2) {
    if (!segments_without_vectors(problem, source, bytes)) return bytes;
  }
  return 0;
}

typedef enum operand_name { A, B } operand_name;
typedef enum origin { IN_PLACE, REPACKED } origin;

static eg_mma_source source_of(const eg_gemm_problem *problem, operand_name which, origin from) {
  const eg_stage *stage = problem->stage;
  const bool is_b = which == B, repacked = from == REPACKED;
  const eg_mma_source plain = {
      .name = is_b ? "b" : "a",
      .operand = *eg_operand_in(stage->product, eg_longest_segment(problem->syms, stage->product), is_b),
      .extent = is_b ? stage->cols : stage->rows,
      .k_major = true,
      .is_b = is_b};
  eg_mma_source source = plain;
  const bool tiles_start_anywhere = !is_b && eg_grouping_of(problem) == EG_GROUPS_SPLIT_M;
  if (source.operand.k_stride != EG_SYM_ONE && eg_type_bits(source.operand.type) >= 16 && !tiles_start_anywhere) {
    source.paired =
        is_b && !repacked && !stage->product->segments && eg_pair_parts(problem->syms, &source.operand, &source.extent);
    source.k_major = !eg_map_is_contiguous(&source.operand.outer);
  }
  if (repacked) source.repacked = segments_without_vectors(problem, &source, WIDEST_VECTOR);
  source.vector_bytes = repacked ? WIDEST_VECTOR : widest_vector(problem, &source);
  return source.vector_bytes ? source : plain;
}

static int operand_registers(const eg_mma_settings *s, const eg_mma_source *source) {
  const int distances = eg_mma_chunks(s, source) / source->operand.parts;
  return 2 * eg_base_count(&source->operand.bases) +
         distances * (source->operand.outer.rank > 1 || !source->vector_bytes ? 2 : 1) +
         eg_mma_element_loads(s, source) * 5 / 4;
}

static void assign_registers(const eg_gemm_problem *problem, eg_mma_settings *s) {
  s->scales = eg_fit_scales(problem->syms, problem->epilogues[0], &s->tile, s->step_k, eg_mma_eights(s) * 8, false);
  const int accumulators = eg_mma_atoms(s) * eg_mma_eights(s) * 4;
  const int fragments = eg_mma_atoms(s) * 4 + eg_mma_eights(s) * 2;
  const int terms = s->compensated || s->widened ? fragments : 0;
  s->registers = BOOKKEEPING_REGISTERS + accumulators * (s->compensated ? 2 : 1) + fragments + terms +
                 s->scales.registers + (s->promoted ? accumulators / 2 : 0) + operand_registers(s, &s->x) +
                 operand_registers(s, &s->y);
  if (problem->stage->product->segments) s->registers += SEGMENT_REGISTERS;
  s->fragment_sets =
      s->registers + fragments <= EG_MMA_MOST_REGISTERS && !eg_scales_sums(problem->stage->product) ? 2 : 1;
  s->registers += (s->fragment_sets - 1) * fragments;
  s->resident = 2 * eg_mma_threads(s) * s->registers <= REGISTER_FILE ? 2 : 1;
}

static int room_for(const eg_gemm_problem *problem, int resident) {
  return (problem->target->shared_bytes + RESERVED_SHARED_BYTES) / resident - RESERVED_SHARED_BYTES;
}

// The launch bounds promise `resident`. Small blocks with a ring that never turns fit many times over.
int eg_mma_resident_blocks(const eg_gemm_problem *problem, const eg_mma_settings *s) {
  if (!eg_mma_has_one_step(problem, s)) return s->resident;
  const int ring_bytes = s->slots * eg_mma_slot_bytes(s);
  const int bytes = ring_bytes > s->fit.shared_bytes ? ring_bytes : s->fit.shared_bytes;
  int blocks = s->resident;
  while (blocks < MOST_RESIDENT && room_for(problem, blocks + 1) >= bytes &&
         (blocks + 1) * eg_mma_threads(s) * s->registers <= REGISTER_FILE) {
    blocks++;
  }
  return blocks;
}

static bool loads_elementwise(const eg_mma_settings *s) { return !s->x.vector_bytes || !s->y.vector_bytes; }

// Elements that are loaded one by one wait in registers for one step, so a deeper ring would only delay the start.
static int wanted_slots(const eg_mma_settings *s) {
  if (loads_elementwise(s)) return ENOUGH_SLOTS;
  const int deep = DEEP_RING_BYTES / eg_mma_slot_bytes(s);
  return deep < USUAL_SLOTS ? USUAL_SLOTS : deep > MOST_SLOTS ? MOST_SLOTS : deep;
}

static bool assign_slots(const eg_gemm_problem *problem, eg_mma_settings *s) {
  const int slot_bytes = eg_mma_slot_bytes(s), wanted = eg_mma_has_one_step(problem, s) ? LEAST_SLOTS : wanted_slots(s);
  if (room_for(problem, s->resident) < ENOUGH_SLOTS * slot_bytes) s->resident = 1;
  const int most = room_for(problem, s->resident) / slot_bytes;
  s->slots = most < wanted ? most : wanted;
  return s->slots >= LEAST_SLOTS;
}

// Returns why the tile does not fit, or NULL.
static const char *assign_epilogue(const eg_gemm_problem *problem, eg_mma_settings *s) {
  const int share = REGISTER_FILE / (eg_mma_threads(s) * s->resident);
  const int limit = share < EG_MMA_MOST_REGISTERS ? share : EG_MMA_MOST_REGISTERS;
  s->tile.spare_registers = limit - eg_mma_atoms(s) * eg_mma_eights(s) * 4;
  s->tile.idle_registers = limit - s->registers;
  for (int level = 0; level < EG_BUFFERING_LEVELS; level++) {
    s->fit = eg_fit_epilogue(problem->epilogues[0], &s->tile, level);
    if (s->fit.refused) return s->fit.refused;
    // Buffered inputs have to wait for the ring's memory.
    s->early_inputs = s->fit.in_bytes == 0 && s->registers + EARLY_INPUT_REGISTERS <= limit;
    if (s->fit.shared_bytes <= room_for(problem, s->resident)) return NULL;
  }
  return EG_LACKS_SHARED_MEMORY;
}

eg_candidate eg_mma_describe(const void *settings) {
  const eg_mma_settings *s = settings;
  return (eg_candidate){
      .family = "mma",
      .schedule = "multistage",
      .tile = {eg_mma_tile_rows(s) * s->x.operand.parts, s->tile.warpgroups * eg_mma_eights(s) * 8, s->step_k},
      .cluster = {1, 1},
      .warps = eg_mma_threads(s) / 32,
      .k_split = s->split,
      .spread = 1,
      .copies = {s->x.repacked != 0, s->y.repacked != 0},
      .loads_elementwise = loads_elementwise(s)};
}

static const char *name_of(const eg_gemm_problem *problem, const char *product, const eg_mma_settings *s) {
  const eg_candidate c = eg_mma_describe(s);
  eg_text name = {problem->scope};
  eg_text_add(&name, "sm%s_mma_%s_%dx%dx%d_%dwarps%s", problem->target->name + sizeof "sm", product, c.tile[0],
              c.tile[1], c.tile[2], c.warps, c.loads_elementwise ? "_gather" : "");
  if (s->x.repacked || s->y.repacked) {
    eg_text_add(&name, "_repack%s%s", s->x.repacked ? "a" : "", s->y.repacked ? "b" : "");
  }
  if (s->split > 1) eg_text_add(&name, "_split%d", s->split);
  return eg_text_string(&name);
}

static void add_offer(eg_gemm_problem *problem, const char *product, const eg_mma_settings *s) {
  eg_mma_settings *kept = EG_NEW(problem->scope, eg_mma_settings, 1);
  *kept = *s;
  *EG_PUSH(problem->scope, problem->offers, problem->offer_count) =
      (eg_schedule){.family = &eg_mma_family,
                    .name = name_of(problem, product, s),
                    .microseconds = eg_mma_microseconds(problem, s),
                    .tile_rows = eg_mma_tile_rows(s),
                    .tile_cols = s->tile.cols,
                    .joinable = !s->x.repacked && !s->y.repacked,
                    .threads = eg_mma_threads(s),
                    .cluster = 1,
                    .jobs = eg_mma_tiles(problem, s) * s->split,
                    .settings = kept};
}

static void offer_splits(eg_gemm_problem *problem, const char *product, eg_mma_settings s) {
  const bool may_split =
      !eg_grouping_of(problem) && (!problem->options->batch_invariant || problem->stage->product->integer);
  for (s.split = 1; s.split <= (may_split ? MOST_SPLIT : 1); s.split *= 2) {
    const bool fills_gpu = eg_mma_tiles(problem, &s) > (int64_t)MOST_SPLIT_BLOCKS * problem->processors / s.split;
    if (s.split > 1 && (fills_gpu || problem->k < (int64_t)LEAST_SPLIT_STEPS * s.split * s.step_k)) break;
    add_offer(problem, product, &s);
  }
}

// A tile that would spill registers is offered only if it is `needed`.
static void offer_depths(eg_gemm_problem *problem, const char *product, eg_mma_settings s, bool needed) {
  const bool thin = eg_mma_tile_rows(&s) * s.x.operand.parts <= THIN_ROWS;
  const bool is_shallow = problem->k * eg_mma_element_bytes(&s.x) <= SHORT_LINE_BYTES;
  const int shortest = thin && !needed && !is_shallow ? LONG_LINE_BYTES : SHORT_LINE_BYTES;
  const int longest = thin ? 2 * LONG_LINE_BYTES : LONG_LINE_BYTES;
  for (int line_bytes = shortest; line_bytes <= longest; line_bytes *= 2) {
    s.step_k = line_bytes / eg_mma_element_bytes(&s.x);
    if (s.step_k * eg_type_bits(s.y.operand.type) < 8 * WIDEST_VECTOR) continue;  // 4-bit weights against f32
    assign_registers(problem, &s);
    const char *misfit = s.registers > EG_MMA_MOST_REGISTERS && !needed ? EG_LACKS_REGISTERS
                         : assign_slots(problem, &s)                    ? assign_epilogue(problem, &s)
                                                                        : EG_LACKS_SHARED_MEMORY;
    if (misfit) {
      eg_add_misfit(problem, name_of(problem, product, &s), misfit);
    } else {
      offer_splits(problem, product, s);
    }
  }
}

// Where a warp must hold whole blocks of a reduction across columns, and the usual tiles may not.
static void offer_block_tile(eg_gemm_problem *problem, const char *product, eg_mma_settings s) {
  const eg_epilogue *epilogue = problem->epilogues[0];
  const int64_t block = epilogue->col_block == EG_WHOLE ? (epilogue->example_cols + 15) / 16 * 16 : epilogue->col_block;
  const int cols = block < 16 ? 16 : (int)block;
  for (int warps = 2; warps <= 8; warps *= 2) {
    s.tile =
        (eg_warp_tile){.warpgroups = 1, .warpgroup_warps = warps, .atoms = 1, .cols = cols, .paired_cols = s.y.paired};
    offer_depths(problem, product, s, true);
  }
}

// A warp's atoms and columns count all parts. No two rows share both their tile and their number of warps.
static const eg_warp_tile warp_layouts[] = {
    {.warpgroup_warps = 2, .atoms = 4, .warpgroups = 4, .cols = 64},
    {.warpgroup_warps = 4, .atoms = 4, .warpgroups = 2, .cols = 64},
    {.warpgroup_warps = 2, .atoms = 4, .warpgroups = 2, .cols = 64},
    {.warpgroup_warps = 2, .atoms = 4, .warpgroups = 4, .cols = 32},
    {.warpgroup_warps = 1, .atoms = 4, .warpgroups = 4, .cols = 32},
    {.warpgroup_warps = 2, .atoms = 2, .warpgroups = 4, .cols = 32},
    {.warpgroup_warps = 4, .atoms = 2, .warpgroups = 2, .cols = 32},
    {.warpgroup_warps = 2, .atoms = 2, .warpgroups = 2, .cols = 32},
    {.warpgroup_warps = 1, .atoms = 2, .warpgroups = 4, .cols = 32},
    {.warpgroup_warps = 2, .atoms = 1, .warpgroups = 2, .cols = 32},
    {.warpgroup_warps = 2, .atoms = 1, .warpgroups = 2, .cols = 16},
    {.warpgroup_warps = 1, .atoms = 1, .warpgroups = 4, .cols = 32},
    {.warpgroup_warps = 1, .atoms = 1, .warpgroups = 4, .cols = 16},
    {.warpgroup_warps = 1, .atoms = 1, .warpgroups = 2, .cols = 16},
    {.warpgroup_warps = 1, .atoms = 2, .warpgroups = 1, .cols = 32},
    {.warpgroup_warps = 1, .atoms = 1, .warpgroups = 1, .cols = 16},
};

static void offer_tiles(eg_gemm_problem *problem, const char *product, eg_mma_settings s) {
  const eg_epilogue *epilogue = problem->epilogues[0];
  for (int i = 0; i < EG_COUNT(warp_layouts); i++) {
    s.tile = warp_layouts[i];
    if (eg_mma_threads(&s) == 32 && problem->batches < problem->processors) continue;  // lone warps serve tiny batches
    s.tile.atoms /= epilogue->row_parts;
    while (s.tile.cols * epilogue->col_parts > warp_layouts[i].cols) s.tile.cols /= 2;
    s.tile.paired_cols = s.y.paired;
    if (s.tile.atoms > 0 && s.tile.cols >= 8) offer_depths(problem, product, s, false);
  }
  if (epilogue->col_block != EG_PER_TILE) offer_block_tile(problem, product, s);
}

static bool may_repack(const eg_gemm_problem *problem, const eg_mma_source *source) {
  return !problem->syms->general && source->vector_bytes < WIDEST_VECTOR;
}

static void offer_sources_of_b(eg_gemm_problem *problem, eg_mma_settings s) {
  const char *name = eg_product_name(problem);
  s.y = source_of(problem, B, IN_PLACE);
  offer_tiles(problem, name, s);
  if (!may_repack(problem, &s.y)) return;
  s.y = source_of(problem, B, REPACKED);
  offer_tiles(problem, name, s);
}

void eg_mma_offer(eg_gemm_problem *problem) {
  const eg_options *options = problem->options;
  if (eg_is_indexed(problem->stage->product)) return;
  // Families round their sums differently, so a choice between them would make a row's bits depend on M.
  if (options->batch_invariant && problem->offer_count > 0) return;
  const eg_type type = problem->stage->product->a.type;
  eg_mma_settings s = {.compensated = type == EG_F32 && !options->tf32,
                       .widened = eg_type_is_fp8(type) && problem->target->capability < 89};
  s.promoted = s.compensated || eg_scales_sums(problem->stage->product) ||
               (eg_type_is_fp8(type) && !s.widened && !options->fast_accum);
  s.x = source_of(problem, A, IN_PLACE);
  offer_sources_of_b(problem, s);
  if (!may_repack(problem, &s.x)) return;
  s.x = source_of(problem, A, REPACKED);
  offer_sources_of_b(problem, s);
}
