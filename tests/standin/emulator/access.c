// Checks every access to memory. Kernels are compiled with the thread and undefined-behaviour sanitizers' calls but
// without their libraries: the functions at the end of this file take those calls.
#include <string.h>

#include "emulator/machine.h"

enum { ACCESSES_PER_TURN = 1 << 20 };

static int shown(place at) { return (int)at.offset - RESERVED_BYTES; }
static granule *granule_at(place at) { return &at.block->granules[at.offset / GRANULE_BYTES]; }

// Splits a range at the granules' boundaries: takes its first piece off, and gives a bit for each byte of that.
static uint16_t take_piece(place *at, unsigned *bytes, granule **g) {
  const unsigned first = at->offset % GRANULE_BYTES, room = GRANULE_BYTES - first;
  const unsigned count = *bytes < room ? *bytes : room;
  *g = granule_at(*at);
  at->offset += count, *bytes -= count;
  return (uint16_t)(((1U << count) - 1) << first);
}

place locate(unsigned address, bool may_be_remote) {
  const int rank = (int)(address >> RANK_SHIFT);
  CHECK(rank < machine.block_count && address % (1U << RANK_SHIFT) < WINDOW_BYTES, "%#x is not a shared address",
        address);
  CHECK(may_be_remote || rank == machine.current->block->rank, "%#x is not in this block's shared memory", address);
  return (place){&machine.blocks[rank], address % (1U << RANK_SHIFT)};
}

void check_shared(place at, unsigned bytes, const char *what) {
  CHECK(at.offset >= RESERVED_BYTES && at.offset + bytes <= at.block->shared_end,
        "%s of %u bytes at shared byte %d overruns the block's %u", what, bytes, shown(at),
        at.block->shared_end - RESERVED_BYTES);
  CHECK(at.block->live_threads, "%s reaches the shared memory of block %d, which has exited", what,
        machine.first_block + at.block->rank);
}

void check_global(uintptr_t address, size_t bytes, const char *what) {
  CHECK(memory_owner(address, bytes) == machine.launch->device,
        "%s of %zu bytes at %#zx is outside the memory of device %d", what, bytes, address, machine.launch->device);
  CHECK(!machine.launch->overlaps || !machine.current || machine.current->block->awaited_grid,
        "%s of global memory comes before griddepcontrol.wait", what);
}

static void check_idle(const granule *g, uint16_t mask, bool writes, place at, const char *what) {
  CHECK(!(g->arriving & mask), "%s at shared byte %d races with a copy that has not been waited for", what, shown(at));
  CHECK(!(g->barriers & mask), "%s at shared byte %d hits an mbarrier", what, shown(at));
  CHECK(!writes || !g->readers, "%s at shared byte %d races with a wgmma or bulk store that has not been waited for",
        what, shown(at));
}

void touch_shared(place at, unsigned bytes, bool writes, const thread *by) {
  const char *what = writes ? "a write" : "a read";
  check_shared(at, bytes, what);
  for (granule *g = NULL; bytes;) {
    const place piece = at;
    const uint16_t mask = take_piece(&at, &bytes, &g);
    check_idle(g, mask, writes, piece, what);
    if (writes) g->written_at = ++machine.clock, g->writer = (uint16_t)(by - machine.threads);
    if (!writes) g->read_at = ++machine.clock, g->reader = (uint16_t)(by - machine.threads);
  }
}

void begin_async_write(place at, unsigned bytes, const char *what) {
  check_shared(at, bytes, what);
  for (granule *g = NULL; bytes;) {
    const place piece = at;
    const uint16_t mask = take_piece(&at, &bytes, &g);
    check_idle(g, mask, true, piece, what);
    g->arriving |= mask;
  }
}

// On the hardware an arrival at an mbarrier can overtake the loads before it. Those that a wgmma used have ended.
void check_reads_ended(place at) {
  const granule *g = granule_at(at);
  const thread *reader = &machine.threads[g->reader], *loader = machine.current;
  CHECK(g->read_at <= reader->proxy_fenced_at || g->read_at <= reader->awaited_wgmma_at ||
            (loader->block == at.block && g->read_at <= loader->proxy_fenced_at),
        "a bulk load at shared byte %d follows a read by thread %d with no fence.proxy.async between them", shown(at),
        reader->index);
}

void end_async_write(place at, unsigned bytes, const void *data) {
  memcpy(at.block->shared + at.offset, data, bytes);
  for (granule *g = NULL; bytes;) {
    const uint16_t mask = take_piece(&at, &bytes, &g);
    g->arriving &= (uint16_t)~mask;
    g->written_at = 0;
  }
}

// The proxy fence may be the writer's, before the two synchronise, or the reader's, after.
void begin_async_read(place at, const char *what) {
  check_shared(at, GRANULE_BYTES, what);
  granule *g = granule_at(at);
  check_idle(g, UINT16_MAX, false, at, what);
  CHECK(
      g->written_at <= machine.threads[g->writer].proxy_fenced_at || g->written_at <= machine.current->proxy_fenced_at,
      "%s at shared byte %d follows a write by thread %d with no fence.proxy.async between them", what, shown(at),
      machine.threads[g->writer].index);
  g->readers++;
}

void end_async_read(place at, void *data) {
  memcpy(data, at.block->shared + at.offset, GRANULE_BYTES);
  granule_at(at)->readers--;
}

void standin_fence_async_proxy(void) {
  require_capability(90, "fence.proxy.async");
  machine.current->proxy_fenced_at = machine.clock;
}

void standin_grid_dependency_wait(void) {
  require_capability(90, "griddepcontrol");
  machine.current->block->awaited_grid = true;
}

void *standin_dynamic_shared(void) { return machine.current->block->shared + RESERVED_BYTES; }

static bool find_shared(uintptr_t address, place *at) {
  const uintptr_t distance = address - (uintptr_t)machine.windows;
  if (distance >= (uintptr_t)machine.block_count * WINDOW_BYTES) return false;
  *at = (place){&machine.blocks[distance / WINDOW_BYTES], distance % WINDOW_BYTES};
  return true;
}

unsigned standin_shared_address(const void *pointer) {
  place at;
  CHECK(find_shared((uintptr_t)pointer, &at), "%p does not point into shared memory", pointer);
  return (unsigned)at.block->rank << RANK_SHIFT | at.offset;
}

void *standin_shared_pointer(unsigned address) {
  const place at = locate(address, true);
  return at.block->shared + at.offset;
}

unsigned standin_map_to_rank(unsigned address, unsigned rank) {
  require_capability(90, "mapa");
  CHECK(rank < (unsigned)machine.launch->cluster, "mapa names rank %u of %d", rank, machine.launch->cluster);
  return (unsigned)first_in_cluster(machine.current->block)[rank].rank << RANK_SHIFT | locate(address, true).offset;
}

static void touch_other(uintptr_t address, size_t bytes, bool writes) {
  static unsigned accesses;
  const standin_kernel *module = machine.kernel->emulated;
  place at;
  if (++accesses % ACCESSES_PER_TURN == 0) standin_yield();
  if (find_shared(address, &at))
    touch_shared(at, (unsigned)bytes, writes, machine.current);
  else if (address < (uintptr_t)module->begin || address >= (uintptr_t)module->end)
    check_global(address, bytes, writes ? "a write" : "a read");
}

static inline void touch(const volatile void *pointer, size_t bytes, bool writes) {
  thread *t = machine.current;
  if (!t) return;  // a module's initialisers
  if ((uintptr_t)pointer - (uintptr_t)t->stack >= STACK_BYTES)
    touch_other((uintptr_t)pointer, bytes, writes);
  else if (t->range_count)
    touch_registers(t, (uintptr_t)pointer, bytes, writes);
}

void standin_access(const volatile void *pointer, unsigned bytes, int writes) {
  CHECK((uintptr_t)pointer % bytes == 0, "an access of %u bytes at %#zx is misaligned", bytes, (uintptr_t)pointer);
  touch(pointer, bytes, writes);
}

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the compiler chooses these names
#define SIZED_HOOKS(kind, bytes)                                                         \
  void __tsan_##kind##read##bytes(const void *pointer) { touch(pointer, bytes, false); } \
  void __tsan_##kind##write##bytes(const void *pointer) { touch(pointer, bytes, true); }
#define HOOKS(bytes) SIZED_HOOKS(, bytes) SIZED_HOOKS(unaligned_, bytes)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __tsan_read_range(const void *pointer, size_t bytes) { touch(pointer, bytes, false); }
void __tsan_write_range(const void *pointer, size_t bytes) { touch(pointer, bytes, true); }
void __tsan_init(void) {}

void *__tsan_memmove(void *to, const void *from, size_t bytes) {
  touch(from, bytes, false);
  touch(to, bytes, true);
  return memmove(to, from, bytes);
}

void *__tsan_memcpy(void *to, const void *from, size_t bytes) { return __tsan_memmove(to, from, bytes); }

void *__tsan_memset(void *to, int value, size_t bytes) {
  touch(to, bytes, true);
  return memset(to, value, bytes);
}

void __ubsan_handle_type_mismatch_v1(const void *site, uintptr_t pointer) {
  (void)site;
  fault("an access at %#zx is misaligned for its type", pointer);
}

void __ubsan_handle_out_of_bounds(const void *site, intptr_t index) {
  (void)site;
  fault("index %d is outside its array", (int)index);
}

void __ubsan_handle_divrem_overflow(void) { fault("an integer is divided by zero"); }
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
