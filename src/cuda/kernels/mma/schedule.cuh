// Which work a block does: one tile, or with SPLIT_K one of p.splits partitions of its K.
#pragma once
#include "mma/ring.cuh"
#include "schedule/blocks.cuh"
#include "schedule/groups.cuh"

struct work {
  coord batch, row, col;
  coord first_k, end_k;
  u32 tile, split;
  coord begin, end;  // of its group
};

// Returns false for a block that is left over.
INLINE bool find_work(const params &p, work &found) {
  const u32 block = block_number(p);
#if CONFIG_GROUPED_M || CONFIG_GROUPED_K
  await_earlier_kernels();  // they may write the offsets
  group_cursor groups = first_group(p);
  const grouped_tile at = tile_in_groups<WARPGROUP_ROWS, WARPGROUPS * WARP_COLS, STEP_K>(p, groups, block);
  found = {at.batch, at.row, at.col, at.first_k, at.end_k, block, 0, at.begin, at.end};
  return at.exists;
#else
  const u32 tile = SPLIT_K ? block / p.splits : block, split = SPLIT_K ? block % p.splits : 0;
  const tile_position position = tile_at(p, (coord)tile);
  const coord first_k = (coord)split * p.steps * STEP_K, end_k = first_k + p.steps * STEP_K;
  found = {position.batch, position.down * WARPGROUP_ROWS, position.across * (WARPGROUPS * WARP_COLS),
           first_k,        end_k < p.k ? end_k : p.k,      tile,
           split};
  return true;
#endif
}
