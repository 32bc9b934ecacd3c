// Converts lines of elements. The including file defines load_f16 and narrow_f16, for one vector each.

#define CONVERT(to_type, from_type, expression)       \
  for (int i = 0; i < count; i++) {                   \
    const from_type x = ((const from_type *)from)[i]; \
    ((to_type *)to)[i] = (to_type)(expression);       \
  }                                                   \
  break

EG_INLINE void put_integer(eg_cpu_form form, void *to, int index, int32_t value) {
  typedef int16_t aliasing_i16 __attribute__((may_alias));
  switch (form) {
    case EG_AS_F32: ((float *)to)[index] = (float)value; break;
    case EG_AS_I32: ((int32_t *)to)[index] = value; break;
    case EG_AS_I16: ((aliasing_i16 *)to)[index] = (int16_t)value; break;
    case EG_AS_BYTE: ((uint8_t *)to)[index] = (uint8_t)value; break;
    case EG_AS_FLIPPED_BYTE: ((uint8_t *)to)[index] = (uint8_t)(value ^ 0x80); break;
  }
}

// With `sign` the weight of the top bit of a signed type, or else 0, (code ^ sign) - sign is a code's value.
EG_INLINE void widen_small_integers(eg_type type, eg_cpu_form form, const uint8_t *restrict from, void *restrict to,
                                    int count) {
  if (type == EG_I8 || type == EG_U8) {
    int32_t sign = type == EG_I8 ? 128 : 0;
    for (int i = 0; i < count; i++) put_integer(form, to, i, (from[i] ^ sign) - sign);
    return;
  }
  int32_t sign = type == EG_I4 ? 8 : 0;
  for (int i = 0; i < count / 2; i++) {
    put_integer(form, to, 2 * i, ((from[i] & 15) ^ sign) - sign);
    put_integer(form, to, 2 * i + 1, ((from[i] >> 4) ^ sign) - sign);
  }
  if (count % 2) put_integer(form, to, count - 1, ((from[count / 2] & 15) ^ sign) - sign);
}

static void widen_to_form(eg_type type, eg_cpu_form form, const void *restrict from, void *restrict to, int count) {
  switch (form) {
    case EG_AS_F32: widen_small_integers(type, EG_AS_F32, from, to, count); break;
    case EG_AS_I32: widen_small_integers(type, EG_AS_I32, from, to, count); break;
    case EG_AS_I16: widen_small_integers(type, EG_AS_I16, from, to, count); break;
    case EG_AS_BYTE: widen_small_integers(type, EG_AS_BYTE, from, to, count); break;
    case EG_AS_FLIPPED_BYTE: widen_small_integers(type, EG_AS_FLIPPED_BYTE, from, to, count); break;
  }
}

// At these lengths memcpy turns to string instructions, which are several times slower for some alignments.
// Inlined among restrict pointers, this loop would become memcpy again.
__attribute__((noinline)) static void copy_words(const eg_word *from, eg_word *to, int count) {
  int i = 0;
  for (; i + LANES <= count; i += LANES) store(to + i, load(from + i));
  if (i < count) memcpy(to + i, from + i, (size_t)(count - i) * sizeof *to);
}

static void widen_f16_line(const uint16_t *restrict from, float *restrict to, int count) {
  int i = 0;
  for (; i + LANES <= count; i += LANES) *(unaligned_floats *)(to + i) = load_f16(from + i);
  for (; i < count; i++) to[i] = eg_f16_to_f32(from[i]);
}

// The tail goes through the same instruction, so that even a NaN's bits do not depend on its position.
static void narrow_f16_line(const float *restrict from, uint16_t *restrict to, int count) {
  int i = 0;
  for (; i + LANES <= count; i += LANES) narrow_f16(from + i, to + i);
  if (i == count) return;
  float tail[LANES] = {0};
  uint16_t codes[LANES];
  memcpy(tail, from + i, (size_t)(count - i) * sizeof *from);
  narrow_f16(tail, codes);
  memcpy(to + i, codes, (size_t)(count - i) * sizeof *to);
}

static void look_up_line(const float *values, const uint8_t *restrict from, float *restrict to, int count) {
  for (int i = 0; i < count; i++) to[i] = values[from[i / 2] >> i % 2 * 4 & 15];
}

static void widen(eg_type type, eg_cpu_form form, const void *restrict from, void *restrict to, int count) {
  switch (type) {
    case EG_F32:
    case EG_I32: copy_words(from, to, count); break;
    case EG_F16: widen_f16_line(from, to, count); break;
    case EG_BF16: CONVERT(float, uint16_t, eg_bf16_to_f32(x));
    case EG_E4M3: CONVERT(float, uint8_t, eg_e4m3_to_f32(x));
    case EG_E5M2: CONVERT(float, uint8_t, eg_e5m2_to_f32(x));
    case EG_E8M0: CONVERT(float, uint8_t, eg_e8m0_to_f32(x));
    case EG_E2M1:
    case EG_NF4: look_up_line(values_of(type), from, to, count); break;
    case EG_F64: CONVERT(float, double, x);
    case EG_I64: CONVERT(int32_t, int64_t, eg_i64_to_i32(x));
    case EG_BOOL: CONVERT(int32_t, uint8_t, x != 0);
    case EG_I16: CONVERT(int32_t, int16_t, x);
    case EG_U16: CONVERT(int32_t, uint16_t, x);
    default: widen_to_form(type, form, from, to, count);
  }
}

static void narrow_floats(eg_type type, const void *restrict from, void *restrict to, int count) {
  switch (type) {
    case EG_F16: narrow_f16_line(from, to, count); break;
    case EG_BF16: CONVERT(uint16_t, float, eg_f32_to_bf16(x));
    case EG_E4M3: CONVERT(uint8_t, float, eg_f32_to_e4m3(x));
    case EG_E5M2: CONVERT(uint8_t, float, eg_f32_to_e5m2(x));
    case EG_F64: CONVERT(double, float, x);
    case EG_I8: CONVERT(int8_t, float, eg_saturate(eg_f32_to_i32(x), INT8_MIN, INT8_MAX));
    case EG_U8: CONVERT(uint8_t, float, eg_saturate(eg_f32_to_i32(x), 0, UINT8_MAX));
    case EG_I16: CONVERT(int16_t, float, eg_saturate(eg_f32_to_i32(x), INT16_MIN, INT16_MAX));
    case EG_U16: CONVERT(uint16_t, float, eg_saturate(eg_f32_to_i32(x), 0, UINT16_MAX));
    case EG_I32: CONVERT(int32_t, float, eg_f32_to_i32(x));
    case EG_BOOL: CONVERT(uint8_t, float, x != 0.0f);
    default: copy_words(from, to, count);
  }
}

static void narrow_integers(eg_type type, const void *restrict from, void *restrict to, int count) {
  switch (type) {
    case EG_F32: CONVERT(float, int32_t, x);
    case EG_F16: CONVERT(uint16_t, int32_t, eg_f32_to_f16((float)x));
    case EG_BF16: CONVERT(uint16_t, int32_t, eg_f32_to_bf16((float)x));
    case EG_E4M3: CONVERT(uint8_t, int32_t, eg_f32_to_e4m3((float)x));
    case EG_E5M2: CONVERT(uint8_t, int32_t, eg_f32_to_e5m2((float)x));
    case EG_I8: CONVERT(int8_t, int32_t, eg_saturate(x, INT8_MIN, INT8_MAX));
    case EG_U8: CONVERT(uint8_t, int32_t, eg_saturate(x, 0, UINT8_MAX));
    case EG_I16: CONVERT(int16_t, int32_t, eg_saturate(x, INT16_MIN, INT16_MAX));
    case EG_U16: CONVERT(uint16_t, int32_t, eg_saturate(x, 0, UINT16_MAX));
    case EG_I64: CONVERT(int64_t, int32_t, x);
    case EG_BOOL: CONVERT(uint8_t, int32_t, x != 0);
    default: copy_words(from, to, count);
  }
}

static void narrow(eg_type type, bool integer, const void *from, void *to, int count) {
  (integer ? narrow_integers : narrow_floats)(type, from, to, count);
}
