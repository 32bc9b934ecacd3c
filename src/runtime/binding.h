// From the caller's named tensors to numbered, validated views. Emitted projects carry this file.
#ifndef EG_RUNTIME_BINDING_H
#define EG_RUNTIME_BINDING_H

#include "runtime/formula.h"

enum {
  EG_OPERAND_COUNT = 2,
  EG_MAX_METADATA = 3 + 3 * EG_MAX_B_PARTS,  // the offsets, and a scaled, gathered a against scaled parts of b
  EG_MAX_ARGUMENTS = EG_OPERAND_COUNT + 64 + EG_MAX_METADATA + 64,
};

#define EG_NEEDS_A_PLAN "these arguments need a plan of their own: this one requires that "

// The argument numbers of one part of an operand. A scale, a zero point or an index that it lacks is 0.
typedef struct eg_part_arguments {
  int values, scale, zero;
  int64_t block[2];  // as the caller gave it
  int index, index_axis;
} eg_part_arguments;

// The arguments that the epilogue's text does not name: the offsets (0 if there are none), the operands' parts after
// their first, and then the scales, zero points and indices. Their numbers follow those of the epilogue's inputs, and
// the outputs' follow theirs.
typedef struct eg_metadata {
  int count;
  int offsets;
  int part_count[EG_OPERAND_COUNT];  // of a and of b
  eg_part_arguments parts[EG_OPERAND_COUNT][EG_MAX_B_PARTS];
} eg_metadata;

typedef struct eg_parameter {
  const char *name;
  eg_type type;
  int rank;
  bool host_scalar;
} eg_parameter;

typedef struct eg_signature {
  const eg_parameter *parameters;  // by argument number: a, b, the epilogue's inputs, the metadata, the outputs
  int input_count;                 // with a, b and the metadata
  int output_count;
  const char *const *unused;  // inputs that may be passed or left out
  int unused_count;
  eg_metadata metadata;
} eg_signature;

static inline int eg_first_metadata(const eg_signature *signature) {
  return signature->input_count - signature->metadata.count;
}

static inline bool eg_is_epilogue_input(const eg_signature *signature, int argument) {
  return argument >= EG_OPERAND_COUNT && argument < eg_first_metadata(signature);
}

// What a call passed for one parameter, besides its view.
typedef struct eg_passed {
  eg_type type;  // EG_NO_TYPE for an output that was left out
  int rank;
  bool host_scalar;
  const void *data;
  int64_t first_byte, end_byte;  // every element lies between these addresses, which are equal if there is none
} eg_passed;

// Both arrays are indexed by argument number.
typedef struct eg_binding {
  eg_device device;  // of every argument but the host scalars
  int device_index;
  eg_passed passed[EG_MAX_ARGUMENTS];
  eg_view views[EG_MAX_ARGUMENTS];
} eg_binding;

static inline bool eg_names_later_part(const char *name) { return (*name == 'a' || *name == 'b') && name[1] == '['; }

// The part whose values, scale, zero point or index the argument is; else NULL.
const eg_part_arguments *eg_part_of(const eg_signature *signature, int argument);

// The block that goes with an argument, if that is a scale; else NULL.
static inline const int64_t *eg_block_of_scale(const eg_signature *signature, int argument) {
  const eg_part_arguments *part = eg_part_of(signature, argument);
  return part && argument > 0 && argument == part->scale ? part->block : NULL;
}

// The arguments below this number are passed by name, and the other inputs as members of their operands.
static inline int eg_first_table(const eg_signature *signature) {
  const eg_metadata *metadata = &signature->metadata;
  const int later_parts = metadata->part_count[0] + metadata->part_count[1] - EG_OPERAND_COUNT;
  return eg_first_metadata(signature) + (metadata->offsets != 0) + later_parts;
}

// Visits the tensors of a caller's array, whatever its eg_tensor.size, until a visit fails.
typedef eg_status eg_tensor_visitor(void *context, const eg_tensor *tensor, int position);
eg_status eg_visit_tensors(void *context, const eg_tensor *tensors, int count, eg_tensor_visitor *visit);

// Whether an operand may have these, and this block.
eg_status eg_check_scaling(const char *name, bool has_scale, bool has_zero, const int64_t *block);

// Uses only the signature's names and metadata, and reads no tensor's contents. A call with other metadata, or
// other blocks, is EG_REPLAN.
eg_status eg_bind(const eg_signature *signature, const eg_arguments *arguments, eg_binding *binding);

// The call that passes these tensors, which are indexed by argument number. Points a and b at their metadata.
eg_arguments eg_arguments_of(const eg_signature *signature, eg_tensor *tensors);

// Makes an output that was left out packed and row-major, at an aligned address. Its view holds the shape already.
eg_status eg_bind_absent_output(const eg_parameter *parameter, eg_view *view);

// Checks that every argument has memory, as running needs, and reads the host scalars into their views.
eg_status eg_bind_memory(const eg_signature *signature, eg_binding *binding);

// Fills the caller's struct from a binding whose outputs have their shapes.
eg_status eg_describe_output(const eg_signature *signature, const eg_binding *binding, int index, eg_output_info *info);

// "[16, 4096]", for messages.
typedef struct eg_sizes_text {
  char text[EG_MAX_RANK * 22 + 3];
} eg_sizes_text;
eg_sizes_text eg_print_sizes(const int64_t *sizes, int rank);

#endif
