// How wgmma gets its operands from a slot: by descriptor, or for weights narrower than y through registers.
#pragma once
#include "decode/dequantize.cuh"
#include "hopper/ring.cuh"

// A slice is four instructions deep. Its lines have the 128-byte swizzle and come in eights, 1024 bytes apart.
// They run along K, or else along 64 rows, with the next 64 rows 8192 bytes on.
template <bool K_MAJOR>
INLINE u64 descriptor(slot_start slot, int line, int quarter) {
  const u32 leading = K_MAJOR ? 0 : 8192 >> 4;
  return (u64)0x40000040 << 32 | (slot.sixteenths + line * 8 + quarter * (K_MAJOR ? 2 : 128) + (leading << 16));
}

// The first of the 64 lines of x that a warpgroup multiplies for one atom of its accumulators.
INLINE int x_row(int warpgroup_row, int atom) { return atom / ATOMS * TILE_ROWS + warpgroup_row + atom % ATOMS * 64; }

INLINE u64 x_descriptor(slot_start slot, int slice, int row, int quarter) {
  return descriptor<X_K_MAJOR>(slot, slice * ROW_PARTS * TILE_ROWS + row, quarter);
}

INLINE u64 y_descriptor(slot_start slot, int slice, int col, int quarter) {
  return descriptor<Y_K_MAJOR>(slot, x_operand::SLOT_BYTES / 128 + slice * COL_PARTS * TILE_COLS + col, quarter);
}

#if CONFIG_DEQUANTIZED

// Of the slice's 64 weights in one line, those that lane % 4 holds: two pairs for each quarter.
template <bool QUICK>
INLINE void dequantize_line(u32 (&fragments)[4][4], int half, const u32 *eights, int t, const weight_scale *runs) {
#pragma unroll
  for (int i = 0; i < 8; i++)
    fragments[i / 2][i % 2 * 2 + half] =
        dequantize<QUICK>(eights + i / 2 * 2 * EIGHT_WEIGHTS, i % 2, t, runs[i * 8 / SCALE_K]);
}

// The scales of a thread's two lines in every atom.
struct line_scales {
  weight_scale of[ACC_ATOMS][2][SCALE_RUNS];
};

INLINE line_scales scales_of_lines(const scales &factors, int lane) {
  line_scales lines;
#pragma unroll
  for (int i = 0; i < SCALE_RUNS * ACC_ATOMS * 2; i++) {
    const int run = i / (ACC_ATOMS * 2), atom = i / 2 % ACC_ATOMS;
    const int first = atom * 16 + i % 2 * 8;
#if CONFIG_HAS_HALF_RUNS
    if (run % SCALE_PACK == 0) scale_half_runs(lines.of[atom][i % 2], factors.x, factors, run, first, lane / 4);
#else
    lines.of[atom][i % 2][run] = weight_scale_of(factors.x, factors, run, first, lane / 4);
#endif
  }
  return lines;
}

// A thread's fragments of one slice. Register r of a quarter holds row lane / 4 + 8 * (r % 2) of the warp's 16, at two
// values of k from 2 * (lane % 4) + 8 * (r / 2).
INLINE void unpack_slice(u32 (&fragments)[4][4], u32 slot, int slice, int row, const place &at,
                         const weight_scale (&lines)[2][SCALE_RUNS]) {
  constexpr int SLICE = 32 * EIGHT_WEIGHTS, LINE = SLICES * SLICE < 128 ? SLICES * SLICE : 128;
  const u32 box = slot + (slice * SLICE / LINE * ROW_PARTS * TILE_ROWS + row) * LINE;
  const u32 start = swizzle<LINE>((member(at) * 16 + (u32)at.lane / 4) * LINE);
  u32 eights[2][SLICE / 4];
  bool quick = true;
#pragma unroll
  for (int i = 0; i < SLICE / 8; i++) {
    const words<16> chunk = shared<words<16>>(box + (start ^ (slice * SLICE % LINE + i / 2 * 16)) + i % 2 * 8 * LINE);
#pragma unroll
    for (int j = 0; j < 4; j++) eights[i % 2][i / 2 * 4 + j] = chunk.word[j];
    const weight_scale *runs = lines[i % 2] + (slice * 64 + i / 2 * CHUNK_K) / SCALE_K;
    quick &= runs[0].quick;
    if constexpr (SCALE_K < CHUNK_K) quick &= runs[1].quick;
  }
  if (quick) {
#pragma unroll
    for (int half = 0; half < 2; half++)
      dequantize_line<true>(fragments, half, eights[half], at.lane % 4, lines[half] + slice * 64 / SCALE_K);
  } else {
#pragma unroll
    for (int half = 0; half < 2; half++)
      dequantize_line<false>(fragments, half, eights[half], at.lane % 4, lines[half] + slice * 64 / SCALE_K);
  }
}

#else

#if CONFIG_LOOKED_UP

INLINE u32 widen_nibbles(u32 word, int half) { return look_up<0>(word >> 16 * half, 0); }

#else

// Spreads one half of a word's nibbles over four bytes. With HIGH_NIBBLE they stay in the top of the byte, which
// needs no sign extension.
INLINE u32 widen_nibbles(u32 word, int half) {
  const u32 selector = 0x5140 + half * 0x2222;
  if constexpr (HIGH_NIBBLE) return pick_bytes(word << 4, word, selector) & 0xF0F0F0F0;
  const u32 nibbles = pick_bytes(word, word >> 4, selector) & 0x0F0F0F0F;
  return MMA_X_TYPE == I8 ? ((nibbles ^ 0x08080808) + 0x78787878) ^ 0x80808080 : nibbles;
}

#endif

// A thread's fragments of one slice. Register r of a quarter holds row lane / 4 + 8 * (r % 2) of the warp's 16, at
// four values of k from 4 * (lane % 4) + 16 * (r / 2).
INLINE void unpack_slice(u32 (&fragments)[4][4], u32 slot, int slice, int row, const place &at) {
  constexpr int LINE = SLICES > 1 ? 128 : 64;
  const u32 box = slot + (slice / 2 * ROW_PARTS * TILE_ROWS + row) * LINE;
  const u32 start = (member(at) * 16 + at.lane / 4) * LINE + at.lane % 4 / 2 * 4;
#pragma unroll
  for (int i = 0; i < 16; i++) {
    const int quarter = i / 4, r = i % 4;
    const u32 offset = swizzle<LINE>(start + slice % 2 * 64 + quarter * 16) + r % 2 * 8 * LINE + r / 2 * 8;
    fragments[quarter][r] = widen_nibbles(shared<u32>(box + offset), at.lane % 2);
  }
}

#endif
