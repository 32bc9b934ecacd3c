#include "cuda/codegen/addends.h"

#include "cuda/codegen/lines.h"

enum { ADDEND_BYTES = 4, RUN_BYTES = EG_ADDEND_RUN * ADDEND_BYTES };

static bool assume_aligned_runs(eg_syms *syms, const eg_access *access, const eg_map *addends) {
  const eg_lines layout = {
      .address = access->base,
      .element_bytes = ADDEND_BYTES,
      .axis_count = 4,
      .axes = {{*addends}, eg_axis(&access->row, EG_SYM_ONE, NULL), {access->col}, {access->batch}}};
  return eg_map_is_contiguous(addends) &&
         eg_sym_assume(syms, eg_lines_have_vectors(syms, &layout, RUN_BYTES),
                       "the lines of %s start and end at multiples of %d bytes", access->name, RUN_BYTES);
}

void eg_add_addends(eg_builder *builder, const char *name, const eg_access *access) {
  const eg_addends *addends = &access->addends;
  eg_text_add(&builder->code, "  static constexpr int ADDENDS = %d;\n", addends->expected);
  if (!addends->expected) return;
  const eg_map map = eg_strided(addends->count, addends->stride);
  eg_text_add(&builder->code, "  static constexpr bool ALIGNED_ADDENDS = %d, HAS_FACTOR = %d;\n",
              assume_aligned_runs(builder->syms, access, &map), eg_has_factor(builder->syms, addends));
  eg_add_number(builder, name, "int", "count", addends->count);
  eg_add_number(builder, name, "u32", "factor", addends->factor);
  eg_add_map_function(builder, name, "addend", &map);
}
