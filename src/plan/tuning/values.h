// The random contents of tuning's scratch tensors.
#ifndef EG_PLAN_TUNING_VALUES_H
#define EG_PLAN_TUNING_VALUES_H

#include "runtime/binding.h"

// The next element of an input. `exact` ones have so few bits that the product is the same in any order of summation.
double eg_random_value(uint64_t *state, const eg_signature *signature, int argument, bool exact);

#endif
