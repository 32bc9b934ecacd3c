// Facts about element types.
#ifndef EG_RUNTIME_TYPES_H
#define EG_RUNTIME_TYPES_H

#include <stdbool.h>

#include "epigemm.h"

bool eg_type_is_float(eg_type type);
bool eg_type_is_fp8(eg_type type);
double eg_type_largest(eg_type type);  // the largest finite value

// The 4-bit types and e8m0 describe weights and scales. No input, output or cast of the epilogue has them.
bool eg_type_is_for_operands(eg_type type);

// The epilogue computes in f32 and i32, and in the wide types i64, u64 and f64. This is the one that holds the type.
eg_type eg_value_type(eg_type type);

// The same if that is wide, or else EG_NO_TYPE.
eg_type eg_wide_type(eg_type type);

// What a host scalar of this type is read as: EG_F64, EG_U64 or EG_I64.
eg_type eg_number_type(eg_type type);

#endif
