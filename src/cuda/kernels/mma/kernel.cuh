// The product by mma.sync, on any GPU since Ampere. A block computes one tile: WARPGROUPS warpgroups side by side,
// laid out as epilogue/layout.cuh says. x is a, and y is b. All threads both fill the ring and multiply from it, and
// the epilogue's buffers take the ring's place at the end.
#include "prelude.cuh"
// The prelude comes first.
#include "decode/overflow.cuh"
#include "decode/shrink.cuh"
#include "epilogue/epilogue.cuh"
#include "mma/accumulate.cuh"
#include "mma/loader.cuh"
#include "mma/split.cuh"

// A large tile hides its copies between its multiplications, even the empty ones past the end of K. A small one has
// nothing to hide them behind, and branches around those. With two slots the copies must start at once.
constexpr bool SPREADS_COPIES = ACC_ATOMS * EIGHTS >= 16 && SLOTS > 2;

// One commit of copies for each slot, empty if K has ended.
INLINE void fill_ring(const params &p, const work &tile, loader &l) {
#pragma unroll 1
  for (u32 slot = 0; slot < (SLOTS - 1) * SLOT_BYTES; slot += SLOT_BYTES) {
    if (l.k_left > 0) {
      request_share<1>(p, l, slot, 0);
      deliver_slot(p, tile, l, slot);
    }
    copy_async_commit();
  }
}

// With two sets of fragments, a slice is multiplied while the next is read, across the barrier too. The first
// multiplication is then one of zeros.
INLINE void multiply_tile(const params &p, const work &tile, const place &at, loader &l, scales &factors, sums &s) {
  fragments f[FRAGMENT_SETS] = {};
  u32 slot = 0, free_slot = (SLOTS - 1) * SLOT_BYTES;
#pragma unroll 1
  for (coord k = tile.first_k; k < tile.end_k; k += STEP_K) {
    advance_scales(p, at, factors, k);
    if (rarely(shrink_scales(factors, factors.y))) {
      if constexpr (FRAGMENT_SETS == 2) {
        multiply(s, f[1], factors, SLICES - 1);
        f[1] = {};
      }
      shrink_lines(factors, factors.y, s.total, at.lane);
    }
    copy_async_wait<SLOTS - 2>();
    block_sync();  // this slot has landed for all threads, and all have read the one before
    const bool loads = SPREADS_COPIES || l.k_left > 0;
    if (!SPREADS_COPIES && loads) request_share<1>(p, l, free_slot, 0);
#pragma unroll
    for (int slice = 0; slice < SLICES; slice++) {
      read_fragments(f[slice % FRAGMENT_SETS], slot, slice, factors);
      if (SPREADS_COPIES) request_share<SLICES>(p, l, free_slot, slice);
      multiply(s, f[(slice + 1) % FRAGMENT_SETS], factors, slice);
    }
    if (loads) deliver_slot(p, tile, l, free_slot);
    copy_async_commit();
    free_slot = slot;
    slot = next_slot(slot);
  }
  if constexpr (FRAGMENT_SETS == 2) multiply(s, f[1], factors, SLICES - 1);
  finish_sums(s);
  if (tile.first_k >= tile.end_k) return;
  undo_shrinking(factors.y, s.total, at.lane);
  mend_overflows(p, at, tile.batch, tile.first_k, tile.end_k, factors, s.total);
}

INLINE void run_block(const params &p) {
  work tile;
  if (!find_work(p, tile)) return;
  const int warp = (int)threadIdx.x / 32, lane = (int)threadIdx.x % 32;
  const place at = {tile.batch, tile.row, tile.col + warp / WARPGROUP_WARPS * WARP_COLS, warp, lane,
                    tile.begin, tile.end};
  loader l;
  start_loader(p, tile, tile.first_k, l);
  if constexpr (!GROUPED_M && !GROUPED_K) await_earlier_kernels();
  fill_ring(p, tile, l);
  scales factors;
  if (SCALED && tile.first_k < tile.end_k) start_scales(p, at, tile.batch, tile.first_k, factors);
  if constexpr (GROUPED_K) trim_first_slot(tile);
  if constexpr (SPLIT_K) prepare_split(p, tile);

  epilogue_state state;
  state.units_stored = 0;
  if constexpr (EARLY_INPUTS) fetch_inputs(p, at, state);
  sums s = {};
  multiply_tile(p, tile, at, l, factors, s);
  copy_async_wait<0>();
  block_sync();  // nothing reads or writes the ring any more
  if (SPLIT_K && !sum_splits(p, tile, s.total)) return;

  if constexpr (!EARLY_INPUTS) fetch_inputs(p, at, state);
  publish_inputs(p, at, state);
  finish_tile(p, at, state, s.total);
  drain_outputs();
}

#if !CONFIG_JOINT
extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void KERNEL(const __grid_constant__ params p) {
  run_block(p);
}
#endif
