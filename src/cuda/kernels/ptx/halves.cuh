// Arithmetic on pairs of f16 or bf16. It rounds to nearest even, and keeps subnormal numbers.
#pragma once
#include "base.cuh"

template <int TYPE>
INLINE u32 fma_halves(u32 x, u32 y, u32 z) {
  u32 result;
  if constexpr (TYPE == F16)
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(z));
  else
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(y), "r"(z));
  return result;
}

// Before sm_90 bf16 has no multiplication of its own.
template <int TYPE>
INLINE u32 multiply_halves(u32 x, u32 y) {
  return fma_halves<TYPE>(x, y, 0x80008000);
}

// Half 0 or 1 of a pair, in both halves. Unlike a permutation of bytes, this becomes part of the arithmetic that uses
// it.
template <int HALF>
INLINE u32 repeat_half(u32 pair) {
  u32 result;
  if constexpr (HALF == 0)
    asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}" : "=r"(result) : "r"(pair));
  else
    asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}" : "=r"(result) : "r"(pair));
  return result;
}

// (x & mask) ^ flip. Given two constants, the compiler would take two instructions.
INLINE u32 mask_and_flip(u32 x, u32 mask, u32 flip) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(x), "r"(mask), "r"(flip));
  return result;
}
