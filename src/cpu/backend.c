#include "cpu/backend.h"

#include "base/text.h"
#include "cpu/kernel.h"
#include "cpu/machine.h"
#include "cpu/pack.h"
#include "cpu/pool.h"

enum { MOST_A_PARTS = 4, MOST_B_PARTS = 8 };

typedef struct family {
  const eg_cpu_isa *isa;
  eg_cpu_feature feature;
  bool quads;                            // for integer products only
  double multiply_adds_per_microsecond;  // on one thread, roughly; it only ranks the candidates
} family;

// Fastest first.
static const family families[] = {
#ifdef __x86_64__
    {&eg_cpu_avx512, EG_HAS_AVX512_VNNI, true, 300e3},
    {&eg_cpu_avx512, EG_HAS_AVX512, false, 80e3},
    {&eg_cpu_avx2, EG_HAS_AVX2, false, 40e3},
#endif
    {&eg_cpu_portable, EG_HAS_BASELINE, false, 12e3},
};

typedef struct cpu_backend {
  eg_backend interface;
  eg_syms *syms;
  const eg_options *options;
} cpu_backend;

// A stage's schedule.
typedef struct choice {
  const family *family;
  eg_candidate *candidates;
  int candidate_count, best;
} choice;

struct eg_cpu_program {
  eg_cpu_kernel *kernels;
  int kernel_count;
  eg_sym scratch;  // the stages run one after another, so they share it
};

static const char *kernel_name(eg_scope *scope, const eg_stage *stage, const family *f) {
  const eg_product *product = stage->product;
  if (!product) return eg_format(scope, "cpu_%s_pass", f->isa->name);
  return eg_format(scope, "cpu_%s_%s%s_%s_%dx%d", f->isa->name, f->quads ? "vnni_" : "", eg_type_name(product->a.type),
                   eg_type_name(product->b.type), f->isa->kernel_rows, f->isa->kernel_cols);
}

static double estimate_microseconds(const eg_syms *syms, const eg_stage *stage, const family *f) {
  double work = (double)eg_sym_example(syms, stage->rows) * (double)eg_sym_example(syms, stage->cols);
  const eg_product *product = stage->product;
  if (!product || product->offsets.grouping != EG_GROUPS_SPLIT_K) work *= (double)eg_sym_example(syms, stage->batches);
  if (product) work *= (double)eg_sym_example(syms, product->k) * product->a.parts * product->b.parts;
  return (work + 1) / f->multiply_adds_per_microsecond / (double)eg_greatest(syms->example.processors, 1);
}

static eg_candidate describe(const eg_syms *syms, const eg_stage *stage, const family *f) {
  return (eg_candidate){.name = kernel_name(syms->scope, stage, f),
                        .microseconds = estimate_microseconds(syms, stage, f),
                        .family = "cpu",
                        .schedule = eg_format(syms->scope, "%s%s", f->isa->name, f->quads ? "_vnni" : ""),
                        .tile = {f->isa->kernel_rows, f->isa->kernel_cols, 1},
                        .cluster = {1, 1},
                        .k_split = 1,
                        .spread = 1};
}

// The options choose among the kernels for a product. Other stages take the fastest kernel there is.
static choice *choose(const cpu_backend *self, const eg_stage *stage) {
  eg_scope *scope = self->syms->scope;
  const family *usable[EG_COUNT(families)];
  choice *result = EG_NEW(scope, choice, 1);
  result->candidates = EG_NEW(scope, eg_candidate, EG_COUNT(families));
  for (const family *f = families; f < families + EG_COUNT(families); f++) {
    if (!eg_cpu_has(f->feature) || (f->quads && !(stage->product && stage->product->integer))) continue;
    usable[result->candidate_count] = f;
    result->candidates[result->candidate_count++] = describe(self->syms, stage, f);
  }
  if (stage->product) {
    result->best =
        eg_filter_candidates(scope, self->options, self->interface.preferred, stage == self->interface.main_stage,
                             result->candidates, result->candidate_count);
  }
  result->family = usable[result->best];
  return result;
}

static void choose_tiles(eg_backend *backend, eg_stage_list siblings) {
  const cpu_backend *self = (cpu_backend *)backend;
  for (int i = 0; i < siblings.count; i++) {
    eg_stage *stage = siblings.stages[i];
    choice *chosen = choose(self, stage);
    stage->schedule = chosen;
    stage->microseconds = chosen->candidates[chosen->best].microseconds;
    eg_cpu_choose_tile(self->syms, stage, chosen->family->isa);
  }
}

eg_backend *eg_cpu_backend(eg_syms *syms, const eg_options *options) {
  eg_must(syms->scope, eg_cpu_check_environment());
  cpu_backend *self = EG_NEW(syms->scope, cpu_backend, 1);
  *self = (cpu_backend){.interface = {.widest_tile = EG_CPU_WIDEST_TILE,
                                      .most_a_parts = MOST_A_PARTS,
                                      .most_b_parts = MOST_B_PARTS,
                                      .choose_tiles = choose_tiles},
                        .syms = syms,
                        .options = options};
  return &self->interface;
}

static void prepare_kernel(const cpu_backend *self, const eg_stage *stage, const family *f, eg_workspace *workspace,
                           eg_cpu_kernel *kernel) {
  kernel->isa = f->isa;
  kernel->script = eg_cpu_write_script(self->syms->scope, stage, f->isa, self->options->precise);
  if (!stage->product) {
    eg_cpu_prepare_pass(self->syms, kernel);
    return;
  }
  if (f->quads)
    kernel->packing = stage->product->a.type == EG_I8 ? EG_PACK_SIGNED_QUADS : EG_PACK_UNSIGNED_QUADS;
  else
    kernel->packing = stage->product->integer ? EG_PACK_PAIRS : EG_PACK_FLOATS;
  eg_cpu_prepare_product(self->syms, workspace, kernel);
}

// Passes follow the main stage's instruction set, so that one `allow` decides for the whole plan.
static const choice *leading_choice(const cpu_backend *self) {
  const eg_stage *stage = self->interface.main_stage;
  return stage ? stage->schedule : choose(self, &(eg_stage){0});
}

const eg_cpu_program *eg_cpu_prepare(eg_backend *backend, eg_stage_list stages, eg_workspace *workspace,
                                     eg_report *report) {
  const cpu_backend *self = (cpu_backend *)backend;
  eg_syms *syms = self->syms;
  eg_cpu_program *program = EG_NEW(syms->scope, eg_cpu_program, 1);
  *program = (eg_cpu_program){EG_NEW(syms->scope, eg_cpu_kernel, stages.count), stages.count};
  *report = (eg_report){.launches = EG_NEW(syms->scope, eg_launch_note, stages.count), .launch_count = stages.count};
  const choice *leader = leading_choice(self);
  eg_report_candidates(syms->scope, leader->candidates, leader->candidate_count, leader->best, report);
  eg_sym words = EG_SYM_ZERO;
  for (int i = 0; i < stages.count; i++) {
    const eg_stage *stage = stages.stages[i];
    const choice *chosen = stage->product ? stage->schedule : leader;
    report->launches[i] =
        (eg_launch_note){.name = kernel_name(syms->scope, stage, chosen->family),
                         .purpose = stage->product ? "the product and its epilogue" : "a pass over memory",
                         .stage = i};
    eg_cpu_kernel *kernel = &program->kernels[i];
    prepare_kernel(self, stage, chosen->family, workspace, kernel);
    eg_sym thread_words = eg_sym_add(syms, eg_sym_constant(syms, eg_cpu_register_words(kernel)), kernel->buffer_words);
    words = eg_sym_max(syms, words, eg_sym_mul(syms, thread_words, kernel->threads));
  }
  program->scratch = eg_workspace_take(workspace, eg_sym_times(syms, words, sizeof(eg_word)));
  eg_cpu_pool_grow((int)eg_least(syms->example.processors, eg_cpu_thread_limit()));
  return program;
}

const eg_cpu_program *eg_cpu_copy_program(eg_scope *scope, const eg_cpu_program *program) {
  eg_cpu_program *copy = EG_COPY(scope, program, 1);
  copy->kernels = EG_NEW(scope, eg_cpu_kernel, program->kernel_count);
  for (int i = 0; i < program->kernel_count; i++) copy->kernels[i] = eg_cpu_copy_kernel(scope, &program->kernels[i]);
  return copy;
}

eg_status eg_cpu_run(const eg_cpu_program *program, const int64_t *values) {
  for (const eg_cpu_kernel *kernel = program->kernels; kernel < program->kernels + program->kernel_count; kernel++) {
    eg_cpu_scratch scratch = {eg_cpu_pointer(values[program->scratch]),
                              eg_cpu_register_words(kernel) + values[kernel->buffer_words]};
    (kernel->script.stage->product ? eg_cpu_run_product : eg_cpu_run_pass)(kernel, values, scratch);
  }
  return EG_OK;
}
