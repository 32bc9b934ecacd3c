// Differentiates a whole program, from text to text.
#ifndef EG_LANG_DERIVE_DERIVATIVE_H
#define EG_LANG_DERIVE_DERIVATIVE_H

#include "lang/program.h"

// The graph is the program's, and the result lives in its scope. The rest is as for eg_derivative_create.
eg_derivative eg_differentiate(const eg_program *program, const eg_graph *graph, const eg_type *input_types,
                               const char *const *wanted, int wanted_count, uint64_t ignored);

#endif
