// A correct Hopper kernel, D = A B^T for a cluster of two 64 x 16 tiles of f16, that can make one mistake on request.
// tests/support/test_standin.py puts base.cuh before it, and checks that the emulator catches each mistake.
#include "ptx/warp.cuh"
// The host versions include nothing themselves.
#include "ptx/convert.cuh"
#include "ptx/hopper.cuh"
#include "ptx/math.cuh"

#define MMA_COLS 16
#define MMA_X_TYPE F16
#define MMA_Y_TYPE F16
#define X_K_MAJOR 1
#define Y_K_MAJOR 1
#define partial_t float
#include "ptx/generated.cuh"

enum mistake {
  NO_MISTAKE,
  REFILLS_EARLY,
  RELEASES_EARLY,
  RELEASES_UNFENCED_READ,
  MULTIPLIES_EARLY,
  EXPECTS_TOO_MUCH,
  STARTS_BOX_BADLY,
  OMITS_WGMMA_FENCE,
  READS_ACCUMULATOR_EARLY,
  OMITS_PROXY_FENCE,
  MISCOUNTS_BARRIER,
  REUSES_STAGING_EARLY,
  ABANDONS_STORE,
  READS_COPY_EARLY,
  OVERRUNS_GLOBAL,
  OVERRUNS_SHARED,
  MISALIGNS_VECTOR,
  SIGNALS_PEER_EARLY,
  OMITS_GRID_WAIT,
  TAKES_TOO_MANY_REGISTERS,
  EXITS_BEFORE_PEER,
};

struct params {
  tensor_map a, b, d;
  u32 *words;  // 128 of them
  int steps, mistake;
};

constexpr u32 A = 0, B = 8192, D = B + 2048, COPIES = D + 4096, FULL = COPIES + 512, EMPTY = FULL + 8, END = EMPTY + 8;

#define MAKES(name) (p.mistake == (name))

INLINE void load(const params &p, int rank) {
  for (int step = 0; step < p.steps; step++) {
    if (!MAKES(REFILLS_EARLY)) mbarrier_wait(EMPTY, ~step & 1);
    mbarrier_arrive_expecting(FULL, MAKES(EXPECTS_TOO_MUCH) ? D + 16 : D);
    const int a[5] = {64 * step + MAKES(STARTS_BOX_BADLY), 64 * rank}, b[5] = {64 * step, 8 * rank};
    tma_load<2>(A, &p.a, a, FULL);
    tma_multicast<2>(B + 1024 * rank, &p.b, b, FULL, 3);
  }
}

INLINE void multiply(const params &p, float *c) {
  const u64 layout = (u64)1 << 62 | (u64)64 << 32;
  const u64 a = layout | (shared_address(A) & 0x3FFFF) >> 4, b = layout | (shared_address(B) & 0x3FFFF) >> 4;
  for (int step = 0; step < p.steps; step++) {
    if (!MAKES(MULTIPLIES_EARLY)) mbarrier_wait(FULL, step & 1);
    if (!MAKES(OMITS_WGMMA_FENCE)) wgmma_fence();
    for (int k = 0; k < 4; k++) wgmma(c, a + 2 * k, b + 2 * k, step | k);
    wgmma_commit();
    if (MAKES(READS_ACCUMULATOR_EARLY)) c[0] += 1;
    if (!MAKES(RELEASES_EARLY)) wgmma_wait<0>();
    if (MAKES(RELEASES_UNFENCED_READ) && threadIdx.x == 0) p.words[0] = shared<u32>(A);
    if (threadIdx.x % 32 < 2) mbarrier_arrive_remote(EMPTY, threadIdx.x % 32);
  }
  wgmma_wait<0>();
}

INLINE void store(const params &p, const float *c, int rank) {
  const int t = threadIdx.x, row = t / 32 * 16 + t % 32 / 4, at[5] = {0, 64 * rank};
  for (int i = 0; i < 8; i++)
    shared<float>(D + swizzle<64>(64 * (row + i / 2 % 2 * 8) + 4 * (i / 4 * 8 + t % 4 * 2 + i % 2))) = c[i];
  if (!MAKES(OMITS_PROXY_FENCE)) async_proxy_fence();
  barrier_sync(1, MAKES(MISCOUNTS_BARRIER) ? 288 : 128);
  if (t) return;
  tma_store<2>(D, &p.d, at);
  tma_store_commit();
  if (MAKES(REUSES_STAGING_EARLY)) shared<float>(D) = 0;
  if (!MAKES(ABANDONS_STORE)) tma_store_wait<0>();
}

INLINE void copy_words(const params &p) {
  const u32 t = threadIdx.x % 128, slot = COPIES + 4 * t;
  copy_async<4>(slot, p.words + t, 4);
  copy_async_commit();
  if (!MAKES(READS_COPY_EARLY)) copy_async_wait<0>();
  p.words[t + MAKES(OVERRUNS_GLOBAL)] = shared<u32>(slot) + 1;
  if (MAKES(OVERRUNS_SHARED)) shared<u32>(END) = 0;
  if (MAKES(MISALIGNS_VECTOR)) shared<words<16>>(COPIES) = *(const words<16> *)(p.words + 1);
}

extern "C" __global__ __launch_bounds__(256, 2)
    __cluster_dims__(2, 1, 1) void mistakes(const __grid_constant__ params p) {
  const int rank = blockIdx.x;
  if (threadIdx.x == 0) mbarrier_init(FULL, 1), mbarrier_init(EMPTY, 8);
  if (MAKES(SIGNALS_PEER_EARLY))
    block_sync();
  else
    cluster_meet();
  if (!MAKES(OMITS_GRID_WAIT)) await_earlier_kernels();
  if (threadIdx.x >= 128) {
    give_up_registers<24>();
    if (rank == 0) copy_words(p);
    if (threadIdx.x == 128) load(p, rank);
  } else {
    float c[8] = {};
    MAKES(TAKES_TOO_MANY_REGISTERS) ? take_registers<240>() : take_registers<232>();
    multiply(p, c);
    store(p, c, rank);
  }
  if (!MAKES(EXITS_BEFORE_PEER)) cluster_meet();
}
