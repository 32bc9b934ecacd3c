// Estimates a schedule's time from the busiest of the tensor cores, L2 and memory.
#include <math.h>

#include "cuda/families/gang.h"
#include "cuda/families/hopper/hopper.h"
#include "cuda/families/repack.h"
#include "cuda/fitted.h"
#include "runtime/types.h"

static const double rounding_error = 1e-9;       // of dividing by a share
static const double clocks_per_permutation = 2;  // of a warp: the rate of the hardware, not fitted

// Limits that are close together cost more than the worst of them alone.
static double soft_max(double x, double y, double sharpness) {
  const double larger = fmax(x, y);
  return larger > 0 ? larger * pow(1 + pow(fmin(x, y) / larger, sharpness), 1 / sharpness) : 0;
}

static double operand_bytes(const eg_gemm_problem *problem, const eg_tma_operand *source, double extent) {
  return eg_operand_bytes(problem, &source->operand, extent * (source->paired ? 2 : 1));
}

// For each accumulator: the addition, a conversion, and a scale of its column's own, which a warp's atoms share.
// That saving was not measured with swapped operands.
static double promotion_instructions(const eg_hopper_settings *s) {
  const int sharers = s->swapped ? 1 : s->tile.atoms;
  return 1 + !eg_type_is_float(s->y.operand.type) + (s->scales.cols == 1 ? eg_fitted->column_scales / sharers : 0);
}

// Fetching the scales of one share of a tile: those of its rows, which blocks side by side each fetch, and those of
// each cell of its columns.
static double scale_clocks(const eg_hopper_settings *s) {
  if (!s->x.operand.scaling && !s->y.operand.scaling) return 0;
  return eg_fitted->row_scales * s->tile.atoms * s->cluster_across +
         (s->scales.cols > 1 ? eg_fitted->cell_scales * s->mma_cols / s->scales.cols : 0);
}

// Shared memory's time for one slot, with a table of pairs. It serves 128 bytes a clock: TMA's writes, the reads of x,
// of the table and of y, and a shuffle for each word. Every warp reads all of y with late scales, and otherwise every
// wgmma does.
static double table_clocks(const eg_hopper_settings *s) {
  if (s->table_pairs == 0) return 0;
  const double readers =
      s->scales.late ? eg_hopper_tile_warpgroups(s) * EG_WARPGROUP_WARPS : (double)eg_hopper_x_lines(s) / EG_WGMMA_ROWS;
  const double bytes = eg_hopper_x_bytes(s) * (3.0 + s->table_pairs) + eg_hopper_y_bytes(s) * (1 + readers);
  return bytes / 128 * (eg_hopper_streams(s) ? 1 : eg_fitted->table_of_many_rows);
}

// The tensor cores' time for one slot. Below 64 columns an instruction waits for shared memory.
static double math_clocks(const eg_hopper_settings *s) {
  const int warpgroups = eg_hopper_tile_warpgroups(s);
  const double shares = eg_hopper_x_lines(s) / 64.0 * s->slices * eg_hopper_y_lines(s) / s->mma_cols;
  // All warpgroups queue for the same integer units, and only wide instructions hide that.
  const double decoding = 4 * shares * clocks_per_permutation * s->extra_decoding;
  const double exposed = eg_hopper_streams(s) ? decoding : 0;
  if (s->scales.late) {
    const double each = eg_fitted->late_unpacking + eg_fitted->late_columns * s->mma_cols;
    return 4 * shares * each * (warpgroups == 1 ? eg_fitted->late_lone_warpgroup : 1) + eg_fitted->late_step + exposed;
  }
  const double instruction = fmax(s->mma_cols / 2.0, eg_fitted->shortest_instruction + s->mma_cols / 4.0);
  const double tensor = 4 * shares * instruction * (1 + eg_fitted->transposed_share * !s->y.k_major);
  if (!s->promoted && !eg_hopper_unpacks(s))
    return tensor * (warpgroups == 1 ? eg_fitted->lone_warpgroup : 1) + eg_fitted->step;

  // A warpgroup that waits for its own instructions leaves the tensor cores to the other, if there is one.
  const double layers = shares / warpgroups * (s->scales.k < 128 && s->promoted ? 128.0 / s->scales.k : 1);
  const double waits = s->promoted && layers * s->mma_cols > 64 ? layers : 1;
  const double work = (s->promoted ? layers * eg_fitted->promotion * promotion_instructions(s) * s->mma_cols / 2 : 0) +
                      (eg_hopper_unpacks(s) ? shares / warpgroups * 4 * eg_fitted->unpacking : 0);
  const double one_warpgroup = tensor / warpgroups + work + decoding - exposed + waits * eg_fitted->wait;
  const double in_the_way =
      waits * eg_fitted->shared_wait + (s->promoted ? layers * scale_clocks(s) : shares * eg_fitted->shared_unpacking);
  const bool scaled = s->promoted && (s->x.operand.scaling || s->y.operand.scaling);
  return soft_max(tensor + in_the_way, one_warpgroup, eg_fitted->step_sharpness) +
         (scaled ? eg_fitted->scaled_step : 0) + exposed;
}

// What TMA takes for 128 bytes that straddle two lines of memory.
static double line_clocks(const eg_tma_operand *source) {
  return source->alignment == 128  ? 0
         : source->alignment == 16 ? eg_fitted->line_16
         : source->alignment == 32 ? eg_fitted->line_32
                                   : eg_fitted->line_64;
}

// Two blocks that share an odd number of y's transposed boxes each load halves of them.
static bool cuts_shared_boxes(const eg_hopper_settings *s) {
  return s->cluster_down == 2 && !s->y.k_major && eg_hopper_y_lines(s) / EG_TMA_TRANSPOSED_ROWS * s->slices % 2 == 1;
}

// A line that is loaded by an index costs the less, the more lines of the other operand it meets.
static double indexed_slowness(const eg_hopper_settings *s) {
  if (!s->x.operand.indexing && !s->y.operand.indexing) return 1;
  return 1 + eg_fitted->indexed_lines / (s->x.operand.indexing ? eg_hopper_y_lines(s) : eg_hopper_x_lines(s));
}

// The clusters that work on one matrix at a time, and how full their tiles are.
typedef struct grid {
  double down, across, x_share, y_share;
} grid;

// One slot of one tile, while `busy` multiprocessors are at work. Requests for one line merge on their way, so
// a line costs the less the more tiles share it.
static double step_clocks(const eg_hopper_settings *s, double busy, grid tiles) {
  const double x = eg_hopper_x_bytes(s) * (1 - eg_fitted->unused_line * (1 - tiles.x_share));
  const double y = eg_hopper_y_bytes(s) * (1 - eg_fitted->unused_line * (1 - tiles.y_share));
  const double asked = x / s->cluster_across / sqrt(tiles.across * eg_hopper_tiles_across(s)) +
                       y / s->cluster_down / sqrt(tiles.down * s->cluster_down);
  const double crowding = s->cluster_down > 1 ? 1 + eg_fitted->multicast_down * fmin(tiles.down, 8) / 8 : 1;
  const double merging = s->x.grouped || s->y.grouped ? eg_fitted->grouped_requests : 1;
  const double from_l2 = asked * crowding * merging * busy / eg_fitted->l2_bytes_per_clock;
  const double straddling =
      (x / s->cluster_across * line_clocks(&s->x) + y / s->cluster_down * line_clocks(&s->y)) / 128;
  const double arriving =
      (x + y * (cuts_shared_boxes(s) ? eg_fitted->cut_boxes : 1)) / eg_fitted->block_bytes_per_clock;
  const double feed = soft_max(fmax(from_l2, straddling), arriving, eg_fitted->step_sharpness);
  const double supply = soft_max(feed, eg_fitted->latency / (s->slots - 1), eg_fitted->step_sharpness);
  // A slot that several blocks share is free only when the slowest of them has read it.
  const double lockstep = s->cluster_across > 2 ? 1 + eg_fitted->wide_multicast : 1;
  const double math = soft_max(math_clocks(s), table_clocks(s), eg_fitted->step_sharpness);
  return soft_max(math, supply, eg_fitted->step_sharpness) * lockstep * indexed_slowness(s) +
         eg_fitted->feed_share * from_l2;
}

// A cluster lies within one of the chip's groups of 14 to 18 multiprocessors, so larger ones leave some unused.
// Those of 5 and 7 were not timed, and are taken to do as badly as those of 6.
static double usable_processors(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const int cluster = eg_hopper_cluster(s), together = eg_hopper_gang_blocks(s);
  const double share = cluster <= 2 ? 1 : cluster > 4 && cluster < 8 ? 0.78 : 0.87;
  return fmax(1, floor(problem->processors * share / together)) * together;
}

// With groups, sharing tiles measured slower against ping-pong than it does without.
static double grouped_slowness(const eg_hopper_settings *s, double waves) {
  const bool is_plain = !s->promoted && !eg_hopper_unpacks(s) && !eg_hopper_streams(s);
  const bool shares = (s->x.grouped || s->y.grouped) && is_plain && s->tile.warpgroups > 1;
  return shares ? 1 + eg_fitted->shared_groups * (1 - 1 / waves) : 1;
}

static double block_clocks(const eg_hopper_settings *s, double waves, double main_loop, double wave_bytes) {
  const double arithmetic = s->fit.clocks *
                            (eg_hopper_tile_warpgroups(s) == 2 && s->split == 1 ? eg_fitted->shared_epilogue : 1) *
                            (s->tile.atoms > 1 && s->fit.in_bytes > 0 && !s->pingpong ? eg_fitted->tall_inputs : 1);
  const double scatter =
      (s->swapped ? eg_fitted->transposed_store : 1 + eg_fitted->short_piece * (64.0 / s->fit.piece_cols - 1));
  const double moving = wave_bytes * scatter / eg_fitted->store_bytes_per_clock;
  const double epilogue = soft_max(arithmetic, moving, eg_fitted->total_sharpness);
  if (s->pingpong) {
    // A cluster's blocks wait for each other's epilogues, where those are not hidden.
    const double coupling = eg_hopper_cluster(s) > 1 ? eg_fitted->coupled_epilogue * fmax(0, epilogue - main_loop) : 0;
    const double turn =
        coupling +
        soft_max(main_loop * (1 + eg_fitted->pingpong_share + eg_fitted->input_share * (s->fit.in_bytes > 0)),
                 (main_loop + epilogue) / 2, eg_fitted->step_sharpness);
    return main_loop + epilogue + (waves - 1) * (turn + eg_fitted->hidden_epilogue * epilogue) + eg_fitted->pingpong;
  }
  const double summing = (eg_fitted->split + eg_fitted->split_per_block * (eg_hopper_cluster(s) - 2) +
                          eg_fitted->split_per_register * eg_hopper_accumulators(s) * s->tile.warpgroups) *
                         (s->scales.late ? eg_fitted->late_split : 1);
  const bool is_narrow = eg_hopper_unpacks(s) && eg_hopper_streams(s);
  const double splitting = s->split > 1 ? summing + is_narrow * eg_fitted->narrow_split * (s->split - 2) : 0;
  return waves * (main_loop * grouped_slowness(s, waves) + epilogue + eg_fitted->tile + splitting);
}

// What a point loads again of tables, as the bytes of output that take as long.
static double reloaded_bytes(const eg_epilogue *epilogue, const eg_hopper_settings *s) {
  const double share = s->fit.kept_pieces ? (double)s->fit.kept_pieces * s->fit.piece_cols / s->tile.cols : 1;
  return epilogue->repeated_bytes * share * eg_fitted->store_bytes_per_clock / eg_fitted->l2_bytes_per_clock;
}

// Groups of uneven sizes leave half a tile empty on average, which costs less where one block of a pair sits it
// out, unless its own additions hold the other back. It is not known whether they are even.
static double tiles_along(const eg_tma_operand *source, double extent, int tile, double empty) {
  const double even = ceil(extent / tile);
  return source->grouped ? (even + fmax(1, extent / tile + empty)) / 2 : even;
}

// How much longer memory takes over b than over a copy of as many bytes. It is fastest when a slot has long runs of
// few lines, and when one cluster alone asks for them.
static double b_slowness(const eg_gemm_problem *problem, const eg_hopper_settings *s, double waves) {
  const double lines = s->swapped ? eg_hopper_x_lines(s) : eg_hopper_y_lines(s);
  if (problem->rows > 256) return 1;  // hidden by arithmetic
  // With groups only the tallest tiles were seen to be slow.
  if (eg_grouping_of(problem)) return 1 + (eg_hopper_streams(s) && lines > 256 ? eg_fitted->tall_stream : 0);
  const double run_bytes = (s->swapped ? eg_hopper_x_bytes(s) : eg_hopper_y_bytes(s)) / lines;
  const double runs = eg_fitted->short_run * 128 / fmax(run_bytes, 128);
  if (!eg_hopper_reads_b_once(problem, s)) return 1 + runs + eg_fitted->second_reading;
  // Blocks that share their lines of b have half as many bytes in flight, too few to cover a reduction's barriers.
  const bool reduces = problem->epilogues[s->swapped]->role_count[EG_ROLE_ACROSS_ROWS] > 0;
  const bool stalls = reduces && waves > 1 && eg_hopper_streams(s) && s->cluster_across > 1;
  return 1 + runs + (stalls ? eg_fitted->second_reading : 0) +
         (waves > 1 && eg_hopper_streams(s) ? eg_fitted->tall_stream * log2(lines / 64) : 0);
}

// How the clusters' tiles cover a problem.
typedef struct cover {
  double batches, rows, cols;  // in the kernel's orientation, and of the whole launch
  double down, across;         // tiles in a batch
  double steps;                // of a tile, in each block
} cover;

static cover cover_of(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const double own_rows = fmax(1, (double)(s->swapped ? problem->cols : problem->rows));
  const double own_cols = fmax(1, (double)(s->swapped ? problem->rows : problem->cols));
  const double down_share = s->swapped ? problem->share : 1, across_share = s->swapped ? 1 : problem->share;
  const double empty = s->cluster_down == 2 && !s->promoted ? eg_fitted->empty_pair : 0.5;
  return (cover){.batches = fmax(1, (double)problem->batches),
                 .rows = own_rows / down_share,
                 .cols = own_cols / across_share,
                 .down = tiles_along(&s->x, own_rows, eg_hopper_cluster_rows(s), empty) / down_share,
                 .across = tiles_along(&s->y, own_cols, eg_hopper_cluster_cols(s), 0.5) / across_share,
                 .steps = ceil(ceil((double)problem->k / eg_hopper_step_k(s)) / s->split)};
}

static double tiles_of(const cover *c) { return c->batches * c->down * c->across; }

// One step, while `busy` multiprocessors are at work, and the tiles of `abreast` of them are at the same K.
static double wave_step_clocks(const eg_hopper_settings *s, const cover *c, double busy, double abreast) {
  const int cluster = eg_hopper_cluster(s);
  const double band = s->gang > 1 ? busy / eg_hopper_gang_blocks(s)
                                  : fmax(1, (double)EG_HOPPER_BAND_LINES / (eg_hopper_x_lines(s) * s->cluster_down));
  const double down = fmin(fmin(c->down, band), fmax(1, abreast / cluster));
  const double across = fmin(c->across, fmax(1, abreast / (down * cluster)));
  return step_clocks(s, busy,
                     (grid){down, across, c->rows / (c->down * eg_hopper_cluster_rows(s)),
                            c->cols / (c->across * eg_hopper_cluster_cols(s))});
}

// ---- Stream-K (kernels/hopper/stream_k.cuh) ----

static double storing_clocks(const eg_hopper_settings *s) {
  return eg_hopper_sum_bytes(s) / eg_fitted->stream_store_bytes_per_clock;
}

// A tail's cluster arrives while all the others keep L2 busy, which takes longer than at the end.
static double handover_clocks(const eg_hopper_settings *s) {
  return eg_fitted->stream_busy_arrival + storing_clocks(s);
}

// Reading one stint's sums, where so many blocks own some. A thread has only so many loads in flight.
static double reading_clocks(const eg_hopper_settings *s, double owners) {
  return soft_max(eg_hopper_sum_bytes(s) / owners / eg_fitted->stream_read_bytes_per_clock,
                  eg_hopper_accumulators(s) * eg_fitted->stream_read_per_register, eg_fitted->step_sharpness);
}

// From the end of the partitions' main loops to the finished sums. The tails are stored by then.
static double summing_clocks(const eg_hopper_settings *s, double partitions, double tail_stints) {
  const double warps = eg_hopper_tile_warpgroups(s) * EG_WARPGROUP_WARPS;
  double clocks = 0;
  for (double left = partitions; left + tail_stints > 1; left = ceil(left / STREAM_FAN_IN), tail_stints = 0) {
    const double met = fmin(left, STREAM_FAN_IN), owners = fmin(met, warps);
    clocks += (met > 1 ? eg_fitted->stream_arrival + storing_clocks(s) * (1 - 1 / owners) : 0) +
              eg_fitted->stream_meeting + (met - 1 + tail_stints) * reading_clocks(s, owners);
  }
  return clocks;
}

static stream_plan stream_plan_of(const eg_gemm_problem *problem, const eg_hopper_settings *s, const cover *c) {
  const double clusters = usable_processors(problem, s) / eg_hopper_cluster(s);
  return plan_stream((unsigned)ceil(tiles_of(c)), (unsigned)clusters, (unsigned)c->steps, s->stream);
}

bool eg_hopper_weigh_stream_k(const eg_gemm_problem *problem, eg_hopper_settings *s) {
  const cover c = cover_of(problem, s);
  const double bytes = operand_bytes(problem, &s->x, c.rows) + operand_bytes(problem, &s->y, c.cols);
  const double steps_of_each = fmax(1, tiles_of(&c) * eg_hopper_cluster(s) * c.steps / problem->processors);
  const double from_memory = bytes / problem->memory_bytes_per_microsecond * eg_fitted->clocks_per_microsecond;
  const double step =
      fmax(wave_step_clocks(s, &c, problem->processors, problem->processors), from_memory / steps_of_each);
  s->stream.handover = (unsigned)ceil(handover_clocks(s) / step);
  s->stream.between = s->pingpong ? 0 : s->stream.handover;
  // The time falls with more partitions and then rises, but for a jump where the sums take another round.
  s->stream.most_partitions = 1;
  double least = c.steps * step;
  for (int tried = 2; tried <= problem->processors; tried += tried < STREAM_FAN_IN ? 1 : STREAM_FAN_IN) {
    const double clocks = c.steps * step / tried + summing_clocks(s, tried, 0);
    if (clocks >= least && tried <= STREAM_FAN_IN) break;
    if (clocks >= least) continue;
    least = clocks;
    s->stream.most_partitions = (unsigned)tried;
  }
  return stream_plan_of(problem, s, &c).split_tiles > 0;
}

// ---- The whole kernel ----

// What the busiest block does.
typedef struct course {
  double waves, busy;  // its tiles, and the mean number of multiprocessors at work
  double loaders;      // those that load at all
  double main_loop;    // clocks, in the mean
  double summing;      // clocks that stream-K adds
  double stored;       // bytes of partial sums, of all blocks
} course;

static course course_of_tiles(const eg_gemm_problem *problem, const eg_hopper_settings *s, const cover *c) {
  const double blocks = tiles_of(c) * eg_hopper_cluster(s), usable = usable_processors(problem, s);
  const double waves = problem->waves ? (double)problem->waves : ceil(blocks / usable - rounding_error);
  return (course){.waves = waves,
                  .busy = blocks / waves,
                  .loaders = eg_hopper_streams(s) ? fmin(blocks, usable) : blocks / waves,
                  .main_loop = c->steps * wave_step_clocks(s, c, blocks / waves, problem->processors)};
}

static course course_of_stream(const eg_gemm_problem *problem, const eg_hopper_settings *s, const cover *c) {
  const stream_plan plan = stream_plan_of(problem, s, c);
  if (plan.split_tiles == 0) {
    course unsplit = course_of_tiles(problem, s, c);
    unsplit.summing = eg_fitted->stream_start;
    return unsplit;
  }
  const double usable = usable_processors(problem, s);
  const double whole_waves = plan.whole_tiles * (double)eg_hopper_cluster(s) / usable;
  const double split_blocks = (double)plan.split_tiles * eg_hopper_cluster(s);
  const double steps = ceil((c->steps - plan.tail) / plan.partitions), busy = split_blocks * c->steps / steps;
  const double whole = whole_waves * c->steps * wave_step_clocks(s, c, usable, usable);
  const double split = steps * wave_step_clocks(s, c, busy, split_blocks) * (plan.tail ? eg_fitted->stream_tails : 1);
  const double cut_tails = plan.tail && plan.range % plan.tail ? (double)plan.tail / plan.range : 0;
  // Busy tensor cores are held back by power, which filling the last wave does not lessen.
  const double power = eg_hopper_dequantizes(s) ? 1 : eg_fitted->stream_main_loop;
  const double early_stores = ((plan.tail > 0) + cut_tails) * eg_fitted->stream_early_stores;  // partly hidden
  const double mean_busy = tiles_of(c) * eg_hopper_cluster(s) * c->steps / (whole_waves * c->steps + steps);
  return (course){
      .waves = whole_waves + 1,
      .busy = mean_busy,
      .loaders = mean_busy,
      .main_loop = (whole + split) / (whole_waves + 1) * power,
      .summing = eg_fitted->stream_start + summing_clocks(s, plan.partitions, (plan.tail > 0) + (cut_tails > 0)),
      .stored = split_blocks * (plan.partitions - 1 + early_stores) * eg_hopper_sum_bytes(s)};
}

double eg_hopper_microseconds(const eg_gemm_problem *problem, const void *settings) {
  const eg_hopper_settings *s = settings;
  const cover c = cover_of(problem, s);
  const course run = s->stream_k ? course_of_stream(problem, s, &c) : course_of_tiles(problem, s, &c);
  const double points = c.batches * c.rows * c.cols;
  const double epilogue_bytes = points * problem->epilogues[s->swapped]->bytes;
  const double table_bytes = points * reloaded_bytes(problem->epilogues[s->swapped], s);
  const double first_stage = eg_fitted->first_stage * eg_hopper_slot_bytes(s) / eg_fitted->block_bytes_per_clock;
  const double clocks = first_stage +
                        block_clocks(s, run.waves, run.main_loop, (epilogue_bytes + table_bytes) / run.waves) +
                        (eg_hopper_cluster(s) > 1 ? eg_fitted->cluster : 0);
  // The clock follows the power drawn, so idle multiprocessors give some of their time back.
  const double compute =
      clocks / eg_fitted->clocks_per_microsecond * (1 - eg_fitted->idle_relief * (1 - run.busy / problem->processors));

  const double x_bytes = operand_bytes(problem, &s->x, c.rows), y_bytes = operand_bytes(problem, &s->y, c.cols);
  const double a_bytes = s->swapped ? y_bytes : x_bytes, b_bytes = s->swapped ? x_bytes : y_bytes;
  // Partial sums are read from L2, which still writes some back while the operands load.
  const double written_back = run.stored * eg_fitted->stream_written_back;
  const double bytes = (a_bytes + b_bytes * b_slowness(problem, s, run.waves) + epilogue_bytes + written_back) *
                       (1 + eg_fitted->idle_loaders * (1 - run.loaders / problem->processors));
  const double memory = bytes / (eg_fitted->memory_share * problem->memory_bytes_per_microsecond);
  const double running = soft_max(compute, memory, eg_fitted->total_sharpness);
  const double summing =
      (run.summing + run.stored / eg_fitted->stream_l2_bytes_per_clock) / eg_fitted->clocks_per_microsecond;
  const double launching = eg_fitted->launch_microseconds + (s->gang > 1 ? EG_GANG_MICROSECONDS : 0);
  return launching + running + summing + eg_repack_microseconds(problem, s->x.repacked, x_bytes) +
         eg_repack_microseconds(problem, s->y.repacked, y_bytes);
}
