// What the loops know of an operand's type. With a constant type all of it folds away.
#include "cpu/vector/compiler.h"
#include "runtime/convert.h"

// Codes are the types that may have scales.
EG_INLINE bool holds_codes(eg_type type) { return type != EG_F32 && type != EG_F16 && type != EG_BF16; }
EG_INLINE bool is_signed_code(eg_type type) { return type == EG_I4 || type == EG_I8; }
EG_INLINE bool is_fp8(eg_type type) { return type == EG_E4M3 || type == EG_E5M2; }
EG_INLINE bool is_looked_up(eg_type type) { return type == EG_E2M1 || type == EG_NF4; }

EG_INLINE int bits_of(eg_type type) {
  if (holds_codes(type)) return type == EG_I4 || type == EG_U4 || is_looked_up(type) ? 4 : 8;
  return type == EG_F32 ? 32 : 16;
}

// The values of a 4-bit type, in the order of its codes.
EG_INLINE const float *values_of(eg_type type) {
  static const float i4[EG_NIBBLE_CODES] = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
  static const float u4[EG_NIBBLE_CODES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  if (is_looked_up(type)) return type == EG_E2M1 ? eg_e2m1_values : eg_nf4_values;
  return type == EG_I4 ? i4 : u4;
}

// FP8 is widened by way of f16, of which an e5m2 is the top byte. An e4m3 lies one bit lower, in a vector of i16 that
// repeats its sign above it. The exponent's top bit then becomes the carry out of NaN's seven ones, and the f16 is the
// value over fp8_factor.
#define E4M3_AS_F16(placed) ((placed) ^ (((placed) + 0x80) & 0x4000))

EG_INLINE float fp8_factor(eg_type type) { return type == EG_E5M2 ? 1 : 256; }
