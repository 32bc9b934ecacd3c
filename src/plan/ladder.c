// The option max_m: a variant for each range of rows, and a workspace size that serves them all.
#include <math.h>
#include <string.h>

#include "plan/planning.h"

enum {
  LOWEST_RUNG = 8,          // the narrowest tensor-core tile
  MOST_KERNEL_CHOICES = 8,  // each costs a second to compile
};

static eg_sym m_of(const eg_build *build) {
  const eg_shape *shape = &build->graph->accum_shape;
  return shape->size[shape->rank - 2];
}

// max_m, times the examples' batches where those are folded into the rows.
static int64_t most_rows(const eg_plan *plan, const eg_build *build) {
  const int64_t m = eg_sym_example(build->syms, m_of(build)), rows = eg_sym_example(build->syms, build->sizes[EG_ROWS]);
  const int64_t batches = m > 0 && rows > m ? rows / m : 1;
  return plan->request.options.max_m * (batches < INT32_MAX ? batches : INT32_MAX);
}

bool eg_varies_with_rows(const eg_plan *plan, const eg_build *build) {
  return plan->request.options.max_m > 0 && !eg_sym_is_constant(build->syms, build->sizes[EG_ROWS]);
}

// ---- The variants ----

static bool same_kernels(const eg_build *x, const eg_build *y) {
  if (x->cuda->kernel_count != y->cuda->kernel_count) return false;
  for (int i = 0; i < x->cuda->kernel_count; i++) {
    if (strcmp(x->cuda->kernels[i].text, y->cuda->kernels[i].text) != 0) return false;
  }
  return true;
}

// One kernel can be launched in several ways, as with more or fewer parts of K.
static bool same_launches(const eg_build *x, const eg_build *y) {
  if (!same_kernels(x, y) || x->cuda->step_count != y->cuda->step_count) return false;
  for (int i = 0; i < x->cuda->step_count; i++) {
    const eg_step *p = &x->cuda->steps[i], *q = &y->cuda->steps[i];
    if (eg_sym_example(x->syms, p->blocks) != eg_sym_example(y->syms, q->blocks)) return false;
    for (int j = 0; j < p->field_count && j < q->field_count; j++) {
      if (eg_sym_example(x->syms, p->fields[j].value) != eg_sym_example(y->syms, q->fields[j].value)) return false;
    }
  }
  return true;
}

static int count_kernel_choices(eg_build *const *builds, int count) {
  int choices = 0;
  for (int i = 0; i < count; i++) {
    int first = 0;
    while (first < i && !same_kernels(builds[first], builds[i])) first++;
    choices += first == i;
  }
  return choices;
}

// Gives the rows of the inner rung whose neighbours are closest to the rung above it. One is spared.
static void drop_a_rung(eg_build **builds, int *count, const eg_build *spared) {
  int dropped = 1;
  double narrowest = INFINITY;
  for (int i = 1; i + 1 < *count; i++) {
    const double width = (double)builds[i + 1]->last_row / (double)builds[i - 1]->last_row;
    if (builds[i] == spared || width > narrowest) continue;
    narrowest = width;
    dropped = i;
  }
  for (--*count; dropped < *count; dropped++) builds[dropped] = builds[dropped + 1];
}

typedef struct attempt {
  const eg_request *request;
  int64_t rows_hint;
  eg_build *build;
} attempt;

static void attempt_build(eg_scope *scope, void *context) {
  attempt *self = context;
  self->build = eg_build_program(scope, self->request, self->rows_hint, false);
}

// The candidates depend on the rows, so allow and deny may leave none for some rungs. Then this gives NULL.
static eg_build *build_if_allowed(eg_plan *plan, int64_t rows_hint) {
  const eg_options *options = &plan->request.options;
  attempt job = {&plan->request, rows_hint};
  const eg_status status = eg_scope_try(&plan->scope, attempt_build, &job);
  if (status != EG_INVALID || !(options->allow || options->deny)) eg_must(&plan->scope, status);
  return job.build;
}

static eg_build *build_with_any_kernel(eg_plan *plan) {
  eg_request *request = EG_NEW(&plan->scope, eg_request, 1);
  *request = plan->request;
  request->options.allow = request->options.deny = NULL;
  return eg_build_program(&plan->scope, request, 0, false);
}

// A tuned build, if there is one, becomes the rung that holds the examples' rows. Every build serves any number of
// rows, so those of a rung without a kernel go to a neighbour.
static void climb(eg_plan *plan, int64_t top, eg_build *tuned) {
  const eg_build *spared = NULL;
  int *count = &plan->dispatcher.variant_count;
  for (int64_t rung = LOWEST_RUNG, rows = 0; rows < top; rung *= 2) {
    rows = rung < top && rung <= EG_HIGHEST_RUNG ? rung : top;
    const bool is_tuned =
        tuned && !spared && (rows == top || rows >= eg_sym_example(tuned->syms, tuned->sizes[EG_ROWS]));
    eg_build *build = is_tuned ? tuned : build_if_allowed(plan, rows);
    if (!build) continue;
    if (*count == 0 || !same_launches(plan->builds[*count - 1], build)) {
      *EG_PUSH(&plan->scope, plan->builds, *count) = build;
    }
    plan->builds[*count - 1]->last_row = rows;
    if (is_tuned) spared = plan->builds[*count - 1];
  }
  if (*count == 0) {
    eg_build *for_examples = eg_build_program(&plan->scope, &plan->request, 0, false);  // or it raises the error
    *EG_PUSH(&plan->scope, plan->builds, *count) = for_examples;
  }
  while (count_kernel_choices(plan->builds, *count) > MOST_KERNEL_CHOICES) drop_a_rung(plan->builds, count, spared);
  plan->builds[*count - 1]->last_row = INT64_MAX;
  for (int i = 0; i < *count; i++) {
    eg_build *build = plan->builds[i];
    build->first_row = i ? plan->builds[i - 1]->last_row + 1 : 0;
    if (eg_sym_example(build->syms, build->sizes[EG_ROWS]) >= build->first_row) plan->example = build;
  }
}

void eg_build_ladder(eg_plan *plan) {
  eg_build *usual = build_if_allowed(plan, 0);
  eg_build *build = usual ? eg_tune_build(plan, usual) : build_with_any_kernel(plan);
  if (build->cuda && eg_varies_with_rows(plan, build)) {
    climb(plan, most_rows(plan, build), plan->tuning.result ? build : NULL);
    return;
  }
  if (!usual) build = eg_build_program(&plan->scope, &plan->request, 0, false);  // raises the error
  plan->example = *EG_PUSH(&plan->scope, plan->builds, plan->dispatcher.variant_count) = build;
}

// ---- The workspace ----

// Fewer rows can need more, as K is then split further. Tiles have multiples of 8 rows, so between two such sizes the
// need only grows, and far up there are too many tiles for any splitting.
static int64_t next_size(int64_t rows, int64_t top) {
  enum { EVERY_SIZE_UP_TO = 256, TILE_MULTIPLE = 8, ONLY_GROWS_FROM = 1 << 17 };
  const int64_t next = rows < EVERY_SIZE_UP_TO ? rows + 1 : rows < ONLY_GROWS_FROM ? rows + TILE_MULTIPLE : top;
  return next < top ? next : top;
}

// Sets all the sizes that make up the build's rows to 1, and gives the address of one of them, M if possible.
static int64_t *isolate_rows(const eg_build *build, eg_view *views) {
  const eg_phase behind = eg_formulas_behind(build->syms, &build->sizes[EG_ROWS], 1);
  int64_t *size = NULL;
  for (int i = 0; i < behind.position_count; i++) {
    const eg_formula *formula = &build->syms->formulas[behind.positions[i]];
    if (formula->op != EG_F_SHAPE) continue;
    views[formula->x].shape[formula->y] = 1;
    if (!size || behind.positions[i] == m_of(build)) size = &views[formula->x].shape[formula->y];
  }
  return size;
}

static int64_t most_workspace(eg_plan *plan, const eg_build *build, int processors) {
  const eg_syms *syms = build->syms;
  eg_view *views = memcpy(EG_NEW(&plan->scope, eg_view, EG_MAX_ARGUMENTS), syms->example.arguments,
                          EG_MAX_ARGUMENTS * sizeof *views);
  const eg_call call = {views, EG_WORKSPACE_ALIGNMENT, processors};
  const eg_phase needed =
      eg_formulas_behind(syms, (eg_sym[]){build->sizes[EG_ROWS], build->variant.workspace_bytes}, 2);
  int64_t *values = EG_NEW(&plan->scope, int64_t, syms->count);
  int64_t *size = isolate_rows(build, views);
  const int64_t top = most_rows(plan, build);
  int64_t most = 0;
  for (int64_t rows = 0; size && rows < top;) {
    *size = rows = next_size(rows, top);
    if (!eg_evaluate_some(syms->formulas, needed.positions, needed.position_count, &call, values)) {
      eg_raise(&plan->scope, EG_INVALID, "max_m is too large: the workspace's size overflows 64 bits");
    }
    if (values[build->sizes[EG_ROWS]] > build->last_row) break;
    const int64_t bytes = values[build->variant.workspace_bytes];
    if (values[build->sizes[EG_ROWS]] >= build->first_row && bytes > most) most = bytes;
  }
  return most;
}

void eg_bound_workspace(eg_plan *plan) {
  if (!eg_varies_with_rows(plan, plan->example)) return;
  int64_t most = 0;
  for (int i = 0; i < plan->dispatcher.variant_count; i++) {
    for (int gpu = -1; gpu < plan->loaded_count; gpu++) {
      const int processors = gpu < 0 ? plan->request.processors : plan->loaded[gpu].gpu->processors;
      if (gpu >= 0 && processors == plan->request.processors) continue;
      const int64_t bytes = most_workspace(plan, plan->builds[i], processors);
      if (bytes > most) most = bytes;
    }
  }
  for (int i = 0; i < plan->dispatcher.variant_count; i++) {
    eg_build *build = plan->builds[i];
    eg_syms *syms = build->syms;
    const eg_sym own = build->variant.workspace_bytes;
    const eg_sym below = eg_sym_less(syms, eg_sym_max(syms, build->sizes[EG_ROWS], m_of(build)),
                                     eg_sym_constant(syms, plan->request.options.max_m));
    build->variant.workspace_bytes =
        eg_sym_select(syms, below, own, eg_sym_max(syms, own, eg_sym_constant(syms, most)));
  }
}
