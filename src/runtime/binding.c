#include "runtime/binding.h"

#include <stdio.h>
#include <string.h>

#include "runtime/convert.h"
#include "runtime/error.h"
#include "runtime/sized.h"

// Both are far past any real memory, and leave room for arithmetic on offsets in bits.
#define MOST_ELEMENTS (INT64_C(1) << 52)
#define LAST_ADDRESS (INT64_C(1) << 62)

eg_sizes_text eg_print_sizes(const int64_t *sizes, int rank) {
  eg_sizes_text result = {"["};
  size_t length = 1;
  for (int i = 0; i < rank; i++) {
    length +=
        (size_t)snprintf(result.text + length, sizeof result.text - length, i ? ", %lld" : "%lld", (long long)sizes[i]);
  }
  result.text[length] = ']';
  return result;
}

// ---- One tensor ----

// Sizes of 0 count as 1 here, so that no product of some of the sizes overflows either.
static eg_status pack(const char *name, int rank, eg_view *view) {
  int64_t count = 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    const int64_t size = view->shape[axis];
    view->strides[axis] = count;
    if (size < 0) {
      return eg_fail(EG_INVALID, "'%s' has a negative size: %s", name, eg_print_sizes(view->shape, rank).text);
    }
    if (__builtin_mul_overflow(count, size ? size : 1, &count) || count > MOST_ELEMENTS) {
      return eg_fail(EG_INVALID, "'%s' is too large: its shape is %s", name, eg_print_sizes(view->shape, rank).text);
    }
  }
  return EG_OK;
}

static eg_status measure(const char *name, const eg_view *view, int bits, eg_passed *passed) {
  int64_t lowest = 0, highest = 0;
  bool fits = true;
  passed->first_byte = passed->end_byte = view->address;
  for (int axis = 0; axis < passed->rank; axis++) {
    int64_t reach = 0;
    if (view->shape[axis] == 0) return EG_OK;
    fits = fits && !__builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &reach) &&
           reach >= -MOST_ELEMENTS && reach <= MOST_ELEMENTS;
    if (fits) *(reach < 0 ? &lowest : &highest) += reach;
  }
  if (!fits || highest - lowest > MOST_ELEMENTS) {
    return eg_fail(EG_INVALID, "'%s' spans more memory than there can be: its shape is %s and its strides are %s", name,
                   eg_print_sizes(view->shape, passed->rank).text, eg_print_sizes(view->strides, passed->rank).text);
  }
  passed->first_byte -= (-lowest * bits + 7) / 8;
  passed->end_byte += ((highest + 1) * bits + 7) / 8;
  return EG_OK;
}

// What `pack` and `measure` find, in one pass, for what nearly every call has: some elements, no negative stride, and
// nothing near the limits. False for anything else.
static inline bool read_plain_axes(const eg_tensor *tensor, int bits, eg_passed *passed, eg_view *view) {
  enum { PLAIN_BITS = 26, PLAIN_COUNT_BITS = 36 };  // so that nothing here overflows
  int64_t count = 1, highest = 0;
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t size = view->shape[axis] = tensor->shape[axis], stride = view->strides[axis] = tensor->strides[axis];
    if ((((uint64_t)size - 1) | (uint64_t)stride) >> PLAIN_BITS || count >> PLAIN_COUNT_BITS) return false;
    count *= size;
    highest += (size - 1) * stride;
  }
  passed->first_byte = view->address;
  passed->end_byte = view->address + ((highest + 1) * bits + 7) / 8;
  return (count | highest) < MOST_ELEMENTS;
}

static eg_status read_tensor(const char *name, const eg_tensor *tensor, eg_passed *passed, eg_view *view) {
  const int bits = eg_type_bits(tensor->type), rank = tensor->rank;
  const uintptr_t address = (uintptr_t)tensor->data;
  if (bits == 0) return eg_fail(EG_INVALID, "'%s' has type %d, which is no element type", name, (int)tensor->type);
  if (rank < 0 || rank > EG_MAX_RANK) {
    return eg_fail(rank < 0 ? EG_INVALID : EG_UNSUPPORTED, "'%s' has %d axes; it may have 0 to %d", name, rank,
                   EG_MAX_RANK);
  }
  if (rank > 0 && !tensor->shape) return eg_fail(EG_INVALID, "'%s' has %d axes but no shape", name, rank);
  if (address >= (uintptr_t)LAST_ADDRESS || (address & (uintptr_t)((bits - 1) / 8)) != 0) {
    return eg_fail(EG_INVALID, "'%s' is at %p, which is not an address aligned to its %s elements", name, tensor->data,
                   eg_type_name(tensor->type));
  }
  *passed = (eg_passed){.type = tensor->type, .rank = rank, .data = tensor->data};
  view->address = (int64_t)address;
  view->scalar_bits = 0;
  if (tensor->strides && read_plain_axes(tensor, bits, passed, view)) return EG_OK;
  for (int axis = 0; axis < rank; axis++) view->shape[axis] = tensor->shape[axis];
  EG_TRY(pack(name, rank, view));
  for (int axis = 0; tensor->strides && axis < rank; axis++) view->strides[axis] = tensor->strides[axis];
  return measure(name, view, bits, passed);
}

// ---- A call ----

typedef struct binder {
  const eg_signature *signature;
  eg_binding *binding;
  const char *first_on_device;  // the name of the tensor that settled the device
} binder;

typedef struct place_text {
  char text[24];
} place_text;

static place_text print_place(eg_device device, int index) {
  place_text result = {"the CPU"};
  if (device == EG_CUDA) (void)snprintf(result.text, sizeof result.text, "GPU %d", index);
  return result;
}

static eg_status settle_device(binder *self, const char *name, const eg_tensor *tensor) {
  eg_binding *binding = self->binding;
  const int index = tensor->device == EG_CPU ? 0 : tensor->device_index;
  if ((tensor->device != EG_CPU && tensor->device != EG_CUDA) || index < 0) {
    return eg_fail(EG_INVALID, "'%s' has device %d and index %d, which name no device", name, (int)tensor->device,
                   index);
  }
  if (!self->first_on_device) {
    self->first_on_device = name;
    binding->device = tensor->device;
    binding->device_index = index;
  }
  if (binding->device == tensor->device && binding->device_index == index) return EG_OK;
  return eg_fail(EG_INVALID, "'%s' is on %s but '%s' is on %s: all tensors must be on one device", name,
                 print_place(tensor->device, index).text, self->first_on_device,
                 print_place(binding->device, binding->device_index).text);
}

static bool has_scaling(const eg_tensor *tensor) {
  return tensor->scale || tensor->zero || tensor->block[0] || tensor->block[1];
}

static eg_status bind_values(binder *self, int argument, const eg_tensor *tensor) {
  const char *name = self->signature->parameters[argument].name;
  eg_passed *passed = &self->binding->passed[argument];
  if (passed->type != EG_NO_TYPE) return eg_fail(EG_INVALID, "'%s' is passed twice", name);
  EG_TRY(read_tensor(name, tensor, passed, &self->binding->views[argument]));
  passed->host_scalar =
      tensor->rank == 0 && tensor->device == EG_CPU && eg_is_epilogue_input(self->signature, argument);
  return passed->host_scalar ? EG_OK : settle_device(self, name, tensor);
}

static eg_status bind_tensor(binder *self, int argument, const eg_tensor *tensor) {
  if (!has_scaling(tensor) && !tensor->index) return bind_values(self, argument, tensor);
  return eg_fail(EG_INVALID, "'%s' has a scale, a zero point, a block or an index: only a and b may",
                 self->signature->parameters[argument].name);
}

const eg_part_arguments *eg_part_of(const eg_signature *signature, int argument) {
  const eg_metadata *metadata = &signature->metadata;
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < metadata->part_count[side]; i++) {
      const eg_part_arguments *part = &metadata->parts[side][i];
      if (argument == part->values || argument == part->scale || argument == part->zero || argument == part->index)
        return part;
    }
  }
  return NULL;
}

eg_status eg_check_scaling(const char *name, bool has_scale, bool has_zero, const int64_t *block) {
  if (!has_scale && (has_zero || block[0] || block[1])) {
    return eg_fail(EG_INVALID, "'%s' has a %s but no scale: it needs one", name, has_zero ? "zero point" : "block");
  }
  if (block[0] >= 0 && block[1] >= 0) return EG_OK;
  return eg_fail(EG_INVALID, "the block of '%s' is %s: each side must be positive, or 0 to span its axis", name,
                 eg_print_sizes(block, 2).text);
}

// `argument` is 0 where the plan has no such table.
static eg_status bind_table(binder *self, const eg_tensor *operand, const char *kind, const eg_tensor *table,
                            int argument) {
  if (!table != !argument) {
    return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "'%s' has %s %s", operand->name,
                   !argument      ? "no"
                   : *kind == 'i' ? "an"
                                  : "a",
                   kind);
  }
  if (!table) return EG_OK;
  eg_tensor copy;
  EG_TRY(eg_sized_read("eg_tensor", table, &copy, sizeof copy));
  return bind_tensor(self, argument, &copy);
}

static eg_status bind_index(binder *self, const eg_part_arguments *part, const eg_tensor *operand) {
  EG_TRY(bind_table(self, operand, "index", operand->index, part->index));
  if (operand->index_axis == part->index_axis) return EG_OK;
  return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "the index of '%s' picks its %s", operand->name,
                 part->index_axis ? "columns" : "rows");
}

static eg_status bind_part(binder *self, const eg_part_arguments *part, const eg_tensor *operand) {
  const int64_t *block = part->block;
  EG_TRY(bind_values(self, part->values, operand));
  if (part->index || operand->index) EG_TRY(bind_index(self, part, operand));
  if (!part->scale && !has_scaling(operand)) return EG_OK;
  EG_TRY(eg_check_scaling(operand->name, operand->scale, operand->zero, operand->block));
  EG_TRY(bind_table(self, operand, "scale", operand->scale, part->scale));
  EG_TRY(bind_table(self, operand, "zero point", operand->zero, part->zero));
  if (operand->block[0] == block[0] && operand->block[1] == block[1]) return EG_OK;
  return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "the block of '%s' is %s, not %s", operand->name,
                 eg_print_sizes(block, 2).text, eg_print_sizes(operand->block, 2).text);
}

// Callers mostly keep the parameters' order, so the search starts at the tensor's own position.
static int find_parameter(const eg_parameter *parameters, int count, const char *name, int position) {
  if (position < count && strcmp(parameters[position].name, name) == 0) return position;
  for (int i = 0; i < count; i++) {
    if (strcmp(parameters[i].name, name) == 0) return i;
  }
  return -1;
}

static eg_status fail_unknown(const char *kind, const char *name, const eg_parameter *parameters, int count) {
  eg_fail(EG_INVALID, "the epilogue has no %s named '%s'; it has %s", kind, name, count ? "" : "none");
  for (int i = 0; i < count; i++) eg_fail(EG_INVALID, "%s%s'%s'", eg_last_error(), i ? ", " : "", parameters[i].name);
  return EG_INVALID;
}

static eg_status bind_input(void *context, const eg_tensor *tensor, int position) {
  binder *self = context;
  const eg_signature *signature = self->signature;
  if (!tensor->name) return eg_fail(EG_INVALID, "input %d has no name", position);
  const int named_count = eg_first_metadata(signature);
  const int found = find_parameter(signature->parameters, named_count, tensor->name, position);
  if (found >= EG_OPERAND_COUNT) return bind_tensor(self, found, tensor);
  if (found >= 0) return bind_part(self, &signature->metadata.parts[found][0], tensor);
  if (strcmp(tensor->name, "offsets") == 0) {
    if (signature->metadata.offsets) return bind_tensor(self, signature->metadata.offsets, tensor);
    return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "no 'offsets' are passed");
  }
  for (int i = 0; i < signature->unused_count; i++) {
    if (strcmp(signature->unused[i], tensor->name) == 0) return EG_OK;
  }
  const int later = find_parameter(signature->parameters, eg_first_table(signature), tensor->name, position);
  if (later >= 0) return bind_part(self, eg_part_of(signature, later), tensor);
  if (eg_names_later_part(tensor->name)) {
    return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "no '%s' is passed", tensor->name);
  }
  return fail_unknown("input", tensor->name, signature->parameters + EG_OPERAND_COUNT, named_count - EG_OPERAND_COUNT);
}

static eg_status bind_output(void *context, const eg_tensor *tensor, int position) {
  binder *self = context;
  const eg_signature *signature = self->signature;
  const eg_parameter *outputs = signature->parameters + signature->input_count;
  if (tensor->type == EG_NO_TYPE) return EG_OK;
  const int found = tensor->name ? find_parameter(outputs, signature->output_count, tensor->name, position) : position;
  if (found < 0) return fail_unknown("output", tensor->name, outputs, signature->output_count);
  return bind_tensor(self, signature->input_count + found, tensor);
}

// The array's elements are as far apart as the first one says.
eg_status eg_visit_tensors(void *context, const eg_tensor *tensors, int count, eg_tensor_visitor *visit) {
  if (count < 0) return eg_fail(EG_INVALID, "eg_arguments counts %d tensors", count);
  if (count > 0 && !tensors)
    return eg_fail(EG_INVALID, "eg_arguments counts %d tensors, but their array is NULL", count);
  for (int i = 0; i < count; i++) {
    const eg_tensor *tensor = (const eg_tensor *)((const char *)tensors + (size_t)i * tensors->size);
    eg_tensor copy;
    if (tensor->size != sizeof copy) {
      EG_TRY(eg_sized_read("eg_tensor", tensor, &copy, sizeof copy));
      tensor = &copy;
    }
    if (tensor->size != tensors->size) return eg_fail(EG_INVALID, "the tensors of one array differ in eg_tensor.size");
    EG_TRY(visit(context, tensor, i));
  }
  return EG_OK;
}

eg_status eg_bind(const eg_signature *signature, const eg_arguments *arguments, eg_binding *binding) {
  binder self = {signature, binding};
  eg_arguments given;
  EG_TRY(eg_sized_read("eg_arguments", arguments, &given, sizeof given));
  if (given.output_count > signature->output_count) {
    return eg_fail(EG_INVALID, "%d outputs are passed, but the epilogue has %d", given.output_count,
                   signature->output_count);
  }
  memset(binding->passed, 0, (size_t)(signature->input_count + signature->output_count) * sizeof(eg_passed));
  EG_TRY(eg_visit_tensors(&self, given.inputs, given.input_count, bind_input));
  for (int i = 0; i < signature->input_count; i++) {
    if (binding->passed[i].type != EG_NO_TYPE) continue;
    if (i >= eg_first_metadata(signature)) {
      return eg_fail(EG_REPLAN, EG_NEEDS_A_PLAN "'%s' %s passed", signature->parameters[i].name,
                     i == signature->metadata.offsets ? "are" : "is");
    }
    return eg_fail(EG_INVALID, "the %s '%s' is missing: pass a value of that name",
                   i < EG_OPERAND_COUNT ? "operand" : "epilogue's input", signature->parameters[i].name);
  }
  return eg_visit_tensors(&self, given.outputs, given.output_count, bind_output);
}

eg_arguments eg_arguments_of(const eg_signature *signature, eg_tensor *tensors) {
  const eg_metadata *metadata = &signature->metadata;
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < metadata->part_count[side]; i++) {
      const eg_part_arguments *part = &metadata->parts[side][i];
      eg_tensor *values = &tensors[part->values];
      if (part->scale) values->scale = &tensors[part->scale];
      if (part->zero) values->zero = &tensors[part->zero];
      if (part->index) values->index = &tensors[part->index];
      values->index_axis = part->index_axis;
      memcpy(values->block, part->block, sizeof values->block);
    }
  }
  return (eg_arguments){.size = sizeof(eg_arguments),
                        .inputs = tensors,
                        .input_count = eg_first_table(signature),
                        .outputs = tensors + signature->input_count,
                        .output_count = signature->output_count};
}

eg_status eg_bind_absent_output(const eg_parameter *parameter, eg_view *view) {
  view->address = EG_WORKSPACE_ALIGNMENT;
  return pack(parameter->name, parameter->rank, view);
}

eg_status eg_describe_output(const eg_signature *signature, const eg_binding *binding, int index,
                             eg_output_info *info) {
  if (index < 0 || index >= signature->output_count) {
    return eg_fail(EG_INVALID, "there is no output %d: the epilogue has %d", index, signature->output_count);
  }
  const int argument = signature->input_count + index;
  const eg_parameter *parameter = &signature->parameters[argument];
  eg_output_info answer = {
      .size = sizeof answer, .name = parameter->name, .type = parameter->type, .rank = parameter->rank};
  for (int axis = 0; axis < answer.rank; axis++) answer.shape[axis] = binding->views[argument].shape[axis];
  return eg_sized_write("eg_output_info", info, &answer, sizeof answer);
}

// The value as its eg_number_type.
static int64_t scalar_bits(eg_type type, const void *value) {
  union {
    int64_t i64;
    uint32_t u32;
    uint16_t u16;
    uint8_t u8;
  } x = {0};
  memcpy(&x, value, (size_t)(eg_type_bits(type) + 7) / 8);
  switch (type) {
    case EG_F32: return eg_bits_of_f64(eg_f32_of_bits(x.u32));
    case EG_F16: return eg_bits_of_f64(eg_f16_to_f32(x.u16));
    case EG_BF16: return eg_bits_of_f64(eg_bf16_to_f32(x.u16));
    case EG_E4M3: return eg_bits_of_f64(eg_e4m3_to_f32(x.u8));
    case EG_E5M2: return eg_bits_of_f64(eg_e5m2_to_f32(x.u8));
    case EG_I8: return (int8_t)x.u8;
    case EG_I16: return (int16_t)x.u16;
    case EG_I32: return (int32_t)x.u32;
    case EG_BOOL: return x.u8 != 0;
    default: return x.i64;
  }
}

eg_status eg_bind_memory(const eg_signature *signature, eg_binding *binding) {
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    const eg_passed *passed = &binding->passed[i];
    const char *name = signature->parameters[i].name;
    if (passed->type == EG_NO_TYPE) return eg_fail(EG_INVALID, "the output '%s' is missing: running needs all", name);
    if (!passed->data && passed->first_byte != passed->end_byte) {
      return eg_fail(EG_INVALID, "the data of '%s' is NULL", name);
    }
    if (passed->host_scalar && passed->data) binding->views[i].scalar_bits = scalar_bits(passed->type, passed->data);
  }
  return EG_OK;
}
