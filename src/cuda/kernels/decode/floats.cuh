// The decoder (see dequantize.cuh) of floating-point weights: FP8, which is widened to f16, and codebooks.
//
// The quick way multiplies a pair by the scale in a's type, and so needs both in that type. The other goes through f32.
// Either rounds once, but for nf4: a's type does not hold its values, and its scale is rounded likewise.
#pragma once
#include "decode/pair_table.cuh"
#include "decode/weights.cuh"

#if CONFIG_DECODES_FLOATS

constexpr int SCALE_TYPE = SWAPPED ? x_scale::TYPE : y_scale::TYPE;
constexpr int DECODED_TYPE = LOOKED_UP ? A_TYPE : F16;
constexpr int WEIGHT_BITS = B_TYPE == E5M2 ? 16 : B_TYPE == E4M3 ? 9 : B_TYPE == E2M1 ? 3 : 1;  // of a bound

// Each e2m1 times each e4m3 is a normal number of both 16-bit types.
constexpr bool IS_EXACT = B_TYPE == E2M1 && SCALE_TYPE == E4M3;
constexpr bool MAY_LEAVE_F16 = !IS_EXACT;
static_assert(!HAS_HALF_RUNS || IS_EXACT, "two chunks' scales travel as one pair");

// Powers of two that come off the weights before late scales, or else off the scales. For bf16 they bring any weight
// below 1, so that no scale makes it overflow. For e5m2 in f16 they keep the shrinkage within the range of f32.
// Before sm_89 an e4m3 is widened to 2^-8 of its value anyway.
constexpr int WEIGHT_SHIFT = A_TYPE != BF16                          ? 0
                             : B_TYPE == E4M3 && __CUDA_ARCH__ < 890 ? 8
                             : SCALED && !SCALES_WEIGHTS             ? WEIGHT_BITS + RUN_BITS
                                                                     : 0;
constexpr int SCALE_SHIFT = !SCALES_WEIGHTS || IS_EXACT ? 0
                            : A_TYPE == BF16            ? WEIGHT_BITS - WEIGHT_SHIFT
                                                        : B_TYPE == E5M2;
constexpr float SUM_GAIN = 1 << (WEIGHT_SHIFT + SCALE_SHIFT);

// An e5m2 counts as less than it is: it may use the upper half of f16's range, which integers keep clear of.
constexpr float LARGEST_STORED = B_TYPE == E5M2 ? 0x1p14f : B_TYPE == E4M3 ? 448 : B_TYPE == E2M1 ? 6 : 1;

// Where the scales' type promises that the quick way serves.
constexpr bool IS_ALWAYS_QUICK =
    !SCALES_WEIGHTS || IS_EXACT || B_TYPE == NF4 || (A_TYPE == BF16 && (SCALE_TYPE == BF16 || SCALE_TYPE == E8M0));

struct weight_scale {
  float scale;
  u32 scales;
  bool quick;
};

template <class Scale>
INLINE weight_scale weight_scale_of(const table_feed<Scale> &feed, const scales &s, int run, int first, int offset) {
  const float scale = entry(s, feed, run, first, offset) * (1.0f / (1 << SCALE_SHIFT));
  const u32 scales = halves_of(scale, scale);
  return {scale, scales, DECODED_TYPE == A_TYPE && (IS_ALWAYS_QUICK || widen<A_TYPE>(scales) == as_bits(scale))};
}

#if CONFIG_HAS_HALF_RUNS

// Sets the scales of a pack's two chunks, at the places of their first runs. Lanes 2 and 3 of four get those of the
// second runs, which deal_half_runs has left with the odd lanes.
template <class Scale>
INLINE void scale_half_runs(weight_scale *runs, const table_feed<Scale> &feed, const scales &s, int run, int first,
                            int offset) {
  const auto pair_from = [&](int held) {
    return halves_of(held_entry(feed, run + held, first), held_entry(feed, run + held + 1, first));
  };
  const u32 loader = place_in_span(s, run);
  const u32 both =
      from_holder(loader % 2 ? pair_from(2) : pair_from(0), (loader & ~1U) + threadIdx.x / 2 % 2, first, offset);
  runs[run] = {1, repeat_half<0>(both), true};
  runs[run + 2] = {1, repeat_half<1>(both), true};
}

#endif

#if CONFIG_LOOKED_UP

// The table takes the upper pairs, which look_up would first have to shift down.
INLINE u32 decode_pair(u32 word, int pair) {
  return pair >= WORD_WEIGHTS / 2 - TABLE_PAIRS ? pair_from_table(word, pair) : look_up_pair<WEIGHT_SHIFT>(word, pair);
}

// Without a table the two halves share a look-up.
INLINE u32 decode_own_pair(const u32 *sixteen, int half, int t) {
  if constexpr (TABLE_PAIRS > 0) return pair_from_table(sixteen[half], t);
  return decode_pair(pick_bytes_or_signs(sixteen[0], sixteen[1], 0x40 + t * 0x11), half);
}

#elif __CUDA_ARCH__ >= 890

INLINE u32 decode_pair(u32 word, int pair) {
  return B_TYPE == E4M3 ? e4m3_pair_to_f16(word >> 16 * pair) : pick_bytes(word, 0, 0x1404 + pair * 0x2020);
}

INLINE u32 decode_own_pair(const u32 *sixteen, int half, int t) {
  return decode_pair(pick_bytes_or_signs(sixteen[2 * half], sixteen[2 * half + 1], 0x10 + t * 0x22), 0);
}

#else

INLINE u32 decode_own_pair(const u32 *sixteen, int half, int t) {
  const u32 pair =
      widen_odd_bytes<B_TYPE>(pick_bytes_or_signs(sixteen[2 * half], sixteen[2 * half + 1], 0x1000 + t * 0x2020));
  return B_TYPE == E4M3 && A_TYPE == F16 ? multiply_halves<F16>(pair, 0x5C005C00) : pair;  // by 256
}

#endif

template <bool QUICK>
INLINE u32 dequantize(const u32 *sixteen, int half, int t, const weight_scale &line) {
  const u32 decoded = decode_own_pair(sixteen, half, t);
  if (QUICK) return SCALES_WEIGHTS ? multiply_halves<A_TYPE>(decoded, line.scales) : decoded;
  u32 low, high;
  unpack_pair<DECODED_TYPE>(decoded, low, high);
  return halves_of(as_float(low) * line.scale, as_float(high) * line.scale);
}

#if CONFIG_LATE_SCALES

INLINE u32 late_pair(u32 word, int pair, const weight_scale &line) {
  const u32 decoded = decode_pair(word, pair);
  if (DECODED_TYPE == A_TYPE) return SCALES_WEIGHTS ? multiply_halves<A_TYPE>(decoded, line.scales) : decoded;
  const u32 exact = pick_bytes(as_bits(widen_f16<0>(decoded)), as_bits(widen_f16<1>(decoded)), 0x7632);  // FP8 in bf16
  return WEIGHT_SHIFT > 0 ? multiply_halves<BF16>(exact, (127 - WEIGHT_SHIFT) * 0x00800080) : exact;
}

#endif

#endif
