// Arrays in host memory.
#ifndef CLI_ARRAY_H
#define CLI_ARRAY_H

#include "common.h"

// The elements that a conversion to a float type changes.
typedef struct rounding {
  int64_t changed, to_zero;
} rounding;

typedef struct array {
  const char *name;
  eg_type type;
  int rank;
  int64_t shape[EG_MAX_RANK], strides[EG_MAX_RANK];
  void *data;         // from allocate; NULL if only the layout is wanted
  bool is_random;     // it has data, from fill_randomly
  rounding rounding;  // of its file's values

  // Of a scaled operand.
  struct array *scale, *zero;
  int64_t block[2];
  bool has_block;

  // Of a gathered one.
  struct array *index;
  int index_axis;
} array;

bool is_float(eg_type type);

// What an array holds until pack_nibbles. Other types stay as they are.
eg_type unpacked_type(eg_type type);

// NULL if none has that name.
array *find_array(array *arrays, int count, const char *name);

// Sets strides for packed elements, and refuses sizes that no memory could hold.
void lay_out(array *self, bool fortran_order);

int64_t element_count(const array *self);
size_t byte_count(const array *self);

// "bf16[16, 4096]".
const char *describe_array(const array *self);

// From `lowest` up to, but not with, `lowest + span`.
typedef struct distribution {
  double lowest, span;
  bool whole;
} distribution;

distribution distribution_of(eg_type type);

// The same values for the same name, type and shape: floats from -1 to 1, and integers of up to 8 bits.
void fill_randomly(array *self);

// Overwrites a packed array, of 8 bits or more, with other random values.
void refill(array *self, distribution values);

// Swaps the last two axes, moving nothing.
void transpose(array *self);

// Turns i8 values that fit the type into a 4-bit b: two to a byte along the last axis but one.
void pack_nibbles(array *self, eg_type type);

// The tensor points into the array, and into its scale and zero point.
eg_tensor as_tensor(const array *self);

#endif
