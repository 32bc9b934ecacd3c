// Lists the schedules that the Hopper family has for a product.
#include "cuda/families/hopper/hopper.h"
#include "cuda/families/parallel_split.h"
#include "runtime/types.h"

const eg_family eg_hopper_family = {eg_hopper_offer, eg_hopper_generate};

enum {
  DEEP_RING_BYTES = 192 * 1024,     // covers the latency of memory at the tensor cores' full rate
  SHALLOW_RING_BYTES = 120 * 1024,  // where full-size inputs make better use of the rest
  NARROW_RING_BYTES = 128 * 1024,   // narrow weights in decoding measured slower with more
  MOST_CLUSTER = 8,
  MAIN_LOOP_REGISTERS = 24,
  MOST_FRAGMENT_REGISTERS = 64,
  ONE_WARPGROUP_REGISTERS = 248,
  THREE_WARPGROUPS_REGISTERS = 112,  // of 128, since with the loader one scheduler has four warps
};

static bool suits_tma(const eg_gemm_problem *problem, eg_hopper_source *source) {
  eg_syms *syms = problem->syms;
  const eg_lines layout =
      eg_operand_layout(syms, &source->operand, source->extent, problem->stage->product->k, source->k_major);
  const int shortest = source->k_major ? 8 : 64;
  source->alignment = 128;
  while (source->alignment > 16 && !eg_sym_could_assume(syms, eg_layout_aligned(syms, &layout, source->alignment)))
    source->alignment /= 2;
  source->run = 256;
  while (source->run >= shortest &&
         !eg_sym_could_assume(syms, eg_layout_has_runs(syms, &layout, source->k_major, source->run))) {
    source->run /= 2;
  }
  if (source->grouped && source->operand.outer.rank > 1) return false;
  return source->run >= shortest && eg_sym_could_assume(syms, eg_layout_suits_tma(syms, &layout));
}

// Interleaved parts of an operand that is contiguous along its rows, which no box can take apart.
static bool try_pairs(const eg_gemm_problem *problem, eg_hopper_source *source) {
  eg_hopper_source pairs = *source;
  if (!eg_pair_parts(problem->syms, &pairs.operand, &pairs.extent)) return false;
  pairs.paired = true;
  pairs.k_major = false;
  if (!suits_tma(problem, &pairs)) return false;
  *source = pairs;
  return true;
}

static eg_hopper_source repacked(eg_hopper_source source) {
  source.repacked = true;
  source.run = 256;
  source.alignment = 128;
  return source;
}

static eg_hopper_source source_of(const eg_gemm_problem *problem, bool is_b, bool is_y) {
  const eg_stage *stage = problem->stage;
  eg_hopper_source source = {is_b ? "b" : "a", is_b ? stage->product->b : stage->product->a,
                             is_b ? stage->cols : stage->rows};
  source.grouped = !is_b && eg_grouping_of(problem) == EG_GROUPS_SPLIT_M;
  // wgmma transposes nothing narrower, and a box must start at a multiple of 16 bytes.
  const bool may_transpose = eg_type_bits(source.operand.type) == 16 && !source.grouped;
  source.k_major =
      source.operand.k_stride == EG_SYM_ONE || !may_transpose || !eg_map_is_contiguous(&source.operand.outer);
  if (suits_tma(problem, &source) || (is_y && may_transpose && try_pairs(problem, &source))) return source;
  return repacked(source);
}

// Of a tensor map's five dimensions, a box takes two.
static bool copy_would_suit_tma(const eg_operand *operand) {
  int dimensions = operand->parts > 1;
  for (int digit = 0; digit < operand->batch.rank; digit++) dimensions += operand->batch.stride[digit] != EG_SYM_ZERO;
  return dimensions <= 3;
}

static bool tile_is_possible(const eg_hopper_settings *s) {
  const int lines = eg_hopper_y_lines(s), part_lines = lines / s->y.operand.parts;
  const bool integer = !eg_type_is_float(s->y.operand.type);
  return lines <= 256 && (s->y.k_major || part_lines % 64 == 0) && (!integer || lines <= 32 || lines % 16 == 0);
}

static void fit_scales(const eg_gemm_problem *problem, eg_hopper_settings *s, int mma_cols) {
  const bool late = s->scales.late;
  s->mma_cols = mma_cols;
  s->scales =
      eg_fit_scales(problem->syms, problem->epilogues[s->swapped], &s->tile, eg_hopper_step_k(s), mma_cols, late);
  if (late) s->scales.registers += eg_hopper_accumulators(s) + mma_cols;  // a run's sums, and y
}

static int thread_registers(const eg_hopper_settings *s) {
  return s->tile.warpgroups == 1   ? ONE_WARPGROUP_REGISTERS
         : s->tile.warpgroups == 2 ? eg_hopper_math_registers(s)
                                   : THREE_WARPGROUPS_REGISTERS;
}

static bool assign_registers(const eg_gemm_problem *problem, eg_hopper_settings *s) {
  const int accumulators = eg_hopper_accumulators(s), lines = eg_hopper_y_lines(s);
  const int spare = s->tile.spare_registers = thread_registers(s) - accumulators;
  fit_scales(problem, s, lines);
  const int step = eg_type_is_float(s->y.operand.type) || lines <= 64 ? 16 : 32;  // of the widths that halve
  if (s->promoted && lines / 2 + MAIN_LOOP_REGISTERS + s->scales.registers > spare && lines % step == 0)
    fit_scales(problem, s, lines / 2);
  const int fragments =
      eg_hopper_unpacks(s) ? (s->scales.late ? 4 : 16 * s->slices) * s->tile.atoms * s->x.operand.parts : 0;
  const int partial = !s->promoted ? 0 : s->mma_cols > 64 ? s->mma_cols / 2 : 32;
  // Against 16 bits a slice has half the weights, so as long a line of them takes twice the fragments.
  return spare >= MAIN_LOOP_REGISTERS + fragments + partial + s->scales.registers &&
         fragments <= MOST_FRAGMENT_REGISTERS * (eg_hopper_dequantizes(s) ? 2 : 1);
}

// Each slot has two barriers, and each warp has one.
static int most_slots(const eg_hopper_settings *s) {
  const int with_barriers = (EG_HOPPER_BARRIER_BYTES / 8 - (s->tile.warpgroups == 3 ? 12 : 8)) / 2;
  if (!eg_hopper_unpacks(s) || !eg_hopper_streams(s)) return with_barriers;
  const int narrow = NARROW_RING_BYTES / eg_hopper_slot_bytes(s);
  return narrow < 3 ? 3 : narrow < with_barriers ? narrow : with_barriers;
}

// Takes the richest buffering that leaves a deep ring; if none does, the richest that leaves as deep a ring as any.
// Returns why the tile does not fit, or NULL.
static const char *assign_shared_memory(const eg_gemm_problem *problem, eg_hopper_settings *s) {
  const bool waits_for_inputs = problem->epilogues[s->swapped]->load_sweeps > 0;
  const int room = problem->target->shared_bytes - EG_HOPPER_BARRIER_BYTES;
  const int slot_bytes = eg_hopper_slot_bytes(s), ring_bytes = waits_for_inputs ? SHALLOW_RING_BYTES : DEEP_RING_BYTES;
  const int most = most_slots(s), deep = (ring_bytes + slot_bytes - 1) / slot_bytes;
  const int wanted = deep < most ? deep : most;
  s->slots = 0;
  for (int level = 0; level < EG_BUFFERING_LEVELS && s->slots < wanted; level++) {
    if (level == EG_BUFFERING_LEVELS - 1 && s->slots >= 3) break;  // its small pieces cost more than a slot gains
    const eg_epilogue_fit fit = eg_fit_epilogue(problem->epilogues[s->swapped], &s->tile, level);
    if (fit.refused) return fit.refused;
    const int slots = (room - fit.shared_bytes) / slot_bytes;
    if (slots <= s->slots) continue;
    s->slots = slots < most ? slots : most;
    s->fit = fit;
  }
  return s->slots >= 2 ? NULL : EG_LACKS_SHARED_MEMORY;
}

static bool split_fits(const eg_gemm_problem *problem, const eg_hopper_settings *s, int64_t blocks) {
  const int owner_warps = eg_hopper_owner_warps(problem->epilogues[s->swapped]);
  const int owned = (s->tile.warpgroups * 4 / owner_warps + s->split - 1) / s->split * owner_warps;
  const int inbox_bytes = owned * (s->split - 1) * eg_hopper_accumulators(s) * 128;
  return !s->pingpong && s->k_partitions == 1 && !eg_grouping_of(problem) && !problem->options->batch_invariant &&
         eg_hopper_multicast_blocks(s) * s->split <= MOST_CLUSTER &&
         inbox_bytes <= s->slots * eg_hopper_slot_bytes(s) && problem->k >= (int64_t)s->split * eg_hopper_step_k(s) &&
         blocks * s->split <= 2LL * problem->processors;
}

static const char *name_of(const eg_gemm_problem *problem, const char *product, const eg_hopper_settings *s) {
  eg_text name = {problem->scope};
  const int x = eg_hopper_x_lines(s), y = eg_hopper_y_lines(s);
  eg_text_add(&name, "sm90a_wgmma_%s_%dx%dx%d_%s%s%s", product, s->swapped ? y : x, s->swapped ? x : y,
              eg_hopper_step_k(s),
              s->pingpong               ? "pingpong"
              : s->tile.warpgroups >= 2 ? "shared"
                                        : "single",
              s->swapped ? "_swapped" : "",
              eg_hopper_multicast_blocks(s) == 1     ? ""
              : (s->cluster_down == 2) != s->swapped ? "_pairm"
                                                     : "_pairn");
  if (s->k_partitions > 1) eg_text_add(&name, "_ranges%d", s->k_partitions);
  if (s->split > 1) eg_text_add(&name, "_split%d", s->split);
  return eg_text_string(&name);
}

static void add_offer(eg_gemm_problem *problem, const char *product, const eg_hopper_settings *s) {
  eg_hopper_settings *kept = EG_NEW(problem->scope, eg_hopper_settings, 1);
  *kept = *s;
  const int warpgroup_rows = s->tile.atoms * 64;
  *EG_PUSH(problem->scope, problem->offers, problem->offer_count) =
      (eg_schedule){&eg_hopper_family,
                    name_of(problem, product, s),
                    eg_hopper_microseconds(problem, s),
                    s->swapped,
                    s->swapped ? s->tile.cols : warpgroup_rows,
                    s->swapped ? warpgroup_rows : s->tile.cols,
                    kept};
}

static void offer_clusters(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  static const int splits[] = {1, 2, 3, 4, 8};
  const int64_t rows = s.swapped ? problem->cols : problem->rows, cols = s.swapped ? problem->rows : problem->cols;
  const int64_t down = (rows + eg_hopper_tile_rows(&s) - 1) / eg_hopper_tile_rows(&s);
  const int64_t across = (cols + s.tile.cols - 1) / s.tile.cols;
  // A loader's fence (kernels/hopper/loader.cuh) is not known to wait for the other block's reads.
  for (int shape = 0; shape < (s.scales.late ? 1 : 3); shape++) {
    s.cluster_down = shape == 1 ? 2 : 1;
    s.cluster_across = shape == 2 ? 2 : 1;
    // A pair along M leaves more of each group's last tile empty, which only long groups repay.
    if ((shape == 1 && (down < (s.x.grouped ? 4 : 2) || s.tile.cols < 32)) ||
        (shape == 2 && across < (s.y.grouped ? 4 : 2)))
      continue;
    for (int i = 0; i < EG_COUNT(splits); i++) {
      s.split = splits[i];
      if (s.split == 1 || split_fits(problem, &s, problem->batches * down * across)) add_offer(problem, product, &s);
    }
  }
}

// Small tiles may have deep slots, for fewer barriers and longer runs of each row; so may those that unpack or
// scale, which have work to do once a slot.
static void offer_depths(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  s.slices = 1;
  const int slice_bytes = eg_hopper_slot_bytes(&s);
  const int deepest = eg_hopper_unpacks(&s) || eg_is_scaled(problem->stage->product) ? 64 * 1024 : 48 * 1024;
  for (; s.slices <= 4 && (s.slices == 1 || s.slices * slice_bytes <= deepest); s.slices *= 2) {
    if (s.slices == 1 && slice_bytes <= 12 * 1024) continue;  // the ring would be too small
    const char *misfit = assign_registers(problem, &s) ? assign_shared_memory(problem, &s) : EG_LACKS_REGISTERS;
    if (misfit) {
      eg_add_misfit(problem, name_of(problem, product, &s), misfit);
    } else {
      offer_clusters(problem, product, s);
    }
  }
}

// Swapping serves few rows, and sizes that the tensor cores' 64 rows would round up too far.
static bool width_is_wanted(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const int lines = eg_hopper_y_lines(s);
  if (s->scales.late && lines > 32) return false;
  if (!s->swapped)
    return lines >= (s->tile.warpgroups == 2 ? 64 : 32) && (lines % 32 == 0 || (lines > 64 && s->tile.warpgroups == 2));
  const int64_t rows = problem->rows < 1024 ? problem->rows : 1024;
  // With batch_invariant, whether any tile fits must not depend on M.
  return (lines * 8 >= rows || problem->options->batch_invariant) && (lines <= 64 || s->tile.cols < 2 * rows);
}

static void offer_widths(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  for (s.tile.cols = 8; s.tile.cols <= 256; s.tile.cols += s.tile.cols < 16 ? 8 : 16) {
    if (width_is_wanted(problem, &s) && tile_is_possible(&s)) offer_depths(problem, product, s);
  }
}

// Offers large tiles on a problem of more batches and a shorter K, where one wave takes them all.
static void offer_k_partitions(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  enum { MOST_K_PARTITIONS = 8, SHORTEST_PARTITION = 1024 };
  const int64_t tiles = problem->batches * ((problem->rows + 127) / 128) * ((problem->cols + 255) / 256);
  if (problem->options->batch_invariant || problem->rows <= 64 || s.scales.late || !eg_can_partition_k(problem->stage))
    return;
  for (s.k_partitions = 2; s.k_partitions <= MOST_K_PARTITIONS; s.k_partitions++) {
    if (tiles * s.k_partitions > problem->processors || problem->k < (int64_t)s.k_partitions * SHORTEST_PARTITION)
      return;
    eg_gemm_problem partitioned = *problem;
    const eg_stage *partial = eg_partial_stage(problem->syms, problem->stage, s.k_partitions, EG_SYM_ZERO);
    partitioned.epilogues[s.swapped] = eg_analyse_epilogue(problem->syms, problem->options, partial, s.swapped);
    partitioned.batches *= s.k_partitions;
    partitioned.k = (problem->k + s.k_partitions - 1) / s.k_partitions;
    for (s.tile.cols = 128; s.tile.cols <= 256; s.tile.cols += 64) offer_depths(&partitioned, product, s);
    problem->offers = partitioned.offers;
    problem->offer_count = partitioned.offer_count;
    problem->misfits = partitioned.misfits;
    problem->misfit_count = partitioned.misfit_count;
  }
}

static bool warp_layout_is_wanted(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  if (s->pingpong && eg_grouping_of(problem)) return false;  // each must know its partner's steps
  // Late scales keep a multiprocessor nearly as busy as memory does, so they need tiles that leave none idle.
  if (s->scales.late) return true;
  if (s->tile.warpgroups > 2 || s->tile.atoms > 2) return false;
  // Two atoms for a lone warpgroup serve only blocks of 128 rows.
  return s->tile.warpgroups >= s->tile.atoms || problem->epilogues[s->swapped]->row_block != EG_PER_TILE;
}

static void offer_warp_layouts(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  static const struct {
    int warpgroups, atoms;
    bool pingpong;
  } layouts[] = {{2, 1, false}, {2, 2, false}, {2, 1, true},  {2, 2, true},
                 {1, 1, false}, {1, 2, false}, {3, 1, false}, {1, 5, false}};
  for (int i = 0; i < EG_COUNT(layouts); i++) {
    s.pingpong = layouts[i].pingpong;
    s.tile = (eg_warp_tile){.warpgroups = layouts[i].warpgroups,
                            .warpgroup_warps = 4,
                            .atoms = layouts[i].atoms,
                            .paired_cols = s.y.paired};
    if (!warp_layout_is_wanted(problem, &s)) continue;
    offer_widths(problem, product, s);
    if (i == 0 && s.swapped == eg_hopper_unpacks(&s)) offer_k_partitions(problem, product, s);
  }
}

// TMA is slow on lines that start inside a 128-byte line of memory, so an operand that is read often may repay a copy.
static void offer_aligned_copies(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  enum { OFTEN = 2048 };
  const bool x = s.x.alignment < 128 && (s.swapped ? problem->rows : problem->cols) >= OFTEN;
  const bool y = s.y.alignment < 128 && (s.swapped ? problem->cols : problem->rows) >= OFTEN;
  if (x) s.x = repacked(s.x);
  if (y) s.y = repacked(s.y);
  if (x || y) offer_warp_layouts(problem, eg_format(problem->scope, "%s_copied", product), s);
}

void eg_hopper_offer(eg_gemm_problem *problem) {
  const eg_product *product = problem->stage->product;
  if (!problem->target->wgmma || problem->wide || (product->a.type == EG_F32 && !problem->options->tf32)) return;
  if (!copy_would_suit_tma(&product->a) || !copy_would_suit_tma(&product->b)) return;
  const char *name = eg_product_name(problem);
  const bool unpacks = eg_type_bits(product->b.type) < eg_type_bits(product->a.type);  // only x can be in registers
  if (eg_scales_sums(product) && eg_has_zero_points(product)) return;  // the sums of a's rows would double the work
  if (unpacks && eg_grouping_of(problem) == EG_GROUPS_SPLIT_K) return;
  for (int swapped = unpacks; swapped <= (unpacks || problem->rows <= 1536 || problem->options->batch_invariant);
       swapped++) {
    eg_hopper_settings s = {source_of(problem, swapped, false), source_of(problem, !swapped, true), swapped};
    s.k_partitions = 1;
    s.promoted = eg_scales_sums(product) || (eg_type_is_fp8(product->a.type) && !problem->options->fast_accum);
    offer_warp_layouts(problem, name, s);
    offer_aligned_copies(problem, name, s);
    // It rounds differently, so it must not be chosen for some M alone.
    s.scales.late = eg_can_scale_late(product) && s.y.k_major && !problem->options->batch_invariant;
    if (s.scales.late) offer_warp_layouts(problem, eg_format(problem->scope, "%s_late", name), s);
  }
}
