// With an 8-bit a, the product of two scales, or of a zero point and a row's sum, can overflow though the result does
// not. The main loop has no time to prevent that, and only notes its largest entry. After a huge one, the sums that are
// not finite are taken again in f64, straight from global memory. The prelude describes the operands for that as
// x_codes and y_codes.
#pragma once
#include "decode/codebook.cuh"
#include "decode/scales.cuh"
#include "indexing.cuh"

#if CONFIG_MENDS_OVERFLOWS

template <class T>
INLINE double table_entry(const params &p, coord batch, int part, coord line, coord k) {
  if constexpr (T::TYPE == 0)
    return T::ABSENT;
  else
    return value_of_entry<T::TYPE>(load_entry<T::TYPE>(T::line(p, batch, part, line) + T::depth(p, k)));
}

template <class Codes, class Scale>
INLINE double scaled_element(const params &p, coord batch, int part, coord line, coord k) {
  i64 offset = Codes::offset(p, batch, part, line, k);
  if constexpr (Codes::INDEXED) {
    const i64 entry = read_entry<Codes>(p, line);
    if (entry < 0 || entry >= Codes::limit(p)) return 0;
    offset += Codes::indexed(p, (coord)entry);
  }
  double code;
  if constexpr (IS_NIBBLE<Codes::TYPE>) {
    const int nibble = Codes::start(p, part)[offset >> 1] >> (offset & 1) * 4 & 15;
#if CONFIG_LOOKED_UP
    code = value_of_entry<E4M3>(look_up<0>(nibble, 0));
#else
    code = Codes::TYPE == I4 ? (nibble ^ 8) - 8 : nibble;
#endif
  } else {
    code = value_of_entry<Codes::TYPE>(load_entry<Codes::TYPE>(Codes::start(p, part) + offset));
  }
  if (Scale::ALONG_ROWS == zero_point::ALONG_ROWS) code -= table_entry<zero_point>(p, batch, part, line, k);
  return code * table_entry<Scale>(p, batch, part, line, k);
}

// Accumulator i's sum over a range of K.
INLINE float exact_sum(const params &p, const place &at, coord batch, int i, coord first_k, coord end_k) {
  const int atom = i / ACC_REGISTERS, r = i % ACC_REGISTERS, cell = col_in_piece(at, r);
  const coord row = atom_row(at, atom % ATOMS) + row_in_atom(at, r), col = at.col + cell % WARP_COLS;
  if (!inside(p, at, row, col)) return 0;
  double sum = 0;
#pragma unroll 1
  for (coord k = GROUPED_K ? max(first_k, at.begin) : first_k; k < min(end_k, GROUPED_K ? at.end : p.k); k++) {
    sum += scaled_element<x_codes, x_scale>(p, batch, atom / ATOMS, row, k) *
           scaled_element<y_codes, y_scale>(p, batch, cell / WARP_COLS, col, k);
  }
  return (float)sum;
}

// The accumulators go round, so that a loop can reach them all while they stay in registers.
INLINE void mend_overflows(const params &p, const place &at, coord batch, coord first_k, coord end_k, const scales &s,
                           accumulators &acc) {
  constexpr int COUNT = ACC_ATOMS * ACC_REGISTERS;
  if (!rarely(any_lane(s.largest >= 0x1p64f))) return;
#pragma unroll 1
  for (int i = 0; i < COUNT; i++) {
    const bool is_finite = fabsf(acc[0][0]) < as_float(INFINITY_BITS);
    const float sum = is_finite ? acc[0][0] : exact_sum(p, at, batch, i, first_k, end_k);
#pragma unroll
    for (int j = 1; j < COUNT; j++)
      acc[(j - 1) / ACC_REGISTERS][(j - 1) % ACC_REGISTERS] = acc[j / ACC_REGISTERS][j % ACC_REGISTERS];
    acc[ACC_ATOMS - 1][ACC_REGISTERS - 1] = sum;
  }
  warp_sync();
}

#else

INLINE void mend_overflows(const params &, const place &, coord, coord, coord, const scales &, accumulators &) {}

#endif
