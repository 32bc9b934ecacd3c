// Keeps NVRTC away from the process's signal handlers.
#ifndef EG_CUDA_JIT_SIGNALS_H
#define EG_CUDA_JIT_SIGNALS_H

#include "epigemm.h"

// `library` is NVRTC's handle from dlopen. Its calls of signal() do nothing from here on.
eg_status eg_nvrtc_disarm_signals(void *library);

#endif
