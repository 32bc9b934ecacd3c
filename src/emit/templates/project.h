// Runs the one plan that an emitted project holds as tables.
#ifndef EG_EMIT_PROJECT_H
#define EG_EMIT_PROJECT_H

#include "runtime/cuda/launcher.h"
#include "runtime/dispatch.h"

typedef struct eg_step_list {
  const eg_step *steps;
  int count;
} eg_step_list;

typedef struct eg_project {
  eg_dispatcher dispatcher;
  const eg_step_list *step_lists;  // one for each variant
  const eg_binary *binaries;       // indexed by eg_step.kernel
  int binary_count;
  void **functions;  // room for binary_count on each GPU
  eg_step_printer *print_step;
} eg_project;

// The tables define this.
const eg_project *eg_this_project(void);

eg_status eg_project_load(int device_index);

// Afterwards the binding's views hold every output's shape and strides.
eg_status eg_project_prepare(const eg_arguments *arguments, eg_binding *binding, size_t *workspace_bytes);

eg_status eg_project_output_info(const eg_arguments *arguments, int index, eg_output_info *info);
eg_status eg_project_workspace_size(const eg_arguments *arguments, size_t *bytes);
eg_status eg_project_run(const eg_arguments *arguments, void *workspace, size_t workspace_bytes, void *stream);

#endif
