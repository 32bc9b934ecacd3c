// Reads one slice of a slot, 32 bytes of x's K, into registers as mma.sync wants it. With g = lane / 4 and
// t = lane % 4, x[atom][r] is word t + 4 * (r / 2) of row g + 8 * (r % 2), and y[2 * n + r] word t + 4 * r of column
// 8 * n + g.
//
// For bytes against 4-bit weights a thread instead holds K = 8 * t to 8 * t + 7 of both: x's words 2 * t + r / 2, and
// y[n]. Weights against a wider x become its type here.
#pragma once
#include "decode/dequantize.cuh"
#include "mma/ring.cuh"

constexpr bool FOUR_BITS = IS_NIBBLE<Y_TYPE> && !DEQUANTIZED;
constexpr int Y_COLS = WARP_COLS * COL_PARTS / y_operand::PARTS;  // of one part, for one warp
constexpr int EIGHTS = WARP_COLS * COL_PARTS / 8;

struct fragments {
  u32 x[ACC_ATOMS][4];
  u32 y[EIGHTS * (FOUR_BITS ? 1 : 2)];
};

// Register r of a thread comes from eight rows or columns and 16 bytes of K; `where(r)` says which, from `first`.
struct matrix_place {
  u32 eight, half;
};

template <class T, class Where>
INLINE void read_matrices(u32 *to, u32 slot, int part, u32 first, int slice, u32 lane, Where where) {
  constexpr u32 half_k = 16 / T::SIZE, slice_k = T::DEPTH / SLICES;
  if constexpr (T::K_MAJOR || T::SIZE == 2) {
    const matrix_place m = where(lane / 8);
    const u32 outer = first + m.eight * 8, k = slice * slice_k + m.half * half_k;
    const u32 line = (T::K_MAJOR ? outer : k) + lane % 8;
    load_matrices<!T::K_MAJOR>(to, slot + ring_offset<T>(part, line, (T::K_MAJOR ? k : outer) * T::SIZE));
  } else {  // ldmatrix transposes only 16-bit elements
#pragma unroll
    for (u32 r = 0; r < 4; r++) {
      const matrix_place m = where(r);
      const u32 outer = first + m.eight * 8 + lane / 4, k = slice * slice_k + m.half * half_k + lane % 4;
      to[r] = shared<u32>(slot + ring_offset<T>(part, k, outer * T::SIZE));
    }
  }
}

INLINE void read_x(fragments &f, u32 slot, int slice, u32 warp, u32 lane) {
#pragma unroll
  for (int atom = 0; atom < ACC_ATOMS; atom++) {
    const u32 first = (atom % ATOMS * WARPGROUP_WARPS + warp % WARPGROUP_WARPS) * 16;
    if constexpr (FOUR_BITS) {
#pragma unroll
      for (int half = 0; half < 2; half++) {
        const u32 offset = ring_offset<x_operand>(atom / ATOMS, first + half * 8 + lane / 4, slice * 32 + lane % 4 * 8);
        const words<8> pair = shared<words<8>>(slot + offset);
        f.x[atom][half] = pair.word[0], f.x[atom][2 + half] = pair.word[1];
      }
    } else {
      read_matrices<x_operand>(f.x[atom], slot, atom / ATOMS, first, slice, lane, [](u32 r) {
        return matrix_place{r % 2, r / 2};
      });
    }
  }
}

#if CONFIG_DEQUANTIZED

INLINE void read_y(fragments &f, u32 slot, int slice, const scales &factors, u32 warp, u32 lane) {
  constexpr int SLICE_K = 32 / BYTES<X_TYPE>, SLICE = SLICE_K / 2 * EIGHT_WEIGHTS;
#pragma unroll
  for (int n = 0; n < EIGHTS; n++) {
    const u32 line = warp / WARPGROUP_WARPS * Y_COLS + n * 8 % Y_COLS + lane / 4;
    const words<SLICE> stored =
        shared<words<SLICE>>(slot + ring_offset<y_operand>(n * 8 / Y_COLS, line, slice * SLICE));
    const weight_scale scale = weight_scale_of(factors.y, factors, slice * SLICE_K / SCALE_K, n * 8, lane / 4);
#pragma unroll
    for (int r = 0; r < 2; r++) {
      f.y[2 * n + r] = scale.quick ? dequantize<true>(stored.word, r, lane % 4, scale)
                                   : dequantize<false>(stored.word, r, lane % 4, scale);
    }
  }
}

#else

INLINE void read_y(fragments &f, u32 slot, int slice, const scales &, u32 warp, u32 lane) {
  constexpr int halves = FOUR_BITS ? 1 : 2, part_words = Y_COLS / 8 * halves;
#pragma unroll
  for (int part = 0; part < y_operand::PARTS; part++) {
#pragma unroll
    for (int word = 0; word < part_words; word += 4) {
      const u32 count = part_words - word < 4 ? part_words - word : 4;  // the last read repeats what it has no use for
      u32 four[4];
      read_matrices<y_operand>(four, slot, part, warp / WARPGROUP_WARPS * Y_COLS + word / halves * 8, slice, lane,
                               [=](u32 r) {
                                 return matrix_place{r % count / halves, r % halves};
                               });
#pragma unroll
      for (u32 r = 0; r < 4; r++)
        if (r < count) f.y[part * part_words + word + r] = four[r];
    }
  }
}

#endif

INLINE void read_fragments(fragments &f, u32 slot, int slice, const scales &factors) {
  read_x(f, slot, slice, threadIdx.x / 32, threadIdx.x % 32);
  read_y(f, slot, slice, factors, threadIdx.x / 32, threadIdx.x % 32);
}
