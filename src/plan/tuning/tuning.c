// Lets a measurement overrule the cost model: a stored one, or with the option `tune` a new one.
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cuda/gpu.h"
#include "cuda/jit/cache.h"
#include "plan/planning.h"
#include "plan/tuning/entrants.h"
#include "plan/tuning/race.h"
#include "plan/tuning/store.h"
#include "runtime/types.h"

// ---- The problem, as results are stored under it. These texts are part of the format. ----

enum { ALIGNMENT_THAT_MATTERS = 16 };

// As "b=bf16[64,32]/[1,64]+8": strides unless packed and row-major, and the address modulo 16 unless it is 0.
static const char *argument_text(eg_scope *scope, const eg_parameter *parameter, const eg_view *view) {
  if (parameter->host_scalar)
    return eg_format(scope, "%s=%s", parameter->name, eg_type_is_float(parameter->type) ? "float" : "int");
  eg_text shape = {scope}, strides = {scope};
  for (int axis = 0; axis < parameter->rank; axis++) {
    eg_text_add(&shape, axis ? ",%lld" : "%lld", (long long)view->shape[axis]);
    eg_text_add(&strides, axis ? ",%lld" : "%lld", view->shape[axis] > 1 ? (long long)view->strides[axis] : 0);
  }
  bool packed = true;
  int64_t step = 1;
  for (int axis = parameter->rank - 1; axis >= 0; step *= view->shape[axis--])
    packed &= view->shape[axis] <= 1 || view->strides[axis] == step;
  eg_text text = {scope};
  eg_text_add(&text, "%s=%s[%s]", parameter->name, eg_type_name(parameter->type), eg_text_string(&shape));
  if (!packed) eg_text_add(&text, "/[%s]", eg_text_string(&strides));
  if (view->address % ALIGNMENT_THAT_MATTERS) eg_text_add(&text, "+%d", (int)(view->address % ALIGNMENT_THAT_MATTERS));
  return eg_text_string(&text);
}

static int alphabetically(const void *x, const void *y) {
  return strcmp(*(const char *const *)x, *(const char *const *)y);
}

static const char *arguments_text(eg_scope *scope, const eg_signature *signature, const eg_build *build) {
  const int count = signature->input_count + signature->output_count;
  const char **parts = EG_NEW(scope, const char *, count);
  for (int i = 0; i < count; i++) {
    const int64_t *block = eg_block_of_scale(signature, i);
    parts[i] = argument_text(scope, &build->parameters[i], &build->syms->example.arguments[i]);
    const eg_part_arguments *part = eg_part_of(signature, i);
    if (part && part->index_axis && i == part->index) parts[i] = eg_format(scope, "%s:columns", parts[i]);
    if (!block) continue;
    const char *operand = signature->parameters[part->values].name;
    parts[i] = eg_format(scope, "%s %s.block=%lldx%lld", parts[i], operand, (long long)block[0], (long long)block[1]);
  }
  qsort((void *)(parts + EG_OPERAND_COUNT), (size_t)(signature->input_count - EG_OPERAND_COUNT), sizeof *parts,
        alphabetically);
  eg_text text = {scope};
  for (int i = 0; i < count; i++)
    eg_text_add(&text, "%s%s", i == 0 ? "" : i == signature->input_count ? " -> " : " ", parts[i]);
  return eg_escape(scope, eg_text_string(&text));
}

// The winner among some kernels says nothing of the others, so allow and deny make another problem.
static const char *options_text(eg_scope *scope, const eg_options *options) {
  eg_text text = {scope};
  eg_text_add(&text, "%s%s%s", options->fast_accum ? " fast_accum" : "", options->tf32 ? " tf32" : "",
              options->precise ? " precise" : "");
  if (options->allow) eg_text_add(&text, " allow=%s", options->allow);
  if (options->deny) eg_text_add(&text, " deny=%s", options->deny);
  return eg_escape(scope, text.length ? text.data + 1 : "");
}

static eg_tuning_result problem_of(eg_scope *scope, const eg_request *request, const eg_build *build,
                                   const eg_gpu *gpu) {
  eg_device_info info = {sizeof info};
  eg_must(scope, eg_device_get_info(gpu ? EG_CUDA : EG_CPU, gpu ? gpu->index : 0, &info));
  const char *device = eg_format(scope, "%s, %d %s", info.name, info.processors, gpu ? "multiprocessors" : "threads");
  return (eg_tuning_result){.size = sizeof(eg_tuning_result),
                            .device = eg_escape(scope, device),
                            .target = request->target ? request->target->name : "cpu",
                            .arguments = arguments_text(scope, &request->signature, build),
                            .options = options_text(scope, &request->options),
                            .epilogue = eg_escape(scope, request->epilogue)};
}

// ---- Which arguments have results ----

static uint64_t hash_of(const char *text) { return eg_hash(text, strlen(text), 0); }

eg_hash_list eg_list_tuned(eg_scope *scope, const eg_request *request) {
  const eg_result_list stored = eg_store_list(scope);
  const char *epilogue = eg_escape(scope, request->epilogue);
  eg_hash_list list = {0};
  for (int i = 0; i < stored.count; i++) {
    const eg_tuning_result *each = &stored.results[i];
    if (strcmp(each->epilogue, epilogue) == 0) *EG_PUSH(scope, list.hashes, list.count) = hash_of(each->arguments);
  }
  return list;
}

bool eg_is_tuned(eg_scope *scope, const eg_request *request, eg_hash_list tuned) {
  if (tuned.count == 0) return false;
  const eg_build *build = eg_build_graph(scope, request, request->examples, false);
  const uint64_t hash = hash_of(arguments_text(scope, &request->signature, build));
  for (int i = 0; i < tuned.count; i++) {
    if (tuned.hashes[i] == hash) return true;
  }
  return false;
}

// ---- Choosing ----

static bool has_work(const eg_build *build) {
  const int64_t *values = build->syms->example_values;
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    if (stage->product) return values[stage->batches] && values[stage->rows] && values[stage->cols];
  }
  return false;
}

// NULL if that kernel is not a candidate.
static eg_build *build_with(eg_plan *plan, eg_build *usual, const char *kernel) {
  if (strcmp(kernel, usual->report.kernel) == 0) return usual;
  eg_request *request = EG_NEW(&plan->scope, eg_request, 1);
  *request = plan->request;
  request->preferred = kernel;
  eg_build *build = eg_build_program(&plan->scope, request, 0, false);
  return strcmp(kernel, build->report.kernel) == 0 ? build : NULL;
}

static void drop_failures(eg_scope *scope, eg_trial_list list, eg_report *report) {
  for (const eg_trial *trial = list.trials; trial < list.trials + list.count; trial++) {
    for (int i = 0; trial->dropped && i < report->candidate_count; i++) {
      if (strcmp(report->candidates[i].name, trial->name) == 0) report->candidates[i].dropped = trial->dropped;
    }
  }
  eg_report_candidates(scope, report->candidates, report->candidate_count, 0, report);
}

static eg_build *build_winner(eg_plan *plan, eg_build *usual) {
  const char *winner = plan->tuning.result->kernel;
  eg_build *build = build_with(plan, usual, winner);
  if (!build) eg_raise(&plan->scope, EG_INTERNAL, "the winner of tuning, %s, is not a candidate", winner);
  if (plan->tuning.timed.count) drop_failures(&plan->scope, plan->tuning.timed, &build->report);
  return build;
}

static eg_build *measure(eg_plan *plan, eg_build *usual, const eg_gpu *gpu, eg_tuning_result problem,
                         eg_trial_list list) {
  eg_scope *scope = &plan->scope;
  const eg_trial *winner = &list.trials[eg_race(scope, &plan->request, gpu, list)];
  eg_tuning_result *result = EG_NEW(scope, eg_tuning_result, 1);
  *result = problem;
  result->kernel = winner->name;
  result->microseconds = winner->microseconds;
  result->default_kernel = list.trials[0].name;
  result->default_microseconds = list.trials[0].microseconds;
  result->candidates = list.count;
  const bool stored = eg_store_add((eg_result_list){result, 1}) == EG_OK;
  plan->tuning = (eg_tuning){result, list, stored ? NULL : eg_format(scope, "not stored: %s", eg_last_error())};
  return build_winner(plan, usual);
}

eg_build *eg_tune_build(eg_plan *plan, eg_build *usual) {
  eg_scope *scope = &plan->scope;
  const eg_request *request = &plan->request;
  if (plan->tuning_is_settled) return plan->tuning.result ? build_winner(plan, usual) : usual;
  const bool asked = request->options.tune;
  if (request->options.batch_invariant || !has_work(usual)) {
    if (asked)
      plan->tuning.note = has_work(usual) ? "not tuned: under batch_invariant, no timing may decide the bits"
                                          : "not tuned: there is no product to compute";
    return usual;
  }
  if (!asked && !eg_store_exists()) return usual;
  const eg_gpu *gpu = NULL;  // for examples on the host it is the first
  const eg_status status = request->target ? eg_gpu_open(request->examples->device_index, &gpu) : EG_OK;
  if (status && asked) eg_raise(scope, status, "tuning for %s needs a GPU: %s", request->target->name, eg_last_error());
  if (status) return usual;

  const eg_tuning_result problem = problem_of(scope, request, usual, gpu), *stored = eg_store_find(scope, &problem);
  const eg_trial_list list = asked ? eg_choose_entrants(scope, &usual->report, &request->options) : (eg_trial_list){0};
  eg_build *build = stored && stored->candidates >= list.count ? build_with(plan, usual, stored->kernel) : NULL;
  if (build) {
    plan->tuning.result = stored;
    return build;
  }
  if (asked) return measure(plan, usual, gpu, problem, list);
  if (stored)
    plan->tuning.note = eg_format(scope, "not tuned: the stored winner, %s, is not a candidate", stored->kernel);
  return usual;
}
