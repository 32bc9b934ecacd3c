// The host's side of kernels/hopper/indexed.cuh.
#ifndef EG_CUDA_FAMILIES_HOPPER_INDEXED_H
#define EG_CUDA_FAMILIES_HOPPER_INDEXED_H

#include "cuda/families/hopper/hopper.h"

// True of an operand without an index too. Makes no guard.
bool eg_hopper_can_follow_index(eg_syms *syms, const eg_hopper_settings *s, const eg_tma_operand *source, eg_sym k);

// Adds the struct `name`, in the place of eg_add_tma_operand's.
void eg_add_indexed_operand(eg_builder *builder, const char *name, const eg_tma_operand *source, eg_sym k,
                            eg_tma_share share);

#endif
