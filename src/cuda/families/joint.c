#include "cuda/families/joint.h"

#include <math.h>
#include <string.h>

#include "cuda/codegen/joint.h"
#include "cuda/families/division.h"

// A stage with too few blocks delays the whole launch, and one with too many wastes only those. So a light stage is
// taken to be this much heavier than its estimate.
static const double weight_margin = 1.05;

// Estimates of unlike kernels have unlike errors, so their stages will not quite finish together.
static const double unlike_slowness = 1.03;

static bool is_persistent(const eg_schedule *schedule) { return schedule->grid != EG_GRID_OF_JOBS; }

bool eg_can_join(const eg_schedule *x, const eg_schedule *y) {
  return x->joinable && y->joinable && x->family == y->family && x->threads == y->threads && x->cluster == y->cluster &&
         is_persistent(x) == is_persistent(y);
}

static eg_sym clusters_of(const eg_portion *portion, const eg_schedule *first) {
  return first->grid == EG_GRID_FULL ? portion->full : portion->lean;
}

// ---- Estimates ----

static int64_t jobs_of(eg_sibling sibling) { return sibling.schedule->jobs > 1 ? sibling.schedule->jobs : 1; }

static double share_of_jobs(const eg_sibling *siblings, int count, int which) {
  double all = 0;
  for (int i = 0; i < count; i++) all += (double)jobs_of(siblings[i]);
  return (double)jobs_of(siblings[which]) / all;
}

static double estimate(eg_sibling sibling, double share, int64_t waves) {
  eg_gemm_problem problem = *sibling.problem;
  problem.share = share;
  problem.waves = waves;
  return sibling.schedule->family->estimate(&problem, sibling.schedule->settings);
}

// The launch takes a time in proportion to a stage's tiles, if it has only such tiles.
static void weigh(const eg_sibling *siblings, int count, int64_t *weights) {
  double times[EG_MOST_JOINED], longest = 0;
  for (int i = 0; i < count; i++) {
    times[i] = estimate(siblings[i], share_of_jobs(siblings, count, i), 0);
    longest = fmax(longest, times[i]);
  }
  for (int i = 0; i < count; i++)
    weights[i] = (int64_t)ceil(EG_HEAVIEST_TILE * fmin(1, weight_margin * times[i] / longest));
}

// The formulas read each stage's numbers as the sizes of an argument, and the resident clusters as the processors.
enum { TILES_AXIS, WEIGHT_AXIS };

struct eg_joint_model {
  eg_syms *syms;
  eg_view numbers[EG_MOST_JOINED];
  eg_portion portions[EG_MOST_JOINED];
  int count;
};

eg_joint_model *eg_joint_model_new(eg_scope *scope, int count) {
  eg_joint_model *model = EG_NEW(scope, eg_joint_model, 1);
  model->count = count;
  model->syms = eg_syms_new(scope, (eg_call){.arguments = model->numbers}, false);
  for (int i = 0; i < count; i++) {
    model->portions[i] = (eg_portion){.tiles = eg_sym_leaf(model->syms, EG_F_SHAPE, i, TILES_AXIS),
                                      .weight = eg_sym_leaf(model->syms, EG_F_SHAPE, i, WEIGHT_AXIS)};
  }
  eg_divide_clusters(model->syms, eg_resident_clusters(model->syms, 1), model->portions, count);
  return model;
}

// The stage that finishes last decides.
static double persistent_microseconds(eg_joint_model *model, const eg_sibling *siblings) {
  const eg_schedule *first = siblings[0].schedule;
  int64_t weights[EG_MOST_JOINED], *values = model->syms->example_values;
  weigh(siblings, model->count, weights);
  for (int i = 0; i < model->count; i++) {
    model->numbers[i].shape[TILES_AXIS] = jobs_of(siblings[i]);
    model->numbers[i].shape[WEIGHT_AXIS] = weights[i];
  }
  const eg_call call = {.arguments = model->numbers, .processors = siblings[0].problem->processors / first->cluster};
  if (!eg_evaluate(model->syms->formulas, 0, model->syms->count, &call, values)) return INFINITY;
  double all = 0, longest = 0;
  for (int i = 0; i < model->count; i++) all += (double)values[clusters_of(&model->portions[i], first)];
  const double turns = ceil(all / fmax(1, (double)call.processors));  // on a GPU with fewer clusters than stages
  for (int i = 0; i < model->count; i++) {
    const int64_t clusters = values[clusters_of(&model->portions[i], first)];
    const int64_t waves = (jobs_of(siblings[i]) + clusters - 1) / clusters;
    longest = fmax(longest, estimate(siblings[i], (double)clusters / all, waves * (int64_t)turns));
  }
  return longest;
}

// The GPU hands out the jobs as blocks end, so their times average out. But no stage is faster than it is alone.
static double queued_microseconds(const eg_sibling *siblings, int count) {
  double mean = 0, alone = 0;
  for (int i = 0; i < count; i++) {
    const double share = share_of_jobs(siblings, count, i);
    mean += share * estimate(siblings[i], share, 0);
    alone = fmax(alone, siblings[i].schedule->microseconds);
  }
  return fmax(mean, alone);
}

double eg_joint_microseconds(eg_joint_model *model, const eg_sibling *siblings) {
  if (!is_persistent(siblings[0].schedule)) return queued_microseconds(siblings, model->count);
  bool alike = true;
  for (int i = 1; i < model->count; i++) alike &= strcmp(siblings[i].schedule->name, siblings[0].schedule->name) == 0;
  return persistent_microseconds(model, siblings) * (alike ? 1 : unlike_slowness);
}

// ---- Generating ----

// Lowering orders instructions as the user's text does. Here only what they compute decides: each comes as late as a
// walk from the stores allows. Stages that do the same, as for q and k, then get the same code.
static const eg_stage *in_canonical_order(eg_scope *scope, const eg_stage *stage) {
  const int count = stage->instruction_count;
  eg_stage *sorted = EG_COPY(scope, stage, 1);
  sorted->instructions = EG_NEW(scope, eg_instruction, count);
  sorted->instruction_count = 0;
  sorted->stores = EG_COPY(scope, stage->stores, stage->store_count);
  int *placed = EG_NEW(scope, int, count), *path = EG_NEW(scope, int, count);  // the new positions, plus one
  for (eg_store *store = sorted->stores; store < sorted->stores + stage->store_count; store++) {
    path[0] = store->value;
    for (int depth = 0; !placed[store->value];) {
      eg_instruction in = stage->instructions[path[depth]];
      int arg = 0;
      for (; arg < in.arg_count && placed[in.args[arg]]; arg++) in.args[arg] = placed[in.args[arg]] - 1;
      if (arg < in.arg_count) {
        path[++depth] = in.args[arg];
      } else {
        sorted->instructions[sorted->instruction_count++] = in;
        placed[path[depth--]] = sorted->instruction_count;
      }
    }
    store->value = placed[store->value] - 1;
  }
  return sorted;
}

static void write_kernels(eg_generator *generator, const eg_sibling *siblings, int count, eg_builder **builders) {
  for (int i = 0; i < count; i++) {
    const eg_schedule *schedule = siblings[i].schedule;
    eg_gemm_problem problem = *siblings[i].problem;
    problem.share = share_of_jobs(siblings, count, i);
    problem.stage = in_canonical_order(generator->scope, problem.stage);
    builders[i] = schedule->family->write(
        generator, &problem, schedule,
        eg_analyse_epilogue(generator->syms, generator->options, problem.stage, schedule->swapped));
  }
}

int eg_count_fitting(eg_generator generator, const eg_sibling *siblings, int count) {
  const eg_guard_mark mark = eg_mark_guards(generator.syms);
  eg_workspace workspace = {generator.syms};
  generator.workspace = &workspace;
  eg_builder *builders[EG_MOST_JOINED];
  write_kernels(&generator, siblings, count, builders);
  eg_rewind_guards(generator.syms, mark);
  return eg_count_joinable(builders, count);
}

static void divide_processors(eg_syms *syms, const eg_sibling *siblings, int count, eg_builder *const *builders) {
  const eg_schedule *first = siblings[0].schedule;
  int64_t weights[EG_MOST_JOINED];
  eg_portion portions[EG_MOST_JOINED];
  weigh(siblings, count, weights);
  for (int i = 0; i < count; i++) portions[i] = (eg_portion){builders[i]->tiles, eg_sym_constant(syms, weights[i])};
  eg_divide_clusters(syms, eg_resident_clusters(syms, first->cluster), portions, count);
  for (int i = 0; i < count; i++) {
    builders[i]->step.blocks = eg_sym_times(syms, clusters_of(&portions[i], first), first->cluster);
  }
}

void eg_generate_joint(eg_generator *generator, const eg_sibling *siblings, int count) {
  eg_builder *builders[EG_MOST_JOINED];
  generator->anonymous = true;
  write_kernels(generator, siblings, count, builders);
  generator->anonymous = false;
  if (is_persistent(siblings[0].schedule)) divide_processors(generator->syms, siblings, count, builders);
  eg_finish_joint(builders, count, "the products and their epilogues, side by side");
}
