#include "runtime/convert.h"

#include <stdbool.h>

const float eg_e2m1_values[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
const float eg_nf4_values[] = {
    -1.0f,
    -0.6961928009986877f,
    -0.5250730514526367f,
    -0.39491748809814453f,
    -0.28444138169288635f,
    -0.18477343022823334f,
    -0.09105003625154495f,
    0.0f,
    0.07958029955625534f,
    0.16093020141124725f,
    0.24611230194568634f,
    0.33791524171829224f,
    0.44070982933044434f,
    0.5626170039176941f,
    0.7229568362236023f,
    1.0f,
};

static uint32_t get_nibble(const uint8_t *bytes, int64_t index) { return bytes[index >> 1] >> (index & 1) * 4 & 15; }

static void set_nibble(uint8_t *bytes, int64_t index, int32_t value) {
  int shift = (int)(index & 1) * 4;
  bytes[index >> 1] = (uint8_t)((bytes[index >> 1] & ~(15 << shift)) | (value & 15) << shift);
}

// An inexact result is made odd, so rounding it again to a narrower type is the same as rounding the f64 once.
static float round_to_odd(double value) {
  float nearest = (float)value;
  if (isnan(value) || nearest == value) return nearest;
  uint32_t towards_zero = eg_bits_of_f32(nearest) - (fabsf(nearest) > fabs(value));
  return eg_f32_of_bits(towards_zero | 1);
}

static int32_t to_integer(double value, int32_t lowest, int32_t highest) {
  return eg_saturate(eg_i64_to_i32(eg_f64_to_i64(value)), lowest, highest);
}

// Of values that ascend. A tie goes to the even code.
static int32_t nearest_code(const float *values, int count, double value) {
  int32_t code = 0;
  for (; code < count - 1; code++) {
    const double halfway = ((double)values[code] + values[code + 1]) / 2;
    if (value < halfway || (value == halfway && code % 2 == 0)) break;
  }
  return code;
}

static int32_t to_e2m1(double value) {
  enum { SIGN = EG_NIBBLE_CODES / 2 };
  return isnan(value) ? 0 : nearest_code(eg_e2m1_values, SIGN, fabs(value)) | (signbit(value) ? SIGN : 0);
}

static int32_t to_nf4(double value) { return nearest_code(eg_nf4_values, EG_NIBBLE_CODES, isnan(value) ? 0 : value); }

// It has no sign and no zero. A tie goes up.
static uint8_t to_e8m0(double value) {
  if (isnan(value) || value < 0) return 0xff;
  int exponent = 0;
  const double fraction = frexp(fmin(fmax(value, 0x1p-127), 0x1p127), &exponent);
  return (uint8_t)(exponent + 126 + (fraction >= 0.75));
}

double eg_element_get(eg_type type, const void *array, int64_t index) {
  const uint8_t *bytes = array;
  switch (type) {
    case EG_F32: return ((const float *)array)[index];
    case EG_F16: return eg_f16_to_f32(((const uint16_t *)array)[index]);
    case EG_BF16: return eg_bf16_to_f32(((const uint16_t *)array)[index]);
    case EG_E4M3: return eg_e4m3_to_f32(bytes[index]);
    case EG_E5M2: return eg_e5m2_to_f32(bytes[index]);
    case EG_I8: return ((const int8_t *)array)[index];
    case EG_U8: return bytes[index];
    case EG_I4: return eg_i4_to_i32(get_nibble(bytes, index));
    case EG_U4: return get_nibble(bytes, index);
    case EG_I32: return ((const int32_t *)array)[index];
    case EG_I64: return (double)((const int64_t *)array)[index];
    case EG_F64: return ((const double *)array)[index];
    case EG_BOOL: return bytes[index] != 0;
    case EG_I16: return ((const int16_t *)array)[index];
    case EG_U16: return ((const uint16_t *)array)[index];
    case EG_U32: return ((const uint32_t *)array)[index];
    case EG_U64: return (double)((const uint64_t *)array)[index];
    case EG_E2M1: return eg_e2m1_values[get_nibble(bytes, index)];
    case EG_NF4: return eg_nf4_values[get_nibble(bytes, index)];
    case EG_E8M0: return eg_e8m0_to_f32(bytes[index]);
    case EG_NO_TYPE: break;
  }
  return NAN;
}

void eg_element_set(eg_type type, void *array, int64_t index, double value) {
  uint8_t *bytes = array;
  switch (type) {
    case EG_F32: ((float *)array)[index] = (float)value; break;
    case EG_F16: ((uint16_t *)array)[index] = eg_f32_to_f16(round_to_odd(value)); break;
    case EG_BF16: ((uint16_t *)array)[index] = eg_f32_to_bf16(round_to_odd(value)); break;
    case EG_E4M3: bytes[index] = eg_f32_to_e4m3(round_to_odd(value)); break;
    case EG_E5M2: bytes[index] = eg_f32_to_e5m2(round_to_odd(value)); break;
    case EG_I8: ((int8_t *)array)[index] = (int8_t)to_integer(value, INT8_MIN, INT8_MAX); break;
    case EG_U8: bytes[index] = (uint8_t)to_integer(value, 0, UINT8_MAX); break;
    case EG_I4: set_nibble(bytes, index, to_integer(value, -8, 7)); break;
    case EG_U4: set_nibble(bytes, index, to_integer(value, 0, 15)); break;
    case EG_I32: ((int32_t *)array)[index] = to_integer(value, INT32_MIN, INT32_MAX); break;
    case EG_I64: ((int64_t *)array)[index] = eg_f64_to_i64(value); break;
    case EG_F64: ((double *)array)[index] = value; break;
    case EG_BOOL: bytes[index] = value != 0; break;
    case EG_I16: ((int16_t *)array)[index] = (int16_t)to_integer(value, INT16_MIN, INT16_MAX); break;
    case EG_U16: ((uint16_t *)array)[index] = (uint16_t)to_integer(value, 0, UINT16_MAX); break;
    case EG_U32: ((uint32_t *)array)[index] = eg_u64_to_u32(eg_f64_to_u64(value)); break;
    case EG_U64: ((uint64_t *)array)[index] = eg_f64_to_u64(value); break;
    case EG_E2M1: set_nibble(bytes, index, to_e2m1(value)); break;
    case EG_NF4: set_nibble(bytes, index, to_nf4(value)); break;
    case EG_E8M0: bytes[index] = to_e8m0(value); break;
    case EG_NO_TYPE: break;
  }
}

// The same for an integer on its way to a double, which keeps 53 of its bits.
static double whole_to_odd(uint64_t magnitude) {
  enum { DROPPED = (1 << 11) - 1 };
  if (magnitude >> 53 == 0 || (magnitude & DROPPED) == 0) return (double)magnitude;
  return (double)((magnitude & ~(uint64_t)DROPPED) | (DROPPED + 1));
}

void eg_element_convert(eg_type to_type, void *to, eg_type from_type, const void *from, int64_t index) {
  if (from_type != EG_I64 && from_type != EG_U64) {
    eg_element_set(to_type, to, index, eg_element_get(from_type, from, index));
    return;
  }
  const uint64_t bits = ((const uint64_t *)from)[index];
  const bool negative = from_type == EG_I64 && (int64_t)bits < 0;
  if (to_type == EG_I64) {
    ((uint64_t *)to)[index] = negative || bits <= INT64_MAX ? bits : INT64_MAX;
  } else if (to_type == EG_U64) {
    ((uint64_t *)to)[index] = negative ? 0 : bits;
  } else if (to_type == EG_F64) {
    ((double *)to)[index] = eg_element_get(from_type, from, index);
  } else {
    eg_element_set(to_type, to, index, negative ? -whole_to_odd(-bits) : whole_to_odd(bits));
  }
}

double eg_round_to_type(eg_type type, double value) {
  union {
    double f64;
    float f32;
    int64_t i64;
    int32_t i32;
    uint16_t half;
  } element = {0};
  eg_element_set(type, &element, 0, value);
  return eg_element_get(type, &element, 0);
}
