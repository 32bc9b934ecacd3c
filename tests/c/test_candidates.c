// Every listed candidate can be forced, and the choice does not depend on where host examples lie. Nothing is compiled.
#include "base/text.h"
#include "plan/planning.h"
#include "requests.h"
#include "tensors.h"

enum { GROUPS = 3, M = 48, N = 256, K = 1024, BLOCK = 128, MOST_FORCED = 6 };

typedef struct kind {
  eg_type a, b;
  bool scaled;
} kind;

typedef struct setting {
  kind kind;
  const char *target, *epilogue;
  bool grouped;
  int64_t max_m;
} setting;

static _Alignas(256) char memory[4][512];

static eg_plan *plan_for(eg_scope *outer, const setting *given, const char *allow, size_t shift) {
  static const int64_t b_shape[] = {GROUPS, K, N}, b_strides[] = {(int64_t)K * N, 1, K};
  static const int64_t scale_shape[] = {GROUPS, K / BLOCK, N};
  const int skip = !given->grouped;
  const eg_tensor scale = {
      sizeof scale, NULL, memory[3] + shift, EG_F32, .rank = 3 - skip, .shape = scale_shape + skip};
  eg_tensor inputs[] = {
      TENSOR("a", memory[0] + shift, given->kind.a, M, K),
      {sizeof(eg_tensor), "b", memory[1] + shift, given->kind.b, EG_CPU, 0, 3 - skip, b_shape + skip, b_strides + skip},
      given->grouped ? TENSOR("bias", memory[2] + shift, EG_F32, GROUPS, N)
                     : TENSOR("bias", memory[2] + shift, EG_F32, N),
      TENSOR("offsets", NULL, EG_I32, GROUPS),
  };
  if (given->kind.scaled) {
    inputs[1].scale = &scale;
    inputs[1].block[0] = BLOCK;
    inputs[1].block[1] = 1;
  }
  const eg_arguments examples = {sizeof examples, inputs, EG_COUNT(inputs) - skip};
  const eg_options options = {sizeof options, given->target, .max_m = given->max_m, .allow = allow};
  eg_plan *plan = EG_NEW(outer, eg_plan, 1);  // its scope has no handler, so an error ends the test
  plan->request = request_of(&plan->scope, given->epilogue, &examples, &options);
  eg_build_ladder(plan);
  eg_make_dispatcher(plan);
  size_t bytes = 0;
  SUCCEEDS(eg_plan_workspace_size(plan, &examples, &bytes));
  return plan;
}

static void test_forcing(eg_scope *scope, const setting *given, const eg_report *report) {
  int count = 0;
  while (count < report->candidate_count && !report->candidates[count].dropped) count++;
  assert(count > 0 && !strstr(report->kernel, "_scaled") == (!given->kind.scaled || strcmp(given->target, "cpu") == 0));
  for (int i = 0; i < count && i < MOST_FORCED; i++) {
    const char *name = report->candidates[count > MOST_FORCED ? random_between(0, count - 1) : i].name;
    eg_plan *plan = plan_for(scope, given, eg_format(scope, "^%s$", name), 0);
    for (int j = 0; j < plan->dispatcher.variant_count; j++) assert(strcmp(plan->builds[j]->report.kernel, name) == 0);
    eg_scope_free(&plan->scope);
  }
}

static void test_addresses(eg_scope *scope, const setting *given, const eg_build *usual) {
  for (size_t shift = 4; usual->cuda && shift < 128; shift *= 4) {
    eg_plan *plan = plan_for(scope, given, NULL, shift);
    const eg_build *build = plan->example;
    assert(build->report.candidate_count == usual->report.candidate_count);
    assert(build->syms->guard_count == usual->syms->guard_count);
    assert(build->cuda->kernel_count == usual->cuda->kernel_count);
    for (int i = 0; i < build->cuda->kernel_count; i++) {
      assert(strcmp(build->cuda->kernels[i].text, usual->cuda->kernels[i].text) == 0);
    }
    eg_scope_free(&plan->scope);
  }
}

static void test_setting(eg_scope *scope, void *context) {
  eg_plan *plan = plan_for(scope, context, NULL, 0);
  test_forcing(scope, context, &plan->example->report);
  test_addresses(scope, context, plan->example);
  eg_scope_free(&plan->scope);
}

int main(void) {
  static const kind kinds[] = {
      {EG_BF16, EG_BF16}, {EG_U8, EG_I8}, {EG_I8, EG_I8, true}, {EG_E4M3, EG_E4M3, true}, {EG_BF16, EG_U4, true},
  };
  static const char *const targets[] = {"cpu", "sm_90a", "sm_80"};
  static const setting settings[] = {
      {.epilogue = "accum[::-1] + per_group(bias)", .grouped = true},
      {.epilogue = "accum - mean(accum, dim=0) + per_group(bias)", .grouped = true},
      {.epilogue = "per_group(bias)[::-1], softmax(accum, -1)", .grouped = true},
      {.epilogue = "accum[:8] + bias, sum(accum[8:, :64], dim=-1)"},
      {.epilogue = "gelu(accum + bias)", .max_m = 256},
  };
  for (int i = 0; i < EG_COUNT(kinds) * EG_COUNT(targets) * EG_COUNT(settings); i++) {
    setting given = settings[i % EG_COUNT(settings)];
    given.target = targets[i / EG_COUNT(settings) % EG_COUNT(targets)];
    given.kind = kinds[i / EG_COUNT(settings) / EG_COUNT(targets)];
    eg_scope scope = {0};
    SUCCEEDS(eg_scope_try(&scope, test_setting, &given));
    eg_scope_free(&scope);
  }
  return 0;
}
