#include "plan/cache/key.h"

#include "problem/problem.h"
#include "runtime/types.h"

enum {
  VECTOR_BYTES = 16,  // the widest access of any kernel
  LINE_BYTES = 128,   // TMA is faster on operands that are aligned to this, so the cost model asks
};

static inline uint64_t mix(uint64_t hash, int64_t word) {
  return ((hash >> 29) ^ hash ^ (uint64_t)word) * UINT64_C(0x9e3779b97f4a7c15);
}

static void seal(eg_key *key, const eg_problem *problem, const int64_t *end) {
  uint64_t hash = problem->text_hash;
  for (const int64_t *word = key->words; word < end; word++) hash = mix(hash, *word);
  key->problem = problem;
  key->hash = hash ^ (hash >> 32);
  key->count = (int)(end - key->words);
}

static inline int64_t place_of(const eg_binding *binding) {
  return (int64_t)binding->device << 32 | binding->device_index;
}

static inline int64_t kind_of(const eg_passed *passed) {
  return passed->type | passed->rank << 8 | passed->host_scalar << 12;
}

// The largest power of two, up to `most`, that divides the address.
static inline int64_t alignment_of(const eg_binding *binding, int argument, int64_t most) {
  const eg_passed *passed = &binding->passed[argument];
  const int64_t bits = passed->host_scalar ? most : (int64_t)(intptr_t)passed->data | most;
  return bits & -bits;
}

// For an output that is written in an input's place, that input's number; else 0.
static inline int64_t replaced_input(const eg_signature *signature, const eg_binding *binding, int argument) {
  if (argument < signature->input_count || binding->passed[argument].type == EG_NO_TYPE) return 0;
  for (int input = EG_OPERAND_COUNT; input < signature->input_count; input++) {
    if (binding->passed[input].data == binding->passed[argument].data) return input;
  }
  return 0;
}

void eg_key_of_call(const eg_problem *problem, const eg_binding *binding, uint64_t first, eg_key *key) {
  const eg_signature *signature = &problem->signature;
  int64_t *next = key->words;
  *next++ = place_of(binding);
  *next++ = (int64_t)first;
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    const eg_passed *passed = &binding->passed[i];
    const int64_t most = binding->device == EG_CUDA && i < EG_OPERAND_COUNT ? LINE_BYTES : VECTOR_BYTES;
    *next++ = kind_of(passed) | alignment_of(binding, i, most) << 16 | replaced_input(signature, binding, i) << 32;
    for (int axis = 0; axis < passed->rank; axis++) {
      *next++ = binding->views[i].shape[axis];
      *next++ = binding->views[i].strides[axis];
    }
  }
  seal(key, problem, next);
}

void eg_key_of_member(const eg_problem *problem, const void *portfolio, int member, eg_key *key) {
  key->words[0] = (int64_t)(intptr_t)portfolio;
  key->words[1] = member;
  seal(key, problem, key->words + EG_KEY_HEAD_WORDS);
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

eg_traits eg_traits_of(const eg_problem *problem, const eg_binding *binding) {
  enum { B = 1 };
  const eg_signature *signature = &problem->signature;
  eg_key key;
  eg_key_of_call(problem, binding, 0, &key);
  eg_traits traits = {.series = mix(problem->text_hash, place_of(binding)), .identity = key.hash};
  if (binding->passed[B].rank > 1) traits.series = mix(traits.series, last_size(binding, B));
  if (signature->metadata.offsets) {
    traits.series = mix(traits.series, last_size(binding, signature->metadata.offsets));
  }
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    const eg_passed *passed = &binding->passed[i];
    traits.series = mix(traits.series, kind_of(passed));
    traits.pattern = mix(traits.pattern, alignment_of(binding, i, VECTOR_BYTES) == VECTOR_BYTES);
    traits.pattern = mix(traits.pattern, replaced_input(signature, binding, i));
    for (int axis = 0; axis < passed->rank; axis++) {
      traits.shapes = mix(traits.shapes, binding->views[i].shape[axis]);
      traits.pattern = mix(traits.pattern, kind_of_stride(passed, &binding->views[i], axis));
    }
  }
  return traits;
}
