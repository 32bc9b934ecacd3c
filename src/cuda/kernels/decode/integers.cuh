// The decoder (see dequantize.cuh) of integer weights: (stored - zero) * scale, rounded once.
//
// The quick way stays in 16 bits. A weight's bits are placed in a half's fraction, one multiply-add turns that into
// stored - zero exactly, and one multiplication applies the scale. It needs a scale that the type holds and a whole
// zero point in the weights' range. Where the tables' types do not promise that, each entry is tested.
#pragma once
#include "decode/weights.cuh"

#if CONFIG_DECODES_INTEGERS

constexpr int WEIGHT_BIAS = B_TYPE == I4 ? 8 : B_TYPE == I8 ? 128 : 0;  // makes them unsigned
constexpr float LARGEST_STORED = NIBBLES ? 15 : 255;
constexpr bool MAY_LEAVE_F16 = true;
static_assert(!HAS_HALF_RUNS, "late_pair does not scale");

// In f16 the bits count up from 1024. A bf16 has too few bits for that, so they count up from zero as a subnormal,
// which a large power of two brings to a fraction of the weight. With late scales f16 does so too, since that saves an
// instruction, and gets to 1/512. The finished sums are multiplied by SUM_GAIN.
//
// For bf16 the fraction is below 1 for any weight, so that no scale makes it overflow.
constexpr bool FROM_ZERO = A_TYPE == BF16 || LATE_SCALES;
constexpr int WEIGHT_BITS = NIBBLES && zero_point::TYPE == 0 ? 4 : 8;
constexpr int BF16_GAIN_BITS = LATE_SCALES ? WEIGHT_BITS + RUN_BITS : WEIGHT_BITS < 6 ? 6 : WEIGHT_BITS;
constexpr int GAIN_BITS = A_TYPE == BF16 ? BF16_GAIN_BITS : FROM_ZERO ? 9 : 0;
constexpr float SUM_GAIN = 1 << GAIN_BITS;

// The pair of factors that goes with that. The least bf16 is 2^-133. The second of two nibbles is 16 times too large.
constexpr u32 UNIT = A_TYPE == BF16 ? (127 + 133 - GAIN_BITS) << 7 : FROM_ZERO ? 0x7800 : 0x3C00;
constexpr u32 UNITS_PAIR = UNIT | (UNIT - (!NIBBLES ? 0 : A_TYPE == BF16 ? 4 << 7 : 4 << 10)) << 16;

// What a line's weights are multiplied by and moved by, as floats and as pairs.
struct weight_scale {
  float scale, zero;
  u32 scales, offsets;
  bool quick;
};

template <class Scale>
INLINE weight_scale weight_scale_of(const table_feed<Scale> &scale_feed, const scales &s, int run, int first,
                                    int offset) {
  const float scale = entry(s, scale_feed, run, first, offset), zero = entry(s, s.zero, run, first, offset);
  const float moved = zero + WEIGHT_BIAS;
  const u32 scales = halves_of(scale, scale);
  const u32 offsets = FROM_ZERO ? halves_of(-moved / SUM_GAIN, -moved / SUM_GAIN)
                                : halves_of(-1024 - moved, (NIBBLES ? -64 : -1024) - moved);
  const bool scale_fits = !SCALES_WEIGHTS || Scale::TYPE == A_TYPE || (Scale::TYPE == E8M0 && A_TYPE == BF16) ||
                          widen<A_TYPE>(scales) == as_bits(scale);
  const bool zero_fits = zero_point::TYPE == 0 || zero_point::TYPE == (WEIGHT_BIAS ? I8 : U8) ||
                         (zero == rintf(zero) && moved >= 0 && moved <= 255);
  return {scale, zero, scales, offsets, scale_fits && zero_fits};
}

// Of eight weights, those at 2 * t and 2 * t + 1, unsigned, one in each half. The second nibble stays 16 times too
// large.
INLINE u32 pick_weights(const u32 *eight, int t, u32 base) {
  if constexpr (NIBBLES)
    return mask_and_flip(pick_bytes(eight[0], 0, t * 0x1111), 0x00F0000F, base | WEIGHT_BIAS * 0x100001);
  return mask_and_flip(pick_bytes(eight[0], eight[EIGHT_WEIGHTS - 1], t * 0x0202 + 0x0100), 0x00FF00FF,
                       base | WEIGHT_BIAS * 0x10001);
}

// Gives stored - zero. A word's pairs share the masking.
INLINE u32 late_pair(u32 word, int pair, const weight_scale &line) {
  constexpr u32 FLIP = WEIGHT_BIAS * 0x01010101U;
  const u32 halves = NIBBLES ? pick_bytes_or_signs(mask_and_flip(word, 0x0F0F0F0F, FLIP),
                                                   mask_and_flip(word, 0xF0F0F0F0, FLIP << 4), 0x8480 + pair * 0x0101)
                             : pick_bytes(word ^ FLIP, 0, 0x4140 + pair * 0x0202);
  return fma_halves<A_TYPE>(halves, UNITS_PAIR, line.offsets);
}

template <bool QUICK>
INLINE u32 dequantize(const u32 *sixteen, int half, int t, const weight_scale &line) {
  const u32 *eight = sixteen + half * EIGHT_WEIGHTS;
  if constexpr (QUICK) {
    const u32 centred =
        fma_halves<A_TYPE>(pick_weights(eight, t, FROM_ZERO ? 0 : 0x64006400), UNITS_PAIR, line.offsets);
    return SCALES_WEIGHTS ? multiply_halves<A_TYPE>(centred, line.scales) : centred;
  }
  constexpr u32 WHOLE = 0x4B000000;  // 2^23, whose last place is 1
  const u32 pair = pick_weights(eight, t, 0);
  const float low = as_float(WHOLE | (pair & 0xFF)) - (as_float(WHOLE) + WEIGHT_BIAS);
  const float high = as_float(WHOLE | pair >> (NIBBLES ? 20 : 16)) - (as_float(WHOLE) + WEIGHT_BIAS);
  return halves_of((low - line.zero) * (line.scale / SUM_GAIN), (high - line.zero) * (line.scale / SUM_GAIN));
}

#endif
