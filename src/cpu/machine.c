#include "cpu/machine.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "cpu/backend.h"
#include "cpu/pool.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int thread_count, thread_limit = EG_CPU_MOST_THREADS;
static char bad_thread_setting[32];

bool eg_cpu_has(eg_cpu_feature feature) {
#ifdef __x86_64__
  // Every processor with these two has F16C as well.
  bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (feature == EG_HAS_AVX2) return avx2;
  if (feature == EG_HAS_AVX512) return avx512;
  if (feature == EG_HAS_AVX512_VNNI) return avx512 && __builtin_cpu_supports("avx512vnni");
#endif
  return feature == EG_HAS_BASELINE;
}

static int64_t allowed_processors(void) {
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

// The variable may list a count for each level of nesting. It is not ours, so what is no count is ignored.
static void read_openmp_limit(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  if (!setting) return;
  char *end;
  long wanted = strtol(setting, &end, 10);
  end += strspn(end, " \t");
  if ((!*end || *end == ',') && wanted >= 1 && wanted < thread_limit) thread_limit = (int)wanted;
}

static void count_threads(void) {
  int64_t allowed = allowed_processors();
  thread_count = allowed < 1 ? 1 : allowed > EG_CPU_MOST_THREADS ? EG_CPU_MOST_THREADS : (int)allowed;
  const char *setting = getenv("EPIGEMM_THREADS");
  if (!setting || !*setting) {
    read_openmp_limit();
    return;
  }
  char *end;
  long wanted = strtol(setting, &end, 10);
  if (*end || wanted < 1 || wanted > EG_CPU_MOST_THREADS)
    (void)snprintf(bad_thread_setting, sizeof bad_thread_setting, "%s", setting);
  else
    thread_count = (int)wanted;
}

int eg_cpu_threads(void) {
  pthread_once(&once, count_threads);
  return thread_count;
}

int eg_cpu_thread_limit(void) {
  pthread_once(&once, count_threads);
  return thread_limit;
}

eg_status eg_cpu_check_environment(void) {
  pthread_once(&once, count_threads);
  if (!*bad_thread_setting) return EG_OK;
  return eg_fail(EG_INVALID, "EPIGEMM_THREADS is '%s', but must be a whole number from 1 to %d", bad_thread_setting,
                 EG_CPU_MOST_THREADS);
}

void eg_cpu_get_info(eg_device_info *info) {
  unsigned brand[13] = {0};  // 48 characters and a terminator
#ifdef __x86_64__
  for (unsigned leaf = 0, *to = brand; leaf < 3; leaf++, to += 4)
    __get_cpuid(0x80000002 + leaf, to, to + 1, to + 2, to + 3);
#endif
  const char *name = (const char *)brand + strspn((const char *)brand, " ");
  int length = (int)strlen(name);
  while (length > 0 && name[length - 1] == ' ') length--;
  (void)snprintf(info->name, sizeof info->name, "%.*s", length ? length : 3, length ? name : "CPU");
  (void)snprintf(info->target, sizeof info->target, "cpu");
  info->processors = eg_cpu_threads();
  info->memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}
