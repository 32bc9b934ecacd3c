// The inner loops for AVX2 with FMA and F16C.
#include "cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>

#include "cpu/vector/compiler.h"

EG_BEGIN_TARGET("avx2,fma,f16c")

#define LANES 8
#define KERNEL_ROWS 6
#define KERNEL_VECTORS 2
#include "cpu/vector/basics.h"

EG_INLINE float multiply_add(float x, float y, float z) { return fmaf(x, y, z); }

EG_INLINE floats add_float_products(floats a, floats b, floats sums) { return _mm256_fmadd_ps(a, b, sums); }

EG_INLINE words add_integer_products(eg_cpu_packing pairs, words a, words b, words sums) {
  (void)pairs;
  return sums + (words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

EG_INLINE words load_first(const eg_word *from, int count) {
  return (words)_mm256_maskload_epi32((const void *)from, (__m256i)((integers){0, 1, 2, 3, 4, 5, 6, 7} < count));
}

EG_INLINE floats load_f16(const uint16_t *from) { return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from)); }
EG_INLINE words load_u16(const uint16_t *from) {
  return (words)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
}

EG_INLINE void narrow_f16(const float *from, uint16_t *to) {
  _mm_storeu_si128((void *)to, _mm256_cvtps_ph(_mm256_loadu_ps(from), _MM_FROUND_TO_NEAREST_INT));
}

// Two rounds of zipping transpose each 4 x 4 quarter, and then the two quarters off the diagonal change places.
EG_INLINE void transpose_square(words *square) {
  EG_UNROLL
  for (int step = 0; step < 4; step++) {
    words *four = square + (step % 2 ? 4 : 0);
    __m256i v0 = (__m256i)four[0], v1 = (__m256i)four[1], v2 = (__m256i)four[2], v3 = (__m256i)four[3];
    four[0] = (words)_mm256_unpacklo_epi32(v0, v2);
    four[1] = (words)_mm256_unpackhi_epi32(v0, v2);
    four[2] = (words)_mm256_unpacklo_epi32(v1, v3);
    four[3] = (words)_mm256_unpackhi_epi32(v1, v3);
  }
  EG_UNROLL
  for (int i = 0; i < 4; i++) {
    __m256i upper = (__m256i)square[i], lower = (__m256i)square[i + 4];
    square[i] = (words)_mm256_permute2x128_si256(upper, lower, 0x20);
    square[i + 4] = (words)_mm256_permute2x128_si256(upper, lower, 0x31);
  }
}

// Each half of a vector is loaded from a line of its own, so the transposing stays within the halves.
EG_INLINE void load_transposed(const uint8_t *const *lines, int64_t byte, words *four) {
  __m256 v[4];
  EG_UNROLL
  for (int i = 0; i < 4; i++)
    v[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps((const void *)(lines[i] + byte))),
                                _mm_loadu_ps((const void *)(lines[i + 4] + byte)), 1);
  const __m256 low01 = _mm256_shuffle_ps(v[0], v[1], 0x44), high01 = _mm256_shuffle_ps(v[0], v[1], 0xee);
  const __m256 low23 = _mm256_shuffle_ps(v[2], v[3], 0x44), high23 = _mm256_shuffle_ps(v[2], v[3], 0xee);
  four[0] = (words)_mm256_shuffle_ps(low01, low23, 0x88);
  four[1] = (words)_mm256_shuffle_ps(low01, low23, 0xdd);
  four[2] = (words)_mm256_shuffle_ps(high01, high23, 0x88);
  four[3] = (words)_mm256_shuffle_ps(high01, high23, 0xdd);
}

EG_INLINE floats half_as_f16(words pairs, int half) {
  const __m128i order = _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15);
  const __m256i sorted =
      _mm256_permute4x64_epi64(_mm256_shuffle_epi8((__m256i)pairs, _mm256_broadcastsi128_si256(order)), 0xd8);
  return _mm256_cvtph_ps(half ? _mm256_extracti128_si256(sorted, 1) : _mm256_castsi256_si128(sorted));
}

EG_INLINE integers load_bytes(bool is_signed, const uint8_t *from) {
  const __m128i bytes = _mm_loadl_epi64((const void *)from);
  return (integers)(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
}

EG_INLINE void load_run_of_bytes(const uint8_t *from, run_of_halves *to) {
  *to = (run_of_halves)_mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)from));
}

// A permutation reaches eight values. e2m1 needs no more, since its top bit is a sign: the whole code is laid over the
// value's top bits, where the table has the other three already to cancel them.
EG_INLINE floats look_up(eg_type type, words codes) {
  const words low = load((const eg_word *)values_of(type)), high = load((const eg_word *)values_of(type) + LANES);
  if (type == EG_E2M1) {
    const words marked = low ^ (words) { 0, 1, 2, 3, 4, 5, 6, 7 } << 28;
    return (floats)((words)_mm256_permutevar8x32_ps((floats)marked, (__m256i)codes) ^ codes << 28);
  }
  return _mm256_blendv_ps(_mm256_permutevar8x32_ps((floats)low, (__m256i)codes),
                          _mm256_permutevar8x32_ps((floats)high, (__m256i)codes), (floats)(codes << 28));
}

EG_INLINE floats decode_nibbles(eg_type type, const uint8_t *from, floats zero, floats scale) {
  const words word = broadcast(*(const eg_word *)from), below = {0, 4, 8, 12, 16, 20, 24, 28};
  if (is_looked_up(type)) return look_up(type, word >> below) * scale;
  const integers codes = is_signed_code(type) ? (integers)(word << (28 - below)) >> 28 : (integers)(word >> below & 15);
  return (__builtin_convertvector(codes, floats) - zero) * scale;
}

#include "cpu/vector/loops.h"

EG_END_TARGET

const eg_cpu_isa eg_cpu_avx2 = {.name = "avx2", COMMON_MEMBERS};
#endif
