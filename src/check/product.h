// A leaf of accum in float64, computed a band of rows at a time as its elements are asked for.
#ifndef EG_CHECK_PRODUCT_H
#define EG_CHECK_PRODUCT_H

#include "check/operands.h"
#include "check/range.h"

enum { EG_BAND_ROWS = 16 };

typedef struct eg_exact_product eg_exact_product;

eg_exact_product *eg_exact_product_new(const eg_graph *graph, int subproduct, const eg_options *options,
                                       bool ran_on_gpu);

// `position` counts its elements in row-major order.
eg_range eg_exact_product_at(eg_exact_product *product, int64_t position);

// Where groups split M: whose values of per_group the row reads.
int64_t eg_exact_product_group(const eg_exact_product *product, int64_t row);

#endif
