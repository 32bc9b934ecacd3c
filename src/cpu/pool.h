// The process's worker threads. Any number of callers may share them.
#ifndef EG_CPU_POOL_H
#define EG_CPU_POOL_H

#include <stdint.h>

enum { EG_CPU_MOST_THREADS = 1024 };

// `seat` is less than the job's thread count, and no two threads have the same one.
typedef void eg_cpu_task_function(const void *context, int64_t index, int seat);

typedef struct eg_cpu_job {
  eg_cpu_task_function *task;
  const void *context;
  int64_t task_count;
  int64_t tasks_per_claim;  // neighbours that one thread takes at a time
  int threads;              // at most, counting the caller
} eg_cpu_job;

// Starts workers until a job can have this many threads, or the system refuses. The child of a fork begins with none.
void eg_cpu_pool_grow(int threads);

// Runs every task, on the calling thread and on whichever workers are free, in the default floating-point environment.
void eg_cpu_pool_run(const eg_cpu_job *job);

#endif
