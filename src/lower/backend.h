// What lowering needs from a back end, and what both share.
#ifndef EG_LOWER_BACKEND_H
#define EG_LOWER_BACKEND_H

#include "lower/stage.h"

// The sizes of a product that need not be constants. Batches that are folded into the rows count as rows.
typedef enum eg_product_axis { EG_BATCHES, EG_ROWS, EG_K, EG_PRODUCT_AXES } eg_product_axis;
typedef struct eg_product_sizes {
  int64_t along[EG_PRODUCT_AXES];
} eg_product_sizes;

static inline eg_sym eg_product_size(const eg_stage *stage, eg_product_axis axis) {
  return axis == EG_BATCHES ? stage->batches : axis == EG_ROWS ? stage->rows : stage->product->k;
}

typedef struct eg_stage_list {
  eg_stage **stages;  // in the order they run
  int count;
} eg_stage_list;

typedef struct eg_backend {
  int widest_tile;  // the most columns, times b's parts, that a stage with a product can reduce in one block
  int widest_row;   // the same for a whole row that is spread over several tiles; 0 or widest_tile if none can be
  bool spreads;     // lowering is to spread such rows
  bool met_wide_row, has_cut;  // lowering's notes: that it could have spread a row, and that it has cut the graph
  bool indexes;                // lowering is to leave a gathered operand where it lies, and give it its index
  bool has_gathered;           // lowering's note that it has copied one
  int most_a_parts, most_b_parts;

  // Sets the tiles and schedules of siblings: stages with a product that follow each other and may run at once. Each
  // stage with a product comes here once. It is complete, except that the accesses of EG_PER_TILE stores, whose sizes
  // depend on the answer, hold only their types.
  void (*choose_tiles)(struct eg_backend *backend, eg_stage_list siblings);

  const char *preferred;   // the name of a kernel to choose if it is a candidate, or NULL
  eg_product_sizes sizes;  // that kernels are chosen for, though they serve any; 0 is the examples'

  // The first stage that choose_tiles sees, whose candidates are reported. It multiplies, if any stage does.
  const eg_stage *main_stage;
} eg_backend;

// Start with (eg_workspace){syms}.
typedef struct eg_workspace {
  eg_syms *syms;
  eg_sym bytes;
} eg_workspace;

// The address of a fresh piece of the workspace, a multiple of 256.
eg_sym eg_workspace_take(eg_workspace *workspace, eg_sym bytes);

// A stage without a product that copies batches x rows x cols elements, converting them if the types differ.
eg_stage *eg_copy_stage(eg_scope *scope, const char *reason, eg_sym batches, eg_sym rows, eg_sym cols,
                        const eg_access *from, const eg_access *to);

// The bits of what ADD, MAXIMUM or MINIMUM gives over no values of this type.
int64_t eg_identity_bits(eg_op op, eg_type type);

// Whether any of the stage's instructions has a wide value.
bool eg_stage_is_wide(const eg_stage *stage);

// One launch, as `explain` shows it.
typedef struct eg_launch_note {
  const char *name;
  const char *purpose;
  int stage;         // position in the stage list
  int later_stages;  // that a joint launch runs too
} eg_launch_note;

typedef struct eg_report {
  const char *kernel;        // of the main stage, or else of the first
  eg_candidate *candidates;  // for that product: usable ones first, best first
  int candidate_count;
  eg_launch_note *launches;  // one for each step, in order
  int launch_count;
} eg_report;

// Applies allow, deny and max_candidates to candidates that are sorted best first, by setting `dropped`. Returns the
// position of the best one left, and raises an error if there is none. A `preferred` name counts as the best.
// Other stages than the main one have other candidates, which no report lists: `allow` holds there if any match it.
int eg_filter_candidates(eg_scope *scope, const eg_options *options, const char *preferred, bool is_main,
                         eg_candidate *candidates, int count);

// The part of that which applies max_candidates. It spares the best one.
void eg_limit_candidates(const eg_options *options, eg_candidate *candidates, int count, int best);

// Sets the report's kernel and candidates from a filtered list.
void eg_report_candidates(eg_scope *scope, const eg_candidate *candidates, int count, int chosen, eg_report *report);

#endif
