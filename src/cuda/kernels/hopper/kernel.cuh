// The product on sm_90a: one thread feeds a ring in shared memory by TMA, and WARPGROUPS warpgroups multiply from it
// with wgmma and run the epilogue. They share each tile, or with PINGPONG take whole tiles in turn, so that one's
// epilogue runs during the other's main loop. TMA fills the end of K with zeros.
#include "prelude.cuh"
// The prelude comes first.
#include "epilogue/epilogue.cuh"
#include "hopper/loader.cuh"
#include "hopper/split.cuh"
#include "hopper/steps.cuh"

INLINE place place_in(const work &tile, int warp) {
  const int row = tile.row + (PINGPONG ? 0 : warp / WARPGROUP_WARPS * WARPGROUP_ROWS);
  return {tile.batch, row, tile.col, warp, (int)(threadIdx.x % 32), tile.begin, tile.end};
}

INLINE void compute_tiles(const params &p, int warp) {
  // The next tile's first scales arrive during the epilogue. Grouped kernels lack the registers for that.
  constexpr bool LOOKS_AHEAD = SCALED && SPLIT == 1 && !GROUPED_M && !GROUPED_K;
  const int own_warpgroup = warp / WARPGROUP_WARPS, steps = step_count(p);
  ring_position ring = {0, 0};
  epilogue_state state;
  state.units_stored = state.exchanges = 0;
  int number = first_tile(p);
  if (PINGPONG && own_warpgroup == 1) {
    number += tile_stride(p);
    skip(ring, steps);
  }
  group_cursor groups = first_group(p);
  work tile;
  scales factors;
  const auto find_tile = [&] {
    if (number >= p.tiles || !find_work(p, groups, number, tile)) return false;
    if (SCALED && tile.steps > 0)
      start_scales(p, place_in(tile, warp), tile.batch / K_PARTITIONS, tile.first_step * STEP_K, factors);
    return true;
  };
  bool found = LOOKS_AHEAD && find_tile();
#pragma unroll 1
  while (LOOKS_AHEAD ? found : find_tile()) {
    place at = place_in(tile, warp);
    fetch_inputs(p, at, state);
    if (PINGPONG && number != first_tile(p)) await_turn(own_warpgroup);
    accumulators acc;
    multiply_tile(p, acc, ring, tile, factors, at, PINGPONG && number + tile_stride(p) < p.tiles);
    if constexpr (PINGPONG) skip(ring, steps);
    pin(at.lane);  // or the epilogue's addresses would be kept in registers through every main loop
    publish_inputs(p, at, state);
    number += (PINGPONG ? 2 : 1) * tile_stride(p);
    if constexpr (LOOKS_AHEAD) found = find_tile();
    if constexpr (SPLIT > 1) {
      if (sum_splits(acc, at)) finish_tile(p, at, state, acc);
      break;
    } else {
      finish_tile(p, at, state, acc);
    }
  }
  drain_outputs();
}

INLINE void run_block(const params &p) {
  const int warp = (int)shuffle(threadIdx.x / 32, 0);  // tells the compiler that it is uniform
  const bool loads = warp == WARPGROUPS * WARPGROUP_WARPS;
  if (loads && elect_one()) warm_up_loads(p);
  init_ring();
  await_earlier_kernels();
  if (warp >= WARPGROUPS * WARPGROUP_WARPS) {
    if constexpr (MATH_REGISTERS > 0) give_up_registers<LOADER_REGISTERS>();
    if (loads && elect_one()) load_tiles(p);
    warp_sync();
    if constexpr (SPLIT > 1) cluster_meet();  // the one in sum_splits
  } else {
    if constexpr (MATH_REGISTERS > 0) take_registers<MATH_REGISTERS>();
    compute_tiles(p, warp);
  }
}

#if !CONFIG_JOINT
extern "C" __global__ __launch_bounds__(THREADS, 1)
#if CONFIG_CLUSTER > 1
    __cluster_dims__(CLUSTER, 1, 1)
#endif
        void KERNEL(const __grid_constant__ params p) {
  run_block(p);
}
#endif
