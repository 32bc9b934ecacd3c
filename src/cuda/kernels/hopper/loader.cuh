// The one thread that fills the ring. With an index, its whole warpgroup goes along to load that operand.
#pragma once
#include "hopper/indexed.cuh"
#include "hopper/schedule.cuh"
#include "schedule/segments.cuh"
#include "tma/operand.cuh"

struct tile_spans {
  int batch, first_step;
  span x, y;
};

// The steps of a tile that lie in one segment, counted from its start. Without any, `steps` is 0 or less.
template <int S>
INLINE work work_in(const params &p, work tile) {
  if constexpr (SEGMENTS > 1) {
    const int first = max(tile.first_step, segment<S>::first_step(p));
    tile.steps = min(tile.first_step + tile.steps, segment<S>::end_step(p)) - first;
    tile.first_step = first - segment<S>::first_step(p);
  }
  return tile;
}

template <int S>
INLINE tile_spans spans_of(const params &p, const work &tile) {
  using X = typename segment<S>::x;
  using Y = typename segment<S>::y;
  return {tile.batch, tile.first_step, span_from<X>(tile.row, GROUPED_M && !SWAPPED ? tile.end : X::rows(p)),
          span_from<Y>(tile.col * (PAIRED_COLS ? 2 : 1), GROUPED_M && SWAPPED ? tile.end : Y::rows(p))};
}

INLINE u32 tma_bytes(const tile_spans &tile) {
  return (X_INDEXED ? 0 : tile.x.count) * (x_operand::SLOT_BYTES / x_operand::PART_ROWS) +
         (Y_INDEXED ? 0 : tile.y.count) * (y_operand::SLOT_BYTES / y_operand::PART_ROWS);
}

// The blocks that share an operand lie side by side in the cluster, for each partition of K.
struct sharers_in_cluster {
  INLINE int rank() { return multicast_rank(); }
  INLINE u16 mask() { return (u16)(((1 << MULTICAST_BLOCKS) - 1) << split_rank() * MULTICAST_BLOCKS); }
};

template <int S, bool ONLY_TO_L2>
INLINE void load_slot(const params &p, const tile_spans &tile, int step, u32 slot) {
  step += tile.first_step;
  const u32 to = slot * SLOT_BYTES, barrier = full_barrier(slot);
  if constexpr (!X_INDEXED) {
    load_operand<typename segment<S>::x, CLUSTER_ACROSS, sharers_in_cluster, X_EVICTION, ONLY_TO_L2>(
        p, tile.batch, tile.x, step, to, barrier);
  }
  if constexpr (!Y_INDEXED) {
    load_operand<typename segment<S>::y, CLUSTER_DOWN, sharers_in_cluster, Y_EVICTION, ONLY_TO_L2>(
        p, tile.batch, tile.y, step, to + x_operand::SLOT_BYTES, barrier);
  }
}

template <int S = 0>
INLINE void prefetch_segments(const params &p, const work &whole) {
  const work own = work_in<S>(p, whole);
  if (SEGMENTS == 1 || own.steps > 0) load_slot<S, true>(p, spans_of<S>(p, own), 0, 0);
  if constexpr (S + 1 < SEGMENTS) prefetch_segments<S + 1>(p, whole);
}

// Gets each segment's first slot, and with it the tensor maps, on their way. This may run while the stream's last
// kernel still writes the operands: L2 is coherent, and nothing here reads it. Offsets would have to be read.
INLINE void warm_up_loads(const params &p) {
  if (GROUPED_M || GROUPED_K) return;
  scheduler jobs = first_work(p);
  work first;
  if (next_work(p, jobs, first) && first.steps > 0) prefetch_segments(p, first);
}

template <int S = 0>
INLINE void load_segments(const params &p, const work &whole, ring_position &ring, bool is_first_warp) {
  const work own = work_in<S>(p, whole);
  const tile_spans tile = spans_of<S>(p, own);
  picking lines = start_picking(p, tile.x, tile.y, own);
#pragma unroll 1
  for (int step = 0; step < own.steps; step++) {
    mbarrier_wait(empty_barrier(ring.slot), ring.phase);
    // An arrival can overtake ordinary reads. Where a wgmma takes what was read, the wait for it has covered them.
    if constexpr (LATE_SCALES) async_proxy_fence();
    if (!LOADS_BY_INDEX || (is_first_warp && elect_one())) {
      mbarrier_arrive_expecting(full_barrier(ring.slot), tma_bytes(tile));
      load_slot<S, false>(p, tile, step, ring.slot);
    }
    pick_slot(p, lines, tile.first_step + step, ring.slot);
    advance(ring);
  }
  if constexpr (S + 1 < SEGMENTS) load_segments<S + 1>(p, whole, ring, is_first_warp);
}

INLINE void load_tiles(const params &p, bool is_first_warp) {
  ring_position ring = {0, 1};  // the first phase finds every slot empty
  scheduler jobs = first_work(p);
  work found;
  while (next_work(p, jobs, found)) load_segments(p, found, ring, is_first_warp);
  finish_picking();
  // The block must not exit while another may still arrive at its barriers.
#pragma unroll 1
  for (int slot = 0; MULTICAST_BLOCKS > 1 && slot < SLOTS; slot++) {
    mbarrier_wait(empty_barrier(ring.slot), ring.phase);
    advance(ring);
  }
}
