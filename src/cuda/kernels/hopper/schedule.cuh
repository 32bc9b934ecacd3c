// Which work a block does. Clusters take tiles in turn until none is left; with a split K there is one for each tile.
// A tile that lies past the edge, beside one of its cluster that does not, still loads its half of what they share.
// With K_PARTITIONS above 1, each batch has that many batch numbers, one for each p.steps steps of K.
#pragma once
#include "hopper/ring.cuh"
#include "schedule/blocks.cuh"
#include "schedule/groups.cuh"

struct work {
  int batch, row, col;
  int first_step, steps;
  int begin, end;  // of its group
};

constexpr int CLUSTER_COLS = (SPREAD > 1 ? SPREAD : CLUSTER_ACROSS) * TILE_COLS;

INLINE int first_tile(const params &p) { return block_number(p) / CLUSTER; }
INLINE int tile_stride(const params &p) { return block_count(p) / CLUSTER; }

INLINE int first_step(const params &p) { return (u32)p.steps * split_rank() / SPLIT; }
INLINE int step_count(const params &p) { return (u32)p.steps * (split_rank() + 1) / SPLIT - first_step(p); }

// Returns false if the tiles have ended early.
INLINE bool find_work(const params &p, [[maybe_unused]] group_cursor &groups, int number, work &tile) {
  const int row_in_cluster = multicast_rank() % CLUSTER_DOWN * TILE_ROWS,
            col_in_cluster = (SPREAD > 1 ? spread_rank() : multicast_rank() % CLUSTER_ACROSS) * TILE_COLS;
#if CONFIG_GROUPED_M || CONFIG_GROUPED_K
  const grouped_tile at = tile_in_groups<CLUSTER_DOWN * TILE_ROWS, CLUSTER_COLS, STEP_K>(p, groups, number);
  const int steps = (at.end_k - at.first_k + STEP_K - 1) / STEP_K;
  tile = {at.batch, at.row + row_in_cluster, at.col + col_in_cluster, at.first_k / STEP_K, steps, at.begin, at.end};
  return at.exists;
#else
  const tile_position at = tile_at(p, number);
  tile = {at.batch, at.down * (CLUSTER_DOWN * TILE_ROWS) + row_in_cluster, at.across * CLUSTER_COLS + col_in_cluster,
          at.batch % K_PARTITIONS * p.steps + first_step(p), step_count(p)};
  return true;
#endif
}
