// The memory through which a gang's blocks exchange their shares of a row (kernels/epilogue/gang.cuh).
#ifndef EG_CUDA_FAMILIES_GANG_H
#define EG_CUDA_FAMILIES_GANG_H

#include "cuda/families/family.h"

// Adds the members `posts` and `atoms_down`, and the launch that zeroes the posts.
void eg_add_posts(eg_builder *builder, const eg_epilogue *epilogue, int gang);

// What that launch adds, with a product after it that cannot start early.
enum { EG_GANG_MICROSECONDS = 3 };

#endif
