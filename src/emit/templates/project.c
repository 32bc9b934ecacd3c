#include "emit/templates/project.h"

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/error.h"

static pthread_mutex_t project_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool project_loaded[EG_MAX_GPUS];

static void **functions_on(const eg_gpu *gpu) {
  const eg_project *project = eg_this_project();
  return project->functions + (ptrdiff_t)gpu->index * project->binary_count;
}

// All at once, so that no later call has anything to load, whichever variant it takes.
static eg_status load_kernels(const eg_gpu *gpu) {
  if (project_loaded[gpu->index]) return EG_OK;
  const eg_project *project = eg_this_project();
  void **functions = functions_on(gpu);
  eg_status status = EG_OK;
  pthread_mutex_lock(&project_lock);
  for (int i = 0; i < project->binary_count && !status; i++) {
    if (!functions[i]) status = eg_binary_load(&project->binaries[i], gpu, &functions[i]);
  }
  project_loaded[gpu->index] = !status;
  pthread_mutex_unlock(&project_lock);
  return status;
}

eg_status eg_project_load(int device_index) {
  const eg_gpu *gpu;
  EG_TRY(eg_gpu_open(device_index, &gpu));
  return load_kernels(gpu);
}

static eg_status bind_on_gpu(const eg_arguments *arguments, eg_binding *binding, const eg_gpu **gpu) {
  EG_TRY(eg_bind(&eg_this_project()->dispatcher.signature, arguments, binding));
  if (binding->device == EG_CUDA) return eg_gpu_open(binding->device_index, gpu);
  eg_fail(EG_INVALID, "'a' is on the CPU, but this code runs on a GPU");
  return EG_INVALID;
}

eg_status eg_project_prepare(const eg_arguments *arguments, eg_binding *binding, size_t *workspace_bytes) {
  const eg_dispatcher *dispatcher = &eg_this_project()->dispatcher;
  const eg_gpu *gpu = NULL;
  int64_t values[dispatcher->value_count];
  eg_choice choice;
  EG_TRY(bind_on_gpu(arguments, binding, &gpu));
  EG_TRY(eg_dispatch(dispatcher, binding, gpu->processors, values, &choice));
  *workspace_bytes = choice.workspace_bytes;
  return EG_OK;
}

eg_status eg_project_output_info(const eg_arguments *arguments, int index, eg_output_info *info) {
  eg_binding binding;
  size_t workspace_bytes;
  EG_TRY(eg_project_prepare(arguments, &binding, &workspace_bytes));
  return eg_describe_output(&eg_this_project()->dispatcher.signature, &binding, index, info);
}

eg_status eg_project_workspace_size(const eg_arguments *arguments, size_t *bytes) {
  eg_binding binding;
  if (!bytes) return eg_fail(EG_INVALID, "the place for the workspace's size is NULL");
  return eg_project_prepare(arguments, &binding, bytes);
}

static eg_status run_in(const eg_context *context, eg_binding *binding, void *workspace, size_t workspace_bytes,
                        void *stream) {
  const eg_project *project = eg_this_project();
  int64_t values[project->dispatcher.value_count];
  eg_choice choice;
  EG_TRY(eg_dispatch_run(&project->dispatcher, binding, context->processors, eg_withheld(context), workspace,
                         workspace_bytes, values, &choice));
  EG_TRY(load_kernels(context->gpu));
  const eg_step_list *list = &project->step_lists[choice.variant];
  const eg_launch launch = {list->steps, list->count, context, functions_on(context->gpu), project->print_step};
  return eg_launch_steps(&launch, values, stream);
}

eg_status eg_project_run(const eg_arguments *arguments, void *workspace, size_t workspace_bytes, void *stream) {
  const eg_gpu *gpu = NULL;
  eg_binding binding;
  eg_context context;
  EG_TRY(bind_on_gpu(arguments, &binding, &gpu));
  EG_TRY(eg_context_enter(gpu, stream, &context));
  const eg_status status = run_in(&context, &binding, workspace, workspace_bytes, stream);
  eg_context_leave(&context);
  return status;
}
