#include "check/operands.h"

#include "check/integers.h"
#include "runtime/convert.h"

static const void *elements_of(const eg_syms *syms, int argument) {
  return (const void *)(intptr_t)syms->example.arguments[argument].address;  // NOLINT(performance-no-int-to-ptr)
}

double eg_read_argument(const eg_syms *syms, int argument, eg_type type, int64_t offset) {
  return eg_element_get(type, elements_of(syms, argument), offset);
}

eg_range eg_read_exactly(const eg_syms *syms, int argument, eg_type type, int64_t offset) {
  if (eg_is_wide_integer(type)) return eg_integer_range(type, ((const int64_t *)elements_of(syms, argument))[offset]);
  return eg_range_exactly(eg_read_argument(syms, argument, type, offset));
}

static int64_t matrix_offset(const eg_graph *graph, const eg_layout *layout, int64_t batch, int64_t group) {
  const eg_shape *shape = &graph->accum_shape;
  int64_t offset = group * eg_sym_example(graph->syms, layout->group_stride);
  for (int axis = shape->rank - 3; axis >= 0; axis--) {
    const int64_t size = eg_sym_example(graph->syms, shape->size[axis]);
    offset += batch % size * eg_sym_example(graph->syms, layout->stride[axis]);
    batch /= size;
  }
  return offset;
}

eg_matrix eg_find_matrix(const eg_graph *graph, const eg_subproduct *product, int side, int64_t batch, int64_t group) {
  return (eg_matrix){.values = matrix_offset(graph, side ? &product->b : &product->a, batch, group),
                     .scale = matrix_offset(graph, &product->scales[side].scale.layout, batch, group),
                     .zero = matrix_offset(graph, &product->scales[side].zero.layout, batch, group)};
}

static double element_at(const eg_graph *graph, int side, const eg_layout *layout, int64_t offset, int64_t line,
                         int64_t k) {
  const eg_sym *strides = &layout->stride[graph->accum_shape.rank - 2];
  offset += line * eg_sym_example(graph->syms, strides[side]) + k * eg_sym_example(graph->syms, strides[1 - side]);
  return eg_read_argument(graph->syms, layout->argument, layout->type, offset);
}

// Returns whether the stored matrix has the row or column.
static bool follow_index(const eg_syms *syms, const eg_gather *gather, int64_t *position) {
  const int64_t offset = *position * syms->example.arguments[gather->argument].strides[0];
  const double entry = eg_read_argument(syms, gather->argument, gather->type, offset);
  if (entry < 0 || entry >= (double)eg_sym_example(syms, gather->limit)) return false;
  *position = (int64_t)entry;
  return true;
}

double eg_matrix_at(const eg_graph *graph, const eg_subproduct *product, int side, const eg_matrix *matrix,
                    int64_t line, int64_t k) {
  const eg_scales *scales = &product->scales[side];
  const eg_gather *gather = &product->gathers[side];
  if (gather->argument && !follow_index(graph->syms, gather, gather->axis == side ? &line : &k)) return 0;
  double value = element_at(graph, side, side ? &product->b : &product->a, matrix->values, line, k);
  if (scales->scale.layout.type == EG_NO_TYPE) return value;
  line = scales->block_lines ? line / scales->block_lines : 0;
  k = scales->block_k ? k / scales->block_k : 0;
  if (scales->zero.layout.type != EG_NO_TYPE) {
    value -= (float)element_at(graph, side, &scales->zero.layout, matrix->zero, line, k);
  }
  return value * (float)element_at(graph, side, &scales->scale.layout, matrix->scale, line, k);
}

eg_group_bounds eg_read_offsets(const eg_graph *graph) {
  const eg_syms *syms = graph->syms;
  const eg_groups *groups = &graph->groups;
  const int64_t length =
      eg_sym_example(syms, groups->grouping == EG_GROUPS_SPLIT_M ? graph->accum_shape.size[0] : graph->subproducts->k);
  const int64_t count = eg_sym_example(syms, groups->count);
  int64_t *bounds = EG_NEW(syms->scope, int64_t, count + 1);
  for (int64_t g = 0; g < count; g++) {
    const int64_t offset = g * syms->example.arguments[groups->argument].strides[0];
    const double end = eg_read_argument(syms, groups->argument, groups->type, offset);
    bounds[g + 1] = end < (double)bounds[g] ? bounds[g] : end > (double)length ? length : (int64_t)end;
  }
  return (eg_group_bounds){count, bounds};
}

int64_t eg_group_of_row(const eg_group_bounds *groups, int64_t row) {
  int64_t low = 0, high = groups->count;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (row < groups->bounds[middle + 1]) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}
