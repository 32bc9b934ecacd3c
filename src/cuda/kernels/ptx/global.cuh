// How blocks pass data through global memory, and other loads from it.
#pragma once
#include "base.cuh"

// Writes `value` if it finds `expected`, and returns what it found.
INLINE u64 exchange_if(u64 *counter, u64 expected, u64 value) {
  u64 found;
  asm volatile("atom.relaxed.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(found)
               : "l"(counter), "l"(expected), "l"(value)
               : "memory");
  return found;
}

// Adds 1 and returns the count before. It releases and acquires.
INLINE u64 count_arrival(u64 *counter) {
  u64 before;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(before) : "l"(counter) : "memory");
  return before;
}

// It acquires.
INLINE u64 read_count(const u64 *counter) {
  u64 count;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(count) : "l"(counter) : "memory");
  return count;
}

INLINE void write_count(u64 *counter, u64 count) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(counter), "l"(count) : "memory");
}

// Loads 2 or 4 bytes, and asks L2 for the rest of their 128.
template <int SIZE>
INLINE u32 load_and_prefetch(const char *from) {
  u32 value;
  if constexpr (SIZE == 2)
    asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(value) : "l"(from));
  else
    asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(value) : "l"(from));
  return value;
}

// Has the address worked out here, and not only where it is used.
INLINE void pin_address(char *&address) {
  asm volatile("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
}

// Reads what another multiprocessor wrote, past this one's cache.
INLINE words<16> load_from_l2(const words<16> *from) {
  words<16> value;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.word[0]), "=r"(value.word[1]), "=r"(value.word[2]), "=r"(value.word[3])
               : "l"(from)
               : "memory");
  return value;
}
