// All the inner loops of one instruction set, built on the primitives that the including file has defined.
// COMMON_MEMBERS initialises what every eg_cpu_isa has.
#include "cpu/vector/approximate.h"
#include "cpu/vector/convert.h"
#include "cpu/vector/microkernel.h"
#include "cpu/vector/operations.h"
#include "cpu/vector/reduce.h"

// These build on the microkernel.
#include "cpu/vector/arrange.h"
#include "cpu/vector/columns.h"
#include "cpu/vector/scale.h"

// These build on the columns.
#include "cpu/vector/codes.h"
#include "cpu/vector/rows.h"

#define COMMON_MEMBERS                                                                                                 \
  .lanes = LANES, .kernel_rows = KERNEL_ROWS, .kernel_cols = KERNEL_COLS, .multiply[EG_PACK_FLOATS] = multiply_floats, \
  .multiply[EG_PACK_PAIRS] = multiply_pairs, .multiply_interleaved = multiply_interleaved,                             \
  .multiply_lines = multiply_lines, .multiply_codes = multiply_codes, .multiply_columns = multiply_columns,            \
  .pack_columns = pack_columns, .multiply_rows = multiply_rows, .widen = widen, .narrow = narrow, .copy = copy_lines,  \
  .transpose = transpose, .interleave = interleave, .deal = deal, .sum_bytes = sum_bytes, .scale_row = scale_row,      \
  .scale_panel = scale_panel, .operations = &operations, .spread = spread, .reduce = reduce, .fold = fold
