// The elementwise operations for the option `precise`: libm, in f64 where a formula would add roundings of its own.
#include "cpu/vector/exact.h"

EG_INLINE double logistic(double x) { return 1.0 / (1.0 + exp(-x)); }

EG_INLINE float eg_exp(float x) { return expf(x); }
EG_INLINE float eg_exp2(float x) { return exp2f(x); }
EG_INLINE float eg_expm1(float x) { return expm1f(x); }
EG_INLINE float eg_log(float x) { return logf(x); }
EG_INLINE float eg_log2(float x) { return log2f(x); }
EG_INLINE float eg_log1p(float x) { return log1pf(x); }
EG_INLINE float eg_sin(float x) { return sinf(x); }
EG_INLINE float eg_cos(float x) { return cosf(x); }
EG_INLINE float eg_erf(float x) { return erff(x); }
EG_INLINE float eg_tanh(float x) { return tanhf(x); }
EG_INLINE float eg_sigmoid(float x) { return (float)logistic(x); }
EG_INLINE float eg_gelu(float x) { return (float)(0.5 * x * erfc(-M_SQRT1_2 * x)); }
EG_INLINE float eg_gelu_tanh(float x) {
  return (float)(x * logistic(x * (EG_GELU_TANH_LINEAR + EG_GELU_TANH_CUBIC * x * x)));
}

#include "cpu/vector/operations.h"

eg_cpu_operation_table *const eg_cpu_precise_operations = &operations;
