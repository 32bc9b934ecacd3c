// The product on sm_90a: one thread feeds a ring in shared memory by TMA, and WARPGROUPS warpgroups multiply from it
// with wgmma and run the epilogue. They share each tile, or with PINGPONG take whole tiles in turn, so that one's
// epilogue runs during the other's main loop. TMA fills the end of K with zeros.
#include "prelude.cuh"
// The prelude comes first.
#include "epilogue/epilogue.cuh"
#include "hopper/loader.cuh"
#include "hopper/split.cuh"
#include "hopper/steps.cuh"
#include "hopper/stream_k.cuh"

INLINE place place_in(const work &tile, int warp) {
  const int row = tile.row + (PINGPONG ? 0 : warp / WARPGROUP_WARPS * WARPGROUP_ROWS);
  return {tile.batch, row, tile.col, warp, (int)(threadIdx.x % 32), tile.begin, tile.end};
}

// The warps that multiply do this while the first slots load, and before ping-pong uses the barrier.
INLINE void prepare_decoder() {
#if CONFIG_TABLE_PAIRS
  fill_pair_table<WARPGROUPS * WARPGROUP_THREADS, WEIGHT_SHIFT>();
  barrier_sync(1, WARPGROUPS * WARPGROUP_THREADS);
#endif
}

INLINE void compute_tiles(const params &p, int warp) {
  // The next tile's first scales arrive during the epilogue. Grouped kernels lack the registers for that.
  constexpr bool LOOKS_AHEAD = SCALED && SPLIT == 1 && !GROUPED_M && !GROUPED_K;
  const int own_warpgroup = warp / WARPGROUP_WARPS;
  ring_position ring = {0, 0};
  epilogue_state state;
  state.units_stored = state.exchanges = 0;
  scheduler jobs = first_work_together(p);
  work tile, partners;
  if (PINGPONG && own_warpgroup == 1 && next_work_together(p, jobs, partners)) {
    skip(ring, partners.steps);
    yield_turn(own_warpgroup);
  }
  scales factors;
  const auto take_work = [&] {
    if (!next_work_together(p, jobs, tile)) return false;
    if (SCALED && tile.steps > 0) start_scales(p, place_in(tile, warp), tile.batch, tile.first_step * STEP_K, factors);
    return true;
  };
  bool found = LOOKS_AHEAD && take_work();
#pragma unroll 1
  while (LOOKS_AHEAD ? found : take_work()) {
    place at = place_in(tile, warp);
    const stint_name stint = tile.stint;
    fetch_inputs(p, at, state);
    const bool partner_follows = PINGPONG && next_work_together(p, jobs, partners);
    if constexpr (STREAM_K && PINGPONG) ring = {shuffle(ring.slot, 0), shuffle(ring.phase, 0)};  // keeps it uniform
    // Short of registers, ptxas would read the thread's number again between a step's instructions.
    if constexpr (PROMOTED && GROUPED_M) at.lane = (int)shuffle(at.lane, at.lane);
    accumulators acc;
    if constexpr (STREAM_K) clear(acc);  // or ptxas lets the last tile's additions reach wgmma, and serialises it
    if constexpr (PINGPONG) await_turn(own_warpgroup);
    multiply_tile(p, acc, ring, tile, factors, at, partner_follows);
    if (partner_follows) skip(ring, partners.steps);
    pin(at.lane);  // or the epilogue's addresses would be kept in registers through every main loop
    publish_inputs(p, at, state);
    if constexpr (LOOKS_AHEAD) found = take_work();
    if constexpr (SPLIT > 1) {
      if (sum_splits(acc, at)) finish_tile(p, at, state, acc);
      break;
    } else if (sum_stints(p, stint, at, acc)) {
      finish_tile(p, at, state, acc);
    } else if constexpr (LOAD_SWEEPS > 0) {
      copy_async_wait<0>();  // the next tile's inputs take the same buffers
      warp_sync();
    }
  }
  drain_outputs();
}

INLINE void run_block(const params &p) {
  constexpr int LOADER_WARP = WARPGROUPS * WARPGROUP_WARPS;
  constexpr bool PLANS_LATE = STREAM_K && GROUPED_M;   // the earlier kernels may write the offsets
  const int warp = (int)shuffle(threadIdx.x / 32, 0);  // tells the compiler that it is uniform
  const bool loads = warp == LOADER_WARP;
  if (loads && !PLANS_LATE) plan_work(p);
  if (loads && elect_one()) warm_up_loads(p);
  init_ring();
  await_earlier_kernels();
  if constexpr (PLANS_LATE) {
    if (loads) plan_work(p);
    block_sync();
  }
  if (warp >= LOADER_WARP) {
    if constexpr (MATH_REGISTERS > 0) give_up_registers<LOADER_REGISTERS>();
    if (LOADS_BY_INDEX || (loads && elect_one())) load_tiles(p, loads);
    if (warp == LOADER_WARP + 1) open_counters(p, threadIdx.x % 32);
    warp_sync();
    if constexpr (SPLIT > 1) cluster_meet();  // the one in sum_splits
  } else {
    if constexpr (MATH_REGISTERS > 0) take_registers<MATH_REGISTERS>();
    prepare_decoder();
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
