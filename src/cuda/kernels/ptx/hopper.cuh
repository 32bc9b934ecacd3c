// Instructions of sm_90a. They are declared for every target, and only those used reach the assembler.
#pragma once
#include "ptx/warp.cuh"

// True in one lane of a warp, always the same one. Unlike a test of the lane, it tells the compiler so, which then
// issues TMA instructions without a loop over the lanes.
INLINE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// ---- Clusters and barriers in shared memory ----

// A barrier of the whole cluster. It publishes no writes, and so need not wait for them.
INLINE void cluster_meet() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// Orders this thread's accesses to its block's shared memory before a cluster_meet that follows. The general fence
// would also wait for global memory. Before CUDA 12.8 only the proxy fence gives the restricted one's machine code.
INLINE void release_shared_to_cluster() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

INLINE u32 remote_address(u32 offset, u32 rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(offset)), "r"(rank));
  return address;
}

// The bytes count towards the other block's barrier when they land.
INLINE void store_remote(u32 offset, u32 barrier, u32 rank, u32 x, u32 y, u32 z, u32 w) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
                   remote_address(offset, rank)),
               "r"(x), "r"(y), "r"(z), "r"(w), "r"(remote_address(barrier, rank))
               : "memory");
}

INLINE void store_remote(u32 offset, u32 barrier, u32 rank, u32 x, u32 y) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];" ::"r"(
                   remote_address(offset, rank)),
               "r"(x), "r"(y), "r"(remote_address(barrier, rank))
               : "memory");
}

INLINE void store_remote(u32 offset, u32 barrier, u32 rank, u64 x, u64 y) {
  store_remote(offset, barrier, rank, (u32)x, (u32)(x >> 32), (u32)y, (u32)(y >> 32));
}

INLINE void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

INLINE void mbarrier_init_fence() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

// Returns once the phase of this parity is complete.
INLINE void mbarrier_wait(u32 barrier, u32 parity) {
  asm volatile("{.reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::"r"(
                   shared_address(barrier)),
               "r"(parity)
               : "memory");
}

// The same for what other blocks have sent. The wider scope also empties L1, so it is not for main loops.
INLINE void mbarrier_wait_in_cluster(u32 barrier, u32 parity) {
  asm volatile(
      "{.reg .pred p; AGAIN: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%0], %1; @!p bra AGAIN;}" ::
          "r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// Does not wait. If it gives true, that serves as a wait.
INLINE bool mbarrier_is_complete(u32 barrier, u32 parity) {
  u32 complete;
  asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
               : "=r"(complete)
               : "r"(shared_address(barrier)), "r"(parity)
               : "memory");
  return complete;
}

INLINE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// It publishes nothing to the other block: a release at the cluster's scope would wait for global memory.
INLINE void mbarrier_arrive_remote(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(remote_address(barrier, rank)) : "memory");
}

INLINE void mbarrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

// Arrives once this thread's cp.async so far have landed. A wgmma may then read them with no proxy fence.
INLINE void mbarrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// ---- TMA; `at` holds five coordinates, of which RANK count ----

#define TMA_OF_RANK(instruction, before, after, ...)                                                           \
  asm volatile(instruction before after::"r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "l"(map), \
               ##__VA_ARGS__                                                                                   \
               : "memory")
#define TMA(name, modifiers, after, ...)                                                                      \
  if constexpr (RANK == 2) TMA_OF_RANK(name ".2d" modifiers, "[%5, {%0, %1}]", after, ##__VA_ARGS__);         \
  if constexpr (RANK == 3) TMA_OF_RANK(name ".3d" modifiers, "[%5, {%0, %1, %2}]", after, ##__VA_ARGS__);     \
  if constexpr (RANK == 4) TMA_OF_RANK(name ".4d" modifiers, "[%5, {%0, %1, %2, %3}]", after, ##__VA_ARGS__); \
  if constexpr (RANK == 5) TMA_OF_RANK(name ".5d" modifiers, "[%5, {%0, %1, %2, %3, %4}]", after, ##__VA_ARGS__)

// When L2 gives up the lines that a load brings: what createpolicy makes for a fraction of 1.
constexpr u64 EVICT_NORMAL = 0x1000000000000000, EVICT_FIRST = 0x12F0000000000000, EVICT_LAST = 0x14F0000000000000;

template <int RANK>
INLINE void tma_load(u32 to, const tensor_map *map, const int *at, u32 barrier, u64 eviction) {
  TMA("cp.async.bulk.tensor", ".shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%6], ",
      ", [%7], %8;", "r"(shared_address(to)), "r"(shared_address(barrier)), "l"(eviction));
}

// Writes the box to the same offset of every block in `ranks`, and signals the same barrier in each.
template <int RANK>
INLINE void tma_multicast(u32 to, const tensor_map *map, const int *at, u32 barrier, u16 ranks, u64 eviction) {
  TMA("cp.async.bulk.tensor",
      ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%6], ",
      ", [%7], %8, %9;", "r"(shared_address(to)), "r"(shared_address(barrier)), "h"(ranks), "l"(eviction));
}

template <int RANK>
INLINE void tma_prefetch(const tensor_map *map, const int *at) {
  TMA("cp.async.bulk.prefetch.tensor", ".L2.global ", ";");
}

template <int RANK>
INLINE void tma_store(u32 from, const tensor_map *map, const int *at) {
  TMA("cp.async.bulk.tensor", ".global.shared::cta.bulk_group ", ", [%6];", "r"(shared_address(from)));
}

INLINE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until all but the last PENDING groups of stores have read their shared memory.
template <int PENDING>
INLINE void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and wgmma.
INLINE void async_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

template <bool TRANSPOSE>
INLINE void store_matrices(u32 row, const u32 *from) {
  if constexpr (TRANSPOSE)
    asm volatile("stmatrix.sync.aligned.x4.trans.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
  else
    asm volatile("stmatrix.sync.aligned.x4.m8n8.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                 "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                 : "memory");
}

// ---- Warpgroups; the wgmma instruction itself depends on the tile, and is generated ----

template <int REGISTERS>
INLINE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
INLINE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING>
INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a register's uses across a wgmma_fence or wgmma_wait.
INLINE void pin(float &value) { asm volatile("" : "+f"(value)::"memory"); }
INLINE void pin(int &value) { asm volatile("" : "+r"(value)::"memory"); }
INLINE void pin(u32 &value) { asm volatile("" : "+r"(value)::"memory"); }
