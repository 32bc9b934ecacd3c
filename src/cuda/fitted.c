#include "cuda/fitted.h"

static const eg_fitted_constants constants = {
#define EG_FITTED(name, value) .name = (value),
#include "cuda/fitted.def"
#undef EG_FITTED
};

const eg_fitted_constants *const eg_fitted = &constants;
