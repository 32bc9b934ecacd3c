// Outputs with one element for each column of a block across rows. They are the same in all its rows, so the threads
// share out the columns, and run the epilogue function in the first row alone.
#pragma once
#include "addends.cuh"
#include "epilogue/layout.cuh"

// Accumulators, and reductions across columns, differ between rows and so are not needed.
template <class T>
INLINE void read_in_first_row(const params &p, const place &at, int block, int col, value_bits *in) {
  const coord row = at.row + block * BLOCK_ROWS;
  if constexpr (T::ROLE == SCALAR)
    in[T::PORT] = T::bits(p);
  else if constexpr (T::ROLE == INDEX)
    in[T::PORT] = T::number(p, at.batch, row, at.col + col);
  else if constexpr (T::ROLE == PER_COLUMN)
    in[T::PORT] = shared<value_bits>(vector_word(at, T::NUMBER, col));
  else if constexpr (T::ROLE == ACROSS_ROWS)
    in[T::PORT] = shared<value_bits>(vector_word(at, RESULT_VECTOR<T> + block, col));
  else if constexpr (T::ROLE == PER_ROW || T::ROLE == BUFFERED || T::ROLE == DIRECT)
    in[T::PORT] = load_value<T>(p, T::at(p, at.batch, row, at.col + col));
}

template <class T>
INLINE void store_row_block(const params &p, const place &at, int block, int col, const value_bits *out) {
  if constexpr (T::ROLE == PER_ROW_BLOCK)
    store_value<T>(p, at.batch, at.row / BLOCK_ROWS + block, at.col + col, out[T::PORT]);
}

INLINE void store_row_blocks(const params &p, const place &at) {
#pragma unroll 1
  for (int i = warpgroup_thread(at); i < ROW_BLOCKS * WARP_COLS; i += WARPGROUP_THREADS) {
    const int block = block_of(i), col = col_of(i);
    if (!inside(p, at, at.row + block * BLOCK_ROWS, at.col + col)) {
      if (ROW_BLOCKS == 1) break;
      continue;
    }
    value_bits in[INS] = {}, out[OUTS];
    FOR_SOURCES(read_in_first_row, p, at, block, col, in);
    epilogue(in, out);
    FOR_SINKS(store_row_block, p, at, block, col, out);
  }
}
