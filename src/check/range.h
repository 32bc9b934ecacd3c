// Arithmetic on the ranges in which rounding leaves a value.
#ifndef EG_CHECK_RANGE_H
#define EG_CHECK_RANGE_H

#include <math.h>

#include "lang/graph.h"

// A value that is surely NaN has NaN at both ends. From minus to plus infinity means anything at all, NaN included.
typedef struct eg_range {
  double low, high;
  int32_t rest;  // what a 64-bit integer that is known exactly has beyond `low`, which equals `high`
} eg_range;

static inline eg_range eg_range_exactly(double value) { return (eg_range){value, value}; }
static inline eg_range eg_range_anything(bool integer) {
  return integer ? (eg_range){INT32_MIN, INT32_MAX} : (eg_range){-INFINITY, INFINITY};
}
static inline bool eg_range_is_anything(eg_range x) { return x.low == -INFINITY && x.high == INFINITY; }
static inline bool eg_range_is_nan(eg_range x) { return isnan(x.low); }

// The smallest range that holds both.
eg_range eg_range_join(eg_range x, eg_range y);

// Moves finite ends outwards by a share of their size, plus an amount, and on to what f32 would round them to.
eg_range eg_range_widen(eg_range x, double relative, double absolute);

// A whole number of any size, as i32 arithmetic leaves it.
double eg_wrap_to_i32(int64_t value);

// How far f32 summation of `count` terms, in any usual order, may end from their sum. Roundings that fall either way
// grow with the square root of the count; those that lean one way, with the count and the sum itself.
double eg_summation_error(int64_t count, double sum, double sum_of_magnitudes);

// Whether implementations may approximate the operation, rather than round it correctly.
bool eg_is_approximated(eg_op op);

// The operands are f32, i32 or f64.
eg_range eg_range_apply(eg_op op, eg_type type, const eg_range *operands);
eg_range eg_range_quotient(eg_range x, eg_range y);
eg_range eg_range_cast(eg_range x, eg_type type);

#endif
