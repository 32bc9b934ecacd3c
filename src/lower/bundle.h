// Tasks that share a stage.
#ifndef EG_LOWER_BUNDLE_H
#define EG_LOWER_BUNDLE_H

#include "lower/task.h"

// Where the parts of one operand start, as coordinates of their subproducts: in order, and unless they have bases of
// their own and no scales, evenly spaced.
typedef struct eg_parts {
  int count;
  int subproduct[EG_MOST_PARTS];  // 0 but for the parts of b
  eg_sym start[EG_MOST_PARTS], spacing;
} eg_parts;

static inline bool eg_parts_have_bases(const eg_parts *parts) {
  return parts->subproduct[0] != parts->subproduct[parts->count - 1];
}

// A task's modes are in order: batches, then rows, then columns.
typedef struct eg_member {
  eg_task *task;
  int first_row, first_col;
  eg_span span;  // of its reductions
} eg_member;

static inline eg_sym eg_member_cols(eg_syms *syms, const eg_member *member) {
  const eg_task *task = member->task;
  if (task->width) return eg_sym_constant(syms, task->width);
  return eg_modes_points(syms, &task->modes, eg_mode_range(member->first_col, task->modes.count));
}

// The modes of the rows, for a, or of the columns, for b.
static inline unsigned eg_side_modes(const eg_member *member, bool is_b) {
  return is_b ? eg_mode_range(member->first_col, member->task->modes.count)
              : eg_mode_range(member->first_row, member->first_col);
}

// Takes the padding of a short last block out of a map of all the columns. Its sizes bound what a bulk copy touches.
static inline void eg_trim_columns(eg_syms *syms, const eg_member *member, eg_map *columns) {
  if (!member->task->width || columns->rank == 0) return;
  columns->size[0] = eg_member_cols(syms, member);
  for (int i = 1; i < columns->rank; i++) columns->size[0] = eg_sym_ceil_div(syms, columns->size[0], columns->size[i]);
}

typedef struct eg_bundle {
  eg_member *members;
  int count;
  int level;
  int length;  // of the blocks across columns

  // With a product, all members have the same modes.
  bool multiplies;
  eg_parts a_parts, b_parts;
} eg_bundle;

// That of b's first part. The others have its strides.
static inline const eg_subproduct *eg_bundle_subproduct(const eg_job *job, const eg_bundle *bundle) {
  return &job->subproducts[bundle->b_parts.subproduct[0]];
}

typedef struct eg_bundles {
  eg_bundle *items;
  int count;
} eg_bundles;

// ---- With a product (align.c and product.c) ----

// A bundle of a copy of the task, with its modes in accum's order. Returns false if they cannot be put so.
bool eg_bundle_start(const eg_job *job, const eg_task *task, eg_bundle *bundle);

// Refines and unrolls copies of both bundles' tasks until they have the same modes. Returns false if they never do.
bool eg_bundle_join(const eg_job *job, const eg_bundle *x, const eg_bundle *y, eg_bundle *joined);

// The coordinates of the task's first leaf of accum; its other leaves differ only in their offsets.
const eg_form *eg_accum_index(const eg_task *task);

// The axis of accum that the mode moves along, or -1.
int eg_accum_axis(const eg_job *job, const eg_task *task, int mode);

// Whether the back end can compute the task, reductions and all, in a stage of its own.
bool eg_fits_product_stage(const eg_job *job, const eg_task *task);

// Bundles the tasks that need accum. Returns false if that takes more work than computing the product once.
bool eg_bundle_product_tasks(const eg_job *job, eg_bundles *bundles);

eg_product *eg_bundle_product(const eg_job *job, const eg_bundle *bundle);

// ---- With scales (scaling.c) ----

// NULL if the operand has none.
const eg_scaling *eg_bundle_scaling(const eg_job *job, const eg_bundle *bundle, bool is_b);

// Whether b has other scales or zero points at the mode's other values.
bool eg_moves_scales_of_b(const eg_job *job, const eg_bundle *bundle, int mode);

// ---- With offsets (grouped.c) ----

// Whether a stage with these modes as its rows and columns keeps to the rules of eg_offsets.
bool eg_suits_offsets(const eg_job *job, const eg_bundle *bundle, unsigned rows, unsigned cols);

eg_offsets eg_job_offsets(const eg_job *job);

// Makes a map of batches take the row's group, unless the stride is zero.
void eg_index_by_group(const eg_job *job, eg_sym group_stride, eg_map *batch);

// For the stage of a task that looks up values of per_group.
eg_product *eg_lookup_product(const eg_job *job, const eg_stage *stage);

// ---- Without a product (passes.c) ----

// Bundles the other tasks, and sorts all bundles into the order in which they run.
void eg_bundle_other_tasks(eg_job *job, eg_bundles *bundles);

// The buffer that is written last of those the task reads, or NULL if it reads only inputs.
const eg_buffer *eg_latest_source(const eg_task *task);

// ---- Stages (build.c) ----

// A load of an input or a store to an output, with the position of the element at each point.
typedef struct eg_touch {
  const eg_buffer *buffer;
  bool store;
  bool strays;  // from that position: a load with addends, an index, or what it moves
  eg_access position;
} eg_touch;

typedef struct eg_built {
  eg_stage *stage;
  eg_touch *touches;
  int touch_count;
  bool multiplies;  // it is one of the siblings
} eg_built;

// Builds one stage, or all the siblings. With a product, this has the back end choose tiles, and lays out the partial
// results.
eg_built *eg_build_stages(eg_job *job, const eg_bundle *bundles, int count);

#endif
