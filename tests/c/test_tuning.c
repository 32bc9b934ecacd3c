// Tuning on the stand-in driver: what it reports, what it refuses, and what it leaves behind when a call fails.
#include <dlfcn.h>

#include "../standin/standin.h"
#include "runtime/cuda/context.h"
#include "tensors.h"

#define STANDIN_FILE(name) EG_BINARY_DIR "/tests/standin/libstandin_" name ".so"
#define STANDIN(name, ...) ((__typeof__(&standin_##name))dlsym(standin, "standin_" #name))(__VA_ARGS__)

enum { SKIPPED = 77, DEVICE = 1 };

static void *standin;

// The examples have no memory, so touching them would be a fault.
static eg_status tune(eg_options options) {
  eg_tensor inputs[] = {TENSOR("a", NULL, EG_BF16, 8, 16), TENSOR("b", NULL, EG_BF16, 16, 16),
                        SCALAR("s", NULL, EG_F32)};
  for (int i = 0; i < 2; i++) {
    inputs[i].device = EG_CUDA;
    inputs[i].device_index = DEVICE;
  }
  options.size = sizeof options;
  options.target = "sm_80";
  options.tune = 1;
  options.max_candidates = 2;
  eg_plan *plan = NULL;
  const eg_status status = eg_plan_create("accum * s", QUERY(inputs), &options, &plan);
  eg_plan_destroy(plan);
  return status;
}

static void count_result(void *count, const eg_tuning_result *result) {
  assert(strncmp(result->device, "Stand-in GPU 1", strlen("Stand-in GPU 1")) == 0 && result->candidates == 2);
  ++*(int *)count;
}

static int stored_results(void) {
  int count = 0;
  SUCCEEDS(eg_cache_list(count_result, &count));
  return count;
}

static void assert_tidy(void) {
  assert(STANDIN(live, STANDIN_HANDLES) == 0 && STANDIN(live, STANDIN_PUSHED_CONTEXTS) == 0);
}

static void note_progress(void *context, const char *activity, int done, int total) {
  char *finished = context;
  assert(done >= 0 && done <= total && total > 0);
  if (done == total) finished[strlen(finished)] = *activity == 'c' ? activity[1] : *activity;
}

static void test_progress_and_reuse(void) {
  char finished[16] = "";
  const eg_options options = {.progress = note_progress, .progress_context = finished};
  SUCCEEDS(tune(options));
  assert(strcmp(finished, "oth") == 0);  // cOmpiling, Timing, cHecking
  assert(STANDIN(launch_at, STANDIN(launch_count, ) - 1)->device == DEVICE && STANDIN(live, STANDIN_ALLOCATIONS) == 0);
  assert_tidy();

  const int64_t launches = STANDIN(launch_count, );
  SUCCEEDS(tune(options));
  assert(strlen(finished) == 3 && STANDIN(launch_count, ) == launches && stored_results() == 1);
}

static void test_capture_needs_a_stored_result(void) {
  const eg_gpu *gpu = NULL;
  eg_context context;
  void *stream = NULL;
  SUCCEEDS(eg_gpu_open(DEVICE, &gpu));
  SUCCEEDS(eg_context_enter(gpu, NULL, &context));
  assert(!gpu->driver->cuStreamCreate(&stream, 0) && !gpu->driver->cuStreamBeginCapture_v2(stream, 0));
  SUCCEEDS(tune((eg_options){.stream = stream}));
  SUCCEEDS(eg_cache_clear(EG_CACHE_TUNING));
  FAILS(tune((eg_options){.stream = stream}), EG_INVALID, "before the capture");
  assert(!gpu->driver->cuStreamDestroy_v2(stream));
  eg_context_leave(&context);
  assert_tidy();
}

// Later calls repeat earlier ones, so they are sampled.
static void test_failing_calls(void) {
  int failures = 0;
  for (int call = 1;; call += 1 + call / 24) {
    SUCCEEDS(eg_cache_clear(EG_CACHE_TUNING));
    const int allocations = STANDIN(live, STANDIN_ALLOCATIONS);
    STANDIN(fail_call, STANDIN(call_count, ) + call);
    const eg_status status = tune((eg_options){0});
    const char *failed = STANDIN(failed_call, );
    if (!*failed) break;
    assert(status == EG_OK || strstr(eg_last_error(), failed));
    assert(status != EG_OK || stored_results() == 1);
    assert(status == EG_OK || STANDIN(live, STANDIN_ALLOCATIONS) == allocations);
    assert_tidy();
    failures += status != EG_OK;
  }
  STANDIN(fail_call, 0);
  assert(failures > 40);
}

static void test_bad_arguments(void) {
  int count = 1;
  FAILS(eg_cache_list(NULL, NULL), EG_INVALID, "NULL");
  FAILS(eg_cache_export(NULL, NULL), EG_INVALID, "path");
  FAILS(eg_cache_import("", &count), EG_INVALID, "path");
  FAILS(eg_cache_clear((eg_cache_part)3), EG_INVALID, "no part");
  assert(count == 0);
}

int main(void) {
  standin = dlopen(STANDIN_FILE("driver"), RTLD_NOW);
  if (!standin) return puts(dlerror()), SKIPPED;
  setenv("EPIGEMM_DRIVER", STANDIN_FILE("driver"), 1);
  setenv("EPIGEMM_NVRTC", STANDIN_FILE("nvrtc"), 1);
  setenv("EPIGEMM_CACHE_DIR", EG_BINARY_DIR "/tuning-test-cache", 1);
  SUCCEEDS(eg_cache_clear(EG_CACHE_TUNING));
  test_progress_and_reuse();
  test_capture_needs_a_stored_result();
  test_failing_calls();
  test_bad_arguments();
  return 0;
}
