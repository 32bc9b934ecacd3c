// Ranges of i64 and u64 values, which a double cannot always hold.
#ifndef EG_CHECK_INTEGERS_H
#define EG_CHECK_INTEGERS_H

#include "check/range.h"

static inline bool eg_is_wide_integer(eg_type type) { return type == EG_I64 || type == EG_U64; }

eg_range eg_integer_range(eg_type type, int64_t bits);

// Whether the range says nothing of the value.
bool eg_integer_range_is_undecided(eg_range x);

bool eg_integer_range_holds(eg_range x, eg_range value);

eg_range eg_integer_range_apply(eg_op op, eg_type type, const eg_range *operands);

// From an integer of any width.
eg_range eg_integer_range_cast(eg_range x, eg_type type);

// A sum, a maximum or a minimum.
eg_range eg_integer_range_reduce(eg_reduction reduction, eg_type type, const eg_range *terms, int64_t count);

// Takes the lower end of `origin` from each term, so that doubles tell apart those near it.
void eg_integer_range_centre(eg_range origin, eg_range *terms, int64_t count);

// The ends of a range in decimal.
typedef struct eg_range_text {
  char low[32], high[32];
} eg_range_text;
eg_range_text eg_integer_range_text(eg_range x);

#endif
