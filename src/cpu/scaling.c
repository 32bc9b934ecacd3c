#include "cpu/scaling.h"

#include "runtime/convert.h"
#include "runtime/types.h"

enum { MOST_LINES = EG_CPU_STRIP_ROWS };  // at once; no panel is wider

// One table's entries for some of a slab's lines.
typedef struct entries {
  const eg_table *table;
  int64_t starts[MOST_LINES];  // of each line's entries, in elements
  eg_word values[MOST_LINES];  // in the current block of K
} entries;

// Some lines of a slab, and a run of K over which their entries stay the same.
typedef struct cursor {
  const eg_cpu_call *call;
  const eg_scaling *scaling;
  const eg_cpu_slab *slab;
  int count;
  int64_t k;  // from the slab's start
  int k_count;
  entries scale, zero;
} cursor;

static void find_entries(const cursor *c, int64_t first, const int64_t *blocks, entries *e) {
  if (e->table->type == EG_NO_TYPE) return;
  int64_t batch = eg_cpu_offset(c->call, &e->table->batch, c->slab->batch);
  int64_t stride = c->call->values[e->table->line_stride];
  for (int i = 0; i < c->count; i++)
    e->starts[i] = batch + eg_cpu_offset(c->call, &e->table->outer, first + i) + blocks[i] * stride;
}

static void open_cursor(const eg_cpu_source *source, const eg_cpu_slab *slab, int64_t first, int count, cursor *c) {
  const eg_cpu_call *call = source->call;
  const eg_scaling *scaling = source->operand->scaling;
  *c = (cursor){.call = call,
                .scaling = scaling,
                .slab = slab,
                .count = count,
                .scale = {&scaling->scale},
                .zero = {&scaling->zero}};
  int64_t origin = call->values[scaling->first_line] + eg_cpu_offset(call, &scaling->batch, slab->batch) +
                   slab->part * call->values[scaling->part_lines];
  int64_t blocks[MOST_LINES];
  for (int i = 0; i < count; i++)
    blocks[i] = (origin + eg_cpu_offset(call, &scaling->outer, first + i)) / scaling->block_lines;
  find_entries(c, first, blocks, &c->scale);
  find_entries(c, first, blocks, &c->zero);
}

static void read_entries(const cursor *c, int64_t block, entries *e) {
  const eg_table *table = e->table;
  if (table->type == EG_NO_TYPE) return;
  int64_t bytes = eg_type_bits(table->type) / 8;
  int64_t base = c->call->values[eg_base_of(&table->bases, table->address, c->slab->part)];
  int64_t address = base + block * c->call->values[table->scale_block_stride] * bytes;
  eg_cpu_gather_floats(c->call, table->type, address, e->starts, c->count, e->values);
}

// Moves to the next run, or returns false if the slab has no more.
static bool advance(cursor *c) {
  c->k += c->k_count;
  int64_t left = c->slab->k_count - c->k, k = c->slab->k + c->k, block_k = c->scaling->block_k;
  if (left == 0) return false;
  c->k_count = (int)(block_k ? eg_least(left, block_k - k % block_k) : left);
  int64_t block = block_k ? k / block_k : 0;
  read_entries(c, block, &c->scale);
  read_entries(c, block, &c->zero);
  return true;
}

void eg_cpu_scale_rows(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_word *rows) {
  cursor c;
  open_cursor(source, slab, slab->first, slab->count, &c);
  while (advance(&c))
    for (int64_t i = 0; i < c.count; i++)
      c.call->isa->scale_row(rows + i * EG_CPU_A_STRIDE + c.k, c.k_count, c.scale.values[i], c.zero.values[i]);
}

void eg_cpu_scale_panels(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_word *panels, int64_t panel_stride) {
  const eg_cpu_isa *isa = source->call->isa;
  for (int col = 0; col < slab->count; col += isa->kernel_cols, panels += panel_stride) {
    cursor c;
    open_cursor(source, slab, slab->first + col, (int)eg_least(isa->kernel_cols, slab->count - col), &c);
    while (advance(&c)) isa->scale_panel(panels + c.k * isa->kernel_cols, c.k_count, c.scale.values, c.zero.values);
  }
}

void eg_cpu_scale_exactly(const eg_cpu_source *source, const eg_cpu_slab *line, double *codes) {
  cursor c;
  open_cursor(source, line, line->first, 1, &c);
  while (advance(&c)) {
    const double scale = eg_f32_of_bits(c.scale.values[0]), zero = eg_f32_of_bits(c.zero.values[0]);
    for (int64_t k = c.k; k < c.k + c.k_count; k++) codes[k] = (codes[k] - zero) * scale;
  }
}
