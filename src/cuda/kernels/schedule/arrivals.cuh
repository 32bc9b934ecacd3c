// Counts the blocks that have left partial sums in the workspace, whatever that held before, and with no launch to
// clear it. A counter has 64 bits and counts up from a nonce, which the launcher draws afresh. Any other value means
// that nobody has arrived: each block opens the counter before it arrives, and the one that adds up closes it. So a
// graph's next replay, which has the same nonce, finds none open.
#pragma once
#include "ptx/global.cuh"

constexpr u64 CLOSED = 0;  // far from every nonce

struct counter {
  u64 *word, nonce;
  u32 blocks;  // that it awaits
};

// Until this block arrives, an open counter stays open. So if the second exchange fails, another block has opened it.
INLINE void open_counter(const counter &c) {
  const u64 seen = exchange_if(c.word, CLOSED, c.nonce);
  if (seen != CLOSED && seen - c.nonce >= c.blocks) exchange_if(c.word, seen, c.nonce);
}

// Returns whether all the others had arrived. What was written before a barrier that precedes this is visible to the
// block for which they had.
INLINE bool arrives_last(const counter &c) { return count_arrival(c.word) - c.nonce == c.blocks - 1; }

// The same without arriving.
INLINE bool others_have_arrived(const counter &c) { return read_count(c.word) - c.nonce == c.blocks - 1; }

INLINE void close_counter(const counter &c) { write_count(c.word, CLOSED); }
