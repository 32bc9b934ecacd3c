// The segments of K in a summed product: the host's side of kernels/schedule/segments.cuh.
#ifndef EG_CUDA_CODEGEN_SEGMENTS_H
#define EG_CUDA_CODEGEN_SEGMENTS_H

#include "cuda/codegen/builder.h"

// The one with the longest K in the example. Its layout is the kernel's, so that only shorter ones need a copy.
int eg_longest_segment(const eg_syms *syms, const eg_product *product);

// `name` for segment 0, and then name1, name2...
const char *eg_segment_name(eg_scope *scope, const char *name, int segment);

// The main loop's steps, when each segment takes whole ones.
eg_sym eg_count_steps(eg_syms *syms, const eg_product *product, int step_k);

// Follows the structs of each segment's operands, which are named after x_operand and y_operand.
void eg_add_segments(eg_builder *builder, const eg_product *product, int step_k);

#endif
