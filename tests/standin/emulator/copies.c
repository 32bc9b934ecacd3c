// Asynchronous copies. Each claims its shared memory when it is issued, and moves its data as late as it may.
#include <string.h>

#include "emulator/machine.h"

// Global memory is a box of a tensor. Copies without a tensor map describe a tensor of bytes.
typedef struct copy {
  struct copy *next;
  struct copy *awaited;  // of an arrival, which has no bytes of its own: the cp.async before it
  int group;
  place shared, barrier;
  unsigned bytes;
  standin_tensor_map map;
  int64_t at[5];
  bool has_read;
  unsigned char data[];  // of a store, from when it has read until it writes
} copy;

static place granule_of(const copy *c, unsigned offset) {
  return (place){c->shared.block, swizzled(c->shared.offset + offset, c->map.swizzle_bytes)};
}

// The part of the box's 16 bytes from `offset` that is inside the tensor. Boxes start at multiples of 16 bytes, so
// that part is never cut at its start.
static size_t global_part(const copy *c, unsigned offset, unsigned char **pointer) {
  const standin_tensor_map *map = &c->map;
  const unsigned width = map->rank == 1 ? c->bytes : map->box[0] * map->element_bytes;
  const int64_t first = c->at[0] * map->element_bytes + offset % width;
  const int64_t room = (int64_t)map->size[0] * map->element_bytes - first;
  if (first < 0 || room <= 0) return 0;
  uint64_t address = map->address + (uint64_t)first;
  for (unsigned i = 1, rest = offset / width; i < map->rank; rest /= map->box[i++]) {
    const int64_t index = c->at[i] + rest % map->box[i];
    if (index < 0 || (uint64_t)index >= map->size[i]) return 0;
    address += (uint64_t)index * map->stride_bytes[i];
  }
  *pointer = (unsigned char *)(uintptr_t)address;  // NOLINT(performance-no-int-to-ptr)
  return room < GRANULE_BYTES ? (size_t)room : GRANULE_BYTES;
}

static void check_global_parts(const copy *c, const char *what) {
  for (unsigned offset = 0; offset < c->bytes; offset += GRANULE_BYTES) {
    unsigned char *pointer = NULL;
    const size_t bytes = global_part(c, offset, &pointer);
    if (bytes) check_global((uintptr_t)pointer, bytes, what);
  }
}

// To nearest, with ties to even. A NaN stays one.
static void round_to_tf32(unsigned char *data) {
  for (int offset = 0; offset < GRANULE_BYTES; offset += 4) {
    uint32_t bits;
    memcpy(&bits, data + offset, 4);
    const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    bits = (is_nan ? 0x7FFFFFFF : bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU;
    memcpy(data + offset, &bits, 4);
  }
}

static void write_shared(const copy *c) {
  enum { TFLOAT32 = 11 };  // of CUtensorMapDataType
  for (unsigned offset = 0; offset < c->bytes; offset += GRANULE_BYTES) {
    unsigned char data[GRANULE_BYTES] = {0}, *pointer = NULL;
    const size_t bytes = global_part(c, offset, &pointer);
    if (bytes) memcpy(data, pointer, bytes);
    if (c->map.type == TFLOAT32) round_to_tf32(data);
    end_async_write(granule_of(c, offset), c->bytes < GRANULE_BYTES ? c->bytes : GRANULE_BYTES, data);
  }
}

static copy plain_copy(const void *global, unsigned global_bytes, unsigned bytes) {
  return (copy){.bytes = bytes,
                .map = {.address = (uintptr_t)global, .size = {global_bytes}, .rank = 1, .element_bytes = 1}};
}

static copy box_copy(const void *map, int rank, const int *at) {
  require_capability(90, "cp.async.bulk.tensor");
  CHECK((uintptr_t)map % 64 == 0, "the tensor map at %p is not aligned to 64 bytes", map);
  standin_access(map, 8, false);
  copy c = {0};
  memcpy(&c.map, map, sizeof c.map);
  CHECK(c.map.magic == STANDIN_TENSOR_MAP_MAGIC, "%p is not an encoded tensor map", map);
  if (!at) return c;
  CHECK(c.map.rank == rank, "a copy with %d coordinates uses a tensor map of rank %d", rank, c.map.rank);
  CHECK((int64_t)at[0] * c.map.element_bytes % 16 == 0, "the box starts at element %d, not a multiple of 16 bytes",
        at[0]);
  CHECK(!c.map.swizzle_bytes || c.map.box[0] * c.map.element_bytes == c.map.swizzle_bytes,
        "the emulator lacks boxes that are narrower than their swizzle");
  c.bytes = c.map.element_bytes;
  for (int i = 0; i < rank; i++) c.at[i] = at[i], c.bytes *= c.map.box[i];
  return c;
}

static void push(copy **list, const copy *c, size_t data_bytes) {
  copy *kept = scratch_allocate(sizeof *kept + data_bytes);
  *kept = *c;
  kept->next = *list;
  *list = kept;
}

void standin_copy_async(unsigned to, const void *from, unsigned bytes, unsigned source_bytes) {
  thread *t = machine.current;
  CHECK((bytes == 4 || bytes == 8 || bytes == 16) && source_bytes <= bytes, "cp.async cannot copy %u of %u bytes",
        source_bytes, bytes);
  CHECK(to % bytes == 0 && (uintptr_t)from % bytes == 0, "a cp.async of %u bytes from %p to %#x is misaligned", bytes,
        from, to);
  copy c = plain_copy(from, source_bytes, bytes);
  c.shared = locate(to, false), c.group = t->committed_copies;
  check_global_parts(&c, "a cp.async");
  begin_async_write(c.shared, bytes, "a cp.async");
  push(&t->copies, &c, 0);
}

void standin_copy_commit(void) { machine.current->committed_copies++; }

static void finish_copies(thread *t, int groups) {
  copy **link = &t->copies;
  while (*link && (*link)->group >= groups) link = &(*link)->next;
  while (*link) {
    copy *c = *link;
    *link = c->next;
    write_shared(c);
    if (t->block->live_threads) touch_shared(c->shared, c->bytes, true, t);
    scratch_free(c);
  }
}

void standin_copy_wait(int pending_groups) {
  finish_copies(machine.current, machine.current->committed_copies - pending_groups);
}

void standin_copy_arrive(unsigned barrier) {
  thread *t = machine.current;
  const place signal = locate(barrier, false);
  check_mbarrier(signal);
  push(&machine.loads, &(copy){.awaited = t->copies, .shared = signal, .barrier = signal}, 0);
  machine.load_count++;
  t->copies = NULL;
}

static void land_before_arrival(const copy *arrival) {
  for (copy *c = arrival->awaited, *next = NULL; c; c = next) {
    next = c->next;
    write_shared(c);
    scratch_free(c);
  }
  arrive_at(arrival->barrier);
}

static void start_load(copy c, unsigned to, unsigned barrier, unsigned ranks) {
  const place destination = locate(to, true), signal = locate(barrier, true);
  CHECK(destination.block == signal.block, "a bulk load and its mbarrier are in different blocks");
  CHECK(ranks < 1U << machine.launch->cluster, "the multicast mask %#x exceeds the cluster", ranks);
  check_global_parts(&c, "a bulk load");
  block *cluster = first_in_cluster(destination.block);
  FOR_LANES(rank, ranks ? ranks : 1U << (destination.block - cluster)) {
    c.shared = (place){&cluster[rank], destination.offset};
    c.barrier = (place){&cluster[rank], signal.offset};
    check_mbarrier(c.barrier);
    for (unsigned offset = 0; offset < c.bytes; offset += GRANULE_BYTES) {
      begin_async_write(granule_of(&c, offset), GRANULE_BYTES, "a bulk load");
      check_reads_ended(granule_of(&c, offset));
    }
    push(&machine.loads, &c, 0);
    machine.load_count++;
  }
}

void standin_tensor_load(unsigned to, const void *map, int rank, const int *at, unsigned barrier, unsigned ranks) {
  CHECK(to % 128 == 0, "a tensor load's destination %#x is not aligned to 128 bytes", to);
  start_load(box_copy(map, rank, at), to, barrier, ranks);
}

void standin_tensor_prefetch(const void *map, int rank, const int *at) { box_copy(map, rank, at); }

// Loads land in any order.
void land_a_load(void) {
  copy **link = &machine.loads;
  for (uint64_t skipped = random_number() % (uint64_t)machine.load_count--; skipped; skipped--) link = &(*link)->next;
  copy *c = *link;
  *link = c->next;
  if (c->bytes) {
    write_shared(c);
    complete_bytes(c->barrier, c->bytes);
  } else {
    land_before_arrival(c);
  }
  scratch_free(c);
}

void standin_tensor_store(unsigned from, const void *map, int rank, const int *at) {
  thread *t = machine.current;
  CHECK(from % 128 == 0, "a tensor store's source %#x is not aligned to 128 bytes", from);
  copy c = box_copy(map, rank, at);
  for (int i = 0; i < rank; i++) CHECK(at[i] >= 0, "coordinate %d of a tensor store is %d", i, at[i]);
  const uint64_t line_bytes = c.map.size[0] * c.map.element_bytes;
  CHECK(line_bytes % 16 == 0 || (uint64_t)at[0] + c.map.box[0] <= c.map.size[0],
        "a tensor store writes whole pieces of 16 bytes, so it overruns lines of %zu", (size_t)line_bytes);
  c.shared = locate(from, false), c.group = t->committed_stores;
  check_global_parts(&c, "a tensor store");
  for (unsigned offset = 0; offset < c.bytes; offset += GRANULE_BYTES)
    begin_async_read(granule_of(&c, offset), "a tensor store");
  push(&t->stores, &c, c.bytes);
}

void standin_bulk_commit(void) { machine.current->committed_stores++; }

static void read_shared(copy *c) {
  for (unsigned offset = 0; !c->has_read && offset < c->bytes; offset += GRANULE_BYTES)
    end_async_read(granule_of(c, offset), c->data + offset);
  c->has_read = true;
}

static void write_global(const copy *c) {
  for (unsigned offset = 0; offset < c->bytes; offset += GRANULE_BYTES) {
    unsigned char *pointer = NULL;
    const size_t bytes = global_part(c, offset, &pointer);
    if (bytes) memcpy(pointer, c->data + offset, bytes);
  }
}

void standin_bulk_wait(int pending_groups, int reads_only) {
  thread *t = machine.current;
  for (copy **link = &t->stores; *link;) {
    copy *c = *link;
    const bool awaited = c->group < t->committed_stores - pending_groups;
    if (awaited) read_shared(c);
    if (awaited && !reads_only) {
      *link = c->next;
      write_global(c);
      scratch_free(c);
    } else {
      link = &c->next;
    }
  }
}

void leave_copies(thread *t) {
  finish_copies(t, t->committed_copies + 1);
  for (const copy *c = t->stores; c; c = c->next)
    CHECK(c->has_read, "exits before a tensor store is known to have read its shared memory");
  standin_bulk_wait(0, false);
  for (const copy *c = machine.loads; c && !t->block->live_threads; c = c->next)
    CHECK(c->shared.block != t->block, "the block exits while a bulk load into it is in flight");
}
