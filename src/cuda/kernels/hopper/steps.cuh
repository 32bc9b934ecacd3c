// Takes a warpgroup through the steps of one tile's K.
#pragma once
#include "decode/overflow.cuh"
#include "hopper/accumulate.cuh"
#include "hopper/trim.cuh"

// In ping-pong, barrier 1 + g gives warpgroup g the tensor cores.
INLINE void await_turn(int turn) { barrier_sync(1 + turn, 2 * WARPGROUP_THREADS); }
INLINE void yield_turn(int turn) { barrier_arrive(2 - turn, 2 * WARPGROUP_THREADS); }

// Where steps are short, those between two requests for scales are unrolled, which makes their bookkeeping constant.
constexpr bool UNROLLS_PERIODS = SCALED && (X_IN_REGISTERS ? LATE_SCALES : PROMOTED) && ACC_ATOMS == 1;
constexpr int UNROLLED_STEPS = UNROLLS_PERIODS ? SCALE_PERIODS * PERIOD_STEPS : STEPS_IN_TURN;

// Returns the last slot.
INLINE u32 multiply_steps(const params &p, accumulators &acc, fragment_sets *fragments, ring_position &ring,
                          const work &tile, scales &factors, const place &at) {
  const auto rows = find_rows(PINGPONG ? 0 : warpgroup(at) * WARPGROUP_ROWS, at);
  slot_start start = start_of(ring.slot);
  u32 busy_slot = 0;
  bool is_full = false;
  advance_scales(p, at, factors, tile.first_step * STEP_K);
  bool must_shrink = shrink_scales(factors, factors.x);
#pragma unroll 1
  for (int step = 0; step != tile.steps;) {
    if constexpr (UNROLLS_PERIODS && UNROLLED_STEPS > 1)
      factors.step = factors.period = 0;  // they are 0 already, but the compiler cannot tell
#pragma unroll
    for (int i = 0; i < UNROLLED_STEPS; i++) {
      const u32 slot = ring.slot;
      if (rarely(must_shrink)) shrink_lines(factors, factors.x, acc, at.lane);
      if constexpr (SHRINKS_WEIGHTS) pin_all(acc);
      if (!is_full) mbarrier_wait(full_barrier(slot), ring.phase);
      if constexpr (GROUPED_K) trim_slot(start.offset, tile, step, at);
      const auto prepare_next = [&] {
        advance(ring, start);
        if constexpr (PROMOTED) is_full = mbarrier_is_complete(full_barrier(ring.slot), ring.phase);
        advance_scales(p, at, factors, (tile.first_step + step + 1) * STEP_K);
        must_shrink = shrink_scales(factors, factors.x);
      };
      const auto free_previous = [&] {
        if (step > 0) release_slot(busy_slot, at.lane);
      };
      multiply_slot(acc, fragments[i % STEPS_IN_TURN], start, rows, factors, at, step == 0, prepare_next,
                    free_previous);
      if constexpr (!LEAVES_SLOT_BUSY) release_slot(slot, at.lane);
      busy_slot = slot;
      const bool is_last = ++step == tile.steps;
      if (is_last && STEPS_IN_TURN > 1) return busy_slot;  // or ptxas takes a step to follow one with the same set
      if (is_last) break;
    }
  }
  return busy_slot;
}

// A warpgroup whose rows all lie past the end of the tile's group leaves the tensor cores to the other.
INLINE void multiply_tile(const params &p, accumulators &acc, ring_position &ring, const work &tile, scales &factors,
                          const place &at, bool yields_turn) {
  if (tile.steps == 0 || (GROUPED_M && !SWAPPED && at.row >= at.end)) {
    if constexpr (GROUPED_M) release_unread(ring, tile.steps, at.lane);
    if (yields_turn) yield_turn(warpgroup(at));
    clear(acc);
    pin_all(acc);  // keeps this a branch, and not a selection for every sum
    return;
  }
  if constexpr (PROMOTED || X_IN_REGISTERS) clear(acc);
  if constexpr (X_IN_REGISTERS && LEAVES_SLOT_BUSY) pin_all(acc);  // or ptxas serialises wgmma
  fragment_sets fragments[STEPS_IN_TURN];
  const u32 last_slot = multiply_steps(p, acc, fragments, ring, tile, factors, at);
  if (yields_turn) yield_turn(warpgroup(at));
  finish_sums(acc, at.lane);
  undo_shrinking(factors.x, acc, at.lane);
  const int first_k = tile.first_step * STEP_K;
  mend_overflows(p, at, tile.batch, first_k, first_k + tile.steps * STEP_K, factors, acc);
  if constexpr (LEAVES_SLOT_BUSY) release_slot(last_slot, at.lane);
}
