// Two things can overflow though the result does not, and the main loop has no time to prevent either:
// - With an 8-bit a, the product of two scales, or of a zero point and a row's sum. The loop notes its largest entry.
// - The largest f32, which TMA rounds to infinity on the way to tf32.
// The sums that are not finite are then taken again, straight from global memory. The prelude describes the
// operands of each segment for that, as codes<S>.
#pragma once
#include "decode/codebook.cuh"
#include "decode/scales.cuh"
#include "indexing.cuh"
#include "schedule/segments.cuh"

#if CONFIG_MENDS_OVERFLOWS

#if CONFIG_SCALED
typedef double retaken_t;
#else
typedef float retaken_t;  // the widest tiles have no registers for more
#endif

template <class T>
INLINE retaken_t table_entry(const params &p, coord batch, int part, coord line, coord k) {
  if constexpr (T::TYPE == 0)
    return T::ABSENT;
  else
    return value_of_entry<T::TYPE>(load_entry<T::TYPE>(T::line(p, batch, part, line) + T::depth(p, k)));
}

template <class Codes, class Scale>
INLINE retaken_t scaled_element(const params &p, coord batch, int part, coord line, coord k) {
  i64 offset = Codes::offset(p, batch, part, line, k);
  if constexpr (Codes::INDEXED) {
    const i64 entry = read_entry<Codes>(p, line);
    if (entry < 0 || entry >= Codes::limit(p)) return 0;
    offset += Codes::indexed(p, (coord)entry);
  }
  retaken_t code;
  if constexpr (IS_NIBBLE<Codes::TYPE>) {
    const int nibble = Codes::start(p, part)[offset >> 1] >> (offset & 1) * 4 & 15;
#if CONFIG_LOOKED_UP
    code = value_of_entry<E4M3>(look_up<0>(nibble, 0));
#else
    code = Codes::TYPE == I4 ? (nibble ^ 8) - 8 : nibble;
#endif
  } else {
    code = value_of_entry<Codes::TYPE>(load_entry<Codes::TYPE>(Codes::start(p, part) + offset * BYTES<Codes::TYPE>));
  }
  if (Scale::ALONG_ROWS == zero_point::ALONG_ROWS) code -= table_entry<zero_point>(p, batch, part, line, k);
  return code * table_entry<Scale>(p, batch, part, line, k);
}

// Where an accumulator lies in the operands.
struct sum_place {
  int x_part, y_part;
  coord row, col;
};

INLINE sum_place place_of_sum(const place &at, int i) {
  const int atom = i / ACC_REGISTERS, r = i % ACC_REGISTERS, cell = col_in_piece(at, r);
  return {atom / ATOMS, cell / WARP_COLS, atom_row(at, atom % ATOMS) + row_in_atom(at, r), at.col + cell % WARP_COLS};
}

// Over a range of K, as the main loop counts it.
template <int S = 0>
INLINE retaken_t retaken_sum(const params &p, coord batch, sum_place own, coord first_k, coord end_k) {
  coord first = first_k, end = min(end_k, codes<S>::k(p));
  if constexpr (SEGMENTS > 1) {
    const coord start = segment<S>::first_step(p) * (SCALE_RUNS * SCALE_K);
    first = max(first_k - start, (coord)0), end = min(end_k - start, codes<S>::k(p));
  }
  retaken_t sum = 0;
#pragma unroll 1
  for (coord k = first; k < end && sum == sum; k++) {
    sum += scaled_element<typename codes<S>::x, x_scale>(p, batch, own.x_part, own.row, k) *
           scaled_element<typename codes<S>::y, y_scale>(p, batch, own.y_part, own.col, k);
  }
  if constexpr (S + 1 < SEGMENTS) sum += retaken_sum<S + 1>(p, batch, own, first_k, end_k);
  return sum;
}

constexpr int ALL_SUMS = ACC_ATOMS * ACC_REGISTERS;

INLINE bool is_finite(float sum) { return fabsf(sum) < as_float(INFINITY_BITS); }

// Sums outside the domain come from whatever shared memory held. Only a second look pays for leaving them out.
template <bool ONLY_INSIDE>
INLINE bool has_lost_sum(const params &p, const place &at, const accumulators &acc) {
  bool found = false;
#pragma unroll
  for (int i = 0; i < ALL_SUMS; i++) {
    const sum_place own = place_of_sum(at, i);
    found |= !is_finite(acc[i / ACC_REGISTERS][i % ACC_REGISTERS]) & (!ONLY_INSIDE || inside(p, at, own.row, own.col));
  }
  return rarely(any_lane(found));
}

INLINE bool may_have_overflowed(const params &p, const place &at, const scales &s, const accumulators &acc) {
  if constexpr (SCALED) return rarely(any_lane(s.largest >= 0x1p64f));
  return has_lost_sum<false>(p, at, acc) && has_lost_sum<true>(p, at, acc);
}

// The accumulators go round, so that a loop can reach them all while they stay in registers.
INLINE void mend_overflows(const params &p, const place &at, coord batch, coord first_k, coord end_k, const scales &s,
                           accumulators &acc) {
  if (!may_have_overflowed(p, at, s, acc)) return;
  if constexpr (GROUPED_K) first_k = max(first_k, at.begin), end_k = min(end_k, at.end);
#pragma unroll 1
  for (int i = 0; i < ALL_SUMS; i++) {
    const sum_place own = place_of_sum(at, i);
    float sum = acc[0][0];
    if (!is_finite(sum)) sum = inside(p, at, own.row, own.col) ? (float)retaken_sum(p, batch, own, first_k, end_k) : 0;
#pragma unroll
    for (int j = 1; j < ALL_SUMS; j++)
      acc[(j - 1) / ACC_REGISTERS][(j - 1) % ACC_REGISTERS] = acc[j / ACC_REGISTERS][j % ACC_REGISTERS];
    acc[ACC_ATOMS - 1][ACC_REGISTERS - 1] = sum;
  }
  warp_sync();
}

#else

INLINE void mend_overflows(const params &, const place &, coord, coord, coord, const scales &, accumulators &) {}

#endif
