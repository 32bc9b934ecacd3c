// Takes a tile's accumulators through the epilogue function to the outputs. Both main loops use it, and know of it only
// what layout.cuh says. For each tile, every warp of a warpgroup calls in order:
//   fetch_inputs      as early as its buffers are free, which hides the loads behind the main loop
//   publish_inputs    after the main loop
//   finish_tile       if it holds finished sums; with a reduction across rows, a whole warpgroup does or none
// and drain_outputs before it exits. There is one sweep over the accumulators, plus one for each round of reductions.
#pragma once
#include "epilogue/buffers.cuh"
#include "epilogue/carry.cuh"
#include "epilogue/dropped.cuh"
#include "epilogue/gang.cuh"
#include "epilogue/reductions.cuh"
#include "epilogue/row_blocks.cuh"
#include "epilogue/spread.cuh"
#include "epilogue/sums.cuh"
#include "ptx/global.cuh"

template <class T>
INLINE void fetch_vector(const params &p, const place &at, epilogue_state &state) {
  if constexpr (T::ROLE != PER_ROW && T::ROLE != PER_COLUMN) {
    return;
  } else if constexpr (T::ADDENDS > 0) {
    if constexpr (T::FETCHES) fetch_sums<T>(p, at, state);
  } else if constexpr (T::ROLE == PER_ROW) {
#pragma unroll
    for (int i = 0; i < ATOMS * 2; i++)
      state.row_inputs[T::NUMBER][i / 2][i % 2] = load_point<T>(p, at.batch, input_row(p, at, i), 0);
  } else {
#pragma unroll
    for (int i = 0; i < COLS_PER_THREAD; i++) {
      const int col = i * WARPGROUP_THREADS + warpgroup_thread(at);
      state.column_inputs[T::NUMBER][i] = load_point<T>(p, at.batch, 0, input_col(p, at, col));
    }
  }
}

INLINE void fetch_inputs(const params &p, const place &at, epilogue_state &state) {
  if constexpr (EARLY_VECTORS) {
    FOR_SOURCES(fetch_vector, p, at, state);
  }
  if constexpr (LOAD_SWEEPS > 0) {
#pragma unroll
    for (int number = 0; number < IN_DEPTH; number++) request_unit(p, at, number);
  }
}

template <class T>
INLINE void publish_row_input(const params &p, const place &at, epilogue_state &state) {
  if constexpr (T::ROLE != PER_ROW) {
    return;
  } else if constexpr (T::ADDENDS > 0) {
#pragma unroll
    for (int i = 0; i < SUMS<T>; i++) state.row_inputs[T::NUMBER][i / 2][i % 2] = finish_sum<T>(p, at, state, i);
  }
}

template <class T>
INLINE void publish_column_input(const params &p, const place &at, const epilogue_state &state) {
  if constexpr (T::ROLE != PER_COLUMN) {
    return;
  } else if constexpr (T::ADDENDS > 0) {
#pragma unroll
    for (int i = 0; i < SUMS<T>; i++) {
      const u32 sum = finish_sum<T>(p, at, state, i);
      const int col = sum_col(at, i);
      if (col < WARP_COLS && at.lane % SHARES == 0) shared<value_bits>(vector_word(at, T::NUMBER, col)) = sum;
    }
  } else {
#pragma unroll
    for (int i = 0; i < COLS_PER_THREAD; i++) {
      const int col = i * WARPGROUP_THREADS + warpgroup_thread(at);
      if (col < WARP_COLS) shared<value_bits>(vector_word(at, T::NUMBER, col)) = state.column_inputs[T::NUMBER][i];
    }
  }
}

INLINE void publish_inputs(const params &p, const place &at, epilogue_state &state) {
  if constexpr (!EARLY_VECTORS) {
    FOR_SOURCES(fetch_vector, p, at, state);
  }
  FOR_SOURCES(publish_row_input, p, at, state);
  if constexpr (COLUMN_INPUTS > 0) {
    warpgroup_sync(at);  // nobody reads the last tile's any more
    FOR_SOURCES(publish_column_input, p, at, state);
    warpgroup_sync(at);
  }
}

template <class T>
INLINE void read_accumulators(const accumulators &acc, unit &u) {
  const accum_t *from = registers_of<T>(acc, u);
#pragma unroll
  for (int e = 0; e < POINTS; e++) u.in[e][T::PORT] = as_bits(from[e]);
}

template <int PORT>
INLINE void read_vector(const place &at, unit &u, int vector) {
#pragma unroll
  for (int e = 0; e < POINTS; e += 4) {
    const value_pair pair = shared<value_pair>(vector_word(at, vector, u.piece * PIECE_COLS + col_in_piece(at, e)));
    u.in[e][PORT] = u.in[e + 2][PORT] = pair.first;
    u.in[e + 1][PORT] = u.in[e + 3][PORT] = pair.second;
  }
}

template <class T>
INLINE value_bits source_value(const params &p, const place &at, const epilogue_state &state, const unit &u, int e) {
  if constexpr (T::ROLE == SCALAR) {
    return T::bits(p);
  } else if constexpr (T::ROLE == PER_ROW) {
    return state.row_inputs[T::NUMBER][u.atom][e / 2 % 2];
  } else if constexpr (T::ROLE == ACROSS_COLS) {
    return state.across_cols[T::NUMBER][u.atom][e / 2 % 2][col_block(u, e)];
  } else if constexpr (T::ROLE == INDEX) {
    return T::number(p, at.batch, point_row(at, u, e), point_col(at, u, e));
  } else {
    const coord row = clamp_below(point_row(at, u, e), p.rows), col = clamp_below(point_col(at, u, e), p.cols);
    return load_point<T>(p, at.batch, row, col);
  }
}

template <int SWEEP>
struct sweep_tag {};

template <int SWEEP>
constexpr bool LOADS_IN = SWEEP >= FIRST_LOAD_SWEEP &&SWEEP < FIRST_LOAD_SWEEP + LOAD_SWEEPS;

template <class T, int SWEEP>
INLINE void read_source(sweep_tag<SWEEP>, const params &p, const place &at, const epilogue_state &state,
                        const accumulators &acc, unit &u) {
  if constexpr (!(T::NEEDED_IN >> SWEEP & 1)) {
    return;
  } else if constexpr (T::ROLE == ACCUMULATOR) {
    read_accumulators<T>(acc, u);
  } else if constexpr (T::ROLE == CARRIED) {
    take_carried<T>(acc, u);
  } else if constexpr (T::ROLE == PER_COLUMN) {
    read_vector<T::PORT>(at, u, T::NUMBER);
  } else if constexpr (T::ROLE == ACROSS_ROWS) {
    read_vector<T::PORT>(at, u, RESULT_VECTOR<T> + row_block(at));
  } else if constexpr (T::ROLE == BUFFERED) {
    read_piece<T>(at, u, input_buffer(at, request_of(u, SWEEP)));
  } else if constexpr (T::ROLE == DIRECT) {
#pragma unroll
    for (int e = 0; e < POINTS; e++) take_element<T>(u, e, source_value<T>(p, at, state, u, e));
  } else {
#pragma unroll
    for (int e = 0; e < POINTS; e++) u.in[e][T::PORT] = source_value<T>(p, at, state, u, e);
  }
}

// The first point of a block writes the block's value.
template <class T>
INLINE void store_points(const params &p, const place &at, const unit &u) {
#pragma unroll
  for (int e = 0; e < POINTS; e++) {
    const coord row = point_row(at, u, e), col = point_col(at, u, e);
    if constexpr (T::ROLE == DIRECT && WARP_COLS < 16 && !T::INDEXED) {
      // Worked out within branches, each address would take some twenty instructions, none of which is cached yet.
      char *to = T::at(p, at.batch, row, col);
      pin_address(to);
      if (inside(p, at, row, col)) store_element<T::TYPE>(to, element_to_store<T>(u, e));
    } else if constexpr (T::ROLE == DIRECT) {
      if (inside(p, at, row, col)) store_value<T>(p, at.batch, row, col, element_to_store<T>(u, e));
    } else {
      const bool first = e % 2 == 0 && (u.piece * PIECE_COLS + e / 4 * 8) % BLOCK_COLS == 0 && at.lane % 4 == 0;
      if (first && (ROW_TILES == 1 || col == 0) && inside(p, at, row, col))
        store_value<T>(p, at.batch, row, col / BLOCK_COLS, u.out[e][T::PORT]);
    }
  }
}

template <class T, int SWEEP>
INLINE void write_sink(sweep_tag<SWEEP>, const params &p, const place &at, epilogue_state &state, const unit &u) {
  if constexpr (T::SWEEP != SWEEP || T::ROLE == BUFFERED || T::ROLE == PER_ROW_BLOCK || T::ROLE == CARRIED)
    return;
  else if constexpr (T::ROLE == ACROSS_ROWS)
    add_across_rows<T>(p, at, state, u);
  else if constexpr (T::ROLE != ACROSS_COLS)
    store_points<T>(p, at, u);
}

// This comes before the buffered stores. Terms that had to outlast their barriers would spill.
template <class T, int SWEEP>
INLINE void reduce_columns(sweep_tag<SWEEP>, const params &p, const place &at, epilogue_state &state, const unit &u) {
  if constexpr (T::SWEEP == SWEEP && T::ROLE == ACROSS_COLS) add_across_cols<T>(p, at, state, u);
}

template <int SWEEP>
INLINE void run_unit(const params &p, const place &at, epilogue_state &state, accumulators &acc, unit &u) {
  if constexpr (LOADS_IN<SWEEP> && KEPT_PIECES == 0) {
    copy_async_wait<IN_DEPTH - 1>();
    warp_sync();  // other lanes' copies have landed too
  }
  FOR_SOURCES(read_source, sweep_tag<SWEEP>(), p, at, state, acc, u);
#pragma unroll
  for (int e = 0; e < POINTS; e++) epilogue(u.in[e], u.out[e]);
  FOR_SINKS(reduce_columns, sweep_tag<SWEEP>(), p, at, state, u);
  if constexpr (SWEEP == STORE_SWEEP && OUT_BYTES > 0) store_buffered(p, at, state, u);
  if constexpr (LOADS_IN<SWEEP> && KEPT_PIECES == 0) {
    warp_sync();  // the buffer is free
    request_unit(p, at, request_of(u, SWEEP) + IN_DEPTH);
  }
  FOR_SINKS(write_sink, sweep_tag<SWEEP>(), p, at, state, u);
  FOR_SINKS(leave_carried, acc, u, SWEEP);
}

// Registers take only constant indices, so between rounds the next pieces move to the front. Those that are done go to
// the back if a later sweep needs them.
template <bool KEEP>
INLINE void rotate_pieces(accumulators &acc) {
  constexpr int ALL = WARP_COLS / 2, ROUND = ALL / PIECE_ROUNDS;
#pragma unroll
  for (int run = 0; run < ACC_ATOMS * COL_PARTS; run++) {
    accum_t *sums = acc[run / COL_PARTS] + run % COL_PARTS * ALL, old[ALL];
#pragma unroll
    for (int i = 0; i < ALL; i++) old[i] = sums[i];
#pragma unroll
    for (int i = 0; i < (KEEP ? ALL : ALL - ROUND); i++) sums[i] = old[(i + ROUND) % ALL];
  }
}

// The pieces are unrolled in PIECE_ROUNDS rounds of a loop, which bounds the code's size and the time to compile it.
template <int SWEEP>
INLINE void run_sweeps(const params &p, const place &at, epilogue_state &state, accumulators &acc) {
  // A sweep that only writes blocks needs no piece past the last block's start.
  constexpr bool ONLY_BLOCKS = SWEEP > STORE_SWEEP && SWEEP == SWEEPS - 1;
  constexpr int HELD = ONLY_BLOCKS ? (WARP_COLS - BLOCK_COLS) / PIECE_COLS + 1 : PIECES / PIECE_ROUNDS;
  constexpr bool KEEP = SWEEP < STORE_SWEEP || SWEEP + 2 < SWEEPS;
  if constexpr (KEPT_PIECES > 0 && SWEEP == FIRST_LOAD_SWEEP) {
    copy_async_wait<0>();
    warp_sync();  // other lanes' copies have landed too
  }
#pragma unroll 1
  for (int round = 0; round < PIECE_ROUNDS; round++) {
#pragma unroll
    for (int outer = 0; outer < (ATOM_BY_ATOM ? ATOMS : HELD); outer++) {
      // Or each column's mask would be kept from one atom to the next, and spill.
      place own = at;
      if (ATOM_BY_ATOM && RAGGED_COLS && COL_REDUCTIONS > 0 && outer > 0) own.lane = (int)shuffle(at.lane, at.lane);
#pragma unroll
      for (int inner = 0; inner < (ATOM_BY_ATOM ? HELD : ATOMS); inner++) {
        const int held = ATOM_BY_ATOM ? inner : outer, atom = ATOM_BY_ATOM ? outer : inner;
        value_bits in[POINTS][INS] = {}, out[POINTS][OUTS];
        unit u = {round * HELD + held, held, atom, in, out};
        run_unit<SWEEP>(p, own, state, acc, u);
      }
    }
    if (PIECE_ROUNDS == 1 || ONLY_BLOCKS || (!KEEP && round == PIECE_ROUNDS - 1)) break;
    rotate_pieces<KEEP>(acc);
  }
  if constexpr (SWEEP + 1 < SWEEPS) {
    finish_reductions(at, state, SWEEP);
    if constexpr (SPREAD > 1) exchange_shares(at, state, SWEEP);
    if constexpr (GANG > 1) exchange_in_gang(p, at, state, SWEEP);
    if constexpr (ROW_TILES > 1) {
      FOR_SINKS(renew_result, at, state, SWEEP);
    }
    FOR_SOURCES(renew_sums, at, state);
    run_sweeps<SWEEP + 1>(p, at, state, acc);
  } else if constexpr (ROW_BLOCK_OUTPUTS > 0) {
    store_row_blocks(p, at);
  }
}

// With PAIRED_COLS the two column parts come interleaved, so a thread holds one column of each in every eight.
// Two exchanges within four lanes give it two neighbouring columns of a part.
INLINE void separate_pairs(const accumulators &mixed, accumulators &acc, int lane) {
  const int t = lane % 4, from = lane - t + t % 2 * 2;
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * WARP_COLS / 2; i++) {
    const int atom = i / (WARP_COLS / 2), eight = i % (WARP_COLS / 2) / 4, half = i / 2 % 2, part = i % 2;
    // Read only as bits, the sums would be integers in the main loop too, and converting them there serialises wgmma.
    const accum_t left = mixed[atom][eight * 8 + i % 4], right = mixed[atom][eight * 8 + 4 + i % 4];
    const u32 one = shuffle(as_bits(t % 2 ? right : left), from + t / 2),
              other = shuffle(as_bits(t % 2 ? left : right), from + 1 - t / 2);
    accum_t *to = acc[atom] + part * WARP_COLS / 2 + eight * 4 + half * 2;
    from_bits(to[0], t < 2 ? one : other);
    from_bits(to[1], t < 2 ? other : one);
  }
}

INLINE void finish_tile(const params &p, const place &at, epilogue_state &state, accumulators &acc) {
  if (stores_nothing(p, at)) {
    if constexpr (LOAD_SWEEPS > 0) copy_async_wait<0>();  // the next tile's inputs take the same buffers
    warp_sync();
    return;
  }
  if constexpr (PAIRED_COLS) {
    accumulators separate;
    separate_pairs(acc, separate, at.lane);
    run_sweeps<0>(p, at, state, separate);
  } else {
    run_sweeps<0>(p, at, state, acc);
  }
  if constexpr (KEPT_PIECES > 0) warp_sync();  // the buffers are free
}

// Shared memory must outlive the copies that use it.
INLINE void drain_outputs() {
  if constexpr (LOAD_SWEEPS > 0) copy_async_wait<0>();
  if constexpr (TMA_OUTPUTS) tma_store_wait<0>();
}
