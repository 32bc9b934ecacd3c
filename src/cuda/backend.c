// Chooses a schedule for each product, and generates the stages in order.
#include "cuda/backend.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/families/choice.h"
#include "cuda/families/pass/pass.h"
#include "cuda/families/scale_tables.h"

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
      .share = 1,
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

static void collect_offers(const cuda_backend *backend, const eg_stage *stage, eg_stage_choice *chosen) {
  eg_scope *scope = backend->syms->scope;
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
}

static eg_generator generator_of(const cuda_backend *backend) {
  return (eg_generator){backend->syms->scope, backend->syms, backend->options, backend->target};
}

static void choose_tiles(eg_backend *base, eg_stage_list siblings) {
  const cuda_backend *backend = (const cuda_backend *)base;
  const eg_generator generator = generator_of(backend);
  eg_stage_choice *choices = EG_NEW(generator.scope, eg_stage_choice, siblings.count);
  for (int i = 0; i < siblings.count; i++) collect_offers(backend, siblings.stages[i], &choices[i]);
  eg_choose_schedules(&generator, base, choices, siblings.count);
  for (int i = 0; i < siblings.count; i++) {
    eg_stage *stage = siblings.stages[i];
    stage->tile_rows = choices[i].schedule->tile_rows;
    stage->tile_cols = choices[i].schedule->tile_cols;
    stage->schedule = &choices[i];
  }
}

eg_backend *eg_cuda_backend(eg_syms *syms, const eg_options *options, const eg_target *target, const eg_target *card) {
  cuda_backend *backend = EG_NEW(syms->scope, cuda_backend, 1);
  *backend = (cuda_backend){.base = {.widest_tile = EG_CUDA_WIDEST_TILE,
                                     .widest_row = eg_widest_row(target),
                                     .most_a_parts = MOST_A_PARTS,
                                     .most_b_parts = MOST_B_PARTS,
                                     .choose_tiles = choose_tiles},
                            .syms = syms,
                            .options = options,
                            .target = target,
                            .card = card};
  return &backend->base;
}

// Generates one launch for the stage in hand and those that join it, sets its estimate, and returns their number.
static int generate_products(eg_generator *generator, eg_stage *stage) {
  eg_stage_choice *choices = stage->schedule;
  eg_sibling siblings[EG_MOST_JOINED] = {{0}};
  for (int i = 0; i < choices->joined; i++) siblings[i] = (eg_sibling){&choices[i].problem, choices[i].schedule};
  // The choice could only guess the parameters, from other tiles and before partial results had their places.
  const int count = choices->joined > 1 ? eg_count_fitting(*generator, siblings, choices->joined) : 1;
  if (count < choices->joined) {
    choices[count].joined = choices->joined - count;
    choices[count].apart = EG_LACKS_PARAMETER_ROOM;
  }
  const eg_schedule *schedule = choices->schedule;
  if (count > 1) {
    eg_generate_joint(generator, siblings, count);
    stage->microseconds = eg_joint_microseconds(eg_joint_model_new(generator->scope, count), siblings);
  } else {
    stage->microseconds = schedule->microseconds;
    const eg_stage *fed = eg_transpose_scale_tables(generator, &choices->problem, schedule, &stage->microseconds);
    schedule->family->generate(generator, &choices->problem, schedule,
                               eg_analyse_epilogue(generator->syms, generator->options, fed, schedule->swapped));
  }
  if (choices->apart) {
    eg_launch_note *note = &generator->report->launches[generator->report->launch_count - 1];
    note->purpose = eg_format(generator->scope, "%s; apart from stage %d, because %s", note->purpose, generator->stage,
                              choices->apart);
  }
  return count;
}

const eg_cuda_program *eg_cuda_generate(eg_backend *base, eg_stage_list stages, eg_workspace *workspace,
                                        eg_report *report) {
  eg_generator generator = generator_of((const cuda_backend *)base);
  generator.workspace = workspace;
  generator.program = EG_NEW(generator.scope, eg_cuda_program, 1);
  generator.report = report;
  while (generator.stage < stages.count) {
    eg_stage *stage = stages.stages[generator.stage];
    if (!stage->product) eg_generate_pass(&generator, stage, stage->reason ? stage->reason : "the epilogue");
    generator.stage += stage->product ? generate_products(&generator, stage) : 1;
  }
  if (base->main_stage) {
    const eg_stage_choice *chosen = base->main_stage->schedule;
    eg_report_candidates(generator.scope, chosen->candidates, chosen->candidate_count, chosen->best, report);
  }
  if (!report->kernel) report->kernel = report->launch_count ? report->launches[0].name : "none";
  return generator.program;
}
