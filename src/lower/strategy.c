// Tries ways of keeping the whole epilogue with the product, cheapest first. If none works, it cuts the graph: the
// product's stage stores one value, and later stages go on from there. A cut at accum always works.
#include "lower/strategy.h"

#include <string.h>

typedef struct way {
  bool unroll;       // small reductions become arithmetic on parts
  bool block_local;  // reductions that fit a tile finish there, even those that could leave partial results
  bool pad;          // short last blocks are padded
  eg_block_parts block_parts;
} way;

// Stores one value, or else some of the leaves of accum.
typedef struct cut {
  const eg_node *node;
  unsigned subproducts;  // bit i is the leaf of subproduct i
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
      const eg_node_decision *decision = &job->decisions[term->node->id];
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

static bool is_cut(cut at, const eg_node *node) {
  return node == at.node || (node->kind == EG_N_ACCUM && at.subproducts >> node->subproduct & 1);
}

static bool try_way(eg_job *job, way how, cut at, const bool *copied, eg_bundles *bundles) {
  eg_job_reset(job);
  job->unroll_product = how.unroll;
  job->pad_blocks = how.pad;
  job->block_parts = how.block_parts;
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_node *node = job->graph->nodes[id];
    if (is_cut(at, node)) eg_job_store(job, node, at.reason);
    if (node->kind == EG_N_INPUT && copied[node->layout.argument]) {
      eg_job_store(job, node, "it reads a copy of an input that an output overwrites");
    }
  }
  // Each decision changes what the tasks compute, so they are made again until none is left to take.
  do {
    eg_collect_tasks(job);
    if (any_late(job)) return false;
  } while (drop_needless_partials(job) || move_reductions_out(job, how));
  for (int i = 0; i < job->task_count; i++) {
    const eg_task *task = job->tasks[i];
    // A reduction over several axes may not divide into the parts of this way, and storing it does not help.
    const bool is_unresolved = task->term_count == 0;
    if (is_unresolved || (task->width && !task->multiplies)) return false;
  }
  return eg_bundle_product_tasks(job, bundles);
}

// ---- Cutting ----

// Marks the values that wait for a stored part of the product, and returns whether that includes a reduction.
static bool mark_waiting(const eg_job *job, cut old_cut, bool *waits) {
  bool reduction = false;
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_node *node = job->graph->nodes[id];
    const eg_node_decision *decision = &job->decisions[id];
    const bool reduces = node->kind == EG_N_REDUCE || node->kind == EG_N_BLOCK_MAX;
    const bool leaves = decision->from_accum && (decision->stored || eg_job_partials(job, node));
    reduction |= leaves && reduces;
    waits[id] |= (leaves && reduces) || is_cut(old_cut, node);
    for (int i = 0; i < node->arg_count; i++) {
      const int operand = node->args[i]->id;
      const bool loads_product = job->decisions[operand].stored && job->decisions[operand].from_accum;
      waits[id] |= waits[operand] || loads_product;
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

// The cheapest to store of the values through which every path from the `needed` ones to accum passes: their common
// dominators, in the graph seen from its outputs. Of equals it takes the latest, which leaves the least to do
// afterwards. One that `waits` is passed over, but the leaves of accum, taken together, are always allowed.
//
// Nodes are in topological order, so a walk down the numbers meets each after all its readers. The frontier holds the
// nodes that are needed and not yet met, and every path to accum leads through one of them. So a node that is alone in
// the frontier is a dominator.
static cut cheapest_dominator(const eg_job *job, bool *needed, const bool *waits) {
  const eg_graph *graph = job->graph;
  const eg_node *best = NULL;
  cut leaves = {0};
  double leaf_bytes = 0;
  int frontier = 0;
  for (int id = 0; id < graph->node_count; id++) frontier += needed[id];
  for (int id = graph->node_count - 1; id >= 0; id--) {
    const eg_node *node = graph->nodes[id];
    if (!needed[id]) continue;
    if (node->kind == EG_N_ACCUM) {
      leaves.subproducts |= 1U << node->subproduct;
      leaf_bytes += eg_job_storing_bytes(job, node);
      continue;
    }
    const bool allowed = frontier == 1 && !waits[id];
    if (allowed && (!best || eg_job_storing_bytes(job, node) < eg_job_storing_bytes(job, best))) best = node;
    frontier--;
    for (int i = 0; i < node->arg_count; i++) {
      const int operand = node->args[i]->id;
      if (needed[operand] || !job->decisions[operand].from_accum) continue;
      needed[operand] = true;
      frontier++;
    }
  }
  return best && eg_job_storing_bytes(job, best) <= leaf_bytes ? (cut){best} : leaves;
}

// A cut between accum and the tasks that failed. It lies before the old cut, so that every round makes progress.
static cut choose_cut(const eg_job *job, cut old_cut, bool only_accum) {
  const int count = job->graph->node_count;
  bool *needed = EG_NEW(job->scope, bool, count), *waits = EG_NEW(job->scope, bool, count);
  const bool late = any_late(job);
  for (int i = 0; i < job->task_count; i++) {
    const eg_task *task = job->tasks[i];
    if (late ? is_late(job, task) : task->multiplies) needed[task->buffer->node->id] = true;
  }
  for (int id = 0; id < count; id++) needed[id] |= is_cut(old_cut, job->graph->nodes[id]);
  // Storing one of these values themselves would only repeat the failure.
  memcpy(waits, needed, (size_t)count * sizeof *waits);
  const bool for_reduction = mark_waiting(job, old_cut, waits);
  cut next = only_accum ? (cut){.subproducts = ~0U} : cheapest_dominator(job, needed, waits);
  next.reason = reason_to_cut(job, late, for_reduction);
  return next;
}

static bool has_node(const eg_graph *graph, eg_node_kind kind) {
  for (int id = 0; id < graph->node_count; id++) {
    if (graph->nodes[id]->kind == kind) return true;
  }
  return false;
}

// Only these views give a task a piece of what a reduction spans.
static bool may_divide_blocks(const eg_job *job) {
  bool reduces = false, divides = false;
  for (int id = 0; id < job->graph->node_count; id++) {
    const eg_node_kind kind = job->graph->nodes[id]->kind;
    reduces |= job->decisions[id].from_accum && kind == EG_N_REDUCE;
    divides |= job->decisions[id].from_accum && (kind == EG_N_SLICE || kind == EG_N_CONCAT);
  }
  return reduces && divides;
}

// The ways that differ for this graph, in the order to try them. Returns their number.
static int list_ways(const eg_job *job, way *ways) {
  const eg_graph *graph = job->graph;
  static const way for_reductions[] = {
      {.block_local = true},
      {.block_local = true, .unroll = true},
      {.block_local = false},
      {.block_local = false, .unroll = true},
  };
  const bool has_blocks = has_node(graph, EG_N_BLOCK_MAX);
  const int unpadded = has_blocks || has_node(graph, EG_N_REDUCE) ? EG_COUNT(for_reductions) : 1;
  int count = 0;
  for (int i = 0; has_blocks && i < unpadded; i++) {
    ways[count] = for_reductions[i];
    ways[count++].pad = true;
  }
  for (int i = 0; i < unpadded; i++) ways[count++] = for_reductions[i];
  for (int parts = 2; parts <= EG_MOST_UNROLLED && may_divide_blocks(job); parts *= 2) {
    ways[count++] = (way){.block_local = true, .block_parts = {parts}};
    ways[count++] = (way){.block_local = true, .block_parts = {parts, .interleaved = true}};
  }
  return count;
}

eg_bundles eg_choose_strategy(eg_job *job, const bool *copied) {
  enum { MOST_WAYS = 12, MOST_CUTS = 4 };
  way ways[MOST_WAYS];
  const int way_count = list_ways(job, ways);
  const eg_guard_mark mark = eg_mark_guards(job->syms);
  cut at = {0};
  // Each round tries every way with one cut. The first has none, and the last cuts at accum.
  for (int round = 0; round <= MOST_CUTS; round++) {
    const bool next_is_last = round + 1 == MOST_CUTS;
    cut next = {0};
    for (const way *how = ways; how < ways + way_count; how++) {
      eg_bundles bundles;
      eg_rewind_guards(job->syms, mark);
      if (try_way(job, *how, at, copied, &bundles)) return bundles;
      if (how->block_local && !how->pad && !how->block_parts.count) next = choose_cut(job, at, next_is_last);
    }
    at = next;
    job->backend->has_cut = true;
  }
  eg_raise(job->scope, EG_INTERNAL, "the epilogue could not be divided into stages");
}
