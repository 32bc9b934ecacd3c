// Between a problem and a call's arguments: what they declare, and how a flat list becomes them.
#include <string.h>

#include "base/text.h"
#include "problem/problem.h"
#include "runtime/sized.h"

// ---- From arguments to a declaration ----

typedef struct sorter {
  eg_scope *scope;
  eg_passed_inputs *passed;
  eg_operand_kind *kinds;
  const char **tensors, **scalars;
} sorter;

static eg_status sort_operand(sorter *self, int operand, const eg_tensor *tensor) {
  eg_passed_inputs *passed = self->passed;
  if (passed->operands[operand].name) return eg_fail(EG_INVALID, "'%s' is passed twice", tensor->name);
  passed->operands[operand] = *tensor;
  passed->operands[operand].size = sizeof *tensor;
  if (operand > passed->declaration.b_count) passed->declaration.b_count = operand;
  self->kinds[operand] =
      (eg_operand_kind){.size = sizeof(eg_operand_kind),
                        .packed = operand && eg_type_bits(tensor->type) == 4 ? tensor->type : EG_NO_TYPE,
                        .has_scale = tensor->scale != NULL,
                        .has_zero = tensor->zero != NULL,
                        .block = {tensor->block[0], tensor->block[1]}};
  return eg_check_scaling(tensor->name, tensor->scale, tensor->zero, tensor->block);
}

static eg_status sort_input(void *context, const eg_tensor *tensor, int position) {
  sorter *self = context;
  eg_passed_inputs *passed = self->passed;
  eg_declaration *declaration = &passed->declaration;
  if (!tensor->name) return eg_fail(EG_INVALID, "input %d has no name", position);
  const int operand = eg_operand_named(tensor->name);
  if (operand >= 0) return sort_operand(self, operand, tensor);
  if (strncmp(tensor->name, "b[", 2) == 0) {
    return eg_fail(EG_UNSUPPORTED, "there is no '%s': b may have up to %d parts, named 'b', 'b[1]' and so on",
                   tensor->name, EG_MAX_B_PARTS);
  }
  eg_tensor *other = EG_PUSH(self->scope, passed->others, passed->other_count);
  *other = *tensor;
  other->size = sizeof *other;
  if (strcmp(tensor->name, "offsets") == 0) {
    declaration->grouped = true;
  } else if (tensor->rank == 0 && tensor->device == EG_CPU) {
    *EG_PUSH(self->scope, self->scalars, declaration->scalar_count) = tensor->name;
  } else {
    *EG_PUSH(self->scope, self->tensors, declaration->tensor_count) = tensor->name;
  }
  return EG_OK;
}

static eg_passed_inputs *sort_inputs(eg_scope *scope, const eg_arguments *arguments) {
  eg_passed_inputs *passed = EG_NEW(scope, eg_passed_inputs, 1);
  eg_declaration *declaration = &passed->declaration;
  sorter self = {.scope = scope, .passed = passed, .kinds = EG_NEW(scope, eg_operand_kind, EG_MAX_OPERANDS)};
  *declaration = (eg_declaration){.size = sizeof *declaration, .a = self.kinds, .b = self.kinds + 1, .b_count = 1};
  eg_must(scope, eg_sized_read("eg_arguments", arguments, &passed->arguments, sizeof passed->arguments));
  eg_must(scope, eg_visit_tensors(&self, passed->arguments.inputs, passed->arguments.input_count, sort_input));
  for (int i = 0; i < eg_operand_count(declaration); i++) {
    if (passed->operands[i].name) continue;
    eg_raise(scope, EG_INVALID, "the operand '%s' is missing: pass a value of that name", eg_operand_name(i));
  }
  declaration->tensors = self.tensors;
  declaration->scalars = self.scalars;
  return passed;
}

eg_declaration eg_infer_declaration(eg_scope *scope, const char *epilogue, const eg_arguments *examples,
                                    const eg_options *options) {
  eg_declaration declaration = sort_inputs(scope, examples)->declaration;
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

const eg_passed_inputs *eg_match_arguments(eg_scope *scope, const eg_problem *problem, const eg_arguments *arguments) {
  if (!problem) eg_raise(scope, EG_INVALID, "the problem is NULL");
  const eg_passed_inputs *passed = sort_inputs(scope, arguments);
  const eg_declaration *declared = &problem->declaration, *found = &passed->declaration;
  if (found->b_count != declared->b_count) {
    eg_raise(scope, EG_INVALID, "the number of b's parts is %d, but the problem declares %d", found->b_count,
             declared->b_count);
  }
  if (found->grouped != declared->grouped) {
    eg_raise(scope, EG_INVALID,
             found->grouped ? "'offsets' are passed, but the problem is not grouped"
                            : "the problem is grouped, but no 'offsets' are passed");
  }
  for (int i = 0; i < eg_operand_count(declared); i++) {
    const char *wanted = eg_print_operand_kind(scope, eg_kind_of(declared, i));
    const char *given = eg_print_operand_kind(scope, eg_kind_of(found, i));
    if (strcmp(wanted, given) == 0) continue;
    eg_raise(scope, EG_INVALID, "'%s' is passed as '%s', but the problem declares it as '%s'", eg_operand_name(i),
             given, wanted);
  }
  return passed;
}

// ---- From a flat list to arguments ----

// Views bytes [..., N, ceil(K / 2)] as weights [..., K, N].
static eg_status unpack(eg_tensor *b, eg_type type, const eg_tensor *a, int64_t *shape, int64_t *strides) {
  const int last = b->rank - 1;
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

// The scales and zero points move behind the scalars, so that the tensors that a call names lie together.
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
  for (int i = 0; i < eg_operand_count(&problem->declaration); i++) {
    const eg_operand_kind *kind = eg_kind_of(&problem->declaration, i);
    const eg_operand_places *places = &problem->operands[i];
    eg_tensor *operand = &tensors[places->values];
    operand->scale = places->scale ? &tensors[arranged_position(problem, places->scale)] : NULL;
    operand->zero = places->zero ? &tensors[arranged_position(problem, places->zero)] : NULL;
    memcpy(operand->block, kind->block, sizeof kind->block);
    if (kind->packed) {
      EG_TRY(unpack(operand, kind->packed, &tensors[0], arrangement->shapes[i - 1], arrangement->strides[i - 1]));
    }
  }
  arrangement->arguments =
      (eg_arguments){.size = sizeof(eg_arguments), .inputs = tensors, .input_count = count - problem->table_count};
  return EG_OK;
}
