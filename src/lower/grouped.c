// What the offsets of a grouped product add to its stages, and what they forbid.
#include "lower/bundle.h"
#include "lower/sizes.h"
#include "runtime/types.h"

static bool forms_equal(const eg_syms *syms, const eg_form *x, const eg_form *y) {
  bool equal = eg_same(syms, x->offset, y->offset);
  for (int d = 0; d < EG_MAX_MODES; d++) equal &= eg_same(syms, x->step[d], y->step[d]);
  return equal;
}

// Whether these modes count through accum's first axis, all of it and in order, for every leaf.
static bool counts_first_axis(const eg_job *job, const eg_bundle *bundle, unsigned modes) {
  eg_syms *syms = job->syms;
  const eg_task *task = bundle->members[0].task;
  const eg_form counter = eg_modes_counter(syms, &task->modes, modes);
  return forms_equal(syms, &counter, eg_accum_index(task)) &&
         eg_same(syms, eg_modes_points(syms, &task->modes, modes), job->graph->accum_shape.size[0]);
}

bool eg_suits_offsets(const eg_job *job, const eg_bundle *bundle, unsigned rows, unsigned cols) {
  const eg_grouping grouping = job->graph->groups.grouping;
  const unsigned batches = eg_mode_range(0, bundle->members[0].task->modes.count) & ~rows & ~cols;
  if (grouping == EG_NO_GROUPS) return true;
  if (grouping == EG_GROUPS_SPLIT_K) return counts_first_axis(job, bundle, batches);
  for (int i = 0; i < bundle->count; i++) {
    if (bundle->members[i].span == EG_ACROSS_ROWS) return false;
  }
  return !batches && bundle->a_parts.count == 1 && counts_first_axis(job, bundle, rows);
}

eg_offsets eg_job_offsets(const eg_job *job) {
  const eg_groups *groups = &job->graph->groups;
  if (groups->grouping == EG_NO_GROUPS) return (eg_offsets){EG_NO_GROUPS};
  return (eg_offsets){.grouping = groups->grouping,
                      .count = groups->count,
                      .address = eg_sym_leaf(job->syms, EG_F_ADDRESS, groups->argument, 0),
                      .stride = eg_sym_leaf(job->syms, EG_F_STRIDE, groups->argument, 0),
                      .type = groups->type};
}

void eg_index_by_group(const eg_job *job, eg_sym group_stride, eg_map *batch) {
  if (group_stride == EG_SYM_ZERO) return;
  *batch = (eg_map){.rank = 1, .size = {job->graph->groups.count}, .stride = {group_stride}};
}

// ---- Values of per_group ----

bool eg_task_looks_up(const eg_task *task) { return task->computes_root && task->root->kind == EG_N_PER_GROUP; }

void eg_store_stray_lookups(eg_job *job, const eg_task *task) {
  if (eg_task_looks_up(task)) return;
  for (int i = 0; i < task->term_count; i++) {
    const eg_term *term = &task->terms[i];
    if (!term->buffer || !term->buffer->per_group) continue;
    const eg_form *row = &task->forms[term->form + EG_FORM_POSITION];
    if (task->multiplies && forms_equal(job->syms, row, eg_accum_index(task))) continue;
    eg_job_store(job, term->node, "it reads values of per_group apart from their rows of the product");
  }
}

// The operands keep their strides, so that back ends find the layout of the real product; with no K they are not read.
eg_product *eg_lookup_product(const eg_job *job, const eg_stage *stage) {
  const eg_layout *layouts[] = {&job->subproducts->a, &job->subproducts->b};
  const eg_sym sizes[] = {stage->rows, stage->cols};
  eg_product *product = EG_NEW(job->scope, eg_product, 1);
  for (int side = 0; side < 2; side++) {
    const eg_layout *layout = layouts[side];
    *(side ? &product->b : &product->a) = (eg_operand){
        .type = layout->type,
        .address = eg_layout_address(job->syms, layout),
        .outer = {layout->stride[side] != EG_SYM_ZERO, {sizes[side]}, {layout->stride[side]}},
        .k_stride = layout->stride[1 - side],
        .parts = 1,
    };
  }
  product->k = EG_SYM_ZERO;
  product->integer = !eg_type_is_float(product->a.type);
  product->offsets = eg_job_offsets(job);
  return product;
}
