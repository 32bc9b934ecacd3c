// Loads one step of an operand into shared memory by TMA. The prelude describes the operand with a struct T:
//   SLOT_BYTES              its share of a slot: PARTS parts of PART_ROWS rows by STEP_K elements
//   BOXES                   the boxes of BOX_ROWS by BOX_K in that, in the order: slice of K, part, rows, and for an
//                           operand that is contiguous along its rows, the K_CUTS cuts of the slice
//   map, RANK, locate       a part's tensor map, its dimensions, and a box's coordinates in them
//   edge_map, HAS_EDGE_MAP  a second map, whose box ends with the last of the operand's `rows`
//
// TMA can fill rows past an operand's end with zeros, but takes four times as long for them as for real ones. So they
// are not loaded: shared memory keeps what it held, which reaches only sums that lie outside the domain.
#pragma once
#include "prelude.cuh"
#include "ptx/hopper.cuh"

// Where a tile's rows start in an operand, and how many of them are loaded.
struct span {
  int first, count;
};

template <class T>
INLINE span span_from(int first, int end) {
  const int inside = max(min(end - first, T::PART_ROWS), 0);
  return {first, T::HAS_EDGE_MAP ? inside : (inside + T::BOX_ROWS - 1) / T::BOX_ROWS * T::BOX_ROWS};
}

// SHARERS blocks multicast what they load. Two take the boxes in turn; more take whole steps, since their number need
// not divide a tile. Sharers gives this block's rank() among them, and their mask() in the cluster.
template <class T, int SHARERS, class Sharers, u64 EVICTION, bool ONLY_TO_L2>
INLINE void load_operand(const params &p, int batch, span rows, int step, u32 to, u32 barrier) {
  constexpr int ROW_BOXES = T::PART_ROWS / T::BOX_ROWS, BOX_SHARERS = SHARERS == 2 ? 2 : 1;
  static_assert(T::BOXES == T::PARTS * ROW_BOXES * (T::STEP_K / T::BOX_K) && T::PART_ROWS % T::BOX_ROWS == 0,
                "the boxes must cover the operand's share of a slot");
  static_assert(T::BOXES % BOX_SHARERS == 0, "the sharers must load equal numbers of boxes");
  if (SHARERS > BOX_SHARERS && (int)((u32)step % SHARERS) != Sharers::rank()) return;
#pragma unroll
  for (int i = 0; i < T::BOXES / BOX_SHARERS; i++) {
    const u32 box = i * BOX_SHARERS + (BOX_SHARERS > 1 ? Sharers::rank() : 0), rest = box / T::K_CUTS;
    const int row = rest % ROW_BOXES * T::BOX_ROWS, k_box = rest / (T::PARTS * ROW_BOXES) * T::K_CUTS + box % T::K_CUTS;
    if (row >= rows.count) continue;
    const int part = rest / ROW_BOXES % T::PARTS;
    const tensor_map *map = row + T::BOX_ROWS <= rows.count ? T::map(p, part) : T::edge_map(p, part);
    const u32 start = to + box * (T::SLOT_BYTES / T::BOXES);
    int corner[5] = {};
    T::locate(p, corner, batch, part, rows.first + row, step * T::STEP_K + k_box * T::BOX_K);
    if constexpr (ONLY_TO_L2)
      tma_prefetch<T::RANK>(map, corner);
    else if constexpr (SHARERS > 1)
      tma_multicast<T::RANK>(start, map, corner, barrier, Sharers::mask(), EVICTION);
    else
      tma_load<T::RANK>(start, map, corner, barrier, EVICTION);
  }
}
