// The inner loops for AVX-512. The two microkernels on quads need VNNI as well.
#include "cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "cpu/vector/compiler.h"

EG_BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c")

#define LANES 16
#define KERNEL_ROWS 12
#define KERNEL_VECTORS 2
#include "cpu/vector/basics.h"

EG_INLINE float multiply_add(float x, float y, float z) { return fmaf(x, y, z); }

EG_INLINE floats add_float_products(floats a, floats b, floats sums) { return _mm512_fmadd_ps(a, b, sums); }

// Written as assembly so that the compiler is not free to use VNNI anywhere else.
EG_INLINE words add_byte_products(words unsigned_bytes, words signed_bytes, words sums) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sums;
}

EG_INLINE words add_integer_products(eg_cpu_packing packing, words a, words b, words sums) {
  if (packing == EG_PACK_PAIRS) return sums + (words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
  return packing == EG_PACK_UNSIGNED_QUADS ? add_byte_products(a, b, sums) : add_byte_products(b, a, sums);
}

EG_INLINE words load_first(const eg_word *from, int count) {
  return (words)_mm512_maskz_loadu_epi32((__mmask16)((1u << count) - 1), from);
}

EG_INLINE floats load_f16(const uint16_t *from) { return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from)); }
EG_INLINE words load_u16(const uint16_t *from) {
  return (words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from));
}

EG_INLINE void narrow_f16(const float *from, uint16_t *to) {
  _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(_mm512_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}

// Zipping the first half of the vectors with the second rotates the eight bits of a word's position by one.
EG_INLINE void transpose_square(words *square) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(LANES / 2));
  EG_UNROLL
  for (int round = 0; round < 4; round++) {
    words zipped[LANES];
    EG_UNROLL
    for (int i = 0; i < LANES; i++)
      zipped[i] =
          (words)_mm512_permutex2var_epi32((__m512i)square[i / 2], i % 2 ? high : low, (__m512i)square[i / 2 + 8]);
    EG_UNROLL
    for (int i = 0; i < LANES; i++) square[i] = zipped[i];
  }
}

// Each quarter of a vector is loaded from a line of its own, so the transposing stays within the quarters.
EG_INLINE void load_transposed(const uint8_t *const *lines, int64_t byte, words *four) {
  __m512 v[4];
  EG_UNROLL
  for (int i = 0; i < 4; i++) {
    v[i] = _mm512_castps128_ps512(_mm_loadu_ps((const void *)(lines[i] + byte)));
    v[i] = _mm512_insertf32x4(v[i], _mm_loadu_ps((const void *)(lines[i + 4] + byte)), 1);
    v[i] = _mm512_insertf32x4(v[i], _mm_loadu_ps((const void *)(lines[i + 8] + byte)), 2);
    v[i] = _mm512_insertf32x4(v[i], _mm_loadu_ps((const void *)(lines[i + 12] + byte)), 3);
  }
  const __m512 low01 = _mm512_shuffle_ps(v[0], v[1], 0x44), high01 = _mm512_shuffle_ps(v[0], v[1], 0xee);
  const __m512 low23 = _mm512_shuffle_ps(v[2], v[3], 0x44), high23 = _mm512_shuffle_ps(v[2], v[3], 0xee);
  four[0] = (words)_mm512_shuffle_ps(low01, low23, 0x88);
  four[1] = (words)_mm512_shuffle_ps(low01, low23, 0xdd);
  four[2] = (words)_mm512_shuffle_ps(high01, high23, 0x88);
  four[3] = (words)_mm512_shuffle_ps(high01, high23, 0xdd);
}

EG_INLINE floats half_as_f16(words pairs, int half) {
  return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)(pairs >> 16 * half)));
}

EG_INLINE integers load_bytes(bool is_signed, const uint8_t *from) {
  const __m128i bytes = _mm_loadu_si128((const void *)from);
  return (integers)(is_signed ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
}

EG_INLINE void load_run_of_bytes(const uint8_t *from, run_of_halves *to) {
  *to = (run_of_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

EG_INLINE floats look_up(eg_type type, words codes) {
  return _mm512_permutexvar_ps((__m512i)codes, _mm512_loadu_ps(values_of(type)));
}

// A vector holds the values of all sixteen codes. It is made once for each scale, outside the caller's loop.
EG_INLINE floats decode_nibbles(eg_type type, const uint8_t *from, floats zero, floats scale) {
  const integers lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const floats values = (_mm512_loadu_ps(values_of(type)) - zero) * scale;
  const eg_word *pair = (const eg_word *)from;
  const words word = (words)_mm512_mask_set1_epi32((__m512i)broadcast(pair[0]), 0xff00, (int)pair[1]);
  return _mm512_permutexvar_ps((__m512i)(word >> (words)((lane & 7) * 4)), values);
}

#include "cpu/vector/loops.h"

static void multiply_unsigned_quads(const eg_cpu_microtile *tile) { multiply(tile, EG_PACK_UNSIGNED_QUADS, 1); }
static void multiply_signed_quads(const eg_cpu_microtile *tile) { multiply(tile, EG_PACK_SIGNED_QUADS, 1); }

EG_END_TARGET

const eg_cpu_isa eg_cpu_avx512 = {
    .name = "avx512",
    COMMON_MEMBERS,
    .multiply[EG_PACK_UNSIGNED_QUADS] = multiply_unsigned_quads,
    .multiply[EG_PACK_SIGNED_QUADS] = multiply_signed_quads,
};
#endif
