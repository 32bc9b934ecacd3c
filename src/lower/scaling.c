// Where a product's stage finds the scales and zero points of its operands.
#include "lower/bundle.h"

static eg_form table_form(const eg_job *job, const eg_task *task, const eg_scale_table *table) {
  return eg_form_dot(job->syms, eg_accum_index(task), table->layout.stride, job->graph->accum_shape.rank - 2);
}

static const eg_form *line_form(const eg_job *job, const eg_task *task, bool is_b) {
  return &eg_accum_index(task)[job->graph->accum_shape.rank - 2 + is_b];
}

bool eg_moves_scales_of_b(const eg_job *job, const eg_bundle *bundle, int mode) {
  const eg_task *task = bundle->members[0].task;
  const eg_scales *scales = &eg_bundle_subproduct(job, bundle)->scales[1];
  if (scales->scale.layout.type == EG_NO_TYPE) return false;
  const eg_form forms[] = {*line_form(job, task, true), table_form(job, task, &scales->scale),
                           table_form(job, task, &scales->zero)};
  return eg_forms_modes(forms, EG_COUNT(forms)) >> mode & 1;
}

static const eg_scale_table *table_of(const eg_subproduct *product, bool is_b, bool is_zero) {
  return is_zero ? &product->scales[is_b].zero : &product->scales[is_b].scale;
}

static eg_table make_table(const eg_job *job, const eg_bundle *bundle, bool is_b, bool is_zero) {
  eg_syms *syms = job->syms;
  const eg_member *member = &bundle->members[0];
  const eg_scale_table *table = table_of(eg_bundle_subproduct(job, bundle), is_b, is_zero);
  const eg_layout *layout = &table->layout;
  if (layout->type == EG_NO_TYPE) return (eg_table){EG_NO_TYPE};
  const int rank = job->graph->accum_shape.rank;
  const eg_modes *modes = &member->task->modes;
  const eg_form form = table_form(job, member->task, table);
  const eg_sym bytes = eg_sym_times(syms, form.offset, eg_type_bits(layout->type) / 8);
  eg_table result = {
      .type = layout->type,
      .address = eg_sym_add(syms, eg_layout_address(syms, layout), bytes),
      .batch = eg_form_map(syms, modes, &form, eg_mode_range(0, member->first_row), table->name),
      .outer = eg_form_map(syms, modes, &form, eg_side_modes(member, is_b), table->name),
      .line_stride = layout->stride[rank - 2 + is_b],
      .scale_block_stride = layout->stride[rank - 1 - is_b],
  };
  eg_index_by_group(job, layout->group_stride, &result.batch);
  const eg_parts *parts = &bundle->b_parts;
  for (int i = 0; is_b && eg_parts_have_bases(parts) && i < parts->count; i++) {
    const int argument = table_of(&job->subproducts[parts->subproduct[i]], is_b, is_zero)->layout.argument;
    result.bases.address[result.bases.count++] = eg_sym_add(syms, eg_sym_leaf(syms, EG_F_ADDRESS, argument, 0), bytes);
  }
  return result;
}

const eg_scaling *eg_bundle_scaling(const eg_job *job, const eg_bundle *bundle, bool is_b) {
  const eg_scales *scales = &eg_bundle_subproduct(job, bundle)->scales[is_b];
  if (scales->scale.layout.type == EG_NO_TYPE) return NULL;
  const eg_member *member = &bundle->members[0];
  const eg_modes *modes = &member->task->modes;
  const eg_parts *parts = is_b ? &bundle->b_parts : &bundle->a_parts;
  const eg_form *lines = line_form(job, member->task, is_b);
  eg_scaling *scaling = EG_NEW(job->scope, eg_scaling, 1);
  *scaling = (eg_scaling){
      .scale = make_table(job, bundle, is_b, false),
      .zero = make_table(job, bundle, is_b, true),
      .block_lines = scales->block_lines ? scales->block_lines : 1,
      .block_k = scales->block_k,
      .first_line = parts->start[0],
      .part_lines = parts->spacing,
      .batch = eg_form_map(job->syms, modes, lines, eg_mode_range(0, member->first_row), NULL),
      .outer = eg_form_map(job->syms, modes, lines, eg_side_modes(member, is_b), NULL),
  };
  if (is_b) eg_trim_columns(job->syms, member, &scaling->outer);
  return scaling;
}
