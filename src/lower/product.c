// Arranges the tasks that need accum into stages: their parts, their blocks, and which modes are batches and rows.
#include <string.h>

#include "lower/bundle.h"
#include "lower/sizes.h"

// With fewer rows or columns in each batch, most of every tile is wasted.
enum { SHORTEST_USEFUL_SIDE = 64 };

// ---- Parts ----

static bool comes_before(const eg_syms *syms, int subproduct, eg_sym start, const eg_parts *parts, int part) {
  if (subproduct != parts->subproduct[part]) return subproduct < parts->subproduct[part];
  return eg_sym_example(syms, start) < eg_sym_example(syms, parts->start[part]);
}

static bool add_part(const eg_syms *syms, eg_parts *parts, int subproduct, eg_sym start, int most) {
  for (int i = 0; i < parts->count; i++) {
    if (parts->start[i] == start && parts->subproduct[i] == subproduct) return true;
  }
  if (parts->count == most || parts->count == EG_MOST_PARTS) return false;
  int at = parts->count++;
  for (; at > 0 && comes_before(syms, subproduct, start, parts, at - 1); at--) {
    parts->start[at] = parts->start[at - 1];
    parts->subproduct[at] = parts->subproduct[at - 1];
  }
  parts->start[at] = start;
  parts->subproduct[at] = subproduct;
  return true;
}

// The condition that two tensors differ only in their addresses.
static eg_sym are_laid_out_alike(const eg_job *job, const eg_layout *x, const eg_layout *y) {
  eg_syms *syms = job->syms;
  eg_sym alike = x->type == y->type ? eg_sym_equal(syms, x->group_stride, y->group_stride) : EG_SYM_ZERO;
  for (int axis = 0; axis < job->graph->accum_shape.rank; axis++)
    alike = eg_sym_and(syms, alike, eg_sym_equal(syms, x->stride[axis], y->stride[axis]));
  return alike;
}

static bool can_share_tiles(const eg_job *job, const eg_subproduct *x, const eg_subproduct *y) {
  eg_syms *syms = job->syms;
  const eg_scales *p = &x->scales[1], *q = &y->scales[1];
  if (x == y) return true;
  if (p->block_lines != q->block_lines || p->block_k != q->block_k) return false;
  const eg_sym tables = eg_sym_and(syms, are_laid_out_alike(job, &p->scale.layout, &q->scale.layout),
                                   are_laid_out_alike(job, &p->zero.layout, &q->zero.layout));
  return eg_sym_assume(syms, eg_sym_and(syms, are_laid_out_alike(job, &x->b, &y->b), tables),
                       "%s and %s have the same strides, as have their scales", x->names[1], y->names[1]);
}

static bool find_parts(const eg_job *job, const eg_bundle *bundle, int axis, int most, eg_parts *parts) {
  eg_syms *syms = job->syms;
  const bool is_b = axis == job->graph->accum_shape.rank - 1;
  *parts = (eg_parts){0};
  for (int i = 0; i < bundle->count; i++) {
    const eg_task *task = bundle->members[i].task;
    for (const eg_term *term = task->terms; term < task->terms + task->term_count; term++) {
      if (term->instruction.kind != EG_I_ACCUM) continue;
      if (!add_part(syms, parts, is_b ? term->node->subproduct : 0, task->forms[term->form + axis].offset, most))
        return false;
    }
  }
  const eg_subproduct *first = &job->subproducts[parts->subproduct[0]];
  for (int i = 1; i < parts->count; i++) {
    if (!can_share_tiles(job, first, &job->subproducts[parts->subproduct[i]])) return false;
  }
  if (eg_parts_have_bases(parts) && first->scales[1].scale.layout.type == EG_NO_TYPE) return true;
  if (parts->count > 1) parts->spacing = eg_sym_sub(syms, parts->start[1], parts->start[0]);
  for (int i = 2; i < parts->count; i++) {
    const eg_sym gap = eg_sym_sub(syms, parts->start[i], parts->start[i - 1]);
    if (!eg_holds(syms, eg_sym_equal(syms, gap, parts->spacing), "slices of accum are evenly spaced")) return false;
  }
  return true;
}

// ---- Blocks ----

// The modes that move along an axis of accum.
static unsigned modes_along(const eg_task *task, int axis) { return eg_forms_modes(&eg_accum_index(task)[axis], 1); }

// The longest run of reduced modes at the inner end of a side.
static unsigned reduced_run(const eg_task *task, unsigned side) {
  const unsigned kept = side & ~task->reduced;
  return kept ? side & ~eg_mode_range(0, 32 - __builtin_clz(kept)) : side;
}

// Partial results cover tiles, so a side must hold only reduced modes: kept ones further out become batches.
static bool span_side(const eg_job *job, const eg_task *task, unsigned *side) {
  const unsigned run = reduced_run(task, *side);
  const int64_t length = eg_sym_example(job->syms, eg_modes_points(job->syms, &task->modes, run));
  if (!run || (run != *side && length < SHORTEST_USEFUL_SIDE)) return false;
  *side = run;
  return true;
}

static bool is_narrow_enough(eg_backend *backend, int64_t length, int parts, bool is_whole_row) {
  if (length <= backend->widest_tile / parts) return true;
  if (!is_whole_row || length > backend->widest_row / parts) return false;
  backend->met_wide_row = true;
  return backend->spreads;
}

// A reduction that finishes in the stage must be the innermost columns, fit one tile or be a row that can be spread,
// and have the length of the others.
static bool fit_block(const eg_job *job, eg_bundle *bundle, const eg_task *task, unsigned cols) {
  int64_t length = 0;
  if (reduced_run(task, cols) != task->reduced) return false;
  if (!eg_known(job->syms, eg_modes_points(job->syms, &task->modes, task->reduced), &length)) return false;
  if (!is_narrow_enough(job->backend, length, bundle->b_parts.count, task->reduced == cols)) return false;
  if (task->reduced != cols && length % EG_BLOCK_MULTIPLE != 0) return false;
  const int wanted = task->reduced == cols ? EG_WHOLE : (int)length;
  if (bundle->length != EG_PER_TILE && bundle->length != wanted) return false;
  bundle->length = wanted;
  return true;
}

// Whether ending the columns early leaves out just the padding.
static bool ends_at_width(eg_syms *syms, const eg_task *task, unsigned cols, int64_t width) {
  const eg_form counter = eg_modes_counter(syms, &task->modes, cols);
  return task->width == width && memcmp(&counter, &task->forms[EG_FORM_COLUMN], sizeof counter) == 0 &&
         eg_sym_example(syms, eg_modes_points(syms, &task->modes, cols)) > width;
}

// Finds the parts and the blocks, and which modes are rows and columns. Returns false if a stage cannot have them.
static bool analyse(const eg_job *job, eg_bundle *bundle, unsigned *rows, unsigned *cols) {
  const int rank = job->graph->accum_shape.rank;
  // Only rows and columns can have parts, so all leaves must start at one batch.
  eg_parts batch;
  for (int axis = 0; axis < rank - 2; axis++) {
    if (!find_parts(job, bundle, axis, 1, &batch)) return false;
  }
  if (!find_parts(job, bundle, rank - 2, job->backend->most_a_parts, &bundle->a_parts)) return false;
  if (!find_parts(job, bundle, rank - 1, job->backend->most_b_parts, &bundle->b_parts)) return false;
  *rows = modes_along(bundle->members[0].task, rank - 2);
  *cols = modes_along(bundle->members[0].task, rank - 1);
  for (eg_member *member = bundle->members; member < bundle->members + bundle->count; member++) {
    member->span = member->task->reduced ? EG_ACROSS_COLS : EG_POINT;
    if (!member->task->buffer->partials || span_side(job, member->task, cols)) continue;
    if (!span_side(job, member->task, rows)) return false;
    member->span = EG_ACROSS_ROWS;
  }
  bundle->length = EG_PER_TILE;
  for (int i = 0; i < bundle->count; i++) {
    const eg_task *task = bundle->members[i].task;
    if (task->reduced && !task->buffer->partials && !fit_block(job, bundle, task, *cols)) return false;
    const int64_t width = bundle->members[0].task->width;
    if ((width || task->width) && !ends_at_width(job->syms, task, *cols, width)) return false;
  }
  return eg_suits_offsets(job, bundle, *rows, *cols);
}

static bool is_feasible(const eg_job *job, eg_bundle *bundle) {
  unsigned rows = 0, cols = 0;
  return analyse(job, bundle, &rows, &cols);
}

bool eg_fits_product_stage(const eg_job *job, const eg_task *task) {
  eg_bundle bundle;
  return eg_bundle_start(job, task, &bundle) && is_feasible(job, &bundle);
}

// ---- Operands ----

static eg_form operand_form(const eg_job *job, const eg_bundle *bundle, const eg_subproduct *product, bool is_b,
                            int part) {
  const int rank = job->graph->accum_shape.rank;
  const eg_layout *layout = is_b ? &product->b : &product->a;
  const eg_form *index = eg_accum_index(bundle->members[0].task);
  eg_form outer = index[rank - 2 + is_b];
  outer.offset = (is_b ? &bundle->b_parts : &bundle->a_parts)->start[part];
  eg_form form = eg_form_dot(job->syms, index, layout->stride, rank - 2);
  eg_form_add(job->syms, &form, &outer, layout->stride[rank - 2 + is_b]);
  return form;
}

static eg_sym address_in(eg_syms *syms, const eg_layout *layout, eg_sym offset) {
  const int bits = eg_type_bits(layout->type);
  const eg_sym bytes =
      bits == 4 ? eg_sym_div(syms, offset, eg_sym_constant(syms, 2)) : eg_sym_times(syms, offset, bits / 8);
  return eg_sym_add(syms, eg_layout_address(syms, layout), bytes);
}

static eg_bases bases_of_b(const eg_job *job, const eg_bundle *bundle) {
  eg_bases bases = {bundle->b_parts.count};
  for (int part = 0; part < bases.count; part++) {
    const eg_subproduct *product = &job->subproducts[bundle->b_parts.subproduct[part]];
    bases.address[part] = address_in(job->syms, &product->b, operand_form(job, bundle, product, true, part).offset);
  }
  return bases;
}

// A mode with one value has an arbitrary stride, as the last positions of a batch of sequences do. The formula that
// results is the stride of two neighbours merged into one, wherever `merges` holds.
static eg_sym merged_stride(eg_syms *syms, const eg_map *map, eg_sym *merges) {
  const eg_sym inner_unused = eg_sym_is(syms, map->size[1], 1), outer_unused = eg_sym_is(syms, map->size[0], 1);
  const eg_sym continues = eg_sym_equal(syms, map->stride[0], eg_sym_mul(syms, map->size[1], map->stride[1]));
  *merges = eg_sym_or(syms, continues, eg_sym_or(syms, inner_unused, outer_unused));
  return eg_sym_select(syms, inner_unused, map->stride[0], map->stride[1]);
}

// Whether the stage's rows, or its columns, are just those of accum.
static bool keeps_order(const eg_job *job, const eg_member *member, bool is_b) {
  const eg_form *place = &eg_accum_index(member->task)[job->graph->accum_shape.rank - 2 + is_b];
  const eg_form counter = eg_modes_counter(job->syms, &member->task->modes, eg_side_modes(member, is_b));
  return memcmp(&counter, place, sizeof counter) == 0;
}

static void give_index(const eg_job *job, const eg_bundle *bundle, bool is_b, eg_operand *operand) {
  operand->indexing = job->indexing[is_b];
  operand->indexed_along_k = job->subproducts->gathers[is_b].axis != is_b;
  const bool is_whole = operand->indexed_along_k || keeps_order(job, &bundle->members[0], is_b);
  if (!is_whole || operand->parts > 1 || operand->batch.rank > 0) {
    eg_raise(job->scope, EG_UNSUPPORTED, "the epilogue's views of %s need a copy of it", job->subproducts->names[is_b]);
  }
}

static eg_operand make_operand(const eg_job *job, const eg_bundle *bundle, const eg_subproduct *product, bool is_b) {
  eg_syms *syms = job->syms;
  const int rank = job->graph->accum_shape.rank;
  const eg_member *member = &bundle->members[0];
  const eg_modes *modes = &member->task->modes;
  const eg_layout *layout = is_b ? &product->b : &product->a;
  const eg_parts *parts = is_b ? &bundle->b_parts : &bundle->a_parts;
  const char *name = product->names[is_b];
  const eg_form form = operand_form(job, bundle, product, is_b, 0);
  const unsigned side = eg_side_modes(member, is_b);
  eg_operand operand = {
      .type = layout->type,
      .address = address_in(syms, layout, form.offset),
      .batch = eg_form_map(syms, modes, &form, eg_mode_range(0, member->first_row), name),
      .outer = eg_form_map(syms, modes, &form, side, name),
      .k_stride = layout->stride[rank - 1 - is_b],
      .parts = parts->count,
      .part_stride = eg_sym_mul(syms, parts->spacing, layout->stride[rank - 2 + is_b]),
      .scaling = eg_bundle_scaling(job, bundle, is_b),
  };
  if (eg_parts_have_bases(parts)) {
    operand.bases = bases_of_b(job, bundle);
    operand.part_stride = EG_SYM_ZERO;
  }
  eg_index_by_group(job, layout->group_stride, &operand.batch);
  if (operand.outer.rank == 2) {
    eg_sym merges = EG_SYM_ZERO;
    const eg_sym stride = merged_stride(syms, &operand.outer, &merges);
    if (eg_sym_assume(syms, merges, "neighbouring axes of %s have no gap", name)) {
      operand.outer = (eg_map){.rank = 1, .size = {eg_modes_points(syms, modes, side)}, .stride = {stride}};
    }
  }
  if (is_b) eg_trim_columns(syms, member, &operand.outer);
  if (job->indexing[is_b]) give_index(job, bundle, is_b, &operand);
  return operand;
}

static eg_product make_segment(const eg_job *job, const eg_bundle *bundle, const eg_subproduct *operands) {
  eg_product segment = {.k = operands->k, .integer = operands->integer};
  segment.a = make_operand(job, bundle, operands, false);
  segment.b = make_operand(job, bundle, operands, true);
  segment.offsets = eg_job_offsets(job);
  return segment;
}

eg_product *eg_bundle_product(const eg_job *job, const eg_bundle *bundle) {
  const int count = eg_leaf_segments(job->graph);
  eg_product *segments = EG_NEW(job->scope, eg_product, count);
  for (int i = 0; i < count; i++) segments[i] = make_segment(job, bundle, eg_bundle_subproduct(job, bundle) + i);
  if (count == 1) return segments;
  eg_product *sum = EG_COPY(job->scope, segments, 1);
  sum->k = eg_whole_k(job->graph);
  sum->segments = segments;
  sum->segment_count = count;
  return sum;
}

// ---- Folding batches into rows ----

static bool accesses_merge(const eg_job *job, const eg_task *task, int outer) {
  bool merge = eg_form_can_merge(job->syms, &task->modes, &task->forms[EG_FORM_ADDRESS], outer, outer + 1);
  for (const eg_term *term = task->terms; term < task->terms + task->term_count; term++) {
    if (term->instruction.kind != EG_I_LOAD) continue;
    merge &= eg_form_can_merge(job->syms, &task->modes, &task->forms[term->form], outer, outer + 1);
  }
  return merge;
}

// Whether the innermost batch mode may become the outermost row mode. Short batches are worth folding even if the
// epilogue must then divide to find its elements.
static bool can_fold(const eg_job *job, const eg_bundle *bundle, int mode, int first_col) {
  eg_syms *syms = job->syms;
  const eg_modes *modes = &bundle->members[0].task->modes;
  const eg_sym rows = eg_modes_points(syms, modes, eg_mode_range(mode + 1, first_col));
  bool a_merges = true;
  for (int i = 0; i < eg_leaf_segments(job->graph); i++) {
    const eg_subproduct *product = eg_bundle_subproduct(job, bundle) + i;
    const eg_form a = operand_form(job, bundle, product, false, 0);
    if (operand_form(job, bundle, product, true, 0).step[mode] != EG_SYM_ZERO) return false;
    a_merges &= rows == EG_SYM_ONE || eg_form_can_merge(syms, modes, &a, mode, mode + 1);
  }
  if (eg_moves_scales_of_b(job, bundle, mode)) return false;
  if (job->graph->groups.grouping == EG_GROUPS_SPLIT_K) return false;
  bool merge = true;
  for (const eg_member *member = bundle->members; member < bundle->members + bundle->count; member++) {
    if (member->span == EG_ACROSS_ROWS && !(member->task->reduced >> mode & 1)) return false;
    merge &= rows == EG_SYM_ONE || accesses_merge(job, member->task, mode);
  }
  if (rows == EG_SYM_ONE) return true;
  a_merges |= eg_sym_could_assume(syms, eg_sym_is(syms, rows, 1));
  return a_merges && (merge || eg_sym_example(syms, rows) < SHORTEST_USEFUL_SIDE);
}

// Sorts the modes into batches, rows and columns, and makes rows of as many batches as it can: tiles are then fuller.
static void arrange(const eg_job *job, eg_bundle *bundle) {
  unsigned rows = 0, cols = 0;
  analyse(job, bundle, &rows, &cols);
  const int count = bundle->members[0].task->modes.count, first_col = count - __builtin_popcount(cols);
  double keys[EG_MAX_MODES] = {0};
  for (int d = 0; d < count; d++) keys[d] = (rows >> d & 1) + 2 * (cols >> d & 1);
  for (int i = 0; i < bundle->count; i++) eg_task_sort(bundle->members[i].task, keys);
  int first_row = first_col - __builtin_popcount(rows);
  while (first_row > 0 && can_fold(job, bundle, first_row - 1, first_col)) first_row--;
  for (int i = 0; i < bundle->count; i++) {
    bundle->members[i].first_row = first_row;
    bundle->members[i].first_col = first_col;
  }
}

// ---- Bundling ----

// Bit i is subproduct i.
static unsigned subproducts_of_task(const eg_task *task) {
  unsigned set = 0;
  for (const eg_term *term = task->terms; term < task->terms + task->term_count; term++) {
    if (term->instruction.kind == EG_I_ACCUM) set |= 1U << term->node->subproduct;
  }
  return set;
}

static unsigned subproducts_of(const eg_bundle *bundle) {
  unsigned set = 0;
  for (int i = 0; i < bundle->count; i++) set |= subproducts_of_task(bundle->members[i].task);
  return set;
}

// Tasks that share no sums stay apart, since each part makes a tile's other parts narrower.
static bool place_task(const eg_job *job, const eg_task *task, eg_bundles *bundles) {
  eg_bundle alone, joined;
  if (!eg_bundle_start(job, task, &alone)) return false;
  for (int i = 0; i < bundles->count; i++) {
    if (!(subproducts_of(&bundles->items[i]) & subproducts_of_task(task))) continue;
    const eg_guard_mark mark = eg_mark_guards(job->syms);
    if (eg_bundle_join(job, &bundles->items[i], &alone, &joined) && is_feasible(job, &joined)) {
      bundles->items[i] = joined;
      return true;
    }
    eg_rewind_guards(job->syms, mark);
  }
  if (!is_feasible(job, &alone)) return false;
  *EG_PUSH(job->scope, bundles->items, bundles->count) = alone;
  return true;
}

bool eg_bundle_product_tasks(const eg_job *job, eg_bundles *bundles) {
  enum { MOST_FURTHER_STAGES = 7 };  // than one for each subproduct
  const int subproducts = eg_leaf_count(job->graph);
  *bundles = (eg_bundles){0};
  // Those that read the most come first, so that the others find their sums in a stage.
  for (int read = subproducts; read > 0; read--) {
    for (int i = 0; i < job->task_count; i++) {
      const eg_task *task = job->tasks[i];
      if (!task->multiplies || __builtin_popcount(subproducts_of_task(task)) != read) continue;
      if (!place_task(job, task, bundles) || bundles->count > subproducts + MOST_FURTHER_STAGES) return false;
    }
  }
  // Stages that overlap would compute some of the product twice, and then a cut is preferred.
  double allowed = 1;
  const eg_shape *shape = &job->graph->accum_shape;
  for (int axis = 0; axis < shape->rank; axis++) allowed *= eg_weight(job->syms, shape->size[axis]);
  for (eg_bundle *bundle = bundles->items; bundle && bundle < bundles->items + bundles->count; bundle++) {
    arrange(job, bundle);
    const eg_member *member = &bundle->members[0];
    const eg_sym rows = eg_modes_points(job->syms, &member->task->modes, eg_mode_range(0, member->first_col));
    allowed -= (double)eg_sym_example(job->syms, rows) * bundle->a_parts.count *
               (double)eg_sym_example(job->syms, eg_member_cols(job->syms, member)) * bundle->b_parts.count;
  }
  return allowed >= 0;
}
