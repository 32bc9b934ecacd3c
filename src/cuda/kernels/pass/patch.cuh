// Moves one thread's patch of a tensor, PATCH_ROWS x PATCH_COLS elements, between memory and registers. The patch is
// cut into runs along the axis on which the tensor is contiguous, so a patch that is read down and written across
// transposes without shared memory. Reading only issues loads; nothing waits for them until an element is asked for.
#pragma once
#include "addends.cuh"
#include "indexing.cuh"

enum {
  BY_ELEMENTS,
  ALIGNED,  // a run moves in accesses of up to 16 bytes
  SHIFTED   // a run is read as the aligned words that cover it
};

// A patch's first point, and how many of its rows and columns exist; either count may be beyond the patch or below 1.
struct place {
  coord batch, row, col, rows, cols;
};

template <class T>
struct patch {
  static constexpr int SIZE = T::LINKED ? BYTES<F32> : BYTES<T::TYPE>;  // a sum is a value already
  static constexpr int ROWS = T::ONE_ROW ? 1 : PATCH_ROWS, COLS = T::ONE_COL ? 1 : PATCH_COLS;
  static constexpr int LENGTH = T::METHOD == BY_ELEMENTS ? 1 : T::RUNS_DOWN ? ROWS : COLS;
  static constexpr int RUNS = ROWS * COLS / LENGTH;
  static constexpr int WORDS = T::METHOD == BY_ELEMENTS ? 1 : LENGTH * SIZE / 4;
  static constexpr int ACCESS_WORDS = WORDS < 4 ? WORDS : 4;
  value_bits word[RUNS][WORDS + (T::METHOD == SHIFTED)];
  u32 selector[RUNS];  // of a shifted run's bytes
};

// Where a run starts, and how many of its elements exist.
struct run {
  int row, col;
  coord length;
};

template <class T>
INLINE run run_of(const place &at, int number) {
  using P = patch<T>;
  const int first = number * P::LENGTH;
  const int row = T::RUNS_DOWN ? first % P::ROWS : first / P::COLS;
  const int col = T::RUNS_DOWN ? first / P::ROWS : first % P::COLS;
  const bool exists = (WHOLE_STRIPS ? 0 : row) < at.rows && (!T::HAS_COLS || (WHOLE_PATCHES ? 0 : col) < at.cols);
  const bool whole = T::METHOD == BY_ELEMENTS || (T::RUNS_DOWN ? WHOLE_STRIPS : WHOLE_PATCHES);
  return {row, col, !exists ? 0 : whole ? P::LENGTH : T::RUNS_DOWN ? at.rows : at.cols};
}

// An element of eight bytes becomes a value at once.
template <class T>
INLINE value_bits read_bits(const params &p, const char *from) {
  if constexpr (BYTES<T::TYPE> >= 4) return load_value<T>(p, from);
  if constexpr (BYTES<T::TYPE> < 4) return BYTES<T::TYPE> == 2 ? *(const u16 *)from : *(const u8 *)from;
}

// The sums of a run of f32, or of 16-bit floats, whose elements share their links. They start from zero.
template <class T>
INLINE void sum_linked_run(const params &p, const place &at, const run &r, value_bits *sums) {
  constexpr int LENGTH = patch<T>::LENGTH, SIZE = BYTES<T::TYPE>, ACCESS = LENGTH * SIZE < 16 ? LENGTH * SIZE : 16;
  const coord row = at.row + r.row, col = at.col + r.col;
  if constexpr (T::METHOD == ALIGNED) {
    if (r.length >= LENGTH) {
      follow_links<T>(p, at.batch, row, col, [&](const char *from) {
#pragma unroll
        for (int byte = 0; byte < LENGTH * SIZE; byte += ACCESS) {
          const auto piece = *(const words<ACCESS> *)(from + byte);
#pragma unroll
          for (int i = 0; i < ACCESS / SIZE; i++) {
            const u32 word = piece.word[i * SIZE / 4];
            u32 pair[2] = {word};
            if constexpr (SIZE == 2) unpack_pair<T::TYPE>(word, pair[0], pair[1]);
            value_bits &sum = sums[byte / SIZE + i];
            sum = as_bits(as_float(sum) + as_float(pair[i * SIZE % 4 / 2]));
          }
        }
      });
      return;
    }
  }
#pragma unroll
  for (int i = 0; i < LENGTH; i++) {
    if (i < r.length) sums[i] = sum_linked<T>(p, at.batch, T::RUNS_DOWN ? row + i : row, T::RUNS_DOWN ? col : col + i);
  }
}

template <class T>
INLINE void read_patch(const params &p, const place &at, patch<T> &to) {
  using P = patch<T>;
#pragma unroll
  for (int n = 0; n < P::RUNS; n++) {
    const run r = run_of<T>(at, n);
    char *from = T::at(p, at.batch, at.row + r.row, at.col + r.col);
    value_bits *word = to.word[n];
#pragma unroll
    for (int w = 0; w < P::WORDS + (T::METHOD == SHIFTED); w++) word[w] = 0;
    to.selector[n] = 0x3210;
    if constexpr (T::LINKED) {
      sum_linked_run<T>(p, at, r, word);
      continue;
    } else if constexpr (T::INDEXED) {
      if (r.length <= 0 || !follow_index<T>(p, at.batch, at.row + r.row, at.col + r.col, from)) continue;
    }
    if constexpr (T::METHOD == ALIGNED) {
      if (r.length >= P::LENGTH) {
#pragma unroll
        for (int w = 0; w < P::WORDS; w += P::ACCESS_WORDS) {
          const auto piece = *(const words<4 * P::ACCESS_WORDS> *)(from + 4 * w);
#pragma unroll
          for (int i = 0; i < P::ACCESS_WORDS; i++) word[w + i] = piece.word[i];
        }
        continue;
      }
    } else if constexpr (T::METHOD == SHIFTED) {
      // The covering words reach into both neighbours, so a run at either end goes by elements.
      const coord first = T::RUNS_DOWN ? at.row : at.col, extent = T::RUNS_DOWN ? p.rows : p.cols;
      if (r.length > 0 && first > 0 && first + P::LENGTH + 4 / P::SIZE <= extent) {
        const u32 shift = (u32)(u64)from % 4;
#pragma unroll
        for (int w = 0; w <= P::WORDS; w++) word[w] = ((const u32 *)(from - shift))[w];
        to.selector[n] += 0x1111 * shift;
        continue;
      }
    }
    if (r.length == 0) continue;
#pragma unroll
    for (int i = 0; i < P::LENGTH; i++)
      if (i < r.length) word[i * P::SIZE / 4] |= read_bits<T>(p, from + i * P::SIZE) << i * P::SIZE % 4 * 8;
  }
}

template <class T>
INLINE value_bits element_of(const patch<T> &from, int row, int col) {
  using P = patch<T>;
  const int position = T::RUNS_DOWN ? col % P::COLS * P::ROWS + row % P::ROWS : row % P::ROWS * P::COLS + col % P::COLS;
  const int n = position / P::LENGTH, byte = position % P::LENGTH * P::SIZE;
  value_bits word = from.word[n][byte / 4];
  if constexpr (T::METHOD == SHIFTED) word = pick_bytes(word, from.word[n][byte / 4 + 1], from.selector[n]);
  if constexpr (P::SIZE >= 4) {
    return word;
  } else if constexpr (COPIES) {
    return word >> byte % 4 * 8 & ((1 << 8 * P::SIZE) - 1);
  } else {
    u32 low, high;
    unpack_pair<T::TYPE>(word >> (P::SIZE == 1 ? byte % 4 / 2 * 16 : 0), low, high);
    return byte / P::SIZE % 2 ? high : low;
  }
}

// The word that holds elements i and up of a run, whose values lie `stride` apart.
template <int TYPE>
INLINE u32 pack_word(const value_bits *values, int stride) {
  constexpr int size = BYTES<TYPE>;
  if constexpr (size == 4) {
    return values[0];
  } else {
    u32 word = 0;
#pragma unroll
    for (int i = 0; i < 4 / size; i += 2) {
      const u32 low = values[i * stride], high = values[(i + 1) * stride];
      word |= (COPIES ? low | high << 8 * size : pack_pair<TYPE>(low, high)) << 8 * size * i;
    }
    return word;
  }
}

// `values` holds the patch by rows.
template <class T>
INLINE void write_patch(const params &p, const place &at, const value_bits *values) {
  using P = patch<T>;
  constexpr int stride = T::RUNS_DOWN ? PATCH_COLS : 1;
#pragma unroll
  for (int n = 0; n < P::RUNS; n++) {
    const run r = run_of<T>(at, n);
    char *to = T::at(p, at.batch, at.row + r.row, at.col + r.col);
    if constexpr (T::INDEXED) {
      if (r.length <= 0 || !follow_index<T>(p, at.batch, at.row + r.row, at.col + r.col, to)) continue;
    }
    const value_bits *first = values + r.row * PATCH_COLS + r.col;
    if constexpr (T::METHOD == ALIGNED) {
      if (r.length >= P::LENGTH) {
#pragma unroll
        for (int w = 0; w < P::WORDS; w += P::ACCESS_WORDS) {
          words<4 * P::ACCESS_WORDS> piece;
#pragma unroll
          for (int i = 0; i < P::ACCESS_WORDS; i++)
            piece.word[i] = pack_word<T::TYPE>(first + (w + i) * 4 / P::SIZE * stride, stride);
          *(words<4 * P::ACCESS_WORDS> *)(to + 4 * w) = piece;
        }
        continue;
      }
    }
    if (r.length == 0) continue;
#pragma unroll
    for (int i = 0; i < P::LENGTH; i++) {
      if (i >= r.length) continue;
      if constexpr (COPIES && P::SIZE == 1)
        ((u8 *)to)[i] = (u8)first[i * stride];
      else if constexpr (COPIES && P::SIZE == 2)
        ((u16 *)to)[i] = (u16)first[i * stride];
      else
        store_element<T::TYPE>(to + i * P::SIZE, first[i * stride]);
    }
  }
}
