// What a plan would choose and cost, from its build alone.
#include <math.h>

#include "problem/build.h"
#include "problem/owned.h"

// A pass is taken to be bound by memory. The CPU's bandwidth is a desktop's, since nothing is known of the machine's.
#define PASS_LAUNCH_MICROSECONDS 2.0
#define CPU_BYTES_PER_MICROSECOND 20e3

// The distinct elements that a map reaches.
static double elements_of(const eg_syms *syms, const eg_map *map) {
  double count = 1;
  for (int i = 0; i < map->rank; i++) {
    if (eg_sym_example(syms, map->stride[i]) != 0) count *= (double)eg_sym_example(syms, map->size[i]);
  }
  return count;
}

static double elements_reached(const eg_syms *syms, const eg_access *access) {
  return elements_of(syms, &access->batch) * elements_of(syms, &access->row) * elements_of(syms, &access->col);
}

// Links lead to each slice once.
static double bytes_of(const eg_syms *syms, const eg_access *access, double points) {
  const eg_indexing *indexing = access->indexing;
  double elements = fmin(elements_reached(syms, access), points);
  if (indexing) {
    const double slices = (double)eg_sym_example(syms, indexing->limit);
    elements *= eg_has_links(access) ? slices : fmin(slices, elements_reached(syms, &indexing->entry));
  }
  return elements * eg_type_bits(access->type) / 8;
}

static double pass_bytes(const eg_syms *syms, const eg_stage *stage) {
  const int64_t *values = syms->example_values;
  const double points = (double)values[stage->batches] * (double)values[stage->rows] * (double)values[stage->cols];
  double bytes = 0;
  for (int i = 0; i < stage->instruction_count; i++) {
    if (stage->instructions[i].kind == EG_I_LOAD) bytes += bytes_of(syms, stage->instructions[i].access, points);
  }
  for (int i = 0; i < stage->store_count; i++) bytes += bytes_of(syms, &stage->stores[i].access, points);
  return bytes;
}

// How many times as many rows the kernels were chosen for as the examples have. Passes grow with them.
static double growth_of(const eg_build *build) {
  const eg_product_sizes examples = eg_example_sizes(build);
  double growth = 1;
  for (eg_product_axis axis = EG_BATCHES; axis <= EG_ROWS; axis++) {
    if (build->chosen_for.along[axis])
      growth *= (double)build->chosen_for.along[axis] / fmax(1, (double)examples.along[axis]);
  }
  return growth;
}

// A product's estimate includes the copies and the sums that its schedule launches.
double eg_build_microseconds(const eg_request *request, const eg_build *build) {
  const double bandwidth =
      request->target ? eg_bandwidth(request->target, request->processors) : CPU_BYTES_PER_MICROSECOND;
  double microseconds = 0;
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    microseconds += stage->product
                        ? stage->microseconds
                        : PASS_LAUNCH_MICROSECONDS + pass_bytes(build->syms, stage) * growth_of(build) / bandwidth;
  }
  return microseconds;
}

typedef struct question {
  const eg_problem *problem;
  const eg_arguments *arguments;
  const char *target;
} question;

static void find_estimate(eg_scope *scope, void *object, const void *context) {
  const question *job = context;
  const eg_request request = eg_read_request_for(scope, job->problem, job->arguments, job->target);
  const eg_build *build = eg_build_program(scope, &request, 0, false);
  const eg_report *report = &build->report;
  const eg_candidate **candidates = EG_NEW(scope, const eg_candidate *, (size_t)report->candidate_count);
  int usable = 0;
  for (int i = 0; i < report->candidate_count; i++) {
    candidates[i] = &report->candidates[i];
    usable += !candidates[i]->dropped;
  }
  *(eg_estimate *)object = (eg_estimate){
      .size = sizeof(eg_estimate),
      .target = request.target ? request.target->name : "cpu",
      .microseconds = eg_build_microseconds(&request, build),
      .launches = report->launch_count,
      .workspace_bytes = eg_workspace_to_ask_for((size_t)eg_sym_example(build->syms, build->variant.workspace_bytes)),
      .candidate_count = usable,
      .dropped_count = report->candidate_count - usable,
      .candidates = candidates};
}

eg_status eg_problem_estimate(const eg_problem *problem, const eg_arguments *arguments, const char *target,
                              eg_estimate **estimate) {
  if (!estimate) return eg_fail_without_receiver("estimate");
  const question job = {problem, arguments, target && *target ? target : NULL};
  void *made = NULL;
  const eg_status status = eg_owned_create(sizeof(eg_estimate), find_estimate, &job, &made);
  *estimate = made;
  return status;
}

void eg_estimate_destroy(eg_estimate *estimate) { eg_owned_destroy(estimate); }
