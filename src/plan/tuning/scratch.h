// Tensors with the examples' layout, for tuning to run on in place of the caller's.
#ifndef EG_PLAN_TUNING_SCRATCH_H
#define EG_PLAN_TUNING_SCRATCH_H

#include "cuda/stopwatch.h"
#include "plan/plan.h"

// Where an argument lies in one copy of them all. It begins and ends at multiples of 256 bytes.
typedef struct eg_region {
  eg_type type;
  size_t start, bytes;
  size_t origin;  // where its element 0 is
} eg_region;

// Start with the first three members. Functions raise their errors through the scope.
typedef struct eg_scratch {
  eg_scope *scope;
  const eg_stopwatch *watch;  // NULL on the CPU
  const eg_plan *plan;        // whose examples these resemble
  eg_region *regions;         // by argument number; a host scalar's is empty
  size_t outputs_start, copy_bytes;
  int copies;           // on a GPU, enough to overflow L2
  eg_arguments *calls;  // one for each copy
  char *memory, *workspace;
  size_t workspace_bytes;
} eg_scratch;

void eg_scratch_allocate(eg_scratch *scratch, size_t workspace_bytes);
void eg_scratch_free(const eg_scratch *scratch);

// Gives every copy's inputs random values, even offsets and scattered indices. `exact` ones (see values.h) go only into
// the first copy.
void eg_scratch_fill(const eg_scratch *scratch, bool exact);

// Runs a plan on the first copy, over outputs that hold NaN, and copies all from outputs_start on to the host.
void eg_scratch_compute(const eg_scratch *scratch, const eg_plan *plan, char *outputs);

// Queues one run.
eg_status eg_scratch_run(const eg_scratch *scratch, const eg_plan *plan, int copy);

#endif
