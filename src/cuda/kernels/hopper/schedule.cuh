// Which work a block does. The loader and each warpgroup walk through the same jobs with next_work.
//
// Clusters take whole tiles in turn until none is left; with a split K there is one for each tile. With STREAM_K they
// stop after the last full wave, and go on with stints of the remaining tiles.
// A tile that lies past the edge, beside one of its cluster that does not, still loads its half of what they share.
#pragma once
#include "hopper/ring.cuh"
#include "schedule/blocks.cuh"
#include "schedule/groups.cuh"
#include "schedule/stints.cuh"

struct work {
  int batch, row, col;
  int first_step, steps;
  int begin, end;  // of its group
  stint_name stint;
};

struct scheduler {
  int number;  // of the next whole tile
  u32 left;    // with STREAM_K, of all jobs
  group_cursor groups;
};

constexpr int CLUSTER_ROWS = CLUSTER_DOWN * TILE_ROWS,
              CLUSTER_COLS = (SPREAD > 1 ? SPREAD : CLUSTER_ACROSS) * TILE_COLS;

INLINE int cluster_number(const params &p) { return block_number(p) / CLUSTER; }
INLINE int cluster_count(const params &p) { return block_count(p) / CLUSTER; }

INLINE int first_step(const params &p) { return (u32)p.steps * split_rank() / SPLIT; }
INLINE int step_count(const params &p) { return (u32)p.steps * (split_rank() + 1) / SPLIT - first_step(p); }

// Returns false if the tiles have ended early.
INLINE bool find_tile(const params &p, [[maybe_unused]] group_cursor &groups, int number, work &tile) {
  const int row_in_cluster = multicast_rank() % CLUSTER_DOWN * TILE_ROWS,
            col_in_cluster = (SPREAD > 1 ? spread_rank() : multicast_rank() % CLUSTER_ACROSS) * TILE_COLS;
#if CONFIG_GROUPED_M || CONFIG_GROUPED_K
  const grouped_tile at = tile_in_groups<CLUSTER_ROWS, CLUSTER_COLS, STEP_K>(p, groups, number);
  const int steps = (at.end_k - at.first_k + STEP_K - 1) / STEP_K;
  tile = {at.batch,  at.row + row_in_cluster, at.col + col_in_cluster, at.first_k / STEP_K, steps, at.begin, at.end,
          WHOLE_TILE};
  return at.exists;
#else
  const tile_position at = tile_at(p, number);
  tile = {at.batch,
          at.down * CLUSTER_ROWS + row_in_cluster,
          at.across * CLUSTER_COLS + col_in_cluster,
          first_step(p),
          step_count(p),
          0,
          0,
          WHOLE_TILE};
  return true;
#endif
}

#if CONFIG_STREAM_K

static_assert(ITINERARY_OFFSET + sizeof(itinerary) <= SHARED_BYTES, "the itinerary must fit");

INLINE itinerary &own_itinerary() { return shared<itinerary>(ITINERARY_OFFSET); }

// A whole warp calls this, and a block_sync must follow.
INLINE void plan_work(const params &p) {
  const u32 tiles = count_tiles<CLUSTER_ROWS, CLUSTER_COLS>(p);
  const stream_plan plan = plan_stream(tiles, cluster_count(p), p.steps, {p.most_partitions, p.handover, p.between});
  const itinerary own = itinerary_of(plan, p.steps, cluster_number(p), cluster_count(p));
  if (elect_one()) own_itinerary() = own;
}

INLINE scheduler first_work(const params &p) {
  return {cluster_number(p), own_itinerary().waves + own_itinerary().stints, first_group(p)};
}

// Groups differ in their steps, of which p.steps is then the mean. A stint takes its fraction of them.
INLINE int own_step(const params &p, const work &tile, u32 step) {
  if constexpr (GROUPED_K) return (int)((u64)step * tile.steps / p.steps);
  return GROUPED_M && tile.steps == 0 ? 0 : step;
}

INLINE bool next_work(const params &p, scheduler &jobs, work &tile) {
  const itinerary &own = own_itinerary();
  if (jobs.left == 0) return false;
  const bool is_whole = jobs.left > own.stints;
  const u32 turn = own.stints - jobs.left--;
  const stint_name name = is_whole ? WHOLE_TILE : stint_at(own, turn);
  find_tile(p, jobs.groups, is_whole ? jobs.number : own.whole_tiles + tile_of(name), tile);
  if (is_whole) {
    jobs.number += cluster_count(p);
    return true;
  }
  const int first = own_step(p, tile, start_at(own, turn));
  tile.steps = own_step(p, tile, end_at(own, turn, p.steps)) - first;
  tile.first_step += first;
  tile.stint = name;
  return true;
}

#else

INLINE void plan_work(const params &) {}
INLINE scheduler first_work(const params &p) { return {cluster_number(p), 0, first_group(p)}; }

// Where the number also advances after a failed search, ptxas takes a grouped kernel's loops for divergent, and so
// keeps the descriptors out of uniform registers. That costs block FP8 8%.
INLINE bool next_work(const params &p, scheduler &jobs, work &tile) {
  if (jobs.number >= p.tiles || !find_tile(p, jobs.groups, jobs.number, tile)) return false;
  jobs.number += cluster_count(p);
  return true;
}

#endif

// The same for a whole warp. The shuffles tell the compiler that the lanes read one itinerary, so that it keeps the
// main loop's counts in uniform registers.
INLINE scheduler first_work_together(const params &p) {
  scheduler jobs = first_work(p);
  if constexpr (STREAM_K) jobs.left = shuffle(jobs.left, 0);
  return jobs;
}

INLINE bool next_work_together(const params &p, scheduler &jobs, work &tile) {
  if (!next_work(p, jobs, tile)) return false;
  if constexpr (STREAM_K) {
    tile.steps = (int)shuffle(tile.steps, 0);
    tile.stint.bits = shuffle(tile.stint.bits, 0);
  }
  return true;
}
