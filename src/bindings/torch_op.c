// torch.ops.epigemm: any problem as a PyTorch operator, by way of the plan cache.
#include <pthread.h>
#include <stdio.h>

#include "base/scope.h"
#include "bindings/parsed.h"
#include "runtime/binding.h"
#include "runtime/error.h"
#include "runtime/torch/tensors.h"

// AOTInductor can pass neither an empty list nor a float that is not finite. So `scalars` holds their count, and then
// for each its eg_type and its 64 bits. Saved programs store these arguments.
#define ARGUMENTS "Tensor[] tensors, SymInt[] scalars, str problem"
enum { TENSORS, SCALARS, PROBLEM, OUT };
enum { WORDS_PER_SCALAR = 2 };

typedef struct operator_call {
  const uint64_t *stack;
  const eg_problem *problem;
  eg_tensor inputs[EG_MAX_PROBLEM_INPUTS];
  int input_count;
  union {
    uint64_t bits;
    bool truth;
  } scalars[EG_MAX_PROBLEM_INPUTS];
  eg_arrangement arrangement;

  eg_tensor outputs[EG_MAX_ARGUMENTS];
  int64_t strides[EG_MAX_ARGUMENTS][EG_MAX_RANK];
  void *results[EG_MAX_ARGUMENTS];  // handles that the call owns
  int result_count;
  const eg_cached_plan *plan, *plan_for_outputs;
  void *stream;
} operator_call;

// ---- Lists. Reading one fails only past its end. ----

static size_t size_of(uint64_t list) {
  size_t size = 0;
  eg_torch()->torch_list_size(eg_torch_handle(list), &size);
  return size;
}

static uint64_t item_of(uint64_t list, size_t index) {
  uint64_t item = 0;
  eg_torch()->torch_list_get_item(eg_torch_handle(list), index, &item);
  return item;
}

static void delete_tensors(uint64_t list) {
  for (size_t i = size_of(list); i-- > 0;)
    eg_torch()->aoti_torch_delete_tensor_object(eg_torch_handle(item_of(list, i)));
  eg_torch()->torch_delete_list(eg_torch_handle(list));
}

// ---- Arguments ----

static eg_status read_problem(operator_call *call) {
  void *string = eg_torch_handle(call->stack[PROBLEM]);
  const char *text = NULL;
  size_t length = 0;
  eg_torch()->torch_string_c_str(string, &text);
  eg_torch()->torch_string_length(string, &length);
  return eg_parse_once(text, length, &call->problem);
}

static eg_status read_scalar(operator_call *call, size_t index) {
  const uint64_t type = item_of(call->stack[SCALARS], 1 + WORDS_PER_SCALAR * index);
  const uint64_t bits = item_of(call->stack[SCALARS], 2 + WORDS_PER_SCALAR * index);
  if (type != EG_BOOL && type != EG_I64 && type != EG_U64 && type != EG_F64) {
    return eg_fail(EG_INVALID, "scalar %zu has the type %lld, which is none of bool, i64, u64 and f64", index,
                   (long long)type);
  }
  call->scalars[index].bits = bits;
  if (type == EG_BOOL) call->scalars[index].truth = bits != 0;
  call->inputs[call->input_count++] =
      (eg_tensor){.size = sizeof(eg_tensor), .data = &call->scalars[index], .type = (eg_type)type};
  return EG_OK;
}

static eg_status read_inputs(operator_call *call) {
  const size_t scalars = (size_t)eg_problem_declaration(call->problem)->scalar_count;
  const size_t tensors = (size_t)eg_problem_input_count(call->problem) - scalars;
  const size_t words = size_of(call->stack[SCALARS]);
  if (size_of(call->stack[TENSORS]) != tensors) {
    return eg_fail(EG_INVALID, "the problem takes %zu tensors, but the call has %zu", tensors,
                   size_of(call->stack[TENSORS]));
  }
  if (words != 1 + WORDS_PER_SCALAR * scalars || item_of(call->stack[SCALARS], 0) != scalars) {
    return eg_fail(EG_INVALID, "the problem takes %zu scalars: pass that count, and then a type and a value for each",
                   scalars);
  }
  for (int i = 0; i < (int)tensors; i++) {
    void *handle = eg_torch_handle(item_of(call->stack[TENSORS], (size_t)i));
    EG_TRY(eg_torch_read(handle, eg_problem_input_name(call->problem, i), &call->inputs[call->input_count++]));
  }
  for (size_t i = 0; i < scalars; i++) EG_TRY(read_scalar(call, i));
  call->arrangement.size = sizeof call->arrangement;
  return eg_problem_arrange(call->problem, call->inputs, call->input_count, &call->arrangement);
}

static void add_outputs(operator_call *call, int count) {
  call->arrangement.arguments.outputs = call->outputs;
  call->arrangement.arguments.output_count = count;
}

static eg_status read_outputs(operator_call *call) {
  const int count = eg_problem_output_count(call->problem);
  if (size_of(call->stack[OUT]) != (size_t)count) {
    return eg_fail(EG_INVALID, "out has %zu entries, but the epilogue returns %d", size_of(call->stack[OUT]), count);
  }
  for (int i = 0; i < count; i++) {
    void *handle = eg_torch_handle(item_of(call->stack[OUT], (size_t)i));
    EG_TRY(eg_torch_read(handle, eg_problem_output_name(call->problem, i), &call->outputs[i]));
  }
  add_outputs(call, count);
  return EG_OK;
}

// Packed, with the strides that PyTorch gives a contiguous tensor.
static eg_status allocate_output(operator_call *call, const eg_output_info *info) {
  const int index = call->result_count++;
  int64_t *strides = call->strides[index];
  uint64_t stride = 1;
  for (int axis = info->rank - 1; axis >= 0; axis--) {
    strides[axis] = (int64_t)stride;
    if (info->shape[axis] > 0) stride *= (uint64_t)info->shape[axis];
  }
  call->results[index] = NULL;
  call->outputs[index] = (eg_tensor){.size = sizeof(eg_tensor),
                                     .name = info->name,
                                     .type = info->type,
                                     .device = call->inputs[0].device,
                                     .device_index = call->inputs[0].device_index,
                                     .rank = info->rank,
                                     .shape = info->shape,
                                     .strides = strides};
  return eg_torch_allocate(&call->outputs[index], &call->results[index]);
}

// ---- Running ----

static eg_status find_plan(operator_call *call, const eg_cached_plan **plan) {
  const eg_lookup lookup = {.size = sizeof lookup, .stream = call->stream};
  return eg_plan_cache_find(call->problem, &call->arrangement.arguments, &lookup, plan);
}

static eg_status run_plan(operator_call *call, const eg_cached_plan *plan) {
  void *workspace = NULL, *handle = NULL;
  eg_status status = eg_torch_allocate_workspace(&call->inputs[0], plan->workspace_bytes, &workspace, &handle);
  if (!status) {
    status = eg_plan_run(plan->plan, &call->arrangement.arguments, workspace, plan->workspace_bytes, call->stream);
  }
  if (handle) eg_torch()->aoti_torch_delete_tensor_object(handle);
  return status;
}

static eg_status run_call(operator_call *call, bool has_out) {
  EG_TRY(read_problem(call));
  EG_TRY(read_inputs(call));
  EG_TRY(eg_torch_stream(&call->inputs[0], &call->stream));
  if (has_out) EG_TRY(read_outputs(call));
  EG_TRY(find_plan(call, &call->plan));
  if (!has_out) {
    for (int i = 0; i < call->plan->output_count; i++) EG_TRY(allocate_output(call, call->plan->outputs[i]));
    add_outputs(call, call->result_count);
  }
  const eg_status status = run_plan(call, call->plan);
  if (status != EG_REPLAN) return status;
  // The first plan took the new outputs to be aligned better than they are.
  EG_TRY(find_plan(call, &call->plan_for_outputs));
  return run_plan(call, call->plan_for_outputs);
}

static eg_status return_results(operator_call *call, uint64_t *result) {
  void *list = NULL;
  if (eg_torch()->torch_new_list_reserve_size((size_t)call->result_count, &list)) {
    return eg_fail(EG_NO_MEMORY, "CPU out of memory: PyTorch could not allocate a list");
  }
  for (int i = 0; i < call->result_count; i++) eg_torch()->torch_list_push_back(list, (uintptr_t)call->results[i]);
  call->result_count = 0;
  *result = (uintptr_t)list;
  return EG_OK;
}

static void release(operator_call *call, bool has_out) {
  for (int i = 0; i < call->result_count; i++) {
    if (call->results[i]) eg_torch()->aoti_torch_delete_tensor_object(call->results[i]);
  }
  eg_plan_cache_release(call->plan);
  eg_plan_cache_release(call->plan_for_outputs);
  eg_problem_destroy(call->problem);
  delete_tensors(call->stack[TENSORS]);
  eg_torch()->torch_delete_list(eg_torch_handle(call->stack[SCALARS]));
  eg_torch()->torch_delete_string(eg_torch_handle(call->stack[PROBLEM]));
  if (has_out) delete_tensors(call->stack[OUT]);
}

// An exception carries only text, so its start tells Python's binding which error to make of it.
static void throw_last_error(eg_status status) {
  const bool is_refusal = status != EG_NO_MEMORY && status != EG_DEVICE_ERROR && status != EG_INTERNAL;
  char message[EG_MESSAGE_BYTES];
  snprintf(message, sizeof message, "%s%s", is_refusal ? "epigemm: " : "", eg_last_error());
  eg_torch()->aoti_torch_check(false, __func__, __FILE__, __LINE__, message);
}

static void kernel(uint64_t *stack, uint64_t argument_count, uint64_t result_count) {
  const bool has_out = argument_count > OUT;
  operator_call call;  // too large to clear on every call
  call.stack = stack;
  call.problem = NULL;
  call.plan = call.plan_for_outputs = NULL;
  call.input_count = call.result_count = 0;
  uint64_t result = 0;
  eg_status status = run_call(&call, has_out);
  if (!status && result_count > 0) status = return_results(&call, &result);
  release(&call, has_out);
  if (status) throw_last_error(status);
  stack[0] = result;
}

// ---- Registering ----

// They differ in what Python's binding adds to them: autocast, gradients, or nothing.
static const struct {
  const char *name, *schema;
} operators[] = {
    {"differentiable_gemm", "differentiable_gemm(" ARGUMENTS ") -> Tensor[]"},
    {"gemm", "gemm(" ARGUMENTS ") -> Tensor[]"},
    {"gemm.no_grad", "gemm.no_grad(" ARGUMENTS ") -> Tensor[]"},
    {"gemm_into", "gemm_into(" ARGUMENTS ", Tensor(a!)[] out) -> ()"},
};

static eg_status define_in_torch(const char *schema) {
  void *library = NULL;
  if (eg_torch()->aoti_torch_library_init_fragment("epigemm", __FILE__, __LINE__, &library) ||
      eg_torch()->aoti_torch_library_def(library, schema)) {
    return eg_fail(EG_UNAVAILABLE, "PyTorch refused to define epigemm::%s; another copy of epigemm may have done so",
                   schema);
  }
  return EG_OK;
}

static eg_status register_operators(eg_torch_definer *define, void *context) {
  EG_TRY(eg_torch_find());
  for (int i = 0; i < EG_COUNT(operators); i++) {
    const bool is_wanted = !define || define(context, operators[i].schema);
    if (!define) EG_TRY(define_in_torch(operators[i].schema));
    if (is_wanted) EG_TRY(eg_torch_implement("epigemm", operators[i].name, kernel));
  }
  return EG_OK;
}

eg_status eg_torch_register(eg_torch_definer *define, void *context) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static bool is_registered;
  pthread_mutex_lock(&lock);
  const eg_status status = is_registered ? EG_OK : register_operators(define, context);
  is_registered = status == EG_OK;
  pthread_mutex_unlock(&lock);
  return status;
}
