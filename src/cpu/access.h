// Reads and writes rectangles of tensors through their index maps.
#ifndef EG_CPU_ACCESS_H
#define EG_CPU_ACCESS_H

#include "cpu/isa.h"
#include "lower/stage.h"

// The most points that the interpreter holds in one register.
enum { EG_CPU_CHUNK = 1024 };

typedef struct eg_cpu_rectangle {
  int64_t batch, row, col, rows, cols;
} eg_cpu_rectangle;

// What every thread of one call shares.
typedef struct eg_cpu_call {
  const eg_cpu_isa *isa;
  const int64_t *values;  // of the formulas
  int64_t batch_rows;     // if not 0, a rectangle may have more rows than this, which lie in the following batches
} eg_cpu_call;

static inline void eg_cpu_prefetch_bytes(int64_t address, int64_t bytes) {
  for (int64_t line = address & -EG_CACHE_LINE; line < address + bytes; line += EG_CACHE_LINE) eg_cpu_prefetch(line);
}

static inline int64_t eg_cpu_offset(const eg_cpu_call *call, const eg_map *map, int64_t coordinate) {
  int64_t offset = 0;
  for (int mode = map->rank - 1; mode > 0 && coordinate; mode--) {
    int64_t size = call->values[map->size[mode]];
    offset += coordinate % size * call->values[map->stride[mode]];
    coordinate /= size;
  }
  return map->rank ? offset + coordinate * call->values[map->stride[0]] : 0;
}

void eg_cpu_list_offsets(const eg_cpu_call *call, const eg_map *map, int64_t first, int count, int64_t *offsets);

// The distance between neighbours, within a run of the innermost mode.
static inline int64_t eg_cpu_inner_stride(const eg_cpu_call *call, const eg_map *map) {
  return map->rank ? call->values[map->stride[map->rank - 1]] : 0;
}

// These take a rectangle of at most EG_CPU_CHUNK points, whose values have `type` and are packed by rows.
void eg_cpu_load(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_type type,
                 eg_word *values);
void eg_cpu_index(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_word *values);
void eg_cpu_store(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk, eg_type type,
                  const eg_word *values);

// Reads at most EG_CPU_CHUNK elements of any type as f32.
void eg_cpu_gather_floats(const eg_cpu_call *call, eg_type type, int64_t address, const int64_t *offsets, int count,
                          eg_word *values);

// A hint, so the chunk may lie outside the tensor.
void eg_cpu_prefetch_chunk(const eg_cpu_call *call, const eg_access *access, const eg_cpu_rectangle *chunk);

// Rounds values to a type and widens them again.
void eg_cpu_cast(const eg_cpu_call *call, eg_type type, eg_type from_type, const eg_word *from, eg_word *to, int count);

#endif
