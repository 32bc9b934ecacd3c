// Picks the variant of a plan that serves a call, and computes its formulas. Everything here is constant data
// without function pointers. Emitted projects carry this file.
#ifndef EG_RUNTIME_DISPATCH_H
#define EG_RUNTIME_DISPATCH_H

#include "runtime/binding.h"

// A variant's formulas are computed in this order, and the first guard that fails ends the work.
typedef enum eg_phase_kind {
  EG_PHASE_ROWS,     // tells the variants of `max_m` apart
  EG_PHASE_INPUTS,   // needs no output, and gives the outputs' shapes
  EG_PHASE_OUTPUTS,  // the other guards, and the workspace's size
  EG_PHASE_LAUNCH,   // what only running needs; its guards are the checks on host scalars
  EG_PHASE_COUNT
} eg_phase_kind;

typedef struct eg_phase {
  const eg_sym *positions;  // of the formulas to compute; those that nothing uses are in no phase
  int position_count;
  const eg_guard *guards;
  int guard_count;
} eg_phase;

typedef struct eg_variant {
  const eg_formula *formulas;
  int formula_count;
  eg_phase phases[EG_PHASE_COUNT];
  const eg_sym *output_sizes;   // EG_MAX_RANK for each output
  const uint64_t *may_replace;  // for each output: see overlap.h
  eg_sym workspace_bytes;       // from an aligned address
} eg_variant;

typedef struct eg_dispatcher {
  eg_signature signature;
  const eg_variant *variants;  // the first whose guards hold is taken
  int variant_count;
  int value_count;  // the most formulas of any variant
} eg_dispatcher;

// The caller's workspace may have any alignment, so this leaves room to align it.
static inline size_t eg_workspace_to_ask_for(size_t bytes) { return bytes ? bytes + EG_WORKSPACE_ALIGNMENT - 1 : 0; }

typedef struct eg_choice {
  int variant;
  size_t workspace_bytes;  // at any alignment
} eg_choice;

// For questions about a call: afterwards the binding's views hold every output's shape. `values` has room for
// value_count numbers. EG_REPLAN names the guard that failed.
eg_status eg_dispatch(const eg_dispatcher *dispatcher, eg_binding *binding, int processors, int64_t *values,
                      eg_choice *choice);

// The same for running: also reads the host scalars, checks the workspace and overlaps, and fills in all values.
eg_status eg_dispatch_run(const eg_dispatcher *dispatcher, eg_binding *binding, int processors, int withheld,
                          const void *workspace, size_t workspace_bytes, int64_t *values, eg_choice *choice);

// Given the sizes that output `argument` must have, checks it if it was passed and lays it out if it was not.
eg_status eg_settle_output(const eg_parameter *parameter, const eg_sym *sizes, const int64_t *values,
                           eg_binding *binding, int argument);

#endif
