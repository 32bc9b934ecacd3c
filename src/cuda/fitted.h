// The cost model's fitted constants.
#ifndef EG_CUDA_FITTED_H
#define EG_CUDA_FITTED_H

typedef struct eg_fitted_constants {
#define EG_FITTED(name, value) double name;
#include "cuda/fitted.def"
#undef EG_FITTED
} eg_fitted_constants;

// A pointer, so that the fitting program can link a table that it may write (bench/fit/fitted.c).
extern const eg_fitted_constants *const eg_fitted;

#endif
