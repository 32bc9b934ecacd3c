// wgmma. Each warp computes its own 16 rows, and only when it waits for them: until then it holds on to its operands
// in shared memory and to its registers, and whatever touches them is a fault.
#include <string.h>

#include "emulator/machine.h"

typedef struct layout {
  unsigned start, leading, stride, span;  // bytes; the span is the swizzle's, or 0
  bool transposed;
} layout;

typedef struct product {
  struct product *next;
  int group;
  uint64_t issued_at;
  standin_wgmma_operands shape;  // lane 0's
  layout a, b;
  void *d[LANES];
  const unsigned *a_registers[LANES];
} product;

static layout decode(unsigned long long descriptor, bool transposed) {
  static const unsigned spans[] = {0, 128, 64, 32};
  const unsigned long long field = 0x3FFF, used = field | field << 16 | field << 32 | 3ULL << 62;
  CHECK(!(descriptor & ~used), "the matrix descriptor %#llx has a base offset or a reserved bit set", descriptor);
  const layout l = {(unsigned)(descriptor & field) << 4, (unsigned)(descriptor >> 16 & field) << 4,
                    (unsigned)(descriptor >> 32 & field) << 4, spans[descriptor >> 62], transposed};
  CHECK(swizzled(l.start, l.span) == l.start,
        "the matrix descriptor %#llx starts inside its swizzle pattern, and so needs a base offset", descriptor);
  return l;
}

// The PTX ISA's canonical layouts. A K-major granule runs along K from byte `k`; an MN-major one runs along M or N,
// at element `k`.
static unsigned granule_offset(const layout *l, unsigned mn, unsigned k) {
  if (!l->span) {
    const unsigned within = l->transposed ? k % 8 * 16 + k / 8 * l->leading : mn % 8 * 16 + k / 16 * l->leading;
    return l->start + mn / 8 * l->stride + within;
  }
  const unsigned offset = l->transposed
                              ? 2 * mn / l->span * l->leading + 2 * mn % l->span + k % 8 * l->span + k / 8 * l->stride
                              : mn / 8 * l->stride + mn % 8 * l->span + k;
  return swizzled(l->start + offset, l->span);
}

typedef struct destination {
  standin_type type;
  float *values;
  size_t mn_stride, k_stride;
} destination;

// Claims rows or columns of an operand if there is no destination, else reads and releases them.
static void visit_operand(block *b, const layout *l, unsigned first, unsigned count, const destination *to) {
  for (unsigned mn = 0; mn < count; mn += l->transposed ? 8 : 1) {
    for (unsigned k = 0; k < (l->transposed ? 16 : 32); k += l->transposed ? 1 : 16) {
      const place at = {b, granule_offset(l, first + mn, k)};
      if (!to) {
        begin_async_read(at, "a wgmma's read");
        continue;
      }
      unsigned char data[GRANULE_BYTES];
      end_async_read(at, data);
      const size_t depth = l->transposed ? k : k / (unsigned)type_bytes(to->type);
      widen_elements(to->type, data, GRANULE_BYTES, to->values + mn * to->mn_stride + depth * to->k_stride,
                     l->transposed ? to->mn_stride : to->k_stride);
    }
  }
}

static unsigned first_row(const warp *w) { return (unsigned)(w - w->block->warps) % 4 * 16; }

void touch_registers(thread *t, uintptr_t address, size_t bytes, bool writes) {
  for (register_range *r = t->ranges; r < t->ranges + t->range_count; r++) {
    if (address >= r->end || address + bytes <= r->begin) continue;
    CHECK(!r->in_flight, "%s a register of a wgmma that has not been waited for", writes ? "writes" : "reads");
    r->unfenced = true;
  }
}

static register_range *range_of(thread *t, const void *registers, size_t bytes) {
  const uintptr_t begin = (uintptr_t)registers, end = begin + bytes;
  register_range *idle = NULL;
  for (register_range *r = t->ranges; r < t->ranges + t->range_count; r++) {
    if (r->begin == begin && r->end == end) return r;
    CHECK(!r->in_flight || begin >= r->end || end <= r->begin, "two wgmmas of different shapes share registers");
    if (!r->in_flight) idle = r;
  }
  if (t->range_count < MAX_REGISTER_RANGES) idle = &t->ranges[t->range_count++];
  CHECK(idle, "more wgmmas are in flight than the emulator can follow");
  *idle = (register_range){.begin = begin, .end = end};
  return idle;
}

static void hold_registers(thread *t, const standin_wgmma_operands *o, int change) {
  register_range *held[] = {range_of(t, o->d, 2 * (size_t)o->n), NULL};
  held[0]->in_flight += change;
  if (o->a_registers) held[1] = range_of(t, o->a_registers, 16), held[1]->in_flight += change;
  CHECK(t->wgmma_fenced && !held[0]->unfenced && !(held[1] && held[1]->unfenced),
        "a wgmma follows a use of its registers with no wgmma.fence between them");
}

static void check_shape(const standin_wgmma_operands *o) {
  CHECK(machine.kernel->emulated->specific, "wgmma needs sm_90a");
  CHECK(machine.current->index / 128 * 128 + 128 <= machine.launch->threads, "wgmma needs a whole warpgroup");
  check_type_pair(o->a_type, o->b_type);
  const int step = o->a_type >= STANDIN_S8 && o->n > 32 ? 16 : 8;
  CHECK(o->n >= 8 && o->n <= MAX_COLUMNS && o->n % step == 0, "no wgmma of this type has %d columns", o->n);
  CHECK(type_bytes(o->a_type) == 2 || (!o->a_transposed && !o->b_transposed), "only 16-bit operands can be MN-major");
}

static void issue(warp *w, unsigned lanes) {
  const standin_wgmma_operands *o = w->lanes[0].operands;
  check_shape(o);
  product *p = scratch_allocate(sizeof *p), **link = &w->products;
  *p = (product){.group = w->committed_products,
                 .issued_at = machine.clock,
                 .shape = *o,
                 .b = decode(o->b_descriptor, o->b_transposed)};
  FOR_LANES(lane, lanes) {
    const standin_wgmma_operands *mine = w->lanes[lane].operands;
    CHECK(mine->n == o->n && mine->a_descriptor == o->a_descriptor && mine->b_descriptor == o->b_descriptor &&
              !mine->accumulates == !o->accumulates,
          "the lanes of a warp give a wgmma different operands");
    p->d[lane] = mine->d, p->a_registers[lane] = mine->a_registers;
    hold_registers(&w->lanes[lane], mine, 1);
  }
  if (!o->a_registers) {
    p->a = decode(o->a_descriptor, o->a_transposed);
    visit_operand(w->block, &p->a, first_row(w), 16, NULL);
  }
  visit_operand(w->block, &p->b, 0, (unsigned)o->n, NULL);
  while (*link) link = &(*link)->next;
  *link = p;
}

static void retire(warp *w, const product *p) {
  static matrices m;
  standin_wgmma_operands o = p->shape;
  if (!o.a_registers) visit_operand(w->block, &p->a, first_row(w), 16, &(destination){o.a_type, m.a[0], MAX_DEPTH, 1});
  visit_operand(w->block, &p->b, 0, (unsigned)o.n, &(destination){o.b_type, m.b[0], 1, MAX_COLUMNS});
  for (unsigned lane = 0; lane < LANES; lane++) {
    o.d = p->d[lane], o.a_registers = p->a_registers[lane];
    if (o.a_registers) widen_a_fragment(&m, o.a_type, lane, o.a_registers);
    hold_registers(&w->lanes[lane], &o, -1);
  }
  multiply(&m, o.a_type, o.n, o.accumulates, p->d);
}

void standin_wgmma(const standin_wgmma_operands *operands) {
  standin_wgmma_operands mine = *operands;
  meet_whole_warp("wgmma", &mine, issue);
}

void standin_wgmma_fence(void) {
  thread *t = machine.current;
  meet_whole_warp("wgmma.fence", NULL, NULL);
  t->wgmma_fenced = true;
  for (int i = 0; i < t->range_count; i++) t->ranges[i].unfenced = false;
}

static void commit(warp *w, unsigned lanes) {
  (void)lanes;
  w->committed_products++;
}

void standin_wgmma_commit(void) { meet_whole_warp("wgmma.commit_group", NULL, commit); }

static void retire_groups(warp *w, unsigned lanes) {
  const int pending_groups = *(const int *)w->lanes[0].operands;
  while (w->products && w->products->group < w->committed_products - pending_groups) {
    product *p = w->products;
    w->products = p->next;
    FOR_LANES(lane, lanes) w->lanes[lane].awaited_wgmma_at = p->issued_at;
    retire(w, p);
    scratch_free(p);
  }
}

void standin_wgmma_wait(int pending_groups) { meet_whole_warp("wgmma.wait_group", &pending_groups, retire_groups); }
