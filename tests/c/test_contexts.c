// Work stays in the caller's context, fits its part of the GPU, and survives a reset. The driver is the stand-in.
#include "gpu_problem.h"
#include "runtime/cuda/driver.h"

enum { CARD = 6, ANY_CLUSTER = 8 };

static const eg_driver *driver;

static void *push_new_context(int device, int processors, int most_cluster) {
  SUCCEEDS(eg_driver_open(&driver));
  void *context = STANDIN(create_context, device, processors, most_cluster);
  assert(!driver->cuCtxPushCurrent_v2(context));
  return context;
}

static void pop_context(void *expected) {
  void *popped = NULL;
  assert(!driver->cuCtxPopCurrent_v2(&popped) && popped == expected);
}

static void *primary_context(int device) {
  void *context = NULL;
  SUCCEEDS(eg_driver_open(&driver));
  assert(!driver->cuDevicePrimaryCtxRetain(&context, device));
  return context;
}

static bool primary_is_active(int device) {
  unsigned flags = 0;
  int active = 0;
  assert(!driver->cuDevicePrimaryCtxGetState(device, &flags, &active));
  return active;
}

static eg_plan *plan_with(problem *p, const char *allow, const char *deny) {
  eg_plan *plan = NULL;
  SUCCEEDS(
      eg_plan_create(EPILOGUE, &p->arguments, &(eg_options){sizeof(eg_options), .allow = allow, .deny = deny}, &plan));
  return plan;
}

// Several tiles for a persistent grid, and no clusters.
static eg_plan *plan_small_tiles(problem *p) { return plan_with(p, "wgmma.*_64x32x.*_single$", NULL); }

// Returns the product's launch.
static const standin_launch *run_in(const void *context, const eg_plan *plan, problem *p, void *stream) {
  const int64_t first = STANDIN(launch_count, );
  const int depth = STANDIN(live, STANDIN_PUSHED_CONTEXTS);
  SUCCEEDS(eg_plan_run(plan, &p->arguments, p->workspace, WORKSPACE_BYTES, stream));
  check_results(p);
  for (int64_t i = first; i < STANDIN(launch_count, ); i++) assert(STANDIN(launch_at, i)->context == context);
  assert(STANDIN(live, STANDIN_PUSHED_CONTEXTS) == depth);
  return STANDIN(launch_at, first);
}

static int test_a_callers_context_is_the_only_one_used(int device) {
  void *own = push_new_context(device, CARD, ANY_CLUSTER);
  problem *p = new_problem(device);
  eg_plan *plan = plan_small_tiles(p);
  run_in(own, plan, p, NULL);
  assert(!primary_is_active(0) && !primary_is_active(1));
  eg_plan_destroy(plan);
  return 0;
}

static int test_one_plan_fits_each_partition(int unused) {
  (void)unused;
  problem *p = new_problem(0);
  eg_plan *plan = plan_small_tiles(p);
  const int tiles = run_in(primary_context(0), plan, p, NULL)->blocks;
  assert(tiles > 2);
  for (int processors = 1; processors < CARD; processors++) {
    void *green = push_new_context(0, processors, 1), *stream = NULL;
    eg_device_info info = {sizeof info};
    SUCCEEDS(eg_device_get_info(EG_CUDA, 0, &info));
    assert(info.processors == processors && !driver->cuStreamCreate(&stream, EG_CU_STREAM_NON_BLOCKING));
    assert(run_in(green, plan, p, NULL)->blocks <= processors);
    pop_context(green);
    assert(run_in(green, plan, p, stream)->blocks <= processors);
    assert(run_in(primary_context(0), plan, p, NULL)->blocks == tiles);
  }
  eg_plan_destroy(plan);
  return 0;
}

static int test_clusters_that_do_not_fit_are_refused(int unused) {
  (void)unused;
  problem *p = new_problem(0);
  eg_plan *plan = plan_with(p, "wgmma.*_pair", NULL);
  assert(run_in(push_new_context(0, 2, 2), plan, p, NULL)->cluster == 2);
  void *fine = push_new_context(0, 2, 1);
  const int64_t launches = STANDIN(launch_count, );
  FAILS(eg_plan_run(plan, &p->arguments, p->workspace, WORKSPACE_BYTES, NULL), EG_UNSUPPORTED,
        "deny='_split|_pair|_spread'");
  assert(STANDIN(launch_count, ) == launches);
  eg_plan_destroy(plan);
  plan = plan_with(p, "wgmma", "_split|_pair|_spread");
  run_in(fine, plan, p, NULL);
  eg_plan_destroy(plan);
  return 0;
}

// Its kernel would run there, on another GPU's addresses.
static int test_a_stream_of_another_gpu_is_refused(int stays_current) {
  void *other = push_new_context(1, CARD, ANY_CLUSTER), *stream = NULL;
  assert(!driver->cuStreamCreate(&stream, 0));
  if (!stays_current) pop_context(other);
  problem *p = new_problem(0);
  eg_plan *plan = plan_small_tiles(p);
  FAILS(eg_plan_run(plan, &p->arguments, p->workspace, WORKSPACE_BYTES, stream), EG_INVALID, "not one of GPU 0");
  assert(STANDIN(launch_count, ) == 0 && STANDIN(live, STANDIN_PUSHED_CONTEXTS) == stays_current);
  eg_plan_destroy(plan);
  return 0;
}

// Whichever call comes first after a reset finds the context inactive.
static int test_plans_outlive_resets(int primary_is_current) {
  void *primary = primary_context(0), *memory = NULL;
  if (primary_is_current) assert(!driver->cuCtxPushCurrent_v2(primary));
  problem *p = new_problem(0);
  eg_plan *old = plan_small_tiles(p);
  run_in(primary, old, p, NULL);
  STANDIN(reset, 0);
  run_in(primary, old, p, NULL);
  STANDIN(reset, 0);
  eg_plan *fresh = plan_with(p, "wgmma.*_pair", NULL);
  run_in(primary, fresh, p, NULL);
  STANDIN(reset, 0);
  SUCCEEDS(eg_gpu_allocate(0, 1, &memory));
  SUCCEEDS(eg_gpu_free(0, memory));
  run_in(primary, old, p, NULL);
  eg_plan_destroy(old);
  eg_plan_destroy(fresh);
  return 0;
}

static int test_streams_of_two_contexts_can_be_ordered(int unused) {
  (void)unused;
  void *streams[2];
  for (int i = 0; i < 2; i++) {
    void *context = push_new_context(0, 2, 2);
    assert(!driver->cuStreamCreate(&streams[i], EG_CU_STREAM_NON_BLOCKING));
    pop_context(context);
    STANDIN(queue_work, streams[i]);
  }
  assert(!STANDIN(follows, streams[1], streams[0]));
  SUCCEEDS(eg_gpu_stream_wait(0, streams[1], streams[0]));
  STANDIN(queue_work, streams[1]);
  assert(STANDIN(follows, streams[1], streams[0]) && !STANDIN(follows, streams[0], streams[1]));
  assert(STANDIN(live, STANDIN_HANDLES) == 2 && STANDIN(live, STANDIN_PUSHED_CONTEXTS) == 0);
  return 0;
}

int main(void) {
  use_standin(EG_BINARY_DIR "/contexts-test-cache", "1");
  STANDIN(configure, 90, CARD);
  for (int i = 0; i < 2; i++) {
    assert(in_child(test_a_callers_context_is_the_only_one_used, i) == 0);
    assert(in_child(test_a_stream_of_another_gpu_is_refused, i) == 0);
    assert(in_child(test_plans_outlive_resets, i) == 0);
  }
  assert(in_child(test_one_plan_fits_each_partition, 0) == 0);
  assert(in_child(test_clusters_that_do_not_fit_are_refused, 0) == 0);
  assert(in_child(test_streams_of_two_contexts_can_be_ordered, 0) == 0);
  return 0;
}
