// Reductions within a tile, in a fixed order. Across columns a block lies within four lanes; across rows it has
// BLOCK_WARPS warps. T::SWEEP is the sweep that collects the terms.
#pragma once
#include "epilogue/layout.cuh"
#include "reduce.cuh"

template <class T>
INLINE void add_across_cols(const params &p, const place &at, epilogue_state &state, const unit &u) {
  const value_bits nothing = identity<T>();
  const coord cols_left = p.cols - point_col(at, u, 0);  // leaves each point a constant to compare
#pragma unroll
  for (int e = 0; e < POINTS; e++) {
    value_bits &total = state.across_cols[T::NUMBER][u.atom][e / 2 % 2][col_block(u, e)];
    const value_bits term = !RAGGED_COLS || e / 4 * 8 + e % 2 < cols_left ? u.out[e][T::TERM] : nothing;
    const bool first = e % 2 == 0 && (u.piece * PIECE_COLS + e / 4 * 8) % BLOCK_COLS == 0;
    total = first ? term : combine<T>(total, term);
  }
}

// Sums one piece's columns over the warp. Each exchange halves the values that a lane is left with.
template <class T>
INLINE void share_across_rows(const place &at, value_bits *totals, int piece) {
  constexpr int LEFT = POINTS / 2 > 8 ? POINTS / 16 : 1;
  int first = 0;
  bool writes = true;
#pragma unroll
  for (int round = 0; round < 3; round++) {
    const int mask = 16 >> round, half = POINTS / 4 >> round;
    const bool upper = at.lane & mask;
#pragma unroll
    for (int i = 0; i < POINTS / 4; i++) {
      if (i >= half) break;
      const value_bits kept = upper ? totals[i + half] : totals[i], given = upper ? totals[i] : totals[i + half];
      totals[i] = combine<T>(kept, exchange<T>(given, mask));
    }
    if (upper) first += half;
    if (half == 0) {
      totals[0] = combine<T>(totals[0], exchange<T>(totals[0], mask));
      writes &= !upper;
    }
  }
#pragma unroll
  for (int i = 0; i < LEFT; i++) {
    const int col = piece * PIECE_COLS + (first + i) / 2 * 8 + at.lane % 4 * 2 + (first + i) % 2;
    if (writes) shared<value_bits>(vector_word(at, SHARE_VECTOR<T> + member(at), col)) = totals[i];
  }
}

template <class T>
INLINE void add_across_rows(const params &p, const place &at, epilogue_state &state, const unit &u) {
  value_bits *totals = state.across_rows[T::NUMBER];
#pragma unroll
  for (int e = 0; e < POINTS; e++) {
    value_bits &total = totals[e / 4 * 2 + e % 2];
    const value_bits term = point_row(at, u, e) < p.rows ? u.out[e][T::TERM] : identity<T>();
    total = u.atom == 0 && e % 4 < 2 ? term : combine<T>(total, term);
  }
  if (u.atom == ATOMS - 1) share_across_rows<T>(at, totals, u.piece);
}

template <class T>
INLINE void finish_reduction(const place &at, epilogue_state &state, int sweep) {
  if constexpr (T::ROLE == ACROSS_COLS) {
    if (sweep != T::SWEEP) return;
#pragma unroll
    for (int i = 0; i < ATOMS * 2 * COL_BLOCKS; i++) {
      value_bits &total = state.across_cols[T::NUMBER][i / COL_BLOCKS / 2][i / COL_BLOCKS % 2][i % COL_BLOCKS];
      total = combine<T>(total, exchange<T>(total, 1));
      total = combine<T>(total, exchange<T>(total, 2));
    }
  } else if constexpr (T::ROLE == ACROSS_ROWS) {
    if (sweep != T::SWEEP) return;
    for (int i = warpgroup_thread(at); i < ROW_BLOCKS * WARP_COLS; i += WARPGROUP_THREADS) {
      const int col = col_of(i), first = SHARE_VECTOR<T> + block_of(i) * BLOCK_WARPS;
      value_bits total = shared<value_bits>(vector_word(at, first, col));
#pragma unroll
      for (int other = 1; other < BLOCK_WARPS; other++)
        total = combine<T>(total, shared<value_bits>(vector_word(at, first + other, col)));
      shared<value_bits>(vector_word(at, RESULT_VECTOR<T> + block_of(i), col)) = total;
    }
  }
}

INLINE void finish_reductions(const place &at, epilogue_state &state, int sweep) {
  if constexpr (ROW_REDUCTIONS > 0) warpgroup_sync(at);  // every warp has written its share
  FOR_SINKS(finish_reduction, at, state, sweep);
  if constexpr (ROW_REDUCTIONS > 0) warpgroup_sync(at);  // the results are there for all
}
