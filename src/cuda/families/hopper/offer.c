// Lists the schedules that the Hopper family has for a product.
#include "cuda/families/hopper/hopper.h"
#include "cuda/families/hopper/indexed.h"
#include "runtime/types.h"

const eg_family eg_hopper_family = {.offer = eg_hopper_offer,
                                    .describe = eg_hopper_describe,
                                    .estimate = eg_hopper_microseconds,
                                    .write = eg_hopper_write,
                                    .generate = eg_hopper_generate};

// What fits a block.
enum {
  MAIN_LOOP_REGISTERS = 24,
  CURSOR_REGISTERS = 8,
  MOST_FRAGMENT_REGISTERS = 64,
  SLICE_FRAGMENT_REGISTERS = 16,  // for one atom: four instructions of four
  LATE_FRAGMENT_REGISTERS = 4,
  LEAST_PARTIAL_REGISTERS = 32,  // small shares are multiplied together (kernels/hopper/accumulate.cuh)
  ONE_WARPGROUP_REGISTERS = 248,
  THREE_WARPGROUPS_REGISTERS = 112,  // of 128, since with the loader one scheduler has four warps
  WIDEST_OF_THREE = 192,             // ptxas wants one wgmma to fit in the 128 that they are launched with
  MOST_STREAMED_SUMS = 192,          // more leave no registers for reading the other blocks'
  INDEXED_LOADER_REGISTERS = 32,
  MBARRIER_BYTES = 8,
};

// The ring that is aimed at.
enum {
  DEEP_RING_BYTES = 192 * 1024,     // covers the latency of memory at the tensor cores' full rate
  SHALLOW_RING_BYTES = 120 * 1024,  // where full-size inputs make better use of the rest
  NARROW_RING_BYTES = 128 * 1024,   // narrow weights in decoding measured slower with more
  LEAST_SLOTS = 2,
  ENOUGH_SLOTS = 3,
};

// These only keep the list short. They are not fitted to timings, and no result's correctness rests on them.
enum {
  MOST_SWAPPED_ROWS = 1536,       // beyond this M, swapping needs another reason
  MOST_TILES_OVER_ROWS = 8,       // a swapped tile is at least this fraction of M wide,
  MOST_COUNTED_ROWS = 1024,       // where M counts up to this
  MOST_LATE_ROWS = 32,            // of a, in a tile with late scales
  LIGHT_EPILOGUE = 4,             // instructions for each point
  NARROWEST_TILE = 32,            // for each warpgroup, unless swapped
  NARROWEST_MULTICAST = 32,       // columns of a y that two blocks share
  LEAST_GROUP_TILES_TO_PAIR = 4,  // a pair leaves more of each group's last tile empty
  MOST_SLICES = 4,
  SMALL_SLOT_BYTES = 12 * 1024,  // with no more, the ring would be too small
  DEEPEST_SLOT_BYTES = 48 * 1024,
  DEEPEST_BUSY_SLOT_BYTES = 64 * 1024,  // where each step has unpacking or scaling to do
  MOST_SPLIT_WAVES = 2,
  OFTEN_READ = 2048,  // the other operand's extent from which an aligned copy may pay
};

static bool tile_is_possible(const eg_hopper_settings *s) {
  const int lines = eg_hopper_y_lines(s), part_lines = lines / s->y.operand.parts;
  const bool integer = !eg_type_is_float(s->y.operand.type);
  const bool has_instruction = lines <= EG_WGMMA_MOST_COLS && (!integer || lines <= 32 || lines % 16 == 0);
  const bool has_whole_boxes = s->y.k_major || part_lines % EG_TMA_TRANSPOSED_ROWS == 0;
  const bool compiles = s->tile.warpgroups < 3 || lines <= WIDEST_OF_THREE;
  return has_instruction && has_whole_boxes && compiles;
}

static void fit_scales(const eg_gemm_problem *problem, eg_hopper_settings *s, int mma_cols) {
  const bool late = s->scales.late;
  s->mma_cols = mma_cols;
  s->scales =
      eg_fit_scales(problem->syms, problem->epilogues[s->swapped], &s->tile, eg_hopper_step_k(s), mma_cols, late);
  if (late) s->scales.registers += eg_hopper_accumulators(s) + mma_cols;  // a run's sums, and y
}

static int thread_registers(const eg_hopper_settings *s) {
  if (eg_hopper_math_registers(s)) return eg_hopper_math_registers(s);
  return s->tile.warpgroups == 1 ? ONE_WARPGROUP_REGISTERS : THREE_WARPGROUPS_REGISTERS;
}

static int fragment_registers(const eg_hopper_settings *s) {
  if (!eg_hopper_unpacks(s)) return 0;
  const int atoms = s->tile.atoms * s->x.operand.parts, sets = s->slices * atoms;
  if (s->scales.late) return LATE_FRAGMENT_REGISTERS * atoms;
  return SLICE_FRAGMENT_REGISTERS * (sets == 1 && !s->promoted ? 2 : sets);  // two steps then take turns
}

static int partial_registers(const eg_hopper_settings *s) {
  if (!s->promoted) return 0;
  return s->mma_cols / 2 > LEAST_PARTIAL_REGISTERS ? s->mma_cols / 2 : LEAST_PARTIAL_REGISTERS;
}

// Swapped, the group's end also masks every column of the epilogue.
static int walking_registers(const eg_hopper_settings *s) {
  return !s->walks_groups ? 0 : s->swapped ? 3 * CURSOR_REGISTERS : CURSOR_REGISTERS;
}

static bool assign_registers(const eg_gemm_problem *problem, eg_hopper_settings *s) {
  const bool has_small_loader = eg_hopper_math_registers(s) && eg_hopper_loader_registers(s) < INDEXED_LOADER_REGISTERS;
  if (eg_hopper_indexes(s) && has_small_loader) return false;
  const int accumulators = eg_hopper_accumulators(s), lines = eg_hopper_y_lines(s);
  const int spare = s->tile.spare_registers = thread_registers(s) - accumulators;
  fit_scales(problem, s, lines);
  const int step = eg_type_is_float(s->y.operand.type) || lines <= 64 ? 16 : 32;  // of the widths that halve
  const bool lacks_partials = s->promoted && lines / 2 + MAIN_LOOP_REGISTERS + s->scales.registers > spare;
  if (lacks_partials && lines % step == 0) fit_scales(problem, s, lines / 2);
  const int fragments = fragment_registers(s), partial = partial_registers(s);
  s->tile.idle_registers =
      spare - (MAIN_LOOP_REGISTERS + walking_registers(s) + fragments + partial + s->scales.registers);
  // Against 16 bits a slice has half the weights, so as long a line of them takes twice the fragments.
  return s->tile.idle_registers >= 0 && fragments <= MOST_FRAGMENT_REGISTERS * (eg_hopper_dequantizes(s) ? 2 : 1);
}

// Each slot has two barriers, and each warp has one.
static int most_slots(const eg_hopper_settings *s) {
  const int warps = (s->tile.warpgroups == 3 ? 3 : 2) * EG_WARPGROUP_WARPS;
  const int with_barriers = (EG_HOPPER_BARRIER_BYTES / MBARRIER_BYTES - warps) / 2;
  if (!eg_hopper_unpacks(s) || !eg_hopper_streams(s)) return with_barriers;
  const int narrow = NARROW_RING_BYTES / eg_hopper_slot_bytes(s);
  return narrow < ENOUGH_SLOTS ? ENOUGH_SLOTS : narrow < with_barriers ? narrow : with_barriers;
}

// Takes the richest buffering that leaves a deep ring; if none does, the richest that leaves as deep a ring as any.
// Returns why the tile does not fit, or NULL.
static const char *assign_shared_memory(const eg_gemm_problem *problem, eg_hopper_settings *s) {
  const bool waits_for_inputs = problem->epilogues[s->swapped]->load_sweeps > 0;
  const int room = problem->target->shared_bytes - EG_HOPPER_BARRIER_BYTES - eg_hopper_table_bytes(s);
  const int slot_bytes = eg_hopper_slot_bytes(s), ring_bytes = waits_for_inputs ? SHALLOW_RING_BYTES : DEEP_RING_BYTES;
  const int most = most_slots(s), deep = (ring_bytes + slot_bytes - 1) / slot_bytes;
  const int wanted = deep < most ? deep : most;
  s->slots = 0;
  for (int level = 0; level < EG_BUFFERING_LEVELS && s->slots < wanted; level++) {
    // The last level's small pieces cost more than a slot gains.
    if (level == EG_BUFFERING_LEVELS - 1 && s->slots >= ENOUGH_SLOTS) break;
    const eg_epilogue_fit fit = eg_fit_epilogue(problem->epilogues[s->swapped], &s->tile, level);
    if (fit.refused) return fit.refused;
    const int slots = (room - fit.shared_bytes) / slot_bytes;
    if (slots <= s->slots) continue;
    s->slots = slots < most ? slots : most;
    s->fit = fit;
  }
  return s->slots >= LEAST_SLOTS ? NULL : EG_LACKS_SHARED_MEMORY;
}

// The sums that the other blocks of a split send to one (kernels/hopper/split.cuh).
static int inbox_bytes(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const int owner_warps = eg_hopper_owner_warps(problem->epilogues[s->swapped]);
  const int owners = s->tile.warpgroups * EG_WARPGROUP_WARPS / owner_warps;
  const int owned_warps = (owners + s->split - 1) / s->split * owner_warps;
  return owned_warps * (s->split - 1) * eg_hopper_accumulators(s) * 32 * (int)sizeof(float);
}

static bool may_split(const eg_gemm_problem *problem, const eg_hopper_settings *s, int64_t tiles) {
  if (s->pingpong || eg_grouping_of(problem) || problem->options->batch_invariant) return false;
  const bool fits =
      eg_hopper_cluster(s) <= EG_MOST_CLUSTER && inbox_bytes(problem, s) <= s->slots * eg_hopper_slot_bytes(s);
  const bool each_has_a_step = problem->k >= (int64_t)s->split * eg_hopper_step_k(s);
  return fits && each_has_a_step && tiles * s->split <= (int64_t)MOST_SPLIT_WAVES * problem->processors;
}

eg_candidate eg_hopper_describe(const void *settings) {
  const eg_hopper_settings *s = settings;
  const int x_side = s->swapped, y_side = !s->swapped;
  eg_candidate candidate = {.family = "hopper",
                            .schedule = s->pingpong               ? "pingpong"
                                        : s->tile.warpgroups >= 2 ? "shared"
                                                                  : "single",
                            .warps = s->tile.warpgroups * EG_WARPGROUP_WARPS,
                            .k_split = s->split,
                            .swapped = s->swapped,
                            .late_scales = s->scales.late,
                            .spread = s->spread * s->gang,
                            .stream_k = s->stream_k,
                            .indexed = eg_hopper_indexes(s),
                            .table_pairs = s->table_pairs};
  candidate.tile[x_side] = eg_hopper_x_lines(s);
  candidate.tile[y_side] = eg_hopper_y_lines(s);
  candidate.tile[2] = eg_hopper_step_k(s);
  candidate.cluster[x_side] = s->cluster_down;
  candidate.cluster[y_side] = s->cluster_across;
  candidate.copies[x_side] = s->x.repacked != 0;
  candidate.copies[y_side] = s->y.repacked != 0;
  return candidate;
}

static const char *name_of(const eg_gemm_problem *problem, const char *product, const eg_hopper_settings *s) {
  const eg_candidate c = eg_hopper_describe(s);
  eg_text name = {problem->scope};
  eg_text_add(&name, "sm90a_wgmma_%s_%dx%dx%d_%s%s%s%s", product, c.tile[0], c.tile[1], c.tile[2], c.schedule,
              c.swapped ? "_swapped" : "", c.cluster[0] > 1 ? "_pairm" : "",
              c.cluster[1] > 1 && s->spread == 1 ? "_pairn" : "");
  if (s->spread > 1) eg_text_add(&name, "_spread%d%s", s->spread, s->cluster_across > 1 ? "_multicast" : "");
  if (s->gang > 1) eg_text_add(&name, "_spread%d_gang", s->gang);
  if (s->stream_k) eg_text_add(&name, "_streamk");
  if (s->split > 1) eg_text_add(&name, "_split%d", s->split);
  return eg_text_string(&name);
}

static int64_t cluster_tiles(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const int64_t rows = s->swapped ? problem->cols : problem->rows, cols = s->swapped ? problem->rows : problem->cols;
  const int tall = eg_hopper_cluster_rows(s), wide = eg_hopper_cluster_cols(s);
  return problem->batches * ((rows + tall - 1) / tall) * ((cols + wide - 1) / wide);
}

static eg_grid grid_of(const eg_hopper_settings *s) {
  if (s->split > 1) return EG_GRID_OF_JOBS;
  if (s->spread > 1 || s->gang > 1) return EG_GRID_RESIDENT;
  if (s->stream_k) return EG_GRID_OF_GPU;
  return eg_hopper_streams(s) || s->x.grouped || s->y.grouped ? EG_GRID_FULL : EG_GRID_LEAN;
}

static void add_offer(eg_gemm_problem *problem, const char *product, const eg_hopper_settings *s) {
  const int unpaired = eg_hopper_cluster(s) > 1;  // a multiprocessor may lie where no cluster can use it
  if (s->gang > 1 && eg_hopper_gang_blocks(s) > problem->processors - unpaired) return;
  eg_hopper_settings *kept = EG_NEW(problem->scope, eg_hopper_settings, 1);
  *kept = *s;
  const int warpgroup_rows = s->tile.atoms * EG_WGMMA_ROWS;
  *EG_PUSH(problem->scope, problem->offers, problem->offer_count) =
      (eg_schedule){.family = &eg_hopper_family,
                    .name = name_of(problem, product, s),
                    .microseconds = eg_hopper_microseconds(problem, s),
                    .swapped = s->swapped,
                    .tile_rows = s->swapped ? s->tile.cols : warpgroup_rows,
                    .tile_cols = s->swapped ? warpgroup_rows : s->tile.cols,
                    .settings = kept,
                    .joinable = !s->x.repacked && !s->y.repacked && !s->stream_k && s->spread * s->gang == 1,
                    .threads = eg_hopper_threads(s),
                    .cluster = eg_hopper_cluster(s),
                    .jobs = cluster_tiles(problem, s),
                    .grid = grid_of(s)};
}

// Where it would split no tile it is right but useless, so only `allow` can ask for it there.
static void offer_stream_k(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  if (problem->options->batch_invariant || eg_hopper_accumulators(&s) > MOST_STREAMED_SUMS) return;
  if (eg_hopper_indexes(&s)) return;
  s.split = 1;
  s.stream_k = true;
  if (eg_hopper_weigh_stream_k(problem, &s) || problem->options->allow) add_offer(problem, product, &s);
}

static void offer_splits(eg_gemm_problem *problem, const char *product, eg_hopper_settings s, int64_t tiles) {
  static const int splits[] = {1, 2, 3, 4, 8};
  for (int i = 0; i < EG_COUNT(splits); i++) {
    s.split = splits[i];
    if (s.split == 1 || may_split(problem, &s, tiles)) add_offer(problem, product, &s);
    if (s.gang > 1) return;  // its blocks must finish their tiles of a row together
  }
  offer_stream_k(problem, product, s);
}

static bool has_tiles_to_pair(const eg_tma_operand *along, int64_t tiles) {
  return tiles >= (along->grouped ? LEAST_GROUP_TILES_TO_PAIR : 2);
}

static eg_hopper_settings in_cluster(eg_hopper_settings s, int down, int across) {
  s.cluster_down = down;
  s.cluster_across = across;
  return s;
}

static void offer_clusters(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  const int64_t rows = s.swapped ? problem->cols : problem->rows, cols = s.swapped ? problem->rows : problem->cols;
  const int64_t down = (rows + eg_hopper_tile_rows(&s) - 1) / eg_hopper_tile_rows(&s);
  const int64_t across = (cols + s.tile.cols - 1) / s.tile.cols, tiles = problem->batches * down * across;
  offer_splits(problem, product, in_cluster(s, 1, 1), tiles);
  // A loader's fence (kernels/hopper/loader.cuh) is not known to wait for the other block's reads.
  if (s.scales.late) return;
  // Only TMA multicasts.
  if (has_tiles_to_pair(&s.x, down) && !s.y.operand.indexing && s.tile.cols >= NARROWEST_MULTICAST)
    offer_splits(problem, product, in_cluster(s, 2, 1), tiles);
  if (has_tiles_to_pair(&s.y, across) && !s.x.operand.indexing)
    offer_splits(problem, product, in_cluster(s, 1, 2), tiles);
}

// Multicast spares L2, but makes the blocks wait for each other at every step.
static void offer_spreads(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  s.split = 1;
  s = in_cluster(s, 1, 1);
  add_offer(problem, product, &s);
  s = in_cluster(s, 1, s.spread);
  add_offer(problem, product, &s);
}

// Small tiles may have deep slots, for fewer barriers and longer runs of each row; so may those that unpack or
// scale, which have work to do once a step.
static bool depth_is_wanted(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  if (s->slices == 1) return eg_hopper_slot_bytes(s) > SMALL_SLOT_BYTES;
  const bool busy = eg_hopper_unpacks(s) || eg_is_scaled(problem->stage->product);
  return eg_hopper_slot_bytes(s) <= (busy ? DEEPEST_BUSY_SLOT_BYTES : DEEPEST_SLOT_BYTES);
}

static void offer_depths(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  for (s.slices = 1; s.slices <= MOST_SLICES; s.slices *= 2) {
    if (!depth_is_wanted(problem, &s)) continue;
    const char *misfit = assign_registers(problem, &s) ? assign_shared_memory(problem, &s) : EG_LACKS_REGISTERS;
    if (misfit) {
      eg_add_misfit(problem, name_of(problem, product, &s), misfit);
    } else if (s.spread > 1) {
      offer_spreads(problem, product, s);
    } else {
      offer_clusters(problem, product, s);
    }
  }
}

// Only several warpgroups get the widths between multiples of 32.
static bool plain_width_is_wanted(const eg_hopper_settings *s) {
  const int lines = eg_hopper_y_lines(s);
  if (s->tile.warpgroups >= 2) return lines >= 2 * NARROWEST_TILE;
  return lines % NARROWEST_TILE == 0;
}

// Swapping serves few rows, and sizes that the tensor cores' 64 rows would round up too far.
static bool swapped_width_is_wanted(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const int lines = eg_hopper_y_lines(s);
  const int64_t rows = problem->rows < MOST_COUNTED_ROWS ? problem->rows : MOST_COUNTED_ROWS;
  // With batch_invariant, whether any tile fits must not depend on M.
  const bool too_narrow = (int64_t)lines * MOST_TILES_OVER_ROWS < rows && !problem->options->batch_invariant;
  const bool half_empty = lines > EG_WGMMA_ROWS && s->tile.cols >= 2 * rows;
  return !too_narrow && !half_empty;
}

static bool width_is_wanted(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  if (s->scales.late && eg_hopper_y_lines(s) > MOST_LATE_ROWS) return false;
  return s->swapped ? swapped_width_is_wanted(problem, s) : plain_width_is_wanted(s);
}

static void offer_widths(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  for (s.tile.cols = 8; s.tile.cols <= EG_WGMMA_MOST_COLS; s.tile.cols += s.tile.cols < 16 ? 8 : 16) {
    s.spread = eg_spread(problem->epilogues[s.swapped], &s.tile);
    s.gang = eg_gang(problem->epilogues[s.swapped], &s.tile);
    if (width_is_wanted(problem, &s) && tile_is_possible(&s)) offer_depths(problem, product, s);
  }
}

typedef struct warp_layout {
  int warpgroups, atoms;
  bool pingpong;
  bool only_late;
} warp_layout;

// Late scales keep a multiprocessor nearly as busy as memory does, so they need tiles that leave none idle: those of
// 192 and 320 lines too.
static const warp_layout warp_layouts[] = {
    {.warpgroups = 2, .atoms = 1},
    {.warpgroups = 2, .atoms = 2},
    {.warpgroups = 2, .atoms = 1, .pingpong = true},
    {.warpgroups = 2, .atoms = 2, .pingpong = true},
    {.warpgroups = 1, .atoms = 1},
    {.warpgroups = 1, .atoms = 2},
    {.warpgroups = 3, .atoms = 1},
    {.warpgroups = 1, .atoms = 5, .only_late = true},
};

static bool warp_layout_is_wanted(const eg_gemm_problem *problem, const eg_hopper_settings *s, warp_layout layout) {
  // One such block fills a multiprocessor, which the launcher's count of resident clusters relies on.
  if (problem->epilogues[s->swapped]->spreads && layout.warpgroups != 2) return false;
  if (s->scales.late) return true;
  if (layout.only_late) return false;
  // Three warpgroups have registers for little more than their sums, and measured slow with full-size inputs.
  const bool is_light = !s->promoted && !eg_hopper_unpacks(s) && problem->epilogues[s->swapped]->load_sweeps == 0;
  if (layout.warpgroups == 3) return is_light && problem->rows > 2 * EG_WGMMA_ROWS;
  // Two atoms for a lone warpgroup serve only blocks of 128 rows.
  return layout.warpgroups >= layout.atoms || problem->epilogues[s->swapped]->row_block != EG_PER_TILE;
}

static void offer_warp_layouts(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  for (int i = 0; i < EG_COUNT(warp_layouts); i++) {
    const warp_layout layout = warp_layouts[i];
    if (!warp_layout_is_wanted(problem, &s, layout)) continue;
    s.pingpong = layout.pingpong;
    s.walks_groups = s.pingpong && eg_grouping_of(problem);
    s.tile = (eg_warp_tile){.warpgroups = layout.warpgroups,
                            .warpgroup_warps = EG_WARPGROUP_WARPS,
                            .atoms = layout.atoms,
                            .paired_cols = s.y.paired,
                            .may_spread = !s.swapped};
    offer_widths(problem, product, s);
    s.tile.in_gang = problem->epilogues[s.swapped]->spreads && s.tile.may_spread;
    if (s.tile.in_gang) offer_widths(problem, product, s);
  }
}

// Only with late scales does a lane decode a whole word, which it can then divide between two ways.
static void offer_decoders(eg_gemm_problem *problem, const char *name, eg_hopper_settings s) {
  const eg_product *product = problem->stage->product;
  const int most = eg_can_use_pair_table(product) ? EG_WORD_PAIRS : 0;
  for (s.table_pairs = 0; s.table_pairs <= most; s.table_pairs += s.scales.late ? EG_WORD_PAIRS / 2 : EG_WORD_PAIRS) {
    s.extra_decoding = eg_extra_decoding(product, s.table_pairs);
    offer_warp_layouts(problem, s.table_pairs ? eg_format(problem->scope, "%s_table%d", name, s.table_pairs) : name, s);
  }
}

// TMA takes more than twice as long over lines that are aligned to only 16 bytes.
static bool may_repay_a_copy(const eg_tma_operand *source, int64_t other_extent) {
  return !source->operand.indexing && source->alignment < EG_TMA_BEST_ALIGNMENT && other_extent >= OFTEN_READ;
}

static void offer_aligned_copies(eg_gemm_problem *problem, const char *product, eg_hopper_settings s) {
  const bool copies_x = may_repay_a_copy(&s.x, s.swapped ? problem->rows : problem->cols);
  const bool copies_y = may_repay_a_copy(&s.y, s.swapped ? problem->cols : problem->rows);
  if (copies_x) s.x = eg_tma_repacked(s.x);
  if (copies_y) s.y = eg_tma_repacked(s.y);
  if (copies_x || copies_y) offer_decoders(problem, eg_format(problem->scope, "%s_copied", product), s);
}

typedef enum orientation { PLAIN, SWAPPED } orientation;

static void offer_orientation(eg_gemm_problem *problem, orientation way) {
  const eg_product *product = problem->stage->product;
  const char *name = eg_product_name(problem);
  const bool swapped = way == SWAPPED;
  // wgmma transposes only 16-bit elements, and the epilogue separates pairs only of columns.
  const eg_tma_freedom x = {.transposes = eg_type_bits(swapped ? product->b.type : product->a.type) == 16};
  const eg_tma_freedom y = {.transposes = eg_type_bits(swapped ? product->a.type : product->b.type) == 16,
                            .pairs = true};
  eg_hopper_settings s = {.swapped = swapped, .spread = 1, .gang = 1};
  s.x = eg_tma_operand_of(problem->syms, problem->stage, swapped, x);
  s.y = eg_tma_operand_of(problem->syms, problem->stage, !swapped, y);
  if (!eg_hopper_can_follow_index(problem, &s)) return;
  s.promoted = eg_scales_sums(product) || (eg_type_is_fp8(product->a.type) && !problem->options->fast_accum);
  offer_decoders(problem, name, s);
  offer_aligned_copies(problem, name, s);
  if (eg_hopper_indexes(&s)) return;  // the fence that late scales need might wait for each cp.async
  // It rounds differently, so it must not be chosen for some M alone.
  s.scales.late = eg_can_scale_late(problem->syms, product) && s.y.k_major && !problem->options->batch_invariant;
  if (s.scales.late) offer_decoders(problem, eg_format(problem->scope, "%s_late", name), s);
}

// Narrow weights are unpacked in registers, from which wgmma takes only x.
static bool must_swap(const eg_product *product) {
  return eg_type_bits(product->b.type) < eg_type_bits(product->a.type);
}

// Swapped, a tile's M comes in steps of 16 and not of 64, which more often fills the last wave.
// Full-size inputs, or more arithmetic than a bias and a scale, cost a swapped kernel more than that gains.
static bool swapping_frees_widths(const eg_gemm_problem *problem) {
  const eg_product *product = problem->stage->product;
  const eg_epilogue *epilogue = problem->epilogues[PLAIN];
  if (epilogue->load_sweeps > 0 || epilogue->instructions > LIGHT_EPILOGUE) return false;
  // Where groups end is unknown, so for them it only spares b's multiples of 64 lines.
  if (eg_grouping_of(problem) && product->b.k_stride == EG_SYM_ONE) return false;
  return product->a.k_stride == EG_SYM_ONE && eg_type_bits(product->b.type) == 16;
}

static bool may_swap(const eg_gemm_problem *problem) {
  const eg_product *product = problem->stage->product;
  return must_swap(product) || swapping_frees_widths(problem) || problem->rows <= MOST_SWAPPED_ROWS ||
         problem->options->batch_invariant;
}

static bool family_applies(const eg_gemm_problem *problem) {
  const eg_product *product = problem->stage->product;
  if (!problem->target->wgmma || problem->wide || (product->a.type == EG_F32 && !problem->options->tf32)) return false;
  for (int i = 0; i < eg_segment_count(product); i++) {
    if (!eg_tma_can_read_copy(&eg_segment(product, i)->a) || !eg_tma_can_read_copy(&eg_segment(product, i)->b))
      return false;
  }
  if (product->a.type == EG_F32 && eg_is_dequantized(product)) return false;
  // The sums of a's rows would double the work.
  if (eg_scales_sums(product) && eg_has_zero_points(product)) return false;
  return !must_swap(product) || eg_grouping_of(problem) != EG_GROUPS_SPLIT_K;
}

void eg_hopper_offer(eg_gemm_problem *problem) {
  if (!family_applies(problem)) return;
  if (!must_swap(problem->stage->product)) offer_orientation(problem, PLAIN);
  if (may_swap(problem)) offer_orientation(problem, SWAPPED);
}
