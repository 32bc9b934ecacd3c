// Takes the place of src/cuda/fitted.c in the fitting program's copy of the Python extension, and exports the table.
#include "cuda/fitted.h"

#include "epigemm.h"

EG_API eg_fitted_constants eg_fitted_values = {
#define EG_FITTED(name, value) .name = (value),
#include "cuda/fitted.def"
#undef EG_FITTED
};

// In the same order, each followed by a space.
EG_API const char *const eg_fitted_names =
#define EG_FITTED(name, value) #name " "
#include "cuda/fitted.def"
#undef EG_FITTED
    ;

const eg_fitted_constants *const eg_fitted = &eg_fitted_values;
