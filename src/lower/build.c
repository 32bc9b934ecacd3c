// Turns a bundle of tasks into a stage: forms become maps, and equal terms become one instruction.
#include <string.h>

#include "lower/bundle.h"
#include "lower/put.h"

typedef struct builder {
  eg_job *job;
  const eg_bundle *bundle;
  eg_built built;
} builder;

static unsigned batch_modes(const eg_member *m) { return eg_mode_range(0, m->first_row); }
static unsigned row_modes(const eg_member *m) { return eg_mode_range(m->first_row, m->first_col); }
static unsigned col_modes(const eg_member *m) { return eg_mode_range(m->first_col, m->task->modes.count); }

// The maps of a form, leaving out some modes. With a name they may rely on guards.
static eg_access maps_of(eg_syms *syms, const eg_member *m, const eg_form *form, unsigned left_out, const char *name) {
  const eg_modes *modes = &m->task->modes;
  return (eg_access){
      .name = name,
      .type = EG_I32,
      .base = form->offset,
      .batch = eg_form_map(syms, modes, form, batch_modes(m) & ~left_out, name),
      .row = eg_form_map(syms, modes, form, row_modes(m) & ~left_out, name),
      .col = eg_form_map(syms, modes, form, col_modes(m) & ~left_out, name),
  };
}

static eg_access access_of(builder *b, const eg_member *m, eg_buffer *buffer, const eg_form *form, unsigned left_out) {
  eg_access access = maps_of(b->job->syms, m, form, left_out, buffer->temporary ? NULL : buffer->name);
  if (!(col_modes(m) & left_out)) eg_trim_columns(b->job->syms, m, &access.col);
  eg_index_by_group(b->job, buffer->group_stride, &access.batch);
  access.name = buffer->name;
  access.type = buffer->type;
  access.base = eg_buffer_address(b->job, buffer, form->offset);
  return access;
}

static void note_touch(builder *b, const eg_member *m, eg_touch touch, const eg_form *place) {
  if (touch.buffer->temporary) return;
  touch.position = maps_of(b->job->syms, m, &place[EG_FORM_POSITION], 0, NULL);
  *EG_PUSH(b->job->scope, b->built.touches, b->built.touch_count) = touch;
}

static eg_block block_of(const builder *b, const eg_member *m) {
  return (eg_block){m->span, m->span == EG_ACROSS_ROWS ? EG_PER_TILE : b->bundle->length};
}

// ---- Instructions ----

static bool same_instruction(const eg_syms *syms, const eg_instruction *x, const eg_instruction *y) {
  return x->kind == y->kind && x->op == y->op && memcmp(x->args, y->args, sizeof x->args) == 0 &&
         eg_instruction_type(x) == eg_instruction_type(y) && x->type == y->type && x->a_part == y->a_part &&
         x->b_part == y->b_part && x->bits == y->bits && x->block.span == y->block.span &&
         (!x->access || eg_access_equal(syms, x->access, y->access));
}

static int add_instruction(builder *b, const eg_instruction *instruction) {
  eg_stage *stage = b->built.stage;
  // An equal instruction can only come after its operands.
  for (int i = instruction->arg_count ? instruction->args[instruction->arg_count - 1] : 0; i < stage->instruction_count;
       i++) {
    if (!same_instruction(b->job->syms, &stage->instructions[i], instruction)) continue;
    if (!stage->instructions[i].name) stage->instructions[i].name = instruction->name;
    return i;
  }
  *EG_PUSH(b->job->scope, stage->instructions, stage->instruction_count) = *instruction;
  return stage->instruction_count - 1;
}

static int part_number(const eg_parts *parts, int subproduct, eg_sym start) {
  int part = 0;
  while (parts->start[part] != start || parts->subproduct[part] != subproduct) part++;
  return part;
}

// A load numbers its entries by where they lie in the index, which must then be within the reach of an i32.
static void require_near_entries(eg_syms *syms, const eg_buffer *index) {
  const eg_shape *shape = &index->node->shape;
  eg_sym span = EG_SYM_ZERO;
  for (int axis = 0; axis < shape->rank; axis++) {
    const eg_sym stride = index->stride[axis], steps = eg_sym_sub(syms, shape->size[axis], EG_SYM_ONE);
    span = eg_sym_add(syms, span, eg_sym_mul(syms, steps, eg_sym_max(syms, stride, eg_sym_times(syms, stride, -1))));
  }
  const eg_sym is_near = eg_sym_less(syms, span, eg_sym_constant(syms, INT32_MAX));
  if (eg_sym_require(syms, is_near, "%s spans fewer than 2^31 elements", index->name)) return;
  eg_raise(syms->scope, EG_UNSUPPORTED, "%s is take's index, and spans 2^31 elements or more; pass a packed copy",
           index->name);
}

static const eg_indexing *indexing_of_load(builder *b, const eg_member *m, const eg_taking *taking) {
  eg_syms *syms = b->job->syms;
  const eg_term *entry = &m->task->terms[taking->index];
  const eg_form *place = &m->task->forms[entry->form];
  const eg_node *take = taking->node;
  require_near_entries(syms, entry->buffer);
  eg_indexing *indexing = EG_NEW(b->job->scope, eg_indexing, 1);
  *indexing = (eg_indexing){.type = entry->buffer->type,
                            .address = eg_buffer_address(b->job, entry->buffer, EG_SYM_ZERO),
                            .count = eg_shape_elements(syms, &entry->buffer->node->shape),
                            .entry_stride = EG_SYM_ONE,
                            .entry = maps_of(syms, m, &place[EG_FORM_ADDRESS], 0, NULL),
                            .limit = take->args[EG_TAKE_FROM]->shape.size[take->axis],
                            .stride = taking->stride};
  if (eg_node_has_links(take))
    indexing->links = eg_buffer_address(b->job, m->task->terms[taking->links].buffer, EG_SYM_ZERO);
  note_touch(b, m, (eg_touch){entry->buffer, .strays = true}, place);
  return indexing;
}

static eg_instruction translate(builder *b, const eg_member *m, const eg_term *term, const int *values) {
  eg_instruction in = term->instruction;
  const eg_form *forms = &m->task->forms[term->form];
  const int rank = b->job->graph->accum_shape.rank;
  for (int i = 0; i < in.arg_count; i++) in.args[i] = values[in.args[i]];
  if (in.kind == EG_I_REDUCE) in.block = block_of(b, m);
  if (in.kind == EG_I_ACCUM) {
    in.a_part = part_number(&b->bundle->a_parts, 0, forms[rank - 2].offset);
    in.b_part = part_number(&b->bundle->b_parts, term->node->subproduct, forms[rank - 1].offset);
  }
  if (in.kind == EG_I_LOAD || in.kind == EG_I_INDEX) {
    eg_access *access = EG_NEW(b->job->scope, eg_access, 1);
    *access = term->buffer ? access_of(b, m, term->buffer, forms, 0) : maps_of(b->job->syms, m, forms, 0, NULL);
    if (!term->buffer) access->name = "index";
    access->addends = term->addends;
    if (term->taking.node) access->indexing = indexing_of_load(b, m, &term->taking);
    const bool strays = term->addends.expected || access->indexing;
    if (term->buffer) note_touch(b, m, (eg_touch){term->buffer, .strays = strays}, forms);
    in.access = access;
  }
  return in;
}

static void drop_unused_instructions(eg_scope *scope, eg_stage *stage) {
  bool *used = EG_NEW(scope, bool, stage->instruction_count);
  int *moved = EG_NEW(scope, int, stage->instruction_count);
  for (int i = 0; i < stage->store_count; i++) used[stage->stores[i].value] = true;
  for (int i = stage->instruction_count - 1; i >= 0; i--) {
    for (int j = 0; used[i] && j < stage->instructions[i].arg_count; j++) used[stage->instructions[i].args[j]] = true;
  }
  int count = 0;
  for (int i = 0; i < stage->instruction_count; i++) {
    if (!used[i]) continue;
    eg_instruction in = stage->instructions[i];
    for (int j = 0; j < in.arg_count; j++) in.args[j] = moved[in.args[j]];
    moved[i] = count;
    stage->instructions[count++] = in;
  }
  stage->instruction_count = count;
  for (int i = 0; i < stage->store_count; i++) stage->stores[i].value = moved[stage->stores[i].value];
}

// ---- Stores ----

// The store does the rounding of a cast to its own type. Of the wide types, it only widens i32 to i64 and f32 to f64.
static bool store_casts(const eg_stage *stage, const eg_instruction *in, eg_type type) {
  if (in->kind != EG_I_CAST || in->type != type) return false;
  const eg_type from = eg_instruction_type(&stage->instructions[in->args[0]]);
  if (in->wide) return (from == EG_I32 && type == EG_I64) || (from == EG_F32 && type == EG_F64);
  return from == EG_I32 || from == EG_F32;
}

static void add_store(builder *b, int value, eg_block block, const eg_access *access) {
  eg_stage *stage = b->built.stage;
  const eg_instruction *in = &stage->instructions[value];
  if (store_casts(stage, in, access->type)) value = in->args[0];
  *EG_PUSH(b->job->scope, stage->stores, stage->store_count) =
      (eg_store){.value = value, .block = block, .access = *access};
}

static int partial_buffers(const eg_task *task, eg_buffer **buffers) {
  if (!task->buffer->partials) return 0;
  buffers[0] = task->buffer;
  buffers[1] = &task->buffer->partials->extreme;
  return eg_reduction_has_extreme(task->root) ? 2 : 1;
}

static const eg_indexing *indexing_of_store(builder *b, const eg_member *m) {
  const eg_task *task = m->task;
  const eg_node *put = task->root, *index = put->args[EG_PUT_INDEX];
  const eg_term *entry = &task->terms[task->index];
  eg_indexing *indexing = EG_NEW(b->job->scope, eg_indexing, 1);
  *indexing =
      (eg_indexing){.type = entry->buffer->type,
                    .address = eg_buffer_address(b->job, entry->buffer, EG_SYM_ZERO),
                    .count = index->shape.size[0],
                    .entry_stride = entry->buffer->stride[0],
                    .entry = maps_of(b->job->syms, m, &task->forms[EG_FORM_ROOT + put->axis], task->spare, NULL),
                    .limit = put->shape.size[put->axis],
                    .stride = task->buffer->stride[put->axis],
                    .last_wins = index->kind == EG_N_INPUT};
  note_touch(b, m, (eg_touch){entry->buffer, .strays = true}, &task->forms[entry->form]);
  return indexing;
}

static void add_member(builder *b, const eg_member *m) {
  const eg_task *task = m->task;
  if (!task->term_count) eg_raise(b->job->scope, EG_INTERNAL, "%s was not lowered", task->buffer->name);
  int *values = EG_NEW(b->job->scope, int, task->term_count);
  for (int i = 0; i < task->term_count; i++) {
    const eg_instruction instruction = translate(b, m, &task->terms[i], values);
    values[i] = add_instruction(b, &instruction);
  }
  eg_buffer *partials[2];
  const int partial_count = partial_buffers(task, partials);
  for (int i = 0; i < partial_count; i++) {
    add_store(b, values[i ? task->extreme : task->value], block_of(b, m),
              &(eg_access){partials[i]->name, partials[i]->type});
  }
  if (partial_count) return;
  eg_access access = access_of(b, m, task->buffer, &task->forms[EG_FORM_ADDRESS], task->spare);
  if (eg_task_puts(task)) access.indexing = indexing_of_store(b, m);
  add_store(b, values[task->value], task->spare ? block_of(b, m) : (eg_block){EG_POINT}, &access);
  note_touch(b, m, (eg_touch){task->buffer, .store = true, .strays = eg_task_puts(task)}, task->forms);
}

// A result's partials are numbered by the task's copy, then by the reduced modes that blocks do not span, then by
// the block.
static void place_partials(builder *b, const eg_member *m, eg_store *stores) {
  eg_syms *syms = b->job->syms;
  const eg_task *task = m->task;
  eg_buffer *buffers[2];
  const int count = partial_buffers(task, buffers);
  const eg_stage *stage = b->built.stage;
  const bool across_rows = m->span == EG_ACROSS_ROWS;
  const unsigned spanned = across_rows ? row_modes(m) : col_modes(m), outer = task->reduced & ~spanned;
  int length = block_of(b, m).length;
  if (length == EG_PER_TILE) length = across_rows ? stage->tile_rows : stage->tile_cols;
  const eg_sym side = across_rows ? stage->rows : stage->cols;
  const eg_sym blocks = length == EG_WHOLE ? EG_SYM_ONE : eg_sym_blocks(syms, side, length);
  const eg_sym share = eg_sym_mul(syms, eg_modes_points(syms, &task->modes, outer), blocks);
  eg_partials *partials = task->buffer->partials;
  if (!partials->laid_out) eg_partials_lay_out(syms, partials, eg_sym_times(syms, share, task->copies), across_rows);

  const eg_form counter = eg_modes_counter(syms, &task->modes, outer);
  eg_form address = {eg_sym_mul(syms, eg_sym_times(syms, share, task->copy), partials->partial_stride)};
  eg_form_add(syms, &address, &counter, eg_sym_mul(syms, blocks, partials->partial_stride));
  eg_form_add(syms, &address, &task->forms[EG_FORM_POSITION], partials->result_stride);
  for (int i = 0; i < count; i++) {
    eg_access *access = &stores[i].access;
    *access = access_of(b, m, buffers[i], &address, spanned);
    if (length == EG_WHOLE) continue;
    *(across_rows ? &access->row : &access->col) =
        (eg_map){.rank = 1, .size = {blocks}, .stride = {partials->partial_stride}};
  }
}

// Those of tiles are placed apart from the others, once the back end has chosen the tile.
static void place_all_partials(builder *b, bool per_tile) {
  eg_store *stores = b->built.stage->stores;
  for (const eg_member *m = b->bundle->members; m < b->bundle->members + b->bundle->count; m++) {
    eg_buffer *buffers[2];
    const int count = partial_buffers(m->task, buffers);
    if (count && (block_of(b, m).length == EG_PER_TILE) == per_tile) place_partials(b, m, stores);
    stores += count ? count : 1;
  }
}

static builder start_stage(eg_job *job, const eg_bundle *bundle) {
  eg_stage *stage = EG_NEW(job->scope, eg_stage, 1);
  builder b = {.job = job, .bundle = bundle, .built = {stage, .multiplies = bundle->multiplies}};
  const eg_member *first = &bundle->members[0];
  stage->batches = eg_modes_points(job->syms, &first->task->modes, batch_modes(first));
  if (first->task->prefills) {
    // A pass has one batch, and this one none where it would copy the input onto itself.
    const eg_buffer *output = first->task->buffer;
    stage->batches = eg_sym_not(job->syms, eg_puts_in_place(job->syms, output->node, output->argument));
  }
  stage->rows = eg_modes_points(job->syms, &first->task->modes, row_modes(first));
  stage->cols = eg_member_cols(job->syms, first);
  for (int i = 0; i < bundle->count; i++) add_member(&b, &bundle->members[i]);
  drop_unused_instructions(job->scope, stage);
  place_all_partials(&b, false);
  if (bundle->multiplies || eg_task_looks_up(first->task)) {
    stage->product = bundle->multiplies ? eg_bundle_product(job, bundle) : eg_lookup_product(job, stage);
    if (!job->backend->main_stage) job->backend->main_stage = stage;
  }
  return b;
}

eg_built *eg_build_stages(eg_job *job, const eg_bundle *bundles, int count) {
  builder *builders = EG_NEW(job->scope, builder, count);
  eg_stage_list siblings = {0};
  for (int i = 0; i < count; i++) {
    builders[i] = start_stage(job, &bundles[i]);
    eg_stage *stage = builders[i].built.stage;
    if (stage->product) *EG_PUSH(job->scope, siblings.stages, siblings.count) = stage;
  }
  if (siblings.count > 0) job->backend->choose_tiles(job->backend, siblings);
  eg_built *built = EG_NEW(job->scope, eg_built, count);
  for (int i = 0; i < count; i++) {
    if (builders[i].built.stage->product) place_all_partials(&builders[i], true);
    built[i] = builders[i].built;
  }
  return built;
}
