// Short ways to write tensors, calls and expected failures.
#ifndef TESTS_TENSORS_H
#define TESTS_TENSORS_H

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/scope.h"

#define SIZES(...) ((int64_t[]){__VA_ARGS__})

// Packed, on the host; the last arguments are the shape.
#define TENSOR(name, data, type, ...) \
  ((eg_tensor){sizeof(eg_tensor), name, data, type, EG_CPU, 0, EG_COUNT(SIZES(__VA_ARGS__)), SIZES(__VA_ARGS__)})
#define SCALAR(name, data, type) ((eg_tensor){sizeof(eg_tensor), name, data, type})

// Both are arrays.
#define CALL(inputs, outputs) \
  (&(eg_arguments){sizeof(eg_arguments), inputs, EG_COUNT(inputs), outputs, EG_COUNT(outputs)})
#define QUERY(inputs) (&(eg_arguments){sizeof(eg_arguments), inputs, EG_COUNT(inputs)})

#define SUCCEEDS(call) expect_status(call, EG_OK, "", __LINE__)
#define FAILS(call, status, words) expect_status(call, status, words, __LINE__)

static inline void expect_status(eg_status found, eg_status expected, const char *words, int line) {
  if (found == expected && strstr(eg_last_error(), words)) return;
  (void)fprintf(stderr, "line %d: status %d, not %d with \"%s\": %s\n", line, found, expected, words, eg_last_error());
  abort();
}

// From low to high, both included; the sequence is the same in every run.
static inline int64_t random_between(int64_t low, int64_t high) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1;
  return low + (int64_t)((state >> 33) % (uint64_t)(high - low + 1));
}

// The eg_metadata of one a and one b.
#define PLAIN_OPERANDS \
  { .part_count = {1, 1}, .parts[1][0].values = 1 }

#endif
