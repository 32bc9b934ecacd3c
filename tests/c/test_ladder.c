// With max_m, a few kernels serve every M, and the workspace for max_m rows is enough for all. Nothing is compiled.
#include "plan/planning.h"
#include "requests.h"
#include "tensors.h"

enum { N = 1024, K = 8192 };

typedef struct setting {
  const char *target, *epilogue;
  int64_t example_m, max_m;
  int least_kernels;
} setting;

typedef struct layer {
  int64_t a_shape[2], s_shape[2];
  eg_tensor inputs[3];
} layer;

static eg_arguments layer_for(layer *self, int64_t m) {
  static const int64_t b_shape[] = {K, N}, b_strides[] = {1, K};
  *self = (layer){{m, K},
                  {m, 1},
                  {{sizeof(eg_tensor), "a", NULL, EG_BF16, EG_CPU, 0, 2, self->a_shape},
                   {sizeof(eg_tensor), "b", NULL, EG_BF16, EG_CPU, 0, 2, b_shape, b_strides},
                   {sizeof(eg_tensor), "s", NULL, EG_F32, EG_CPU, 0, 2, self->s_shape}}};
  return *QUERY(self->inputs);
}

static size_t workspace_for(const eg_plan *plan, int64_t m) {
  layer storage;
  const eg_arguments arguments = layer_for(&storage, m);
  size_t bytes = 0;
  SUCCEEDS(eg_plan_workspace_size(plan, &arguments, &bytes));
  return bytes;
}

static void test_setting(eg_scope *scope, void *context) {
  const setting *given = context;
  eg_plan *plan = (eg_plan *)scope;
  layer storage;
  const eg_arguments examples = layer_for(&storage, given->example_m);
  const eg_options options = {sizeof options, given->target, .max_m = given->max_m};
  plan->request = request_of(scope, given->epilogue, &examples, &options);
  eg_build_ladder(plan);
  eg_bound_workspace(plan);
  eg_make_dispatcher(plan);

  const int count = plan->dispatcher.variant_count;
  const int kernels = eg_list_kernels(scope, plan->builds, count).count;
  assert(kernels >= given->least_kernels && kernels <= 8 * plan->example->report.launch_count);
  assert(plan->builds[0]->first_row == 0 && plan->builds[count - 1]->last_row == INT64_MAX);
  for (int i = 1; i < count; i++) assert(plan->builds[i]->first_row == plan->builds[i - 1]->last_row + 1);
  assert(plan->example->first_row <= given->example_m && given->example_m <= plan->example->last_row);

  const size_t bound = workspace_for(plan, given->max_m);
  for (int64_t m = 0; m < given->max_m; m++) assert(workspace_for(plan, m) <= bound);
  assert(workspace_for(plan, 3 * given->max_m) >= bound);
}

int main(void) {
  setting settings[] = {
      {"sm_90a", "accum * s", 1, 16384, 3},
      {"sm_90a", "softmax(accum * s, -1)", 300, 1001, 2},
      {"sm_90a", "accum * s", 50, 3, 1},
      {"cpu", "sum(accum * s, dim=0)", 7, 500, 0},
  };
  for (int i = 0; i < EG_COUNT(settings); i++) {
    eg_plan plan = {0};
    SUCCEEDS(eg_scope_try(&plan.scope, test_setting, &settings[i]));
    eg_scope_free(&plan.scope);
  }
  return 0;
}
