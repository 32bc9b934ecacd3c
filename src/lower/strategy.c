// Tries ways of keeping the whole epilogue with the product, cheapest first. If none works, it cuts the graph: the
// product's stage stores one value, and later stages go on from there. A cut at accum always works.
#include "lower/strategy.h"

typedef struct way {
  bool unroll;       // small reductions become arithmetic on parts
  bool block_local;  // reductions that fit a tile finish there, even those that could leave partial results
  bool pad;          // short last blocks are padded
} way;

typedef struct cut {
  const eg_node *node;
  const char *reason;
} cut;

// Whether the task only stores the results of reductions that can be done in two stages.
static bool only_finishes(const eg_task *task) {
  for (int i = 0; i < task->term_count; i++) {
    if (task->terms[i].node->kind == EG_N_BLOCK_MAX) return false;
  }
  return task->spare != 0;
}

// Returns whether any reduction had to leave the product's stage. They leave a few at a time, since the first ones of a
// long chain already show that it needs a cut.
static bool move_reductions_out(eg_job *job, way how) {
  enum { MOST_AT_ONCE = 32 };
  int moved = 0;
  for (int i = 0; i < job->task_count; i++) {
    const eg_task *task = job->tasks[i];
    if (!task->multiplies || !task->reduced || task->buffer->partials) continue;
    if ((how.block_local || !only_finishes(task)) && eg_fits_product_stage(job, task)) continue;
    for (const eg_term *term = task->terms; term < task->terms + task->term_count; term++) {
      const eg_decision *decision = &job->decisions[term->node->id];
      if (term->instruction.kind != EG_I_REDUCE || moved == MOST_AT_ONCE) continue;
      if (term->multiplies && term->node->kind == EG_N_REDUCE) {
        if (eg_job_partials(job, term->node)) continue;
        eg_job_add_partials(job, term->node, "it finishes reductions that span several tiles of the product");
        moved++;
      } else if (!decision->stored) {
        eg_job_store(job, term->node, "it reads a reduction that does not fit a tile of the product");
        moved++;
      }
    }
  }
  return moved > 0;
}

// A value under the reduction may have been stored since; a stage without the product needs no partial results.
static bool drop_needless_partials(const eg_job *job) {
  bool dropped = false;
  for (int i = 0; i < job->task_count; i++) {
    const eg_task *task = job->tasks[i];
    if (!task->buffer->partials || task->multiplies) continue;
    job->decisions[task->root->id].partials = NULL;
    dropped = true;
  }
  return dropped;
}

// Whether the task needs both accum and something that is complete only after the product.
static bool is_late(const eg_job *job, const eg_task *task) {
  for (int i = 0; task->multiplies && i < task->term_count; i++) {
    const eg_buffer *buffer = task->terms[i].buffer;
    if (buffer && job->decisions[buffer->node->id].from_accum) return true;
  }
  return false;
}

static bool any_late(const eg_job *job) {
  for (int i = 0; i < job->task_count; i++) {
    if (is_late(job, job->tasks[i])) return true;
  }
  return false;
}

static bool try_way(eg_job *job, way how, cut at, const bool *copied, eg_bundles *bundles) {
  eg_job_reset(job);
  job->unroll_product = how.unroll;
  job->pad_blocks = how.pad;
  if (at.node) eg_job_store(job, at.node, at.reason);
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_node *node = job->graph->nodes[id];
    if (node->kind == EG_N_INPUT && copied[node->layout.argument]) {
      eg_job_store(job, node, "it reads a copy of an input that an output overwrites");
    }
  }
  do {
    eg_collect_tasks(job);
    if (any_late(job)) return false;
  } while (drop_needless_partials(job) || move_reductions_out(job, how));
  for (int i = 0; i < job->task_count; i++) {
    if (job->tasks[i]->width && !job->tasks[i]->multiplies) return false;
  }
  return eg_bundle_product_tasks(job, bundles);
}

// ---- Cutting ----

// Marks the values that wait for a stored part of the product, and returns whether that includes a reduction.
static bool mark_waiting(const eg_job *job, const eg_node *old_cut, bool *waits) {
  bool reduction = false;
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_node *node = job->graph->nodes[id];
    const eg_decision *decision = &job->decisions[id];
    const bool reduces = node->kind == EG_N_REDUCE || node->kind == EG_N_BLOCK_MAX;
    const bool leaves = decision->from_accum && (decision->stored || eg_job_partials(job, node));
    reduction |= leaves && reduces;
    waits[id] |= (leaves && reduces) || node == old_cut;
    for (int i = 0; i < node->arg_count; i++) {
      waits[id] |= waits[node->args[i]->id] || (decision->from_accum && job->decisions[node->args[i]->id].stored &&
                                                job->decisions[node->args[i]->id].from_accum);
    }
  }
  return reduction;
}

static bool any_partials_misfit(const eg_job *job) {
  for (int i = 0; i < job->task_count; i++) {
    const eg_task *task = job->tasks[i];
    if (task->multiplies && task->buffer->partials && !eg_fits_product_stage(job, task)) return true;
  }
  return false;
}

static const char *reason_to_cut(const eg_job *job, bool late, bool for_reduction) {
  const bool groups_of_rows = job->graph->groups.grouping == EG_GROUPS_SPLIT_M;
  if (!for_reduction) {
    return job->graph->groups.grouping == EG_NO_GROUPS
               ? "it reads the product at places that no one tile holds together"
               : "it reads a grouped product out of order, in part, or at places that no one tile holds together";
  }
  if (!late && any_partials_misfit(job) && groups_of_rows) {
    return "with groups of rows a tile reduces only over long runs of columns, so the product's stage stores all the "
           "values to be reduced";
  }
  if (!late && any_partials_misfit(job)) {
    return "a tile cannot reduce over batch axes alone or over short runs, so the product's stage stores all the "
           "values to be reduced";
  }
  return "it needs a reduction that does not fit a tile, so the product's stage stores a value";
}

// Among the values through which every path from the failed tasks to accum passes, finds the cheapest to store; of
// equals the latest, which leaves the least to do afterwards. It lies before the old cut.
static cut choose_cut(const eg_job *job, const eg_node *old_cut, bool at_accum) {
  const eg_graph *graph = job->graph;
  bool *needed = EG_NEW(job->scope, bool, graph->node_count), *waits = EG_NEW(job->scope, bool, graph->node_count);
  const bool late = any_late(job);
  for (int i = 0; i < job->task_count; i++) {
    const eg_task *task = job->tasks[i];
    if (late ? is_late(job, task) : task->multiplies) needed[task->buffer->node->id] = true;
  }
  if (old_cut) needed[old_cut->id] = true;
  int open = 0;
  for (int id = 0; id < graph->node_count; id++) open += waits[id] = needed[id];
  cut best = {NULL, reason_to_cut(job, late, mark_waiting(job, old_cut, waits))};
  for (int id = graph->node_count - 1; id >= 0; id--) {
    const eg_node *node = graph->nodes[id];
    if (!needed[id]) continue;
    const bool allowed = node->kind == EG_N_ACCUM || (open == 1 && !waits[id] && !at_accum);
    if (allowed && (!best.node || eg_job_storing_bytes(job, node) < eg_job_storing_bytes(job, best.node))) {
      best.node = node;
    }
    open--;
    for (int i = 0; i < node->arg_count; i++) {
      const int operand = node->args[i]->id;
      if (needed[operand] || !job->decisions[operand].from_accum) continue;
      needed[operand] = true;
      open++;
    }
  }
  return best;
}

static bool has_node(const eg_graph *graph, eg_node_kind kind) {
  for (int id = 0; id < graph->node_count; id++) {
    if (graph->nodes[id]->kind == kind) return true;
  }
  return false;
}

eg_bundles eg_choose_strategy(eg_job *job, const bool *copied) {
  enum { MOST_CUTS = 4 };
  const bool has_blocks = has_node(job->graph, EG_N_BLOCK_MAX);
  const int way_count = has_blocks ? 8 : has_node(job->graph, EG_N_REDUCE) ? 4 : 1;
  const int guard_count = job->syms->guard_count;
  cut at = {0};
  for (int cuts = 1; cuts <= MOST_CUTS + 1; cuts++) {
    cut next = {0};
    for (int i = 0; i < way_count; i++) {
      const way how = {.unroll = i & 1, .block_local = !(i & 2), .pad = has_blocks && !(i & 4)};
      eg_bundles bundles;
      job->syms->guard_count = guard_count;
      if (try_way(job, how, at, copied, &bundles)) return bundles;
      if (how.block_local && !how.pad) next = choose_cut(job, at.node, cuts == MOST_CUTS);
    }
    at = next;
  }
  eg_raise(job->scope, EG_INTERNAL, "the epilogue could not be divided into stages");
}
