// The one thread that fills the ring. An operand's share of a slot is BOXES boxes, in the order: slice of K, part,
// rows, and for an operand that is contiguous along its rows, lines of K. Blocks that share it load every other box.
//
// TMA can fill rows past an operand's end with zeros, but takes four times as long for them as for real ones. So they
// are not loaded: shared memory keeps what it held, which reaches only sums that lie outside the domain.
#pragma once
#include "hopper/schedule.cuh"

// Where a tile's rows start in an operand, and how many of them are loaded.
struct span {
  int first, count;
};

template <class T>
INLINE span span_from(int first, int end) {
  const int inside = max(min(end - first, T::PART_ROWS), 0);
  return {first, T::HAS_EDGE_MAP ? inside : (inside + T::BOX_ROWS - 1) / T::BOX_ROWS * T::BOX_ROWS};
}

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

template <class T, int SHARERS, u64 EVICTION, bool ONLY_TO_L2>
INLINE void load_operand(const params &p, int batch, span rows, int step, u32 to, u32 barrier) {
  constexpr int ROW_BOXES = T::PART_ROWS / T::BOX_ROWS;
#pragma unroll
  for (int i = 0; i < T::BOXES / SHARERS; i++) {
    const u32 box = i * SHARERS + (SHARERS > 1 ? multicast_rank() : 0), rest = box / T::K_CUTS;
    const int row = rest % ROW_BOXES * T::BOX_ROWS, k_box = rest / (T::PARTS * ROW_BOXES) * T::K_CUTS + box % T::K_CUTS;
    if (row >= rows.count) continue;
    const tensor_map *map = row + T::BOX_ROWS <= rows.count ? T::map(p) : T::edge_map(p);
    const u32 start = to + box * (T::SLOT_BYTES / T::BOXES);
    int corner[5] = {};
    T::locate(p, corner, batch, rest / ROW_BOXES % T::PARTS, rows.first + row, step * T::STEP_K + k_box * T::BOX_K);
    if constexpr (ONLY_TO_L2)
      tma_prefetch<T::RANK>(map, corner);
    else if constexpr (SHARERS > 1)
      tma_multicast<T::RANK>(start, map, corner, barrier, (u16)(3 << split_rank() * MULTICAST_BLOCKS), EVICTION);
    else
      tma_load<T::RANK>(start, map, corner, barrier, EVICTION);
  }
}

template <bool ONLY_TO_L2>
INLINE void load_slot(const params &p, const tile_spans &tile, int step, u32 slot) {
  step += tile.first_step;
  const u32 to = slot * SLOT_BYTES, barrier = full_barrier(slot);
  load_operand<x_operand, CLUSTER_ACROSS, X_EVICTION, ONLY_TO_L2>(p, tile.batch, tile.x, step, to, barrier);
  load_operand<y_operand, CLUSTER_DOWN, Y_EVICTION, ONLY_TO_L2>(p, tile.batch, tile.y, step, to + x_operand::SLOT_BYTES,
                                                                barrier);
}

// Gets the first slot, and with it the tensor maps, on their way. This may run while the stream's last kernel still
// writes the operands: L2 is coherent, and nothing here reads it. Offsets would have to be read.
INLINE void warm_up_loads(const params &p) {
  if (GROUPED_M || GROUPED_K || step_count(p) == 0) return;
  group_cursor none = {};
  work first;
  find_work(p, none, first_tile(), first);
  load_slot<true>(p, spans_of(p, first), 0, 0);
}

INLINE void load_tiles(const params &p) {
  ring_position ring = {0, 1};  // the first phase finds every slot empty
  group_cursor groups = first_group(p);
  work found;
  for (int number = first_tile(); number < p.tiles && find_work(p, groups, number, found); number += tile_stride()) {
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
