// A stage's program, printed as one plain function of one point:
//   INLINE void epilogue(const value_bits *in, value_bits *out)
// Values travel as their bits. The kernel fills `in` with the program's sources: accumulators, loads (widened),
// indices, scalars that are not constants, and finished reductions. out[s] is store s's value, as an f32 for a floating
// type and as an i32 otherwise, or in a stage with wide values as its type's eg_value_type; the terms of the reductions
// follow. A kernel makes several sweeps when reductions feed later instructions, and leaves it to the compiler to drop
// what a sweep does not use.
#ifndef EG_CUDA_CODEGEN_FUNCTION_H
#define EG_CUDA_CODEGEN_FUNCTION_H

#include "cuda/codegen/builder.h"

typedef struct eg_function {
  int in_count, out_count;
  // For each instruction:
  int *in_port;     // its place in `in`, or -1
  int *term_port;   // for a reduction, the place of its term in `out`; for a carried value, its own; else -1
  int *ready;       // the first sweep in which its value is known; a reduction's terms come in the sweep before
  int *carry_port;  // for a carried value, its place in `in`; the next place says whether to take it. Else -1
  int cost;         // GPU instructions for one point, roughly
  int value_bytes;  // 8 in a stage with wide values, else 4
} eg_function;

eg_function eg_function_analyse(eg_syms *syms, const eg_stage *stage);

// The cost without what is the same for a whole row, which the compiler computes once for all of a thread's columns.
int eg_cost_within_row(eg_scope *scope, const eg_stage *stage);

// Gives a computed value its ports, so that one sweep can hand it to later ones.
void eg_function_carry(eg_function *function, int position);

// Defines its constants (kernels/base_config.cuh), and adds the includes it needs and the function to builder->code.
void eg_add_function(eg_builder *builder, const eg_stage *stage, const eg_function *function);

#endif
