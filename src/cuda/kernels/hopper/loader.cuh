// The one thread that fills the ring.
#pragma once
#include "hopper/schedule.cuh"
#include "tma/operand.cuh"

struct tile_spans {
  int batch, first_step;
  span x, y;
};

INLINE tile_spans spans_of(const params &p, const work &tile) {
  return {tile.batch / K_PARTITIONS, tile.first_step,
          span_from<x_operand>(tile.row, GROUPED_M && !SWAPPED ? tile.end : x_operand::rows(p)),
          span_from<y_operand>(tile.col * (PAIRED_COLS ? 2 : 1), GROUPED_M && SWAPPED ? tile.end : y_operand::rows(p))};
}

INLINE u32 slot_bytes(const tile_spans &tile) {
  return tile.x.count * (x_operand::SLOT_BYTES / x_operand::PART_ROWS) +
         tile.y.count * (y_operand::SLOT_BYTES / y_operand::PART_ROWS);
}

// The blocks that share an operand lie side by side in the cluster, for each partition of K.
struct sharers_in_cluster {
  INLINE int rank() { return multicast_rank(); }
  INLINE u16 mask() { return (u16)(3 << split_rank() * MULTICAST_BLOCKS); }
};

template <bool ONLY_TO_L2>
INLINE void load_slot(const params &p, const tile_spans &tile, int step, u32 slot) {
  step += tile.first_step;
  const u32 to = slot * SLOT_BYTES, barrier = full_barrier(slot);
  load_operand<x_operand, CLUSTER_ACROSS, sharers_in_cluster, X_EVICTION, ONLY_TO_L2>(p, tile.batch, tile.x, step, to,
                                                                                      barrier);
  load_operand<y_operand, CLUSTER_DOWN, sharers_in_cluster, Y_EVICTION, ONLY_TO_L2>(
      p, tile.batch, tile.y, step, to + x_operand::SLOT_BYTES, barrier);
}

// Gets the first slot, and with it the tensor maps, on their way. This may run while the stream's last kernel still
// writes the operands: L2 is coherent, and nothing here reads it. Offsets would have to be read.
INLINE void warm_up_loads(const params &p) {
  if (GROUPED_M || GROUPED_K || step_count(p) == 0) return;
  group_cursor none = {};
  work first;
  find_work(p, none, first_tile(p), first);
  load_slot<true>(p, spans_of(p, first), 0, 0);
}

INLINE void load_tiles(const params &p) {
  ring_position ring = {0, 1};  // the first phase finds every slot empty
  group_cursor groups = first_group(p);
  work found;
  for (int number = first_tile(p); number < p.tiles && find_work(p, groups, number, found); number += tile_stride(p)) {
    const tile_spans tile = spans_of(p, found);
#pragma unroll 1
    for (int step = 0; step < found.steps; step++) {
      mbarrier_wait(empty_barrier(ring.slot), ring.phase);
      // An arrival can overtake ordinary reads. Where a wgmma takes what was read, the wait for it has covered them.
      if constexpr (LATE_SCALES) async_proxy_fence();
      mbarrier_arrive_expecting(full_barrier(ring.slot), slot_bytes(tile));
      load_slot<false>(p, tile, step, ring.slot);
      advance(ring);
    }
  }
  // The block must not exit while another may still arrive at its barriers.
#pragma unroll 1
  for (int slot = 0; MULTICAST_BLOCKS > 1 && slot < SLOTS; slot++) {
    mbarrier_wait(empty_barrier(ring.slot), ring.phase);
    advance(ring);
  }
}
