// The family of kernels/mma: cp.async and mma.sync. It takes every product on every GPU. x is a, and y is b.
#ifndef EG_CUDA_FAMILIES_MMA_MMA_H
#define EG_CUDA_FAMILIES_MMA_MMA_H

#include "cuda/families/family.h"

// How one operand reaches shared memory. Of a summed product `operand` is the longest segment's.
typedef struct eg_mma_source {
  const char *name;
  eg_operand operand;
  eg_sym extent;
  bool k_major;      // in shared memory
  int vector_bytes;  // of one cp.async; 0 if threads load single elements instead
  bool is_b;
  unsigned repacked;  // bit i is segment i
  bool paired;        // two interleaved parts, loaded as one of twice the extent
} eg_mma_source;

typedef struct eg_mma_settings {
  eg_mma_source x, y;
  bool promoted, compensated, widened;  // see kernels/mma/accumulate.cuh and transform.cuh
  eg_warp_tile tile;
  int step_k, slots, split;
  int fragment_sets;
  int registers;  // that a thread would like
  int resident;   // blocks on one multiprocessor, at least
  bool early_inputs;
  eg_epilogue_fit fit;
  eg_scale_fit scales;
} eg_mma_settings;

enum { EG_MMA_MOST_REGISTERS = 255, EG_MMA_ELEMENTWISE_BYTES = 16 };

static inline int eg_mma_threads(const eg_mma_settings *s) { return s->tile.warpgroups * s->tile.warpgroup_warps * 32; }
static inline int eg_mma_tile_rows(const eg_mma_settings *s) { return s->tile.warpgroup_warps * s->tile.atoms * 16; }
static inline int eg_mma_tile_cols(const eg_mma_settings *s) { return s->tile.warpgroups * s->tile.cols; }
static inline int eg_mma_slices(const eg_mma_settings *s) { return s->step_k * eg_type_bits(s->x.operand.type) / 256; }
static inline int eg_mma_element_bytes(const eg_mma_source *source) {
  return (eg_type_bits(source->operand.type) + 7) / 8;
}

// A warp's atoms of 16 rows and its eights of columns, with all their parts.
static inline int eg_mma_atoms(const eg_mma_settings *s) { return s->tile.atoms * s->x.operand.parts; }
static inline int eg_mma_eights(const eg_mma_settings *s) {
  return s->tile.cols / 8 * (s->y.paired ? 2 : s->y.operand.parts);
}

// The rows or columns of one part in a slot; the swizzle needs a power of two.
static inline int eg_mma_extent(const eg_mma_settings *s, const eg_mma_source *source) {
  const int used = source == &s->x ? eg_mma_tile_rows(s) : eg_mma_tile_cols(s) * (source->paired ? 2 : 1);
  int extent = 16;
  while (extent < used) extent *= 2;
  return extent;
}

static inline int eg_mma_operand_bytes(const eg_mma_settings *s, const eg_mma_source *source) {
  return source->operand.parts * eg_mma_extent(s, source) * s->step_k * eg_type_bits(source->operand.type) / 8;
}

static inline int eg_mma_slot_bytes(const eg_mma_settings *s) {
  return eg_mma_operand_bytes(s, &s->x) + eg_mma_operand_bytes(s, &s->y);
}

// How many chunks of an operand one thread moves in a step.
static inline int eg_mma_chunks(const eg_mma_settings *s, const eg_mma_source *source) {
  const int round_bytes = eg_mma_threads(s) * (source->vector_bytes ? source->vector_bytes : EG_MMA_ELEMENTWISE_BYTES);
  const int parts = source->operand.parts;
  return parts * ((eg_mma_operand_bytes(s, source) / parts + round_bytes - 1) / round_bytes);
}

static inline int eg_mma_element_loads(const eg_mma_settings *s, const eg_mma_source *source) {
  return source->vector_bytes ? 0 : eg_mma_chunks(s, source) * EG_MMA_ELEMENTWISE_BYTES / eg_mma_element_bytes(source);
}

// For the sizes that are chosen for.
static inline int64_t eg_mma_tiles(const eg_gemm_problem *problem, const eg_mma_settings *s) {
  const int rows = eg_mma_tile_rows(s), cols = eg_mma_tile_cols(s);
  return problem->batches * ((problem->rows + rows - 1) / rows) * ((problem->cols + cols - 1) / cols);
}

// With all of K in one step the ring never turns, and only other blocks can hide the wait for memory.
static inline bool eg_mma_has_one_step(const eg_gemm_problem *problem, const eg_mma_settings *s) {
  return problem->k <= s->step_k && !problem->stage->product->segments;
}

int eg_mma_resident_blocks(const eg_gemm_problem *problem, const eg_mma_settings *s);

// Pairs are formed only where there is one segment.
static inline const eg_operand *eg_mma_operand_in(const eg_product *product, const eg_mma_source *source, int segment) {
  return source->paired ? &source->operand : eg_operand_in(product, segment, source->is_b);
}

// The condition for copying a segment of an operand in vectors of this size.
eg_sym eg_mma_has_vectors(eg_syms *syms, const eg_product *product, const eg_mma_source *source, int segment,
                          int bytes);

void eg_mma_offer(eg_gemm_problem *problem);
eg_candidate eg_mma_describe(const void *settings);
double eg_mma_microseconds(const eg_gemm_problem *problem, const void *settings);
eg_builder *eg_mma_write(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                         const eg_epilogue *epilogue);
void eg_mma_generate(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                     const eg_epilogue *epilogue);

#endif
