// Between elements in memory and the epilogue's values, which are the bits of an f32 for a floating type and of an i32
// otherwise; in a kernel with wide values, types that those cannot hold have values of 64 bits. Narrowing rounds to
// nearest even, and saturates for FP8 and integers; e5m2 keeps infinity.
#pragma once
#include "ptx/convert.cuh"
#include "ptx/warp.cuh"

template <int TYPE>
constexpr bool IS_FLOAT = TYPE <= E5M2 || TYPE == F64;

// Of the integer types below 32 bits.
template <int TYPE>
constexpr int LOWEST = TYPE == I8    ? -128
                       : TYPE == I16 ? -32768
                                     : 0;
template <int TYPE>
constexpr int HIGHEST = LOWEST<TYPE> + (1 << 8 * BYTES<TYPE>)-1;

template <int TYPE>
INLINE int saturate(int value) {
  return min(max(value, LOWEST<TYPE>), HIGHEST<TYPE>);
}

constexpr u32 INFINITY_BITS = 0x7f800000;

INLINE bool is_infinite(u32 value) { return fabsf(as_float(value)) == as_float(INFINITY_BITS); }

#if __CUDA_ARCH__ >= 890
template <class Bits>
INLINE void widen_e4m3_pair(u32 pair, Bits &low, Bits &high) {
  const u32 halves = e4m3_pair_to_f16(pair);
  low = as_bits(widen_f16<0>(halves)), high = as_bits(widen_f16<1>(halves));
}
#else
// An FP8 number's bits, moved to an f32's fields, give its value times a power of two; subnormal numbers too.
INLINE u32 widen_e4m3(u32 byte) {
  const u32 magnitude = byte & 0x7f;
  return magnitude == 0x7f ? 0x7fffffff : as_bits(as_float((byte & 0x80) << 24 | magnitude << 20) * 0x1p120f);
}

template <class Bits>
INLINE void widen_e4m3_pair(u32 pair, Bits &low, Bits &high) {
  low = widen_e4m3(pair), high = widen_e4m3(pair >> 8);
}

template <int TYPE>
INLINE u32 saturate_to_fp8(float value) {
  constexpr int dropped = TYPE == E4M3 ? 20 : 21;
  constexpr float largest = TYPE == E4M3 ? 448.0f : 57344.0f, least_normal = TYPE == E4M3 ? 0x1p-6f : 0x1p-14f;
  const float magnitude = fminf(fabsf(value), largest);
  // Adding a number whose last place is the result's does the rounding.
  const float rounder = as_float((as_bits(fmaxf(magnitude, least_normal)) & INFINITY_BITS) + (dropped << 23));
  const u32 code = as_bits((magnitude + rounder - rounder) * (0x1p-126f / least_normal)) >> dropped;
  return value != value ? 0x7f : code | (as_bits(value) >> 24 & 0x80);
}

template <int TYPE>
INLINE u32 saturate_to_fp8_pair(float low, float high) {
  return saturate_to_fp8<TYPE>(low) | saturate_to_fp8<TYPE>(high) << 8;
}
#endif

// The bytes at bits 8 and 24, as two f16. An e4m3 comes out 256 times too small.
template <int TYPE>
INLINE u32 widen_odd_bytes(u32 word) {
  if (TYPE == E5M2) return word & 0xff00ff00;
  const u32 magnitudes = word >> 1 & 0x3f803f80;
  const u32 nans = (magnitudes + 0x00800080) & 0x40004000;  // only NaN's code carries
  return magnitudes | nans | (word & 0x80008000);
}

// Two neighbouring elements of one or two bytes, in the low bits of the result.
template <int TYPE>
INLINE u32 pack_pair(u32 low, u32 high) {
  static_assert(BYTES<TYPE> <= 2);
  if constexpr (TYPE == F16) {
    return round_to_f16_pair(as_float(low), as_float(high));
  } else if constexpr (TYPE == BF16) {
    return round_to_bf16_pair(as_float(low), as_float(high));
  } else if constexpr (IS_FLOAT<TYPE>) {
    // In e5m2, infinity's code follows the largest number's.
    const u32 infinities = TYPE == E5M2 ? is_infinite(low) + is_infinite(high) * 256 : 0;
    return saturate_to_fp8_pair<TYPE>(as_float(low), as_float(high)) + infinities;
  } else if constexpr (TYPE == BOOL) {
    return (low != 0) + (high != 0) * 256;
  } else if constexpr (BYTES<TYPE> == 2) {
    return (as_bits(saturate<TYPE>((int)low)) & 0xffff) | as_bits(saturate<TYPE>((int)high)) << 16;
  } else {
    return saturate_to_byte_pair<TYPE == I8>((int)low, (int)high);
  }
}

// Bits above the pair are ignored.
template <int TYPE, class Bits>
INLINE void unpack_pair(u32 pair, Bits &low, Bits &high) {
  static_assert(BYTES<TYPE> <= 2);
  if constexpr (TYPE == F16) {
    low = as_bits(widen_f16<0>(pair)), high = as_bits(widen_f16<1>(pair));
  } else if constexpr (TYPE == BF16) {
    low = pair << 16, high = pair & 0xffff0000;
  } else if constexpr (TYPE == E4M3) {
    widen_e4m3_pair(pair, low, high);
  } else if constexpr (TYPE == E5M2) {
    unpack_pair<F16>(pick_bytes(pair, 0, 0x1404), low, high);
  } else if constexpr (TYPE == I8) {
    low = (int)(signed char)pair, high = (int)(signed char)(pair >> 8);
  } else if constexpr (TYPE == I16) {
    low = (int)(short)pair, high = (int)pair >> 16;
  } else if constexpr (TYPE == U16) {
    low = pair & 0xffff, high = pair >> 16;
  } else if constexpr (TYPE == U8) {
    low = pair & 0xff, high = pair >> 8 & 0xff;
  } else {
    low = (pair & 0xff) != 0, high = (pair & 0xff00) != 0;
  }
}

// One element of up to four bytes, in the low bits.
template <int TYPE>
INLINE u32 narrow(u32 value) {
  if constexpr (BYTES<TYPE> == 4) return value;
  if constexpr (BYTES<TYPE> < 4) return pack_pair<TYPE>(value, 0);
}

template <int TYPE>
INLINE u32 widen(u32 element) {
  u32 value = element, unused;
  if constexpr (BYTES<TYPE> < 4) unpack_pair<TYPE>(element, value, unused);
  return value;
}

// The same for elements of eight bytes, in a kernel whose values have four.
template <int TYPE>
INLINE u64 to_eight_bytes(u32 value) {
  return TYPE == F64 ? __double_as_longlong((double)as_float(value)) : (i64)(int)value;
}

template <int TYPE>
INLINE u32 from_eight_bytes(u64 element) {
  if (TYPE == F64) return as_bits((float)__longlong_as_double((i64)element));
  return (i64)element == (int)element ? (u32)element : (i64)element < 0 ? 0x80000000 : 0x7fffffff;
}

template <int TYPE>
INLINE value_bits load_element(const char *from) {
  if constexpr (BYTES<TYPE> == 8)
    return VALUE_BYTES == 8 ? *(const u64 *)from : from_eight_bytes<TYPE>(*(const u64 *)from);
  if constexpr (BYTES<TYPE> == 4) return *(const u32 *)from;
  if constexpr (BYTES<TYPE> == 2) return widen<TYPE>(*(const u16 *)from);
  if constexpr (BYTES<TYPE> == 1) return widen<TYPE>(*(const u8 *)from);
}

// Scales and zero points are read as f32. Those of the types that an i32 cannot hold are converted as they are loaded.
template <int TYPE>
constexpr bool LOADS_AS_FLOAT = IS_FLOAT<TYPE> || BYTES<TYPE> == 8 || TYPE == U32;

template <int TYPE>
INLINE u32 load_table_entry(const char *from) {
  if constexpr (TYPE == F64)
    return as_bits((float)*(const double *)from);
  else if constexpr (TYPE == I64)
    return as_bits((float)*(const i64 *)from);
  else if constexpr (TYPE == U64)
    return as_bits((float)*(const u64 *)from);
  else if constexpr (TYPE == U32)
    return as_bits((float)*(const u32 *)from);
  else
    return *(const u32 *)from;
}

template <int TYPE>
INLINE void store_element(char *to, value_bits value) {
  if constexpr (BYTES<TYPE> == 8) *(u64 *)to = VALUE_BYTES == 8 ? value : to_eight_bytes<TYPE>(value);
  if constexpr (BYTES<TYPE> == 4) *(u32 *)to = value;
  if constexpr (BYTES<TYPE> == 2) *(u16 *)to = (u16)narrow<TYPE>(value);
  if constexpr (BYTES<TYPE> == 1) *(u8 *)to = (u8)narrow<TYPE>(value);
}

// ---- Casts, which the generated epilogue calls ----

// The value that a store of TYPE takes, before it is narrowed.
template <int TYPE>
INLINE auto of_kind(float x) {
  if constexpr (IS_FLOAT<TYPE>)
    return x;
  else
    return TYPE == BOOL ? (int)(x != 0.0f) : round_to_int(x);
}

template <int TYPE>
INLINE auto of_kind(int x) {
  if constexpr (IS_FLOAT<TYPE>)
    return (float)x;
  else
    return x;
}

template <int TYPE, typename Value>
INLINE auto cast(Value x) {
  const auto value = of_kind<TYPE>(x);
  if constexpr (BYTES<TYPE> >= 4)
    return value;
  else if constexpr (IS_FLOAT<TYPE>)
    return as_float(widen<TYPE>(narrow<TYPE>(as_bits(value))));
  else if constexpr (TYPE == BOOL)
    return (int)(value != 0);
  else
    return saturate<TYPE>(value);
}
