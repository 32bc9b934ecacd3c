// Where each column of b has scales of its own, every warp loads one for each of its tile's columns at every step. If
// those lie in different lines of memory, the loads take several times as long as the tensor cores. So such tables are
// first transposed into the workspace.
#ifndef EG_CUDA_FAMILIES_SCALE_TABLES_H
#define EG_CUDA_FAMILIES_SCALE_TABLES_H

#include "cuda/families/family.h"

// Adds the copies that pay for themselves, and their time to `microseconds`. Returns the stage to generate.
const eg_stage *eg_transpose_scale_tables(eg_generator *generator, const eg_gemm_problem *problem,
                                          const eg_schedule *schedule, double *microseconds);

#endif
