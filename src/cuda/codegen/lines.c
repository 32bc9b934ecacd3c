#include "cuda/codegen/lines.h"

enum { TMA_MOST_DIMENSIONS = 5, TMA_ALIGNMENT = 16 };

eg_layout_axis eg_axis(const eg_map *map, eg_sym extent, const char *coordinate) {
  return (eg_layout_axis){map->rank ? *map : (eg_map){1, {extent}, {EG_SYM_ZERO}}, coordinate};
}

bool eg_map_is_contiguous(const eg_map *map) { return map->rank > 0 && map->stride[map->rank - 1] == EG_SYM_ONE; }

eg_lines eg_operand_layout(eg_syms *syms, const eg_operand *operand, eg_sym extent, eg_sym k, bool k_major) {
  const int bits = eg_type_bits(operand->type);
  const eg_layout_axis depth = {{1, {bits == 4 ? eg_sym_blocks(syms, k, 2) : k}, {operand->k_stride}}, "k"};
  const eg_layout_axis outer = eg_axis(&operand->outer, extent, "i");
  const eg_layout_axis parts = {{operand->parts > 1, {eg_sym_constant(syms, operand->parts)}, {operand->part_stride}},
                                "part"};
  eg_lines layout = {operand->address,
                     (bits + 7) / 8,
                     4,
                     {k_major ? depth : outer, k_major ? outer : depth, parts, {operand->batch, "b"}}};
  for (int axis = 1; bits == 4 && axis < layout.axis_count; axis++) {
    eg_map *map = &layout.axes[axis].map;
    for (int digit = 0; digit < map->rank; digit++) {
      map->stride[digit] = eg_sym_div(syms, map->stride[digit], eg_sym_constant(syms, 2));
    }
  }
  return layout;
}

bool eg_pair_parts(eg_syms *syms, eg_operand *operand, eg_sym *extent) {
  if (operand->parts != 2 || operand->part_stride != EG_SYM_ONE || operand->outer.rank != 1 ||
      operand->outer.stride[0] != eg_sym_constant(syms, 2)) {
    return false;
  }
  *extent = eg_sym_times(syms, *extent, 2);
  operand->outer = (eg_map){1, {*extent}, {EG_SYM_ONE}};
  operand->parts = 1;
  return true;
}

typedef struct dimension {
  int axis, digit;
  eg_sym size, stride;
} dimension;

typedef struct dimension_list {
  dimension items[4 * EG_MAX_MODES];
  int count;
} dimension_list;

static dimension dimension_at(const eg_lines *layout, int axis, int digit) {
  const eg_map *map = &layout->axes[axis].map;
  return (dimension){axis, digit, map->size[digit], map->stride[digit]};
}

// The two digits of a box come first. Of the others, broadcasts are left out.
static dimension_list dimensions_of(const eg_lines *layout) {
  dimension_list list = {.count = 0};
  for (int axis = 0; axis < 2; axis++)
    list.items[list.count++] = dimension_at(layout, axis, layout->axes[axis].map.rank - 1);
  for (int axis = 0; axis < layout->axis_count; axis++) {
    for (int digit = layout->axes[axis].map.rank - 1 - (axis < 2); digit >= 0; digit--) {
      const dimension next = dimension_at(layout, axis, digit);
      if (next.stride != EG_SYM_ZERO) list.items[list.count++] = next;
    }
  }
  return list;
}

static eg_sym below(eg_syms *syms, eg_sym x, int64_t limit) {
  return eg_sym_less(syms, x, eg_sym_constant(syms, limit));
}

// The stride of a digit that never leaves 0 does not matter.
static eg_sym if_stepped(eg_syms *syms, const dimension *along, eg_sym condition) {
  return eg_sym_or(syms, below(syms, along->size, 2), condition);
}

static eg_sym spans_multiple(eg_syms *syms, const eg_lines *layout, eg_sym elements, int bytes) {
  return bytes <= layout->element_bytes ? EG_SYM_ONE
                                        : eg_sym_is_multiple(syms, elements, bytes / layout->element_bytes);
}

eg_sym eg_layout_aligned(eg_syms *syms, const eg_lines *layout, int bytes) {
  if (!eg_map_is_contiguous(&layout->axes[0].map)) return EG_SYM_ZERO;
  if (bytes <= layout->element_bytes) return EG_SYM_ONE;
  const dimension_list list = dimensions_of(layout);
  eg_sym holds = eg_sym_is_multiple(syms, layout->address, bytes);
  for (int i = 1; i < list.count; i++) {
    const dimension *along = &list.items[i];
    holds = eg_sym_and(syms, holds, if_stepped(syms, along, spans_multiple(syms, layout, along->stride, bytes)));
  }
  return holds;
}

eg_sym eg_layout_has_vectors(eg_syms *syms, const eg_lines *layout, int bytes) {
  const eg_map *line = &layout->axes[0].map;
  return eg_sym_and(syms, eg_layout_aligned(syms, layout, bytes),
                    spans_multiple(syms, layout, line->size[line->rank - 1], bytes));
}

eg_sym eg_layout_suits_tma(eg_syms *syms, const eg_lines *layout) {
  const dimension_list list = dimensions_of(layout);
  if (list.count > TMA_MOST_DIMENSIONS) return EG_SYM_ZERO;
  eg_sym holds = eg_layout_aligned(syms, layout, TMA_ALIGNMENT);
  for (int i = 1; i < list.count; i++) {
    const dimension *along = &list.items[i];
    const eg_sym in_range = eg_sym_and(syms, eg_sym_less(syms, EG_SYM_ZERO, along->stride),
                                       below(syms, along->stride, ((int64_t)1 << 40) / layout->element_bytes));
    holds = eg_sym_and(syms, holds, if_stepped(syms, along, in_range));
  }
  return holds;
}

eg_sym eg_layout_has_runs(eg_syms *syms, const eg_lines *layout, int axis, int length) {
  const eg_map *map = &layout->axes[axis].map;
  return map->rank < 2 ? EG_SYM_ONE : eg_sym_is_multiple(syms, map->size[map->rank - 1], length);
}

eg_tensor_map eg_add_tma(eg_builder *builder, const char *name, const eg_lines *layout, int line, int lines,
                         const char *parameters) {
  eg_syms *syms = builder->syms;
  const eg_sym whole_boxes =
      eg_sym_and(syms, eg_layout_has_runs(syms, layout, 0, line), eg_layout_has_runs(syms, layout, 1, lines));
  if (!eg_sym_assume(syms, eg_sym_and(syms, eg_layout_suits_tma(syms, layout), whole_boxes),
                     "%s has an address and positive strides that are multiples of 16 bytes", name)) {
    eg_raise(builder->scope, EG_INTERNAL, "TMA cannot move %s", name);
  }
  const dimension_list list = dimensions_of(layout);
  const int line_bytes = line * layout->element_bytes;
  eg_tensor_map map = {.element_bytes = layout->element_bytes,
                       .swizzle_bytes = line_bytes > 16 ? line_bytes : 0,
                       .rounds_to_tf32 = layout->rounds_to_tf32,
                       .rank = list.count,
                       .address = layout->address};
  eg_text_add(&builder->code, "  INLINE void locate(const params &p, int *corner, %s) {\n", parameters);
  for (int i = 0; i < list.count; i++) {
    const dimension *along = &list.items[i];
    const eg_layout_axis *axis = &layout->axes[along->axis];
    map.size[i] = along->size;
    map.stride_bytes[i] = eg_sym_select(syms, below(syms, along->size, 2), eg_sym_constant(syms, TMA_ALIGNMENT),
                                        eg_sym_times(syms, along->stride, layout->element_bytes));
    map.box[i] = eg_sym_constant(syms, i == 0 ? line : i == 1 ? lines : 1);
    const char *prefix = eg_format(builder->scope, "%s_box_%s", name, axis->coordinate);
    eg_text_add(&builder->code, "    corner[%d] = %s;\n", i,
                eg_digit(builder, prefix, &axis->map, along->digit, axis->coordinate));
  }
  eg_text_add(&builder->code, "  }\n  static constexpr int RANK = %d;\n", list.count);
  eg_text_add(&builder->code, "  INLINE const tensor_map *map(const params &p) { return &%s; }\n",
              eg_add_tensor_map(builder, eg_format(builder->scope, "%s_map", name), map));
  return map;
}
