// Fills the ring. Every thread moves chunks of VECTOR bytes of a slot's lines, one in each of several rounds.
//
// A chunk that is contiguous and aligned goes by cp.async. Otherwise (ELEMENTWISE) the thread reads it along K, with
// any stride, and holds it until deliver_slot. Past the end of K the ring gets zeros. Past the last row or column it
// gets zeros or the last line again, which affects only sums that are never stored.
#pragma once
#include "mma/schedule.cuh"
#include "schedule/segments.cuh"

template <class T>
struct feed {
  static constexpr u32 CHUNKS = OPERAND_LINE<T> / T::VECTOR, LINES = PART_BYTES<T> / OPERAND_LINE<T>;
  static constexpr int ROUNDS = (CHUNKS * LINES + THREADS - 1) / THREADS, ELEMENTS = T::VECTOR / T::SIZE;
  const char *corners[T::BASES];           // the tile's first element in the next step, in each tensor
  typename T::distance distances[ROUNDS];  // from there to each chunk
  int extent_left;                         // from the thread's first chunk
  i64 k_stride, part_stride;               // of the segment in hand
  u32 held[T::PARTS][ROUNDS][ELEMENTS];
};

struct loader {
  feed<x_operand> x;
  feed<y_operand> y;
  coord k_left;  // in the segment, as far as it is the tile's
  coord next_k;  // where the next segment starts
};

// Where a chunk starts in its part.
struct chunk {
  int outer, k;
};

// The place of the chunk with this number. Numbers follow the axis on which the operand is closest to contiguous. All
// counts are powers of two, so the places of a round's first chunk and of a thread's first add up.
template <class T>
INLINE chunk chunk_at(u32 number) {
  using F = feed<T>;
  const int line = (int)(T::THREADS_CROSS_LINES ? number % F::LINES : number / F::CHUNKS);
  const int element = (int)(T::THREADS_CROSS_LINES ? number / F::LINES : number % F::CHUNKS) * F::ELEMENTS;
  return T::K_MAJOR ? chunk{line, element} : chunk{element, line};
}

template <class T>
INLINE bool has_chunks() {
  return feed<T>::CHUNKS * feed<T>::LINES >= THREADS || threadIdx.x < feed<T>::CHUNKS * feed<T>::LINES;
}

template <class T>
INLINE u32 chunk_offset(int part, int round) {
  const chunk own = chunk_at<T>(threadIdx.x), shift = chunk_at<T>(round * THREADS);
  const u32 line = T::K_MAJOR ? own.outer : own.k, more_lines = T::K_MAJOR ? shift.outer : shift.k;
  const u32 element = T::K_MAJOR ? own.k + shift.k : own.outer + shift.outer;
  return ring_offset<T>(part, line + more_lines % 8, element * T::SIZE) + more_lines / 8 * 8 * OPERAND_LINE<T>;
}

// K in the operand's elements.
template <class T, typename Count>
INLINE Count elements_in(Count k) {
  return T::DEPTH < STEP_K ? (k + 1) >> 1 : k;
}

// With one segment these need no registers.
template <class T>
INLINE i64 depth_offset(const params &p, const feed<T> &f, int k) {
  return SEGMENTS > 1 ? k * f.k_stride : T::depth(p, k);
}

template <class T>
INLINE i64 part_offset(const params &p, const feed<T> &f, int part) {
  return SEGMENTS > 1 ? part * f.part_stride : T::part(p, part);
}

// `From` is the operand in one segment, within which `k` counts.
template <class From, class T>
INLINE void start_feed(const params &p, coord batch, coord first, coord k, feed<T> &f) {
  int zero = 0;
  if constexpr (SEGMENTS > 1) pin(zero);  // or every segment's addresses would wait in registers through the main loop
  batch += zero;
  first += zero;
  const chunk own = chunk_at<T>(threadIdx.x + zero);
  const int inside = T::extent(p) - first < T::EXTENT ? (int)(T::extent(p) - first) : T::EXTENT;
  const i64 corner = From::batch(p, batch) + From::outer(p, first) + From::depth(p, elements_in<T>(k));
#pragma unroll
  for (int base = 0; base < T::BASES; base++) f.corners[base] = From::address(p, base) + corner * T::SIZE;
  f.k_stride = From::depth(p, 1);
  f.part_stride = From::part(p, 1);
  f.extent_left = inside - own.outer;
#pragma unroll
  for (int round = 0; round < feed<T>::ROUNDS; round++) {
    const chunk shift = chunk_at<T>(round * THREADS);
    const int outer = T::K_MAJOR ? min(own.outer + shift.outer, inside - 1) : own.outer + shift.outer;
    const i64 distance = From::outer(p, first + outer) - From::outer(p, first) + From::depth(p, own.k + shift.k);
    // An axis of one element may have any stride, but even a copy of no bytes must be aligned.
    f.distances[round] = (typename T::distance)(distance * T::SIZE & (T::ELEMENTWISE ? -1 : -T::VECTOR));
  }
}

template <int SIZE>
INLINE u32 read_element(const char *from) {
  return SIZE == 1 ? *(const u8 *)from : SIZE == 2 ? *(const u16 *)from : *(const u32 *)from;
}

// Requests one of SHARES shares of a step.
template <int SHARES, class T>
INLINE void request_chunks(const params &p, const loader &l, feed<T> &f, u32 slot, int share) {
  using F = feed<T>;
  const int k_left = elements_in<T>((int)(l.k_left < STEP_K ? l.k_left : STEP_K)) - chunk_at<T>(threadIdx.x).k;
#pragma unroll
  for (int n = 0; n < T::PARTS * F::ROUNDS; n++) {
    if (share != (T::ELEMENTWISE ? 0 : n * SHARES / (T::PARTS * F::ROUNDS))) continue;
    const int part = n / F::ROUNDS, round = n % F::ROUNDS;
    const chunk shift = chunk_at<T>(round * THREADS);
    const char *from = f.corners[part % T::BASES] + part_offset(p, f, part) * T::SIZE + f.distances[round];
    const int along = T::K_MAJOR ? k_left - shift.k : f.extent_left - shift.outer;
    if constexpr (T::ELEMENTWISE) {
#pragma unroll
      for (int e = 0; e < F::ELEMENTS; e++)
        f.held[part][round][e] =
            has_chunks<T>() && e < along ? read_element<T::SIZE>(from + depth_offset(p, f, e) * T::SIZE) : 0;
    } else if (has_chunks<T>()) {
      const int valid = T::K_MAJOR || shift.k < k_left ? min(max(along * T::SIZE, 0), T::VECTOR) : 0;
      copy_async<T::VECTOR>(slot + chunk_offset<T>(part, round), from, valid);
    }
  }
}

template <class T>
INLINE void deliver_chunks(const params &p, feed<T> &f, u32 slot) {
  using F = feed<T>;
#pragma unroll
  for (int base = 0; base < T::BASES; base++) f.corners[base] += depth_offset(p, f, T::DEPTH) * T::SIZE;
  if constexpr (T::ELEMENTWISE) {
#pragma unroll
    for (int n = 0; n < T::PARTS * F::ROUNDS; n++) {
      const int part = n / F::ROUNDS, round = n % F::ROUNDS;
      words<T::VECTOR> packed = {};
#pragma unroll
      for (int e = 0; e < F::ELEMENTS; e++)
        packed.word[e * T::SIZE / 4] += f.held[part][round][e] << e * T::SIZE % 4 * 8;
      if (has_chunks<T>()) shared<words<T::VECTOR>>(slot + chunk_offset<T>(part, round)) = packed;
    }
  }
}

// Starts at k, in the segment that holds it.
template <int S = 0>
INLINE void start_loader(const params &p, const work &tile, coord k, loader &l) {
  if constexpr (S + 1 < SEGMENTS) {
    if (k >= segment<S + 1>::first_step(p) * STEP_K) return start_loader<S + 1>(p, tile, k, l);
  }
  l.k_left = tile.end_k - k;
  if constexpr (SEGMENTS > 1) {
    const coord first_k = segment<S>::first_step(p) * STEP_K;
    l.k_left = min(l.k_left, first_k + segment<S>::k(p) - k);
    l.next_k = k + (max(l.k_left, (coord)0) + STEP_K - 1) / STEP_K * STEP_K;
    k -= first_k;
  }
  start_feed<typename segment<S>::x>(p, tile.batch, tile.row, k, l.x);
  start_feed<typename segment<S>::y>(p, tile.batch, tile.col * (PAIRED_COLS ? 2 : 1), k, l.y);
}

template <int SHARES>
INLINE void request_share(const params &p, loader &l, u32 slot, int share) {
  request_chunks<SHARES>(p, l, l.x, slot, share);
  request_chunks<SHARES>(p, l, l.y, slot, share);
}

INLINE void deliver_slot(const params &p, const work &tile, loader &l, u32 slot) {
  deliver_chunks(p, l.x, slot);
  deliver_chunks(p, l.y, slot);
  l.k_left -= STEP_K;
  if (SEGMENTS > 1 && l.k_left <= 0 && l.next_k < tile.end_k) start_loader(p, tile, l.next_k, l);
}

template <class T>
INLINE void trim_operand(int head) {
  constexpr u32 CHUNKS = OPERAND_LINE<T> / 16, LINES = PART_BYTES<T> / OPERAND_LINE<T>;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < T::PARTS * LINES * CHUNKS; i += THREADS) {
    const int line = i / CHUNKS % LINES, byte = i % CHUNKS * 16;
    const int begin = T::K_MAJOR ? head * T::SIZE - byte : line < head ? 16 : 0;
    trim_chunk(ring_offset<T>(i / CHUNKS / LINES, line, byte), begin, 16);
  }
}

// With GROUPED_K, clears the K of earlier groups out of the first slot. Integers need no clearing against zeros.
INLINE void trim_first_slot(const work &tile) {
  if (tile.begin == tile.first_k) return;
  copy_async_wait<SLOTS - 2>();
  block_sync();  // the slot has landed for all threads
  trim_operand<x_operand>((int)(tile.begin - tile.first_k));
  if constexpr (IS_FLOAT<Y_TYPE>) trim_operand<y_operand>((int)(tile.begin - tile.first_k));
}
