// Turns fragments into what the tensor cores multiply. Some types become two terms:
//   COMPENSATED  an f32 becomes its nearest tf32 and the remainder
//   WIDENED      FP8 becomes f16, the even elements and the odd ones, where there are no FP8 tensor cores
// Any order of K will do as long as x and y share it, which spares most of the shuffling of bytes.
#pragma once
#include "mma/fragments.cuh"
#include "ptx/mma.cuh"

constexpr int Y_WORD_TYPE = DEQUANTIZED ? X_TYPE : LOOKED_UP ? E4M3 : Y_TYPE;  // of what y_word gives

template <int TYPE>
constexpr int MULTIPLIED = WIDENED                      ? F16
                           : DEQUANTIZED                ? X_TYPE
                           : LOOKED_UP &&TYPE == Y_TYPE ? E4M3
                           : TYPE == I4                 ? I8
                           : TYPE == U4                 ? U8
                                                        : TYPE;

struct terms {
  u32 x[2][ACC_ATOMS][4];
  u32 y[2][EIGHTS][2];
};

// Adds half of tf32's last place, after which the tensor cores cut. Unlike cvt, this keeps the largest numbers finite,
// and every NaN a NaN.
INLINE u32 round_to_tf32(u32 word) {
  constexpr u32 SIGN_AND_EXPONENT = 0xff800000;
  return as_bits(fma_toward_zero(as_float(word & SIGN_AND_EXPONENT), 0x1p-11f, as_float(word)));
}

template <int TYPE>
INLINE void transform_word(u32 word, u32 &first, u32 &second) {
  if constexpr (WIDENED) {
    first = widen_odd_bytes<TYPE>(word << 8), second = widen_odd_bytes<TYPE>(word);
  } else if constexpr (COMPENSATED) {
    // Rounds only roughly, which saves an instruction. The remainder makes up for it.
    const float value = as_float(word);
    first = as_bits(fma_toward_zero(value, 0x1.6ap-12f, value)) & 0xffffe000;
    second = as_bits(value - as_float(first));
  } else {
    first = TYPE == F32 ? round_to_tf32(word) : word;
  }
}

// The low nibbles of four bytes, as four 8-bit numbers.
INLINE u32 widen_nibbles(u32 word) {
  const u32 nibbles = word & 0x0f0f0f0f;
  return Y_TYPE == U4 ? nibbles : ((nibbles ^ 0x08080808) + 0x78787878) ^ 0x80808080;
}

// With HIGH_NIBBLE a signed nibble stays in the top of its byte, which is cheaper than extending its sign.
INLINE void unpack_four_bits(const fragments &f, terms &t) {
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * 2; i++) {
    const u32 *row = f.x[i / 2] + i % 2;
    t.x[0][i / 2][i % 2] = pick_bytes(row[0], row[2], 0x6420);
    t.x[0][i / 2][i % 2 + 2] = pick_bytes(row[0], row[2], 0x7531);
  }
#pragma unroll
  for (int n = 0; n < EIGHTS; n++) {
    t.y[0][n][0] = HIGH_NIBBLE ? f.y[n] << 4 & 0xf0f0f0f0 : widen_nibbles(f.y[n]);
    t.y[0][n][1] = HIGH_NIBBLE ? f.y[n] & 0xf0f0f0f0 : widen_nibbles(f.y[n] >> 4);
  }
}

INLINE u32 y_word(const fragments &f, int i) {
#if CONFIG_LOOKED_UP && !CONFIG_DEQUANTIZED
  return look_up<0>(f.y[i / 2], i % 2);
#else
  return f.y[i];
#endif
}

INLINE void transform(const fragments &f, terms &t) {
  if constexpr (FOUR_BITS && !LOOKED_UP) {
    unpack_four_bits(f, t);
  } else {
#pragma unroll
    for (int i = 0; i < ACC_ATOMS * 4; i++)
      transform_word<X_TYPE>(f.x[i / 4][i % 4], t.x[0][i / 4][i % 4], t.x[1][i / 4][i % 4]);
#pragma unroll
    for (int i = 0; i < EIGHTS * 2; i++)
      transform_word<Y_WORD_TYPE>(y_word(f, i), t.y[0][i / 2][i % 2], t.y[1][i / 2][i % 2]);
  }
}

// Undoes the factors that the transforms leave in a sum.
INLINE float rescale(float sum) {
#if CONFIG_DEQUANTIZED
  sum *= SUM_GAIN;
#endif
  return WIDENED ? sum * ((X_TYPE == E4M3 ? 256.0f : 1.0f) * (Y_WORD_TYPE == E4M3 ? 256.0f : 1.0f)) : sum;
}
INLINE int rescale(int sum) { return HIGH_NIBBLE ? sum >> 4 : sum; }
