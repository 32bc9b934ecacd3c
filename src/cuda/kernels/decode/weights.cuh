// What the decoders of dequantize.cuh share.
#pragma once
#include "decode/scales.cuh"
#include "ptx/halves.cuh"

#if CONFIG_DEQUANTIZED

constexpr bool NIBBLES = IS_NIBBLE<B_TYPE>;
constexpr int EIGHT_WEIGHTS = NIBBLES ? 1 : 2;  // in words
constexpr int WORD_WEIGHTS = 8 / EIGHT_WEIGHTS;
constexpr int CHUNK_K = 4 * WORD_WEIGHTS;  // of 16 bytes of weights

// With late scales one sum has a whole chunk. If each half of that is a run, the weights are scaled after all.
static_assert(HAS_HALF_RUNS == (LATE_SCALES && SCALE_K < CHUNK_K), "the host counts as this file does");
constexpr bool SCALES_WEIGHTS = SCALED && (!LATE_SCALES || HAS_HALF_RUNS);

// Against bf16 with late scales a pair is below 2^-RUN_BITS, so that no a makes the sum of a run overflow.
constexpr int RUN_BITS = SCALE_K <= 128 ? 7 : 9;
static_assert(SCALE_K <= 1 << RUN_BITS, "a run's sum may overflow");

#if !CONFIG_DECODES_TO_F32
INLINE u32 halves_of(float low, float high) { return pack_pair<A_TYPE>(as_bits(low), as_bits(high)); }
#endif

#endif
