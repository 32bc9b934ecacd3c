// The interpreter's loops on values of i64, u64 and f64. They are plain ones, since such values are rare.
#ifndef EG_CPU_WIDE_H
#define EG_CPU_WIDE_H

#include "cpu/isa.h"

// The bits of a wide value, which takes two words of a register.
typedef int64_t eg_wide_word __attribute__((may_alias, aligned(1)));

// `type` is that of the operands. A condition, and the result of a comparison, are words.
void eg_wide_apply(eg_op op, eg_type type, eg_word *result, const eg_word *const *operands, int count);

// ADD, MAXIMUM or MINIMUM of two values.
int64_t eg_wide_combine(eg_op op, eg_type type, int64_t x, int64_t y);

// Row i of `to`, which has `cols` values, becomes values[i] throughout.
void eg_wide_spread(const eg_wide_word *values, int rows, int cols, eg_wide_word *to);

// Between any two types of 8 bits or more.
void eg_wide_convert(eg_type to_type, void *to, eg_type from_type, const void *from, int count);

#endif
