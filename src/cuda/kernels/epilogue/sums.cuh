// Inputs for each row or each column whose loads add. Four neighbouring lanes take one share each. With HOLDS_ADDENDS
// the addends stay in registers through the main loop, which then need not wait for them.
#pragma once
#include "epilogue/layout.cuh"

constexpr int SUM_COLS_AT_ONCE = WARPGROUP_THREADS / SHARES;

// The sums that a thread has a share in.
template <class T>
constexpr int SUMS = T::ROLE == PER_ROW ? ATOMS * 2 : (WARP_COLS + SUM_COLS_AT_ONCE - 1) / SUM_COLS_AT_ONCE;

INLINE int sum_col(const place &at, int sum) { return sum * SUM_COLS_AT_ONCE + warpgroup_thread(at) / SHARES; }

template <class T>
INLINE const char *first_addend(const params &p, const place &at, int sum) {
  return T::ROLE == PER_ROW ? T::at(p, at.batch, input_row(p, at, sum), 0)
                            : T::at(p, at.batch, 0, input_col(p, at, sum_col(at, sum)));
}

template <class T>
INLINE void fetch_sums(const params &p, const place &at, epilogue_state &state) {
  addend_run own[SUMS<T> * SHARE_RUNS<T>], *runs = HOLDS_ADDENDS ? state.addends + T::FIRST_KEPT : own;
#pragma unroll
  for (int i = 0; i < SUMS<T>; i++)
    load_share<T>(p, first_addend<T>(p, at, i), at.lane % SHARES, runs + i * SHARE_RUNS<T>);
  if constexpr (!HOLDS_ADDENDS) {
#pragma unroll
    for (int i = 0; i < SUMS<T>; i++) {
      state.shares[T::FIRST_KEPT + i] =
          add_share<T>(p, first_addend<T>(p, at, i), at.lane % SHARES, runs + i * SHARE_RUNS<T>);
    }
  }
}

template <class T>
INLINE u32 finish_sum(const params &p, const place &at, const epilogue_state &state, int sum) {
  float total;
  if constexpr (HOLDS_ADDENDS) {
    total = add_share<T>(p, first_addend<T>(p, at, sum), at.lane % SHARES,
                         state.addends + T::FIRST_KEPT + sum * SHARE_RUNS<T>);
  } else {
    total = state.shares[T::FIRST_KEPT + sum];
  }
#pragma unroll
  for (int mask = 1; mask < SHARES; mask *= 2) total += as_float(shuffle_xor(as_bits(total), mask));
  return as_bits(total);
}

// Makes the next sweep scale the accumulators again. Left to itself, ptxas keeps the scaled ones, and spills.
template <class T>
INLINE void renew_sums(const place &at, epilogue_state &state) {
  if constexpr (T::ROLE != PER_ROW) {
    return;
  } else if constexpr (T::ADDENDS > 0) {
#pragma unroll
    for (int i = 0; i < SUMS<T>; i++) {
      value_bits &sum = state.row_inputs[T::NUMBER][i / 2][i % 2];
      sum = shuffle((u32)sum, at.lane);
    }
  }
}
