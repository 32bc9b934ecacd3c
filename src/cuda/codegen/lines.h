// A tensor as the copy instructions see it: lines that are contiguous, and strides between them. Decides, for each
// tensor by itself, how wide its accesses may be.
#ifndef EG_CUDA_CODEGEN_LINES_H
#define EG_CUDA_CODEGEN_LINES_H

#include "cuda/codegen/builder.h"

typedef struct eg_lines_axis {
  eg_map map;
  const char *coordinate;  // its name in generated code
} eg_lines_axis;

// A line runs along the innermost mode of axes[0], and neighbouring lines differ in that of axes[1].
typedef struct eg_lines {
  eg_sym address;
  int element_bytes;
  int axis_count;
  eg_lines_axis axes[4];
  eg_bases bases;       // of an operand's parts, in place of the address
  bool rounds_to_tf32;  // when TMA loads it
  bool reads_ahead;     // likewise; see eg_tensor_map
} eg_lines;

// A map of one mode.
static inline eg_map eg_strided(eg_sym size, eg_sym stride) {
  return (eg_map){.rank = 1, .size = {size}, .stride = {stride}};
}

// The map of an axis, with a mode even if it is a broadcast.
eg_lines_axis eg_axis(const eg_map *map, eg_sym extent, const char *coordinate);

bool eg_map_is_contiguous(const eg_map *map);

// The layout of an operand, with the coordinates k, i, part and b. 4-bit elements count in bytes.
eg_lines eg_operand_lines(eg_syms *syms, const eg_operand *operand, eg_sym extent, eg_sym k, bool k_major);

// If an operand has two parts whose elements alternate along a contiguous extent, makes it one part of twice the
// extent.
bool eg_pair_parts(eg_syms *syms, eg_operand *operand, eg_sym *extent);

// An expression that is choices[i] where `number` is i.
const char *eg_choice_among(eg_scope *scope, const char *number, const char *const *choices, int count);

// Adds the address, or each of the bases, as members. Returns an expression for that of `part`.
const char *eg_add_bases(eg_builder *builder, const char *name, eg_sym address, const eg_bases *bases);

// One mode of one axis.
typedef struct eg_dimension {
  int axis, mode;
  eg_sym size, stride;
} eg_dimension;

typedef struct eg_dimensions {
  eg_dimension items[4 * EG_MAX_MODES];
  int count;
} eg_dimensions;

// The innermost modes of the first two axes come first. Of the others, broadcasts are left out.
eg_dimensions eg_dimensions_of(const eg_lines *layout);

// A condition on a dimension's stride, which does not matter if the mode never leaves 0.
eg_sym eg_if_stepped(eg_syms *syms, const eg_dimension *along, eg_sym condition);

// Conditions, to assume. The first: lines start at multiples of `bytes`. The second: they also end at such.
eg_sym eg_lines_aligned(eg_syms *syms, const eg_lines *layout, int bytes);
eg_sym eg_lines_have_vectors(eg_syms *syms, const eg_lines *layout, int bytes);

// That aligned runs of `length` along an axis stay within its innermost mode.
eg_sym eg_lines_have_runs(eg_syms *syms, const eg_lines *layout, int axis, int length);

#endif
