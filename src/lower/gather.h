// Gathered operands. A stage before the product copies their lines into the workspace, in the order of the index. Where
// the back end `indexes`, it gets the first such operand as it lies, and only that one's scales are copied.
#ifndef EG_LOWER_GATHER_H
#define EG_LOWER_GATHER_H

#include "lower/job.h"

// Sets the job's `gathering` and `indexing`, and points its subproducts at the copies.
void eg_gather_operands(eg_job *job);

#endif
