// Copies blocks of the operands, of any type and layout, into the words that a microkernel reads. A scaled operand
// is packed as the f32 values that it stands for.
#ifndef EG_CPU_PACK_H
#define EG_CPU_PACK_H

#include "cpu/access.h"

// The most rows of a, and columns of b, that are packed at once.
enum { EG_CPU_STRIP_ROWS = 48, EG_CPU_WIDEST_TILE = 512 };

// One operand, as one call sees it.
typedef struct eg_cpu_source {
  const eg_cpu_call *call;
  const eg_operand *operand;
  eg_cpu_form form;
  int bits;            // of a stored element
  int per_word;        // elements of K in a packed word
  bool along_outer;    // memory is contiguous along the rows of a or the columns of b, and not along K
  int32_t row_weight;  // of a: what one unit of a row's sum must add to undo the flipping of b's bytes
  int64_t k;           // the whole length
} eg_cpu_source;

// Rows of a or columns of b, and a range of K that fills at most EG_CPU_DEPTH words.
typedef struct eg_cpu_slab {
  int64_t batch;
  int part;
  int64_t first, k;
  int count, k_count;
} eg_cpu_slab;

void eg_cpu_open_sources(const eg_cpu_call *call, const eg_product *product, eg_cpu_packing packing, eg_cpu_source *a,
                         eg_cpu_source *b);

// Asks the cache for one of `shares` equal shares of the slab, so that the requests can be spread over other work.
void eg_cpu_prefetch_slab(const eg_cpu_source *source, const eg_cpu_slab *slab, int share, int shares);

// The slab's first element, if multiply_unpacked can read the slab as `how` then says; or else NULL.
const void *eg_cpu_find_unpacked(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_cpu_unpacked *how);

// Row i starts at to[i * EG_CPU_A_STRIDE].
void eg_cpu_pack_a(const eg_cpu_source *a, const eg_cpu_slab *slab, eg_word *to);

// Panels of kernel_cols columns, each with one row for every word of K.
void eg_cpu_pack_b(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_word *to, int64_t panel_stride);

// The values of one of the slab's lines, in f64. The source is one that is packed as floats.
void eg_cpu_read_exactly(const eg_cpu_source *source, const eg_cpu_slab *slab, int line, double *to);

#endif
