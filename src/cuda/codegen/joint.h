// Makes one launch of the kernels of several stages, each of which gets a range of the blocks.
#ifndef EG_CUDA_CODEGEN_JOINT_H
#define EG_CUDA_CODEGEN_JOINT_H

#include "cuda/codegen/builder.h"

// How many of these kernels, from the first, have room for their parameters in one launch. At least one.
int eg_count_joinable(eg_builder *const *builders, int count);

// As eg_builder_finish, for kernels with equal threads and clusters. The launch takes the first one's name.
void eg_finish_joint(eg_builder *const *builders, int count, const char *purpose);

#endif
