// The state of the running blocks, which are one cluster or a whole cooperative launch, and what the emulator's parts
// ask of each other.
#ifndef STANDIN_MACHINE_H
#define STANDIN_MACHINE_H

#include "emulator/emulator.h"
#include "emulator/instructions.h"

enum {
  LANES = 32,
  NAMED_BARRIERS = 16,
  STACK_BYTES = 256 * 1024,
  WINDOW_BYTES = 256 * 1024,  // of one block's shared memory
  RESERVED_BYTES = 1024,      // at the start of the window, as on the hardware
  RANK_SHIFT = 24,            // a shared address holds its block's rank, as on the hardware
  GRANULE_BYTES = 16,
  MAX_REGISTER_RANGES = 48,
};
#define ALL_LANES 0xFFFFFFFFU

// What is known of 16 bytes of shared memory.
typedef struct granule {
  uint64_t written_at;      // by an ordinary store; 0 once the async proxy is sure to see it
  uint64_t read_at;         // by the last ordinary load
  uint16_t writer, reader;  // indices into machine.threads
  uint16_t arriving;        // a bit for each byte that a copy in flight will write
  uint16_t barriers;        // a bit for each byte of an mbarrier
  uint16_t readers;         // asynchronous reads in flight
} granule;

typedef struct named_barrier {
  unsigned warps, expected_threads;
} named_barrier;

typedef struct block {
  int rank, live_threads, free_registers;   // the rank is among the running blocks
  unsigned cluster_phase, cluster_arrived;  // only in a cluster's first block
  bool awaited_grid;
  unsigned char *shared;
  unsigned shared_end;
  named_barrier barriers[NAMED_BARRIERS];
  struct thread *threads;
  struct warp *warps;
  granule *granules;
} block;

typedef struct warp {
  block *block;
  struct thread *lanes;
  unsigned live, ready, meeting;  // masks of lanes
  bool needs_all_lanes;           // for the meeting that has begun
  void (*act)(struct warp *w, unsigned lanes);
  int64_t priority;
  int registers;
  const named_barrier *awaited_barrier;
  struct product *products;  // wgmma in flight, oldest first
  int committed_products;    // groups
} warp;

// Local variables that a wgmma has used.
typedef struct register_range {
  uintptr_t begin, end;
  int in_flight;
  bool unfenced;
} register_range;

typedef struct thread {
  void *stack_pointer;
  unsigned char *stack;
  block *block;
  warp *warp;
  int index, lane;

  const char *waits_for;  // names are compared by address
  unsigned wait_key, wait_detail;
  void *operands;

  uint64_t proxy_fenced_at, awaited_wgmma_at;
  unsigned cluster_arrivals, cluster_waits;
  struct copy *copies, *stores;  // cp.async and bulk stores in flight, newest first
  int committed_copies, committed_stores;
  bool wgmma_fenced;
  int range_count;
  register_range ranges[MAX_REGISTER_RANGES];
} thread;

typedef struct machine_state {
  const function *kernel;
  const standin_launch *launch;
  int first_block, block_count, warps_per_block, live_threads;
  block blocks[MAX_RUNNING_BLOCKS];
  warp *warps;
  thread *threads;
  thread *current;  // NULL while the scheduler runs
  unsigned char *windows;
  uint64_t clock;
  struct copy *loads;  // bulk loads in flight, and arrivals that wait for cp.async
  int load_count;
} machine_state;

extern machine_state machine;

static inline block *first_in_cluster(block *b) { return b - b->rank % machine.launch->cluster; }

// schedule.c
uint64_t random_number(void);
void suspend(const char *waits_for, unsigned key, unsigned detail);
void wake(thread *t);
void wake_waiters(block *b, const char *waits_for, unsigned key);
void abandon_launch(const char *report) __attribute__((noreturn));

// Zeroed memory that is freed when the cluster ends, if not before.
void *scratch_allocate(size_t bytes);
void scratch_free(void *memory);

// report.c
void fault(const char *format, ...) __attribute__((noreturn, format(printf, 1, 2)));
void fault_with_waits(const char *message) __attribute__((noreturn));
#define CHECK(condition, ...) \
  if (!(condition)) fault(__VA_ARGS__)
void require_capability(int capability, const char *instruction);

// access.c
typedef struct place {
  block *block;
  unsigned offset;
} place;

place locate(unsigned address, bool may_be_remote);
void check_shared(place at, unsigned bytes, const char *what);  // bounds, and that the block is still there
void check_global(uintptr_t address, size_t bytes, const char *what);
void touch_shared(place at, unsigned bytes, bool writes, const thread *by);
void begin_async_write(place at, unsigned bytes, const char *what);
void check_reads_ended(place at);
void end_async_write(place at, unsigned bytes, const void *data);
void begin_async_read(place at, const char *what);  // of one granule
void end_async_read(place at, void *data);

// Where a swizzle of 32, 64 or 128 bytes (or 0, for none) puts a byte.
static inline unsigned swizzled(unsigned offset, unsigned span) {
  return span ? offset ^ (offset >> 3 & (span - 16)) : offset;
}

// warp.c: waits for the warp's other lanes to come to the same instruction. One of them calls `act`, if there is one.
void meet(const char *instruction, void *operands, void (*act)(warp *w, unsigned lanes));
void meet_whole_warp(const char *instruction, void *operands, void (*act)(warp *w, unsigned lanes));
void leave_warp(thread *t);
#define FOR_LANES(lane, mask) \
  for (unsigned rest = (mask), (lane) = 0; rest && ((lane) = (unsigned)__builtin_ctz(rest), true); rest &= rest - 1)

// barriers.c
extern const char WAITS_FOR_MBARRIER[], WAITS_FOR_NAMED_BARRIER[];
void check_mbarrier(place at);
void complete_bytes(place at, unsigned bytes);
void arrive_at(place at);
void leave_barriers(thread *t);
void describe_mbarrier(place at, char *text, size_t room);

// copies.c
void land_a_load(void);
void leave_copies(thread *t);

// wgmma.c
void touch_registers(thread *t, uintptr_t address, size_t bytes, bool writes);

// matrix.c: operands are widened to f32, in which sums of 32 integer products are exact.
enum { MAX_DEPTH = 32, MAX_COLUMNS = 256 };
typedef struct matrices {
  float a[16][MAX_DEPTH], b[MAX_DEPTH][MAX_COLUMNS];
} matrices;

int type_bytes(standin_type type);
void check_type_pair(standin_type a, standin_type b);
void widen_elements(standin_type type, const void *from, int bytes, float *to, size_t stride);
void widen_a_fragment(matrices *m, standin_type type, unsigned lane, const unsigned *registers);
void multiply(const matrices *m, standin_type type, int columns, bool accumulates, void *const d[LANES]);

#endif
