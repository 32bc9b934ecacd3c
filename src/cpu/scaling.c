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
  memset(e->values, 0, sizeof e->values);
  if (e->table->type == EG_NO_TYPE) return;
  int64_t batch = eg_cpu_offset(c->call, &e->table->batch, c->slab->batch);
  int64_t stride = c->call->values[e->table->line_stride];
  eg_cpu_list_offsets(c->call, &e->table->outer, first, c->count, e->starts);
  for (int i = 0, count = c->count; i < count; i++) e->starts[i] += batch + blocks[i] * stride;
}

static void open_cursor(const eg_cpu_source *source, const eg_cpu_slab *slab, int64_t first, int count, cursor *c) {
  const eg_cpu_call *call = source->call;
  const eg_scaling *scaling = source->operand->scaling;
  c->call = call;
  c->scaling = scaling;
  c->slab = slab;
  c->count = count;
  c->k = c->k_count = 0;
  c->scale.table = &scaling->scale;
  c->zero.table = &scaling->zero;
  int64_t origin = call->values[scaling->first_line] + eg_cpu_offset(call, &scaling->batch, slab->batch) +
                   slab->part * call->values[scaling->part_lines];
  int64_t blocks[MOST_LINES];
  eg_cpu_list_offsets(call, &scaling->outer, first, count, blocks);
  for (int i = 0; i < count; i++) blocks[i] += origin;
  for (int i = 0; scaling->block_lines > 1 && i < count; i++) blocks[i] /= scaling->block_lines;
  find_entries(c, first, blocks, &c->scale);
  find_entries(c, first, blocks, &c->zero);
}

static int64_t entry_address(const cursor *c, const eg_table *table, int64_t block) {
  int64_t base = c->call->values[eg_base_of(&table->bases, table->address, c->slab->part)];
  return base + block * c->call->values[table->scale_block_stride] * (eg_type_bits(table->type) / 8);
}

static void read_entries(const cursor *c, int64_t block, entries *e) {
  const eg_table *table = e->table;
  if (table->type == EG_NO_TYPE) return;
  eg_cpu_gather_floats(c->call, table->type, entry_address(c, table, block), e->starts, c->count, e->values);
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

void eg_cpu_leave_unscaled(eg_cpu_columns *columns) {
#define EIGHT_ONES 1, 1, 1, 1, 1, 1, 1, 1
  static const float ones[EG_CPU_MOST_KERNEL_COLS] = {EIGHT_ONES, EIGHT_ONES, EIGHT_ONES, EIGHT_ONES};
  static const eg_word zeros[EG_CPU_PANEL_ENTRIES];
  columns->scales = (const eg_word *)ones;
  columns->zeros = zeros;
  columns->has_scales = columns->has_zeros = false;
  columns->run = EG_CPU_PANEL_LENGTH;
  columns->into_run = 0;
}

// A table whose entries are neighbours along K is itself a panel of columns, with one element for each run.
static bool reads_as_columns(const cursor *c, const eg_table *table) {
  const eg_type type = table->type;
  const bool is_read = type == EG_I8 || type == EG_U8 || (eg_type_is_float(type) && type != EG_F64);
  return is_read && c->call->values[table->scale_block_stride] == 1;
}

static void read_runs(const cursor *c, entries *e, int64_t first_run, int runs, eg_word *to) {
  const eg_cpu_isa *isa = c->call->isa;
  const eg_table *table = e->table;
  for (int j = c->count; j < isa->kernel_cols; j++) e->starts[j] = e->starts[0];
  if (runs == 1 || !reads_as_columns(c, table)) {
    for (int run = 0; run < runs; run++, to += isa->kernel_cols)
      eg_cpu_gather_floats(c->call, table->type, entry_address(c, table, first_run + run), e->starts, isa->kernel_cols,
                           to);
    return;
  }
  const int64_t address = entry_address(c, table, first_run), bytes = eg_type_bits(table->type) / 8;
  eg_cpu_columns columns = {
      .type = table->type, .count = c->count, .ahead = isa->kernel_cols * c->call->values[table->line_stride] * bytes};
  eg_cpu_leave_unscaled(&columns);
  for (int j = 0; j < isa->kernel_cols; j++) columns.lines[j] = eg_cpu_pointer(address + e->starts[j] * bytes);
  isa->pack_columns(&columns, 0, runs, to);
}

void eg_cpu_read_scales(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_cpu_panel *panel) {
  if (source->scales_sums && source->operand->scaling->zero.type == EG_NO_TYPE) return;
  cursor c;
  open_cursor(source, slab, slab->first, slab->count, &c);
  const int64_t block_k = c.scaling->block_k, first_run = block_k ? slab->k / block_k : 0;
  const int runs = block_k ? (int)(eg_blocks(slab->k + slab->k_count, block_k) - first_run) : 1;
  eg_cpu_columns *columns = &panel->columns;
  if (runs > 1) {
    // A run that is longer than the panel ends within it at most once, so its whole length does not matter.
    columns->run = (int)eg_least(block_k, EG_CPU_PANEL_LENGTH);
    columns->into_run = columns->run - (int)((first_run + 1) * block_k - slab->k);
  }
  if (!source->scales_sums) {
    read_runs(&c, &c.scale, first_run, runs, panel->scales);
    columns->scales = panel->scales;
    columns->has_scales = true;
  }
  if (c.zero.table->type == EG_NO_TYPE) return;
  read_runs(&c, &c.zero, first_run, runs, panel->zeros);
  columns->zeros = panel->zeros;
  columns->has_zeros = true;
}

void eg_cpu_scale_sums(const eg_cpu_source *b, const eg_cpu_slab *cols, eg_word *sums, int64_t rows,
                       int64_t row_stride) {
  for (int col = 0; col < cols->count; col += MOST_LINES) {
    cursor c;
    open_cursor(b, cols, cols->first + col, (int)eg_least(MOST_LINES, cols->count - col), &c);
    read_entries(&c, 0, &c.scale);
    for (int64_t i = 0; i < rows; i++) {
      eg_word *row = sums + i * row_stride + col;
      for (int j = 0, count = c.count; j < count; j++)
        row[j] = eg_bits_of_f32(eg_f32_of_bits(row[j]) * eg_f32_of_bits(c.scale.values[j]));
    }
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
