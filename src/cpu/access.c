#include "cpu/access.h"

#include "cpu/wide.h"
#include "runtime/types.h"

// Shorter runs of neighbouring elements are not worth a call each.
enum { SHORTEST_RUN = 16 };

// A chunk's elements in their stored type.
typedef union raw_elements {
  uint8_t bytes[EG_CPU_CHUNK * sizeof(double)];
  double f64;
} raw_elements;

// How many coordinates from this one on, up to `most`, are the inner stride apart.
static int run_length(const eg_cpu_call *call, const eg_map *map, int64_t coordinate, int64_t most) {
  if (map->rank < 2 || most == 1) return (int)most;
  int64_t size = call->values[map->size[map->rank - 1]];
  return (int)eg_least(most, size - coordinate % size);
}

void eg_cpu_list_offsets(const eg_cpu_call *call, const eg_map *map, int64_t first, int count, int64_t *offsets) {
  int64_t stride = eg_cpu_inner_stride(call, map);
  for (int i = 0; i < count;) {
    int64_t offset = eg_cpu_offset(call, map, first + i);
    for (int end = i + run_length(call, map, first + i, count - i); i < end; i++, offset += stride) offsets[i] = offset;
  }
}

// Of each of the chunk's rows, in its batch.
static void list_rows(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk,
                      int64_t *offsets) {
  const int64_t height = call->batch_rows ? call->batch_rows : INT64_MAX;
  int64_t batch = chunk->batch + chunk->row / height, row = chunk->row % height;
  for (int64_t left = chunk->rows; left > 0; batch++, row = 0) {
    const int64_t count = eg_least(left, height - row), start = eg_cpu_offset(call, &access->batch, batch);
    eg_cpu_list_offsets(call, &access->row, row, (int)count, offsets);
    for (int64_t i = 0; i < count; i++) *offsets++ += start;
    left -= count;
  }
}

static bool has_long_runs(const eg_cpu_call *call, const eg_map *map, int64_t cols) {
  if (cols < SHORTEST_RUN || eg_cpu_inner_stride(call, map) != 1) return false;
  return map->rank == 1 || call->values[map->size[map->rank - 1]] >= SHORTEST_RUN;
}

// Whether each row of the chunk starts where the one before it ends.
static bool is_one_run(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk) {
  if (access->batch.rank > 1 || access->row.rank > 1 || access->col.rank > 1) return false;
  return (chunk->cols == 1 || eg_cpu_inner_stride(call, &access->col) == 1) &&
         (call->batch_rows == 1 || eg_cpu_inner_stride(call, &access->row) == chunk->cols) &&
         (!call->batch_rows || eg_cpu_inner_stride(call, &access->batch) == call->batch_rows * chunk->cols);
}

static void *start_of_run(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk) {
  const int64_t offset = eg_cpu_offset(call, &access->batch, chunk->batch) + chunk->row * chunk->cols +
                         eg_cpu_offset(call, &access->col, chunk->col);
  return eg_cpu_pointer(call->values[access->base] + offset * (eg_type_bits(access->type) / 8));
}

static eg_cpu_form form_of(eg_type type) { return eg_type_is_float(type) ? EG_AS_F32 : EG_AS_I32; }

// Converts straight between the tensor and the values, one run of neighbours at a time.
static void move_runs(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, bool integer,
                      const eg_word *stored, eg_word *loaded) {
  int64_t bytes = eg_type_bits(access->type) / 8, rows[EG_CPU_CHUNK];
  list_rows(call, access, chunk, rows);
  eg_cpu_form form = form_of(access->type);
  for (int64_t j = 0, run; j < chunk->cols; j += run) {
    run = run_length(call, &access->col, chunk->col + j, chunk->cols - j);
    int64_t start = eg_cpu_offset(call, &access->col, chunk->col + j);
    for (int64_t i = 0; i < chunk->rows; i++) {
      int64_t offset = start + rows[i], position = i * chunk->cols + j;
      void *line = eg_cpu_pointer(call->values[access->base] + offset * bytes);
      if (loaded)
        call->isa->widen(access->type, form, line, loaded + position, (int)run);
      else
        call->isa->narrow(access->type, integer, stored + position, line, (int)run);
    }
  }
}

// Where each point of a chunk lies, as two lists of offsets to add.
typedef struct grid {
  int rows, cols;
  int64_t row_offsets[EG_CPU_CHUNK], col_offsets[EG_CPU_CHUNK];
} grid;

static void lay_grid(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, grid *points) {
  points->rows = (int)chunk->rows;
  points->cols = (int)chunk->cols;
  list_rows(call, access, chunk, points->row_offsets);
  eg_cpu_list_offsets(call, &access->col, chunk->col, points->cols, points->col_offsets);
}

// Takes constants for `bytes` and `writing`. Where the rows are the tensor's contiguous axis they are the inner loop.
static inline __attribute__((always_inline)) void copy_points(const grid *points, bool by_cols, uint8_t *tensor,
                                                              uint8_t *raw, int64_t bytes, bool writing) {
  int outer_count = by_cols ? points->cols : points->rows, inner_count = by_cols ? points->rows : points->cols;
  const int64_t *outer = by_cols ? points->col_offsets : points->row_offsets;
  const int64_t *inner = by_cols ? points->row_offsets : points->col_offsets;
  int64_t outer_step = (by_cols ? 1 : points->cols) * bytes, inner_step = (by_cols ? points->cols : 1) * bytes;
  for (int i = 0; i < outer_count; i++) {
    uint8_t *line = tensor + outer[i] * bytes, *place = raw + i * outer_step;
    for (int j = 0; j < inner_count; j++, place += inner_step)
      memcpy(writing ? line + inner[j] * bytes : place, writing ? place : line + inner[j] * bytes, (size_t)bytes);
  }
}

static inline __attribute__((always_inline)) void move_points(const eg_cpu_call *call, const eg_access *access,
                                                              const eg_cpu_rectangle *chunk, raw_elements *raw,
                                                              bool writing) {
  grid points;
  lay_grid(call, access, chunk, &points);
  int64_t bytes = eg_type_bits(access->type) / 8;
  uint8_t *tensor = eg_cpu_pointer(call->values[access->base]);
  bool by_cols = chunk->cols == 1 || (chunk->rows >= 8 && eg_cpu_inner_stride(call, &access->row) == 1);
  switch (bytes) {
    case 1: copy_points(&points, by_cols, tensor, raw->bytes, 1, writing); break;
    case 2: copy_points(&points, by_cols, tensor, raw->bytes, 2, writing); break;
    case 4: copy_points(&points, by_cols, tensor, raw->bytes, 4, writing); break;
    default: copy_points(&points, by_cols, tensor, raw->bytes, 8, writing);
  }
}

static float add_up(const eg_cpu_call *call, const eg_addends *addends, const float *first) {
  const int64_t count = call->values[addends->count], stride = call->values[addends->stride];
  const float factor = eg_f32_of_bits((uint32_t)call->values[addends->factor]);
  float shares[EG_SHARES] = {0};
  for (int64_t j = 0; j < count; j++) {
    const float addend = first[j * stride] * factor;
    shares[j / EG_ADDEND_RUN % EG_SHARES] += addend;
  }
  return (shares[0] + shares[1]) + (shares[2] + shares[3]);
}

static void load_sums(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk,
                      eg_word *values) {
  grid points;
  lay_grid(call, access, chunk, &points);
  for (int i = 0; i < points.rows; i++) {
    for (int j = 0; j < points.cols; j++) {
      const int64_t offset = (points.row_offsets[i] + points.col_offsets[j]) * (int64_t)sizeof(float);
      *values++ = eg_bits_of_f32(add_up(call, &access->addends, eg_cpu_pointer(call->values[access->base] + offset)));
    }
  }
}

static int64_t read_entry(const eg_cpu_call *call, const eg_indexing *indexing, int64_t entry) {
  const int64_t offset = entry * call->values[indexing->entry_stride] * (eg_type_bits(indexing->type) / 8);
  int64_t index = 0;
  eg_wide_convert(EG_I64, &index, indexing->type, eg_cpu_pointer(call->values[indexing->address] + offset), 1);
  return index;
}

// The slice that the entry names, or -1 if its elements do not exist.
static int64_t follow_index(const eg_cpu_call *call, const eg_indexing *indexing, int64_t entry) {
  const int64_t index = read_entry(call, indexing, entry);
  if (index < 0 || index >= call->values[indexing->limit]) return -1;
  for (int64_t later = entry + 1; indexing->last_wins && later < call->values[indexing->count]; later++) {
    if (read_entry(call, indexing, later) == index) return -1;
  }
  return index;
}

// Moves at once each run of neighbours that share their entry. Elements that do not exist are left alone.
static void move_indexed(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk,
                         raw_elements *raw, bool writing) {
  eg_word entries[EG_CPU_CHUNK];
  eg_cpu_index(call, &access->indexing->entry, chunk, entries);
  grid points;
  lay_grid(call, access, chunk, &points);
  const int64_t bytes = eg_type_bits(access->type) / 8, *cols = points.col_offsets;
  for (int i = 0, point = 0; i < points.rows; i++) {
    for (int j = 0, run = 1; j < points.cols; j += run, point += run, run = 1) {
      while (j + run < points.cols && entries[point + run] == entries[point] && cols[j + run] == cols[j] + run) run++;
      const int64_t slice = follow_index(call, access->indexing, (int32_t)entries[point]);
      if (slice < 0) continue;
      const int64_t offset = points.row_offsets[i] + cols[j] + slice * call->values[access->indexing->stride];
      uint8_t *tensor = eg_cpu_pointer(call->values[access->base] + offset * bytes), *held = raw->bytes + point * bytes;
      memcpy(writing ? tensor : held, writing ? held : tensor, (size_t)(run * bytes));
    }
  }
}

static void load_linked(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_type type,
                        eg_word *values) {
  const eg_indexing *indexing = access->indexing;
  const int32_t *links = eg_cpu_pointer(call->values[indexing->links]);
  const int64_t bytes = eg_type_bits(access->type) / 8, limit = call->values[indexing->limit];
  eg_word entries[EG_CPU_CHUNK];
  eg_cpu_index(call, &indexing->entry, chunk, entries);
  grid points;
  lay_grid(call, access, chunk, &points);
  for (int point = 0; point < points.rows * points.cols; point++) {
    const int64_t first = points.row_offsets[point / points.cols] + points.col_offsets[point % points.cols];
    double sum = 0;
    for (int64_t slice = follow_index(call, indexing, (int32_t)entries[point]);
         slice >= 0 && slice<limit; slice = links[slice]> slice ? links[slice] : limit) {
      const int64_t offset = first + slice * call->values[indexing->stride];
      double term = 0;
      eg_wide_convert(EG_F64, &term, access->type, eg_cpu_pointer(call->values[access->base] + offset * bytes), 1);
      sum = type == EG_F64 ? sum + term : (float)sum + (float)term;
    }
    eg_wide_convert(type, (uint8_t *)values + point * (eg_type_bits(type) / 8), EG_F64, &sum, 1);
  }
}

void eg_cpu_load(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_type type,
                 eg_word *values) {
  const int count = (int)(chunk->rows * chunk->cols);
  if (access->addends.expected) {
    load_sums(call, access, chunk, values);
    return;
  }
  if (eg_has_links(access)) {
    load_linked(call, access, chunk, type, values);
    return;
  }
  const bool is_plain = !eg_wide_type(type) && !access->indexing;
  if (is_plain && is_one_run(call, access, chunk)) {
    call->isa->widen(access->type, form_of(access->type), start_of_run(call, access, chunk), values, count);
    return;
  }
  if (is_plain && has_long_runs(call, &access->col, chunk->cols)) {
    move_runs(call, access, chunk, false, NULL, values);
    return;
  }
  raw_elements raw;
  if (access->indexing) {
    memset(raw.bytes, 0, (size_t)count * (size_t)(eg_type_bits(access->type) / 8));
    move_indexed(call, access, chunk, &raw, false);
  } else {
    move_points(call, access, chunk, &raw, false);
  }
  if (eg_wide_type(type)) {
    eg_wide_convert(type, values, access->type, &raw, count);
  } else {
    call->isa->widen(access->type, form_of(access->type), &raw, values, count);
  }
}

void eg_cpu_store(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_type type,
                  const eg_word *values) {
  const int count = (int)(chunk->rows * chunk->cols);
  const bool is_plain = !eg_wide_type(type) && !access->indexing;
  if (is_plain && is_one_run(call, access, chunk)) {
    call->isa->narrow(access->type, type == EG_I32, values, start_of_run(call, access, chunk), count);
    return;
  }
  if (is_plain && has_long_runs(call, &access->col, chunk->cols)) {
    move_runs(call, access, chunk, type == EG_I32, values, NULL);
    return;
  }
  raw_elements raw;
  if (eg_wide_type(type)) {
    eg_wide_convert(access->type, &raw, type, values, count);
  } else {
    call->isa->narrow(access->type, type == EG_I32, values, &raw, count);
  }
  if (access->indexing) {
    move_indexed(call, access, chunk, &raw, true);
  } else {
    move_points(call, access, chunk, &raw, true);
  }
}

// Takes a constant for `bytes`.
static inline __attribute__((always_inline)) void copy_elements(int64_t address, const int64_t *offsets, int count,
                                                                uint8_t *raw, int64_t bytes) {
  for (int i = 0; i < count; i++) memcpy(raw + i * bytes, eg_cpu_pointer(address + offsets[i] * bytes), (size_t)bytes);
}

void eg_cpu_gather_floats(const eg_cpu_call *call, eg_type type, int64_t address, const int64_t *offsets, int count,
                          eg_word *values) {
  raw_elements raw;
  switch (eg_type_bits(type) / 8) {
    case 1: copy_elements(address, offsets, count, raw.bytes, 1); break;
    case 2: copy_elements(address, offsets, count, raw.bytes, 2); break;
    case 4: copy_elements(address, offsets, count, raw.bytes, 4); break;
    default: copy_elements(address, offsets, count, raw.bytes, 8);
  }
  if (eg_type_is_float(type)) {
    call->isa->widen(type, EG_AS_F32, &raw, values, count);
    return;
  }
  if (eg_wide_type(type)) {
    eg_wide_convert(EG_F32, values, type, &raw, count);
    return;
  }
  eg_word integers[EG_CPU_CHUNK];
  call->isa->widen(type, EG_AS_I32, &raw, integers, count);
  call->isa->narrow(EG_F32, true, integers, values, count);
}

void eg_cpu_prefetch_chunk(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk) {
  if (call->batch_rows || is_one_run(call, access, chunk)) return;  // the processor foresees that
  if (access->indexing || access->col.rank != 1 || !has_long_runs(call, &access->col, chunk->cols) ||
      !eg_cpu_inner_stride(call, &access->row))
    return;
  int64_t bytes = eg_type_bits(access->type) / 8,
          start = eg_cpu_offset(call, &access->batch, chunk->batch) + chunk->col;
  for (int64_t i = 0; i < chunk->rows; i++)
    eg_cpu_prefetch_bytes(
        call->values[access->base] + (start + eg_cpu_offset(call, &access->row, chunk->row + i)) * bytes,
        chunk->cols * bytes);
}

void eg_cpu_index(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_word *values) {
  int64_t base = call->values[access->base], rows[EG_CPU_CHUNK];
  list_rows(call, access, chunk, rows);
  uint32_t stride = (uint32_t)eg_cpu_inner_stride(call, &access->col);
  for (int64_t j = 0, run; j < chunk->cols; j += run) {
    run = run_length(call, &access->col, chunk->col + j, chunk->cols - j);
    int64_t start = base + eg_cpu_offset(call, &access->col, chunk->col + j);
    for (int64_t i = 0; i < chunk->rows; i++) {
      uint32_t index = (uint32_t)(start + rows[i]);
      eg_word *line = values + i * chunk->cols + j;
      for (int64_t n = 0; n < run; n++, index += stride) line[n] = index;
    }
  }
}

void eg_cpu_cast(const eg_cpu_call *call, eg_type type, eg_type from_type, const eg_word *from, eg_word *to,
                 int count) {
  raw_elements raw;
  if (eg_wide_type(type) || eg_wide_type(from_type)) {
    eg_wide_convert(type, &raw, from_type, from, count);
    eg_wide_convert(eg_value_type(type), to, type, &raw, count);
  } else if (eg_type_bits(type) == 32) {
    call->isa->narrow(type, from_type == EG_I32, from, to, count);
  } else {
    call->isa->narrow(type, from_type == EG_I32, from, &raw, count);
    call->isa->widen(type, form_of(type), &raw, to, count);
  }
}
