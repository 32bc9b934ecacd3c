#include "cuda/codegen/segments.h"

int eg_longest_segment(const eg_syms *syms, const eg_product *product) {
  int longest = 0;
  for (int i = 1; i < eg_segment_count(product); i++) {
    if (eg_sym_example(syms, eg_segment(product, i)->k) > eg_sym_example(syms, eg_segment(product, longest)->k))
      longest = i;
  }
  return longest;
}

const char *eg_segment_name(eg_scope *scope, const char *name, int segment) {
  return segment ? eg_format(scope, "%s%d", name, segment) : name;
}

static eg_sym steps_before(eg_syms *syms, const eg_product *product, int segment, int step_k) {
  eg_sym steps = EG_SYM_ZERO;
  for (int i = 0; i < segment; i++)
    steps = eg_sym_add(syms, steps, eg_sym_blocks(syms, eg_segment(product, i)->k, step_k));
  return steps;
}

eg_sym eg_count_steps(eg_syms *syms, const eg_product *product, int step_k) {
  return steps_before(syms, product, eg_segment_count(product), step_k);
}

static void add_function(eg_builder *builder, int segment, const char *name, eg_sym value) {
  eg_text_add(&builder->code, "  INLINE coord %s(const params &p) { return %s; }\n", name,
              eg_add_member(builder, EG_MEMBER_COORD, eg_format(builder->scope, "segment%d_%s", segment, name), value));
}

void eg_add_segments(eg_builder *builder, const eg_product *product, int step_k) {
  eg_syms *syms = builder->syms;
  eg_define(builder, "SEGMENTS", eg_segment_count(product));
  if (!product->segments) return;
  const eg_sym all_steps = eg_count_steps(syms, product, step_k);
  eg_text_add(&builder->code, "template <int>\nstruct segment;\n\n");
  for (int i = 0; i < eg_segment_count(product); i++) {
    const eg_sym first = steps_before(syms, product, i, step_k), end = steps_before(syms, product, i + 1, step_k);
    const eg_sym is_last = eg_sym_and(syms, eg_sym_less(syms, first, end), eg_sym_equal(syms, end, all_steps));
    eg_text_add(&builder->code, "template <>\nstruct segment<%d> {\n  typedef %s x;\n  typedef %s y;\n", i,
                eg_segment_name(builder->scope, "x_operand", i), eg_segment_name(builder->scope, "y_operand", i));
    add_function(builder, i, "k", eg_segment(product, i)->k);
    add_function(builder, i, "first_step", first);
    add_function(builder, i, "end_step", eg_sym_select(syms, is_last, eg_sym_constant(syms, INT32_MAX), end));
    eg_text_add(&builder->code, "};\n\n");
  }
}
