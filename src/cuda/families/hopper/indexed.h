// The host's side of kernels/hopper/indexed.cuh.
#ifndef EG_CUDA_FAMILIES_HOPPER_INDEXED_H
#define EG_CUDA_FAMILIES_HOPPER_INDEXED_H

#include "cuda/families/hopper/hopper.h"

// True without an index too. Makes no guard.
bool eg_hopper_can_follow_index(const eg_gemm_problem *problem, const eg_hopper_settings *s);

// Adds the struct `name`, in the place of eg_add_tma_operand's.
void eg_add_indexed_operand(eg_builder *builder, const char *name, const eg_tma_operand *source, eg_sym k,
                            eg_tma_share share);

#endif
