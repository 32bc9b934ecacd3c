// Copies an operand that a kernel cannot load as it lies into padded lines in the workspace.
#ifndef EG_CUDA_FAMILIES_REPACK_H
#define EG_CUDA_FAMILIES_REPACK_H

#include "cuda/families/family.h"

// Adds the copy's step, and returns the operand to use instead. Its lines run along K, or else along its `extent`.
eg_operand eg_repack(eg_generator *generator, const char *name, const eg_operand *operand, eg_sym extent, eg_sym k,
                     bool k_major);

// `bytes` is the size of the whole operand, of which segment i is copied if bit i is set.
double eg_repack_microseconds(const eg_gemm_problem *problem, unsigned segments, double bytes);

#endif
