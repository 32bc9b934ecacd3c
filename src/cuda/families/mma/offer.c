// Lists the schedules that the mma.sync family has for a product.
#include "cuda/families/mma/mma.h"
#include "runtime/types.h"

const eg_family eg_mma_family = {eg_mma_offer, eg_mma_generate};

enum {
  BOOKKEEPING_REGISTERS = 32,
  EARLY_INPUT_REGISTERS = 12,
  MOST_SLOTS = 8,
  DEEP_RING_BYTES = 64 * 1024,  // more than this is taken only to reach four slots
  MOST_SPLIT = 32,
};

eg_sym eg_mma_has_vectors(eg_syms *syms, const eg_mma_source *source, eg_sym k, int bytes) {
  const eg_lines layout = eg_operand_layout(syms, &source->operand, source->extent, k, source->k_major);
  return eg_sym_and(syms, eg_layout_aligned(syms, &layout, bytes),
                    eg_layout_has_runs(syms, &layout, 0, bytes / layout.element_bytes));
}

static int widest_vector(const eg_gemm_problem *problem, const eg_mma_source *source) {
  for (int bytes = 16; bytes >= 4; bytes /= 2) {
    const eg_sym holds = eg_mma_has_vectors(problem->syms, source, problem->stage->product->k, bytes);
    if (eg_sym_could_assume(problem->syms, holds)) return bytes;
  }
  return 0;
}

static eg_mma_source source_of(const eg_gemm_problem *problem, bool is_b, bool repacked) {
  const eg_stage *stage = problem->stage;
  const eg_mma_source plain = {is_b ? "b" : "a", is_b ? stage->product->b : stage->product->a,
                               is_b ? stage->cols : stage->rows, .k_major = true, .repacked = repacked};
  eg_mma_source source = plain;
  const bool tiles_start_anywhere = !is_b && eg_grouping_of(problem) == EG_GROUPS_SPLIT_M;
  if (source.operand.k_stride != EG_SYM_ONE && eg_type_bits(source.operand.type) >= 16 && !tiles_start_anywhere) {
    source.paired = is_b && !repacked && eg_pair_parts(problem->syms, &source.operand, &source.extent);
    source.k_major = !eg_map_is_contiguous(&source.operand.outer);
  }
  source.vector_bytes = repacked ? 16 : widest_vector(problem, &source);
  return source.vector_bytes ? source : plain;
}

static int operand_registers(const eg_mma_settings *s, const eg_mma_source *source) {
  const int distances = eg_mma_chunks(s, source) / source->operand.parts;
  return 2 + distances * (source->operand.outer.rank > 1 || !source->vector_bytes ? 2 : 1) +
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
  s->fragment_sets =
      s->registers + fragments <= EG_MMA_MOST_REGISTERS && !eg_scales_sums(problem->stage->product) ? 2 : 1;
  s->registers += (s->fragment_sets - 1) * fragments;
  s->resident = 2 * eg_mma_threads(s) * s->registers <= 64 * 1024 ? 2 : 1;
}

static int room_for(const eg_gemm_problem *problem, int resident) {
  return (problem->target->shared_bytes + 1024) / resident - 1024;
}

// Elements that are loaded one by one wait in registers for one step, so a deeper ring would only delay the start.
static bool assign_slots(const eg_gemm_problem *problem, eg_mma_settings *s) {
  const int slot_bytes = eg_mma_slot_bytes(s);
  int wanted = DEEP_RING_BYTES / slot_bytes;
  wanted = !s->x.vector_bytes || !s->y.vector_bytes ? 3 : wanted < 4 ? 4 : wanted > MOST_SLOTS ? MOST_SLOTS : wanted;
  if (room_for(problem, s->resident) < 3 * slot_bytes) s->resident = 1;
  const int most = room_for(problem, s->resident) / slot_bytes;
  s->slots = most < wanted ? most : wanted;
  return s->slots >= 2;
}

// Returns why the tile does not fit, or NULL.
static const char *assign_epilogue(const eg_gemm_problem *problem, eg_mma_settings *s) {
  const int share = 64 * 1024 / (eg_mma_threads(s) * s->resident);
  const int limit = share < EG_MMA_MOST_REGISTERS ? share : EG_MMA_MOST_REGISTERS;
  s->tile.spare_registers = limit - eg_mma_atoms(s) * eg_mma_eights(s) * 4;
  for (int level = 0; level < EG_BUFFERING_LEVELS; level++) {
    s->fit = eg_fit_epilogue(problem->epilogues[0], &s->tile, level);
    if (s->fit.refused) return s->fit.refused;
    // Buffered inputs have to wait for the ring's memory.
    s->early_inputs = s->fit.in_bytes == 0 && s->registers + EARLY_INPUT_REGISTERS <= limit;
    if (s->fit.shared_bytes <= room_for(problem, s->resident)) return NULL;
  }
  return EG_LACKS_SHARED_MEMORY;
}

static const char *name_of(const eg_gemm_problem *problem, const char *product, const eg_mma_settings *s) {
  const bool elementwise = !s->x.vector_bytes || !s->y.vector_bytes;
  eg_text name = {problem->scope};
  eg_text_add(&name, "sm%s_mma_%s_%dx%dx%d_%dwarps%s", problem->target->name + sizeof "sm", product,
              eg_mma_tile_rows(s) * s->x.operand.parts, s->tile.warpgroups * eg_mma_eights(s) * 8, s->step_k,
              eg_mma_threads(s) / 32, elementwise ? "_gather" : "");
  if (s->x.repacked || s->y.repacked) {
    eg_text_add(&name, "_repack%s%s", s->x.repacked ? "a" : "", s->y.repacked ? "b" : "");
  }
  if (s->split > 1) eg_text_add(&name, "_split%d", s->split);
  return eg_text_string(&name);
}

static void offer_splits(eg_gemm_problem *problem, const char *product, eg_mma_settings s) {
  const bool may_split =
      !eg_grouping_of(problem) && (!problem->options->batch_invariant || problem->stage->product->integer);
  for (s.split = 1; s.split <= (may_split ? MOST_SPLIT : 1); s.split *= 2) {
    const bool fills_gpu = eg_mma_tiles(problem, &s) > 4LL * problem->processors / s.split;
    if (s.split > 1 && (fills_gpu || problem->k < 4LL * s.split * s.step_k)) break;
    eg_mma_settings *kept = EG_NEW(problem->scope, eg_mma_settings, 1);
    *kept = s;
    *EG_PUSH(problem->scope, problem->offers, problem->offer_count) = (eg_schedule){&eg_mma_family,
                                                                                    name_of(problem, product, &s),
                                                                                    eg_mma_microseconds(problem, &s),
                                                                                    false,
                                                                                    eg_mma_tile_rows(&s),
                                                                                    s.tile.cols,
                                                                                    kept};
  }
}

// A tile that would spill registers is offered only if it is `needed`.
static void offer_depths(eg_gemm_problem *problem, const char *product, eg_mma_settings s, bool needed) {
  const bool thin = eg_mma_tile_rows(&s) * s.x.operand.parts <= 32;
  for (int line_bytes = thin && !needed ? 128 : 64; line_bytes <= (thin ? 256 : 128); line_bytes *= 2) {
    s.step_k = line_bytes / eg_mma_element_bytes(&s.x);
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

static void offer_tiles(eg_gemm_problem *problem, const char *product, eg_mma_settings s) {
  // A warp's atoms and columns count all parts. No two rows share both their tile and their number of warps.
  static const struct {
    int warpgroup_warps, atoms, warpgroups, cols;
  } layouts[] = {{2, 4, 4, 64}, {4, 4, 2, 64}, {2, 4, 2, 64}, {2, 4, 4, 32}, {1, 4, 4, 32},
                 {2, 2, 4, 32}, {4, 2, 2, 32}, {2, 2, 2, 32}, {1, 2, 4, 32}, {2, 1, 2, 32},
                 {2, 1, 2, 16}, {1, 1, 4, 32}, {1, 1, 4, 16}, {1, 1, 2, 16}};
  const eg_epilogue *epilogue = problem->epilogues[0];
  for (int i = 0; i < EG_COUNT(layouts); i++) {
    int cols = layouts[i].cols;
    while (cols * epilogue->col_parts > layouts[i].cols) cols /= 2;
    s.tile = (eg_warp_tile){.warpgroups = layouts[i].warpgroups,
                            .warpgroup_warps = layouts[i].warpgroup_warps,
                            .atoms = layouts[i].atoms / epilogue->row_parts,
                            .cols = cols,
                            .paired_cols = s.y.paired};
    if (s.tile.atoms > 0 && cols >= 8) offer_depths(problem, product, s, false);
  }
  if (epilogue->col_block != EG_PER_TILE) offer_block_tile(problem, product, s);
}

void eg_mma_offer(eg_gemm_problem *problem) {
  const eg_options *options = problem->options;
  // Families round their sums differently, so a choice between them would make a row's bits depend on M.
  if (options->batch_invariant && problem->offer_count > 0) return;
  const eg_type type = problem->stage->product->a.type;
  const char *name = eg_product_name(problem);
  const eg_mma_source x = source_of(problem, false, false), y = source_of(problem, true, false);
  eg_mma_settings s = {.compensated = type == EG_F32 && !options->tf32,
                       .widened = eg_type_is_fp8(type) && problem->target->capability < 89};
  s.promoted = s.compensated || eg_scales_sums(problem->stage->product) ||
               (eg_type_is_fp8(type) && !s.widened && !options->fast_accum);
  const bool may_repack = !problem->syms->general;
  for (int repack_x = 0; repack_x <= (may_repack && x.vector_bytes < 16); repack_x++) {
    for (int repack_y = 0; repack_y <= (may_repack && y.vector_bytes < 16); repack_y++) {
      s.x = repack_x ? source_of(problem, false, true) : x;
      s.y = repack_y ? source_of(problem, true, true) : y;
      offer_tiles(problem, name, s);
    }
  }
}
