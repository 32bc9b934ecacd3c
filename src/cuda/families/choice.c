// In a joint launch the first stage leads: each of its offers stands for a whole launch, in which every other stage
// takes its own offer that is most like it. So one name still tells all the kernels, for `allow`, tuning and the plan
// cache; and tiles take about equally long, so that dividing the processors rests little on the estimates.
#include "cuda/families/choice.h"

#include <stdlib.h>
#include <string.h>

// Estimates leave out the host's time for a launch, and have errors of their own.
static const double most_joint_slowness = 1.1;

static bool is_main(const eg_backend *backend, const eg_stage_choice *choice) {
  return choice->problem.stage == backend->main_stage;
}

static int filter(const eg_backend *backend, eg_stage_choice *choice) {
  return eg_filter_candidates(choice->problem.scope, choice->problem.options, backend->preferred,
                              is_main(backend, choice), choice->candidates, choice->candidate_count);
}

// Drops what allow and deny do, and returns the estimate of the best that is left.
static double apply_names(const eg_backend *backend, eg_stage_choice *choice) {
  eg_options options = *choice->problem.options;
  options.max_candidates = 0;
  const int best = eg_filter_candidates(choice->problem.scope, &options, NULL, is_main(backend, choice),
                                        choice->candidates, choice->candidate_count);
  return choice->candidates[best].microseconds;
}

static int differences(const eg_candidate *x, const eg_candidate *y) {
  enum { TILE_WEIGHT = 2 };
  int count = (x->swapped != y->swapped) + (x->k_split != y->k_split) + (x->cluster[0] != y->cluster[0]) +
              (x->late_scales != y->late_scales) + (x->loads_elementwise != y->loads_elementwise) +
              (x->table_pairs != y->table_pairs);
  for (int axis = 0; axis < EG_COUNT(x->tile); axis++) count += TILE_WEIGHT * (x->tile[axis] != y->tile[axis]);
  return count + (strcmp(x->schedule, y->schedule) != 0);
}

// The fastest of the offers that are most like the leader's; NULL if none can join it.
static const eg_schedule *find_partner(const eg_stage_choice *choice, const eg_schedule *leader,
                                       const eg_candidate *described) {
  const eg_schedule *partner = NULL;
  for (int i = 0, least = 0; i < choice->problem.offer_count && (!partner || least > 0); i++) {
    if (!eg_can_join(leader, &choice->problem.offers[i]) || choice->candidates[i].dropped) continue;
    const int distance = differences(described, &choice->candidates[i]);
    if (partner && distance >= least) continue;
    partner = &choice->problem.offers[i];
    least = distance;
  }
  return partner;
}

// Returns how many stages, from the first, have a schedule for the launch that this offer of the first leads.
static int follow(const eg_stage_choice *choices, int count, int offer, eg_sibling *siblings) {
  const eg_schedule *leader = &choices[0].problem.offers[offer];
  if (!leader->joinable || choices[0].candidates[offer].dropped) return 0;
  siblings[0] = (eg_sibling){&choices[0].problem, leader};
  for (int i = 1; i < count; i++) {
    siblings[i] = (eg_sibling){&choices[i].problem, find_partner(&choices[i], leader, &choices[0].candidates[offer])};
    if (!siblings[i].schedule) return i;
  }
  return count;
}

// How many stages, from the first, could share a launch. The next one is told why it cannot.
static int count_compatible(const eg_generator *generator, eg_stage_choice *choices, int count) {
  const int wanted = count < EG_MOST_JOINED ? count : EG_MOST_JOINED;
  const bool grouped = eg_grouping_of(&choices[0].problem) != EG_NO_GROUPS;
  eg_sibling siblings[EG_MOST_JOINED];
  int most = 1, fitting = 1;
  for (int offer = 0; offer < choices[0].problem.offer_count && most < wanted && !grouped; offer++) {
    const int followed = follow(choices, wanted, offer, siblings);
    if (followed <= most) continue;
    most = followed;
    fitting = eg_count_fitting(*generator, siblings, most);
  }
  if (fitting == count) return count;
  choices[fitting].apart = grouped ? "only the device knows how many tiles a grouped product has"
                           : fitting < most || most == EG_MOST_JOINED
                               ? EG_LACKS_PARAMETER_ROOM
                               : "their kernels differ in their threads, or need other launches before or after them";
  return fitting;
}

static int faster_first(const void *left, const void *right) {
  const eg_candidate *x = left, *y = right;
  return x->microseconds != y->microseconds ? (x->microseconds > y->microseconds) * 2 - 1 : strcmp(x->name, y->name);
}

// The first stage's candidates, as whole launches. NULL if none comes near the time of separate ones, unless `allow`
// asks for them.
static eg_candidate *list_launches(const eg_stage_choice *choices, int count, double separate_microseconds) {
  const eg_gemm_problem *problem = &choices[0].problem;
  eg_candidate *launches = EG_COPY(problem->scope, choices[0].candidates, choices[0].candidate_count);
  eg_joint_model *model = eg_joint_model_new(problem->scope, count);
  bool pays = false;
  for (int offer = 0; offer < problem->offer_count; offer++) {
    eg_sibling siblings[EG_MOST_JOINED];
    if (follow(choices, count, offer, siblings) == count) {
      launches[offer].microseconds = eg_joint_microseconds(model, siblings);
      pays |= problem->options->allow || launches[offer].microseconds <= most_joint_slowness * separate_microseconds;
    } else if (!launches[offer].dropped) {
      launches[offer].dropped = "cannot share a launch with the other stages";
    }
  }
  qsort(launches, (size_t)problem->offer_count, sizeof *launches, faster_first);
  return pays ? launches : NULL;
}

static void choose_alone(const eg_backend *backend, eg_stage_choice *choice) {
  choice->best = filter(backend, choice);
  choice->schedule = &choice->problem.offers[choice->best];
  choice->joined = 1;
}

static void choose_together(const eg_backend *backend, eg_stage_choice *choices, int count, eg_candidate *launches) {
  eg_stage_choice leader = choices[0];
  leader.candidates = launches;
  leader.best = filter(backend, &leader);
  leader.joined = count;
  int offer = 0;
  while (leader.problem.offers[offer].name != launches[leader.best].name) offer++;
  eg_sibling siblings[EG_MOST_JOINED] = {{0}};
  follow(choices, count, offer, siblings);
  choices[0] = leader;
  for (int i = 0; i < count; i++) choices[i].schedule = siblings[i].schedule;
}

// Chooses for as many stages as one launch could take, and returns their number.
static int choose_next(const eg_generator *generator, const eg_backend *backend, eg_stage_choice *choices,
                       const double *alone, int left) {
  const int count = count_compatible(generator, choices, left);
  double separate = 0;
  for (int i = 0; i < count; i++) separate += alone[i];
  eg_candidate *launches = count > 1 ? list_launches(choices, count, separate) : NULL;
  if (launches) choose_together(backend, choices, count, launches);
  for (int i = 0; i < count && !launches; i++) {
    choose_alone(backend, &choices[i]);
    if (i > 0) choices[i].apart = "separate launches are estimated to be faster";
  }
  return count;
}

void eg_choose_schedules(const eg_generator *generator, const eg_backend *backend, eg_stage_choice *choices,
                         int count) {
  double *alone = EG_NEW(generator->scope, double, count);
  for (int i = 0; i < count && count > 1; i++) alone[i] = apply_names(backend, &choices[i]);
  for (int i = 0; i < count;) i += choose_next(generator, backend, &choices[i], &alone[i], count - i);
}
