// NumPy's .npy files.
#ifndef CLI_NPY_H
#define CLI_NPY_H

#include <stdio.h>

#include "array.h"

// NumPy saves most of ml_dtypes' arrays as nameless bytes, which are taken to be of the type `declared`; 4-bit integers
// come as i8. Without `with_data` only the layout is read. The path is for messages.
array read_npy(FILE *file, const char *path, const char *name, eg_type declared, bool with_data);

// The array is packed and row-major; bf16 and FP8 are written as f32. Returns false, with errno set, on failure.
bool write_npy(FILE *file, const array *self);

#endif
