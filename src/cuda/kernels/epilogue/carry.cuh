// A sweep may leave a value in the accumulators' registers, if later sweeps need nothing else of what those held. Then
// they neither compute it again, nor load its inputs (codegen/epilogue/carry.c).
#pragma once
#include "epilogue/layout.cuh"

template <class T, class Accumulators>
INLINE auto *registers_of(Accumulators &acc, const unit &u) {
  return acc[T::ROW_PART * ATOMS + u.atom] + T::COL_PART * WARP_COLS / 2 + u.held * POINTS;
}

// The next port tells the function to take the value.
template <class T>
INLINE void take_carried(const accumulators &acc, unit &u) {
#pragma unroll
  for (int e = 0; e < POINTS; e++) {
    u.in[e][T::PORT] = as_bits(registers_of<T>(acc, u)[e]);
    u.in[e][T::PORT + 1] = 1;
  }
}

template <class T>
INLINE void leave_carried(accumulators &acc, const unit &u, int sweep) {
  if constexpr (T::ROLE == CARRIED) {
    if (sweep != T::SWEEP) return;
#pragma unroll
    for (int e = 0; e < POINTS; e++) from_bits(registers_of<T>(acc, u)[e], (u32)u.out[e][T::TERM]);
  }
}

// Makes the next sweep compute afresh from the results of earlier rounds. Left to itself, ptxas keeps a value for each
// point beside the carried one, and spills.
template <class T>
INLINE void renew_result(const place &at, epilogue_state &state, int sweep) {
  if constexpr (T::ROLE == ACROSS_COLS && VALUE_BYTES == 4) {
    if (sweep <= T::SWEEP) return;
#pragma unroll
    for (int i = 0; i < ATOMS * 2; i++) {
      value_bits &result = state.across_cols[T::NUMBER][i / 2][i % 2][0];
      result = shuffle((u32)result, at.lane);
    }
  }
}
