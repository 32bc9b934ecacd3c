#include "cpu/pack.h"

#include "cpu/scaling.h"
#include "runtime/convert.h"
#include "runtime/types.h"

enum {
  MOST_PER_WORD = 4,

  LINES_AHEAD = 32,  // how far the prefetching of b runs ahead of its packing: in columns,
  WORDS_AHEAD = 4,   // or in words of K
};

// A group along K may start anywhere within a byte, or within a run of one scale.
static bool can_stream(const eg_cpu_source *source, eg_grouping grouping) {
  const eg_operand *operand = source->operand;
  if (source->form != EG_AS_F32) return false;
  if (source->along_outer) return source->bits >= 16;
  if (source->call->values[operand->k_stride] != 1) return false;
  return source->bits >= 16 || grouping != EG_GROUPS_SPLIT_K;
}

static eg_cpu_source open_source(const eg_cpu_call *call, const eg_operand *operand, eg_cpu_packing packing,
                                 eg_grouping grouping) {
  eg_cpu_source source = {.call = call,
                          .operand = operand,
                          .form = EG_AS_BYTE,
                          .bits = eg_type_bits(operand->type),
                          .per_word = MOST_PER_WORD};
  if (packing == EG_PACK_FLOATS || packing == EG_PACK_PAIRS) {
    source.form = packing == EG_PACK_FLOATS ? EG_AS_F32 : EG_AS_I16;
    source.per_word = packing == EG_PACK_FLOATS ? 1 : 2;
  }
  source.along_outer = source.bits >= 8 && call->values[operand->k_stride] != 1 && operand->outer.rank == 1 &&
                       eg_cpu_inner_stride(call, &operand->outer) == 1;
  source.streams = can_stream(&source, grouping);
  source.pitch = (source.along_outer ? call->values[operand->k_stride] : eg_cpu_inner_stride(call, &operand->outer)) *
                 source.bits / 8;
  return source;
}

void eg_cpu_open_sources(const eg_cpu_call *call, const eg_product *product, eg_cpu_packing packing, eg_cpu_source *a,
                         eg_cpu_source *b) {
  *a = open_source(call, &product->a, packing, product->offsets.grouping);
  *b = open_source(call, &product->b, packing, product->offsets.grouping);
  a->k = b->k = call->values[product->k];
  b->is_interleaved = b->streams && b->bits <= 8;
  // Floating codes may be small enough for a term to underflow without its scale.
  b->scales_sums =
      b->is_interleaved && !eg_type_is_float(product->b.type) && product->b.scaling && !product->b.scaling->block_k;
  // Quads multiply unsigned bytes by signed ones. If b is of a's kind it is moved by 128, and the sums are moved back.
  eg_type type = product->b.type;
  if (packing == EG_PACK_SIGNED_QUADS && (type == EG_I8 || type == EG_I4)) a->row_weight = -128;
  if (packing == EG_PACK_UNSIGNED_QUADS && type == EG_U8) a->row_weight = 128;
  if (a->row_weight) b->form = EG_AS_FLIPPED_BYTE;
}

// Counts elements from address 0, since parts may lie in different tensors.
static int64_t slab_offset(const eg_cpu_source *source, const eg_cpu_slab *slab) {
  const eg_operand *operand = source->operand;
  const int64_t *values = source->call->values;
  const int64_t base = values[eg_base_of(&operand->bases, operand->address, slab->part)];
  return (source->bits < 8 ? base * 2 : base >> __builtin_ctz((unsigned)source->bits / 8)) +
         eg_cpu_offset(source->call, &operand->batch, slab->batch) + slab->part * values[operand->part_stride] +
         slab->k * values[operand->k_stride];
}

static const uint8_t *element(const eg_cpu_source *source, int64_t offset) {
  return eg_cpu_pointer(source->bits < 8 ? offset >> 1 : offset * (source->bits / 8));
}

// Lines are short and far apart, so the processor would not foresee them.
static void prefetch_line(const eg_cpu_source *source, int64_t offset, int count) {
  eg_cpu_prefetch_bytes((intptr_t)element(source, offset), count * source->bits / 8);
}

eg_cpu_prefetcher eg_cpu_start_prefetching(const eg_cpu_source *source, const eg_cpu_slab *slab, int64_t shares) {
  const bool along_outer = source->along_outer;
  if (slab->count <= 0 || slab->k_count <= 0 || (!along_outer && source->call->values[source->operand->k_stride] != 1))
    return (eg_cpu_prefetcher){0};
  const int64_t start = (intptr_t)eg_cpu_slab_start(source, slab);
  const int64_t bytes = (along_outer ? slab->count : slab->k_count) * source->bits / 8 + start % EG_CACHE_LINE;
  const int lines = along_outer ? slab->k_count : slab->count;
  return (eg_cpu_prefetcher){.line = start & -EG_CACHE_LINE,
                             .pitch = source->pitch,
                             .bytes = bytes,
                             .lines = lines,
                             .share = (int)eg_blocks(lines * eg_blocks(bytes, EG_CACHE_LINE), shares)};
}

const void *eg_cpu_slab_start(const eg_cpu_source *source, const eg_cpu_slab *slab) {
  return element(source, slab_offset(source, slab) + eg_cpu_offset(source->call, &source->operand->outer, slab->first));
}

void eg_cpu_open_panel(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_cpu_panel *panel) {
  const eg_operand *operand = source->operand;
  eg_cpu_columns *columns = &panel->columns;
  columns->type = operand->type;
  columns->count = slab->count;
  const int64_t start = slab_offset(source, slab);
  int64_t offsets[EG_CPU_MOST_KERNEL_COLS];
  eg_cpu_list_offsets(source->call, &operand->outer, slab->first, slab->count, offsets);
  for (int j = 0; j < slab->count; j++) columns->lines[j] = element(source, start + offsets[j]);
  for (int j = slab->count; j < source->call->isa->kernel_cols; j++) columns->lines[j] = columns->lines[0];
  eg_cpu_leave_unscaled(columns);
  if (operand->scaling) eg_cpu_read_scales(source, slab, panel);
}

static bool is_stored_packed(const eg_cpu_source *source) {
  return source->bits == 32 || (source->bits == 8 && source->form == EG_AS_BYTE);
}

static void gather(const uint8_t *from, int64_t stride, int bits, int count, uint8_t *to) {
  if (bits == 8)
    for (int64_t i = 0; i < count; i++) to[i] = from[i * stride];
  else if (bits == 16)
    for (int64_t i = 0; i < count; i++) memcpy(to + i * 2, from + i * stride * 2, 2);
  else
    for (int64_t i = 0; i < count; i++) memcpy(to + i * 4, from + i * stride * 4, 4);
}

// A group along K may start in the middle of a byte.
static void shift_nibbles(const uint8_t *restrict from, int count, uint8_t *restrict to) {
  for (int i = 0; i < count / 2; i++) to[i] = (uint8_t)(from[i] >> 4 | from[i + 1] << 4);
  if (count % 2) to[count / 2] = from[count / 2] >> 4;
}

// The words of one row of a or column of b. They are in `buffer`, unless they may be and are read where they lie.
static const eg_word *read_along_k(const eg_cpu_source *source, int64_t offset, int count, bool in_place,
                                   eg_word *buffer) {
  const uint8_t *from = element(source, offset);
  int64_t stride = source->call->values[source->operand->k_stride];
  int spare = count & (source->per_word - 1);
  if (in_place && stride == 1 && !spare && is_stored_packed(source)) return (const eg_word *)from;
  _Alignas(float) uint8_t gathered[EG_CPU_DEPTH * sizeof(eg_word)];
  if (stride != 1 && source->bits >= 8) {
    gather(from, stride, source->bits, count, gathered);
    from = gathered;
  } else if (source->bits == 4 && offset % 2) {
    shift_nibbles(from, count, gathered);
    from = gathered;
  }
  if (spare) buffer[count / source->per_word] = 0;
  source->call->isa->widen(source->operand->type, source->form, from, buffer, count);
  return buffer;
}

static const eg_word *read_neighbours(const eg_cpu_source *source, int64_t offset, int count, eg_word *buffer) {
  if (is_stored_packed(source)) return (const eg_word *)element(source, offset);
  source->call->isa->widen(source->operand->type, source->form, element(source, offset), buffer, count);
  return buffer;
}

// One word of K for each of the slab's rows or columns, which are neighbours in memory and start at `offset`.
static const eg_word *read_along_outer(const eg_cpu_source *source, const eg_cpu_slab *slab, int64_t offset, int word,
                                       eg_word *buffer) {
  static const eg_word zeros[EG_CPU_WIDEST_TILE / 2];
  int64_t stride = source->call->values[source->operand->k_stride];
  if (source->per_word == 1) return read_neighbours(source, offset + word * stride, slab->count, buffer);
  _Alignas(EG_CACHE_LINE) eg_word buffers[MOST_PER_WORD][EG_CPU_WIDEST_TILE / 2];
  const eg_word *lines[MOST_PER_WORD];
  for (int i = 0, k = word * source->per_word; i < source->per_word; i++, k++)
    lines[i] = k < slab->k_count ? read_neighbours(source, offset + k * stride, slab->count, buffers[i]) : zeros;
  source->call->isa->interleave(lines, source->per_word, slab->count, buffer);
  return buffer;
}

static void transpose_a(const eg_cpu_source *a, const eg_cpu_slab *slab, eg_word *to) {
  const eg_cpu_isa *isa = a->call->isa;
  int64_t offset = slab_offset(a, slab) + slab->first;
  int words = (int)eg_blocks(slab->k_count, a->per_word);
  _Alignas(EG_CACHE_LINE) eg_word buffers[EG_CPU_MOST_LANES][EG_CPU_STRIP_ROWS];
  const eg_word *lines[EG_CPU_MOST_LANES];
  for (int word = 0; word < words; word += isa->lanes) {
    for (int i = 0; i < isa->lanes; i++)
      lines[i] = word + i < words ? read_along_outer(a, slab, offset, word + i, buffers[i]) : lines[0];
    isa->transpose(lines, slab->count, to + word, EG_CPU_A_STRIDE);
  }
}

void eg_cpu_pack_a(const eg_cpu_source *a, const eg_cpu_slab *slab, eg_word *to) {
  if (a->bits == 32 && a->streams && !a->along_outer && a->operand->outer.rank <= 1) {
    const eg_cpu_lines rows = {eg_cpu_slab_start(a, slab), a->pitch / (int64_t)sizeof(eg_word), slab->count,
                               slab->k_count};
    a->call->isa->copy(&rows, to, EG_CPU_A_STRIDE);
    return;
  }
  int64_t offset = slab_offset(a, slab);
  if (a->along_outer) transpose_a(a, slab, to);
  for (int64_t i = 0; i < slab->count; i++) {
    eg_word *row = to + i * EG_CPU_A_STRIDE;
    if (!a->along_outer && slab->k_count)
      read_along_k(a, offset + eg_cpu_offset(a->call, &a->operand->outer, slab->first + i), slab->k_count, false, row);
    int32_t sum = a->row_weight ? a->call->isa->sum_bytes((uint8_t *)row, a->operand->type == EG_I8, slab->k_count) : 0;
    row[EG_CPU_DEPTH] = (uint32_t)(sum * a->row_weight);
  }
  if (a->operand->scaling) eg_cpu_scale_rows(a, slab, to);
}

// Past the slab's last column come its first ones again, in the next block of K.
static void prefetch_column(const eg_cpu_source *b, const eg_cpu_slab *slab, int64_t offset, int col) {
  int64_t ahead = col + eg_least(LINES_AHEAD, slab->count), k = 0, count = slab->k_count;
  if (ahead >= slab->count) {
    ahead -= slab->count;
    k = slab->k_count;
    count = eg_least(count, b->k - slab->k - k);
  }
  if (count > 0 && b->call->values[b->operand->k_stride] == 1)
    prefetch_line(b, offset + k + eg_cpu_offset(b->call, &b->operand->outer, slab->first + ahead), (int)count);
}

// The columns that fill up the last panel repeat a real one, so they hold no values that are slow to multiply.
static void transpose_b(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_word *to, int64_t panel_stride) {
  const eg_cpu_isa *isa = b->call->isa;
  int64_t offset = slab_offset(b, slab);
  int words = (int)eg_blocks(slab->k_count, b->per_word);
  _Alignas(EG_CACHE_LINE) eg_word buffers[EG_CPU_MOST_LANES][EG_CPU_A_STRIDE];
  const eg_word *lines[EG_CPU_MOST_LANES], *line = NULL;
  for (int col = 0; col < slab->count; to += panel_stride) {
    for (int j = 0; j < isa->kernel_cols; j += isa->lanes) {
      for (int i = 0; i < isa->lanes; i++, col++) {
        if (col < slab->count) {
          prefetch_column(b, slab, offset, col);
          int64_t start = offset + eg_cpu_offset(b->call, &b->operand->outer, slab->first + col);
          line = read_along_k(b, start, slab->k_count, true, buffers[i]);
        }
        lines[i] = line;
      }
      isa->transpose(lines, words, to + j, isa->kernel_cols);
    }
  }
}

static void deal_b(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_word *to, int64_t panel_stride) {
  const eg_cpu_isa *isa = b->call->isa;
  int64_t offset = slab_offset(b, slab) + slab->first, k_stride = b->call->values[b->operand->k_stride];
  if (b->bits == 32) {
    isa->deal(&(eg_cpu_lines){(const eg_word *)element(b, offset), k_stride, slab->k_count, slab->count}, to,
              panel_stride);
    return;
  }
  _Alignas(EG_CACHE_LINE) eg_word buffer[EG_CPU_WIDEST_TILE];
  for (int word = 0; word * b->per_word < slab->k_count; word++, to += isa->kernel_cols) {
    for (int i = 0, k = (word + WORDS_AHEAD) * b->per_word; i < b->per_word && slab->k + k < b->k; i++, k++)
      prefetch_line(b, offset + k * k_stride, slab->count);
    isa->deal(&(eg_cpu_lines){read_along_outer(b, slab, offset, word, buffer), 0, 1, slab->count}, to, panel_stride);
  }
}

// After the last panel comes the first again, in the next block of K if there is one.
static void decode_b(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_word *to, int64_t panel_stride) {
  const eg_cpu_isa *isa = b->call->isa;
  eg_cpu_panel panel;
  eg_cpu_slab lines = *slab;
  for (int col = 0; col < slab->count; col += lines.count, to += panel_stride) {
    lines.first = slab->first + col;
    lines.count = (int)eg_least(isa->kernel_cols, slab->count - col);
    eg_cpu_open_panel(b, &lines, &panel);
    const bool wraps = col + lines.count == slab->count && slab->k + slab->k_count < b->k;
    panel.columns.ahead = wraps ? slab->k_count * b->bits / 8 - col * b->pitch : isa->kernel_cols * b->pitch;
    isa->pack_columns(&panel.columns, 0, slab->k_count, to);
  }
}

void eg_cpu_pack_b(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_word *to, int64_t panel_stride) {
  if (slab->k_count == 0) return;
  if (b->streams && !b->along_outer) {
    decode_b(b, slab, to, panel_stride);
    return;
  }
  (b->along_outer ? deal_b : transpose_b)(b, slab, to, panel_stride);
  if (b->operand->scaling) eg_cpu_scale_panels(b, slab, to, panel_stride);
}

void eg_cpu_read_exactly(const eg_cpu_source *source, const eg_cpu_slab *slab, int line, double *to) {
  eg_cpu_slab own = *slab;
  own.first += line;
  own.count = 1;
  _Alignas(EG_CACHE_LINE) eg_word buffer[EG_CPU_A_STRIDE];
  int64_t offset = slab_offset(source, &own) + eg_cpu_offset(source->call, &source->operand->outer, own.first);
  const eg_word *codes = read_along_k(source, offset, own.k_count, false, buffer);
  for (int k = 0; k < own.k_count; k++) to[k] = eg_f32_of_bits(codes[k]);
  if (source->operand->scaling) eg_cpu_scale_exactly(source, &own, to);
}
