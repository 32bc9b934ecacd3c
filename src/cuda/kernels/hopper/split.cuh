// Adds up a split K through distributed shared memory, in rank order and with no workspace. The blocks of a cluster
// share out the warps' fragments, OWNER_WARPS at a time; the others send theirs into the owner's ring, which is idle.
#pragma once
#include "hopper/ring.cuh"

// Sums travel in fours.
constexpr int FOURS = ACC_ATOMS * ACC_REGISTERS / 4;
INLINE accum_t *four_of(accumulators &acc, int four) {
  return acc[four / (ACC_REGISTERS / 4)] + four % (ACC_REGISTERS / 4) * 4;
}

INLINE int owner_rank(const place &at) { return at.warp / OWNER_WARPS % SPLIT; }

// Where the owner receives a thread's four accumulators from the sender that is `distance` ranks after it.
INLINE u32 inbox(const place &at, int distance, int four) {
  const int owned = at.warp / OWNER_WARPS / SPLIT * OWNER_WARPS + at.warp % OWNER_WARPS;
  return (((owned * (SPLIT - 1) + distance - 1) * FOURS + four) * 32 + at.lane) * 16;
}

INLINE void add_bits(float &total, u32 bits) { total += as_float(bits); }
INLINE void add_bits(int &total, u32 bits) { total = (int)((u32)total + bits); }

INLINE void add_four(accumulators &acc, int four, const words<16> bits) {
#pragma unroll
  for (int j = 0; j < 4; j++) add_bits(four_of(acc, four)[j], bits.word[j]);
}

// Returns whether this warp holds finished sums.
INLINE bool sum_splits(accumulators &acc, const place &at) {
  const int distance = (split_rank() - owner_rank(at) + SPLIT) % SPLIT;
  const u32 barrier = inbox_barrier(at.warp);
  if (distance == 0 && at.lane == 0) mbarrier_arrive_expecting(barrier, (SPLIT - 1) * FOURS * 32 * 16);
  // Elsewhere all that was read from the ring has gone into a wgmma that was awaited.
  if constexpr (LATE_SCALES) release_shared_to_cluster();
  cluster_meet();  // every ring has been read
  if (distance > 0) {
#pragma unroll
    for (int i = 0; i < FOURS; i++) {
      accum_t *from = four_of(acc, i);
#pragma unroll
      for (int j = 0; j < 4; j++) pin(from[j]);  // or all the accumulators are copied first, and spill
      store_remote(inbox(at, distance, i), barrier, owner_rank(at) * MULTICAST_BLOCKS + multicast_rank(),
                   as_bits(from[0]), as_bits(from[1]), as_bits(from[2]), as_bits(from[3]));
    }
    return false;
  }
  mbarrier_wait_in_cluster(barrier, 0);
#pragma unroll 1
  for (int sender = 1; sender < SPLIT; sender++) {
#pragma unroll
    for (int i = 0; i < FOURS; i++) add_four(acc, i, shared<words<16>>(inbox(at, sender, i)));
  }
  return true;
}
