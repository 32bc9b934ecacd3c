#include "cpu/overflow.h"

#include "runtime/convert.h"

enum { COLS_AT_ONCE = 8 };

static bool is_finite(eg_word sum) { return (sum & EG_F32_INFINITY) != EG_F32_INFINITY; }

static bool are_finite(const eg_word *sums, int count) {
  int finite = 0;
  for (int j = 0; j < count; j++) finite += is_finite(sums[j]);
  return finite == count;
}

static void add_block(const eg_cpu_source *a, const eg_cpu_source *b, const eg_cpu_slab *rows, const eg_cpu_slab *cols,
                      double (*totals)[COLS_AT_ONCE]) {
  double line[EG_CPU_DEPTH], panel[EG_CPU_DEPTH][COLS_AT_ONCE] = {{0}};
  for (int j = 0; j < cols->count; j++) {
    eg_cpu_read_exactly(b, cols, j, line);
    for (int k = 0; k < cols->k_count; k++) panel[k][j] = line[k];
  }
  for (int i = 0; i < rows->count; i++) {
    eg_cpu_read_exactly(a, rows, i, line);
    for (int k = 0; k < rows->k_count; k++)
      for (int j = 0; j < COLS_AT_ONCE; j++) totals[i][j] += line[k] * panel[k][j];
  }
}

static void mend_columns(const eg_cpu_source *a, const eg_cpu_source *b, eg_cpu_slab rows, eg_cpu_slab cols,
                         int64_t k_end, eg_word *sums, int64_t row_stride) {
  double totals[EG_CPU_STRIP_ROWS][COLS_AT_ONCE] = {{0}};
  for (; rows.k < k_end; rows.k = cols.k += EG_CPU_DEPTH) {
    rows.k_count = cols.k_count = (int)eg_least(EG_CPU_DEPTH, k_end - rows.k);
    add_block(a, b, &rows, &cols, totals);
  }
  // The others keep their bits, which must not depend on their neighbours.
  for (int i = 0; i < rows.count; i++, sums += row_stride)
    for (int j = 0; j < cols.count; j++)
      if (!is_finite(sums[j])) sums[j] = eg_bits_of_f32((float)totals[i][j]);
}

void eg_cpu_mend_overflows(const eg_cpu_source *a, const eg_cpu_source *b, eg_cpu_slab rows, eg_cpu_slab cols,
                           int64_t k_end, eg_word *sums, int64_t row_stride) {
  bool finite = true;
  for (int i = 0; i < rows.count; i++) finite &= are_finite(sums + i * row_stride, cols.count);
  for (int j = 0; !finite && j < cols.count; j += COLS_AT_ONCE) {
    eg_cpu_slab some = cols;
    some.first += j;
    some.count = (int)eg_least(COLS_AT_ONCE, cols.count - j);
    mend_columns(a, b, rows, some, k_end, sums + j, row_stride);
  }
}
