// The sweep of reverse-mode differentiation: from the outputs' gradients to statements for every other value's.
#ifndef EG_LANG_DERIVE_REVERSE_H
#define EG_LANG_DERIVE_REVERSE_H

#include "lang/derive/spelling.h"
#include "lang/type/typer.h"

// The arrays are indexed by expression.
typedef struct eg_sweep {
  const eg_speller *speller;
  const eg_graph *graph;
  const bool *active;  // it varies with something whose gradient is wanted

  eg_text statements;
  int variable_count;
  const char **gradients;  // the variable that holds it, with the value's very shape; NULL for zero
  bool *reached;           // an output with a gradient depends on it, if only as on the operand of floor
  bool *read;              // the statements use its contents, and not only its shape
} eg_sweep;

eg_sweep eg_new_sweep(const eg_speller *speller, const eg_graph *graph, const bool *active);

// Adds the input of this name to an output's gradient, and returns the variable that stands for it.
const char *eg_seed_sweep(eg_sweep *sweep, const eg_expr *output, const char *name);

void eg_run_sweep(eg_sweep *sweep);

#endif
