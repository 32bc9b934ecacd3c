// Loads that add. The order is that of eg_addends (lower/stage.h): each of four shares adds every fourth run of four
// addends, and then the shares are added in pairs. The first T::ADDENDS are loaded all at once, and any more in a loop.
#pragma once
#include "convert.cuh"

constexpr int SHARES = 4, ADDEND_RUN = 4, ROUND_ADDENDS = SHARES * ADDEND_RUN;
typedef words<ADDEND_RUN * BYTES<F32>> addend_run;

// The runs of a share that are loaded at once.
template <class T>
constexpr int SHARE_RUNS = T::ADDENDS / ROUND_ADDENDS;

INLINE int run_start(int share, int run) { return run * ROUND_ADDENDS + share * ADDEND_RUN; }

// Gives zeros past the last addend.
template <class T>
INLINE addend_run load_run(const params &p, const char *first, int start) {
  addend_run run = {};
  if constexpr (T::ALIGNED_ADDENDS) {
    if (start < T::count(p)) run = *(const addend_run *)(first + (i64)start * BYTES<F32>);
  } else {
#pragma unroll
    for (int i = 0; i < ADDEND_RUN; i++) {
      if (start + i < T::count(p)) run.word[i] = *(const u32 *)(first + T::addend(p, start + i) * BYTES<F32>);
    }
  }
  return run;
}

template <class T>
INLINE void add_run(const params &p, const addend_run &run, int start, float &total) {
#pragma unroll
  for (int i = 0; i < ADDEND_RUN; i++) {
    if constexpr (!T::HAS_FACTOR)
      total += as_float(run.word[i]);
    else if (start + i < T::count(p))  // an infinite factor would make NaN of the zeros
      total += __fmul_rn(as_float(run.word[i]), as_float(T::factor(p)));
  }
}

template <class T>
INLINE void load_share(const params &p, const char *first, int share, addend_run *runs) {
#pragma unroll
  for (int i = 0; i < SHARE_RUNS<T>; i++) runs[i] = load_run<T>(p, first, run_start(share, i));
}

template <class T>
INLINE float add_share(const params &p, const char *first, int share, const addend_run *runs) {
  float total = 0;
#pragma unroll
  for (int i = 0; i < SHARE_RUNS<T>; i++) add_run<T>(p, runs[i], run_start(share, i), total);
  if (T::count(p) <= T::ADDENDS) return total;  // the same for all lanes
#pragma unroll 1
  for (int start = run_start(share, SHARE_RUNS<T>); start < T::count(p); start += ROUND_ADDENDS)
    add_run<T>(p, load_run<T>(p, first, start), start, total);
  return total;
}

// The value of any load, by one thread alone.
template <class T>
INLINE value_bits load_value(const params &p, const char *from) {
  if constexpr (T::ADDENDS > 0) {
    addend_run runs[SHARES][SHARE_RUNS<T>];
    float totals[SHARES];
#pragma unroll
    for (int share = 0; share < SHARES; share++) load_share<T>(p, from, share, runs[share]);
#pragma unroll
    for (int share = 0; share < SHARES; share++) totals[share] = add_share<T>(p, from, share, runs[share]);
    return as_bits((totals[0] + totals[1]) + (totals[2] + totals[3]));
  } else {
    return load_element<T::TYPE>(from);
  }
}
