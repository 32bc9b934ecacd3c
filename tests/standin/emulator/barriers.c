// Named barriers, the cluster barrier and mbarriers.
#include <stdio.h>
#include <string.h>

#include "emulator/machine.h"

const char WAITS_FOR_MBARRIER[] = "an mbarrier", WAITS_FOR_NAMED_BARRIER[] = "a named barrier";
static const char WAITS_FOR_CLUSTER[] = "the cluster barrier";

static void try_to_open(block *b, unsigned id) {
  named_barrier *barrier = &b->barriers[id];
  unsigned live_warps = 0;
  for (int i = 0; i < machine.warps_per_block; i++) live_warps |= (unsigned)(b->warps[i].live != 0) << i;
  const bool complete = barrier->expected_threads
                            ? (unsigned)__builtin_popcount(barrier->warps) * LANES == barrier->expected_threads
                            : barrier->warps && !(live_warps & ~barrier->warps);
  if (!complete) return;
  FOR_LANES(i, barrier->warps) {
    if (b->warps[i].awaited_barrier == barrier) b->warps[i].awaited_barrier = NULL;
  }
  *barrier = (named_barrier){0};
  wake_waiters(b, WAITS_FOR_NAMED_BARRIER, id);
}

typedef struct arrival {
  unsigned id, threads;
  int waits;
} arrival;

static void arrive_as_warp(warp *w, unsigned lanes) {
  const arrival *first = w->lanes[__builtin_ctz(lanes)].operands;
  named_barrier *barrier = &w->block->barriers[first->id];
  const unsigned bit = 1U << (w - w->block->warps);
  FOR_LANES(lane, lanes) {
    const arrival *mine = w->lanes[lane].operands;
    CHECK(mine->id == first->id && mine->threads == first->threads && mine->waits == first->waits,
          "the lanes of a warp disagree about a named barrier");
  }
  CHECK(!(barrier->warps & bit), "the warp comes to named barrier %u twice before it opens", first->id);
  CHECK(!barrier->warps || barrier->expected_threads == first->threads,
        "named barrier %u is given %u threads here and %u by another warp", first->id, first->threads,
        barrier->expected_threads);
  barrier->warps |= bit, barrier->expected_threads = first->threads;
  if (first->waits) w->awaited_barrier = barrier;
  try_to_open(w->block, first->id);
}

void standin_named_barrier(unsigned id, unsigned threads, int waits) {
  const warp *w = machine.current->warp;
  CHECK(id < NAMED_BARRIERS, "there is no named barrier %u", id);
  CHECK(threads % LANES == 0 && (threads || waits), "a named barrier cannot count %u threads", threads);
  arrival mine = {id, threads, waits};
  meet("a named barrier, for the rest of the warp", &mine, arrive_as_warp);
  while (waits && w->awaited_barrier) suspend(WAITS_FOR_NAMED_BARRIER, id, 0);
}

static void try_to_open_cluster(block *cluster) {
  int live_threads = 0;
  for (int rank = 0; rank < machine.launch->cluster; rank++) live_threads += cluster[rank].live_threads;
  if (!cluster->cluster_arrived || cluster->cluster_arrived < (unsigned)live_threads) return;
  cluster->cluster_arrived = 0;
  cluster->cluster_phase++;
  for (int rank = 0; rank < machine.launch->cluster; rank++) wake_waiters(&cluster[rank], WAITS_FOR_CLUSTER, 0);
}

void standin_cluster_arrive(void) {
  thread *t = machine.current;
  require_capability(90, "barrier.cluster");
  CHECK(t->cluster_arrivals == t->cluster_waits, "arrives at the cluster barrier twice without waiting");
  t->cluster_arrivals++;
  first_in_cluster(t->block)->cluster_arrived++;
  try_to_open_cluster(first_in_cluster(t->block));
}

void standin_cluster_wait(void) {
  thread *t = machine.current;
  CHECK(t->cluster_arrivals == ++t->cluster_waits, "waits at the cluster barrier without arriving");
  while (first_in_cluster(t->block)->cluster_phase < t->cluster_arrivals) suspend(WAITS_FOR_CLUSTER, 0, 0);
}

// Threads that have exited count as having arrived at the barriers that await everyone.
void leave_barriers(thread *t) {
  block *cluster = first_in_cluster(t->block);
  if (t->cluster_arrivals > cluster->cluster_phase) cluster->cluster_arrived--;
  try_to_open_cluster(cluster);
  if (t->warp->live) return;
  for (unsigned id = 0; id < NAMED_BARRIERS; id++)
    if (t->block->barriers[id].warps) try_to_open(t->block, id);
}

enum { MBARRIER_BYTES = 8, MAX_COUNT = (1 << 20) - 1 };

typedef struct mbarrier {
  int64_t bytes : 23;
  uint64_t pending : 20, expected : 20, parity : 1;
} mbarrier;
_Static_assert(sizeof(mbarrier) == MBARRIER_BYTES, "an mbarrier lives in the kernel's 8 bytes");

static mbarrier *state_of(place at) { return (mbarrier *)(at.block->shared + at.offset); }
static uint16_t *marks_of(place at) { return &at.block->granules[at.offset / GRANULE_BYTES].barriers; }
static uint16_t mark_of(place at) { return (uint16_t)(0xFF << at.offset % GRANULE_BYTES); }

void check_mbarrier(place at) {
  check_shared(at, MBARRIER_BYTES, "an mbarrier operation");
  CHECK(at.offset % MBARRIER_BYTES == 0 && *marks_of(at) & mark_of(at),
        "no mbarrier has been initialised at shared byte %u of block %d", at.offset - RESERVED_BYTES,
        machine.first_block + at.block->rank);
}

static place find_mbarrier(unsigned address, bool may_be_remote) {
  const place at = locate(address, may_be_remote);
  check_mbarrier(at);
  return at;
}

void describe_mbarrier(place at, char *text, size_t room) {
  const mbarrier *m = state_of(at);
  (void)snprintf(text, room, "it lacks %d of %d arrivals and %d bytes", (int)m->pending, (int)m->expected,
                 (int)m->bytes);
}

void standin_mbarrier_init(unsigned barrier, unsigned count) {
  const place at = locate(barrier, false);
  CHECK(barrier % MBARRIER_BYTES == 0, "the mbarrier at %#x is misaligned", barrier);
  CHECK(count >= 1 && count <= MAX_COUNT, "an mbarrier cannot count %u arrivals", count);
  touch_shared(at, MBARRIER_BYTES, true, machine.current);
  *marks_of(at) |= mark_of(at);
  *state_of(at) = (mbarrier){.pending = count, .expected = count};
}

static void update(place at, unsigned arrivals, int64_t bytes) {
  mbarrier *m = state_of(at);
  CHECK(arrivals <= m->pending, "the mbarrier at shared byte %u gets more than its %d arrivals in one phase",
        at.offset - RESERVED_BYTES, (int)m->expected);
  bytes += m->bytes;
  CHECK(bytes >= -MAX_COUNT && bytes <= MAX_COUNT, "an mbarrier's count of bytes is out of range");
  m->pending -= arrivals, m->bytes = bytes;
  if (m->pending || m->bytes) return;
  m->pending = m->expected, m->parity ^= 1;
  wake_waiters(at.block, WAITS_FOR_MBARRIER, at.offset);
}

void complete_bytes(place at, unsigned bytes) {
  check_mbarrier(at);
  update(at, 0, -(int64_t)bytes);
}

void arrive_at(place at) {
  check_mbarrier(at);
  update(at, 1, 0);
}

void standin_mbarrier_arrive(unsigned barrier, unsigned expected_bytes) {
  update(find_mbarrier(barrier, true), 1, expected_bytes);
}

void standin_mbarrier_complete(unsigned barrier, unsigned bytes) { complete_bytes(locate(barrier, true), bytes); }

int standin_mbarrier_test(unsigned barrier, unsigned parity) {
  CHECK(parity <= 1, "%u is not a parity", parity);
  return state_of(find_mbarrier(barrier, false))->parity != parity;
}

// A waiter looks again only when it next runs, so one that is lapped misses its phase, as it may on the hardware.
void standin_mbarrier_wait(unsigned barrier, unsigned parity) {
  const place at = find_mbarrier(barrier, false);
  while (!standin_mbarrier_test(barrier, parity)) suspend(WAITS_FOR_MBARRIER, at.offset, parity);
}
