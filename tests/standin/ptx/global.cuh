// The host's version of src/cuda/kernels/ptx/global.cuh.
#pragma once

INLINE u64 exchange_if(u64 *counter, u64 expected, u64 value) {
  const u64 found = *counter;
  if (found == expected) *counter = value;
  return found;
}

INLINE u64 count_arrival(u64 *counter) { return (*counter)++; }
INLINE u64 read_count(const u64 *counter) { return *counter; }
INLINE void write_count(u64 *counter, u64 count) { *counter = count; }
template <int SIZE>
INLINE u32 load_and_prefetch(const char *from) {
  return SIZE == 2 ? *(const u16 *)from : *(const u32 *)from;
}
INLINE void pin_address(char *&) {}

INLINE words<16> load_from_l2(const words<16> *from) { return *from; }
