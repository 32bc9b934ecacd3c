// What the back end may use of this machine.
#ifndef EG_CPU_MACHINE_H
#define EG_CPU_MACHINE_H

#include <stdbool.h>

#include "epigemm.h"

typedef enum eg_cpu_feature { EG_HAS_BASELINE, EG_HAS_AVX2, EG_HAS_AVX512, EG_HAS_AVX512_VNNI } eg_cpu_feature;

bool eg_cpu_has(eg_cpu_feature feature);

// The most threads that may run a plan. OMP_NUM_THREADS lowers this and not eg_cpu_threads, which also counts those
// that compile: launchers of GPU programs set it to 1.
int eg_cpu_thread_limit(void);

// Refuses an EPIGEMM_THREADS that is no thread count. The variable is read once.
eg_status eg_cpu_check_environment(void);

#endif
