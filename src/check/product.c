#include "check/product.h"

#include <float.h>

#include "runtime/convert.h"
#include "runtime/types.h"

// FP8 tensor cores keep about 14 bits of a partial sum, which moves to f32 after this many terms.
enum { FP8_RUN = 128 };

// The lengths of a row and a column, multiplied, bound the sum of |a||b| that the rounding error depends on.
typedef struct column_length {
  double of_values;
  double of_rounding;  // of what rounding the values to a 16-bit a's type would change
} column_length;

typedef struct band {
  double *sums;  // [N][EG_BAND_ROWS]; NULL until it is needed
  double row_lengths[EG_BAND_ROWS];
  const column_length *column_lengths[EG_BAND_ROWS];  // of each row's b; NULL for a row that is in no group
} band;

// The part of K that a batch sums over.
typedef struct span {
  int64_t first, length;
} span;

// One matrix of a, or of b, for each segment of K.
typedef struct matrices {
  eg_matrix segments[EG_MAX_B_PARTS];
} matrices;

struct eg_exact_product {
  const eg_graph *graph;
  const eg_subproduct *operands;  // one for each segment
  int64_t m, n, k, bands_in_batch;
  eg_group_bounds groups;
  band *bands;
  double *rows;    // [K][EG_BAND_ROWS], of the band being computed
  float *columns;  // [N][K], of the b that was last used; f32 holds every unscaled operand exactly
  column_length *column_lengths;
  struct columns_source {
    matrices b;
    span k;
  } source;
  bool tf32, fp8_tensor_cores, fast_accum;
};

static int64_t example(const eg_exact_product *self, eg_sym x) { return eg_sym_example(self->graph->syms, x); }

eg_exact_product *eg_exact_product_new(const eg_graph *graph, int subproduct, const eg_options *options,
                                       bool ran_on_gpu) {
  eg_scope *scope = graph->syms->scope;
  const eg_shape *shape = &graph->accum_shape;
  eg_exact_product *self = EG_NEW(scope, eg_exact_product, 1);
  self->graph = graph;
  self->operands = &graph->subproducts[subproduct];
  self->m = example(self, shape->size[shape->rank - 2]);
  self->n = example(self, self->operands->n);
  self->k = example(self, eg_whole_k(graph));
  self->bands_in_batch = (self->m + EG_BAND_ROWS - 1) / EG_BAND_ROWS;
  self->groups = eg_read_offsets(graph);
  const int64_t batches = example(self, eg_shape_count(graph->syms, shape, (1U << (shape->rank - 2)) - 1));
  self->bands = EG_NEW(scope, band, batches * self->bands_in_batch);
  self->rows = eg_allocate(scope, (size_t)self->k, EG_BAND_ROWS * sizeof(double));
  self->columns = EG_NEW(scope, float, self->n * self->k);
  self->tf32 = eg_type_of_a(graph) == EG_F32 && options->tf32;
  self->fp8_tensor_cores = eg_type_is_fp8(eg_type_of_a(graph)) && ran_on_gpu;
  self->fast_accum = options->fast_accum;
  return self;
}

static span span_of(const eg_exact_product *self, int64_t batch) {
  if (self->graph->groups.grouping != EG_GROUPS_SPLIT_K) return (span){0, self->k};
  const int64_t *bounds = &self->groups.bounds[batch];
  return (span){bounds[0], bounds[1] - bounds[0]};
}

static matrices find_matrices(const eg_exact_product *self, int side, int64_t batch, int64_t group) {
  matrices found = {0};
  for (int i = 0; i < eg_leaf_segments(self->graph); i++)
    found.segments[i] = eg_find_matrix(self->graph, &self->operands[i], side, batch, group);
  return found;
}

static double element_at(const eg_exact_product *self, int side, const matrices *from, int64_t line, int64_t k) {
  int i = 0;
  for (; k >= example(self, self->operands[i].k); i++) k -= example(self, self->operands[i].k);
  return eg_matrix_at(self->graph, &self->operands[i], side, &from->segments[i], line, k);
}

// How far the weight may move on its way to a 16-bit a's type.
static double rounding_of(const eg_exact_product *self, double weight) {
  const eg_type type = eg_type_of_a(self->graph);
  if (eg_type_bits(type) != 16 || !isfinite(weight)) return 0;
  if (self->operands->b.type != EG_NF4)
    return eg_has_scales(self->operands) ? eg_round_to_type(type, weight) - weight : 0;
  // The code's value, the scale and their product are each rounded.
  return type == EG_F16 ? 0x1.9p-10 * fabs(weight) + 0x1p-24 : 0x1.9p-7 * fabs(weight);
}

static void read_columns(eg_exact_product *self, int64_t batch, int64_t group) {
  const eg_graph *graph = self->graph;
  const struct columns_source source = {find_matrices(self, 1, batch, group), span_of(self, batch)};
  if (self->column_lengths && memcmp(&source, &self->source, sizeof source) == 0) return;
  self->source = source;
  self->column_lengths = EG_NEW(graph->syms->scope, column_length, self->n);
  for (int64_t j = 0; j < self->n; j++) {
    double squares = 0, rounding_squares = 0;
    for (int64_t k = 0; k < source.k.length; k++) {
      const double value = element_at(self, 1, &source.b, j, source.k.first + k);
      const double rounding = rounding_of(self, value);
      self->columns[j * self->k + k] = (float)value;
      squares += value * value;
      rounding_squares += rounding * rounding;
    }
    self->column_lengths[j] = (column_length){sqrt(squares), sqrt(rounding_squares)};
  }
}

static void read_rows(eg_exact_product *self, int64_t batch, int64_t first_row, double *lengths) {
  const matrices a = find_matrices(self, 0, batch, 0);
  const span along = span_of(self, batch);
  for (int i = 0; i < EG_BAND_ROWS && first_row + i < self->m; i++) {
    double squares = 0;
    for (int64_t k = 0; k < along.length; k++) {
      const double value = element_at(self, 0, &a, first_row + i, along.first + k);
      self->rows[k * EG_BAND_ROWS + i] = value;
      squares += value * value;
    }
    lengths[i] = sqrt(squares);
  }
}

static void multiply_column(const double *rows, const float *column, int64_t depth, double *result) {
  typedef double pair __attribute__((vector_size(2 * sizeof(double))));
  pair sums[EG_BAND_ROWS / 2] = {{0}};
  for (int64_t k = 0; k < depth; k++) {
    const pair *pairs = (const pair *)&rows[k * EG_BAND_ROWS];
    for (int i = 0; i < EG_BAND_ROWS / 2; i++) sums[i] += pairs[i] * (double)column[k];
  }
  memcpy(result, sums, sizeof sums);
}

// Fills rows first, ..., end - 1 of the band from the rows and columns that were last read.
static void multiply_rows(const eg_exact_product *self, band *result, int64_t first, int64_t end) {
  for (int64_t i = first; i < end; i++) result->column_lengths[i] = self->column_lengths;
  for (int64_t j = 0; j < self->n; j++) {
    double sums[EG_BAND_ROWS];
    multiply_column(self->rows, &self->columns[j * self->k], self->source.k.length, sums);
    for (int64_t i = first; i < end; i++) result->sums[j * EG_BAND_ROWS + i] = sums[i];
  }
}

static const band *band_of(eg_exact_product *self, int64_t batch, int64_t row) {
  band *result = &self->bands[batch * self->bands_in_batch + row / EG_BAND_ROWS];
  if (result->sums) return result;
  const int64_t first_row = row - row % EG_BAND_ROWS;
  read_rows(self, batch, first_row, result->row_lengths);
  result->sums = eg_allocate(self->graph->syms->scope, (size_t)self->n, EG_BAND_ROWS * sizeof(double));
  for (int64_t first = 0, end = 0; first < EG_BAND_ROWS; first = end) {
    int64_t group = 0;
    end = EG_BAND_ROWS;
    if (self->graph->groups.grouping == EG_GROUPS_SPLIT_M) {
      group = eg_group_of_row(&self->groups, first_row + first);
      if (group == self->groups.count) break;
      if (self->groups.bounds[group + 1] - first_row < end) end = self->groups.bounds[group + 1] - first_row;
    }
    read_columns(self, batch, group);
    multiply_rows(self, result, first, end);
  }
  return result;
}

// Allows for f32 summation, and for whatever is less exact than that.
static eg_range around_sum(const eg_exact_product *self, double sum, double magnitudes, int64_t terms) {
  const eg_scales *scales = self->operands->scales;
  double per_magnitude = self->tf32 ? 0x1p-9 : 0, per_sum = 0;
  if (self->fp8_tensor_cores && terms > 0) {
    const double run = (double)(self->fast_accum || terms < FP8_RUN ? terms : FP8_RUN);
    // The errors of many runs partly cancel, unless scales make one run outweigh the others.
    per_magnitude = 0x1p-9 * (scales[0].block_k || scales[1].block_k ? 1 : sqrt(run / (double)terms));
    per_sum = 0x1p-14 * run;
  }
  if (eg_has_scales(self->operands)) per_magnitude += 4 * FLT_EPSILON;
  return eg_range_widen(eg_range_exactly(sum), per_sum,
                        eg_summation_error(terms, sum, magnitudes) + per_magnitude * magnitudes);
}

eg_range eg_exact_product_at(eg_exact_product *product, int64_t position) {
  const int64_t column = position % product->n, row = position / product->n % product->m;
  const int64_t batch = position / product->n / product->m;
  const band *rows = band_of(product, batch, row);
  const column_length *columns = rows->column_lengths[row % EG_BAND_ROWS];
  if (!columns) return eg_range_exactly(0);
  const double sum = rows->sums[column * EG_BAND_ROWS + row % EG_BAND_ROWS];
  if (product->operands->integer) return eg_range_exactly(eg_wrap_to_i32((int64_t)sum));
  const double row_length = rows->row_lengths[row % EG_BAND_ROWS], rounding = columns[column].of_rounding;
  if (isinf(rounding)) return eg_range_anything(false);
  const eg_range range =
      around_sum(product, sum, row_length * columns[column].of_values, span_of(product, batch).length);
  return rounding > 0 ? eg_range_widen(range, 0, row_length * rounding) : range;
}

int64_t eg_exact_product_group(const eg_exact_product *product, int64_t row) {
  const int64_t group = eg_group_of_row(&product->groups, row);
  return group < product->groups.count ? group : group - 1;
}
