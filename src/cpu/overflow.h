// A scaled operand is packed as f32, so an element of it can overflow though the product does not. The sums that this
// may have spoilt are taken again in f64.
#ifndef EG_CPU_OVERFLOW_H
#define EG_CPU_OVERFLOW_H

#include "cpu/pack.h"

// Recomputes the sums of these rows and columns that are not finite. K runs from the slabs' k to k_end.
void eg_cpu_mend_overflows(const eg_cpu_source *a, const eg_cpu_source *b, eg_cpu_slab rows, eg_cpu_slab cols,
                           int64_t k_end, eg_word *sums, int64_t row_stride);

#endif
