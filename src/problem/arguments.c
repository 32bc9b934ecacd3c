// Between a problem and a call's arguments: what they declare, and how a flat list becomes them.
#include <string.h>

#include "base/text.h"
#include "problem/problem.h"
#include "runtime/sized.h"

// ---- From arguments to a declaration ----

typedef struct sorter {
  eg_scope *scope;
  eg_declaration declaration;  // without an epilogue or options
  int part_count[EG_OPERAND_COUNT];
  eg_operand_kind kinds[EG_OPERAND_COUNT][EG_MAX_B_PARTS];  // of size 0 until the part is passed
  const char **tensors, **scalars;
} sorter;

static eg_status sort_part(sorter *self, int side, int part, const eg_tensor *tensor) {
  if (self->kinds[side][part].size) return eg_fail(EG_INVALID, "'%s' is passed twice", tensor->name);
  if (part >= self->part_count[side]) self->part_count[side] = part + 1;
  self->kinds[side][part] =
      (eg_operand_kind){.size = sizeof(eg_operand_kind),
                        .packed = side && eg_type_bits(tensor->type) == 4 ? tensor->type : EG_NO_TYPE,
                        .has_scale = tensor->scale != NULL,
                        .has_zero = tensor->zero != NULL,
                        .block = {tensor->block[0], tensor->block[1]},
                        .has_index = tensor->index != NULL,
                        .index_axis = tensor->index_axis};
  return eg_check_scaling(tensor->name, tensor->scale, tensor->zero, tensor->block);
}

static eg_status sort_input(void *context, const eg_tensor *tensor, int position) {
  sorter *self = context;
  eg_declaration *declaration = &self->declaration;
  if (!tensor->name) return eg_fail(EG_INVALID, "input %d has no name", position);
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    const int part = eg_part_named(side, tensor->name);
    if (part >= 0) return sort_part(self, side, part, tensor);
  }
  if (eg_names_later_part(tensor->name)) {
    const char operand = *tensor->name;
    return eg_fail(EG_UNSUPPORTED, "there is no '%s': %c may have up to %d parts, named '%c', '%c[1]' and so on",
                   tensor->name, operand, EG_MAX_B_PARTS, operand, operand);
  }
  if (strcmp(tensor->name, "offsets") == 0) {
    declaration->grouped = true;
  } else if (tensor->rank == 0 && tensor->device == EG_CPU) {
    *EG_PUSH(self->scope, self->scalars, declaration->scalar_count) = tensor->name;
  } else {
    *EG_PUSH(self->scope, self->tensors, declaration->tensor_count) = tensor->name;
  }
  return EG_OK;
}

static eg_declaration sort_inputs(eg_scope *scope, const eg_arguments *arguments) {
  sorter *self = EG_NEW(scope, sorter, 1);
  *self = (sorter){.scope = scope, .part_count = {1, 1}};
  eg_arguments given;
  eg_must(scope, eg_sized_read("eg_arguments", arguments, &given, sizeof given));
  eg_must(scope, eg_visit_tensors(self, given.inputs, given.input_count, sort_input));
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < self->part_count[side]; i++) {
      if (self->kinds[side][i].size) continue;
      eg_raise(scope, EG_INVALID, "the operand '%s' is missing: pass a value of that name", eg_part_name(side, i));
    }
  }
  eg_declaration declaration = self->declaration;
  declaration.summed = self->part_count[0] > 1;
  if (declaration.summed && self->part_count[0] != self->part_count[1]) {
    eg_raise(scope, EG_INVALID, "a has %d parts and b has %d, but a sum of products pairs each of a's with one of b's",
             self->part_count[0], self->part_count[1]);
  }
  declaration.size = sizeof declaration;
  // One kind stands for all of a's parts, which is refused if any has a scale or an index.
  declaration.a = self->kinds[0];
  for (int i = 1; i < self->part_count[0]; i++) {
    if (self->kinds[0][i].has_scale || self->kinds[0][i].has_index) declaration.a = &self->kinds[0][i];
  }
  declaration.b = self->kinds[1];
  declaration.b_count = self->part_count[1];
  declaration.tensors = self->tensors;
  declaration.scalars = self->scalars;
  return declaration;
}

eg_declaration eg_infer_declaration(eg_scope *scope, const char *epilogue, const eg_arguments *examples,
                                    const eg_options *options) {
  eg_declaration declaration = sort_inputs(scope, examples);
  declaration.epilogue = epilogue;
  declaration.options = options;
  return declaration;
}

typedef struct inference {
  const char *epilogue;
  const eg_arguments *examples;
  const eg_options *options;
} inference;

static eg_declaration infer(eg_scope *scope, const void *context) {
  const inference *job = context;
  return eg_infer_declaration(scope, job->epilogue, job->examples, job->options);
}

eg_status eg_problem_infer(const char *epilogue, const eg_arguments *examples, const eg_options *options,
                           const eg_problem **problem) {
  return eg_problem_from(infer, &(inference){epilogue, examples, options}, problem);
}

void eg_match_arguments(eg_scope *scope, const eg_problem *problem, const eg_arguments *arguments) {
  if (!problem) eg_raise(scope, EG_INVALID, "the problem is NULL");
  const eg_declaration passed = sort_inputs(scope, arguments);
  const eg_declaration *declared = &problem->declaration, *found = &passed;
  if (found->b_count != declared->b_count) {
    eg_raise(scope, EG_INVALID, "the number of b's parts is %d, but the problem declares %d", found->b_count,
             declared->b_count);
  }
  if (found->summed != declared->summed) {
    eg_raise(scope, EG_INVALID, "the number of a's parts is %d, but the problem declares %d", eg_part_count(found, 0),
             eg_part_count(declared, 0));
  }
  if (found->grouped != declared->grouped) {
    eg_raise(scope, EG_INVALID,
             found->grouped ? "'offsets' are passed, but the problem is not grouped"
                            : "the problem is grouped, but no 'offsets' are passed");
  }
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < eg_part_count(declared, side); i++) {
      const char *wanted = eg_print_operand_kind(scope, eg_kind_of(declared, side, i));
      const char *given = eg_print_operand_kind(scope, eg_kind_of(found, side, i));
      if (strcmp(wanted, given) == 0) continue;
      eg_raise(scope, EG_INVALID, "'%s' is passed as '%s', but the problem declares it as '%s'", eg_part_name(side, i),
               given, wanted);
    }
  }
}

// ---- From a flat list to arguments ----

// Views bytes [..., N, ceil(K / 2)] as weights [..., K, N].
static eg_status unpack(eg_tensor *b, eg_type type, const eg_tensor *a, int64_t *shape, int64_t *strides) {
  const int last = b->rank - 1;
  if (a->index && a->index_axis == 1) a = a->index;
  const bool has_k = a->rank >= 1 && a->rank <= EG_MAX_RANK && a->shape && a->shape[a->rank - 1] >= 0;
  const int64_t k = has_k ? a->shape[a->rank - 1] : 0;
  const bool is_matrix = b->rank >= 2 && b->rank <= EG_MAX_RANK && b->shape;
  if (!has_k || !is_matrix || (b->type != EG_U8 && b->type != EG_I8) || b->shape[last] != k / 2 + k % 2) {
    return eg_fail(EG_INVALID, "'%s' is packed, so it must be u8 of shape [..., N, ceil(K / 2)], with the K of a",
                   b->name);
  }
  uint64_t packed_stride = 1;  // binding refuses the sizes and strides with which these products wrap
  for (int axis = last; axis >= 0; axis--) {
    shape[axis] = b->shape[axis];
    strides[axis] = (int64_t)(2 * (b->strides ? (uint64_t)b->strides[axis] : packed_stride));
    packed_stride *= (uint64_t)b->shape[axis];
  }
  // Any other stride along K is refused when the weights are read, which a backward epilogue does not do.
  const bool bytes_are_adjacent = strides[last] == 2 || shape[last] <= 1;
  const int64_t k_stride = bytes_are_adjacent ? 1 : strides[last];
  shape[last] = shape[last - 1];
  strides[last] = strides[last - 1];
  shape[last - 1] = k;
  strides[last - 1] = k_stride;
  b->type = type;
  b->shape = shape;
  b->strides = strides;
  return EG_OK;
}

// The operands' members move behind the scalars, so that the tensors that a call names lie together.
static int arranged_position(const eg_problem *problem, int input) {
  if (input < problem->first_table) return input;
  const int past_tables = problem->first_table + problem->table_count;
  return input < past_tables ? input + (problem->input_count - past_tables) : input - problem->table_count;
}

typedef struct arranger {
  const eg_problem *problem;
  eg_tensor *tensors;
} arranger;

static eg_status place_input(void *context, const eg_tensor *tensor, int position) {
  const arranger *self = context;
  eg_tensor *placed = &self->tensors[arranged_position(self->problem, position)];
  *placed = *tensor;
  placed->size = sizeof *placed;
  placed->name = self->problem->inputs[position];
  return EG_OK;
}

eg_status eg_problem_arrange(const eg_problem *problem, const eg_tensor *inputs, int count,
                             eg_arrangement *arrangement) {
  if (!problem || !arrangement) return eg_fail(EG_INVALID, "the %s is NULL", problem ? "arrangement" : "problem");
  if (arrangement->size < sizeof *arrangement) {
    return eg_fail(EG_INVALID, "eg_arrangement.size is %zu: set it to sizeof(eg_arrangement)", arrangement->size);
  }
  if (count != problem->input_count) {
    return eg_fail(EG_INVALID, "%d inputs are passed, but the problem has %d", count, problem->input_count);
  }
  eg_tensor *tensors = arrangement->tensors;
  EG_TRY(eg_visit_tensors(&(arranger){problem, tensors}, inputs, count, place_input));
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < eg_part_count(&problem->declaration, side); i++) {
      const eg_operand_kind *kind = eg_kind_of(&problem->declaration, side, i);
      const eg_part_places *places = &problem->parts[side][i];
      eg_tensor *part = &tensors[places->values];
      part->scale = places->scale ? &tensors[arranged_position(problem, places->scale)] : NULL;
      part->zero = places->zero ? &tensors[arranged_position(problem, places->zero)] : NULL;
      part->index = places->index ? &tensors[arranged_position(problem, places->index)] : NULL;
      part->index_axis = kind->index_axis;
      memcpy(part->block, kind->block, sizeof kind->block);
      if (kind->packed) EG_TRY(unpack(part, kind->packed, tensors, arrangement->shapes[i], arrangement->strides[i]));
    }
  }
  arrangement->arguments =
      (eg_arguments){.size = sizeof(eg_arguments), .inputs = tensors, .input_count = count - problem->table_count};
  return EG_OK;
}
