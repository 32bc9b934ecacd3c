// From one Python object to an eg_tensor, without a copy. epigemm/_arrays/frameworks.py says how each type is read.
#ifndef EG_PYTHON_ARRAYS_H
#define EG_PYTHON_ARRAYS_H

#include "errors.h"

// What an eg_tensor points to, and what else is known of its array.
typedef struct backing {
  int64_t shape[EG_MAX_RANK], strides[EG_MAX_RANK];
  union {
    int64_t integer;
    double real;
    uint8_t truth;
  } scalar;
  const struct kind *kind;
  PyObject *framework;                 // borrowed; lives as long as the process
  const struct dl_exchange *exchange;  // the framework's, or NULL
  PyObject *owner;                     // NULL, or a reference that keeps the memory alive
  bool writable;
  bool managed;      // memory that every GPU can use, so DLPack names none
  bool synchronous;  // an immutable value whose framework cannot wait for a stream, so the call must
} backing;

// Takes the function from a type to its Framework, and the dict from NumPy dtypes to eg_type values.
bool set_up_arrays(PyObject *framework_of, PyObject *numpy_types);

// `stream` is where the array will be used. Whether or not this succeeds, the caller releases store->owner.
bool read_array(PyObject *array, const char *name, void *stream, eg_tensor *tensor, backing *store);

// Whether a call with this `a` is known to go by way of PyTorch's dispatcher, without a look at its other arguments.
bool needs_operator(PyObject *a);

// Raises NeedsOperator if `a` is a tensor, and autocast is on or something watches PyTorch.
bool check_unobserved(PyObject *a);

// Refuses an array whose memory is not its whole meaning: lazily negated, of a subclass, or in need of a gradient.
bool check_plain(PyObject *array, const char *name, const backing *store);

// The stream that the array's framework is using on the array's device.
bool current_stream(const eg_tensor *tensor, const backing *store, void **stream);

#endif
