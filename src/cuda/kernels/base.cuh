// What every kernel starts from. NVRTC has no standard headers.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE static __device__ __forceinline__

enum element_type {
  F32 = 1,
  F16,
  BF16,
  E4M3,
  E5M2,
  I8,
  U8,
  I4,
  U4,
  I32,
  I64,
  F64,
  BOOL,
  I16,
  U16,
  U32,
  U64,
  E2M1,
  NF4,
  E8M0
};

template <int TYPE>
constexpr bool IS_NIBBLE = TYPE == I4 || TYPE == U4 || TYPE == E2M1 || TYPE == NF4;

template <int TYPE>
constexpr int BYTES = TYPE == I64 || TYPE == U64 || TYPE == F64                   ? 8
                      : TYPE == F32 || TYPE == I32 || TYPE == U32                 ? 4
                      : TYPE == F16 || TYPE == BF16 || TYPE == I16 || TYPE == U16 ? 2
                                                                                  : 1;

// A TMA descriptor, made by the driver.
struct __align__(128) tensor_map {
  u64 opaque[16];
};

INLINE double as_double(u64 bits) { return __longlong_as_double((i64)bits); }
INLINE u64 wide_bits(double value) { return (u64)__double_as_longlong(value); }
INLINE u64 wide_bits(i64 value) { return (u64)value; }
INLINE u64 wide_bits(u64 value) { return value; }
INLINE float as_float(u32 bits) { return __uint_as_float(bits); }
INLINE u32 as_bits(float value) { return __float_as_uint(value); }
INLINE u32 as_bits(int value) { return (u32)value; }
INLINE void from_bits(float &value, u32 bits) { value = as_float(bits); }
INLINE void from_bits(int &value, u32 bits) { value = (int)bits; }

// An unsigned type that moves this many bytes in one access.
template <int SIZE>
struct __align__(SIZE) words {
  u32 word[SIZE / 4];
};
template <>
struct words<2> {
  u16 half;
};
template <>
struct words<1> {
  u8 byte;
};

// Where a byte of a tile goes when its lines are LINE bytes long: TMA's and wgmma's pattern, which spreads the same
// 16 bytes of eight neighbouring lines over all banks.
template <int LINE>
INLINE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 3 & (LINE - 16));
}
