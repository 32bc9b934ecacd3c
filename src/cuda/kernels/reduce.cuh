// The operations of reductions, on the bits of values. R has the operation OP and the values' TYPE.
#pragma once
#include "ptx/math.cuh"
#include "ptx/warp.cuh"

enum { SUM, MAXIMUM, MINIMUM };

template <class R>
INLINE value_bits identity() {
  constexpr bool lowest = R::OP == MAXIMUM;
  if constexpr (R::OP == SUM)
    return 0;
  else if constexpr (R::TYPE == F32)
    return lowest ? 0xff800000 : 0x7f800000;
  else if constexpr (R::TYPE == I32)
    return lowest ? 0x80000000 : 0x7fffffff;
  else if constexpr (R::TYPE == F64)
    return (value_bits)(lowest ? 0xfffULL << 52 : 0x7ffULL << 52);
  else if constexpr (R::TYPE == I64)
    return (value_bits)(lowest ? 1ULL << 63 : ~0ULL >> 1);
  else
    return (value_bits)(lowest ? 0 : ~0ULL);
}

template <int OP, int TYPE>
INLINE u64 combine_wide(u64 x, u64 y) {
  const double first = as_double(x), second = as_double(y);
  if (OP == SUM) return TYPE == F64 ? wide_bits(first + second) : x + y;
  if (TYPE == F64 && (first != first || second != second)) return ~0ULL >> 1;
  if (TYPE == F64 && first == second) return OP == MAXIMUM ? x & y : x | y;  // zeros may differ in sign
  const bool less = TYPE == F64 ? first < second : TYPE == I64 ? (i64)x < (i64)y : x < y;
  return less == (OP == MINIMUM) ? x : y;
}

template <int OP, bool INTEGER>
INLINE u32 combine_words(u32 x, u32 y) {
  if (INTEGER) return OP == SUM ? x + y : as_bits(OP == MAXIMUM ? max((int)x, (int)y) : min((int)x, (int)y));
  const float first = as_float(x), second = as_float(y);
  return as_bits(OP == SUM ? first + second : OP == MAXIMUM ? max_or_nan(first, second) : min_or_nan(first, second));
}

// Commutative to the bit, so that both sides of an exchange between lanes agree.
template <class R>
INLINE value_bits combine(value_bits x, value_bits y) {
  if constexpr (BYTES<R::TYPE> == 8)
    return (value_bits)combine_wide<R::OP, R::TYPE>(x, y);
  else
    return combine_words<R::OP, R::TYPE == I32>((u32)x, (u32)y);
}

// The value of the lane whose number differs by `mask`.
template <class R>
INLINE value_bits exchange(value_bits value, int mask) {
  const u32 low = shuffle_xor((u32)value, mask);
  if constexpr (BYTES<R::TYPE> == 8)
    return (value_bits)((u64)shuffle_xor((u32)((u64)value >> 32), mask) << 32 | low);
  else
    return low;
}
