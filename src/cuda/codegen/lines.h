// A tensor as the copy instructions see it: lines that are contiguous, and strides between them. Decides, for each
// tensor by itself, how wide its accesses may be and whether TMA can move it.
#ifndef EG_CUDA_CODEGEN_LINES_H
#define EG_CUDA_CODEGEN_LINES_H

#include "cuda/codegen/builder.h"

typedef struct eg_layout_axis {
  eg_map map;
  const char *coordinate;  // its name in generated code
} eg_layout_axis;

// A line runs along the innermost digit of axes[0], and neighbouring lines differ in that of axes[1].
typedef struct eg_lines {
  eg_sym address;
  int element_bytes;
  int axis_count;
  eg_layout_axis axes[4];
  bool rounds_to_tf32;  // when TMA loads it
} eg_lines;

// The map of an axis, with a digit even if it is a broadcast.
eg_layout_axis eg_axis(const eg_map *map, eg_sym extent, const char *coordinate);

bool eg_map_is_contiguous(const eg_map *map);

// The layout of an operand, with the coordinates k, i, part and b. 4-bit elements count in bytes.
eg_lines eg_operand_layout(eg_syms *syms, const eg_operand *operand, eg_sym extent, eg_sym k, bool k_major);

// If an operand has two parts whose elements alternate along a contiguous extent, makes it one part of twice the
// extent.
bool eg_pair_parts(eg_syms *syms, eg_operand *operand, eg_sym *extent);

// Conditions, to assume. The first: lines start at multiples of `bytes`. The second: they also end at such.
eg_sym eg_layout_aligned(eg_syms *syms, const eg_lines *layout, int bytes);
eg_sym eg_layout_has_vectors(eg_syms *syms, const eg_lines *layout, int bytes);
eg_sym eg_layout_suits_tma(eg_syms *syms, const eg_lines *layout);

// That aligned runs of `length` along an axis stay within its innermost digit.
eg_sym eg_layout_has_runs(eg_syms *syms, const eg_lines *layout, int axis, int length);

// Guards what TMA needs, and adds to the open struct `name`: RANK, map(p), and locate(p, corner, <parameters>), which
// gives the corner of a box of `line` by `lines` elements. The box is swizzled by the width of its lines.
eg_tensor_map eg_add_tma(eg_builder *builder, const char *name, const eg_lines *layout, int line, int lines,
                         const char *parameters);

#endif
