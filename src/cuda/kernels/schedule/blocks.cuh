// The blocks that a stage has: all of the launch's, or in a joint launch a range of whole clusters.
#pragma once
#include "prelude.cuh"

#if CONFIG_JOINT
INLINE u32 block_number(const params &p) { return blockIdx.x - p.first_block; }
INLINE u32 block_count(const params &p) { return p.blocks; }

// For the entry point. These stages run this kernel, and their ranges ascend.
template <int COUNT>
INLINE bool any_has_block(const params (&stages)[COUNT]) {
  bool has = false;
#pragma unroll
  for (int i = 0; i < COUNT; i++) has |= block_number(stages[i]) < block_count(stages[i]);
  return has;
}

template <int COUNT>
INLINE const params &stage_of_block(const params (&stages)[COUNT]) {
  int earlier = 0;
#pragma unroll
  for (int i = 1; i < COUNT; i++) earlier += blockIdx.x >= stages[i].first_block;
  return stages[earlier];
}
#else
INLINE u32 block_number(const params &) { return blockIdx.x; }
INLINE u32 block_count(const params &) { return gridDim.x; }
#endif
