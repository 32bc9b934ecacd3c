// Which GPU kernels the plan cache serves as sizes vary, by the cost model. The compiler is replaced by a counter.
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/jit/cache.h"
#include "plan/cache/portfolio.h"
#include "tensors.h"

// ---- The compiler ----

enum { MOST_SOURCES = 1024 };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t sources[MOST_SOURCES];
static int source_count;
static atomic_bool holds_next;  // the next compilation says `began`, and waits for `may_end`
static sem_t began, may_end;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
eg_status __wrap_eg_module_compile(const eg_kernel_source *source, const eg_target *target, const eg_options *options,
                                   const eg_module **module) {
  static const eg_module nothing = {.log = ""};
  (void)target, (void)options;
  if (atomic_exchange(&holds_next, false)) assert(!sem_post(&began) && !sem_wait(&may_end));
  const uint64_t hash = eg_hash(source->text, strlen(source->text), 0);
  pthread_mutex_lock(&lock);
  int at = 0;
  while (at < source_count && sources[at] != hash) at++;
  assert(at < MOST_SOURCES);
  if (at == source_count) sources[source_count++] = hash;
  pthread_mutex_unlock(&lock);
  *module = &nothing;
  return EG_OK;
}

eg_status __wrap_eg_gpu_open(int index, const eg_gpu **gpu) {
  (void)index, (void)gpu;
  return eg_fail(EG_UNAVAILABLE, "the choices are to be those for a typical card");
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

// ---- Layers ----

typedef enum form { LINEAR, SEQUENCES, BATCHED, GRADIENT, EXPERTS, EXPERT_GRADIENT } form;

typedef struct layer {
  form form;
  int64_t n, k;  // for a gradient, k is M
  eg_options options;
  const char *epilogue;
  const eg_problem *problem;
} layer;

typedef struct call {
  int64_t shapes[2][3], strides[2][3], groups;
  eg_tensor inputs[3];
  eg_arguments arguments;
} call;

static void set_operand(call *self, int side, int64_t batches, int64_t rows, int64_t cols, bool transposed) {
  const int skipped = batches ? 0 : 1;
  memcpy(self->shapes[side], SIZES(batches, rows, cols), sizeof self->shapes[side]);
  memcpy(self->strides[side], SIZES(rows * cols, transposed ? 1 : cols, transposed ? rows : 1), sizeof *self->strides);
  self->inputs[side] = (eg_tensor){.size = sizeof(eg_tensor),
                                   .name = side ? "b" : "a",
                                   .type = EG_BF16,
                                   .rank = 3 - skipped,
                                   .shape = self->shapes[side] + skipped,
                                   .strides = self->strides[side] + skipped};
}

static const eg_arguments *call_of(layer *given, int64_t size, call *self) {
  enum { GROUPS = 8, SEQUENCE = 32 };
  const form kind = given->form;
  const bool grouped = kind == EXPERTS || kind == EXPERT_GRADIENT;
  if (kind == GRADIENT || kind == EXPERT_GRADIENT) {
    set_operand(self, 0, 0, given->k, size, true);
    set_operand(self, 1, 0, size, given->n, false);
  } else {
    const bool has_batches = kind == SEQUENCES || kind == BATCHED;
    set_operand(self, 0, has_batches ? size : 0, has_batches ? SEQUENCE : size, given->k, false);
    set_operand(self, 1, kind == BATCHED ? size : grouped ? GROUPS : 0, given->k, given->n, true);
  }
  self->groups = GROUPS;
  self->inputs[2] = (eg_tensor){sizeof(eg_tensor), "offsets", NULL, EG_I32, EG_CPU, 0, 1, &self->groups};
  self->arguments = (eg_arguments){sizeof(eg_arguments), self->inputs, 2 + grouped};
  return &self->arguments;
}

// Each layer gets an epilogue of its own, and so a history of its own.
static layer *declare(layer *self) {
  static int serial = 1;
  char epilogue[128];
  (void)snprintf(epilogue, sizeof epilogue, "x = accum * %d; %s", ++serial,
                 self->epilogue ? self->epilogue : "gelu(x)");
  self->options.size = sizeof self->options;
  if (!self->options.target) self->options.target = "sm_90a";
  call examples;
  SUCCEEDS(eg_problem_infer(epilogue, call_of(self, 1, &examples), &self->options, &self->problem));
  source_count = 0;
  return self;
}

typedef struct served {
  char kernel[128];
  uint64_t source;  // its hash
} served;

static served serve(layer *self, int64_t size, bool with_source) {
  call given;
  const eg_cached_plan *found = NULL;
  const char *text = NULL;
  served answer = {0};
  SUCCEEDS(eg_plan_cache_find(self->problem, call_of(self, size, &given), NULL, &found));
  SUCCEEDS(eg_plan_describe(found->plan, EG_DESCRIBE_KERNEL, &text));
  (void)snprintf(answer.kernel, sizeof answer.kernel, "%s", text);
  if (with_source) SUCCEEDS(eg_plan_describe(found->plan, EG_DESCRIBE_SOURCE, &text));
  answer.source = eg_hash(text, strlen(text), 0);
  eg_plan_cache_release(found);
  return answer;
}

// The served kernel's estimated time over that of the size's own. One that is no candidate counts as twice as slow.
static double slowdown(layer *self, int64_t size) {
  call given;
  eg_estimate *estimate = NULL;
  const served answer = serve(self, size, false);
  SUCCEEDS(eg_problem_estimate(self->problem, call_of(self, size, &given), NULL, &estimate));
  double ratio = 2;
  for (int i = 0; i < estimate->candidate_count; i++) {
    const eg_candidate *each = estimate->candidates[i];
    if (strcmp(each->name, answer.kernel) == 0) ratio = each->microseconds / estimate->candidates[0]->microseconds;
  }
  eg_estimate_destroy(estimate);
  return ratio;
}

static int64_t evenly(int64_t most) { return random_between(1, most); }
static int64_t by_octaves(int64_t most) { return llround(pow((double)most, (double)random_between(0, 1000) / 1000)); }

static double mean_slowdown(layer *self, int64_t (*draw)(int64_t), int64_t most, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) sum += log(slowdown(self, draw(most)));
  printf("form %d, N %d, up to %d: %.3f with %d kernels\n", (int)self->form, (int)self->n, (int)most, exp(sum / count),
         source_count);
  return exp(sum / count);
}

static eg_plan_cache_info cache_info(void) {
  eg_plan_cache_info info = {.size = sizeof info};
  SUCCEEDS(eg_plan_cache_get_info(&info));
  return info;
}

static void drop_all_plans(void) {
  const size_t limit = cache_info().limit;
  eg_plan_cache_set_limit(0);
  assert(cache_info().plans == 0 && cache_info().bytes == 0);
  eg_plan_cache_set_limit(limit);
}

// ---- Tests ----

// One wave on 16 cores.
enum { MOST_AT_ONCE = 16 };

static void test_a_layer_compiles_twice_and_stays_within_three_percent(int64_t first, int64_t second) {
  layer *self = declare(&(layer){LINEAR, 4096, 4096});
  const eg_plan_cache_info before = cache_info();
  assert(slowdown(self, first) == 1 && source_count == 1);
  assert(slowdown(self, second) == 1 && source_count <= 1 + MOST_AT_ONCE);
  const int compiled = source_count;
  assert(mean_slowdown(self, evenly, 4096, 100) <= 1.03);
  assert(mean_slowdown(self, by_octaves, 4096, 100) <= 1.03);
  assert(mean_slowdown(self, by_octaves, 1 << 20, 30) <= 1.03);
  assert(source_count == compiled && slowdown(self, first) == 1 && slowdown(self, second) == 1);
  const eg_plan_cache_info after = cache_info();
  assert(after.plans_made - before.plans_made <= 2 + EG_MOST_MEMBERS);
  assert(after.bytes + after.history_bytes - before.bytes - before.history_bytes < 1 << 20);
  eg_problem_destroy(self->problem);
}

static void test_other_sizes_vary_too(layer *self, int64_t most) {
  declare(self);
  serve(self, 24, false);
  serve(self, 100, false);
  const int compiled = source_count;
  assert(mean_slowdown(self, by_octaves, most, 40) <= 1.03);
  assert(source_count == compiled);
  eg_problem_destroy(self->problem);
}

static void test_layers_of_other_depths_are_static(void) {
  layer *self = declare(&(layer){LINEAR, 1024});
  for (self->k = 512; self->k <= 8192; self->k *= 2) assert(slowdown(self, 48) == 1);
  assert(source_count <= 5);

  // But not without end, nor when M varies with them.
  for (int i = 0; i < 60; i++) {
    self->k = 64 * evenly(100);
    serve(self, by_octaves(4096), false);
  }
  assert(source_count <= 8 + 2 * MOST_AT_ONCE);
  eg_problem_destroy(self->problem);
}

static void test_dynamic_compiles_at_the_first_call(void) {
  layer *self = declare(&(layer){LINEAR, 1024, 1024, {.dynamic = 1}});
  serve(self, 300, false);
  const int compiled = source_count;
  assert(mean_slowdown(self, by_octaves, 4096, 30) <= 1.03 && source_count == compiled);
  eg_problem_destroy(self->problem);
}

// Gives the number of new kernels, which the call must then find compiled.
static int compile_ahead(layer *self, int64_t size) {
  call given;
  const int before = source_count;
  SUCCEEDS(eg_problem_compile(self->problem, call_of(self, size, &given)));
  const int after = source_count;
  serve(self, size, false);
  assert(source_count == after);
  return after - before;
}

static void test_compiling_ahead_follows_the_history_and_leaves_it_alone(void) {
  layer *self = declare(&(layer){LINEAR, 1024, 1024});
  call given;
  SUCCEEDS(eg_problem_compile(self->problem, call_of(self, 1, &given)));
  assert(compile_ahead(self, 4000) == 1);  // a second size would have had a portfolio
  assert(compile_ahead(self, 4000) == 0);
  assert(compile_ahead(self, 300) > 1);
  assert(compile_ahead(self, 77) == 0);
  assert(eg_problem_compile(NULL, &given.arguments) == EG_INVALID);
  assert(eg_problem_compile(self->problem, NULL) == EG_INVALID);
  eg_problem_destroy(self->problem);
}

static void test_compiling_ahead_covers_all_sizes(layer *self) {
  assert(compile_ahead(declare(self), 300) > 1);
  eg_problem_destroy(self->problem);
}

static void test_compiling_ahead_times_nothing(void) {
  layer *self = declare(&(layer){LINEAR, 1024, 1024, {.tune = 1}});
  call given;
  SUCCEEDS(eg_problem_compile(self->problem, call_of(self, 4000, &given)));
  assert(source_count == 1);
  eg_problem_destroy(self->problem);
}

static void test_allow_holds_for_every_size(void) {
  layer *self = declare(&(layer){LINEAR, 1024, 1024, {.allow = "_swapped$"}});
  serve(self, 16, false);
  serve(self, 64, false);
  for (int64_t m = 1; m < 100000; m *= 7) assert(strstr(serve(self, m, false).kernel, "_swapped"));
  eg_problem_destroy(self->problem);
}

// The sizes come back in the opposite order, which must not matter.
static void test_kernels_outlast_their_plans(layer *self, int64_t most) {
  enum { CALLS = 16 };
  int64_t sizes[CALLS];
  uint64_t first_time[CALLS];
  declare(self);
  for (int i = 0; i < CALLS; i++) {
    sizes[i] = by_octaves(most);
    first_time[i] = serve(self, sizes[i], true).source;
  }
  drop_all_plans();
  for (int i = CALLS - 1; i >= 0; i--) assert(serve(self, sizes[i], true).source == first_time[i]);
  eg_problem_destroy(self->problem);
}

static void *serve_in_thread(void *self) {
  serve(self, 200, false);
  return NULL;
}

static void test_a_compilation_holds_up_only_its_own_series(void) {
  enum { THREADS = 4 };
  layer *self = declare(&(layer){LINEAR, 256, 256}), *other = declare(&(layer){LINEAR, 256, 256});
  serve(self, 100, false);
  assert(!sem_init(&began, 0, 0) && !sem_init(&may_end, 0, 0));
  holds_next = true;
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) assert(!pthread_create(&threads[i], NULL, serve_in_thread, self));
  assert(!sem_wait(&began));
  serve(self, 100, false);
  serve(other, 100, false);

  // The child has no thread that could finish this planning.
  pthread_mutex_lock(&lock);
  const pid_t child = fork();
  pthread_mutex_unlock(&lock);
  if (child == 0) {
    serve(self, 200, false);
    _exit(0);
  }
  int status = 0;
  assert(waitpid(child, &status, 0) == child && status == 0);

  const int64_t before = cache_info().plans_made;
  assert(!sem_post(&may_end));
  for (int i = 0; i < THREADS; i++) assert(!pthread_join(threads[i], NULL));
  const int64_t made = cache_info().plans_made - before;
  serve(other, 200, false);
  assert(cache_info().plans_made - before == 2 * made);
  eg_problem_destroy(self->problem);
  eg_problem_destroy(other->problem);
}

int main(void) {
  assert(setenv("EPIGEMM_THREADS", "1", 1) == 0);  // NOLINT(concurrency-mt-unsafe)
  test_a_layer_compiles_twice_and_stays_within_three_percent(700, 33);
  test_a_layer_compiles_twice_and_stays_within_three_percent(4096, 1);
  test_other_sizes_vary_too(&(layer){SEQUENCES, 4096, 4096}, 256);
  test_other_sizes_vary_too(&(layer){BATCHED, 128, 512}, 512);
  test_other_sizes_vary_too(&(layer){GRADIENT, 1024, 1024}, 32768);
  test_other_sizes_vary_too(&(layer){EXPERTS, 2048, 1024}, 32768);
  test_other_sizes_vary_too(&(layer){EXPERT_GRADIENT, 2048, 1024}, 32768);
  test_other_sizes_vary_too(&(layer){LINEAR, 4096, 4096, {.target = "sm_80"}}, 4096);
  test_other_sizes_vary_too(&(layer){LINEAR, 4096, 4096, {.batch_invariant = 1}}, 4096);
  test_layers_of_other_depths_are_static();
  test_dynamic_compiles_at_the_first_call();
  test_compiling_ahead_follows_the_history_and_leaves_it_alone();
  test_compiling_ahead_covers_all_sizes(&(layer){LINEAR, 1024, 1024, {.dynamic = 1}});
  test_compiling_ahead_covers_all_sizes(&(layer){LINEAR, 1024, 1024, {.max_m = 512}});
  test_compiling_ahead_times_nothing();
  test_allow_holds_for_every_size();
  test_kernels_outlast_their_plans(&(layer){LINEAR, 2048, 2048, .epilogue = "softmax(x, -1)"}, 4096);
  test_kernels_outlast_their_plans(&(layer){SEQUENCES, 512, 512, .epilogue = "sum(x, dim=1)"}, 64);
  test_kernels_outlast_their_plans(&(layer){LINEAR, 512, 512, {.max_m = 512}}, 512);
  test_a_compilation_holds_up_only_its_own_series();
  return 0;
}
