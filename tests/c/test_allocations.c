// Each allocation of a GPU plan fails in turn. The linker sends the library's allocations here, and LeakSanitizer sees
// whatever a failure leaves behind.
#include <stdarg.h>

#include "gpu_problem.h"

static int64_t allocations, doomed;  // counted from 1

static bool must_fail(void) { return ++allocations == doomed; }

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t bytes);
void *__real_realloc(void *memory, size_t bytes);
void *__wrap_malloc(size_t bytes) { return must_fail() ? NULL : __real_malloc(bytes); }
void *__wrap_calloc(size_t count, size_t bytes) { return must_fail() ? NULL : __real_calloc(count, bytes); }
void *__wrap_realloc(void *memory, size_t bytes) { return must_fail() ? NULL : __real_realloc(memory, bytes); }

int __wrap_asprintf(char **text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = must_fail() ? -1 : vasprintf(text, format, arguments);
  va_end(arguments);
  return length;
}

// It takes hundreds of blocks that it never uses, and each failure here costs a compilation.
void *__wrap_eg_fence_heap(void) { return __wrap_malloc(1); }
// NOLINTEND(bugprone-reserved-identifier)

static void assert_usable(problem *p) {
  doomed = 0;
  SUCCEEDS(plan_and_run(p, NULL, NULL));
  check_results(p);
  assert(STANDIN(live, STANDIN_PUSHED_CONTEXTS) == 0);
}

// A failure in the cache only costs time.
static int test_an_allocation_outside_the_scope(int number) {
  problem *p = new_problem(0);
  eg_scope_calloc = __real_calloc;
  doomed = number;
  const eg_status status = plan_and_run(p, NULL, NULL);
  if (status) FAILS(status, EG_NO_MEMORY, "out of memory");
  if (!status) check_results(p);
  if (allocations < doomed) return NOTHING_FAILED;
  assert_usable(p);
  return 0;
}

static int test_an_allocation_with_a_cold_cache(int number) {
  remove_cache();
  return test_an_allocation_outside_the_scope(number);
}

static int test_the_allocations_of_the_scope(int unused) {
  (void)unused;
  problem *p = new_problem(0);
  assert_usable(p);
  eg_plan *plan = NULL;
  for (doomed = 1;; doomed++) {
    allocations = 0;
    const eg_status status = eg_plan_create(EPILOGUE, &p->arguments, NULL, &plan);
    if (allocations < doomed) break;
    if (status) FAILS(status, EG_NO_MEMORY, "out of memory");
    assert(!status == !!plan);
    eg_plan_destroy(plan);
  }
  printf("%lld allocations\n", (long long)allocations);
  assert(plan && allocations > 1);

  allocations = 0;
  SUCCEEDS(eg_plan_run(plan, &p->arguments, p->workspace, WORKSPACE_BYTES, NULL));
  assert(allocations == 0);
  check_results(p);
  eg_plan_destroy(plan);
  return 0;
}

int main(void) {
  use_standin(EG_BINARY_DIR "/allocations-test-cache", "1");
  fail_each_call(test_an_allocation_with_a_cold_cache, 6);
  fail_each_call(test_an_allocation_outside_the_scope, 4);
  assert(in_child(test_the_allocations_of_the_scope, 0) == 0);
  return 0;
}
