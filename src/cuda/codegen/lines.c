#include "cuda/codegen/lines.h"

eg_lines_axis eg_axis(const eg_map *map, eg_sym extent, const char *coordinate) {
  return (eg_lines_axis){.map = map->rank ? *map : eg_strided(extent, EG_SYM_ZERO), .coordinate = coordinate};
}

bool eg_map_is_contiguous(const eg_map *map) { return map->rank > 0 && map->stride[map->rank - 1] == EG_SYM_ONE; }

eg_lines eg_operand_lines(eg_syms *syms, const eg_operand *operand, eg_sym extent, eg_sym k, bool k_major) {
  const int bits = eg_type_bits(operand->type);
  const eg_lines_axis depth = {.map = eg_strided(bits == 4 ? eg_sym_blocks(syms, k, 2) : k, operand->k_stride),
                               .coordinate = "k"};
  const eg_lines_axis outer = eg_axis(&operand->outer, extent, "i");
  const eg_lines_axis parts = {.map = {.rank = operand->parts > 1,
                                       .size = {eg_sym_constant(syms, operand->parts)},
                                       .stride = {operand->part_stride}},
                               .coordinate = "part"};
  eg_lines layout = {.address = operand->address,
                     .element_bytes = (bits + 7) / 8,
                     .axis_count = 4,
                     .axes = {k_major ? depth : outer, k_major ? outer : depth, parts, {operand->batch, "b"}},
                     .bases = operand->bases};
  for (int axis = 1; bits == 4 && axis < layout.axis_count; axis++) {
    eg_map *map = &layout.axes[axis].map;
    for (int mode = 0; mode < map->rank; mode++) {
      map->stride[mode] = eg_sym_div(syms, map->stride[mode], eg_sym_constant(syms, 2));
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
  operand->outer = eg_strided(*extent, EG_SYM_ONE);
  operand->parts = 1;
  return true;
}

const char *eg_choice_among(eg_scope *scope, const char *number, const char *const *choices, int count) {
  eg_text text = {scope};
  for (int i = count - 1; i > 0; i--) eg_text_add(&text, "%s == %d ? %s : ", number, i, choices[i]);
  return count > 1 ? eg_format(scope, "(%s%s)", eg_text_string(&text), choices[0]) : choices[0];
}

const char *eg_add_bases(eg_builder *builder, const char *name, eg_sym address, const eg_bases *bases) {
  const char *members[EG_MOST_PARTS] = {eg_add_member(builder, EG_MEMBER_POINTER, name, address)};
  for (int i = 1; i < bases->count; i++) {
    members[i] =
        eg_add_member(builder, EG_MEMBER_POINTER, eg_format(builder->scope, "%s_part%d", name, i), bases->address[i]);
  }
  return eg_choice_among(builder->scope, "part", members, bases->count);
}

static eg_dimension dimension_at(const eg_lines *layout, int axis, int mode) {
  const eg_map *map = &layout->axes[axis].map;
  return (eg_dimension){.axis = axis, .mode = mode, .size = map->size[mode], .stride = map->stride[mode]};
}

eg_dimensions eg_dimensions_of(const eg_lines *layout) {
  eg_dimensions list = {.count = 0};
  for (int axis = 0; axis < 2; axis++)
    list.items[list.count++] = dimension_at(layout, axis, layout->axes[axis].map.rank - 1);
  for (int axis = 0; axis < layout->axis_count; axis++) {
    for (int mode = layout->axes[axis].map.rank - 1 - (axis < 2); mode >= 0; mode--) {
      const eg_dimension next = dimension_at(layout, axis, mode);
      if (next.stride != EG_SYM_ZERO) list.items[list.count++] = next;
    }
  }
  return list;
}

eg_sym eg_if_stepped(eg_syms *syms, const eg_dimension *along, eg_sym condition) {
  return eg_sym_or(syms, eg_sym_less(syms, along->size, eg_sym_constant(syms, 2)), condition);
}

static eg_sym spans_multiple(eg_syms *syms, const eg_lines *layout, eg_sym elements, int bytes) {
  return bytes <= layout->element_bytes ? EG_SYM_ONE
                                        : eg_sym_is_multiple(syms, elements, bytes / layout->element_bytes);
}

eg_sym eg_lines_aligned(eg_syms *syms, const eg_lines *layout, int bytes) {
  if (!eg_map_is_contiguous(&layout->axes[0].map)) return EG_SYM_ZERO;
  if (bytes <= layout->element_bytes) return EG_SYM_ONE;
  const eg_dimensions list = eg_dimensions_of(layout);
  eg_sym holds = eg_sym_is_multiple(syms, layout->address, bytes);
  for (int i = 1; i < layout->bases.count; i++)
    holds = eg_sym_and(syms, holds, eg_sym_is_multiple(syms, layout->bases.address[i], bytes));
  for (int i = 1; i < list.count; i++) {
    const eg_dimension *along = &list.items[i];
    holds = eg_sym_and(syms, holds, eg_if_stepped(syms, along, spans_multiple(syms, layout, along->stride, bytes)));
  }
  return holds;
}

eg_sym eg_lines_have_vectors(eg_syms *syms, const eg_lines *layout, int bytes) {
  const eg_map *line = &layout->axes[0].map;
  return eg_sym_and(syms, eg_lines_aligned(syms, layout, bytes),
                    spans_multiple(syms, layout, line->size[line->rank - 1], bytes));
}

eg_sym eg_lines_have_runs(eg_syms *syms, const eg_lines *layout, int axis, int length) {
  const eg_map *map = &layout->axes[axis].map;
  return map->rank < 2 ? EG_SYM_ONE : eg_sym_is_multiple(syms, map->size[map->rank - 1], length);
}
