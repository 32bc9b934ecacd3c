// Finishes reductions over rows that are spread over a gang: blocks that a cooperative launch runs at once, and that
// need not form a cluster. A warp posts its shares in global memory, and collects those of the warps with the same
// rows. All combine them in one order, and so get the same bits.
//
// Each atom, reduction and tile has a place of its own, which starts as zeros and is written once. A share and its flag
// are one word, so no fence is needed.
#pragma once
#include "epilogue/layout.cuh"
#include "ptx/gang.cuh"
#include "reduce.cuh"

constexpr u64 POSTED = 1ULL << 32;
constexpr int POSTS_IN_ATOM = 8;  // each has a thread's two rows
constexpr int SENDERS_OF_LANE = (GANG + 3) / 4, SENDERS_AT_ONCE = 4;

// The first tile's post for this thread's rows.
template <class T, class Params>
INLINE post *first_post(const Params &p, const place &at, int atom) {
  const u64 number = (u64)at.batch * p.atoms_down + (u32)atom_row(at, atom) / 16;
  return (post *)p.posts + (number * COL_REDUCTIONS + T::NUMBER) * (GANG * POSTS_IN_ATOM) + at.lane / 4;
}

// A tile may lie past the edge, beside one of its cluster that does not.
INLINE bool takes_part(const params &p, const place &at, int atom) { return inside(p, at, atom_row(at, atom), at.col); }

template <class T>
INLINE void post_shares(const params &p, const place &at, const epilogue_state &state, int sweep) {
  if constexpr (T::ROLE == ACROSS_COLS && GANG > 1) {
    if (sweep != T::SWEEP) return;
#pragma unroll
    for (int atom = 0; atom < ATOMS; atom++) {
      const auto &shares = state.across_cols[T::NUMBER][atom];
      if (!takes_part(p, at, atom) || at.lane % 4 != 0) continue;
      send_post(first_post<T>(p, at, atom) + (u32)at.col / WARP_COLS * POSTS_IN_ATOM,
                {POSTED | shares[0][0], POSTED | shares[1][0]});
    }
  }
}

INLINE bool has_come(const post &from) { return from.first & from.second & POSTED; }

// The four lanes that hold a row take the senders in turn, and ask again only for what has not come.
template <class T>
INLINE void add_posts(const post *first, int lane, value_bits &upper, value_bits &lower) {
  upper = lower = identity<T>();
#pragma unroll
  for (int start = 0; start < SENDERS_OF_LANE; start += SENDERS_AT_ONCE) {
    const post *own = first + (start * 4 + lane % 4) * POSTS_IN_ATOM;
    post posts[SENDERS_AT_ONCE];
#pragma unroll
    for (int i = 0; i < SENDERS_AT_ONCE; i++) {
      const u64 word = (start + i) * 4 + lane % 4 < GANG ? 0 : POSTED | identity<T>();
      posts[i] = {word, word};
    }
    while (true) {
      bool complete = true;
#pragma unroll
      for (int i = 0; i < SENDERS_AT_ONCE; i++)
        if (!has_come(posts[i])) posts[i] = read_post(own + i * 4 * POSTS_IN_ATOM);
#pragma unroll
      for (int i = 0; i < SENDERS_AT_ONCE; i++) complete &= has_come(posts[i]);
      if (!any_lane(!complete)) break;
      let_others_run();
    }
#pragma unroll
    for (int i = 0; i < SENDERS_AT_ONCE; i++) {
      upper = combine<T>(upper, (u32)posts[i].first);
      lower = combine<T>(lower, (u32)posts[i].second);
    }
  }
#pragma unroll
  for (int mask = 1; mask < 4; mask *= 2) {
    upper = combine<T>(upper, exchange<T>(upper, mask));
    lower = combine<T>(lower, exchange<T>(lower, mask));
  }
}

template <class T>
INLINE void collect_shares(const params &p, const place &at, epilogue_state &state, int sweep) {
  if constexpr (T::ROLE == ACROSS_COLS && GANG > 1) {
    if (sweep != T::SWEEP) return;
#pragma unroll
    for (int atom = 0; atom < ATOMS; atom++) {
      auto &totals = state.across_cols[T::NUMBER][atom];
      if (takes_part(p, at, atom)) add_posts<T>(first_post<T>(p, at, atom), at.lane, totals[0][0], totals[1][0]);
    }
  }
}

INLINE void exchange_in_gang(const params &p, const place &at, epilogue_state &state, int sweep) {
  FOR_SINKS(post_shares, p, at, state, sweep);
  FOR_SINKS(collect_shares, p, at, state, sweep);
}
