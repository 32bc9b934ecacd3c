// The host's side of kernels/decode/scales.cuh and kernels/decode/dequantize.cuh.
#ifndef EG_CUDA_CODEGEN_SCALES_H
#define EG_CUDA_CODEGEN_SCALES_H

#include "cuda/codegen/epilogue/epilogue.h"

static inline bool eg_is_scaled(const eg_product *product) { return product->a.scaling || product->b.scaling; }

// Whether b is turned into a's 16-bit type before it is multiplied. Otherwise scales apply to partial sums.
static inline bool eg_is_dequantized(const eg_product *product) {
  return eg_type_bits(product->a.type) == 16 && product->b.type != product->a.type;
}

static inline bool eg_scales_sums(const eg_product *product) {
  return eg_is_scaled(product) && !eg_is_dequantized(product);
}

static inline bool eg_has_zero_points(const eg_product *product) {
  return product->b.scaling && product->b.scaling->zero.type != EG_NO_TYPE;
}

// Whether b's values less their zero points are whole numbers that a's 16-bit type holds, whatever the tables contain.
bool eg_can_scale_late(const eg_product *product);

// How a warp's tile meets the scales.
typedef struct eg_scale_fit {
  int k;          // over which no scale changes; it divides the step
  int cols;       // likewise: 1, or a multiple of 8
  int span;       // the lanes that share a line of a table, and load successive entries of it
  int registers;  // of a thread
  bool late;      // dequantised weights are left whole numbers, and their sums are scaled
} eg_scale_fit;

// The main loop scales `cols_at_once` columns at a time, counting all parts.
eg_scale_fit eg_fit_scales(eg_syms *syms, const eg_epilogue *epilogue, const eg_warp_tile *tile, int step_k,
                           int cols_at_once, bool late);

// Defines the types of the operands and of the sums.
void eg_define_sums(eg_builder *builder, const eg_product *product);

// Adds what those files need, also for a product without scales.
void eg_add_scaling(eg_builder *builder, const eg_epilogue *epilogue, const eg_scale_fit *fit, int step_k);

#endif
