// The inner loops in the compiler's generic vectors, which become SSE2, NEON or whatever else the build targets.
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define LANES 4
#define KERNEL_ROWS 6
#define KERNEL_VECTORS 2
#include "cpu/vector/basics.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "packed words hold their first element in the low bits");

#if defined(__FP_FAST_FMAF) || defined(__ARM_FEATURE_FMA)
EG_INLINE float multiply_add(float x, float y, float z) { return fmaf(x, y, z); }
EG_INLINE floats add_float_products(floats a, floats b, floats sums) {
  return (floats){fmaf(a[0], b[0], sums[0]), fmaf(a[1], b[1], sums[1]), fmaf(a[2], b[2], sums[2]),
                  fmaf(a[3], b[3], sums[3])};
}
#else
EG_INLINE float multiply_add(float x, float y, float z) { return x * y + z; }
EG_INLINE floats add_float_products(floats a, floats b, floats sums) { return a * b + sums; }
#endif

EG_INLINE words add_integer_products(eg_cpu_packing pairs, words a, words b, words sums) {
  (void)pairs;
#ifdef __SSE2__
  return sums + (words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
  integers low = ((integers)(a << 16) >> 16) * ((integers)(b << 16) >> 16);
  return sums + (words)(low + ((integers)a >> 16) * ((integers)b >> 16));
#endif
}

EG_INLINE words load_first(const eg_word *from, int count) {
  return (words){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0};
}

EG_INLINE words load_u16(const uint16_t *from) { return (words){from[0], from[1], from[2], from[3]}; }

// The steps of eg_f16_to_f32, which compilers do not vectorise for so few elements.
EG_INLINE floats half_as_f16(words pairs, int half) {
  words code = pairs >> 16 * half, magnitude = code & 0x7fff, shifted = magnitude << 13;
  words subnormal = (words)(__builtin_convertvector((integers)magnitude, floats) * 0x1p-24f);
  words finite = choose((integers)magnitude < 0x400, subnormal, shifted + ((127 - 15) << 23));
  return (floats)((code & 0x8000) << 16 | choose((integers)magnitude < 0x7c00, finite, shifted | EG_F32_INFINITY));
}

EG_INLINE floats load_f16(const uint16_t *from) { return half_as_f16(load_u16(from), 0); }

EG_INLINE void narrow_f16(const float *restrict from, uint16_t *restrict to) {
  for (int i = 0; i < LANES; i++) to[i] = eg_f32_to_f16(from[i]);
}

EG_INLINE void transpose_square(words *square) {
  words v0 = square[0], v1 = square[1], v2 = square[2], v3 = square[3];
  EG_UNROLL
  for (int i = 0; i < LANES; i++) square[i] = (words){v0[i], v1[i], v2[i], v3[i]};
}

EG_INLINE void load_transposed(const uint8_t *const *lines, int64_t byte, words *four) {
  EG_UNROLL
  for (int i = 0; i < LANES; i++) four[i] = load((const eg_word *)(lines[i] + byte));
  transpose_square(four);
}

EG_INLINE integers load_bytes(bool is_signed, const uint8_t *from) {
  typedef uint8_t bytes __attribute__((vector_size(4)));
  const integers codes = __builtin_convertvector((bytes){from[0], from[1], from[2], from[3]}, integers);
  return is_signed ? (codes ^ 128) - 128 : codes;
}

EG_INLINE void load_run_of_bytes(const uint8_t *from, run_of_halves *to) {
  typedef int8_t bytes __attribute__((vector_size(EG_CPU_SHORTEST_RUN), may_alias, aligned(1)));
  *to = __builtin_convertvector(*(const bytes *)from, run_of_halves);
}

EG_INLINE floats look_up(eg_type type, words codes) {
  const float *values = values_of(type);
  codes &= EG_NIBBLE_CODES - 1;
  return (floats){values[codes[0]], values[codes[1]], values[codes[2]], values[codes[3]]};
}

// Not every processor shifts each lane by its own count, so integers are converted where they are, and then divided.
EG_INLINE floats decode_nibbles(eg_type type, const uint8_t *from, floats zero, floats scale) {
  if (is_looked_up(type)) return look_up(type, (words){from[0], from[0] >> 4, from[1], from[1] >> 4}) * scale;
  const integers mask = {0xf, 0xf0, 0xf00, 0xf000}, sign = is_signed_code(type) ? mask & 0x8888 : (integers){0};
  const integers codes = (((integers)broadcast(from[0] | (uint32_t)from[1] << 8) & mask) ^ sign) - sign;
  return (__builtin_convertvector(codes, floats) * (floats){1, 0x1p-4f, 0x1p-8f, 0x1p-12f} - zero) * scale;
}

#include "cpu/vector/loops.h"

const eg_cpu_isa eg_cpu_portable = {.name = "portable", COMMON_MEMBERS};
