// The values that belong to the product and not to the epilogue: a.scale, b.scale, b.zero, the blocks, the
// indices, and offsets.
#ifndef CLI_METADATA_H
#define CLI_METADATA_H

#include "array.h"

// Whether NAME=VALUE gives a part of an operand, as in b.scale=VALUE.
bool is_operand_member(const char *assignment);

// Gives the part to its operand, which is among the inputs.
void attach_member(array *inputs, int count, const char *assignment, bool with_data);

// Infers the blocks that were not given, and replaces random metadata with values that suit the operands.
void settle_metadata(array *inputs, int count);

// Its size along an axis, once it is gathered.
int64_t size_as_operand(const array *operand, int axis);

#endif
