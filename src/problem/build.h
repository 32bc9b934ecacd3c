// A request's way through the layers, as far as it goes without compiling.
#ifndef EG_PROBLEM_BUILD_H
#define EG_PROBLEM_BUILD_H

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/modules.h"
#include "problem/request.h"
#include "runtime/dispatch.h"

// One variant, with all that its planning left behind.
typedef struct eg_build {
  eg_variant variant;
  const eg_parameter *parameters;
  eg_syms *syms;
  const eg_graph *graph;
  eg_stage_list stages;
  eg_report report;
  eg_sym sizes[EG_PRODUCT_AXES];  // of the first product; 0 without one
  eg_product_sizes chosen_for;    // as in eg_backend
  int64_t first_row, last_row;    // the range of rows that it serves

  // One of these two.
  const eg_cpu_program *cpu;
  const eg_cuda_program *cuda;

  const eg_module **modules;  // one for each of cuda's kernels; equal sources have the same module
} eg_build;

// Types the program for these arguments, and sets the build's syms, graph, parameters and output sizes.
eg_build *eg_build_graph(eg_scope *scope, const eg_request *request, const eg_binding *arguments, bool general);

// The same for the examples, and on to the back end's program, with kernels chosen for `rows_hint` rows (0:
// the examples'). The result serves any number of rows, and has no phases or modules yet.
eg_build *eg_build_program(eg_scope *scope, const eg_request *request, int64_t rows_hint, bool general);

eg_product_sizes eg_example_sizes(const eg_build *build);

// estimate.c: the time of all of a build's launches, for the sizes that its kernels were chosen for.
double eg_build_microseconds(const eg_request *request, const eg_build *build);

#endif
