// The arguments as the check reads them: single elements, scaled values, and the groups that offsets describe.
#ifndef EG_CHECK_OPERANDS_H
#define EG_CHECK_OPERANDS_H

#include "check/range.h"

// The element of an argument that lies `offset` elements past its address.
double eg_read_argument(const eg_syms *syms, int argument, eg_type type, int64_t offset);

// The same exactly, whatever its type.
eg_range eg_read_exactly(const eg_syms *syms, int argument, eg_type type, int64_t offset);

// One matrix of a (side 0) or b (side 1): where its stored values, scales and zero points start.
typedef struct eg_matrix {
  int64_t values, scale, zero;
} eg_matrix;

// `batch` counts accum's batches in row-major order; `group` matters only where groups split M.
eg_matrix eg_find_matrix(const eg_graph *graph, const eg_subproduct *product, int side, int64_t batch, int64_t group);

// (stored - zero) * scale, for a row of a or a column of b.
double eg_matrix_at(const eg_graph *graph, const eg_subproduct *product, int side, const eg_matrix *matrix,
                    int64_t line, int64_t k);

// Group g runs from bounds[g] to bounds[g + 1], after clamping.
typedef struct eg_group_bounds {
  int64_t count;
  int64_t *bounds;
} eg_group_bounds;

eg_group_bounds eg_read_offsets(const eg_graph *graph);

// The number of groups for a row past the last end.
int64_t eg_group_of_row(const eg_group_bounds *groups, int64_t row);

#endif
