// Orders a call with the current streams of its arrays' frameworks, when it has arrays of several.
#ifndef EG_PYTHON_STREAMS_H
#define EG_PYTHON_STREAMS_H

#include "call.h"

// The streams, other than its own, that a call is ordered with.
typedef struct other_streams {
  void *handles[MAX_TENSORS + MAX_METADATA];
  int count;
} other_streams;

// Makes the call's stream wait for the others. With arrays of one framework there are none.
bool follow_other_streams(call *self, other_streams *others);

// Makes them wait for the call, so that they neither read `out` early nor reuse the memory of an input.
bool precede_other_streams(const call *self, const other_streams *others);

#endif
