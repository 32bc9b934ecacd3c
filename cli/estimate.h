// explain --estimate: what the library tells without compiling.
#ifndef CLI_ESTIMATE_H
#define CLI_ESTIMATE_H

#include "job.h"

void print_estimate(const job *given);

#endif
