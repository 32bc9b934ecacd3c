// The arguments of one call, as the C library takes them.
#ifndef EG_PYTHON_CALL_H
#define EG_PYTHON_CALL_H

#include "arrays.h"

// More than an epilogue may use, so that the library is the one to state its limits.
enum { MAX_TENSORS = 200, MAX_METADATA = 6 * EG_MAX_B_PARTS };

typedef struct call {
  eg_arguments arguments;
  eg_tensor tensors[MAX_TENSORS];  // a, b, the inputs, then the outputs
  backing stores[MAX_TENSORS];
  PyObject *outputs[MAX_TENSORS];    // references; NULL where there is no array yet
  eg_tensor metadata[MAX_METADATA];  // the scales, zero points and indices that a and b point to
  backing metadata_stores[MAX_METADATA];
  int metadata_count;
  int a_count, b_count;  // of their parts; only read_call sets these
  void *stream;
} call;

// Refuses a b of no parts, or of more than a problem may have.
bool has_parts(Py_ssize_t count);

// Takes the classes Scaled and Gathered.
void set_up_calls(PyObject *scaled, PyObject *gathered);

// A new reference to the operand, or to a scaled or gathered one's values; of a list, to its first part's.
PyObject *stored_values(PyObject *operand);

// `operands` points at a, b, a dict of inputs, and `out`. `stream` is None or a handle; when it is NULL only layouts
// are wanted, and the arrays' values need not be usable. Whether or not this succeeds, release_call must follow.
bool read_call(call *self, PyObject *const *operands, PyObject *stream);

// The call's arrays are its inputs, its outputs, and then its metadata. An absent output is on the CPU.
static inline int array_count(const call *self) {
  return self->arguments.input_count + self->arguments.output_count + self->metadata_count;
}

typedef struct argument {
  eg_tensor *tensor;
  const backing *store;
} argument;

static inline argument array_at(call *self, int index) {
  const int position = index - self->arguments.input_count - self->arguments.output_count;
  if (position < 0) return (argument){&self->tensors[index], &self->stores[index]};
  return (argument){&self->metadata[position], &self->metadata_stores[position]};
}

// Adds absent outputs until there are `count`.
bool extend_outputs(call *self, Py_ssize_t count);

// Makes `array` an output that was absent, and takes the reference.
bool set_output(call *self, int index, PyObject *array);

void release_call(call *self);

#endif
