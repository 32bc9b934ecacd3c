// What resolving hands to the making of terms.
#ifndef EG_LOWER_VISIT_H
#define EG_LOWER_VISIT_H

#include "lower/task.h"

// A node that a task needs at one index. Visits hang on their nodes' decisions.
typedef struct eg_visit {
  const eg_node *node;
  const eg_form *index;  // a coordinate for each axis
  struct eg_visit *next;
  struct eg_visit *operands[EG_MOST_SAMPLES];  // of a reduction: one for each sample

  // A value that is loaded, and where it lies.
  eg_buffer *buffer;
  eg_form *place;  // the address, then the position

  // A reduction combines a few samples, which run through the task's reduced modes or else are constant.
  bool in_stage;
  int sample_count;
  eg_form *samples;       // each counts within the reduction
  eg_partials *partials;  // what is sampled, if not the node's operand
  eg_addends addends;     // of a sum that is one load; its one operand is then the first addend

  eg_sym slice_stride;  // of a take

  int term, extreme;
} eg_visit;

// Turns the visits into the task's terms.
void eg_make_terms(eg_job *job, eg_task *task);

#endif
