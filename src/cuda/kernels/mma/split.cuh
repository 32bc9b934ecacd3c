// Sums a tile whose K is split among blocks. Each leaves its sums in the workspace, in the order of its registers, and
// counts itself. The last to arrive adds them all in the order of K, so nobody waits and the bits never vary.
#pragma once
#include "mma/schedule.cuh"
#include "schedule/arrivals.cuh"

INLINE counter counter_of(const params &p, const work &tile) {
  return {(u64 *)p.counters + tile.tile, (u64)p.nonce, p.splits};
}

// While the ring first fills, there is time for this.
INLINE void prepare_split(const params &p, const work &tile) {
  if (p.splits > 1 && threadIdx.x == 0) open_counter(counter_of(p, tile));
}

// Returns whether this block holds the finished sums. Shared memory must be free.
INLINE bool sum_splits(const params &p, const work &tile, accumulators &acc) {
  constexpr int quads = ACC_ATOMS * ACC_REGISTERS / 4, per_atom = ACC_REGISTERS / 4;
  if (p.splits == 1) return true;
  words<16> *partials = (words<16> *)p.partials + (u64)tile.tile * p.splits * quads * THREADS + threadIdx.x;
#pragma unroll
  for (int q = 0; q < quads; q++) {
    accum_t *sum = acc[q / per_atom] + q % per_atom * 4;
    (partials + tile.split * quads *
                    THREADS)[q * THREADS] = {{as_bits(sum[0]), as_bits(sum[1]), as_bits(sum[2]), as_bits(sum[3])}};
    sum[0] = sum[1] = sum[2] = sum[3] = 0;
  }
  block_sync();  // all of the block's sums are written
  if (threadIdx.x == 0) shared<u32>(0) = arrives_last(counter_of(p, tile));
  block_sync();
  if (!shared<u32>(0)) return false;
  if (threadIdx.x == 0) close_counter(counter_of(p, tile));
  block_sync();  // before the epilogue overwrites that word

#pragma unroll(quads <= 4 ? 4 : 1)
  for (u32 split = 0; split < p.splits; split++, partials += quads * THREADS) {
#pragma unroll
    for (int q = 0; q < quads; q++) {
      const words<16> partial = load_from_l2(partials + q * THREADS);
#pragma unroll
      for (int e = 0; e < 4; e++) {
        accum_t &sum = acc[q / per_atom][q % per_atom * 4 + e];
        from_bits(sum, combine_words < SUM, !IS_FLOAT<X_TYPE> && !SCALED > (as_bits(sum), partial.word[e]));
      }
    }
  }
  return true;
}
