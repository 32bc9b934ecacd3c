// The ring of operand stages at the start of shared memory. A stage holds SLICES slices of K, each 128 bytes deep, of
// the operand x (the tensor cores' rows) and then of y (their columns). Its `full` barrier counts the bytes that TMA
// brings; its `empty` barrier counts the warps that have read it, in every block that a multicast fills with it.
#pragma once
#include "epilogue/layout.cuh"
#include "ptx/hopper.cuh"

constexpr int TILE_GROUPS = PINGPONG ? 1 : GROUPS;
constexpr int TILE_ROWS = TILE_GROUPS * GROUP_ROWS, TILE_COLS = WARP_COLS;
constexpr int STAGE_BYTES = x_operand::STAGE_BYTES + y_operand::STAGE_BYTES, STEP_K = y_operand::STEP_K;

// The blocks of a cluster: PEERS neighbours that share an operand, for each of SPLIT ranges of K.
constexpr int PEERS = PEERS_DOWN * PEERS_ACROSS;
static_assert(CLUSTER == PEERS * SPLIT && PEERS <= 2 && !(PINGPONG && SPLIT > 1), "no such cluster");

INLINE int peer_rank() { return blockIdx.x % PEERS; }
INLINE int split_rank() { return blockIdx.x % CLUSTER / PEERS; }

struct ring_position {
  u32 stage, lap;  // only the lap's parity matters
};

INLINE u32 full_barrier(u32 stage) { return BARRIER_OFFSET + 8 * stage; }
INLINE u32 empty_barrier(u32 stage) { return BARRIER_OFFSET + 8 * (STAGES + stage); }

INLINE u32 inbox_barrier(int warp) { return BARRIER_OFFSET + 8 * (2 * STAGES + warp); }  // see split.cuh

INLINE void advance(ring_position &ring) {
  if (++ring.stage == STAGES) ring = {0, ring.lap ^ 1};
}

// Where a stage lies. Descriptors count its address in units of 16 bytes. That is carried from step to step, because
// working it out would delay the step's first instruction.
struct stage_start {
  u32 offset, sixteenths;
};

INLINE stage_start start_of(u32 stage) {
  return {stage * STAGE_BYTES, (shared_address(stage * STAGE_BYTES) & 0x3FFFF) >> 4};
}

INLINE void advance(ring_position &ring, stage_start &start) {
  advance(ring);
  start = {ring.stage * STAGE_BYTES, start.sixteenths + (ring.stage ? 1 : 1 - STAGES) * (STAGE_BYTES / 16)};
}

INLINE void skip(ring_position &ring, u32 steps) {
  ring = {(ring.stage + steps) % STAGES, (ring.lap + (ring.stage + steps) / STAGES) & 1};
}

INLINE void init_ring() {
  if (threadIdx.x == 0) {
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) {
      mbarrier_init(full_barrier(stage), 1);
      mbarrier_init(empty_barrier(stage), TILE_GROUPS * GROUP_WARPS * PEERS);
    }
#pragma unroll
    for (int warp = 0; SPLIT > 1 && warp < GROUPS * GROUP_WARPS; warp++) mbarrier_init(inbox_barrier(warp), 1);
    mbarrier_init_fence();
  }
  block_sync();
  if constexpr (PEERS > 1) cluster_meet();
}

INLINE void release_stage(u32 stage, int lane) {
  if constexpr (PEERS > 1) {
    if (lane < PEERS) mbarrier_arrive_at_peer(empty_barrier(stage), split_rank() * PEERS + lane);
  } else {
    if (lane == 0) mbarrier_arrive(empty_barrier(stage));
  }
}

// Releases the next stages unread.
INLINE void pass_stages(ring_position &ring, int steps, int lane) {
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    mbarrier_wait(full_barrier(ring.stage), ring.lap);
    warp_sync();  // or a slow lane could miss the phase
    release_stage(ring.stage, lane);
    advance(ring);
  }
}
