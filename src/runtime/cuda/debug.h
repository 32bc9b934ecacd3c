// What the `debug` option prints. An emitted project carries this file only with that option.
#ifndef EG_RUNTIME_CUDA_DEBUG_H
#define EG_RUNTIME_CUDA_DEBUG_H

#include "runtime/cuda/launch.h"

// Prints a step's arguments to stderr.
void eg_print_step(const eg_step *step, int number, const int64_t *values);

#endif
