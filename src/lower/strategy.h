// Decides what the product's stages compute, and what they leave to later ones.
#ifndef EG_LOWER_STRATEGY_H
#define EG_LOWER_STRATEGY_H

#include "lower/bundle.h"

// Leaves the job with its tasks, and returns the bundles of those that need accum. `copied`, by argument number, tells
// which inputs are copied before anything is written.
eg_bundles eg_choose_strategy(eg_job *job, const bool *copied);

#endif
