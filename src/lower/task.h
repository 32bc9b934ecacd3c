// A task fills a buffer, or a piece of one: at each point of its modes it computes one value and stores it. Resolving
// turns its node into terms whose leaves are forms; from then on a change of modes is a substitution in those forms.
#ifndef EG_LOWER_TASK_H
#define EG_LOWER_TASK_H

#include "lower/job.h"

// What moves a load of take. Its forms are those of the first slice.
typedef struct eg_taking {
  const eg_node *node;  // NULL for any other term
  eg_sym stride;        // between slices
  int index, links;     // the terms that load an entry, and the first link
} eg_taking;

// An instruction whose leaf, if it is one, is still forms: accum's coordinates, an index, or an address and a position.
typedef struct eg_term {
  eg_instruction instruction;
  const eg_node *node;
  bool multiplies;  // it depends on a leaf of accum
  int form;         // the first of them
  eg_buffer *buffer;
  eg_addends addends;
  eg_taking taking;
} eg_term;

// An address is an offset in elements; a position is what it would be if the buffer were packed and row-major.
enum { EG_FORM_ADDRESS, EG_FORM_POSITION, EG_FORM_COLUMN, EG_FORM_ROOT };

typedef struct eg_task {
  eg_buffer *buffer;
  const eg_node *root;
  bool computes_root;  // even if the root is stored

  eg_modes modes;
  unsigned reduced;  // the modes that all of its reductions span
  unsigned spare;    // all of those or none: modes that exist only for the reductions, so the store spans them too

  // If not 0, the modes are padded to whole blocks, and only points with EG_FORM_COLUMN below this exist. Only a stage
  // with a product and just those columns can leave the others out.
  int64_t width;

  eg_form *forms;  // those of the store, then the root's coordinates, then the terms'
  int form_count;
  eg_term *terms;
  int term_count;
  int value, extreme;  // the terms that are stored; the second only for partial results that have one
  int index;           // of a put: the term that loads its entry
  bool multiplies;
  bool prefills;  // it copies a put's input to the output, before the slices are written

  int copy, copies;  // of partial results: which share of the reduction this task has, after unrolling
  int level;         // it runs after the tasks of lower levels
} eg_task;

// A reduction of no more elements becomes arithmetic on them. Over taken slices it may be longer, since a sum of
// whole rows then keeps its loads and its store contiguous.
enum { EG_MOST_UNROLLED = 4, EG_MOST_SAMPLES = 16 };

// The root of such a task is the put, but its modes and coordinates are those of the value.
static inline bool eg_task_puts(const eg_task *task) { return task->root->kind == EG_N_PUT; }

// With a product, blocks that do not span all columns are multiples of this.
enum { EG_BLOCK_MULTIPLE = 8 };

// ---- Making tasks (collect.c) ----

// Starts afresh with tasks for the outputs and what they read, until no more nodes need storing.
void eg_collect_tasks(eg_job *job);

// Once the product's partial results are laid out: resolves their readers, and divides reductions too long for one
// block.
void eg_complete_tasks(eg_job *job);

// ---- Resolving (resolve.c) ----

// Sets the task's terms. On the way it may refine the modes, hand part of the task to a new one, or decide that nodes
// are stored; if it must store the very root that it computes, it leaves no terms.
void eg_resolve(eg_job *job, eg_task *task);

// ---- Loads with addends (addends.c) ----

// If the task can take this sum as one load, describes its addends and returns the value whose elements they are.
const eg_node *eg_find_addends(const eg_job *job, const eg_task *task, const eg_node *sum, eg_addends *addends);

// A tile would add anew at every point a sum that differs between its columns. Rules such sums out, and returns whether
// the task had any.
bool eg_reject_stray_addends(eg_job *job, const eg_task *task);

// ---- Values of per_group (grouped.c) ----

// Only a product's stage knows its rows' groups, so values that the task reads elsewhere are stored.
void eg_store_stray_lookups(eg_job *job, const eg_task *task);

// Whether the task writes such values. It gets a stage of its own, with an empty product.
bool eg_task_looks_up(const eg_task *task);

// ---- Substitutions (task.c) ----

eg_task *eg_task_copy(eg_scope *scope, const eg_task *task);

// The mode becomes an outer one, in its place, and an inner one. Returns false if there is no room.
bool eg_task_split(eg_syms *syms, eg_task *task, eg_split split);

// Keeps `size` values of the mode, from `start`; a mode with one value disappears.
void eg_task_narrow(eg_syms *syms, eg_task *task, int mode, int64_t start, int64_t size);

void eg_task_reverse(eg_syms *syms, eg_task *task, int mode);

// Sorts the modes by ascending key; equal ones keep their order.
void eg_task_sort(eg_task *task, const double *keys);

#endif
