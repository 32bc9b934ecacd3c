// The kernel for stages without a product.
#ifndef EG_CUDA_FAMILIES_PASS_PASS_H
#define EG_CUDA_FAMILIES_PASS_PASS_H

#include "cuda/codegen/builder.h"

void eg_generate_pass(eg_generator *generator, const eg_stage *stage, const char *purpose);

#endif
