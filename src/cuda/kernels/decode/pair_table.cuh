// Looks both 4-bit codes of a byte up at once, in shared memory. That takes two instructions, and neither needs the
// integer unit, which codebook.cuh keeps busy. But the weights and a come through shared memory too, so a kernel may
// divide a word's pairs between the two ways.
//
// An entry has a copy in every bank, so the lanes never conflict, whatever their codes.
#pragma once
#include "decode/codebook.cuh"
#include "ptx/warp.cuh"

#if CONFIG_LOOKED_UP

constexpr u32 TABLE_ENTRIES = 256, TABLE_ENTRY_BYTES = 32 * sizeof(u32);
static_assert(TABLE_OFFSET % 16 == 0, "it is filled in vectors");
static_assert(TABLE_PAIRS == 0 || TABLE_OFFSET + TABLE_ENTRIES * TABLE_ENTRY_BYTES <= SHARED_BYTES,
              "the table must fit");

// The block's first FILLERS threads call this. SHIFT is that of look_up.
template <int FILLERS, int SHIFT>
INLINE void fill_pair_table() {
#pragma unroll 4
  for (u32 byte = threadIdx.x * 16; byte < TABLE_ENTRIES * TABLE_ENTRY_BYTES; byte += FILLERS * 16) {
    const u32 pair = look_up_pair<SHIFT>(byte / TABLE_ENTRY_BYTES, 0);
    shared<words<16>>(TABLE_OFFSET + byte) = {{pair, pair, pair, pair}};
  }
}

INLINE u32 pair_from_table(u32 word, int byte) {
  const u32 own_copy = TABLE_OFFSET + threadIdx.x % 32 * (u32)sizeof(u32);
  return shared<u32>(dot_bytes(word, TABLE_ENTRY_BYTES << 8 * byte, own_copy));
}

#endif
