// How the kernel for a stage without a product spreads the domain over threads; kernels/pass/kernel.cuh explains the
// terms.
#ifndef EG_CUDA_FAMILIES_PASS_SHAPE_H
#define EG_CUDA_FAMILIES_PASS_SHAPE_H

#include "cuda/codegen/function.h"

enum { EG_PASS_USUAL_THREADS = 256 };

typedef struct eg_pass_shape {
  int patch_rows, patch_cols;
  int steps, lanes, teams;
  bool teams_first;
  eg_block block;  // that the stage's reductions and stores share; EG_POINT if they have none
  int sweeps;
  bool kept;    // one step covers a segment
  bool copies;  // the stores take the loads' bits as they are
} eg_pass_shape;

// The condition that runs of `length` across the columns, or down the rows, are contiguous and aligned to their size,
// or to 16 bytes if that is less.
eg_sym eg_runs_are_aligned(eg_syms *syms, const eg_access *access, bool down, int length);

eg_pass_shape eg_choose_pass_shape(const eg_generator *generator, const eg_stage *stage, const eg_function *function);

#endif
