// Compiles a plan's kernels side by side, and loads them on its GPUs.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "cuda/jit/nvrtc.h"
#include "plan/planning.h"

static int find_kernel(eg_kernel_list list, const eg_kernel_source *kernel) {
  int at = 0;
  while (at < list.count && strcmp(list.kernels[at]->text, kernel->text) != 0) at++;
  return at;
}

eg_kernel_list eg_list_kernels(eg_scope *scope, eg_build *const *builds, int count) {
  eg_kernel_list list = {0};
  for (int i = 0; i < count; i++) {
    for (int k = 0; builds[i]->cuda && k < builds[i]->cuda->kernel_count; k++) {
      const eg_kernel_source *kernel = &builds[i]->cuda->kernels[k];
      if (find_kernel(list, kernel) == list.count) *EG_PUSH(scope, list.kernels, list.count) = kernel;
    }
  }
  return list;
}

// ---- Compiling ----

typedef struct work_queue {
  const eg_request *request;
  eg_kernel_list list;
  bool ahead;          // see eg_compile_ahead
  bool in_background;  // see eg_compile_in_background
  pthread_t caller;
  const eg_module **modules;
  atomic_int next, done, status;
  char message[EG_MESSAGE_BYTES];  // of the first failure, whichever thread met it
} work_queue;

static void report_progress(const work_queue *queue, int done) {
  const eg_options *options = &queue->request->options;
  if (!queue->ahead || !options->progress || !pthread_equal(pthread_self(), queue->caller)) return;
  options->progress(options->progress_context, "compiling", done, queue->list.count);
}

// Gives a fence for the thread's heap if it has run the compiler, else NULL.
static void *compile_queued(void *context) {
  const int compilations = eg_nvrtc_thread_compilations();
  work_queue *queue = context;
  const eg_request *request = queue->request;
  while (queue->status == EG_OK) {
    const int i = queue->next++;
    if (i >= queue->list.count) break;
    report_progress(queue, queue->done);
    const eg_status status =
        eg_module_compile(queue->list.kernels[i], request->target, &request->options, &queue->modules[i]);
    queue->done++;
    if (status != EG_OK && !queue->ahead && atomic_compare_exchange_strong(&queue->status, &(int){EG_OK}, status)) {
      (void)snprintf(queue->message, sizeof queue->message, "%s", eg_last_error());
    }
  }
  return eg_nvrtc_thread_compilations() > compilations ? eg_fence_heap() : NULL;
}

static void release_heaps(void *const *fences, int count) {
  bool has_compiled = false;
  for (int i = 0; i < count; i++) has_compiled |= fences[i] != NULL;
  if (has_compiled) eg_trim_heaps();
  for (int i = 0; i < count; i++) free(fences[i]);
}

// Those of all queues in the background. A forked child inherits the count, which only makes it start fewer.
static atomic_int background_helpers;

static int reserve_helpers(int wanted) {
  int taken = background_helpers, granted = 0;
  do {
    const int spare = eg_cpu_threads() - 1 - taken;
    granted = wanted < spare ? wanted : spare;
  } while (!atomic_compare_exchange_weak(&background_helpers, &taken, taken + granted));
  return granted;
}

static void work_through(eg_scope *scope, work_queue *queue) {
  queue->caller = pthread_self();
  queue->modules = EG_NEW(scope, const eg_module *, queue->list.count);
  int wanted = (queue->list.count < eg_cpu_threads() ? queue->list.count : eg_cpu_threads()) - 1;
  pthread_t *helpers = EG_NEW(scope, pthread_t, queue->list.count);
  void **fences = EG_NEW(scope, void *, queue->list.count);
  if (queue->in_background) wanted = reserve_helpers(wanted);
  int started = 0;
  while (started < wanted && pthread_create(&helpers[started], NULL, compile_queued, queue) == 0) started++;
  fences[started] = compile_queued(queue);
  for (int i = 0; i < started; i++) pthread_join(helpers[i], &fences[i]);
  if (queue->in_background) background_helpers -= wanted;
  release_heaps(fences, started + 1);
  report_progress(queue, queue->list.count);
  if (queue->status != EG_OK) eg_raise(scope, (eg_status)queue->status, "%s", queue->message);
}

void eg_compile_ahead(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count) {
  work_queue queue = {request, eg_list_kernels(scope, builds, count), .ahead = true};
  if (queue.list.count > 0) work_through(scope, &queue);
}

void eg_compile_in_background(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count) {
  work_queue queue = {request, eg_list_kernels(scope, builds, count), .in_background = true};
  if (queue.list.count > 0) work_through(scope, &queue);
}

void eg_compile_builds(eg_scope *scope, const eg_request *request, eg_build *const *builds, int count) {
  work_queue queue = {request, eg_list_kernels(scope, builds, count)};
  if (queue.list.count == 0) return;
  work_through(scope, &queue);
  for (int i = 0; i < count; i++) {
    const eg_cuda_program *program = builds[i]->cuda;
    builds[i]->modules = EG_NEW(scope, const eg_module *, program->kernel_count);
    for (int k = 0; k < program->kernel_count; k++) {
      builds[i]->modules[k] = queue.modules[find_kernel(queue.list, &program->kernels[k])];
    }
  }
}

// ---- Loading ----

static eg_status load_on(eg_plan *plan, int index) {
  eg_scope *scope = &plan->scope;
  eg_loaded_kernels loaded = {.functions = EG_NEW(scope, void **, plan->dispatcher.variant_count)};
  EG_TRY(eg_gpu_open(index, &loaded.gpu));
  for (int i = 0; i < plan->dispatcher.variant_count; i++) {
    const eg_build *build = plan->builds[i];
    loaded.functions[i] = EG_NEW(scope, void *, build->cuda->kernel_count);
    for (int k = 0; k < build->cuda->kernel_count; k++) {
      EG_TRY(eg_module_load(build->modules[k], loaded.gpu, &loaded.functions[i][k]));
    }
  }
  *EG_PUSH(scope, plan->loaded, plan->loaded_count) = loaded;
  return EG_OK;
}

void eg_load_kernels(eg_plan *plan) {
  const eg_binding *examples = plan->request.examples;
  if (examples->device == EG_CUDA) {
    eg_must(&plan->scope, load_on(plan, examples->device_index));
    return;
  }
  // A plan from host examples needs no GPU. Running it on one where loading failed asks for a plan from that GPU's
  // tensors, which then meets the failure and reports it.
  const eg_driver *driver = NULL;
  if (!plan->request.target || eg_driver_open(&driver) != EG_OK) return;
  for (int index = 0; index < driver->gpu_count; index++) (void)load_on(plan, index);
}

const eg_build *eg_plan_general_build(const eg_plan *plan, eg_scope *scope) {
  // These options choose among the kernels for the examples' layout, of which the general one is not one.
  eg_request *request = EG_NEW(scope, eg_request, 1);
  *request = plan->request;
  request->options.allow = request->options.deny = NULL;
  request->options.max_candidates = 0;
  eg_build *build = eg_build_program(scope, request, 0, true);
  eg_compile_builds(scope, request, &build, 1);
  eg_schedule_formulas(build, &request->signature);
  return build;
}
