// How products are summed. Tensor cores truncate their running sum, to as few as 14 bits for FP8. With PROMOTED each
// instruction therefore starts from zero, and ordinary additions collect the results.
//
// COMPENSATED gives f32 accuracy from three tf32 products. The two small ones have sums of their own, where truncation
// does no harm, and which are dropped if the large one is not finite: an infinity's remainder is NaN.
#pragma once
#include "mma/transform.cuh"

struct sums {
  accumulators total, correction;
};

#if CONFIG_SCALED && !CONFIG_DEQUANTIZED

// Scales each instruction's result. A zero point comes off as its product with the sum of x's row.
INLINE void multiply(sums &s, const fragments &f, const scales &factors, int slice) {
  constexpr bool HAS_ZERO = zero_point::TYPE != 0;
  const int run = slice * 32 / SCALE_K, lane = (int)threadIdx.x % 32;
  const auto cols = entries_from<EIGHTS * 8>(factors, factors.y, run, 0, lane);
  const auto zeros = entries_from<EIGHTS * 8>(factors, factors.zero, run, 0, lane);
  terms t;
  transform(f, t);
#pragma unroll
  for (int atom = 0; atom < ACC_ATOMS; atom++) {
    const row_scales rows = scales_of_atom(factors, run, atom, lane);
    const u32 ones[2] = {0x01010101, 0x01010101};
    partial_t row_sums[4] = {};
    if constexpr (HAS_ZERO) mma<X_TYPE, U8>(row_sums, t.x[0][atom], ones);
#pragma unroll
    for (int n = 0; n < EIGHTS; n++) {
      partial_t product[4] = {};
#pragma unroll
      for (int term = 0; term <= WIDENED; term++)
        mma<MULTIPLIED<X_TYPE>, MULTIPLIED<Y_TYPE>>(product, t.x[term][atom], t.y[term][n]);
#pragma unroll
      for (int i = 4 * n; i < 4 * n + 4; i++) {
        const float sum = (float)product[i % 4];
        add_scaled(s.total[atom][i], HAS_ZERO ? fmaf(-entry_for(zeros, i), (float)row_sums[i % 4], sum) : sum, rows,
                   cols, i);
      }
    }
  }
}

#else

template <bool FROM_ZERO>
INLINE void add_products(accumulators &to, const terms &t, int x_term, int y_term) {
#pragma unroll
  for (int i = 0; i < EIGHTS * ACC_ATOMS; i++) {
    // Back and forth, so that each instruction shares an operand with the one before.
    const int n = i / ACC_ATOMS, atom = n % 2 ? ACC_ATOMS - 1 - i % ACC_ATOMS : i % ACC_ATOMS;
    accum_t *sum = to[atom] + 4 * n, product[4] = {};
    mma<MULTIPLIED<X_TYPE>, MULTIPLIED<Y_TYPE>>(FROM_ZERO ? product : sum, t.x[x_term][atom], t.y[y_term][n]);
    if constexpr (FROM_ZERO) {
#pragma unroll
      for (int e = 0; e < 4; e++) sum[e] += product[e];
    }
  }
}

INLINE void multiply(sums &s, const fragments &f, const scales &, int) {
  terms t;
  transform(f, t);
  add_products<PROMOTED>(s.total, t, 0, 0);
  if constexpr (WIDENED) add_products<PROMOTED>(s.total, t, 1, 1);
  if constexpr (COMPENSATED) {
    add_products<false>(s.correction, t, 1, 0);
    add_products<false>(s.correction, t, 0, 1);
  }
}

#endif

// Leaves the result in s.total.
INLINE void finish_sums(sums &s) {
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i++) {
    accum_t &total = s.total[i / ACC_REGISTERS][i % ACC_REGISTERS];
    total = rescale(total);
    if (COMPENSATED && (as_bits(total) & INFINITY_BITS) != INFINITY_BITS)
      total += rescale(s.correction[i / ACC_REGISTERS][i % ACC_REGISTERS]);
  }
}
