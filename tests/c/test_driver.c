// The library against the stand-in driver: what it launches, on which device, and what it does when any call fails.
#include "cuda/jit/search.h"
#include "gpu_problem.h"
#include "runtime/cuda/driver.h"

static standin_tensor_map map_of(const standin_launch *launch, const void *address) {
  standin_tensor_map map = {0};
  for (int offset = 0; offset < launch->parameter_bytes; offset += 64) {
    memcpy(&map, launch->parameters + offset, sizeof map);
    if (map.magic == STANDIN_TENSOR_MAP_MAGIC && map.address == (uintptr_t)address) return map;
  }
  return (standin_tensor_map){0};
}

static int test_launch_arguments(int unused) {
  (void)unused;
  problem *p = new_problem(0);
  int stream = 0;
  SUCCEEDS(plan_and_run(p, NULL, &stream));
  const standin_launch *product = STANDIN(launch_at, 0);
  assert(strncmp(product->kernel, "sm90a_wgmma_", strlen("sm90a_wgmma_")) == 0 && product->overlaps);
  assert(product->threads > 128 && product->shared_bytes > 0 && product->parameter_bytes > 2 * 128);
  for (int64_t i = 0; i < STANDIN(launch_count, ); i++) assert(STANDIN(launch_at, i)->stream == &stream);

  const standin_tensor_map a = map_of(product, p->a), b = map_of(product, p->b);
  assert(a.size[0] == K && a.size[1] == M && a.stride_bytes[1] == LD_A && a.swizzle_bytes == 128);
  assert(b.size[0] == K && b.size[1] == N && b.stride_bytes[1] == K && b.swizzle_bytes == 128);
  return 0;
}

static int test_running_only_launches(int unused) {
  (void)unused;
  problem *p = new_problem(0);
  eg_plan *plan = NULL;
  SUCCEEDS(eg_plan_create(EPILOGUE, &p->arguments, NULL, &plan));
  const int modules = STANDIN(live, STANDIN_MODULES);
  assert(modules > 0 && STANDIN(launch_count, ) == 0);
  SUCCEEDS(eg_plan_run(plan, &p->arguments, p->workspace, WORKSPACE_BYTES, NULL));
  check_results(p);
  assert(STANDIN(launch_count, ) <= eg_plan_launches(plan) && STANDIN(live, STANDIN_MODULES) == modules);
  assert(STANDIN(live, STANDIN_ALLOCATIONS) == 0 && STANDIN(live, STANDIN_PUSHED_CONTEXTS) == 0);
  eg_plan_destroy(plan);
  return 0;
}

static int test_operands_on_a_device_that_is_not_current(int device) {
  const eg_driver *driver = NULL;
  void *other = NULL, *current = NULL;
  SUCCEEDS(eg_driver_open(&driver));
  assert(!driver->cuDevicePrimaryCtxRetain(&other, 1 - device) && !driver->cuCtxPushCurrent_v2(other));
  problem *p = new_problem(device);
  SUCCEEDS(plan_and_run(p, NULL, NULL));
  check_results(p);
  assert(STANDIN(launch_at, 0)->device == device);
  assert(!driver->cuCtxGetCurrent(&current) && current == other && STANDIN(live, STANDIN_PUSHED_CONTEXTS) == 1);

  const int64_t launches = STANDIN(launch_count, );
  p->inputs[1].device_index = 1 - device;
  assert(plan_and_run(p, NULL, NULL) == EG_INVALID && STANDIN(launch_count, ) == launches);
  return 0;
}

static int test_a_card_gets_its_own_kernels(int capability) {
  STANDIN(configure, capability, 4);
  problem *p = new_problem(0);
  SUCCEEDS(plan_and_run(p, NULL, NULL));
  char prefix[32];
  (void)snprintf(prefix, sizeof prefix, "sm%d_mma_", capability);
  const standin_launch *product = STANDIN(launch_at, 0);
  assert(strncmp(product->kernel, prefix, strlen(prefix)) == 0 && product->cluster == 1);

  const int64_t launches = STANDIN(launch_count, );
  assert(plan_and_run(p, "sm_90a", NULL) != EG_OK && strstr(eg_last_error(), "compute capability 9.0"));
  assert(STANDIN(launch_count, ) == launches);
  return 0;
}

// These only put the thread's state back, after the work is done, or tell how many blocks are worth launching.
static bool may_go_unreported(const char *call) {
  return strcmp(call, "cuCtxPopCurrent_v2") == 0 || strcmp(call, "cuThreadExchangeStreamCaptureMode") == 0 ||
         strcmp(call, "nvrtcDestroyProgram") == 0 || strcmp(call, "cuCtxGetDevResource") == 0;
}

// Leaks are for LeakSanitizer to find, at exit.
static int test_one_failing_call(int call) {
  problem *p = new_problem(1);
  STANDIN(fail_call, call);
  const eg_status status = plan_and_run(p, NULL, NULL);
  const char *failed = STANDIN(failed_call, );
  if (!*failed) return status ? EXIT_FAILURE : NOTHING_FAILED;
  printf("call %d, %s: %s\n", call, failed, status ? eg_last_error() : "harmless");
  assert(status ? *eg_last_error() : may_go_unreported(failed));
  assert(STANDIN(live, STANDIN_PUSHED_CONTEXTS) == 0 && STANDIN(live, STANDIN_ALLOCATIONS) == 0);
  if (!status) check_results(p);
  return 0;
}

static int test_recovering_from_a_failing_call(int call) {
  if (test_one_failing_call(call) == NOTHING_FAILED) return NOTHING_FAILED;
  problem *p = new_problem(1);
  SUCCEEDS(plan_and_run(p, NULL, NULL));
  check_results(p);
  return 0;
}

// Real kernels are not run, but their cubins say how many threads, blocks and bytes of parameters they take.
static int test_real_cubins(int capability) {
  const eg_nvrtc_file *file = NULL;
  unsetenv("EPIGEMM_NVRTC");
  if (eg_nvrtc_find(&file)) return puts("skipped with real cubins: there is no NVRTC"), 0;
  return capability == 90 ? test_launch_arguments(0) : test_a_card_gets_its_own_kernels(capability);
}

// NVRTC keeps memory until the process ends.
const char *__lsan_default_suppressions(void);  // NOLINT(bugprone-reserved-identifier)
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) { return "leak:libnvrtc\n"; }

int main(void) {
  use_standin(EG_BINARY_DIR "/driver-test-cache", "1");  // one thread, so that kernels compile in one order

  // The cache is empty, so NVRTC's calls are among these until they have all gone well.
  fail_each_call(test_one_failing_call, 15);
  fail_each_call(test_recovering_from_a_failing_call, 15);
  assert(in_child(test_launch_arguments, 0) == 0);
  assert(in_child(test_running_only_launches, 0) == 0);
  for (int device = 0; device < STANDIN_DEVICES; device++)
    assert(in_child(test_operands_on_a_device_that_is_not_current, device) == 0);
  assert(in_child(test_a_card_gets_its_own_kernels, 86) == 0);
  assert(in_child(test_real_cubins, 90) == 0);
  assert(in_child(test_real_cubins, 86) == 0);
  return 0;
}
