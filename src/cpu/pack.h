// Copies blocks of the operands, of any type and layout, into the words that a microkernel reads, or describes them to
// the loops that read in place. A scaled operand is packed as the f32 values that it stands for, unless it scales_sums.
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
  int bits;             // of a stored element
  int per_word;         // elements of K in a packed word
  bool along_outer;     // memory is contiguous along the rows of a or the columns of b, and not along K
  bool streams;         // the inner loops can read it where it lies
  bool is_interleaved;  // of b: it has codes that stream, so its sums are in the order of multiply_codes
  bool scales_sums;     // and then, for integers whose scales span K: the finished sums are scaled, not the elements
  int64_t pitch;        // bytes between the lines along which memory is contiguous
  int32_t row_weight;   // of a: what one unit of a row's sum must add to undo the flipping of b's bytes
  int64_t k;            // the whole length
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

// The cache lines of a slab that have not been asked for yet, so that the requests can be spread over other work.
typedef struct eg_cpu_prefetcher {
  int64_t line, pitch, bytes;  // the address of a line of the slab, the distance to the next, and the length of each
  int64_t done;                // bytes of this line
  int lines, share;            // those that are left; and cache lines in one share
} eg_cpu_prefetcher;

eg_cpu_prefetcher eg_cpu_start_prefetching(const eg_cpu_source *source, const eg_cpu_slab *slab, int64_t shares);

static inline void eg_cpu_prefetch_share(eg_cpu_prefetcher *p) {
  for (int i = 0; i < p->share && p->lines > 0; i++) {
    eg_cpu_prefetch(p->line + p->done);
    p->done += EG_CACHE_LINE;
    if (p->done < p->bytes) continue;
    p->done = 0;
    p->line += p->pitch;
    p->lines--;
  }
}

const void *eg_cpu_slab_start(const eg_cpu_source *source, const eg_cpu_slab *slab);

enum {
  EG_CPU_PANEL_LENGTH = 2048,  // the most of K that is opened at once
  EG_CPU_PANEL_ENTRIES = (EG_CPU_PANEL_LENGTH / EG_CPU_SHORTEST_RUN + 1) * EG_CPU_MOST_KERNEL_COLS,
};

// Columns, and room for their scales and zero points.
typedef struct eg_cpu_panel {
  eg_cpu_columns columns;
  _Alignas(EG_CACHE_LINE) eg_word scales[EG_CPU_PANEL_ENTRIES], zeros[EG_CPU_PANEL_ENTRIES];
} eg_cpu_panel;

// For at most kernel_cols lines of a source that streams along K. What to prefetch is left to the caller.
void eg_cpu_open_panel(const eg_cpu_source *source, const eg_cpu_slab *slab, eg_cpu_panel *panel);

// Row i starts at to[i * EG_CPU_A_STRIDE].
void eg_cpu_pack_a(const eg_cpu_source *a, const eg_cpu_slab *slab, eg_word *to);

// Panels of kernel_cols columns, each with one row for every word of K.
void eg_cpu_pack_b(const eg_cpu_source *b, const eg_cpu_slab *slab, eg_word *to, int64_t panel_stride);

// The values of one of the slab's lines, in f64. The source is one that is packed as floats.
void eg_cpu_read_exactly(const eg_cpu_source *source, const eg_cpu_slab *slab, int line, double *to);

#endif
