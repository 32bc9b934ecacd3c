// Runs a kernel that the stand-in NVRTC has compiled.
#ifndef STANDIN_EMULATOR_H
#define STANDIN_EMULATOR_H

#include "driver/driver.h"

enum { MAX_THREADS = 1024, MAX_CLUSTER = 8, MAX_RUNNING_BLOCKS = 32 };

// NULL, or a report of the first thing that the kernel did wrong. The caller holds the driver's lock.
const char *emulate(const function *kernel, const standin_launch *launch, uint64_t seed);

#endif
