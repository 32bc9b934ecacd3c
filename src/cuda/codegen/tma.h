// What TMA can move, and the tensor maps and boxes with which it does: the host's side of kernels/tma.
#ifndef EG_CUDA_CODEGEN_TMA_H
#define EG_CUDA_CODEGEN_TMA_H

#include "cuda/codegen/lines.h"

enum {
  EG_TMA_LONGEST_BOX = 256,     // elements, along any dimension
  EG_TMA_SWIZZLE_BYTES = 128,   // the widest swizzle, and so the longest line of a box
  EG_TMA_TRANSPOSED_ROWS = 64,  // in such a line, where it runs along the rows
  EG_TMA_BEST_ALIGNMENT = 128,  // a line of the cache; TMA is slower on lines that straddle two
};

// The condition, to assume, that a tensor map can describe these lines.
eg_sym eg_lines_suit_tma(eg_syms *syms, const eg_lines *layout);

// Guards what TMA needs of `tensor`, and adds to the open struct `name`: RANK, map(p, part), and
// locate(p, corner, <parameters>), which gives the corner of a box of `line` by `lines` elements. The box is swizzled
// by the width of its lines.
eg_tensor_map eg_add_tma(eg_builder *builder, const char *name, const char *tensor, const eg_lines *layout, int line,
                         int lines, const char *parameters);

// How one operand of a product reaches shared memory. Of a summed product it describes the longest segment.
typedef struct eg_tma_operand {
  const char *name;
  eg_operand operand;
  eg_sym extent;
  bool k_major;
  bool is_b;
  int segment;
  unsigned repacked;  // bit i is segment i
  bool spares_maps;   // the kernel's parameters have no room for edge maps
  bool grouped;       // its tiles start at any row
  int alignment;      // of its lines, up to EG_TMA_BEST_ALIGNMENT
  bool paired;        // two interleaved parts, loaded as one of twice the extent
  int run;            // how many of its rows a box may span
} eg_tma_operand;

// What a main loop can take besides lines along K.
typedef struct eg_tma_freedom {
  bool transposes;  // lines along the rows, of 16-bit elements
  bool pairs;       // two parts that are interleaved in such lines
} eg_tma_freedom;

// Whether TMA could read the operand once it is repacked.
bool eg_tma_can_read_copy(const eg_operand *operand);

// Reads the operand where it lies if TMA can, and else from a copy. Makes no guard.
eg_tma_operand eg_tma_operand_of(eg_syms *syms, const eg_stage *stage, bool is_b, eg_tma_freedom freedom);

// The same operand, read from a copy in any case.
eg_tma_operand eg_tma_repacked(eg_tma_operand source);

// The same operand in one segment, with the same direction of lines.
eg_tma_operand eg_tma_in_segment(eg_syms *syms, const eg_product *product, eg_tma_operand source, int segment);

// An operand's share of one slot of a ring.
typedef struct eg_tma_share {
  int rows;          // of all its parts
  int bytes;         // likewise
  int sharers;       // the blocks that each load some of its boxes, and multicast them
  bool reads_ahead;  // see eg_tensor_map
} eg_tma_share;

// Adds the struct `name` that kernels/tma/operand.cuh describes.
void eg_add_tma_operand(eg_builder *builder, const char *name, const eg_tma_operand *source, eg_sym k,
                        eg_tma_share share);

#endif
