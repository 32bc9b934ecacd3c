#include "plan/cache/key.h"

#include "problem/problem.h"
#include "runtime/sized.h"
#include "runtime/types.h"

enum {
  VECTOR_BYTES = 16,  // the widest access of any kernel
  LINE_BYTES = 128,   // TMA is faster on operands that are aligned to this, so the cost model asks
};

static inline uint64_t mix(uint64_t hash, int64_t word) {
  return ((hash >> 29) ^ hash ^ (uint64_t)word) * UINT64_C(0x9e3779b97f4a7c15);
}

// ---- Keys ----

typedef struct writer {
  eg_key *key;
  const eg_arguments *arguments;
  bool at_outputs;
} writer;

static inline int64_t *append(int64_t *next, uint64_t *hash, int64_t word) {
  *hash = mix(*hash, word);
  *next = word;
  return next + 1;
}

static inline int64_t alignment_of(const eg_tensor *tensor) {
  if (tensor->device == EG_CPU && tensor->rank == 0) return 0;
  const int64_t bits = (int64_t)(intptr_t)tensor->data | (tensor->device == EG_CPU ? VECTOR_BYTES : LINE_BYTES);
  return bits & -bits;
}

// One more than the position of the input in whose place the output is written; else 0.
static int64_t replaced_position(const eg_arguments *arguments, const eg_tensor *output) {
  const size_t size = arguments->input_count > 0 ? arguments->inputs->size : 0;
  for (int i = 0; size >= offsetof(eg_tensor, type) && i < arguments->input_count; i++) {
    if (((const eg_tensor *)((const char *)arguments->inputs + (size_t)i * size))->data == output->data) return i + 1;
  }
  return 0;
}

// Running binds the names again, so a hash will do for them.
static inline uint64_t hash_of_name(const char *name) {
  uint64_t hash = name != NULL;
  for (; name && *name; name++) hash = mix(hash, *name);
  return hash;
}

static bool append_tensor(eg_key *key, const eg_tensor *tensor, int64_t role) {
  const int rank = tensor->type == EG_NO_TYPE ? 0 : tensor->rank;
  const bool is_readable = rank >= 0 && rank <= EG_MAX_RANK && (rank == 0 || tensor->shape);
  if (!is_readable || key->count > EG_MOST_KEY_WORDS - EG_TENSOR_KEY_WORDS) return false;
  uint64_t hash = key->hash;
  int64_t *next = key->words + key->count;
  const int64_t parts = (tensor->strides != NULL) | (tensor->scale != NULL) << 1 | (tensor->zero != NULL) << 2 |
                        (tensor->index != NULL) << 3;
  const int64_t kind = (uint8_t)tensor->type | rank << 8 | parts << 12 | (int64_t)(uint8_t)tensor->device << 16;
  next = append(next, &hash, kind | alignment_of(tensor) << 24 | (int64_t)(uint16_t)tensor->device_index << 32);
  next = append(next, &hash, role);
  for (int axis = 0; axis < rank; axis++) {
    next = append(next, &hash, tensor->shape[axis]);
    if (tensor->strides) next = append(next, &hash, tensor->strides[axis]);
  }
  if (tensor->scale) next = append(append(next, &hash, tensor->block[0]), &hash, tensor->block[1]);
  key->hash = hash;
  key->count = (int)(next - key->words);
  return true;
}

static bool append_table(eg_key *key, const eg_tensor *table, int axis) {
  eg_tensor whole;
  return eg_sized_read("eg_tensor", table, &whole, sizeof whole) == EG_OK && append_tensor(key, &whole, axis);
}

static eg_status visit_tensor(void *context, const eg_tensor *tensor, int position) {
  (void)position;
  const writer *self = context;
  uint64_t role = hash_of_name(tensor->name);
  if (self->at_outputs) role = mix(role, -1 - replaced_position(self->arguments, tensor));
  const bool is_read = append_tensor(self->key, tensor, (int64_t)role) &&
                       (!tensor->scale || append_table(self->key, tensor->scale, 0)) &&
                       (!tensor->zero || append_table(self->key, tensor->zero, 0)) &&
                       (!tensor->index || append_table(self->key, tensor->index, tensor->index_axis));
  return is_read ? EG_OK : EG_INVALID;
}

static void begin_key(eg_key *key, const eg_problem *problem, uint64_t first) {
  key->problem = problem;
  key->first = first;
  key->hash = problem->text_hash;
  key->count = 0;
}

bool eg_key_of_call(const eg_problem *problem, const eg_arguments *arguments, uint64_t first, eg_key *key) {
  eg_arguments whole;
  if (!arguments || arguments->size != sizeof whole) {
    if (eg_sized_read("eg_arguments", arguments, &whole, sizeof whole) != EG_OK) return false;
    arguments = &whole;
  }
  begin_key(key, problem, first);
  writer self = {key, arguments};
  if (eg_visit_tensors(&self, arguments->inputs, arguments->input_count, visit_tensor) != EG_OK) return false;
  self.at_outputs = true;
  return arguments->output_count == 0 ||
         eg_visit_tensors(&self, arguments->outputs, arguments->output_count, visit_tensor) == EG_OK;
}

void eg_key_of_member(const eg_problem *problem, const void *portfolio, int member, eg_key *key) {
  begin_key(key, problem, UINT64_MAX);
  const int64_t *end = append(append(key->words, &key->hash, (int64_t)(intptr_t)portfolio), &key->hash, member);
  key->count = (int)(end - key->words);
}

// ---- Traits ----

static int replaced_input(const eg_signature *signature, const eg_binding *binding, int argument) {
  if (argument < signature->input_count || binding->passed[argument].type == EG_NO_TYPE) return 0;
  for (int input = EG_OPERAND_COUNT; input < signature->input_count; input++) {
    if (binding->passed[input].data == binding->passed[argument].data) return input;
  }
  return 0;
}

typedef enum stride_kind { REPEATED, ADJACENT, PACKED_BATCH, ALIGNED, UNALIGNED } stride_kind;

static stride_kind kind_of_stride(const eg_passed *passed, const eg_view *view, int axis) {
  const uint64_t stride = (uint64_t)view->strides[axis];
  const bool is_batch = axis < passed->rank - 2;
  if (is_batch && stride == (uint64_t)view->strides[axis + 1] * (uint64_t)view->shape[axis + 1]) return PACKED_BATCH;
  if (stride <= 1) return stride ? ADJACENT : REPEATED;
  return stride * (uint64_t)eg_type_bits(passed->type) % (UINT64_C(8) * VECTOR_BYTES) ? UNALIGNED : ALIGNED;
}

static int64_t last_size(const eg_binding *binding, int argument) {
  const int rank = binding->passed[argument].rank;
  return rank ? binding->views[argument].shape[rank - 1] : 1;
}

eg_traits eg_traits_of(const eg_key *key, const eg_binding *binding) {
  enum { B = 1 };
  const eg_signature *signature = &key->problem->signature;
  eg_traits traits = {.series = mix(mix(key->problem->text_hash, binding->device), binding->device_index),
                      .identity = key->hash};
  for (int i = 0; binding->passed[B].rank > 1 && i < signature->metadata.part_count[B]; i++)
    traits.series = mix(traits.series, last_size(binding, signature->metadata.parts[B][i].values));
  if (signature->metadata.offsets) {
    traits.series = mix(traits.series, last_size(binding, signature->metadata.offsets));
  }
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    const eg_passed *passed = &binding->passed[i];
    traits.series = mix(traits.series, passed->type | passed->rank << 8 | passed->host_scalar << 12);
    traits.pattern = mix(traits.pattern, passed->host_scalar || (uintptr_t)passed->data % VECTOR_BYTES == 0);
    traits.pattern = mix(traits.pattern, replaced_input(signature, binding, i));
    for (int axis = 0; axis < passed->rank; axis++) {
      traits.shapes = mix(traits.shapes, binding->views[i].shape[axis]);
      traits.pattern = mix(traits.pattern, kind_of_stride(passed, &binding->views[i], axis));
    }
  }
  return traits;
}
