// Finds a warp that has nothing to store, because a put drops all its rows. Only a grouped product asks: its rows past
// the last end have no main loop, so their epilogue is all that they cost.
#pragma once
#include "epilogue/layout.cuh"

struct kept_rows {
  bool all, some;  // whatever the index holds; among this thread's
};

template <class T>
INLINE void find_kept_rows(const params &p, const place &at, kept_rows &kept) {
  if constexpr (T::ROLE != BUFFERED) {
    kept.all = true;
  } else if constexpr (!T::INDEXED || T::TRANSPOSED) {
    kept.all = true;
  } else {
    // A buffered line has one entry of the index.
#pragma unroll
    for (int i = 0; i < ATOMS * 2; i++) {
      const coord row = input_row(p, at, i);
      char *address = T::at(p, at.batch, row, 0);
      kept.some |= follow_index<T>(p, at.batch, row, 0, address);
    }
  }
}

// Without reductions a warp's epilogue meets no other warp, so it may be left out.
INLINE bool stores_nothing(const params &p, const place &at) {
  if constexpr (!GROUPED_M) return false;
  kept_rows kept = {};
  FOR_SINKS(find_kept_rows, p, at, kept);
  return !kept.all && !any_lane(kept.some);
}
