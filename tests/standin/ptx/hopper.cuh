// The host's version of src/cuda/kernels/ptx/hopper.cuh.
#pragma once

INLINE bool elect_one() {
  warp_sync();
  return threadIdx.x % 32 == 0;
}

INLINE void release_shared_to_cluster() {}

INLINE void cluster_meet() {
  standin_cluster_arrive();
  standin_cluster_wait();
}

INLINE u32 remote_address(u32 offset, u32 rank) { return standin_map_to_rank(shared_address(offset), rank); }

INLINE void store_remote(u32 offset, u32 barrier, u32 rank, u32 x, u32 y, u32 z, u32 w) {
  *(words<16> *)standin_shared_pointer(remote_address(offset, rank)) = {{x, y, z, w}};
  standin_mbarrier_complete(remote_address(barrier, rank), 16);
}

INLINE void store_remote(u32 offset, u32 barrier, u32 rank, u32 x, u32 y) {
  *(words<8> *)standin_shared_pointer(remote_address(offset, rank)) = {{x, y}};
  standin_mbarrier_complete(remote_address(barrier, rank), 8);
}

INLINE void store_remote(u32 offset, u32 barrier, u32 rank, u64 x, u64 y) {
  store_remote(offset, barrier, rank, (u32)x, (u32)(x >> 32), (u32)y, (u32)(y >> 32));
}

INLINE void mbarrier_init(u32 barrier, u32 arrivals) { standin_mbarrier_init(shared_address(barrier), arrivals); }
INLINE void mbarrier_init_fence() {}
INLINE void mbarrier_wait(u32 barrier, u32 parity) { standin_mbarrier_wait(shared_address(barrier), parity); }
INLINE void mbarrier_wait_in_cluster(u32 barrier, u32 parity) { mbarrier_wait(barrier, parity); }
INLINE bool mbarrier_is_complete(u32 barrier, u32 parity) {
  return standin_mbarrier_test(shared_address(barrier), parity);
}
INLINE void mbarrier_arrive(u32 barrier) { standin_mbarrier_arrive(shared_address(barrier), 0); }
INLINE void mbarrier_arrive_remote(u32 barrier, u32 rank) { standin_mbarrier_arrive(remote_address(barrier, rank), 0); }
INLINE void mbarrier_arrive_expecting(u32 barrier, u32 bytes) {
  standin_mbarrier_arrive(shared_address(barrier), bytes);
}
INLINE void mbarrier_arrive_after_copies(u32 barrier) { standin_copy_arrive(shared_address(barrier)); }

constexpr u64 EVICT_NORMAL = 0, EVICT_FIRST = 1, EVICT_LAST = 2;

template <int RANK>
INLINE void tma_load(u32 to, const tensor_map *map, const int *at, u32 barrier, u64 = EVICT_NORMAL) {
  static_assert(RANK >= 2 && RANK <= 5, "the GPU's version does nothing for other ranks");
  standin_tensor_load(shared_address(to), map, RANK, at, shared_address(barrier), 0);
}

template <int RANK>
INLINE void tma_multicast(u32 to, const tensor_map *map, const int *at, u32 barrier, u16 ranks, u64 = EVICT_NORMAL) {
  static_assert(RANK >= 2 && RANK <= 5, "the GPU's version does nothing for other ranks");
  if (ranks) standin_tensor_load(shared_address(to), map, RANK, at, shared_address(barrier), ranks);
}

template <int RANK>
INLINE void tma_prefetch(const tensor_map *map, const int *at) {
  standin_tensor_prefetch(map, RANK, at);
}

template <int RANK>
INLINE void tma_store(u32 from, const tensor_map *map, const int *at) {
  static_assert(RANK >= 2 && RANK <= 5, "the GPU's version does nothing for other ranks");
  standin_tensor_store(shared_address(from), map, RANK, at);
}

INLINE void tma_store_commit() { standin_bulk_commit(); }

template <int PENDING>
INLINE void tma_store_wait() {
  standin_bulk_wait(PENDING, 1);
}

INLINE void async_proxy_fence() { standin_fence_async_proxy(); }

template <bool TRANSPOSE>
INLINE void store_matrices(u32 row, const u32 *from) {
  standin_store_matrices(from, 4, TRANSPOSE, shared_address(row));
}

template <int REGISTERS>
INLINE void give_up_registers() {
  standin_set_registers(REGISTERS, 0);
}

template <int REGISTERS>
INLINE void take_registers() {
  standin_set_registers(REGISTERS, 1);
}

INLINE void wgmma_fence() { standin_wgmma_fence(); }
INLINE void wgmma_commit() { standin_wgmma_commit(); }

template <int PENDING>
INLINE void wgmma_wait() {
  standin_wgmma_wait(PENDING);
}

template <class Register>
INLINE void pin(Register &) {}
