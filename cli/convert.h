// Changing an array's type. Rounding to a float type is the only change that a value may undergo.
#ifndef CLI_CONVERT_H
#define CLI_CONVERT_H

#include "array.h"

// Quits, naming the element, if the type cannot hold one. Otherwise says how many it would round.
rounding checked_rounding(const array *self, eg_type type);

// Checks first. Values for a 4-bit type are left as i8, for pack_nibbles.
void convert_array(array *self, eg_type type);

// An element of a packed array, with all the digits of an integer.
const char *describe_element(const array *self, int64_t index);

#endif
