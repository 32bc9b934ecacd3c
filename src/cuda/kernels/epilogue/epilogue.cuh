// Takes a tile's accumulators through the epilogue function to the outputs. Both main loops use it, and know of it only
// what layout.cuh says. For each tile, every warp of a group calls in order:
//   fetch_inputs      as early as its staging buffers are free, which hides the loads behind the main loop
//   publish_inputs    after the main loop
//   finish_tile       if it holds finished sums; with a reduction across rows, a whole group does or none
// and drain_outputs before it exits. There is one pass over the accumulators, plus one for each round of reductions.
#pragma once
#include "epilogue/reductions.cuh"
#include "epilogue/row_blocks.cuh"
#include "epilogue/staging.cuh"

template <class T>
INLINE void fetch_vector(const params &p, const place &at, epilogue_state &state) {
  if constexpr (T::ROLE == PER_ROW) {
#pragma unroll
    for (int i = 0; i < SLABS * 2; i++) {
      const coord row = clamp_below(slab_row(at, i / 2) + row_in_slab(at, i % 2 * 2), p.rows);
      state.row_inputs[T::NUMBER][i / 2][i % 2] = load_element<T::TYPE>(T::at(p, at.batch, row, 0));
    }
  } else if constexpr (T::ROLE == PER_COLUMN) {
#pragma unroll
    for (int i = 0; i < COLS_PER_THREAD; i++) {
      const int col = i * GROUP_THREADS + group_thread(at);
      const coord inside_tile = at.col + (col < WARP_COLS ? col : 0);
      state.column_inputs[T::NUMBER][i] =
          load_element<T::TYPE>(T::at(p, at.batch, 0, clamp_below(inside_tile, p.cols)));
    }
  }
}

INLINE void fetch_inputs(const params &p, const place &at, epilogue_state &state) {
  if constexpr (EARLY_VECTORS) {
    FOR_SOURCES(fetch_vector, p, at, state);
  }
  if constexpr (LOAD_PASSES > 0) {
#pragma unroll
    for (int number = 0; number < IN_DEPTH; number++) request_unit(p, at, number);
  }
}

INLINE void publish_inputs(const params &p, const place &at, epilogue_state &state) {
  if constexpr (!EARLY_VECTORS) {
    FOR_SOURCES(fetch_vector, p, at, state);
  }
  if constexpr (COLUMN_INPUTS > 0) {
    group_sync(at);  // nobody reads the last tile's any more
#pragma unroll
    for (int i = 0; i < COLUMN_INPUTS * COLS_PER_THREAD; i++) {
      const int vector = i / COLS_PER_THREAD, col = i % COLS_PER_THREAD * GROUP_THREADS + group_thread(at);
      if (col < WARP_COLS)
        shared<value_bits>(vector_word(at, vector, col)) = state.column_inputs[vector][i % COLS_PER_THREAD];
    }
    group_sync(at);
  }
}

template <class T>
INLINE void gather_accumulators(const accumulators &acc, unit &u) {
  const accum_t *from = acc[T::ROW_PART * SLABS + u.slab] + T::COL_PART * WARP_COLS / 2;
#pragma unroll
  for (int e = 0; e < POINTS; e++) u.in[e][T::SLOT] = as_bits(from[u.held * POINTS + e]);
}

struct __align__(2 * VALUE_BYTES) value_pair {
  value_bits first, second;
};

template <int SLOT>
INLINE void gather_vector(const place &at, unit &u, int vector) {
#pragma unroll
  for (int e = 0; e < POINTS; e += 4) {
    const value_pair pair = shared<value_pair>(vector_word(at, vector, u.piece * PIECE_COLS + col_in_piece(at, e)));
    u.in[e][SLOT] = u.in[e + 2][SLOT] = pair.first;
    u.in[e + 1][SLOT] = u.in[e + 3][SLOT] = pair.second;
  }
}

template <class T>
INLINE value_bits source_value(const params &p, const place &at, const epilogue_state &state, const unit &u, int e) {
  if constexpr (T::ROLE == SCALAR) {
    return T::bits(p);
  } else if constexpr (T::ROLE == PER_ROW) {
    return state.row_inputs[T::NUMBER][u.slab][e / 2 % 2];
  } else if constexpr (T::ROLE == ACROSS_COLS) {
    return state.across_cols[T::NUMBER][u.slab][e / 2 % 2][col_block(u, e)];
  } else if constexpr (T::ROLE == INDEX) {
    return T::number(p, at.batch, point_row(at, u, e), point_col(at, u, e));
  } else {
    const coord row = clamp_below(point_row(at, u, e), p.rows), col = clamp_below(point_col(at, u, e), p.cols);
    return load_element<T::TYPE>(T::at(p, at.batch, row, col));
  }
}

template <int PASS>
struct pass_tag {};

template <class T, int PASS>
INLINE void gather(pass_tag<PASS>, const params &p, const place &at, const epilogue_state &state,
                   const accumulators &acc, unit &u) {
  if constexpr (!(T::NEEDED_IN >> PASS & 1)) {
    return;
  } else if constexpr (T::ROLE == ACCUMULATOR) {
    gather_accumulators<T>(acc, u);
  } else if constexpr (T::ROLE == PER_COLUMN) {
    gather_vector<T::SLOT>(at, u, T::NUMBER);
  } else if constexpr (T::ROLE == ACROSS_ROWS) {
    gather_vector<T::SLOT>(at, u, RESULT_VECTOR<T>);
  } else if constexpr (T::ROLE == STAGED) {
    read_piece<T>(at, u, input_buffer(at, PASS * UNITS + number_of(u)));
  } else {
#pragma unroll
    for (int e = 0; e < POINTS; e++) u.in[e][T::SLOT] = source_value<T>(p, at, state, u, e);
  }
}

// The first point of a block writes the block's value.
template <class T>
INLINE void store_points(const params &p, const place &at, const unit &u) {
#pragma unroll
  for (int e = 0; e < POINTS; e++) {
    const coord row = point_row(at, u, e), col = point_col(at, u, e);
    if constexpr (T::ROLE == DIRECT) {
      if (inside(p, at, row, col)) store_element<T::TYPE>(T::at(p, at.batch, row, col), u.out[e][T::SLOT]);
    } else {
      const bool first = e % 2 == 0 && (u.piece * PIECE_COLS + e / 4 * 8) % BLOCK_COLS == 0 && at.lane % 4 == 0;
      if (first && inside(p, at, row, col))
        store_element<T::TYPE>(T::at(p, at.batch, row, col / BLOCK_COLS), u.out[e][T::SLOT]);
    }
  }
}

template <class T, int PASS>
INLINE void scatter(pass_tag<PASS>, const params &p, const place &at, epilogue_state &state, const unit &u) {
  if constexpr (T::PASS != PASS || T::ROLE == STAGED || T::ROLE == PER_ROW_BLOCK)
    return;
  else if constexpr (T::ROLE == ACROSS_COLS)
    add_across_cols<T>(p, at, state, u);
  else if constexpr (T::ROLE == ACROSS_ROWS)
    add_across_rows<T>(p, at, state, u);
  else
    store_points<T>(p, at, u);
}

template <int PASS>
INLINE void run_unit(const params &p, const place &at, epilogue_state &state, const accumulators &acc, unit &u) {
  if constexpr (PASS < LOAD_PASSES) {
    copy_async_wait<IN_DEPTH - 1>();
    warp_sync();  // other lanes' copies have landed too
  }
  FOR_SOURCES(gather, pass_tag<PASS>(), p, at, state, acc, u);
#pragma unroll
  for (int e = 0; e < POINTS; e++) epilogue(u.in[e], u.out[e]);
  if constexpr (PASS == STORE_PASS && OUT_BYTES > 0) store_staged(p, at, state, u);
  if constexpr (PASS < LOAD_PASSES) {
    warp_sync();  // the buffer is free
    request_unit(p, at, PASS * UNITS + number_of(u) + IN_DEPTH);
  }
  FOR_SINKS(scatter, pass_tag<PASS>(), p, at, state, u);
}

// Registers take only constant indices, so between rounds the next pieces move to the front. Those that are done go to
// the back if a later pass needs them.
template <bool KEEP>
INLINE void rotate_pieces(accumulators &acc) {
  constexpr int ALL = WARP_COLS / 2, ROUND = ALL / PIECE_ROUNDS;
#pragma unroll
  for (int run = 0; run < ACC_SLABS * COL_PARTS; run++) {
    accum_t *sums = acc[run / COL_PARTS] + run % COL_PARTS * ALL, old[ALL];
#pragma unroll
    for (int i = 0; i < ALL; i++) old[i] = sums[i];
#pragma unroll
    for (int i = 0; i < (KEEP ? ALL : ALL - ROUND); i++) sums[i] = old[(i + ROUND) % ALL];
  }
}

// The pieces are unrolled in PIECE_ROUNDS rounds of a loop, which bounds the code's size and the time to compile it.
template <int PASS>
INLINE void run_passes(const params &p, const place &at, epilogue_state &state, accumulators &acc) {
  // A pass that only writes blocks needs no piece past the last block's start.
  constexpr bool ONLY_BLOCKS = PASS > STORE_PASS && PASS == PASSES - 1;
  constexpr int HELD = ONLY_BLOCKS ? (WARP_COLS - BLOCK_COLS) / PIECE_COLS + 1 : PIECES / PIECE_ROUNDS;
  constexpr bool KEEP = PASS < STORE_PASS || PASS + 2 < PASSES;
#pragma unroll 1
  for (int round = 0; round < PIECE_ROUNDS; round++) {
#pragma unroll
    for (int outer = 0; outer < (SLAB_BY_SLAB ? SLABS : HELD); outer++) {
#pragma unroll
      for (int inner = 0; inner < (SLAB_BY_SLAB ? HELD : SLABS); inner++) {
        const int held = SLAB_BY_SLAB ? inner : outer, slab = SLAB_BY_SLAB ? outer : inner;
        value_bits in[POINTS][INS] = {}, out[POINTS][OUTS];
        unit u = {round * HELD + held, held, slab, in, out};
        run_unit<PASS>(p, at, state, acc, u);
      }
    }
    if (PIECE_ROUNDS == 1 || ONLY_BLOCKS || (!KEEP && round == PIECE_ROUNDS - 1)) break;
    rotate_pieces<KEEP>(acc);
  }
  if constexpr (PASS + 1 < PASSES) {
    finish_reductions(at, state, PASS);
    run_passes<PASS + 1>(p, at, state, acc);
  } else if constexpr (ROW_BLOCK_OUTPUTS > 0) {
    store_row_blocks(p, at);
  }
}

// With PAIRED_COLS the two column parts come interleaved, so a thread holds one column of each in every eight.
// Two exchanges within four lanes give it two neighbouring columns of a part.
INLINE void separate_pairs(const accumulators &mixed, accumulators &acc, int lane) {
  const int t = lane % 4, from = lane - t + t % 2 * 2;
#pragma unroll
  for (int i = 0; i < ACC_SLABS * WARP_COLS / 2; i++) {
    const int slab = i / (WARP_COLS / 2), eight = i % (WARP_COLS / 2) / 4, half = i / 2 % 2, part = i % 2;
    // Read only as bits, the sums would be integers in the main loop too, and converting them there serialises wgmma.
    const accum_t left = mixed[slab][eight * 8 + i % 4], right = mixed[slab][eight * 8 + 4 + i % 4];
    const u32 one = shuffle(as_bits(t % 2 ? right : left), from + t / 2),
              other = shuffle(as_bits(t % 2 ? left : right), from + 1 - t / 2);
    accum_t *to = acc[slab] + part * WARP_COLS / 2 + eight * 4 + half * 2;
    from_bits(to[0], t < 2 ? one : other);
    from_bits(to[1], t < 2 ? other : one);
  }
}

INLINE void finish_tile(const params &p, const place &at, epilogue_state &state, accumulators &acc) {
  if constexpr (PAIRED_COLS) {
    accumulators separate;
    separate_pairs(acc, separate, at.lane);
    run_passes<0>(p, at, state, separate);
  } else {
    run_passes<0>(p, at, state, acc);
  }
}

// Shared memory must outlive the copies that use it.
INLINE void drain_outputs() {
  if constexpr (LOAD_PASSES > 0) copy_async_wait<0>();
  if constexpr (TMA_OUTPUTS) tma_store_wait<0>();
}
