// mma.sync, and the other instructions that its family needs.
#pragma once
#include "base.cuh"

#define MMA_IF(x_type, y_type, shape_and_types, kind)                                                                 \
  if constexpr (X == (x_type) && Y == (y_type))                                                                       \
  asm volatile("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : kind(sum[0]), kind(sum[1]), kind(sum[2]), kind(sum[3])                                               \
               : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]))

// Adds a 16 x 8 product that is 32 bytes deep. Of an F32 operand it reads the upper 19 bits.
template <int X, int Y, typename Sum>
INLINE void mma(Sum *sum, const u32 *x, const u32 *y) {
  MMA_IF(F16, F16, "m16n8k16.row.col.f32.f16.f16.f32", "+f");
  MMA_IF(BF16, BF16, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  MMA_IF(F32, F32, "m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  MMA_IF(E4M3, E4M3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  MMA_IF(E4M3, E5M2, "m16n8k32.row.col.f32.e4m3.e5m2.f32", "+f");
  MMA_IF(E5M2, E4M3, "m16n8k32.row.col.f32.e5m2.e4m3.f32", "+f");
  MMA_IF(E5M2, E5M2, "m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  MMA_IF(I8, I8, "m16n8k32.row.col.s32.s8.s8.s32", "+r");
  MMA_IF(I8, U8, "m16n8k32.row.col.s32.s8.u8.s32", "+r");
  MMA_IF(U8, I8, "m16n8k32.row.col.s32.u8.s8.s32", "+r");
  MMA_IF(U8, U8, "m16n8k32.row.col.s32.u8.u8.s32", "+r");
}

// x * y + z, which never overflows to infinity.
INLINE float fma_toward_zero(float x, float y, float z) { return __fmaf_rz(x, y, z); }
