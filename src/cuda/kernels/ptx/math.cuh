// Arithmetic instructions that C has no spelling for. The approximate ones are within about two units in the last
// place; log2's error is absolute, 2^-22, between 0.5 and 2.
#pragma once
#include "base.cuh"

#define UNARY_INSTRUCTION(name, instruction)        \
  INLINE float name(float x) {                      \
    asm(instruction " %0, %1;" : "=f"(x) : "f"(x)); \
    return x;                                       \
  }

#define BINARY_INSTRUCTION(name, instruction)                   \
  INLINE float name(float x, float y) {                         \
    asm(instruction " %0, %1, %2;" : "=f"(x) : "f"(x), "f"(y)); \
    return x;                                                   \
  }

// These two flush subnormal numbers to zero, which makes each a single machine instruction.
UNARY_INSTRUCTION(approximate_exp2, "ex2.approx.ftz.f32")
UNARY_INSTRUCTION(approximate_reciprocal, "rcp.approx.ftz.f32")

UNARY_INSTRUCTION(gradual_exp2, "ex2.approx.f32")
UNARY_INSTRUCTION(approximate_log2, "lg2.approx.f32")
UNARY_INSTRUCTION(approximate_sqrt, "sqrt.approx.f32")
UNARY_INSTRUCTION(approximate_rsqrt, "rsqrt.approx.f32")
BINARY_INSTRUCTION(approximate_divide, "div.full.f32")

// NaN if either operand is.
BINARY_INSTRUCTION(max_or_nan, "max.NaN.f32")
BINARY_INSTRUCTION(min_or_nan, "min.NaN.f32")
