// The host's side of kernels/addends.cuh.
#ifndef EG_CUDA_CODEGEN_ADDENDS_H
#define EG_CUDA_CODEGEN_ADDENDS_H

#include "cuda/codegen/builder.h"

// Adds ADDENDS to the open struct `name` of a load, and what reading them needs.
void eg_add_addends(eg_builder *builder, const char *name, const eg_access *access);

#endif
