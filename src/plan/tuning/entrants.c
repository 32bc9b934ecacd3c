#include "plan/tuning/entrants.h"

#include <string.h>

enum { USUAL_ENTRANTS = 16 };

// Estimates err alike for kernels that are alike, so each entrant makes its relatives count as this much slower.
#define KINSHIP_PENALTY 1.05
// A kernel that is thought this slow, and twice as slow as the default, would use up tuning's time.
#define HOPELESS_MICROSECONDS 5e5

typedef struct contender {
  double score;
  bool out;
} contender;

static bool have_one_tile(const eg_candidate *x, const eg_candidate *y) {
  return memcmp(x->tile, y->tile, sizeof x->tile) == 0;
}

// Alike in all but the tile.
static bool have_one_style(const eg_candidate *x, const eg_candidate *y) {
  return strcmp(x->family, y->family) == 0 && strcmp(x->schedule, y->schedule) == 0 &&
         memcmp(x->cluster, y->cluster, sizeof x->cluster) == 0 && x->warps == y->warps && x->k_split == y->k_split &&
         x->stream_k == y->stream_k && x->swapped == y->swapped &&
         memcmp(x->copies, y->copies, sizeof x->copies) == 0 && x->loads_elementwise == y->loads_elementwise &&
         x->late_scales == y->late_scales && x->spread == y->spread && x->indexed == y->indexed &&
         x->table_pairs == y->table_pairs;
}

static int best_left(const contender *contenders, int count) {
  int best = -1;
  for (int i = 0; i < count; i++) {
    if (!contenders[i].out && (best < 0 || contenders[i].score < contenders[best].score)) best = i;
  }
  return best;
}

eg_trial_list eg_choose_entrants(eg_scope *scope, const eg_report *report, const eg_options *options) {
  const int count = report->candidate_count, most = options->max_candidates ? options->max_candidates : USUAL_ENTRANTS;
  const eg_candidate *candidates = report->candidates;
  contender *contenders = EG_NEW(scope, contender, count);
  for (int i = 0; i < count; i++) {
    const double estimate = candidates[i].microseconds;
    const bool is_hopeless = estimate > HOPELESS_MICROSECONDS && estimate > 2 * candidates[0].microseconds;
    contenders[i] = (contender){.score = estimate, .out = candidates[i].dropped || is_hopeless};
  }
  eg_trial_list list = {0};
  for (int next = 0; next >= 0 && list.count < most; next = best_left(contenders, count)) {
    *EG_PUSH(scope, list.trials, list.count) = (eg_trial){candidates[next].name, candidates[next].microseconds};
    contenders[next].out = true;
    for (int i = 0; i < count; i++) {
      if (contenders[i].out) continue;
      if (have_one_tile(&candidates[i], &candidates[next])) contenders[i].score *= KINSHIP_PENALTY;
      if (have_one_style(&candidates[i], &candidates[next])) contenders[i].score *= KINSHIP_PENALTY;
    }
  }
  return list;
}
