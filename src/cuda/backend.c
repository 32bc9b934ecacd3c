// Chooses a schedule for each product, and generates the stages in order.
#include "cuda/backend.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/families/family.h"
#include "cuda/families/pass/pass.h"

static const eg_family *const families[] = {&eg_hopper_family, &eg_mma_family};

// What the registers of a thread hold of a gate or a rotation: so many accumulators meet at one point.
enum { MOST_A_PARTS = 2, MOST_B_PARTS = 4 };

// Leaves room to round a coordinate up to whole tiles, and to step past the last tile, in 32 bits.
static const int64_t narrow_limit = (int64_t)1 << 30;

typedef struct cuda_backend {
  eg_backend base;
  eg_syms *syms;
  const eg_options *options;
  const eg_target *target, *card;
} cuda_backend;

typedef struct choice {
  eg_gemm_problem problem;
  const eg_schedule *schedule;
  eg_candidate *candidates;  // the offers, then the misfits
  int candidate_count, best;
} choice;

static eg_sym is_narrow(eg_syms *syms, const eg_stage *stage) {
  const eg_offsets *offsets = &stage->product->offsets;
  const eg_sym down = eg_sym_add(syms, eg_sym_blocks(syms, stage->rows, 8),
                                 offsets->grouping == EG_GROUPS_SPLIT_M ? offsets->count : EG_SYM_ZERO);
  const eg_sym smallest_tiles = eg_sym_mul(syms, down, eg_sym_blocks(syms, stage->cols, 32));
  const eg_sym longest = eg_sym_max(syms, eg_sym_max(syms, stage->rows, stage->cols), stage->product->k);
  return eg_sym_less(syms, eg_sym_max(syms, longest, eg_sym_mul(syms, stage->batches, smallest_tiles)),
                     eg_sym_constant(syms, narrow_limit));
}

// A further product is taken to have the main one's rows, but its other sizes only if they are the same formulas.
static int64_t assumed_size(const cuda_backend *backend, const eg_stage *stage, eg_product_axis axis) {
  const eg_sym size = eg_product_size(stage, axis);
  const bool follows = axis == EG_ROWS || size == eg_product_size(backend->base.main_stage, axis);
  const int64_t assumed = backend->base.sizes.along[axis];
  return assumed && follows ? assumed : eg_sym_example(backend->syms, size);
}

static eg_gemm_problem problem_of(const cuda_backend *backend, const eg_stage *stage) {
  eg_syms *syms = backend->syms;
  const int processors = (int)syms->example.processors;
  return (eg_gemm_problem){
      .scope = syms->scope,
      .syms = syms,
      .options = backend->options,
      .target = backend->target,
      .stage = stage,
      .epilogues = {eg_analyse_epilogue(syms, backend->options, stage, false),
                    eg_analyse_epilogue(syms, backend->options, stage, true)},
      .batches = assumed_size(backend, stage, EG_BATCHES),
      .rows = assumed_size(backend, stage, EG_ROWS),
      .cols = eg_sym_example(syms, stage->cols),
      .k = assumed_size(backend, stage, EG_K),
      .wide = !eg_sym_assume(syms, is_narrow(syms, stage), "the sizes and the number of tiles are below 2^30"),
      .processors = processors,
      .memory_bytes_per_microsecond = eg_bandwidth(backend->card, processors),
  };
}

static void spread_over_groups(eg_gemm_problem *problem) {
  if (!eg_grouping_of(problem)) return;
  int64_t *length = eg_grouping_of(problem) == EG_GROUPS_SPLIT_M ? &problem->rows : &problem->k;
  int64_t groups = eg_sym_example(problem->syms, problem->stage->product->offsets.count);
  if (length == &problem->rows && groups > *length) groups = *length;
  problem->batches = groups > 1 ? groups : 1;
  *length = (*length + problem->batches - 1) / problem->batches;
}

static int faster_first(const void *left, const void *right) {
  const eg_schedule *x = left, *y = right;
  return x->microseconds != y->microseconds ? (x->microseconds > y->microseconds) * 2 - 1 : strcmp(x->name, y->name);
}

// The order in which a row is summed follows from the tile's width, so that must not be left to the estimates.
static void fix_row_order(const eg_gemm_problem *problem, eg_candidate *candidates) {
  enum { USUAL_COLS = 128 };
  if (problem->epilogues[0]->role_count[EG_ROLE_ACROSS_COLS] == 0) return;
  const eg_schedule *model = NULL;
  int nearest = 0;
  for (int i = 0; i < problem->offer_count; i++) {
    const eg_schedule *offer = &problem->offers[i];
    const int distance = abs(2 * (offer->tile_cols - USUAL_COLS) + 1) + (offer->swapped ? 1024 : 0);
    if (model && distance >= nearest) continue;
    model = offer;
    nearest = distance;
  }
  for (int i = 0; i < problem->offer_count; i++) {
    if (problem->offers[i].swapped == model->swapped && problem->offers[i].tile_cols == model->tile_cols) continue;
    candidates[i].dropped = "batch_invariant needs rows summed in one order for every M";
  }
}

static void choose_tile(eg_backend *base, eg_stage *stage) {
  const cuda_backend *backend = (const cuda_backend *)base;
  eg_scope *scope = backend->syms->scope;
  choice *chosen = EG_NEW(scope, choice, 1);
  eg_gemm_problem *problem = &chosen->problem;
  *problem = problem_of(backend, stage);
  spread_over_groups(problem);
  for (int i = 0; i < EG_COUNT(families); i++) families[i]->offer(problem);
  if (problem->offer_count > 0) qsort(problem->offers, (size_t)problem->offer_count, sizeof(eg_schedule), faster_first);

  chosen->candidate_count = problem->offer_count + problem->misfit_count;
  chosen->candidates = EG_NEW(scope, eg_candidate, (size_t)chosen->candidate_count);
  for (int i = 0; i < problem->offer_count; i++) {
    const eg_schedule *offer = &problem->offers[i];
    chosen->candidates[i] = offer->family->describe(offer->settings);
    chosen->candidates[i].name = offer->name;
    chosen->candidates[i].microseconds = offer->microseconds;
  }
  for (int i = 0; i < problem->misfit_count; i++) chosen->candidates[problem->offer_count + i] = problem->misfits[i];
  if (backend->options->batch_invariant) fix_row_order(problem, chosen->candidates);
  chosen->best = eg_filter_candidates(scope, backend->options, base->preferred, stage == base->main_stage,
                                      chosen->candidates, chosen->candidate_count);
  chosen->schedule = &problem->offers[chosen->best];
  stage->tile_rows = chosen->schedule->tile_rows;
  stage->tile_cols = chosen->schedule->tile_cols;
  stage->microseconds = chosen->schedule->microseconds;
  stage->schedule = chosen;
}

eg_backend *eg_cuda_backend(eg_syms *syms, const eg_options *options, const eg_target *target, const eg_target *card) {
  cuda_backend *backend = EG_NEW(syms->scope, cuda_backend, 1);
  *backend = (cuda_backend){.base = {.widest_tile = EG_CUDA_WIDEST_TILE,
                                     .most_a_parts = MOST_A_PARTS,
                                     .most_b_parts = MOST_B_PARTS,
                                     .choose_tile = choose_tile},
                            .syms = syms,
                            .options = options,
                            .target = target,
                            .card = card};
  return &backend->base;
}

const eg_cuda_program *eg_cuda_generate(eg_backend *base, eg_stage_list stages, eg_workspace *workspace,
                                        eg_report *report) {
  const cuda_backend *backend = (const cuda_backend *)base;
  eg_syms *syms = backend->syms;
  eg_generator generator = {
      syms->scope, syms, backend->options, backend->target, workspace, EG_NEW(syms->scope, eg_cuda_program, 1), report};
  for (; generator.stage < stages.count; generator.stage++) {
    const eg_stage *stage = stages.stages[generator.stage];
    if (!stage->product) {
      eg_generate_pass(&generator, stage, stage->reason ? stage->reason : "the epilogue");
      continue;
    }
    const choice *chosen = stage->schedule;
    const eg_schedule *schedule = chosen->schedule;
    schedule->family->generate(&generator, &chosen->problem, schedule,
                               eg_analyse_epilogue(syms, backend->options, stage, schedule->swapped));
    if (stage != base->main_stage) continue;
    eg_report_candidates(syms->scope, chosen->candidates, chosen->candidate_count, chosen->best, report);
  }
  if (!report->kernel) report->kernel = report->launch_count ? report->launches[0].name : "none";
  return generator.program;
}
