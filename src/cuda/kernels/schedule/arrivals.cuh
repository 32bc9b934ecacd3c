// Counts the blocks that have left partial sums in the workspace, whatever that held before, and with no launch to
// clear it. A counter has 64 bits and counts up from p.nonce, which the launcher draws afresh. Any other value means
// that nobody has arrived: each block opens the counter before it arrives, and the one that adds up closes it. So a
// graph's next replay, which has the same nonce, finds none open.
#pragma once
#include "prelude.cuh"
// The prelude comes first.
#include "ptx/global.cuh"

constexpr u64 CLOSED = 0;  // far from every nonce

// Until this block arrives, an open counter stays open. So if the second exchange fails, another block has opened it.
INLINE void open_counter(const params &p, u64 *counter, u32 blocks) {
  const u64 seen = exchange_if(counter, CLOSED, p.nonce);
  if (seen != CLOSED && seen - p.nonce >= blocks) exchange_if(counter, seen, p.nonce);
}

// Returns whether all the others had arrived. What was written before a barrier that precedes this is visible to the
// block for which they had.
INLINE bool arrives_last(const params &p, u64 *counter, u32 blocks) {
  return count_arrival(counter) - p.nonce == blocks - 1;
}

// Gives up after so many looks, since the others may not even have started.
INLINE bool others_arrive(const params &p, const u64 *counter, u32 blocks, int looks) {
#pragma unroll 1
  for (; looks > 0; looks--) {
    if (read_count(counter) - p.nonce == blocks - 1) return true;
  }
  return false;
}

INLINE void close_counter(u64 *counter) { write_count(counter, CLOSED); }
