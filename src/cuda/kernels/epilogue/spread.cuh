// Finishes reductions over rows that are spread over a cluster's blocks. A warp deals only with the warp of its own
// number in each block, which has the same rows. It sends its shares to all of them, itself included, and each adds
// them in rank order, so all get the same bits.
//
// A warp has two mailboxes, which rounds take in turn. It sends only once it has read the last round's shares, so
// whoever has all of one round knows that the other mailboxes are free. It awaits all that is sent to it, so nothing
// can reach a block that has exited.
#pragma once
#include "epilogue/layout.cuh"
#include "ptx/hopper.cuh"
#include "reduce.cuh"

INLINE int spread_rank() { return blockIdx.x % SPREAD; }

INLINE u32 mailbox(int warp, u32 round) {
  return MAILBOX_OFFSET + (warp * MAILBOXES + round % MAILBOXES) * MAILBOX_BYTES;
}
INLINE u32 mailbox_barrier(u32 box) { return box + MAILBOX_BYTES - MAILBOX_BARRIER_BYTES; }

// Where the shares of a thread's two rows of an atom lie. T::IN_ROUND numbers the reductions of one round.
template <class T>
INLINE u32 share_offset(const place &at, int atom, int sender) {
  return ((T::IN_ROUND * ATOMS + atom) * SPREAD + sender) * ATOM_SHARE_BYTES + at.lane / 4 * (int)sizeof(value_pair);
}

// One thread calls this, before the fence and the cluster's barrier that publish the ring's barriers.
INLINE void init_mailboxes() {
#pragma unroll
  for (int i = 0; i < WARPGROUPS * WARPGROUP_WARPS * MAILBOXES; i++)
    mbarrier_init(mailbox_barrier(mailbox(i / MAILBOXES, i)), 1);
}

// The four lanes that hold a row's share take the receivers in turn.
template <class T>
INLINE void send_shares(const place &at, const epilogue_state &state, int sweep, u32 box, u32 &expected_bytes) {
  if constexpr (T::ROLE == ACROSS_COLS) {
    if (sweep != T::SWEEP) return;
    expected_bytes += ATOMS * SPREAD * ATOM_SHARE_BYTES;
#pragma unroll
    for (int i = 0; i < ATOMS * ((SPREAD + 3) / 4); i++) {
      const int atom = i % ATOMS, receiver = i / ATOMS * 4 + at.lane % 4;
      const auto &shares = state.across_cols[T::NUMBER][atom];
      if (receiver >= SPREAD) continue;
      store_remote(box + share_offset<T>(at, atom, spread_rank()), mailbox_barrier(box), receiver, shares[0][0],
                   shares[1][0]);
    }
  }
}

template <class T>
INLINE void add_shares(const place &at, epilogue_state &state, int sweep, u32 box) {
  if constexpr (T::ROLE == ACROSS_COLS) {
    if (sweep != T::SWEEP) return;
#pragma unroll
    for (int i = 0; i < ATOMS * SPREAD; i++) {
      const int atom = i / SPREAD, sender = i % SPREAD;
      const value_pair sent = shared<value_pair>(box + share_offset<T>(at, atom, sender));
      auto &totals = state.across_cols[T::NUMBER][atom];
      totals[0][0] = sender == 0 ? sent.first : combine<T>(totals[0][0], sent.first);
      totals[1][0] = sender == 0 ? sent.second : combine<T>(totals[1][0], sent.second);
    }
  }
}

INLINE void exchange_shares(const place &at, epilogue_state &state, int sweep) {
  const u32 round = state.exchanges, box = mailbox(at.warp, round);
  u32 expected_bytes = 0;
  warp_sync();  // every lane has read the last round's
  FOR_SINKS(send_shares, at, state, sweep, box, expected_bytes);
  if (expected_bytes == 0) return;  // this round has only reductions across rows
  if (at.lane == 0) mbarrier_arrive_expecting(mailbox_barrier(box), expected_bytes);
  mbarrier_wait_in_cluster(mailbox_barrier(box), round / MAILBOXES % 2);
  FOR_SINKS(add_shares, at, state, sweep, box);
  state.exchanges++;
}
