// Each CUDA thread is a fiber. Clusters run one at a time, in a shuffled order, unless the launch is cooperative. Warps
// and the copy engine get random priorities, and the highest that can run does, so some race as far ahead as they can
// while others starve.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "emulator/machine.h"

enum {
  MAX_FIBERS = MAX_RUNNING_BLOCKS * MAX_THREADS,
  STACK_PITCH = STACK_BYTES + 448,  // spreads the stacks' tops over the cache's sets
  CLUSTER_SECONDS = 30,             // of processor time, after which a cluster counts as looping forever
  REGISTER_FILE = 65536,
};

machine_state machine;

static void *scheduler_stack_pointer, *caller_stack_pointer;
static unsigned char *stacks;
static granule *granules;
static uint64_t random_state;
static int64_t lowest_priority;
static const char *fault_report;

// Saves the registers that a call must preserve, and resumes the fiber whose stack pointer is `to`.
void standin_switch(void **from, void *to);
__asm__(
    ".text\n.globl standin_switch\n.hidden standin_switch\n.type standin_switch, @function\nstandin_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax\n");

static void *start_fiber(unsigned char *stack, void (*entry)(void)) {
  enum { SAVED_REGISTERS = 6, WORDS = SAVED_REGISTERS + 2 };
  uintptr_t *frame = (uintptr_t *)(stack + STACK_BYTES) - WORDS;
  memset(frame, 0, WORDS * sizeof *frame);
  frame[SAVED_REGISTERS] = (uintptr_t)entry;
  return frame;
}

uint64_t random_number(void) {
  uint64_t x = random_state += UINT64_C(0x9E3779B97F4A7C15);
  x = (x ^ x >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
  x = (x ^ x >> 27) * UINT64_C(0x94D049BB133111EB);
  return x ^ x >> 31;
}

static int64_t random_priority(void) { return (int64_t)(random_number() >> 44); }

typedef struct scratch {
  struct scratch *next, *previous;
} scratch;

static scratch scratches = {&scratches, &scratches};

void *scratch_allocate(size_t bytes) {
  scratch *s = calloc(1, sizeof *s + bytes);
  CHECK(s, "the emulator is out of memory");
  *s = (scratch){scratches.next, &scratches};
  s->next->previous = scratches.next = s;
  return s + 1;
}

void scratch_free(void *memory) {
  scratch *s = (scratch *)memory - 1;
  s->next->previous = s->previous;
  s->previous->next = s->next;
  free(s);
}

static void free_all_scratch(void) {
  for (scratch *s = scratches.next, *next = NULL; s != &scratches; s = next) {
    next = s->next;
    free(s);
  }
  scratches = (scratch){&scratches, &scratches};
}

void suspend(const char *waits_for, unsigned key, unsigned detail) {
  thread *t = machine.current;
  t->waits_for = waits_for, t->wait_key = key, t->wait_detail = detail;
  t->warp->ready &= ~(1U << t->lane);
  standin_switch(&t->stack_pointer, scheduler_stack_pointer);
}

void wake(thread *t) {
  t->waits_for = NULL;
  t->warp->ready |= 1U << t->lane;
}

void wake_waiters(block *b, const char *waits_for, unsigned key) {
  for (int i = 0; i < machine.warps_per_block; i++) {
    warp *w = &b->warps[i];
    FOR_LANES(lane, w->live & ~w->ready & ~w->meeting) {
      if (w->lanes[lane].waits_for == waits_for && w->lanes[lane].wait_key == key) wake(&w->lanes[lane]);
    }
  }
}

void standin_yield(void) {
  thread *t = machine.current;
  t->warp->priority = --lowest_priority;
  standin_switch(&t->stack_pointer, scheduler_stack_pointer);
}

void abandon_launch(const char *report) {
  void *unused = NULL;
  fault_report = report;
  standin_switch(&unused, caller_stack_pointer);
  abort();
}

static void run_thread(void) {
  static _Alignas(128) unsigned char parameters[STANDIN_PARAMETER_BYTES];
  memcpy(parameters, machine.launch->parameters, (size_t)machine.launch->parameter_bytes);
  machine.kernel->emulated->run(parameters);
  thread *t = machine.current;
  CHECK(!t->warp->products, "exits with a wgmma in flight");
  t->block->live_threads--;
  machine.live_threads--;
  leave_copies(t);
  leave_warp(t);
  leave_barriers(t);
  suspend(NULL, 0, 0);
}

// What ptxas gives each thread of a kernel that uses setmaxnreg.
static int registers_at_launch(void) {
  const int *bounds = machine.kernel->emulated->bounds;
  if (!bounds || !bounds[1]) return 0;
  const int share = REGISTER_FILE / ((bounds[0] + 127) / 128 * 128 * bounds[1]) / 8 * 8;
  return share < 256 ? share : 256;
}

static void start_block(int rank) {
  const size_t warps = (size_t)machine.warps_per_block;
  block *b = &machine.blocks[rank];
  *b = (block){.rank = rank,
               .live_threads = machine.launch->threads,
               .shared = machine.windows + (size_t)rank * WINDOW_BYTES,
               .shared_end = RESERVED_BYTES + (unsigned)machine.launch->shared_bytes,
               .threads = machine.threads + rank * warps * LANES,
               .warps = machine.warps + rank * warps,
               .granules = granules + (size_t)rank * (WINDOW_BYTES / GRANULE_BYTES)};
  memset(b->shared, POISON, b->shared_end);
  memset(b->granules, 0, (b->shared_end / GRANULE_BYTES + 1) * sizeof(granule));
  for (size_t i = 0; i < warps; i++)
    b->warps[i] = (warp){
        .block = b, .lanes = b->threads + i * LANES, .priority = random_priority(), .registers = registers_at_launch()};
  for (int i = 0; i < machine.launch->threads; i++) {
    thread *t = &b->threads[i];
    memset(t, 0, offsetof(thread, ranges));
    t->block = b, t->warp = &b->warps[i / LANES], t->index = i, t->lane = i % LANES;
    t->stack = stacks + (size_t)(t - machine.threads) * STACK_PITCH;
    t->stack_pointer = start_fiber(t->stack, run_thread);
    t->warp->ready = t->warp->live |= 1U << t->lane;
  }
}

static warp *most_urgent_warp(void) {
  warp *best = NULL;
  for (warp *w = machine.warps, *end = w + (ptrdiff_t)machine.block_count * machine.warps_per_block; w < end; w++)
    if (w->ready && (!best || w->priority > best->priority)) best = w;
  return best;
}

// Each lane runs alone until it has to wait, so lanes that rely on running in step go wrong.
static void run_lanes(warp *w) {
  const unsigned order = (unsigned)random_number(), ready = w->ready;
  for (unsigned i = 0; i < LANES; i++) {
    const unsigned lane = (i * (order | 1) + (order >> 8)) % LANES;
    if (!(ready >> lane & 1)) continue;
    machine.current = &w->lanes[lane];
    standin_switch(&scheduler_stack_pointer, machine.current->stack_pointer);
  }
  machine.current = NULL;
}

static time_t processor_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec;
}

static void run_cluster(int first_block) {
  machine.first_block = first_block;
  machine.live_threads = machine.block_count * machine.launch->threads;
  for (int rank = 0; rank < machine.block_count; rank++) start_block(rank);

  // In half of the clusters a load lands only when no warp can go on without one.
  const int64_t copy_priority = random_number() & 1 ? random_priority() : -1;
  const bool priorities_drift = random_number() & 1;
  const time_t deadline = processor_seconds() + CLUSTER_SECONDS;
  for (unsigned turn = 1; machine.live_threads; turn++) {
    warp *w = most_urgent_warp();
    if (machine.loads && (!w || copy_priority > w->priority)) {
      land_a_load();
      continue;
    }
    if (!w) fault_with_waits("deadlock");
    if (priorities_drift && random_number() % 64 == 0) w->priority = random_priority();
    if ((turn % 1024 == 0 || w->priority < 0) && processor_seconds() > deadline) fault_with_waits("endless loop");
    run_lanes(w);
  }
  free_all_scratch();
}

static void run_grid(void) {
  const uint64_t clusters = (uint64_t)(machine.launch->blocks / machine.block_count);
  const uint64_t first = random_number() % clusters, prime = UINT64_C(4294967291);
  const uint64_t step = random_number() & 1 ? prime % clusters : clusters - prime % clusters;
  for (uint64_t i = 0; i < clusters; i++) run_cluster((int)((first + i * step) % clusters) * machine.block_count);
  abandon_launch(NULL);
}

static void *reserve(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) abort();  // NOLINT(performance-no-int-to-ptr)
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return memory;
}

const char *emulate(const function *kernel, const standin_launch *launch, uint64_t seed) {
  if (!stacks) {
    stacks = reserve((size_t)(MAX_FIBERS + 1) * STACK_PITCH);
    granules = reserve((size_t)MAX_RUNNING_BLOCKS * (WINDOW_BYTES / GRANULE_BYTES) * sizeof(granule));
    machine.threads = reserve(MAX_FIBERS * sizeof(thread));
    machine.warps = reserve(MAX_FIBERS / LANES * sizeof(warp));
    machine.windows = reserve((size_t)MAX_RUNNING_BLOCKS * WINDOW_BYTES);
  }
  random_state = seed;
  machine.kernel = kernel, machine.launch = launch;
  machine.block_count = launch->cooperative ? launch->blocks : launch->cluster;
  if (machine.block_count > MAX_RUNNING_BLOCKS) return "the emulator cannot run so many blocks at once";
  machine.warps_per_block = (launch->threads + LANES - 1) / LANES;
  machine.current = NULL, machine.loads = NULL, machine.load_count = 0;
  // The scheduler is a fiber too, so that a fault anywhere can come straight back here.
  standin_switch(&caller_stack_pointer, start_fiber(stacks + (size_t)MAX_FIBERS * STACK_PITCH, run_grid));
  free_all_scratch();
  return fault_report;
}

unsigned standin_special_register(standin_special which) {
  const thread *t = machine.current;
  switch (which) {
    case STANDIN_THREAD: return (unsigned)t->index;
    case STANDIN_BLOCK: return (unsigned)(machine.first_block + t->block->rank);
    case STANDIN_THREADS: return (unsigned)machine.launch->threads;
    default: return (unsigned)machine.launch->blocks;
  }
}
