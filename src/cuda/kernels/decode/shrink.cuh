// Keeps dequantised weights within f16's range, which (stored - zero) * scale may leave though the product does not.
// So may the stored zeros that pad K, and an infinity there would make NaN of a's zeros.
//
// Each line of weights has a power of two, at first 1, that multiplies its scales and so its sums. It falls when a
// period brings a scale that needs it to, and is divided out at the end. The lanes that load a line's scales hold it.
#pragma once
#include "decode/dequantize.cuh"

#if CONFIG_DEQUANTIZED
constexpr bool SHRINKS_WEIGHTS = A_TYPE == F16 && SCALES_WEIGHTS && MAY_LEAVE_F16;
#else
constexpr bool SHRINKS_WEIGHTS = false;
constexpr float LARGEST_STORED = 0;
#endif

// 1 / x, for x rounded down to a power of two.
INLINE float inverse_of_power(float x) { return as_float((254 << 23) - (as_bits(x) & INFINITY_BITS)); }

// A bound on the weights of one of a lane's entries, in units of 2^15.
template <class T>
INLINE float weight_bound(const scales &s, const table_feed<T> &feed, int layer, int reg) {
  const float reach = LARGEST_STORED + (zero_point::TYPE != 0 ? fabsf(s.zero.now[layer][reg]) : 0.0f);
  return reach * 0x1p-15f * fabsf(feed.now[layer][reg]);
}

template <class T>
INLINE void multiply_entries(table_feed<T> &feed, int reg, float factor) {
#pragma unroll
  for (int layer = 0; layer < SCALE_LAYERS; layer++) feed.now[layer][reg] *= factor;
}

// Multiplies the sums of one register's lines by the factors that those lines' lanes give.
template <class T>
INLINE void multiply_lines(accumulators &acc, int reg, float factor, int lane) {
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i++) {
    const int atom = i / ACC_REGISTERS, r = i % ACC_REGISTERS;
    const int first = T::ALONG_ROWS ? atom * 16 + r / 2 % 2 * 8 : r / 4 * 8;
    const int offset = T::ALONG_ROWS ? lane / 4 : lane % 4 * 2 + r % 2;
    const bool first_of_line = T::ALONG_ROWS ? r < 4 && r % 2 == 0 : atom == 0 && r % 4 < 2;
    if (first / CELLS_PER_REGISTER != reg || !first_of_line) continue;
    const float own = as_float(shuffle(as_bits(factor), (first % CELLS_PER_REGISTER + offset) * SCALE_SPAN));
#pragma unroll
    for (int j = 0; j < (T::ALONG_ROWS ? ACC_REGISTERS / 2 : ACC_ATOMS * 2); j++)
      (T::ALONG_ROWS ? acc[atom][r + j / 2 * 4 + j % 2] : acc[j / 2][r + j % 2 * 2]) *= own;
  }
}

// Follows advance_scales. Returns whether shrink_lines must come before the scales are used.
template <class T>
INLINE bool shrink_scales(scales &s, table_feed<T> &feed) {
  if (!SHRINKS_WEIGHTS || s.step != 0) return false;
  bool overflows = false;
#pragma unroll
  for (int reg = 0; reg < feed.REGISTERS; reg++) {
    multiply_entries(feed, reg, feed.shrinkage[reg]);
#pragma unroll
    for (int layer = 0; layer < SCALE_LAYERS; layer++) overflows |= weight_bound(s, feed, layer, reg) >= 1;
  }
  return any_lane(overflows);
}

// The sums must include all the weights that were dequantised so far.
template <class T>
INLINE void shrink_lines(const scales &s, table_feed<T> &feed, accumulators &acc, int lane) {
  if constexpr (SHRINKS_WEIGHTS) {
#pragma unroll
    for (int reg = 0; reg < feed.REGISTERS; reg++) {
      float bound = 0;
#pragma unroll
      for (int layer = 0; layer < SCALE_LAYERS; layer++) {
        const float own = weight_bound(s, feed, layer, reg);
        if (!is_infinite(as_bits(own))) bound = fmaxf(bound, own);
      }
#pragma unroll
      for (int mask = 1; mask < SCALE_SPAN; mask *= 2)
        bound = fmaxf(bound, as_float(shuffle_xor(as_bits(bound), mask)));
      const float factor = bound >= 1 ? 0.5f * inverse_of_power(bound) : 1.0f;
      feed.shrinkage[reg] *= factor;
      multiply_entries(feed, reg, factor);
      multiply_lines<T>(acc, reg, factor, lane);
    }
  }
}

template <class T>
INLINE void undo_shrinking(const table_feed<T> &feed, accumulators &acc, int lane) {
  if constexpr (SHRINKS_WEIGHTS) {
#pragma unroll
    for (int reg = 0; reg < feed.REGISTERS; reg++) {
      if (rarely(any_lane(feed.shrinkage[reg] != 1)))
        multiply_lines<T>(acc, reg, inverse_of_power(feed.shrinkage[reg]), lane);
    }
  }
}
