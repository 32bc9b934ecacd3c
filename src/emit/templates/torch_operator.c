// The PyTorch operator's kernel: reads the tensors, allocates the outputs and the workspace, and runs the project.
#include "emit/templates/project.h"
#include "runtime/error.h"
#include "runtime/torch/tensors.h"
#include "runtime/types.h"

typedef struct torch_call {
  const eg_signature *signature;
  void *handles[EG_MAX_ARGUMENTS + 1];  // the tensors that this call owns, by argument number; then the workspace
  eg_tensor tensors[EG_MAX_ARGUMENTS];
  int64_t packed_shape[EG_MAX_B_PARTS][EG_MAX_RANK], packed_strides[EG_MAX_B_PARTS][EG_MAX_RANK];
} torch_call;

// A 4-bit b arrives as bytes, [..., ceil(K / 2), N]. From here on its sizes and strides count elements.
static eg_status unpack_b(torch_call *call, int part) {
  const int argument = call->signature->metadata.parts[1][part].values;
  const eg_parameter *parameter = &call->signature->parameters[argument];
  const eg_tensor *a = &call->tensors[0];
  eg_tensor *b = &call->tensors[argument];
  if (eg_type_bits(parameter->type) != 4) return EG_OK;
  const int k_axis = parameter->rank < 2 ? 0 : parameter->rank - 2;
  const int64_t k = a->rank > 0 ? a->shape[a->rank - 1] : 0;
  if ((b->type != EG_U8 && b->type != EG_I8) || b->rank != parameter->rank || b->shape[k_axis] != (k + 1) / 2 ||
      (b->shape[k_axis] > 1 && b->strides[k_axis] != 1)) {
    return eg_fail(EG_INVALID,
                   "'%s' must hold %s pairs: pass packed.mT, where packed is a uint8 tensor of %d axes whose last has "
                   "size %lld (half of K) and stride 1",
                   parameter->name, eg_type_name(parameter->type), parameter->rank, (long long)(k + 1) / 2);
  }
  for (int axis = 0; axis < b->rank; axis++) {
    call->packed_shape[part][axis] = axis == k_axis ? k : b->shape[axis];
    call->packed_strides[part][axis] = axis == k_axis ? 1 : (int64_t)(2 * (uint64_t)b->strides[axis]);
  }
  b->type = parameter->type;
  b->shape = call->packed_shape[part];
  b->strides = call->packed_strides[part];
  return EG_OK;
}

static eg_status read_inputs(torch_call *call, uint64_t *stack) {
  for (int i = 0; i < call->signature->input_count; i++) {
    const eg_parameter *parameter = &call->signature->parameters[i];
    if (parameter->host_scalar) {
      const bool negative = !eg_type_is_float(parameter->type) && (int64_t)stack[i] < 0;
      const eg_type type = negative ? EG_I64 : eg_number_type(parameter->type);
      call->tensors[i] = (eg_tensor){sizeof(eg_tensor), parameter->name, &stack[i], type};
    } else {
      EG_TRY(eg_torch_read(call->handles[i], parameter->name, &call->tensors[i]));
      if (call->tensors[i].device != EG_CUDA) return eg_fail(EG_INVALID, "'%s' must be a CUDA tensor", parameter->name);
    }
  }
  for (int part = 0; part < call->signature->metadata.part_count[1]; part++) EG_TRY(unpack_b(call, part));
  return EG_OK;
}

static eg_status run_torch_call(torch_call *call, uint64_t *stack) {
  const int first_output = call->signature->input_count, count = first_output + call->signature->output_count;
  eg_binding binding;
  size_t bytes = 0;
  EG_TRY(read_inputs(call, stack));
  eg_arguments arguments = eg_arguments_of(call->signature, call->tensors);
  arguments.output_count = 0;
  EG_TRY(eg_project_prepare(&arguments, &binding, &bytes));
  const int gpu = binding.device_index;
  for (int i = first_output; i < count; i++) {
    const eg_parameter *output = &call->signature->parameters[i];
    const eg_view *view = &binding.views[i];
    call->tensors[i] = (eg_tensor){sizeof(eg_tensor), output->name, NULL,         output->type, EG_CUDA, gpu,
                                   output->rank,      view->shape,  view->strides};
    EG_TRY(eg_torch_allocate(&call->tensors[i], &call->handles[i]));
  }
  arguments.output_count = count - first_output;
  void *workspace = NULL, *stream = NULL;
  EG_TRY(eg_torch_allocate_workspace(&call->tensors[0], bytes, &workspace, &call->handles[count]));
  EG_TRY(eg_torch_stream(&call->tensors[0], &stream));
  return eg_project_run(&arguments, workspace, bytes, stream);
}

static void torch_kernel(uint64_t *stack, uint64_t argument_count, uint64_t result_count) {
  torch_call call;
  call.signature = &eg_this_project()->dispatcher.signature;
  const uint64_t count = argument_count + result_count;
  for (uint64_t i = 0; i <= count; i++) {
    const bool is_tensor = i < argument_count && !call.signature->parameters[i].host_scalar;
    call.handles[i] = is_tensor ? eg_torch_handle(stack[i]) : NULL;
  }
  const eg_status status = run_torch_call(&call, stack);
  for (uint64_t i = 0; i <= count; i++) {
    if (!status && i >= argument_count && i < count) {
      stack[i - argument_count] = (uintptr_t)call.handles[i];
    } else if (call.handles[i]) {
      eg_torch()->aoti_torch_delete_tensor_object(call.handles[i]);
    }
  }
  if (status) eg_torch()->aoti_torch_check(false, __func__, __FILE__, __LINE__, eg_last_error());
}

// Becomes the kernel of `space::run`, for the rest of the process. On the CPU all it does is name the misplaced tensor.
__attribute__((visibility("default"))) bool eg_register_with_torch(const char *space);
bool eg_register_with_torch(const char *space) {
  return !eg_torch_find() && !eg_torch_implement(space, "run", torch_kernel);
}
