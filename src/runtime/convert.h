// Conversions of single elements. Rounding is to nearest even; the narrow floats and the integers saturate, while f16
// and bf16 overflow to infinity. The inline functions select instead of branching, so loops over them vectorise.
#ifndef EG_RUNTIME_CONVERT_H
#define EG_RUNTIME_CONVERT_H

#include <math.h>
#include <string.h>

#include "epigemm.h"

// Element `index` of an array of any type. The index counts elements, 4-bit ones too, and may be negative.
double eg_element_get(eg_type type, const void *array, int64_t index);

// Rounds once. NaN becomes 0 in a type that has none; a bool is true for anything but zero.
void eg_element_set(eg_type type, void *array, int64_t index, double value);

// Sets an element to that of another array, also where a double cannot hold it.
void eg_element_convert(eg_type to_type, void *to, eg_type from_type, const void *from, int64_t index);

// The value that eg_element_set would store.
double eg_round_to_type(eg_type type, double value);

enum { EG_F32_MAGNITUDE = 0x7fffffff, EG_F32_INFINITY = 0x7f800000, EG_F32_NAN = 0x7fc00000 };

static inline uint32_t eg_bits_of_f32(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline float eg_f32_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The f32 bits of a finite, unsigned code in a format with this many mantissa bits and this exponent bias.
static inline uint32_t eg_widen_magnitude(uint32_t code, int mantissa, int bias) {
  uint32_t normal = (code << (23 - mantissa)) + ((uint32_t)(127 - bias) << 23);
  float unit = eg_f32_of_bits((uint32_t)(128 - bias - mantissa) << 23);
  uint32_t subnormal = eg_bits_of_f32((float)(int32_t)code * unit);
  return code >> mantissa ? normal : subnormal;
}

// The reverse, giving `limit` for whatever would round to a greater code.
static inline uint32_t eg_narrow_magnitude(uint32_t bits, int mantissa, int bias, uint32_t limit) {
  int dropped = 23 - mantissa;
  uint32_t half = (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  uint32_t normal = (bits - ((uint32_t)(127 - bias) << 23) + half) >> dropped;
  // Next to this power of two, one unit in f32's last place is one subnormal step, so the addition does the rounding.
  uint32_t anchor = (uint32_t)(128 - bias + dropped) << 23;
  uint32_t subnormal = eg_bits_of_f32(eg_f32_of_bits(bits) + eg_f32_of_bits(anchor)) - anchor;
  uint32_t code = bits < (uint32_t)(128 - bias) << 23 ? subnormal : normal;
  return code < limit ? code : limit;
}

static inline float eg_f16_to_f32(uint32_t code) {
  uint32_t magnitude = code & 0x7fff, finite = eg_widen_magnitude(magnitude, 10, 15);
  return eg_f32_of_bits((code & 0x8000) << 16 | (magnitude >= 0x7c00 ? magnitude << 13 | EG_F32_INFINITY : finite));
}

static inline float eg_bf16_to_f32(uint32_t code) { return eg_f32_of_bits(code << 16); }

static inline float eg_e4m3_to_f32(uint32_t code) {
  uint32_t magnitude = code & 0x7f, finite = eg_widen_magnitude(magnitude, 3, 7);
  return eg_f32_of_bits((code & 0x80) << 24 | (magnitude == 0x7f ? EG_F32_NAN : finite));
}

static inline float eg_e5m2_to_f32(uint32_t code) { return eg_f16_to_f32(code << 8); }

// The least code is a subnormal f32.
static inline float eg_e8m0_to_f32(uint32_t code) {
  return eg_f32_of_bits(code == 0xff ? EG_F32_NAN : code == 0 ? 1U << 22 : code << 23);
}

// What the codes of the 4-bit floats stand for.
enum { EG_NIBBLE_CODES = 16 };
extern const float eg_e2m1_values[EG_NIBBLE_CODES], eg_nf4_values[EG_NIBBLE_CODES];

static inline uint16_t eg_f32_to_f16(float value) {
  uint32_t bits = eg_bits_of_f32(value), magnitude = bits & EG_F32_MAGNITUDE;
  uint32_t code = eg_narrow_magnitude(magnitude, 10, 15, 0x7c00);
  return (uint16_t)((bits >> 16 & 0x8000) | (magnitude > EG_F32_INFINITY ? 0x7e00 : code));
}

static inline uint16_t eg_f32_to_bf16(float value) {
  uint32_t bits = eg_bits_of_f32(value), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)(((bits & EG_F32_MAGNITUDE) > EG_F32_INFINITY ? bits | EG_F32_NAN : rounded) >> 16);
}

static inline uint8_t eg_f32_to_e4m3(float value) {
  uint32_t bits = eg_bits_of_f32(value), magnitude = bits & EG_F32_MAGNITUDE;
  uint32_t code = eg_narrow_magnitude(magnitude, 3, 7, 0x7e);
  return (uint8_t)((bits >> 24 & 0x80) | (magnitude > EG_F32_INFINITY ? 0x7f : code));
}

// Infinity stays infinite.
static inline uint8_t eg_f32_to_e5m2(float value) {
  uint32_t bits = eg_bits_of_f32(value), magnitude = bits & EG_F32_MAGNITUDE;
  uint32_t code = eg_narrow_magnitude(magnitude, 2, 15, 0x7b), special = magnitude > EG_F32_INFINITY ? 0x7e : 0x7c;
  return (uint8_t)((bits >> 24 & 0x80) | (magnitude >= EG_F32_INFINITY ? special : code));
}

static inline int32_t eg_f32_to_i32(float value) {
  float inside = fabsf(value) < 0x1p31f ? value : 0.0f;
  int32_t rounded = (int32_t)rintf(inside);
  rounded = value >= 0x1p31f ? INT32_MAX : rounded;
  return value <= -0x1p31f ? INT32_MIN : rounded;
}

static inline int64_t eg_f64_to_i64(double value) {
  if (fabs(value) < 0x1p63) return (int64_t)rint(value);
  return value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
}

static inline uint64_t eg_f64_to_u64(double value) {
  return value >= 0x1p64 ? UINT64_MAX : value > 0 ? (uint64_t)rint(value) : 0;
}

static inline uint32_t eg_u64_to_u32(uint64_t value) { return value < UINT32_MAX ? (uint32_t)value : UINT32_MAX; }

static inline int32_t eg_saturate(int32_t value, int32_t lowest, int32_t highest) {
  int32_t raised = value > lowest ? value : lowest;
  return raised < highest ? raised : highest;
}

static inline int32_t eg_i64_to_i32(int64_t value) {
  int64_t raised = value > INT32_MIN ? value : INT32_MIN;
  return (int32_t)(raised < INT32_MAX ? raised : INT32_MAX);
}

// The low four bits, in two's complement.
static inline int32_t eg_i4_to_i32(uint32_t code) { return (int32_t)((code & 15) ^ 8) - 8; }

#endif
