// The PyTorch operator's kernel: reads the tensors, allocates the outputs and the workspace, and runs the project.
#include <dlfcn.h>
#include <string.h>

#include "emit/templates/project.h"
#include "emit/templates/torch_shim.h"
#include "runtime/error.h"
#include "runtime/types.h"

static struct {
#define EG_TORCH_MEMBER(result, name, parameters) result(*name) parameters;  // NOLINT(bugprone-macro-parentheses)
  EG_TORCH_FUNCTIONS(EG_TORCH_MEMBER)
#undef EG_TORCH_MEMBER
  int32_t cuda;
  int32_t dtypes[EG_U64 + 1];  // by eg_type; -1 where PyTorch has none
} torch;

typedef struct torch_call {
  const eg_signature *signature;
  void *handles[EG_MAX_ARGUMENTS + 1];  // the tensors that this call owns, by argument number; then the workspace
  eg_tensor tensors[EG_MAX_ARGUMENTS];
  int64_t packed_shape[EG_MAX_RANK], packed_strides[EG_MAX_RANK];
} torch_call;

static eg_status read_handle(void *handle, const char *name, eg_tensor *tensor) {
  int64_t rank = 0, *sizes = NULL, *strides = NULL;
  int32_t dtype = 0, device = 0, index = 0;
  void *data = NULL;
  if (torch.aoti_torch_get_dim(handle, &rank) || torch.aoti_torch_get_sizes(handle, &sizes) ||
      torch.aoti_torch_get_strides(handle, &strides) || torch.aoti_torch_get_dtype(handle, &dtype) ||
      torch.aoti_torch_get_device_type(handle, &device) || torch.aoti_torch_get_device_index(handle, &index) ||
      torch.aoti_torch_get_data_ptr(handle, &data)) {
    return eg_fail(EG_INVALID, "'%s' must be a dense tensor", name);
  }
  if (device != torch.cuda) return eg_fail(EG_INVALID, "'%s' must be a CUDA tensor", name);
  int type = EG_U64;
  while (type != EG_NO_TYPE && torch.dtypes[type] != dtype) type--;
  if (type == EG_NO_TYPE) return eg_fail(EG_INVALID, "'%s' has a dtype that epigemm does not support", name);
  *tensor = (eg_tensor){sizeof *tensor, name, data, (eg_type)type, EG_CUDA, index, (int)rank, sizes, strides};
  return EG_OK;
}

// A 4-bit b arrives as bytes, [..., ceil(K / 2), N]. From here on its sizes and strides count elements.
static eg_status unpack_b(torch_call *call) {
  const eg_parameter *parameter = &call->signature->parameters[1];
  const eg_tensor *a = &call->tensors[0];
  eg_tensor *b = &call->tensors[1];
  if (eg_type_bits(parameter->type) != 4) return EG_OK;
  const int k_axis = parameter->rank < 2 ? 0 : parameter->rank - 2;
  const int64_t k = a->rank > 0 ? a->shape[a->rank - 1] : 0;
  if ((b->type != EG_U8 && b->type != EG_I8) || b->rank != parameter->rank || b->shape[k_axis] != (k + 1) / 2 ||
      (b->shape[k_axis] > 1 && b->strides[k_axis] != 1)) {
    return eg_fail(EG_INVALID,
                   "'b' must hold %s pairs: pass packed.mT, where packed is a uint8 tensor of %d axes whose last has "
                   "size %lld (half of K) and stride 1",
                   eg_type_name(parameter->type), parameter->rank, (long long)(k + 1) / 2);
  }
  for (int axis = 0; axis < b->rank; axis++) {
    call->packed_shape[axis] = axis == k_axis ? k : b->shape[axis];
    call->packed_strides[axis] = axis == k_axis ? 1 : (int64_t)(2 * (uint64_t)b->strides[axis]);
  }
  b->type = parameter->type;
  b->shape = call->packed_shape;
  b->strides = call->packed_strides;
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
      EG_TRY(read_handle(call->handles[i], parameter->name, &call->tensors[i]));
    }
  }
  return unpack_b(call);
}

static eg_status allocate_tensor(eg_tensor *tensor, void **handle) {
  if (torch.aoti_torch_empty_strided(tensor->rank, tensor->shape, tensor->strides, torch.dtypes[tensor->type],
                                     torch.cuda, tensor->device_index, handle) ||
      torch.aoti_torch_get_data_ptr(*handle, &tensor->data)) {
    return eg_fail(EG_NO_MEMORY, "CUDA out of memory: PyTorch could not allocate '%s', of shape %s", tensor->name,
                   eg_print_sizes(tensor->shape, tensor->rank).text);
  }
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
    EG_TRY(allocate_tensor(&call->tensors[i], &call->handles[i]));
  }
  arguments.output_count = count - first_output;
  const int64_t length = (int64_t)bytes, stride = 1;
  eg_tensor workspace = {sizeof workspace, "the workspace", NULL, EG_U8, EG_CUDA, gpu, 1, &length, &stride};
  if (bytes > 0) EG_TRY(allocate_tensor(&workspace, &call->handles[count]));
  void *stream = NULL;
  if (!torch.aoti_torch_get_current_cuda_stream || torch.aoti_torch_get_current_cuda_stream(gpu, &stream)) {
    return eg_fail(EG_UNAVAILABLE, "PyTorch has no CUDA stream on GPU %d", gpu);
  }
  return eg_project_run(&arguments, workspace.data, bytes, stream);
}

// The workspace can be released at once: PyTorch hands it out again only to later work on the same stream.
static void torch_kernel(uint64_t *stack, uint64_t argument_count, uint64_t result_count) {
  torch_call call;
  call.signature = &eg_this_project()->dispatcher.signature;
  const uint64_t count = argument_count + result_count;
  for (uint64_t i = 0; i <= count; i++) {
    const bool is_tensor = i < argument_count && !call.signature->parameters[i].host_scalar;
    call.handles[i] = is_tensor ? (void *)(uintptr_t)stack[i] : NULL;  // NOLINT(performance-no-int-to-ptr)
  }
  const eg_status status = run_torch_call(&call, stack);
  for (uint64_t i = 0; i <= count; i++) {
    if (!status && i >= argument_count && i < count) {
      stack[i - argument_count] = (uintptr_t)call.handles[i];
    } else if (call.handles[i]) {
      torch.aoti_torch_delete_tensor_object(call.handles[i]);
    }
  }
  if (status) torch.aoti_torch_check(false, __func__, __FILE__, __LINE__, eg_last_error());
}

static bool find_in_torch(void *library, const char *name, void *slot) {
  void *address = dlsym(library, name);
  memcpy(slot, (const void *)&address, sizeof address);
  return address || strcmp(name, "aoti_torch_get_current_cuda_stream") == 0;  // a build without CUDA can still import
}

static bool find_dtype(void *library, const char *name, eg_type type) {
  int32_t (*number)(void) = NULL;
  find_in_torch(library, name, (void *)&number);
  if (number) torch.dtypes[type] = number();
  return number;
}

// A search of the CUDA library also covers the CPU one, on which it depends.
static bool find_torch(void) {
  void *library = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return false;
  bool found = true;
  memset(torch.dtypes, -1, sizeof torch.dtypes);
#define EG_FIND_FUNCTION(result, name, parameters) found &= find_in_torch(library, #name, (void *)&torch.name);
#define EG_FIND_DTYPE(type, name) found &= find_dtype(library, "aoti_torch_dtype_" #name, type);
  EG_TORCH_FUNCTIONS(EG_FIND_FUNCTION)
  EG_TORCH_TYPES(EG_FIND_DTYPE)
  if (found) torch.cuda = torch.aoti_torch_device_type_cuda();
  return found;
}

// Becomes the kernel of `space::run`, for the rest of the process. On the CPU all it does is name the misplaced tensor.
__attribute__((visibility("default"))) bool eg_register_with_torch(const char *space);
bool eg_register_with_torch(const char *space) {
  static const char *const keys[] = {"CUDA", "CPU"};
  if (!find_torch()) return false;
  for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
    void *library = NULL;
    if (torch.aoti_torch_library_init_impl(space, keys[i], __FILE__, __LINE__, &library) ||
        torch.torch_library_impl(library, "run", torch_kernel, EG_TORCH_VERSION)) {
      return false;
    }
  }
  return true;
}
