// CUDA's keywords and built-in functions for the host compiler. Every emulated kernel starts with this file, so it
// has no standard headers. A kernel's attributes must come before its `void`.
#pragma once
#include "emulator/instructions.h"

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, bugprone-macro-parentheses)
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __align__(bytes) __attribute__((aligned(bytes)))

// Each attribute becomes an array of its arguments, and begins the kernel's declaration again.
extern "C" const int standin_bounds[3] __attribute__((weak)), standin_cluster[3] __attribute__((weak));
#define __launch_bounds__(...)                 \
  const int standin_bounds[3] = {__VA_ARGS__}; \
  extern "C"
#define __cluster_dims__(...)                   \
  const int standin_cluster[3] = {__VA_ARGS__}; \
  extern "C"

extern "C" const char __ehdr_start[] __attribute__((visibility("hidden"))),
    _end[] __attribute__((visibility("hidden")));

template <class Parameters>
Parameters standin_parameters_of(void (*)(Parameters));

#define STANDIN_ENTRY(name, capability, specific)                                                                   \
  using standin_parameters = decltype(standin_parameters_of(name));                                                 \
  __attribute__((no_sanitize("thread"))) static void standin_run(const void *parameters) {                          \
    name(*static_cast<const standin_parameters *>(parameters));                                                     \
  }                                                                                                                 \
  extern "C" __attribute__((visibility("default"))) const standin_kernel standin_entry = {                          \
      #name,        standin_run, sizeof(standin_parameters), capability, specific, standin_bounds, standin_cluster, \
      __ehdr_start, _end};

// Grids and blocks have one dimension.
struct standin_index {
  unsigned x, y = 0;
};
#define threadIdx (standin_index{standin_special_register(STANDIN_THREAD)})
#define blockIdx (standin_index{standin_special_register(STANDIN_BLOCK)})
#define blockDim (standin_index{standin_special_register(STANDIN_THREADS)})
#define gridDim (standin_index{standin_special_register(STANDIN_BLOCKS)})

#define __syncthreads() ((void)standin_named_barrier(0, 0, 1))
#define __threadfence() ((void)0)
#define __trap() standin_fault("traps")
#define __builtin_assume(condition) ((condition) ? (void)0 : standin_fault("assumes " #condition))

#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __float_as_int(x) __builtin_bit_cast(int, float(x))
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __int_as_float(x) __builtin_bit_cast(float, int(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, double(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

// The host compiler contracts nothing.
#define __fadd_rn(x, y) (float(x) + float(y))
#define __fsub_rn(x, y) (float(x) - float(y))
#define __dsub_rn(x, y) (double(x) - double(y))
#define __fmul_rn(x, y) (float(x) * float(y))
#define __fdiv_rn(x, y) (float(x) / float(y))

#define __popc __builtin_popcount
#define __ffs __builtin_ffs
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }

template <class T>
T __ldg(const T *pointer) {
  return *pointer;
}
#define __ldcg __ldg
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp, bugprone-macro-parentheses)

template <class X, class Y>
auto min(X x, Y y) -> decltype(x + y) {
  return (decltype(x + y))x < (decltype(x + y))y ? x : y;
}

template <class X, class Y>
auto max(X x, Y y) -> decltype(x + y) {
  return (decltype(x + y))x < (decltype(x + y))y ? y : x;
}

extern "C" {
float fabsf(float), floorf(float), ceilf(float), rintf(float), truncf(float), sqrtf(float);
float expf(float), exp2f(float), expm1f(float), logf(float), log2f(float), log1pf(float);
float sinf(float), cosf(float), tanhf(float), erff(float), erfcf(float);
float fminf(float, float), fmaxf(float, float), fmodf(float, float), powf(float, float), copysignf(float, float);
float fmaf(float, float, float);
double fabs(double), floor(double), ceil(double), rint(double), sqrt(double), exp(double), exp2(double), expm1(double);
double log(double), log2(double), log1p(double), sin(double), cos(double);
double fmod(double, double), pow(double, double), copysign(double, double), fma(double, double, double);
}
