// A call's layout as plain Python values, which hold no array. Pickles store them. A tensor is
// (name, type, GPU, address, shape, strides, scale, zero, block), or None.
#ifndef EG_PYTHON_EXAMPLES_H
#define EG_PYTHON_EXAMPLES_H

#include "call.h"

PyObject *size_tuple(const int64_t *sizes, int count);

// Its index, or None for the CPU.
PyObject *gpu_of(const eg_tensor *tensor);

// (inputs, outputs). The addresses are made up, but aligned and shared as the arrays' are.
PyObject *write_examples(const call *self);

// The way back, as read_call. The call points into the tuple, and release_call must follow in any case.
bool read_examples(call *self, PyObject *examples);

#endif
