// How the kernel for a stage without a product spreads the domain over threads; kernels/pass/kernel.cuh explains the
// terms.
#ifndef EG_CUDA_FAMILIES_PASS_SHAPE_H
#define EG_CUDA_FAMILIES_PASS_SHAPE_H

#include "cuda/codegen/function.h"

typedef struct eg_pass_shape {
  int patch_rows, patch_cols;
  bool large;  // a patch has more points than usual, and guards say that none crosses an edge
  int steps, lanes, teams, resident;
  bool teams_first;
  eg_block block;  // that the stage's reductions and stores share; EG_POINT if they have none
  int sweeps;
  bool kept;    // one step covers a segment
  bool copies;  // the stores take the loads' bits as they are
} eg_pass_shape;

// The condition that runs of `length` across the columns, or down the rows, are contiguous and aligned to their size,
// or to 16 bytes if that is less.
eg_sym eg_runs_are_aligned(eg_syms *syms, const eg_access *access, bool down, int length);

// Whether all of a patch's `length` rows, or columns, load the same element, as they do the scale of a block.
bool eg_is_same_along(eg_syms *syms, const eg_access *access, bool down, int length);

eg_pass_shape eg_choose_pass_shape(const eg_generator *generator, const eg_stage *stage, const eg_function *function);

#endif
