// The loop nest for thin tasks, where one operand has so few lines that the time goes into reading the other. The thin
// one is packed for a long span of K. The wide one streams past it once, in the order of its memory.
//
// The inner loops call the thin operand a. If it is b, the sums come out transposed.
#include "cpu/task.h"

enum {
  BYTES_AHEAD = 512,      // how far the prefetching runs ahead along a line of the wide operand
  BYTE_BANDS = 3,         // of rows, that may each decode i8 or u8 again before it pays to pack; for others it is one
  FEW_SUMS = 8,           // with no more in a panel, each is taken by itself
  CROWDING_PITCH = 1024,  // lines that lie a multiple of this many bytes apart share few sets of L1
};

typedef struct span {
  const eg_cpu_task *task;
  const eg_cpu_segment *segment;
  const eg_cpu_source *thin, *wide;
  eg_cpu_slab thin_lines, wide_lines;  // with the span's range of K
  eg_word *sums;
  int64_t row_stride;
  bool is_first;  // of the task
} span;

// The packed lines of the thin operand, for the block that starts k into the span.
static eg_word *packed_block(const span *s, int k) {
  return s->task->packed_a + (int64_t)(k / EG_CPU_DEPTH) * s->thin_lines.count * EG_CPU_A_STRIDE;
}

static eg_cpu_slab cut_k(eg_cpu_slab slab, int k, int most) {
  slab.k += k;
  slab.k_count = (int)eg_least(most, slab.k_count - k);
  return slab;
}

static eg_cpu_slab cut_lines(eg_cpu_slab slab, int first, int most) {
  slab.first += first;
  slab.count = (int)eg_least(most, slab.count - first);
  return slab;
}

static eg_cpu_microtile tile_at(const span *s, int k, int col, int cols) {
  return (eg_cpu_microtile){.a = packed_block(s, k),
                            .b = s->task->packed_b,
                            .c = s->sums + col,
                            .c_stride = s->row_stride,
                            .rows = s->thin_lines.count,
                            .cols = cols,
                            .depth = (int)eg_least(EG_CPU_DEPTH, s->thin_lines.k_count - k),
                            .accumulate = !s->is_first || k > 0};
}

// From the block at k to what is read a while later: further along the same lines, or in those of the next panel.
static int64_t distance_ahead(const span *s, int k) {
  const int64_t length = (int64_t)s->wide_lines.k_count * s->wide->bits / 8, ahead = eg_least(BYTES_AHEAD, length);
  if ((int64_t)k * s->wide->bits / 8 + ahead < length) return ahead;
  return ahead - length + s->wide->pitch * s->wide->call->isa->kernel_cols;
}

// Takes the sums of one panel one by one, through as many whole vectors of blocks as there are. Returns that length of
// K.
static int stream_lines(const span *s, int col, int cols) {
  const eg_cpu_isa *isa = s->wide->call->isa;
  const int rows = s->thin_lines.count, step = isa->lanes * EG_CPU_DEPTH, length = s->wide_lines.k_count / step * step;
  if (s->wide->bits < 16 || rows * cols > FEW_SUMS) return 0;
  for (int k = 0; k < length; k += step) {
    for (int j = col; j < col + cols; j++) {
      const eg_cpu_slab line = cut_lines(cut_k(s->wide_lines, k, step), j, 1);
      for (int64_t i = 0; i < rows; i++) {
        eg_word blocks[EG_CPU_MOST_LANES], *sum = s->sums + i * s->row_stride + j;
        isa->multiply_lines(packed_block(s, k) + i * EG_CPU_A_STRIDE, (int64_t)rows * EG_CPU_A_STRIDE,
                            s->wide->operand->type, eg_cpu_slab_start(s->wide, &line), blocks);
        float total = eg_f32_of_bits(blocks[0]);
        if (!s->is_first || k > 0) total += eg_f32_of_bits(*sum);
        for (int n = 1; n < isa->lanes; n++) total += eg_f32_of_bits(blocks[n]);
        *sum = eg_bits_of_f32(total);
      }
    }
  }
  return length;
}

static void stream_panels(const span *s, int first_col) {
  const eg_cpu_isa *isa = s->wide->call->isa;
  const bool has_bytes = s->wide->operand->type == EG_I8 || s->wide->operand->type == EG_U8;
  const int most_rows = EG_CPU_FUSED_ROWS * (has_bytes ? BYTE_BANDS : 1);
  const bool decodes = s->wide->is_interleaved && s->thin_lines.count <= most_rows;
  eg_cpu_panel panel;
  for (int col = first_col; col < s->wide_lines.count; col += isa->kernel_cols) {
    const eg_cpu_slab lines = cut_lines(s->wide_lines, col, isa->kernel_cols);
    const int done = stream_lines(s, col, lines.count);
    for (int k = done; k < lines.k_count; k += EG_CPU_DEPTH) {
      const int into_panel = (k - done) % EG_CPU_PANEL_LENGTH;
      if (into_panel == 0) {
        const eg_cpu_slab piece = cut_k(lines, k, EG_CPU_PANEL_LENGTH);
        eg_cpu_open_panel(s->wide, &piece, &panel);
      }
      panel.columns.ahead = distance_ahead(s, k);
      eg_cpu_microtile tile = tile_at(s, k, col, lines.count);
      if (decodes && tile.depth % EG_CPU_SHORTEST_RUN == 0) {
        int left = tile.rows;
        for (tile.rows = 0; eg_cpu_next_band(&tile, &left, EG_CPU_FUSED_ROWS);)
          isa->multiply_codes(&tile, &panel.columns, into_panel);
      } else {
        isa->pack_columns(&panel.columns, into_panel, tile.depth, s->task->packed_b);
        eg_cpu_multiply_panel(s->segment, &tile);
      }
    }
  }
}

// The second vector of a panel may be one block behind the first, so that the two read different sets of L1. An idle
// microtile then keeps the first one company at the start, and the last one at the end.
static void stream_floats(const span *s, int cols) {
  const eg_cpu_isa *isa = s->wide->call->isa;
  const int64_t pitch = s->wide->pitch, bytes = s->wide->bits / 8;
  const eg_type type = s->wide->operand->type;
  const uint8_t *start = eg_cpu_slab_start(s->wide, &s->wide_lines);
  const bool lags = s->wide_lines.k_count % EG_CPU_DEPTH == 0 && pitch % CROWDING_PITCH == 0;
  eg_word unused[EG_CPU_FUSED_ROWS * EG_CPU_MOST_LANES];
  eg_cpu_microtile pair[2], idle = tile_at(s, 0, 0, isa->lanes);
  idle.b = (const eg_word *)start;
  idle.c = unused;
  idle.c_stride = EG_CPU_MOST_LANES;
  idle.accumulate = false;
  pair[1] = idle;
  for (int col = 0; col < cols; col += isa->kernel_cols) {
    for (int k = 0; k < s->wide_lines.k_count; k += EG_CPU_DEPTH) {
      pair[0] = tile_at(s, k, col, isa->lanes);
      pair[0].b = (const eg_word *)(start + col * pitch + k * bytes);
      eg_cpu_microtile second = pair[0];
      second.b = (const eg_word *)((const uint8_t *)second.b + isa->lanes * pitch);
      second.c += isa->lanes;
      if (!lags) pair[1] = second;
      isa->multiply_columns(pair, type, pitch);
      pair[1] = second;
    }
  }
  pair[0] = idle;
  if (lags) isa->multiply_columns(pair, type, pitch);
}

static void stream_columns(const span *s) {
  const bool in_pairs =
      s->wide->bits >= 16 && s->wide->operand->outer.rank <= 1 && s->thin_lines.count <= EG_CPU_FUSED_ROWS;
  const int cols = in_pairs ? s->wide_lines.count & -s->wide->call->isa->kernel_cols : 0;
  if (cols) stream_floats(s, cols);
  stream_panels(s, cols);
}

static void stream_rows(const span *s) {
  const eg_cpu_rows rows = {.type = s->wide->operand->type, .pitch = s->wide->pitch, .waiting = s->task->packed_b};
  for (int k = 0; k < s->wide_lines.k_count; k += EG_CPU_DEPTH) {
    const eg_cpu_slab block = cut_k(s->wide_lines, k, EG_CPU_DEPTH);
    eg_cpu_microtile tile = tile_at(s, k, 0, block.count);
    tile.b = eg_cpu_slab_start(s->wide, &block);
    s->wide->call->isa->multiply_rows(&tile, &rows);
  }
}

static void multiply_span(span *s, eg_word *sums) {
  const eg_cpu_accumulators *layout = &s->task->layout;
  for (s->thin_lines.part = 0; s->thin_lines.part < s->thin->operand->parts; s->thin_lines.part++) {
    for (int k = 0; k < s->thin_lines.k_count; k += EG_CPU_DEPTH) {
      const eg_cpu_slab block = cut_k(s->thin_lines, k, EG_CPU_DEPTH);
      eg_cpu_pack_a(s->thin, &block, packed_block(s, k));
    }
    for (s->wide_lines.part = 0; s->wide_lines.part < s->wide->operand->parts; s->wide_lines.part++) {
      s->sums = sums + s->thin_lines.part * layout->a_part_stride + s->wide_lines.part * layout->b_part_stride;
      (s->wide->along_outer ? stream_rows : stream_columns)(s);
    }
  }
}

// K = 0 leaves zeros.
static void clear_sums(const span *s, eg_word *sums) {
  const int64_t rows = (int64_t)s->thin->operand->parts * s->thin_lines.count;
  memset(sums, 0, (size_t)(rows * s->row_stride) * sizeof *sums);
}

static void stream(const eg_cpu_task *t, eg_word *sums, int64_t row_stride) {
  const eg_cpu_product *p = t->product;
  const eg_cpu_slab rows = {.batch = t->area.batch, .first = t->area.row, .count = (int)t->area.rows};
  const eg_cpu_slab cols = {.batch = t->area.batch, .first = t->area.col, .count = (int)t->area.cols};
  span s = {.task = t,
            .thin_lines = p->streams_a ? cols : rows,
            .wide_lines = p->streams_a ? rows : cols,
            .row_stride = row_stride,
            .is_first = true};
  const int longest = (int)p->call.values[p->kernel->a_words] / EG_CPU_A_STRIDE / s.thin_lines.count * EG_CPU_DEPTH;
  for (int i = 0; i < p->segment_count; i++) {
    s.segment = &p->segments[i];
    s.thin = p->streams_a ? &p->segments[i].b : &p->segments[i].a;
    s.wide = p->streams_a ? &p->segments[i].a : &p->segments[i].b;
    for (int64_t k = t->k_start, end = eg_cpu_segment_end(t, i); k < end; k += longest) {
      s.thin_lines.k = s.wide_lines.k = k;
      s.thin_lines.k_count = s.wide_lines.k_count = (int)eg_least(longest, end - k);
      multiply_span(&s, sums);
      s.is_first = false;
    }
  }
  if (s.is_first) clear_sums(&s, sums);
}

// The task may be wider than the epilogue takes at once.
void eg_cpu_stream_b(const eg_cpu_task *task) {
  stream(task, task->sums, task->layout.row_stride);
  const int most_cols = task->product->kernel->most_cols;
  for (int64_t j = 0; j < task->area.cols; j += most_cols) {
    eg_cpu_rectangle strip = task->area;
    strip.col += j;
    strip.cols = eg_least(most_cols, task->area.cols - j);
    eg_cpu_finish_strip(task, &strip, task->sums + j);
  }
}

// The transposed sums lie after those of one strip.
void eg_cpu_stream_a(const eg_cpu_task *task) {
  const int64_t row_stride = task->layout.row_stride;
  const int64_t col_stride = eg_cpu_padded(task->area.rows, task->product->call.isa);
  eg_word *transposed = task->sums + eg_least(task->area.rows, EG_CPU_STRIP_ROWS) * row_stride;
  stream(task, transposed, col_stride);
  for (int64_t first = 0; first < task->area.rows; first += EG_CPU_STRIP_ROWS) {
    eg_cpu_rectangle strip = task->area;
    strip.row += first;
    strip.rows = eg_least(EG_CPU_STRIP_ROWS, task->area.rows - first);
    for (int64_t j = 0; j < strip.cols; j++)
      for (int64_t i = 0; i < strip.rows; i++) task->sums[i * row_stride + j] = transposed[j * col_stride + first + i];
    eg_cpu_finish_strip(task, &strip, task->sums);
  }
}
