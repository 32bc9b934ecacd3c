#include "runtime/dispatch.h"

#include "runtime/error.h"
#include "runtime/overlap.h"
#include "runtime/types.h"

static const char *scalar_kind(eg_type type) {
  return eg_type_is_float(type) ? "float" : type == EG_U64 ? "u64" : "integer, of a type other than u64";
}

// A host scalar's type matters only as far as it decides how the value is read.
static eg_status check_kind(const eg_parameter *parameter, const eg_passed *passed, bool is_output) {
  const char *name = parameter->name;
  if (parameter->host_scalar) {
    const bool same_kind = eg_number_type(passed->type) == eg_number_type(parameter->type);
    if (passed->host_scalar && same_kind && !eg_type_is_for_operands(passed->type)) return EG_OK;
    return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "'%s' is a host %s", name, scalar_kind(parameter->type));
  }
  if (passed->host_scalar) return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "'%s' is a tensor, not a host scalar", name);
  if (passed->type != parameter->type && passed->type != EG_NO_TYPE) {
    return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "'%s' is %s, not %s", name, eg_type_name(parameter->type),
                   eg_type_name(passed->type));
  }
  if (is_output || passed->rank == parameter->rank) return EG_OK;
  return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "'%s' has %d axes, not %d", name, parameter->rank, passed->rank);
}

eg_status eg_settle_output(const eg_parameter *parameter, const eg_sym *sizes, const int64_t *values,
                           eg_binding *binding, int argument) {
  const eg_passed *passed = &binding->passed[argument];
  eg_view *view = &binding->views[argument];
  const bool absent = passed->type == EG_NO_TYPE;
  int64_t shape[EG_MAX_RANK];
  bool same = passed->rank == parameter->rank;
  for (int axis = 0; axis < parameter->rank; axis++) {
    shape[axis] = values[sizes[axis]];
    if (absent) view->shape[axis] = shape[axis];
    same = same && view->shape[axis] == shape[axis];
  }
  if (absent) return eg_bind_absent_output(parameter, view);
  if (same) return EG_OK;
  return eg_fail(EG_INVALID, "the output '%s' has shape %s, but the epilogue gives it %s", parameter->name,
                 eg_print_sizes(view->shape, passed->rank).text, eg_print_sizes(shape, parameter->rank).text);
}

// A failed guard is no error yet, since another variant may serve: EG_REPLAN comes without a message.
static eg_status run_phase(const eg_variant *variant, eg_phase_kind kind, const eg_call *call, int64_t *values,
                           const char **broken_rule) {
  const eg_phase *phase = &variant->phases[kind];
  const bool fits = eg_evaluate_some(variant->formulas, phase->positions, phase->position_count, call, values);
  for (int i = 0; i < phase->guard_count; i++) {
    if (values[phase->guards[i].holds]) continue;
    if (kind != EG_PHASE_ROWS || !*broken_rule) *broken_rule = phase->guards[i].rule;
    return EG_REPLAN;
  }
  return fits ? EG_OK : eg_fail(EG_INVALID, "the sizes are too large: a size or an offset overflows 64 bits");
}

static eg_status try_variant(const eg_signature *signature, const eg_variant *variant, eg_binding *binding,
                             const eg_call *call, int64_t *values, const char **broken_rule) {
  EG_TRY(run_phase(variant, EG_PHASE_ROWS, call, values, broken_rule));
  EG_TRY(run_phase(variant, EG_PHASE_INPUTS, call, values, broken_rule));
  for (int i = 0; i < signature->output_count; i++) {
    const int argument = signature->input_count + i;
    const eg_sym *sizes = &variant->output_sizes[(size_t)i * EG_MAX_RANK];
    EG_TRY(eg_settle_output(&signature->parameters[argument], sizes, values, binding, argument));
  }
  return run_phase(variant, EG_PHASE_OUTPUTS, call, values, broken_rule);
}

static eg_status choose(const eg_dispatcher *dispatcher, eg_binding *binding, const eg_call *call, int64_t *values,
                        eg_choice *choice) {
  const eg_signature *signature = &dispatcher->signature;
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    EG_TRY(check_kind(&signature->parameters[i], &binding->passed[i], i >= signature->input_count));
  }
  const char *broken_rule = NULL;
  for (int i = 0; i < dispatcher->variant_count; i++) {
    const eg_variant *variant = &dispatcher->variants[i];
    const eg_status status = try_variant(signature, variant, binding, call, values, &broken_rule);
    if (status == EG_REPLAN) continue;
    EG_TRY(status);
    *choice = (eg_choice){i, eg_workspace_to_ask_for((size_t)values[variant->workspace_bytes])};
    return EG_OK;
  }
  return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "%s", broken_rule);
}

eg_status eg_dispatch(const eg_dispatcher *dispatcher, eg_binding *binding, int processors, int64_t *values,
                      eg_choice *choice) {
  return choose(dispatcher, binding,
                &(eg_call){.arguments = binding->views, .workspace = EG_WORKSPACE_ALIGNMENT, .processors = processors},
                values, choice);
}

eg_status eg_dispatch_run(const eg_dispatcher *dispatcher, eg_binding *binding, int processors, int withheld,
                          const void *workspace, size_t workspace_bytes, int64_t *values, eg_choice *choice) {
  const uintptr_t aligned = ((uintptr_t)workspace + EG_WORKSPACE_ALIGNMENT - 1) & -(uintptr_t)EG_WORKSPACE_ALIGNMENT;
  const eg_call call = {
      .arguments = binding->views, .workspace = (int64_t)aligned, .processors = processors, .withheld = withheld};
  EG_TRY(eg_bind_memory(&dispatcher->signature, binding));
  EG_TRY(choose(dispatcher, binding, &call, values, choice));
  if (choice->workspace_bytes > (workspace ? workspace_bytes : 0)) {
    return eg_fail(EG_INVALID, "the workspace has %zu bytes, but this call needs %zu", workspace ? workspace_bytes : 0,
                   choice->workspace_bytes);
  }
  const eg_variant *variant = &dispatcher->variants[choice->variant];
  EG_TRY(eg_check_overlaps(&dispatcher->signature, binding, variant->may_replace, call.workspace,
                           values[variant->workspace_bytes]));
  const char *broken_rule = NULL;
  const eg_status status = run_phase(variant, EG_PHASE_LAUNCH, &call, values, &broken_rule);
  return status == EG_REPLAN ? eg_fail(EG_INVALID, "%s", broken_rule) : status;
}
