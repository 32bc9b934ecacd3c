// The host's side of kernels/decode/scales.cuh and kernels/decode/dequantize.cuh.
#ifndef EG_CUDA_CODEGEN_SCALES_H
#define EG_CUDA_CODEGEN_SCALES_H

#include "cuda/codegen/epilogue/epilogue.h"
#include "runtime/types.h"

static inline bool eg_is_scaled(const eg_product *product) { return product->a.scaling || product->b.scaling; }

// Whether b is turned into a's wider type before it is multiplied. Otherwise scales apply to partial sums.
static inline bool eg_is_dequantized(const eg_product *product) {
  return eg_type_bits(product->a.type) >= 16 && product->b.type != product->a.type;
}

static inline bool eg_scales_sums(const eg_product *product) {
  return eg_is_scaled(product) && !eg_is_dequantized(product);
}

static inline bool eg_has_zero_points(const eg_product *product) {
  return product->b.scaling && product->b.scaling->zero.type != EG_NO_TYPE;
}

// Whether b's codes are looked up in a table. Against FP8 that gives e4m3, which holds the 4-bit integers too.
static inline bool eg_is_looked_up(const eg_product *product) {
  return eg_type_bits(product->b.type) == 4 && (eg_type_is_float(product->b.type) || eg_type_is_fp8(product->a.type));
}

// How much longer a thread takes to dequantise eight of b's weights than eight integers, in permutations of bytes.
// It is counted in the machine code, not timed.
int eg_extra_decoding(const eg_product *product, int table_pairs);

// Of kernels/decode/pair_table.cuh, which looks up some of the pairs in each word of b.
enum { EG_WORD_PAIRS = 4, EG_PAIR_TABLE_BYTES = 256 * 128 };
static inline bool eg_can_use_pair_table(const eg_product *product) {
  return eg_is_looked_up(product) && eg_type_bits(product->a.type) == 16;
}
void eg_define_pair_table(eg_builder *builder, int table_pairs, int offset);

// Whether kernels/hopper/late.cuh can take b, whatever the tables contain.
bool eg_can_scale_late(eg_syms *syms, const eg_product *product);

// How a warp's tile meets the scales.
typedef struct eg_scale_fit {
  int k;          // over which no scale changes; it divides the step
  int cols;       // likewise: 1, or a multiple of 8
  int span;       // the lanes that share a line of a table, and load successive entries of it
  int pack;       // the successive entries that one load brings: 1, or 4 bytes
  int periods;    // whose entries are requested together
  int registers;  // of a thread
  bool late;      // dequantised weights are left as they are stored, and their sums are scaled
} eg_scale_fit;

// The main loop scales `cols_at_once` columns at a time, counting all parts.
eg_scale_fit eg_fit_scales(eg_syms *syms, const eg_epilogue *epilogue, const eg_warp_tile *tile, int step_k,
                           int cols_at_once, bool late);

// Defines the types of the operands and of the sums.
void eg_define_sums(eg_builder *builder, const eg_product *product);

// Adds what those files need, also for a product without scales. `by_tma` says how the operands are loaded.
void eg_add_scaling(eg_builder *builder, const eg_epilogue *epilogue, const eg_scale_fit *fit, int step_k, bool by_tma);

#endif
