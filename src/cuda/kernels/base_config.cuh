// The constants that every kernel has.
//
// The host prints each constant as a macro CONFIG_NAME (codegen/builder.h), and a config.cuh gives it its type, its
// meaning and its limits. Device code uses the typed NAME, and CONFIG_NAME only in #if. So a name that is missing or
// misspelt does not compile, and is never taken for 0.
#pragma once
#pragma nv_diag_error 193  // an undefined name in #if
#include "base.cuh"

#ifndef CONFIG_KERNEL
#error "CONFIG_KERNEL is undefined"
#endif
#define KERNEL CONFIG_KERNEL  // the entry point's name

typedef CONFIG_COORD coord;                      // of rows, columns, K and tiles: int, or i64 where they may reach 2^30
inline constexpr bool BATCHED = CONFIG_BATCHED;  // there may be more than one batch

// The launch.
inline constexpr int THREADS = CONFIG_THREADS;
inline constexpr int SHARED_BYTES = CONFIG_SHARED_BYTES;
inline constexpr bool JOINT = CONFIG_JOINT;  // it runs other stages too, and its entry point is generated

// The function `epilogue(in, out)` (codegen/function.h).
inline constexpr int INS = CONFIG_INS;            // the length of `in`
inline constexpr int OUTS = CONFIG_OUTS;          // the length of `out`
inline constexpr int ACCURACY = CONFIG_ACCURACY;  // of the mathematical functions; see math.cuh

// Its values travel as their bits. If any is an i64, a u64 or an f64, all travel in 64; the compiler drops the upper
// half of an f32 or an i32, which nothing reads.
typedef CONFIG_VALUE_BITS value_bits;
inline constexpr int VALUE_BYTES = sizeof(value_bits);

static_assert(THREADS > 0 && THREADS % 32 == 0 && THREADS <= 1024, "a block is up to 32 whole warps");
static_assert(INS > 0 && OUTS > 0, "an array cannot be empty");
static_assert(ACCURACY >= 0 && ACCURACY <= 2, "math.cuh has three accuracies");
