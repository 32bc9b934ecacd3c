// The plan cache's public functions, on the CPU.
#include <pthread.h>

#include "tensors.h"

enum { MOST_M = 64, N = 8, K = 4 };

static float a[MOST_M * K], b[K * N];

static const eg_problem *problem_of(const char *epilogue) {
  const eg_problem *problem = NULL;
  SUCCEEDS(eg_problem_create(&(eg_declaration){.size = sizeof(eg_declaration), .epilogue = epilogue}, &problem));
  return problem;
}

static eg_status find(const eg_problem *problem, int64_t m, const eg_lookup *lookup, const eg_cached_plan **found) {
  const eg_tensor inputs[] = {TENSOR("a", a, EG_F32, m, K), TENSOR("b", b, EG_F32, K, N)};
  return eg_plan_cache_find(problem, QUERY(inputs), lookup, found);
}

static void run_and_release(const eg_cached_plan *found, int64_t m, float factor) {
  const eg_output_info *info = found->outputs[0];
  assert(found->output_count == 1 && info->type == EG_F32 && info->rank == 2);
  assert(info->shape[0] == m && info->shape[1] == N);
  float d[MOST_M * N];
  const eg_tensor inputs[] = {TENSOR("a", a, EG_F32, m, K), TENSOR("b", b, EG_F32, K, N)};
  const eg_tensor outputs[] = {TENSOR(NULL, d, EG_F32, m, N)};
  void *workspace = malloc(found->workspace_bytes);
  SUCCEEDS(eg_plan_run(found->plan, CALL(inputs, outputs), workspace, found->workspace_bytes, NULL));
  free(workspace);
  for (int i = 0; i < m * N; i++) {
    float sum = 0;
    for (int k = 0; k < K; k++) sum += a[i / N * K + k] * b[k * N + i % N];
    assert(d[i] == sum * factor);
  }
  eg_plan_cache_release(found);
}

static eg_plan_cache_info cache_info(void) {
  eg_plan_cache_info info = {.size = sizeof info};
  SUCCEEDS(eg_plan_cache_get_info(&info));
  return info;
}

static void test_equal_problems_share_an_entry(void) {
  const eg_problem *problem = problem_of("accum * 2"), *equal = problem_of("accum * 2");
  const eg_lookup only_known = {.size = sizeof only_known, .only_known = 1};
  const eg_cached_plan *first = NULL, *again = NULL;
  FAILS(find(problem, 5, &only_known, &first), EG_REPLAN, "does not hold");
  SUCCEEDS(find(problem, 5, NULL, &first));
  eg_problem_destroy(problem);
  SUCCEEDS(find(equal, 5, &only_known, &again));
  assert(again == first);
  run_and_release(first, 5, 2);
  run_and_release(again, 5, 2);
  eg_problem_destroy(equal);
}

static void test_a_first_plan_is_taken_only_for_its_own_problem(void) {
  const eg_problem *problem = problem_of("accum * 3"), *other = problem_of("accum * 4");
  const eg_tensor examples[] = {TENSOR("a", a, EG_F32, 2, K), TENSOR("b", b, EG_F32, K, N)};
  eg_plan *plan = NULL;
  SUCCEEDS(eg_problem_plan(problem, QUERY(examples), NULL, &plan));
  const eg_lookup lookup = {.size = sizeof lookup, .first = plan};
  const eg_cached_plan *with = NULL, *without = NULL, *elsewhere = NULL;
  SUCCEEDS(find(problem, 9, &lookup, &with));
  SUCCEEDS(find(problem, 9, NULL, &without));
  SUCCEEDS(find(other, 9, &lookup, &elsewhere));
  assert(with->plan == plan && without->plan != plan && with->id != without->id);
  eg_plan_destroy(plan);
  eg_problem_destroy(problem);
  eg_problem_destroy(other);
  run_and_release(with, 9, 3);
  run_and_release(without, 9, 3);
  run_and_release(elsewhere, 9, 4);
}

static void test_refusals(void) {
  const eg_problem *problem = problem_of("reshape(accum, (2, 3, 8))");
  const eg_tensor lone[] = {TENSOR("a", a, EG_F32, 6, K)};
  const eg_cached_plan *found = NULL;
  FAILS(find(NULL, 6, NULL, &found), EG_INVALID, "problem is NULL");
  FAILS(find(problem, 6, NULL, NULL), EG_INVALID, "NULL");
  FAILS(find(problem, 6, &(eg_lookup){0}, &found), EG_INVALID, "sizeof(eg_lookup)");
  FAILS(eg_plan_cache_find(problem, NULL, NULL, &found), EG_INVALID, "eg_arguments");
  FAILS(eg_plan_cache_find(problem, QUERY(lone), NULL, &found), EG_INVALID, "'b'");
  FAILS(eg_plan_cache_get_info(NULL), EG_INVALID, "eg_plan_cache_info");
  for (int attempt = 0; attempt < 2; attempt++) {
    SUCCEEDS(find(problem, 6, NULL, &found));
    eg_plan_cache_release(found);
    FAILS(find(problem, 7, NULL, &found), EG_INVALID, "reshape");
    assert(!found);
  }
  eg_problem_destroy(problem);
}

// Each allocation fails in turn, on the way to a series' first plan and to its shared one.
static int allocations_left;
static void *failing_calloc(size_t count, size_t bytes) {
  return allocations_left-- == 0 ? NULL : calloc(count, bytes);
}

static void test_no_memory(void) {
  const eg_problem *problem = problem_of("accum * 6");
  for (int64_t m = 2; m <= 4; m++) {
    const eg_cached_plan *found = NULL;
    eg_scope_calloc = failing_calloc;
    for (int allowed = 0; !found; allowed++) {
      allocations_left = allowed;
      const eg_status status = find(problem, m, NULL, &found);
      assert(status == (found ? EG_OK : EG_NO_MEMORY));
    }
    eg_scope_calloc = calloc;
    run_and_release(found, m, 6);
  }
  eg_problem_destroy(problem);
}

static void *call_with_every_m(void *problem) {
  for (int64_t m = 1; m <= MOST_M; m++) {
    const eg_cached_plan *found = NULL;
    SUCCEEDS(find(problem, m, NULL, &found));
    run_and_release(found, m, 5);
    const eg_plan_cache_info info = cache_info();
    assert(info.bytes <= info.limit);
  }
  return NULL;
}

static void test_threads_keep_what_the_cache_drops(size_t limit) {
  enum { THREADS = 4 };
  const eg_problem *problem = problem_of("accum * 5");
  eg_plan_cache_set_limit(limit);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) assert(!pthread_create(&threads[i], NULL, call_with_every_m, (void *)problem));
  for (int i = 0; i < THREADS; i++) assert(!pthread_join(threads[i], NULL));
  assert(cache_info().layouts < MOST_M);
  eg_problem_destroy(problem);
}

int main(void) {
  for (int i = 0; i < EG_COUNT(a); i++) a[i] = (float)random_between(-3, 3);
  for (int i = 0; i < EG_COUNT(b); i++) b[i] = (float)random_between(-3, 3);
  test_equal_problems_share_an_entry();
  test_a_first_plan_is_taken_only_for_its_own_problem();
  test_refusals();
  test_no_memory();
  test_threads_keep_what_the_cache_drops(24 << 10);
  test_threads_keep_what_the_cache_drops(0);
  return 0;
}
