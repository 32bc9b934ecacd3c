// The ring of operand slots at the start of shared memory. A slot holds SLICES slices of K, each 128 bytes deep, of
// the operand x (the tensor cores' rows) and then of y (their columns). Its `full` barrier counts the bytes that TMA
// brings, and the threads that load by an index; its `empty` barrier counts the warps that have read it, in every block
// that a multicast fills with it.
#pragma once
#include "epilogue/spread.cuh"
#include "ptx/hopper.cuh"

constexpr int TILE_WARPGROUPS = PINGPONG ? 1 : WARPGROUPS;
constexpr int TILE_ROWS = TILE_WARPGROUPS * WARPGROUP_ROWS, TILE_COLS = WARP_COLS;
constexpr int SLOT_BYTES = x_operand::SLOT_BYTES + y_operand::SLOT_BYTES, STEP_K = y_operand::STEP_K;

static_assert(SLOTS * SLOT_BYTES == EPILOGUE_OFFSET && SLOT_BYTES % 1024 == 0, "the slots must tile the ring");
static_assert(STEP_K == SCALE_RUNS * SCALE_K, "a step is whole runs of the scales");

INLINE int multicast_rank() { return blockIdx.x % MULTICAST_BLOCKS; }
INLINE int split_rank() { return SPREAD > 1 ? 0 : blockIdx.x % CLUSTER / MULTICAST_BLOCKS; }

struct ring_position {
  u32 slot, phase;  // only the phase's parity matters
};

INLINE u32 full_barrier(u32 slot) { return BARRIER_OFFSET + 8 * slot; }
INLINE u32 empty_barrier(u32 slot) { return BARRIER_OFFSET + 8 * (SLOTS + slot); }

INLINE u32 inbox_barrier(int warp) { return BARRIER_OFFSET + 8 * (2 * SLOTS + warp); }  // see split.cuh

// Stream-K has no inboxes, and uses their barriers' place (stream_k.cuh).
constexpr u32 OPENED_BARRIER = BARRIER_OFFSET + 8 * 2 * SLOTS;
constexpr u32 VERDICT_OFFSET = OPENED_BARRIER + 8, ITINERARY_OFFSET = VERDICT_OFFSET + 4 * WARPGROUPS;

INLINE void advance(ring_position &ring) {
  if (++ring.slot == SLOTS) ring = {0, ring.phase ^ 1};
}

// Where a slot lies. Descriptors count its address in units of 16 bytes. That is carried from step to step, because
// working it out would delay the step's first instruction.
struct slot_start {
  u32 offset, sixteenths;
};

INLINE slot_start start_of(u32 slot) { return {slot * SLOT_BYTES, (shared_address(slot * SLOT_BYTES) & 0x3FFFF) >> 4}; }

INLINE void advance(ring_position &ring, slot_start &start) {
  advance(ring);
  start = {ring.slot * SLOT_BYTES, start.sixteenths + (ring.slot ? 1 : 1 - SLOTS) * (SLOT_BYTES / 16)};
}

INLINE void skip(ring_position &ring, u32 steps) {
  ring = {(ring.slot + steps) % SLOTS, (ring.phase + (ring.slot + steps) / SLOTS) & 1};
}

INLINE void init_ring() {
  if (threadIdx.x == 0) {
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      mbarrier_init(full_barrier(slot), 1 + LOADS_BY_INDEX * WARPGROUP_THREADS);
      mbarrier_init(empty_barrier(slot), TILE_WARPGROUPS * WARPGROUP_WARPS * MULTICAST_BLOCKS);
    }
#pragma unroll
    for (int warp = 0; SPLIT > 1 && warp < WARPGROUPS * WARPGROUP_WARPS; warp++) mbarrier_init(inbox_barrier(warp), 1);
    if constexpr (STREAM_K) mbarrier_init(OPENED_BARRIER, 1);
    if constexpr (SPREAD > 1) init_mailboxes();
    mbarrier_init_fence();
  }
  block_sync();
  if constexpr (MULTICAST_BLOCKS > 1 || SPREAD > 1) cluster_meet();
}

INLINE void release_slot(u32 slot, int lane) {
  if constexpr (MULTICAST_BLOCKS > 1) {
    if (lane < MULTICAST_BLOCKS) mbarrier_arrive_remote(empty_barrier(slot), split_rank() * MULTICAST_BLOCKS + lane);
  } else {
    if (lane == 0) mbarrier_arrive(empty_barrier(slot));
  }
}

// Releases the next slots unread.
INLINE void release_unread(ring_position &ring, int steps, int lane) {
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    mbarrier_wait(full_barrier(ring.slot), ring.phase);
    warp_sync();  // or a slow lane could miss the phase
    release_slot(ring.slot, lane);
    advance(ring);
  }
}
