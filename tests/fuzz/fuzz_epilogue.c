// Any text as an epilogue: it is refused with a message, or else runs on the CPU with the right result and becomes
// GPU kernel source. An input's first letter chooses its shape and its last letter its type, so the text decides all.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "plan/planning.h"

enum {
  BATCH = 2,
  M = 5,
  N = 24,
  K = 8,
  SCALED_K = 40,
  GROUPS = 3,
  ELEMENTS = GROUPS * SCALED_K * N,
  MOST_BYTES_RUN = 1 << 14
};

typedef struct trial {
  const char *text;
  eg_tensor inputs[EG_OPERAND_COUNT + EG_MAX_INPUTS + 1], outputs[EG_MAX_OUTPUTS];
  eg_arguments arguments;
  eg_plan *plan, draft;
} trial;

static eg_type type_named_by(const char *name) {
  switch (name[strlen(name) - 1]) {
    case 'i': return EG_I32;
    case 'l': return EG_I64;
    case 'L': return EG_U64;
    case 'w': return EG_U32;
    case 't': return EG_I16;
    case 'd': return EG_F64;
    case 'u': return EG_U8;
    case 'm': return EG_BOOL;
    case 'h': return EG_F16;
    case 'q': return EG_E4M3;
    default: return EG_F32;
  }
}

static eg_tensor new_input(eg_scope *scope, const char *name, eg_type type, int rank, const int64_t *shape) {
  double values[ELEMENTS];
  int count = 1;
  for (int axis = 0; axis < rank; axis++) count *= (int)shape[axis];
  for (int i = 0; i < count; i++) values[i] = (i * i + i / 3 + (unsigned char)*name) % 7 - 3;
  void *data = EG_NEW(scope, int64_t, count);
  eg_must(scope, eg_convert(type, data, EG_F64, values, count));
  return (eg_tensor){sizeof(eg_tensor), name, data, type, EG_CPU, 0, rank, shape};
}

static eg_tensor input_named(eg_scope *scope, const char *name) {
  static const int64_t whole[] = {BATCH, M, N}, rows[] = {M, 1}, half[] = {N / 2}, groups[] = {GROUPS, N};
  const eg_type type = type_named_by(name);
  switch (*name) {
    case 's': return new_input(scope, name, type, 0, NULL);
    case 'r': return new_input(scope, name, type, 2, rows);
    case 'h': return new_input(scope, name, type, 1, half);
    case 'B': return new_input(scope, name, type, 3, whole);
    case 'C': return new_input(scope, name, type, 2, whole + 1);
    case 'e': return new_input(scope, name, type, 1, groups);
    case 'E': return new_input(scope, name, type, 2, groups);
    default: return new_input(scope, name, type, 1, whole + 2);
  }
}

// Blocks of 32 along K and of a few lines, which leaves the last ones ragged.
static const eg_tensor *new_table(eg_scope *scope, const char *name, eg_tensor *operand, bool is_b) {
  int64_t *shape = EG_NEW(scope, int64_t, operand->rank);
  memcpy(shape, operand->shape, (size_t)operand->rank * sizeof *shape);
  operand->block[is_b] = is_b ? 5 : 2;
  operand->block[!is_b] = 32;
  for (int i = 0; i < 2; i++) shape[operand->rank - 2 + i] = (shape[operand->rank - 2 + i] - 1) / operand->block[i] + 1;
  eg_tensor *table = EG_NEW(scope, eg_tensor, 1);
  *table = new_input(scope, name, EG_F32, operand->rank, shape);
  return table;
}

static bool says(const trial *self, const char *word) { return strstr(self->text, word) != NULL; }

// The words "batched", "integer", "scaled", "experts" and "segments", in a comment say, change the product. The last
// two divide M and K into groups.
static void make_operands(eg_scope *scope, trial *self) {
  static const int64_t a_shapes[][3] = {{BATCH, M, K}, {BATCH, M, SCALED_K}};
  static const int64_t b_shapes[][3] = {{GROUPS, K, N}, {GROUPS, SCALED_K, N}};
  const bool batched = says(self, "batched"), integer = says(self, "integer"), scaled = says(self, "scaled");
  const bool experts = says(self, "experts");
  eg_tensor *a = &self->inputs[0], *b = &self->inputs[1];
  *a = new_input(scope, "a", integer ? EG_I8 : EG_BF16, 2 + batched, a_shapes[scaled] + !batched);
  *b = new_input(scope, "b", integer || scaled ? EG_I8 : EG_BF16, 2 + experts, b_shapes[scaled] + !experts);
  if (!scaled) return;
  if (integer) a->scale = new_table(scope, "scale", a, false);
  b->scale = new_table(scope, "scale", b, true);
  b->zero = new_table(scope, "zero", b, true);
}

static void make_inputs(eg_scope *scope, trial *self) {
  static int32_t ends[GROUPS] = {2, 1, 4};
  static const int64_t groups = GROUPS;
  const eg_program *program = eg_parse(scope, self->text);
  make_operands(scope, self);
  for (int i = 0; i < program->input_count; i++) {
    self->inputs[EG_OPERAND_COUNT + i] = input_named(scope, program->inputs[i]);
  }
  self->arguments =
      (eg_arguments){sizeof(eg_arguments), self->inputs, EG_OPERAND_COUNT + program->input_count, self->outputs};
  if (!says(self, "experts") && !says(self, "segments")) return;
  self->inputs[self->arguments.input_count++] =
      (eg_tensor){sizeof(eg_tensor), "offsets", ends, EG_I32, EG_CPU, 0, 1, &groups};
}

// Returns false if they are too large to be worth computing.
static bool make_outputs(eg_scope *scope, trial *self) {
  for (int i = 0; i < eg_plan_output_count(self->plan); i++) {
    eg_output_info *info = EG_NEW(scope, eg_output_info, 1);
    info->size = sizeof *info;
    assert(eg_plan_output_info(self->plan, &self->arguments, i, info) == EG_OK);
    double bytes = eg_type_bits(info->type) / 8.0;
    for (int axis = 0; axis < info->rank; axis++) bytes *= (double)info->shape[axis];
    if (bytes > MOST_BYTES_RUN) return false;
    void *data = eg_allocate(scope, (size_t)bytes, 1);
    self->outputs[i] = (eg_tensor){sizeof(eg_tensor), info->name, data, info->type, EG_CPU, 0, info->rank, info->shape};
  }
  self->arguments.output_count = eg_plan_output_count(self->plan);
  return true;
}

static bool is_small(const eg_build *build) {
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    const eg_sym sizes[] = {stage->batches, stage->rows, stage->cols};
    double points = 1;
    for (int axis = 0; axis < EG_COUNT(sizes); axis++) points *= (double)eg_sym_example(build->syms, sizes[axis]);
    if (points > MOST_BYTES_RUN) return false;
  }
  return true;
}

static void run_and_check(eg_scope *scope, const trial *self) {
  size_t bytes = 0;
  assert(eg_plan_workspace_size(self->plan, &self->arguments, &bytes) == EG_OK);
  const eg_status status = eg_plan_run(self->plan, &self->arguments, eg_allocate(scope, bytes, 1), bytes, NULL);
  assert(status == EG_OK || strstr(eg_last_error(), "the host scalar"));
  eg_must(scope, status);
  eg_check_report report = {sizeof report};
  eg_must(scope, eg_plan_check(self->plan, &self->arguments, &report));
  if (report.wrong) eg_raise(scope, EG_INTERNAL, "%s", report.first_wrong);
}

static void generate_kernels(eg_scope *scope, const trial *self, const char *target) {
  eg_request request = self->draft.request;
  request.card = request.target = eg_target_named(target);
  request.processors = request.target->processors;
  eg_schedule_formulas(eg_build_program(scope, &request, 0, false), &request.signature);
}

static void describe(eg_scope *scope, void *draft) {
  (void)scope;
  for (int what = 0; what < EG_DESCRIPTION_COUNT; what++) assert(eg_describe_draft(draft, (eg_description)what));
}

static void try_epilogue(eg_scope *scope, void *context) {
  trial *self = context;
  make_inputs(scope, self);
  eg_must(scope, eg_plan_create(self->text, &self->arguments, NULL, &self->plan));
  eg_must(scope, eg_redraft_plan(self->plan, &self->draft));
  eg_must(scope, eg_scope_try(&self->draft.scope, describe, &self->draft));
  if (is_small(self->draft.example) && make_outputs(scope, self)) run_and_check(scope, self);
  generate_kernels(scope, self, strlen(self->text) % 2 ? "sm_90a" : "sm_80");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = strndup((const char *)data, size);
  assert(text);
  trial self = {text};
  eg_scope scope = {0};
  const eg_status status = eg_scope_try(&scope, try_epilogue, &self);
  const bool is_refusal = (status == EG_INVALID || status == EG_UNSUPPORTED) && *eg_last_error();
  if (status != EG_OK && !is_refusal) {
    (void)fprintf(stderr, "status %d: %s\n", status, eg_last_error());
    abort();
  }
  eg_scope_free(&self.draft.scope);
  eg_plan_destroy(self.plan);
  eg_scope_free(&scope);
  free(text);
  return 0;
}
