// The host's version of src/cuda/kernels/ptx/warp.cuh.
#pragma once

#define shared_bytes ((char *)standin_dynamic_shared())

template <class T>
INLINE T &shared(u32 offset) {
  return *(T *)(shared_bytes + offset);
}

INLINE u32 shared_address(u32 offset) { return standin_shared_address(shared_bytes) + offset; }

INLINE u32 shuffle(u32 value, int lane) { return standin_shuffle(value, lane); }
INLINE u32 shuffle_xor(u32 value, int mask) { return standin_shuffle(value, (int)threadIdx.x ^ mask); }
INLINE bool any_lane(bool condition) {
  u32 any = condition;
  for (int mask = 1; mask < 32; mask *= 2) any |= shuffle_xor(any, mask);
  return any;
}
INLINE void warp_sync() { standin_sync_warp(); }
INLINE void block_sync() { __syncthreads(); }

INLINE void barrier_sync(int id, int threads) { standin_named_barrier(id, threads, 1); }
INLINE void barrier_arrive(int id, int threads) { standin_named_barrier(id, threads, 0); }

INLINE void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  standin_grid_dependency_wait();
#endif
}

template <int SIZE, bool = false>
INLINE void copy_async(u32 to, const void *from, u32 valid) {
  standin_copy_async(shared_address(to), from, SIZE, valid);
}

INLINE void copy_async_commit() { standin_copy_commit(); }

template <int PENDING>
INLINE void copy_async_wait() {
  standin_copy_wait(PENDING);
}

template <bool TRANSPOSE>
INLINE void load_matrices(u32 *to, u32 row) {
  standin_load_matrices(to, 4, TRANSPOSE, shared_address(row));
}

INLINE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  const u64 bytes = (u64)high << 32 | low;
  u32 result = 0;
  for (int i = 0; i < 4; i++) result |= (u32)(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

INLINE u32 pick_bytes_or_signs(u32 low, u32 high, u32 selector) {
  u32 result = pick_bytes(low, high, selector);
  for (int i = 0; i < 4; i++) {
    if (selector >> 4 * i & 8) result = result >> 8 * i & 0x80 ? result | 0xFFU << 8 * i : result & ~(0xFFU << 8 * i);
  }
  return result;
}

INLINE u32 dot_bytes(u32 x, u32 y, u32 sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += (x >> shift & 0xFF) * (y >> shift & 0xFF);
  return sum;
}
