// A problem together with example arguments and a target: what questions and planning start from.
#ifndef EG_PROBLEM_REQUEST_H
#define EG_PROBLEM_REQUEST_H

#include "cuda/target.h"
#include "lower/backend.h"
#include "problem/problem.h"

// It points into the problem, which must outlive it.
typedef struct eg_request {
  const eg_problem *problem;
  const char *epilogue;
  const eg_program *program;
  eg_options options;
  const eg_target *target;  // NULL for the CPU
  const eg_target *card;    // that of the GPU itself, which may be later; it says how fast the memory is
  eg_signature signature;   // only the names are set
  const eg_binding *examples;
  int processors;          // of the device that kernels are chosen for
  const char *preferred;   // a kernel that overrules the cost model, or NULL
  eg_product_sizes sizes;  // as in eg_backend
  bool for_shapes;         // as in eg_syms
} eg_request;

// Validates and copies the examples, and chooses the target.
eg_request eg_read_request(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples);

// The same for an estimate: a `target` overrules the problem's, and then the examples' GPU need not exist.
eg_request eg_read_request_for(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples,
                               const char *target);

// A request that is only to be typed, and so has no target.
eg_request eg_read_typing_request(eg_scope *scope, const eg_problem *problem, const eg_arguments *examples);

// Host arrays only stand for a GPU's, so they count as aligned. Those at one address still share one.
void eg_forget_addresses(const eg_signature *signature, eg_binding *binding);

#endif
