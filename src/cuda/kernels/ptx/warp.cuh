// Instructions of every target. Shared memory is addressed by offsets into the block's dynamic allocation.
#pragma once
#include "base.cuh"

extern __shared__ __align__(1024) char shared_bytes[];

template <class T>
INLINE T &shared(u32 offset) {
  return *(T *)(shared_bytes + offset);
}

INLINE u32 shared_address(u32 offset) { return (u32)__cvta_generic_to_shared(shared_bytes) + offset; }

INLINE u32 shuffle(u32 value, int lane) { return __shfl_sync(~0U, value, lane); }
INLINE u32 shuffle_xor(u32 value, int mask) { return __shfl_xor_sync(~0U, value, mask); }
INLINE bool any_lane(bool condition) { return __any_sync(~0U, condition); }
INLINE void warp_sync() { __syncwarp(); }
INLINE void block_sync() { __syncthreads(); }

// Named barriers; 0 is block_sync's.
INLINE void barrier_sync(int id, int threads) { asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory"); }
INLINE void barrier_arrive(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Waits until the stream's earlier kernels are complete, then lets the next one be scheduled. Nothing in global memory
// may be read or written before this.
INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Copies the first `valid` of SIZE (4, 8 or 16) bytes and zeroes the rest; with none valid, `from` is not read.
// Only 16 bytes can pass L1 by.
template <int SIZE, bool THROUGH_L1 = SIZE != 16>
INLINE void copy_async(u32 to, const void *from, u32 valid) {
  if constexpr (!THROUGH_L1)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(valid)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), "l"(from), "n"(SIZE),
                 "r"(valid)
                 : "memory");
}

INLINE void copy_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING>
INLINE void copy_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// Four 8 x 8 matrices of 16-bit elements; lane l gives row l % 8 of matrix l / 8.
template <bool TRANSPOSE>
INLINE void load_matrices(u32 *to, u32 row) {
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// Byte i of the result is byte (selector >> 4 * i) & 7 of the eight in high:low.
INLINE u32 pick_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

// Likewise, but a digit from 8 up gives a byte full of the top bit of the byte that it picks.
INLINE u32 pick_bytes_or_signs(u32 low, u32 high, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// Adds the products of the four pairs of unsigned bytes.
INLINE u32 dot_bytes(u32 x, u32 y, u32 sum) {
  u32 result;
  asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(sum));
  return result;
}
