#include "lower/lower.h"

#include "lower/fold.h"
#include "lower/put.h"
#include "lower/strategy.h"

typedef struct built_list {
  eg_built *items;
  int count;
} built_list;

static const char *reason_for(const eg_bundle *bundle, const eg_bundle *before) {
  const eg_buffer *source = eg_latest_source(bundle->members[0].task);
  if (source) return source->reason;
  if (bundle->members[0].task->prefills) return "it copies what put leaves as it is";
  if (before->members[0].task->prefills) return "it follows the copy of what put leaves as it is";
  if (eg_task_looks_up(bundle->members[0].task)) return "it copies each row's values of per_group";
  return bundle->multiplies ? "it covers a part of the product that no earlier stage does"
                            : "it does not need the product, and has a domain of its own";
}

// The product's stages are built first, since their tiles decide the size of what later stages read.
static built_list build_stages(eg_job *job, const bool *copied) {
  eg_bundles bundles = eg_choose_strategy(job, copied);
  const eg_built *products = eg_build_stages(job, bundles.items, bundles.count);
  eg_complete_tasks(job);
  eg_bundle_other_tasks(job, &bundles);
  const built_list list = {EG_NEW(job->scope, eg_built, bundles.count), bundles.count};
  for (int i = 0; i < bundles.count; i++) {
    list.items[i] = bundles.items[i].multiplies ? *products++ : *eg_build_stages(job, &bundles.items[i], 1);
    if (i > 0) list.items[i].stage->reason = reason_for(&bundles.items[i], &bundles.items[i - 1]);
  }
  return list;
}

// ---- Outputs in the place of inputs ----

typedef enum sharing { SAFE, AFTER_COPYING, NEVER } sharing;

static bool is_stored_there(const eg_syms *syms, const eg_built *built, const eg_buffer *output,
                            const eg_access *position) {
  for (int i = 0; i < built->touch_count; i++) {
    const eg_touch *touch = &built->touches[i];
    if (!touch->store || touch->buffer != output) continue;
    if (!position || (!touch->strays && eg_access_equal(syms, &touch->position, position))) return true;
  }
  return false;
}

static bool strays_in(const eg_built *built, int input) {
  for (int i = 0; i < built->touch_count; i++) {
    if (built->touches[i].strays && built->touches[i].buffer->argument == input) return true;
  }
  return false;
}

// An input with one row counts as broadcast, and so as read elsewhere, even while the output has only one too.
static bool has_a_lone_row(const eg_syms *syms, const eg_buffer *output) {
  const eg_shape *shape = &output->node->shape;
  for (int axis = 0; axis < shape->rank && !syms->general; axis++) {
    if (shape->size[axis] != EG_SYM_ONE && eg_sym_example(syms, shape->size[axis]) == 1) return true;
  }
  return false;
}

// A stage that writes the output may read only the elements that the same point writes. Stages before may read
// anything. Stages after need a copy, and so do its siblings, which may run at the same time, and a load with addends,
// which stands for a stage before.
static sharing judge(const eg_syms *syms, built_list stages, int input, const eg_buffer *output) {
  sharing verdict = SAFE;
  bool written = false;
  for (int s = 0; s < stages.count; s++) {
    const eg_built *built = &stages.items[s];
    const bool writes = is_stored_there(syms, built, output, NULL);
    for (int later = s + 1; built->multiplies && later < stages.count && stages.items[later].multiplies; later++) {
      written |= is_stored_there(syms, &stages.items[later], output, NULL);
    }
    const bool needs_copy = writes ? strays_in(built, input) : written;
    for (int i = 0; i < built->touch_count; i++) {
      const eg_touch *touch = &built->touches[i];
      if (touch->buffer->argument != input) continue;
      if (touch->buffer->per_group) return NEVER;
      if (needs_copy) {
        verdict = AFTER_COPYING;
      } else if (writes && !is_stored_there(syms, built, output, &touch->position)) {
        if (!has_a_lone_row(syms, output)) return NEVER;
        verdict = AFTER_COPYING;
      }
    }
    written |= writes;
  }
  return verdict;
}

static eg_sym same_address(eg_syms *syms, int input, int output) {
  return eg_sym_equal(syms, eg_sym_leaf(syms, EG_F_ADDRESS, input, 0), eg_sym_leaf(syms, EG_F_ADDRESS, output, 0));
}

static bool are_alike(eg_syms *syms, const eg_buffer *input, const eg_buffer *output) {
  return eg_type_bits(input->type) == eg_type_bits(output->type) &&
         eg_sym_example(syms, eg_shape_elements(syms, &input->node->shape)) ==
             eg_sym_example(syms, eg_shape_elements(syms, &output->node->shape));
}

static void choose_any_tiles(eg_backend *backend, eg_stage_list siblings) {
  for (int i = 0; i < siblings.count; i++) {
    siblings.stages[i]->tile_rows = siblings.stages[i]->tile_cols = backend->widest_tile;
  }
}

// Stages made for a stand-in of the back end, to learn their order before the real one is asked for anything.
static built_list rehearse(eg_job *job, const bool *copied) {
  const eg_job real = *job;
  const eg_guard_mark mark = eg_mark_guards(job->syms);
  eg_backend backend = *job->backend;
  eg_workspace workspace = {job->syms};
  backend.choose_tiles = choose_any_tiles;
  job->backend = &backend;
  job->workspace = &workspace;
  const built_list stages = build_stages(job, copied);
  job->backend = real.backend;
  job->workspace = real.workspace;
  eg_rewind_guards(job->syms, mark);
  return stages;
}

// An input is copied only for a plan whose example overwrites it too early, or for a general plan that might.
static void choose_copies(eg_job *job, bool *copied) {
  eg_syms *syms = job->syms;
  built_list stages = {0};
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_buffer *input = job->decisions[id].input;
    for (int i = 0; input && i < job->graph->output_count; i++) {
      const eg_buffer *output = &job->outputs[i];
      if (!are_alike(syms, input, output)) continue;
      if (!syms->general && !eg_sym_example(syms, same_address(syms, input->argument, output->argument))) continue;
      if (!stages.items) stages = rehearse(job, copied);
      copied[input->argument] |= judge(syms, stages, input->argument, output) == AFTER_COPYING;
    }
  }
}

static bool may_share(eg_syms *syms, built_list stages, const eg_buffer *input, const eg_buffer *output) {
  const sharing verdict = judge(syms, stages, input->argument, output);
  if (verdict != AFTER_COPYING) return verdict == SAFE;
  return are_alike(syms, input, output) &&
         eg_sym_assume(syms, eg_sym_not(syms, same_address(syms, input->argument, output->argument)),
                       "%s is not written in the place of %s", output->name, input->name);
}

static void list_in_place(const eg_job *job, built_list stages, int argument_count, eg_lowered *lowered) {
  bool *listed = EG_NEW(job->scope, bool, argument_count);
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_buffer *input = job->decisions[id].input;
    if (!input || listed[input->argument]) continue;
    listed[input->argument] = true;
    for (int i = 0; i < job->graph->output_count; i++) {
      if (!may_share(job->syms, stages, input, &job->outputs[i])) continue;
      *EG_PUSH(job->scope, lowered->in_place, lowered->in_place_count) =
          (eg_in_place){input->argument, job->outputs[i].argument};
    }
  }
}

eg_lowered eg_lower(const eg_graph *graph, const eg_options *options, eg_backend *backend, eg_workspace *workspace) {
  graph = eg_mask_long_indices(eg_fold_summed_batches(graph, options), options);
  eg_job *job = eg_job_new(graph, options, backend, workspace);
  const int argument_count = graph->outputs[graph->output_count - 1].argument + 1;
  bool *copied = EG_NEW(job->scope, bool, argument_count);
  choose_copies(job, copied);
  const built_list stages = build_stages(job, copied);
  eg_lowered lowered = {job->gathering};
  if (job->gathering.count > 0 && stages.count > 0) stages.items[0].stage->reason = "it follows the gathering";
  for (int i = 0; i < stages.count; i++)
    *EG_PUSH(job->scope, lowered.stages.stages, lowered.stages.count) = stages.items[i].stage;
  list_in_place(job, stages, argument_count, &lowered);
  return lowered;
}
