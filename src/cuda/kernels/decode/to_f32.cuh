// The decoder (see dequantize.cuh) of any weights against f32 activations. It has one way, a weight at a time.
#pragma once
#include "decode/codebook.cuh"
#include "decode/weights.cuh"

#if CONFIG_DECODES_TO_F32

constexpr float LARGEST_STORED = B_TYPE == E5M2 ? 0x1p16f : 0x1p9f;
constexpr bool MAY_LEAVE_F16 = false;
constexpr float SUM_GAIN = SCALED ? LARGEST_STORED : 1;  // so that no scale makes a weight overflow

struct weight_scale {
  float scale, zero;
  static constexpr bool quick = true;
};

template <class Scale>
INLINE weight_scale weight_scale_of(const table_feed<Scale> &feed, const scales &s, int run, int first, int offset) {
  return {entry(s, feed, run, first, offset) * (1 / SUM_GAIN), entry(s, s.zero, run, first, offset)};
}

#if CONFIG_LOOKED_UP

// Each lane looks up the entry that has its number, once, and the warp is then the table.
INLINE float value_of_code(u32 bits) {
  const u32 own = threadIdx.x % 16;
  const u32 low = pick_bytes(look_up<0>(own, 0), look_up<1>(own, 0), 0x40);
  const u32 high = pick_bytes(look_up<2>(own, 0), look_up<3>(own, 0), 0x40);
  return as_float(shuffle(pick_bytes(low, high, 0x5410), (int)(bits & 15)));
}

#else

INLINE float value_of_code(u32 bits) {
  if constexpr (NIBBLES)
    return (float)(B_TYPE == I4 ? (int)(bits << 28) >> 28 : (int)(bits & 15));
  else
    return value_of_entry<B_TYPE>(bits);
}

#endif

template <bool QUICK>
INLINE u32 dequantize(const u32 *eight, int half, int t, const weight_scale &line) {
  const float stored = value_of_code(NIBBLES ? eight[0] >> 4 * (4 * half + t) : eight[half] >> 8 * t);
  return as_bits((stored - line.zero) * line.scale);
}

#endif
