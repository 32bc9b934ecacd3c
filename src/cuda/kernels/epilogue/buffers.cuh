// Moves pieces of full-size tensors between global memory, a warp's own buffers and its registers. No other warp is
// involved, so warp_sync is the only barrier. A buffer holds swizzled lines: rows, or columns if T::TRANSPOSED.
#pragma once
#include "convert.cuh"
#include "epilogue/layout.cuh"
#include "ptx/hopper.cuh"

template <class T>
constexpr int LINE_BYTES = (T::TRANSPOSED ? 16 : PIECE_COLS) * BYTES<T::TYPE>;

template <class T>
constexpr int PIECE_BYTES = 16 * PIECE_COLS *BYTES<T::TYPE>;

template <class T>
INLINE u32 buffered_offset(int row, int col) {
  const int line = T::TRANSPOSED ? col : row, element = T::TRANSPOSED ? row : col;
  return T::OFFSET + swizzle<LINE_BYTES<T>>(line * LINE_BYTES<T> + element * BYTES<T::TYPE>);
}

// The line that this lane names to ldmatrix or stmatrix for the 16 x 16 points from column 16 * square.
template <class T>
INLINE u32 matrix_line(int lane, int square) {
  if constexpr (T::TRANSPOSED) return buffered_offset<T>(lane / 8 % 2 * 8, square * 16 + lane / 16 * 8 + lane % 8);
  return buffered_offset<T>(lane % 16, square * 16 + lane / 16 * 8);
}

// The row and column of the piece's element at this byte, before swizzling.
template <class T>
INLINE void locate_byte(u32 byte, int &row, int &col) {
  const int line = (int)(byte / LINE_BYTES<T>), element = (int)(byte % LINE_BYTES<T> / BYTES<T::TYPE>);
  row = T::TRANSPOSED ? element : line;
  col = T::TRANSPOSED ? line : element;
}

template <class T, bool INWARD>
INLINE void copy_vector(u32 buffered, char *address, bool is_inside) {
  if constexpr (INWARD) {
    copy_async<T::VECTOR, T::IS_CROWDED || T::VECTOR != 16>(buffered, address, is_inside ? T::VECTOR : 0);
  } else {
    const words<T::VECTOR> vector = shared<words<T::VECTOR>>(buffered);
    if (is_inside) *(words<T::VECTOR> *)address = vector;
  }
}

// For a piece that lies wholly inside, with evenly spaced lines. A lane keeps its place in the line and walks down the
// lines, so that an address takes one addition.
template <class T, bool INWARD>
INLINE void copy_whole_piece(const params &p, const place &at, coord first_row, coord first_col, u32 buffer) {
  constexpr u32 VECTORS = LINE_BYTES<T> / T::VECTOR, LANES = VECTORS < 32 ? VECTORS : 32, AT_ONCE = 32 / LANES;
  constexpr int ROUNDS = PIECE_BYTES<T> / LINE_BYTES<T> / AT_ONCE;
  const i64 stride = (T::TRANSPOSED ? T::col(p, AT_ONCE) : T::row(p, AT_ONCE)) * BYTES<T::TYPE>;
#pragma unroll 1
  for (u32 cut = 0; cut < VECTORS / LANES; cut++) {
    const u32 byte = (u32)at.lane / LANES * LINE_BYTES<T> + (cut * LANES + (u32)at.lane % LANES) * T::VECTOR;
    int row, col;
    locate_byte<T>(byte, row, col);
    char *address = T::at(p, at.batch, first_row + row, first_col + col);
#pragma unroll
    for (int round = 0; round < ROUNDS; round++, address += stride) {
      const u32 down = round * AT_ONCE * LINE_BYTES<T>;
      const u32 offset = (swizzle<LINE_BYTES<T>>(byte) ^ (swizzle<LINE_BYTES<T>>(down) ^ down)) + down;
      copy_vector<T, INWARD>(buffer + T::OFFSET + offset, address, true);
    }
  }
}

// Copies a piece between global memory and a buffer, T::VECTOR bytes to a lane, which lie all inside or all outside.
template <class T, bool INWARD>
INLINE void copy_piece(const params &p, const place &at, int piece, int atom, u32 buffer) {
  constexpr int ROUNDS = (PIECE_BYTES<T> / T::VECTOR + 31) / 32;
  constexpr bool SHORTCUT = ROUNDS >= 4 && T::EVEN_LINES;
  const coord first_row = atom_row(at, atom), first_col = at.col + piece * PIECE_COLS;
  if constexpr (SHORTCUT) {
    if (inside(p, at, first_row + 15, first_col + PIECE_COLS - 1))
      return copy_whole_piece<T, INWARD>(p, at, first_row, first_col, buffer);
  }
#pragma unroll(SHORTCUT ? 1 : ROUNDS <= 4 ? ROUNDS : 2)
  for (int round = 0; round < ROUNDS; round++) {
    const int byte = (round * 32 + at.lane) * T::VECTOR;
    if (PIECE_BYTES<T> < 32 * T::VECTOR && byte >= PIECE_BYTES<T>) break;
    int row, col;
    locate_byte<T>(byte, row, col);
    const coord r = first_row + row, c = first_col + col;
    const u32 buffered = buffer + buffered_offset<T>(row, col);
    char *address = T::at(p, at.batch, r, c);
    const bool exists = inside(p, at, r, c) && follow_index<T>(p, at.batch, r, c, address);
    copy_vector<T, INWARD>(buffered, address, exists);
  }
}

template <class T>
INLINE void request_piece(const params &p, const place &at, int number) {
  const int piece = KEPT_PIECES > 0 ? number / ATOMS : piece_of(number),
            atom = KEPT_PIECES > 0 ? number % ATOMS : atom_of(number);
  if constexpr (T::ROLE == BUFFERED) copy_piece<T, true>(p, at, piece, atom, input_buffer(at, number));
}

// The number under which a unit's inputs were asked for. Kept pieces lie in their order, so they come round again.
INLINE int request_of(const unit &u, int sweep) {
  return KEPT_PIECES > 0 ? u.piece * ATOMS + u.atom : (sweep - FIRST_LOAD_SWEEP) * UNITS + number_of(u);
}

// Asks for the inputs of the unit with this number, counted over all the sweeps that read any.
INLINE void request_unit(const params &p, const place &at, int number) {
  if (number < LOAD_SWEEPS * UNITS) {
    FOR_SOURCES(request_piece, p, at, number);
  }
  copy_async_commit();
}

// With a HALF_TYPE, an element is a couple of those, which belong to PORT and ODD_PORT.
template <class T>
INLINE void take_element(unit &u, int e, value_bits element) {
  if constexpr (T::HALF_TYPE != 0)
    unpack_pair<T::HALF_TYPE>((u32)element, u.in[e][T::PORT], u.in[e][T::ODD_PORT]);
  else
    u.in[e][T::PORT] = element;
}

template <class T>
INLINE value_bits element_to_store(const unit &u, int e) {
  if constexpr (T::HALF_TYPE != 0) return pack_pair<T::HALF_TYPE>(u.out[e][T::PORT], u.out[e][T::ODD_PORT]);
  return u.out[e][T::PORT];
}

template <class T>
INLINE void read_piece(const place &at, unit &u, u32 buffer) {
  if constexpr (BYTES<T::TYPE> == 2) {
#pragma unroll
    for (int square = 0; square < PIECE_COLS / 16; square++) {
      u32 pairs[4];
      load_matrices<T::TRANSPOSED>(pairs, buffer + matrix_line<T>(at.lane, square));
#pragma unroll
      for (int i = 0; i < 4; i++)
        unpack_pair<T::TYPE>(pairs[i], u.in[square * 8 + 2 * i][T::PORT], u.in[square * 8 + 2 * i + 1][T::PORT]);
    }
  } else {
#pragma unroll
    for (int e = 0; e < POINTS; e += 2) {
      const u32 first = buffer + buffered_offset<T>(row_in_atom(at, e), col_in_piece(at, e));
      if constexpr (T::TRANSPOSED) {
        const u32 second = buffer + buffered_offset<T>(row_in_atom(at, e), col_in_piece(at, e + 1));
        take_element<T>(u, e, load_element<T::TYPE>(&shared<char>(first)));
        take_element<T>(u, e + 1, load_element<T::TYPE>(&shared<char>(second)));
      } else if constexpr (BYTES<T::TYPE> == 1) {
        unpack_pair<T::TYPE>(shared<u16>(first), u.in[e][T::PORT], u.in[e + 1][T::PORT]);
      } else {
        const words<8> pair = shared<words<8>>(first);
        take_element<T>(u, e, pair.word[0]);
        take_element<T>(u, e + 1, pair.word[1]);
      }
    }
  }
}

template <class T>
INLINE void write_piece(const place &at, const unit &u, u32 buffer) {
  if constexpr (T::ROLE != BUFFERED) {
    return;
  } else if constexpr (T::IS_ECHO) {
    return;  // an earlier store has written the same values there
  } else if constexpr (BYTES<T::TYPE> == 2 && HAS_STMATRIX) {
#pragma unroll
    for (int square = 0; square < PIECE_COLS / 16; square++) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; i++)
        pairs[i] = pack_pair<T::TYPE>(u.out[square * 8 + 2 * i][T::PORT], u.out[square * 8 + 2 * i + 1][T::PORT]);
      store_matrices<T::TRANSPOSED>(buffer + matrix_line<T>(at.lane, square), pairs);
    }
  } else {
#pragma unroll
    for (int e = 0; e < POINTS; e += 2) {
      const u32 first = buffer + buffered_offset<T>(row_in_atom(at, e), col_in_piece(at, e));
      const u32 low = element_to_store<T>(u, e), high = element_to_store<T>(u, e + 1);
      if constexpr (T::TRANSPOSED) {
        const u32 second = buffer + buffered_offset<T>(row_in_atom(at, e), col_in_piece(at, e + 1));
        store_element<T::TYPE>(&shared<char>(first), low);
        store_element<T::TYPE>(&shared<char>(second), high);
      } else if constexpr (BYTES<T::TYPE> == 1) {
        shared<u16>(first) = (u16)pack_pair<T::TYPE>(low, high);
      } else if constexpr (BYTES<T::TYPE> == 2) {
        shared<u32>(first) = pack_pair<T::TYPE>(low, high);
      } else {
        shared<words<8>>(first) = {{low, high}};
      }
    }
  }
}

template <class T>
INLINE void send_piece(const params &p, const place &at, const unit &u, u32 buffer) {
  if constexpr (T::ROLE == BUFFERED) {
    if constexpr (T::BY_TMA) {
      const coord row = atom_row(at, u.atom), col = at.col + u.piece * PIECE_COLS;
      // TMA stops at the tensor's end, but not at a group's.
      if (!GROUPED_M || (SWAPPED ? col + PIECE_COLS : row + 16) <= at.end) {
        int corner[5] = {};
        T::locate(p, corner, at.batch, row, col);
        if (elect_one()) tma_store<T::RANK>(buffer + T::OFFSET, T::map(p, 0), corner);
        return;
      }
    }
    if constexpr (!T::BY_TMA || GROUPED_M) copy_piece<T, false>(p, at, u.piece, u.atom, buffer);
  }
}

INLINE void store_buffered(const params &p, const place &at, epilogue_state &state, const unit &u) {
  const u32 buffer = output_buffer(at, UNITS % OUT_DEPTH == 0 ? number_of(u) : state.units_stored++);
  if constexpr (TMA_OUTPUTS) tma_store_wait<OUT_DEPTH - 1>();
  warp_sync();  // the buffer's last contents have left
  FOR_SINKS(write_piece, at, u, buffer);
  if constexpr (TMA_OUTPUTS) async_proxy_fence();
  warp_sync();
  FOR_SINKS(send_piece, p, at, u, buffer);
  if constexpr (TMA_OUTPUTS) {
    if (elect_one()) tma_store_commit();
  }
}
