// Splits K over two launches, for products with too few tiles to fill the GPU: the first multiplies each range of K as
// a batch of its own into the workspace, and the second adds the ranges in order and runs the epilogue.
#ifndef EG_CUDA_FAMILIES_RANGES_H
#define EG_CUDA_FAMILIES_RANGES_H

#include "lower/backend.h"

// Whether the second launch can do all that the stage asks.
bool eg_can_split_in_ranges(const eg_stage *stage);

// The first launch, which writes to `address`. Its batch number is the stage's times `ranges`, plus the range.
eg_stage *eg_partial_stage(eg_syms *syms, const eg_stage *stage, int ranges, eg_sym address);
eg_sym eg_partial_bytes(eg_syms *syms, const eg_stage *stage, int ranges);

// The second, which has no product.
eg_stage *eg_summing_stage(eg_syms *syms, const eg_stage *stage, const eg_stage *partial, int ranges);

#endif
