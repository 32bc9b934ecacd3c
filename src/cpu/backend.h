// The CPU back end.
#ifndef EG_CPU_BACKEND_H
#define EG_CPU_BACKEND_H

#include "lower/backend.h"

typedef struct eg_cpu_program eg_cpu_program;

eg_backend *eg_cpu_backend(eg_syms *syms, const eg_options *options);

// Prepares the stages, and takes the buffers they need from the workspace.
const eg_cpu_program *eg_cpu_prepare(eg_backend *backend, eg_stage_list stages, eg_workspace *workspace,
                                     eg_report *report);

// The copy outlives the scope that the program was prepared in.
const eg_cpu_program *eg_cpu_copy_program(eg_scope *scope, const eg_cpu_program *program);

// `values` holds every formula's value for this call.
eg_status eg_cpu_run(const eg_cpu_program *program, const int64_t *values);

int eg_cpu_threads(void);
void eg_cpu_get_info(eg_device_info *info);

#endif
