// For tests of the steps of planning.
#ifndef EG_TESTS_REQUESTS_H
#define EG_TESTS_REQUESTS_H

#include "problem/request.h"

// What eg_plan_create starts from, with the problem in the scope.
static inline eg_request request_of(eg_scope *scope, const char *epilogue, const eg_arguments *examples,
                                    const eg_options *options) {
  const eg_declaration declaration = eg_infer_declaration(scope, epilogue, examples, options);
  return eg_read_request(scope, eg_declare(scope, &declaration), examples);
}

#endif
