// The state of one lowering: where values live, and what has been decided about each node.
#ifndef EG_LOWER_JOB_H
#define EG_LOWER_JOB_H

#include "lower/form.h"
#include "lower/lower.h"

// An input, an output or a temporary.
typedef struct eg_buffer {
  const char *name;
  eg_type type;
  const eg_node *node;  // whose value, or partial results, it holds
  eg_sym stride[EG_MAX_RANK];
  eg_sym packed_stride[EG_MAX_RANK];  // what they would be if the argument were packed and row-major
  bool permuted;                      // an input whose node has the argument's axes in another order
  bool per_group;                     // an input read for each row's group: in place of a position it has that row
  eg_sym group_stride;
  bool temporary;
  int argument;              // unless temporary
  eg_sym elements, address;  // of a temporary; it gets its address when a stage first uses it
  struct eg_partials *partials;
  const char *reason;  // why its readers are not in the stage that writes it

  bool scheduled;  // the tasks that write it exist
  int pieces;      // how often they have been divided
  int level;       // the highest among them
} eg_buffer;

// The first half of a reduction done in two stages: `count` partial results for each final one.
typedef struct eg_partials {
  eg_buffer value, extreme;  // a position or a sum of exponentials comes with the extreme it refers to
  bool laid_out;             // in a stage with a product, this waits for the back end to choose a tile
  int length;                // without a product: the elements that each covers
  eg_sym count, result_stride, partial_stride;
  struct eg_partials *source;  // reduced in place of the node's operand, or NULL
} eg_partials;

typedef struct eg_node_decision {
  bool from_accum;         // its value depends on accum
  bool multiplies;         // computing it means computing the product, since nothing stored lies between
  bool takes;              // it is a take, or elementwise arithmetic on one, or a reduction of that
  bool varies_along_cols;  // of a sum: a task with the product reads it at several columns, so it is not one load
  const eg_node *sibling;  // of a maximum or minimum: a reduction whose partial results include its own
  eg_buffer *input;
  eg_buffer *stored;  // tasks load the value from here instead of computing it
  eg_partials *partials;
  struct eg_visit *visits;  // scratch for resolving
} eg_node_decision;

// A reduction of the product may find its elements in several parts of b: as runs that follow each other, like the
// halves of a head, or interleaved, like its pairs. Each point then has a sample in every part.
typedef struct eg_block_parts {
  int count;  // 0 if reductions are not divided
  bool interleaved;
} eg_block_parts;

typedef struct eg_job {
  eg_scope *scope;
  eg_syms *syms;
  const eg_graph *graph;
  const eg_options *options;
  eg_backend *backend;
  eg_workspace *workspace;

  eg_subproduct *subproducts;      // the graph's, with constants for the strides that are guarded
  eg_stage_list gathering;         // the stages that copy gathered operands, which come first
  const eg_indexing *indexing[2];  // of a gathered operand that is not copied
  eg_buffer *outputs;
  eg_node_decision *decisions;  // by node id
  int stored_count;
  bool pad_blocks;      // a short last block is padded, where otherwise it is a task of its own
  bool unroll_product;  // small reductions of the product become arithmetic on its parts
  eg_block_parts block_parts;

  struct eg_task **tasks;
  int task_count;
} eg_job;

// Checks the operands, and guards the strides that are worth knowing.
eg_job *eg_job_new(const eg_graph *graph, const eg_options *options, eg_backend *backend, eg_workspace *workspace);

// Forgets what is stored and what is reduced in two stages.
void eg_job_reset(eg_job *job);

// Brings `multiplies` up to date.
void eg_job_propagate(eg_job *job);

// Decides that a node's value is written to memory: to an output that holds it exactly, or else to a temporary.
void eg_job_store(eg_job *job, const eg_node *node, const char *reason);

// Where the node's readers load it from, or NULL.
static inline eg_buffer *eg_job_buffer(const eg_job *job, const eg_node *node) {
  const eg_node_decision *decision = &job->decisions[node->id];
  return decision->stored ? decision->stored : decision->input;
}

// What storing it would add to the memory traffic, for the example.
double eg_job_storing_bytes(const eg_job *job, const eg_node *node);

// Decides that a reduction is done in two stages, or in one more than before.
eg_partials *eg_job_add_partials(eg_job *job, const eg_node *node, const char *reason);

// The partial results that the reduction finishes, or NULL.
eg_partials *eg_job_partials(const eg_job *job, const eg_node *node);

// `results_adjacent` puts each partial result next to those of the neighbouring results, and not next to its own kin.
void eg_partials_lay_out(eg_syms *syms, eg_partials *partials, eg_sym count, bool results_adjacent);

bool eg_reduction_has_extreme(const eg_node *node);

// The address of the element at this offset.
eg_sym eg_buffer_address(eg_job *job, eg_buffer *buffer, eg_sym offset);

// Whether the buffer is packed and row-major; this may add a guard.
bool eg_buffer_is_packed(eg_syms *syms, const eg_buffer *buffer);

void eg_packed_strides(eg_syms *syms, const eg_shape *shape, eg_sym *strides);
eg_sym eg_shape_elements(eg_syms *syms, const eg_shape *shape);

#endif
