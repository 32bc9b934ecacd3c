// Parallel split-K, for products with too few tiles to fill the GPU. One launch multiplies each partition of K as a
// batch of its own into the workspace, and a second adds the partitions in order and runs the epilogue.
#ifndef EG_CUDA_FAMILIES_PARALLEL_SPLIT_H
#define EG_CUDA_FAMILIES_PARALLEL_SPLIT_H

#include "lower/backend.h"

// Whether the second launch can do all that the stage asks.
bool eg_can_partition_k(const eg_stage *stage);

// The first launch, which writes to `address`. Its batch number is the stage's times k_partitions, plus the partition.
eg_stage *eg_partial_stage(eg_syms *syms, const eg_stage *stage, int k_partitions, eg_sym address);
eg_sym eg_partial_bytes(eg_syms *syms, const eg_stage *stage, int k_partitions);

// The second, which has no product.
eg_stage *eg_summing_stage(eg_syms *syms, const eg_stage *stage, const eg_stage *partial, int k_partitions);

#endif
