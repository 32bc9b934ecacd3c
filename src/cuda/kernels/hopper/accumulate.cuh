// Multiplies one slot into a warpgroup's accumulators, in one of four ways. Where a way waits for its own instructions,
// the other warpgroup keeps the tensor cores busy meanwhile. That leaves no time between two steps, so each way calls
// prepare_next once it has no more use for the scales, and before it waits.
#pragma once
#include "decode/shrink.cuh"
#include "hopper/late.cuh"
#include "hopper/operands.cuh"
#include "ptx/generated.cuh"

// Whether multiply_slot returns with its instructions still reading the slot. It then calls free_previous as soon as
// those of the step before have ended. Shrinking needs the sums between two steps.
constexpr bool LEAVES_SLOT_BUSY = !PROMOTED && !LATE_SCALES && !SHRINKS_WEIGHTS;

// Unpacked weights outlast their step then, so where a step has only one set of them, steps take two in turn.
constexpr int STEP_SETS = SLICES * ACC_ATOMS;
constexpr int STEPS_IN_TURN = X_IN_REGISTERS && LEAVES_SLOT_BUSY && STEP_SETS == 1 ? 2 : 1;
typedef u32 fragment_sets[STEP_SETS][4][4];

template <class T, int ROWS, int COUNT>
INLINE void pin_all(T (&values)[ROWS][COUNT]) {
#pragma unroll
  for (int i = 0; i < ROWS * COUNT; i++) pin(values[i / COUNT][i % COUNT]);
}

// What multiply_slot needs to find a warpgroup's rows in any slot.
INLINE auto find_rows(int warpgroup_row, [[maybe_unused]] const place &at) {
#if CONFIG_LATE_SCALES
  return offsets_of(warpgroup_row, at);
#else
  return warpgroup_row;
#endif
}

#if CONFIG_PROMOTED

// FP8 instructions keep only about 14 bits of a sum, so each slice starts from zero and is added up in true f32. Scales
// apply on the way, and may make these layers of K thinner than a slice. A share is one atom by MMA_COLS columns of one
// layer; small ones go together, to pay for one wait.
template <class Prepare, class Free>
INLINE void multiply_slot(accumulators &acc, [[maybe_unused]] fragment_sets &fragments, slot_start slot,
                          int warpgroup_row, const scales &factors, const place &at, bool, Prepare prepare_next, Free) {
  constexpr int QUARTERS = SCALE_K < 128 ? SCALE_K / 32 : 4, REGISTERS = MMA_COLS / 2, RUNS = ACC_REGISTERS / REGISTERS;
  constexpr int SHARES = SLICES * 4 / QUARTERS * ACC_ATOMS * RUNS, TOGETHER = SHARES * REGISTERS <= 32 ? SHARES : 1;
#if CONFIG_X_IN_REGISTERS
#pragma unroll
  for (int i = 0; i < STEP_SETS; i++) {
    unpack_slice(fragments[i], slot.offset, i / ACC_ATOMS, x_row(warpgroup_row, i % ACC_ATOMS), at);
    pin_all(fragments[i]);
  }
#endif
#pragma unroll
  for (int start = 0; start < SHARES; start += TOGETHER) {
    partial_t partial[TOGETHER][REGISTERS];
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < TOGETHER * QUARTERS; i++) {
      const int share = start + i % TOGETHER, atom = share / RUNS % ACC_ATOMS;
      const int depth = share / (RUNS * ACC_ATOMS) * QUARTERS + i / TOGETHER, slice = depth / 4, quarter = depth % 4;
#if CONFIG_X_IN_REGISTERS
      const u32 *x = fragments[slice * ACC_ATOMS + atom][quarter];
#else
      const u64 x = x_descriptor(slot, slice, x_row(warpgroup_row, atom), quarter);
#endif
      wgmma(partial[i % TOGETHER], x, y_descriptor(slot, slice, share % RUNS * MMA_COLS, quarter), i >= TOGETHER);
    }
    wgmma_commit();
    row_scales rows[TOGETHER];
    column_entries<MMA_COLS> cols[TOGETHER];
#pragma unroll
    for (int i = 0; SCALED && i < TOGETHER; i++) {
      const int share = start + i, run = share / (RUNS * ACC_ATOMS) * QUARTERS * 32 / SCALE_K;
      rows[i] = scales_of_atom(factors, run, share / RUNS % ACC_ATOMS, at.lane);
      cols[i] = entries_from<MMA_COLS>(factors, factors.y, run, share % RUNS * MMA_COLS, at.lane);
    }
    if (start + TOGETHER == SHARES) prepare_next();
    wgmma_wait<0>();
    pin_all(partial);
#pragma unroll
    for (int i = 0; i < TOGETHER * REGISTERS; i++) {
      const int share = start + i / REGISTERS, r = i % REGISTERS;
      accum_t &total = acc[share / RUNS % ACC_ATOMS][share % RUNS * REGISTERS + r];
      const partial_t sum = partial[i / REGISTERS][r];
      if constexpr (SCALED)
        add_scaled(total, (float)sum, rows[i / REGISTERS], cols[i / REGISTERS], r);
      else
        total += (float)sum;
      pin(total);
    }
  }
}

#elif CONFIG_LATE_SCALES

template <class Prepare, class Free>
INLINE void multiply_slot(accumulators &acc, fragment_sets &, slot_start slot, lane_offsets own, const scales &factors,
                          const place &at, bool, Prepare prepare_next, Free) {
  multiply_late(acc, slot.offset, own, factors, at);
  prepare_next();
  warp_sync();  // one lane releases the slot for all
}

#elif CONFIG_X_IN_REGISTERS

template <class Prepare, class Free>
INLINE void multiply_slot(accumulators &acc, fragment_sets &fragments, slot_start slot, int warpgroup_row,
                          [[maybe_unused]] const scales &factors, const place &at, bool first, Prepare prepare_next,
                          Free free_previous) {
#if CONFIG_DEQUANTIZED
  const line_scales lines = scales_of_lines(factors, at.lane);
#endif
#pragma unroll
  for (int i = 0; i < STEP_SETS; i++) {
    const int slice = i / ACC_ATOMS, atom = i % ACC_ATOMS;
#if CONFIG_DEQUANTIZED
    unpack_slice(fragments[i], slot.offset, slice, x_row(warpgroup_row, atom), at, lines.of[atom]);
#else
    unpack_slice(fragments[i], slot.offset, slice, x_row(warpgroup_row, atom), at);
#endif
    pin_all(fragments[i]);
    wgmma_fence();
#pragma unroll
    for (int quarter = 0; quarter < 4; quarter++)
      wgmma(acc[atom], fragments[i][quarter], y_descriptor(slot, slice, 0, quarter), !first || slice + quarter > 0);
    wgmma_commit();
    if (LEAVES_SLOT_BUSY && i == 0) {
      wgmma_wait<1>();
      free_previous();
    }
  }
  prepare_next();
  wgmma_wait<LEAVES_SLOT_BUSY ? STEP_SETS * STEPS_IN_TURN - 1 : 0>();  // frees the set that comes next
}

#else

template <class Prepare, class Free>
INLINE void multiply_slot(accumulators &acc, fragment_sets &, slot_start slot, int warpgroup_row, const scales &,
                          const place &, bool first, Prepare prepare_next, Free free_previous) {
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < SLICES * 4 * ACC_ATOMS; i++) {
    const int atom = i % ACC_ATOMS, quarter = i / ACC_ATOMS % 4, slice = i / ACC_ATOMS / 4;
    wgmma(acc[atom], x_descriptor(slot, slice, x_row(warpgroup_row, atom), quarter),
          y_descriptor(slot, slice, 0, quarter), !first || slice + quarter > 0);
  }
  wgmma_commit();
  prepare_next();
  wgmma_wait<1>();
  free_previous();
}

#endif

// Makes the accumulators the product of the slots multiplied so far.
INLINE void finish_sums(accumulators &acc, [[maybe_unused]] int lane) {
  if constexpr (LEAVES_SLOT_BUSY) wgmma_wait<0>();
  pin_all(acc);
#if CONFIG_LATE_SCALES
  restore_columns(acc, lane);
#endif
#if CONFIG_HIGH_NIBBLE
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i++) acc[i / ACC_REGISTERS][i % ACC_REGISTERS] >>= 4;
#elif CONFIG_DEQUANTIZED
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i++) acc[i / ACC_REGISTERS][i % ACC_REGISTERS] *= SUM_GAIN;
#endif
}
