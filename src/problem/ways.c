// Some problems can be lowered in several ways. A row that is wider than a tile is cut into two launches, or spread
// over a cluster; a gathered operand is copied, or loaded by its index. The ways' candidates form one list, so that
// allow, deny, tuning and the plan cache choose between them by a kernel's name.
#include "problem/ways.h"

#include <stdlib.h>
#include <string.h>

static bool is_preferred(const eg_request *request, const eg_build *build) {
  return request->preferred && strcmp(build->report.kernel, request->preferred) == 0;
}

// What a build's launches take beside its main kernel.
static double other_microseconds(const eg_request *request, const eg_build *build) {
  return eg_build_microseconds(request, build) - build->report.candidates[0].microseconds;
}

static int usable_and_faster_first(const void *left, const void *right) {
  const eg_candidate *x = left, *y = right;
  if (!x->dropped != !y->dropped) return x->dropped ? 1 : -1;
  return x->microseconds != y->microseconds ? (x->microseconds > y->microseconds) * 2 - 1 : strcmp(x->name, y->name);
}

// The other build's candidates also bear the difference in what else is launched, so that all can be compared.
static void adopt_candidates(eg_scope *scope, const eg_request *request, eg_build *chosen, const eg_build *other) {
  eg_report *report = &chosen->report;
  const double difference = other_microseconds(request, other) - other_microseconds(request, chosen);
  eg_candidate *all = EG_NEW(scope, eg_candidate, report->candidate_count + other->report.candidate_count);
  int count = report->candidate_count;
  memcpy(all, report->candidates, (size_t)count * sizeof *all);
  for (int i = 0; i < other->report.candidate_count; i++) {
    if (!other->report.candidates[i].family) continue;  // it does not fit the GPU
    all[count] = other->report.candidates[i];
    all[count++].microseconds += difference;
  }
  qsort(all + 1, (size_t)count - 1, sizeof *all, usable_and_faster_first);
  eg_limit_candidates(&request->options, all, count, 0);
  report->candidates = all;
  report->candidate_count = count;
}

eg_build *eg_choose_way(eg_scope *scope, const eg_request *request, eg_build *usual, eg_build *other) {
  if (!usual || !other) return usual ? usual : other;
  const bool is_faster = eg_build_microseconds(request, other) < eg_build_microseconds(request, usual);
  const bool takes_other = is_preferred(request, other) || (is_faster && !is_preferred(request, usual));
  adopt_candidates(scope, request, takes_other ? other : usual, takes_other ? usual : other);
  return takes_other ? other : usual;
}
