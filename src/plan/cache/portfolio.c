// A product's time jumps with its number of waves of tiles, so no kernel is best for a whole range of sizes. The sizes
// are cut into cells instead, and the members are chosen together, for the least mean loss over the cells.
#include "plan/cache/portfolio.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plan/planning.h"

// A loss is the logarithm of a kernel's estimated time over the best one's.
static const double good_mean_loss = 0.015;
static const double good_worst_loss = 0.2;
static const double loss_without_kernel = 1;  // also for any kernel that is worse than that

enum { MOST_CELLS = 96 };

// ---- Cells ----

// Past these sizes, or below them, the best kernel hardly changes.
static const int64_t first_edge[EG_PRODUCT_AXES] = {[EG_BATCHES] = 1, [EG_ROWS] = 1, [EG_K] = 32};
static const int64_t last_edge[EG_PRODUCT_AXES] = {[EG_BATCHES] = 1 << 10, [EG_ROWS] = 1 << 16, [EG_K] = 1 << 16};

enum { FEW_WAVES_ROWS = 4096 };  // up to here one more row of tiles can cost a good part of the time

static int64_t next_edge(eg_product_axis axis, int64_t edge) {
  enum { LEAST_TILE_STEP = 16, TALL_TILE = 128 };
  const int64_t octave = INT64_C(1) << (63 - __builtin_clzll((uint64_t)edge));
  if (axis != EG_ROWS || edge >= FEW_WAVES_ROWS) return edge + (octave + 3) / 4;
  if (edge < LEAST_TILE_STEP) return 2 * edge;
  const int64_t step = octave / 8 < LEAST_TILE_STEP ? LEAST_TILE_STEP : octave / 8 < TALL_TILE ? octave / 8 : TALL_TILE;
  return (edge / step + 1) * step;
}

unsigned eg_differing_axes(eg_product_sizes x, eg_product_sizes y) {
  unsigned axes = 0;
  for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) {
    axes |= (unsigned)(x.along[axis] != y.along[axis]) << axis;
  }
  return axes;
}

static bool varies(unsigned varying, eg_product_axis axis) { return varying >> axis & 1; }

static eg_product_sizes cell_of(eg_product_sizes sizes, unsigned varying) {
  for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) {
    if (!varies(varying, axis)) continue;
    int64_t edge = first_edge[axis];
    while (edge < sizes.along[axis] && edge < last_edge[axis]) edge = next_edge(axis, edge);
    sizes.along[axis] = edge;
  }
  return sizes;
}

typedef struct sample {
  eg_cell *cells;
  double weights[MOST_CELLS];  // they sum to 1
  int count;
} sample;

// Each octave counts alike. As many calls again are taken to be spread evenly over the rows that make few waves.
static double weight_of(eg_product_axis axis, int64_t previous, int64_t edge) {
  const double octaves = previous ? log2((double)edge / (double)previous) : 1;
  const double evenly = log2(FEW_WAVES_ROWS) * (double)(edge - previous) / FEW_WAVES_ROWS;
  return axis == EG_ROWS && edge <= FEW_WAVES_ROWS ? octaves + evenly : octaves;
}

static void sample_one_axis(sample *self, eg_product_sizes sizes, eg_product_axis axis) {
  for (int64_t previous = 0, edge = first_edge[axis]; previous < last_edge[axis]; edge = next_edge(axis, edge)) {
    sizes.along[axis] = edge;
    self->weights[self->count] = weight_of(axis, previous, edge);
    self->cells[self->count++].sizes = sizes;
    previous = edge;
  }
}

// There are too many cells to try them all. Multiples of these irrational numbers spread evenly over a cube.
static void sample_several_axes(sample *self, eg_product_sizes sizes, unsigned varying) {
  static const double strides[EG_PRODUCT_AXES] = {0.819172513, 0.671043607, 0.549700478};
  static const double most[EG_PRODUCT_AXES] = {[EG_BATCHES] = 256, [EG_ROWS] = 8192, [EG_K] = 16384};
  for (; self->count < MOST_CELLS; self->count++) {
    for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) {
      const double least = (double)first_edge[axis], share = fmod(strides[axis] * self->count, 1);
      if (varies(varying, axis)) sizes.along[axis] = (int64_t)(least * pow(most[axis] / least, share));
    }
    self->weights[self->count] = 1;
    self->cells[self->count].sizes = cell_of(sizes, varying);
  }
}

static sample sample_cells(eg_scope *scope, eg_product_sizes sizes, unsigned varying) {
  sample self = {EG_NEW(scope, eg_cell, MOST_CELLS)};
  if (__builtin_popcount(varying) == 1) {
    sample_one_axis(&self, sizes, (eg_product_axis)__builtin_ctz(varying));
  } else {
    sample_several_axes(&self, sizes, varying);
  }
  double total = 0;
  for (int i = 0; i < self.count; i++) total += self.weights[i];
  for (int i = 0; i < self.count; i++) self.weights[i] /= total;
  return self;
}

// ---- Estimates ----

typedef struct rating {
  const char *kernel;
  int cell;
  double loss;
} rating;

typedef struct rating_list {
  rating *items;
  int count;
} rating_list;

typedef struct inquiry {
  eg_request request;
  const eg_report *report;
} inquiry;

static void inquire(eg_scope *scope, void *context) {
  inquiry *job = context;
  job->report = &eg_build_program(scope, &job->request, 0, false)->report;
}

// The candidates depend on the sizes, so a cell may have none, as when allow and deny leave none.
static void rate_cell(eg_planner planner, eg_product_sizes sizes, int cell, rating_list *ratings) {
  inquiry job = {*planner.request};
  job.request.sizes = sizes;
  eg_scope_free(planner.scratch);
  const eg_status status = eg_scope_try(planner.scratch, inquire, &job);
  if (status == EG_INVALID || status == EG_UNSUPPORTED) return;
  eg_must(planner.scope, status);
  const eg_candidate *candidates = job.report->candidates;
  for (int i = 0; i < job.report->candidate_count && !candidates[i].dropped; i++) {
    const double loss = log(candidates[i].microseconds / candidates[0].microseconds);
    if (loss >= loss_without_kernel) break;
    const char *kernel = eg_format(planner.scope, "%s", candidates[i].name);
    *EG_PUSH(planner.scope, ratings->items, ratings->count) = (rating){kernel, cell, loss};
  }
}

static int by_kernel(const void *left, const void *right) {
  const rating *x = left, *y = right;
  const int order = strcmp(x->kernel, y->kernel);
  return order ? order : x->cell - y->cell;
}

// ---- Choosing ----

typedef struct selection {
  sample sample;
  rating_list *kernels;  // each one's ratings
  int kernel_count;
  const rating_list *chosen[EG_MOST_MEMBERS];
  int count;
} selection;

static void rate_kernels(eg_planner planner, selection *self) {
  rating_list all = {0};
  for (int i = 0; i < self->sample.count; i++) rate_cell(planner, self->sample.cells[i].sizes, i, &all);
  if (all.count > 0) qsort(all.items, (size_t)all.count, sizeof *all.items, by_kernel);
  for (int i = 0; i < all.count; i++) {
    if (i == 0 || strcmp(all.items[i].kernel, all.items[i - 1].kernel) != 0) {
      EG_PUSH(planner.scope, self->kernels, self->kernel_count)->items = &all.items[i];
    }
    self->kernels[self->kernel_count - 1].count++;
  }
}

// Gives each cell the best of the chosen kernels but one, or -1, and tells their losses.
static void assign_cells(selection *self, int left_out, double *losses) {
  for (int i = 0; i < self->sample.count; i++) {
    losses[i] = loss_without_kernel;
    self->sample.cells[i].member = -1;
  }
  for (int member = 0; member < self->count; member++) {
    for (int i = 0; member != left_out && i < self->chosen[member]->count; i++) {
      const rating *each = &self->chosen[member]->items[i];
      if (each->loss >= losses[each->cell]) continue;
      losses[each->cell] = each->loss;
      self->sample.cells[each->cell].member = member;
    }
  }
}

// A user whose sizes all lie in one cell gains nothing from a good mean, so large losses count for more.
static double cost_of(double loss) { return loss + loss * loss / good_worst_loss; }

// The kernel that adds most to all the chosen ones but one; NULL if none adds anything.
static const rating_list *best_addition(selection *self, int left_out) {
  double losses[MOST_CELLS], most = 0;
  assign_cells(self, left_out, losses);
  const rating_list *best = NULL;
  for (const rating_list *kernel = self->kernels; kernel < self->kernels + self->kernel_count; kernel++) {
    double gain = 0;
    for (const rating *each = kernel->items; each < kernel->items + kernel->count; each++) {
      gain += self->sample.weights[each->cell] * fmax(0, cost_of(losses[each->cell]) - cost_of(each->loss));
    }
    if (gain <= most) continue;
    most = gain;
    best = kernel;
  }
  return best;
}

static bool is_good(selection *self) {
  double losses[MOST_CELLS], mean = 0, worst = 0;
  assign_cells(self, -1, losses);
  for (int i = 0; i < self->sample.count; i++) {
    mean += self->sample.weights[i] * losses[i];
    worst = fmax(worst, losses[i]);
  }
  return mean <= good_mean_loss && worst <= good_worst_loss;
}

// An early choice is a compromise for many cells, which later ones make needless. So each is made again.
static void choose_kernels(selection *self) {
  while (self->count < EG_MOST_MEMBERS && !is_good(self)) {
    const rating_list *added = best_addition(self, -1);
    if (!added) return;
    self->chosen[self->count++] = added;
    for (int member = 0; member < self->count; member++) {
      const rating_list *better = best_addition(self, member);
      if (better) self->chosen[member] = better;
    }
  }
}

// A member is generated for the middle one of its cells. Those that were left without any are dropped.
static void list_members(selection *self, eg_portfolio *portfolio) {
  double losses[MOST_CELLS];
  assign_cells(self, -1, losses);
  for (int member = 0; member < self->count; member++) {
    eg_cell *cells[MOST_CELLS];
    int count = 0;
    for (int i = 0; i < self->sample.count; i++) {
      if (self->sample.cells[i].member == member) cells[count++] = &self->sample.cells[i];
    }
    if (count == 0) continue;
    for (int i = 0; i < count; i++) cells[i]->member = portfolio->member_count;
    portfolio->members[portfolio->member_count++] =
        (eg_portfolio_member){self->chosen[member]->items->kernel, cells[count / 2]->sizes};
  }
}

eg_portfolio eg_choose_portfolio(eg_planner planner, eg_product_sizes sizes, unsigned varying) {
  selection self = {sample_cells(planner.scope, sizes, varying)};
  rate_kernels(planner, &self);
  choose_kernels(&self);
  eg_portfolio portfolio = {.varying = varying, .cells = self.sample.cells, .cell_count = self.sample.count};
  list_members(&self, &portfolio);
  return portfolio.member_count > 0 ? portfolio : eg_lone_portfolio(varying);
}

// ---- Using ----

// Every member computes any size, even one for which it is no candidate.
static int nearest_member(const eg_portfolio *portfolio, eg_product_sizes cell) {
  int nearest = 0;
  double least = INFINITY;
  for (int member = 0; member < portfolio->member_count; member++) {
    double distance = 0;
    for (eg_product_axis axis = 0; axis < EG_PRODUCT_AXES; axis++) {
      distance += fabs(log((double)cell.along[axis] / (double)portfolio->members[member].sizes.along[axis]));
    }
    if (distance >= least) continue;
    least = distance;
    nearest = member;
  }
  return nearest;
}

static int fastest_member(eg_planner planner, const eg_portfolio *portfolio, eg_product_sizes cell) {
  rating_list ratings = {0};
  rate_cell(planner, cell, 0, &ratings);
  for (int i = 0; i < ratings.count; i++) {
    for (int member = 0; member < portfolio->member_count; member++) {
      if (strcmp(ratings.items[i].kernel, portfolio->members[member].kernel) == 0) return member;
    }
  }
  return -1;
}

int eg_member_for(eg_planner planner, const eg_portfolio *portfolio, eg_product_sizes sizes) {
  if (portfolio->member_count == 1) return 0;
  const eg_product_sizes cell = cell_of(sizes, portfolio->varying);
  int at = 0;
  while (at < portfolio->cell_count && eg_differing_axes(portfolio->cells[at].sizes, cell)) at++;
  const int member =
      at < portfolio->cell_count ? portfolio->cells[at].member : fastest_member(planner, portfolio, cell);
  return member >= 0 ? member : nearest_member(portfolio, cell);
}

eg_portfolio eg_copy_portfolio(eg_scope *scope, const eg_portfolio *portfolio) {
  eg_portfolio copy = *portfolio;
  copy.cells = EG_COPY(scope, portfolio->cells, portfolio->cell_count);
  for (int i = 0; i < copy.member_count; i++) copy.members[i].kernel = eg_copy_text(scope, copy.members[i].kernel);
  return copy;
}
