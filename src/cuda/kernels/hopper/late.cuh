// Multiplies one slot of narrow weights by a few rows of a. A wgmma takes as long for 8 columns as for 64, so each
// warp uses mma.sync, whose sums are laid out alike. The weights stay as they are stored, and the sums of each run of
// K, which are fewer, are scaled.
//
// Shared memory is the scarce unit here, so no byte is read twice by a warp. A sum does not depend on which lane holds
// which k. So of every 16 bytes of weights a lane takes one whole word, and the values of y that go with that word.
#pragma once
#include "hopper/operands.cuh"
#include "ptx/mma.cuh"

#if CONFIG_LATE_SCALES

constexpr int EIGHTS = ACC_REGISTERS / 4;

// Column i of an instruction is the line of y whose number has i's three bits in reverse. Lanes that read at the same
// time then meet different banks.
INLINE u32 reversed(u32 three_bits) { return 0x73516240 >> 4 * three_bits & 7; }

constexpr int WEIGHT_LINE = STEP_K / CHUNK_K < 8 ? STEP_K / CHUNK_K * 16 : 128;  // in bytes
typedef words<2 * WORD_WEIGHTS> y_values;

// Where a lane starts to read in a slot.
struct lane_offsets {
  u32 x, y;
};

// The shuffles change nothing, but keep ptxas from working these out again in every step.
INLINE lane_offsets offsets_of(int warpgroup_row, const place &at) {
  const u32 lane = at.lane, line = warpgroup_row + member(at) * 16 + lane % 16;
  const u32 x = swizzle<WEIGHT_LINE>(line * WEIGHT_LINE + lane / 16 * 16);
  const u32 y = swizzle<128>(reversed(lane / 4) * 128 + lane % 4 * (u32)sizeof(y_values));
  return {shuffle_xor(x, 0), shuffle_xor(y, 0)};
}

// A lane's words of two neighbouring chunks: for each, that of line lane / 4 and that of the line 8 further on.
INLINE void read_weights(u32 *to, u32 start, int first_chunk, int atom) {
  const int byte = first_chunk * 16, line = byte / WEIGHT_LINE * ROW_PARTS * TILE_ROWS + x_row(0, atom);
  load_matrices<false>(to, (start ^ byte % WEIGHT_LINE) + line * WEIGHT_LINE);
}

// The constant is added to the pointer, where it cannot wrap around and so becomes part of the load.
INLINE y_values read_y(u32 start, int k, int eight) {
  const int further = x_operand::SLOT_BYTES + (k / 64 * COL_PARTS * TILE_COLS + eight * 8) * 128;
  return (&shared<y_values>(start ^ k % 64 * 2))[further / sizeof(y_values)];
}

// Adds the products of one chunk of one atom, given the words of its two lines.
INLINE void multiply_chunk(accum_t *sums, const u32 *weights, const weight_scale &upper, const weight_scale &lower,
                           const y_values (&y)[EIGHTS]) {
#pragma unroll
  for (int pair = 0; pair < WORD_WEIGHTS / 2; pair += 2) {
    const u32 x[4] = {late_pair(weights[0], pair, upper), late_pair(weights[1], pair, lower),
                      late_pair(weights[0], pair + 1, upper), late_pair(weights[1], pair + 1, lower)};
#pragma unroll
    for (int eight = 0; eight < EIGHTS; eight++) mma<A_TYPE, A_TYPE>(sums + eight * 4, x, y[eight].word + pair);
  }
}

// Scaled weights could all go to the same sums, but with one atom each instruction would then wait for the last.
constexpr bool ALTERNATES_SUMS = SCALES_WEIGHTS && ACC_ATOMS == 1;

INLINE void multiply_late(accumulators &acc, u32 slot, lane_offsets own, const scales &factors, const place &at) {
  const line_scales lines = scales_of_lines(factors, at.lane);
  accumulators partial;
  u32 weights[ACC_ATOMS][4];
#pragma unroll
  for (int chunk = 0; chunk < STEP_K / CHUNK_K; chunk++) {
    const int k = chunk * CHUNK_K, run = k / SCALE_K;
    y_values y[EIGHTS];
#pragma unroll
    for (int eight = 0; eight < EIGHTS; eight++) y[eight] = read_y(slot + own.y, k, eight);
    if (SCALES_WEIGHTS ? k == 0 : k % SCALE_K == 0) clear(partial);
    const bool is_direct = SCALES_WEIGHTS && !(ALTERNATES_SUMS && chunk % 2 == 0);
#pragma unroll
    for (int atom = 0; atom < ACC_ATOMS; atom++) {
      if (chunk % 2 == 0) read_weights(weights[atom], slot + own.x, chunk, atom);
      multiply_chunk((is_direct ? acc : partial)[atom], weights[atom] + chunk % 2 * 2, lines.of[atom][0][run],
                     lines.of[atom][1][run], y);
    }
    if ((k + CHUNK_K) % SCALE_K != 0) continue;
#pragma unroll
    for (int i = 0; !SCALES_WEIGHTS && i < ACC_ATOMS * ACC_REGISTERS; i++) {
      const int atom = i / ACC_REGISTERS, r = i % ACC_REGISTERS;
      acc[atom][r] = fmaf(lines.of[atom][r / 2 % 2][run].scale, partial[atom][r], acc[atom][r]);
    }
  }
#pragma unroll
  for (int r = 0; ALTERNATES_SUMS && r < ACC_REGISTERS; r++) acc[0][r] += partial[0][r];
}

// Undoes the reversal of the columns.
INLINE void restore_columns(accumulators &acc, u32 lane) {
  const bool second = lane & 2;
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i += 2) {
    accum_t *pair = acc[i / ACC_REGISTERS] + i % ACC_REGISTERS;
    const accum_t other = as_float(shuffle_xor(as_bits(second ? pair[0] : pair[1]), 2));
    pair[0] = second ? other : pair[0];
    pair[1] = second ? pair[1] : other;
  }
}

#endif
