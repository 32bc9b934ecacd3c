// What a back end is asked to compute. A stage evaluates one scalar program at every point of a domain of
// batches x rows x cols. Views are gone by now: each has become part of some tensor's index maps.
#ifndef EG_LOWER_STAGE_H
#define EG_LOWER_STAGE_H

#include "base/sym.h"
#include "lang/grouping.h"
#include "lang/operations.h"

// Turns one coordinate of the domain into an offset in elements: the coordinate is split into modes of these sizes,
// outermost first, and each mode is multiplied by its stride. The outermost mode is not wrapped. Neighbours that
// can merge have been merged, so rank 1 is a plain stride and rank 0 is a broadcast.
enum { EG_MAX_MODES = 2 * EG_MAX_RANK };
typedef struct eg_map {
  int rank;
  eg_sym size[EG_MAX_MODES], stride[EG_MAX_MODES];
} eg_map;

// A load with addends gives the f32 sum of `count` elements that lie `stride` apart, each multiplied by `factor` first.
// Every back end adds in one order: addend j goes to share j / EG_ADDEND_RUN % EG_SHARES, a share starts from zero and
// takes its addends in turn, and the sum is (share 0 + share 1) + (share 2 + share 3).
enum { EG_MOST_ADDENDS = 256, EG_ADDEND_RUN = 4, EG_SHARES = 4, EG_NO_FACTOR = 0x3f800000 /* 1.0f */ };
typedef struct eg_addends {
  int expected;  // the example's count, rounded up to whole runs for every share; 0 for a plain access
  eg_sym count;  // below 2^30
  eg_sym stride;
  eg_sym factor;  // the bits of an f32
} eg_addends;

static inline bool eg_has_factor(const eg_syms *syms, const eg_addends *addends) {
  return !eg_sym_is_constant(syms, addends->factor) || eg_sym_example(syms, addends->factor) != EG_NO_FACTOR;
}

// The element at a point is base[batch(b) + row(r) + col(c)].
typedef struct eg_access {
  const char *name;
  eg_type type;
  eg_sym base;  // an address; for EG_I_INDEX, a number
  eg_map batch, row, col;
  eg_addends addends;                  // with a product, only where `col` has rank 0
  const struct eg_indexing *indexing;  // may be NULL
} eg_access;

// An index in memory, which moves each element of an access by index[entry] * stride. Where index[entry] is not from 0
// to limit - 1, the element does not exist: its memory is not touched, and a load gives zero. Both limit and count are
// below 2^31.
typedef struct eg_indexing {
  eg_type type;  // i64, or integers that i32 holds
  eg_sym address, count, entry_stride;
  eg_access entry;  // a number, as for EG_I_INDEX
  eg_sym limit, stride;
  bool last_wins;  // nor does the element exist if a later entry is equal

  // If not zero, the address of `limit` i32. A load of floats then goes on from element i to links[i], while that
  // exists and is past i, and adds them up in turn from zero.
  eg_sym links;
} eg_indexing;

static inline bool eg_has_links(const eg_access *access) {
  return access->indexing && access->indexing->links != EG_SYM_ZERO;
}

static inline bool eg_load_adds(const eg_access *access) { return access->addends.expected || eg_has_links(access); }

// Whether the points of a column, or else those of a row, may have different elements.
static inline bool eg_access_varies(const eg_access *access, bool down) {
  return (down ? access->row : access->col).rank > 0 ||
         (access->indexing && eg_access_varies(&access->indexing->entry, down));
}

enum { EG_MOST_PARTS = 8 };

// Where each of an operand's parts starts, if they lie in different tensors. Those have the same strides.
typedef struct eg_bases {
  int count;  // 0 for one tensor
  eg_sym address[EG_MOST_PARTS];
} eg_bases;

static inline int eg_base_count(const eg_bases *bases) { return bases->count ? bases->count : 1; }

static inline eg_sym eg_base_of(const eg_bases *bases, eg_sym address, int part) {
  return bases->count ? bases->address[part] : address;
}

// An operand's scales, or its zero points. The one for line l and element k of K lies at
// batch(b) + outer(i) + l / block_lines * line_stride + k / block_k * scale_block_stride, and is read as an f32.
typedef struct eg_table {
  eg_type type;  // EG_NO_TYPE if there is none
  eg_sym address;
  eg_map batch, outer;  // only what accum's batch axes add, so `outer` has rank 0 unless batches are folded into rows
  eg_sym line_stride, scale_block_stride;
  eg_bases bases;  // in place of the address
} eg_table;

// The operand's value is (stored - zero) * scale. Its lines are its own rows (of a) or columns (of b), whatever views
// the epilogue takes: part p at batch b and coordinate i is line first_line + batch(b) + outer(i) + p * part_lines.
typedef struct eg_scaling {
  eg_table scale, zero;
  int64_t block_lines;  // at least 1; a block that spans all lines has 1, and strides of zero
  int64_t block_k;      // a multiple of 16, or of 32 for an 8-bit a; or 0 if one spans K, with a stride of zero
  eg_sym first_line, part_lines;
  eg_map batch, outer;
} eg_scaling;

// One side of the product. Element k of part p lies at batch(b) + outer(i) + p * part_stride + k * k_stride, where i
// is the row for a and the column for b. A gate gives b two parts, so one point sees two accumulators.
// Offsets count elements, 4-bit ones too; for those k_stride is 1 and every other stride is even.
typedef struct eg_operand {
  eg_type type;
  eg_sym address;
  eg_map batch, outer;
  eg_sym k_stride;
  int parts;
  eg_sym part_stride;
  const eg_scaling *scaling;  // may be NULL; only a b of integers has zero points, and only an 8-bit a has scales
  eg_bases bases;             // in place of the address; part_stride is then zero

  // Only where the back end `indexes`: entry i of the index stands in the place of i, or entry k in that of k. The
  // operand then has one part and one batch.
  const eg_indexing *indexing;
  bool indexed_along_k;
} eg_operand;

// Group g ends at its offset, clamped to lie between the end of the group before (or 0) and the axis's length.
//
// EG_GROUPS_SPLIT_M: the stage has one batch, one part of a, no block across rows, and accum's rows in their order.
// Every `batch` map of the stage takes the row's group in place of the batch. Rows past the last end have sums of zero,
// and count as the last group's. A stage that only copies each row's per_group values has a k of 0 and reads no accum.
//
// EG_GROUPS_SPLIT_K: batch g of the stage is the sum over group g of K. The operands' `batch` maps have rank 0.
typedef struct eg_offsets {
  eg_grouping grouping;
  eg_sym count;  // may be 0
  eg_sym address, stride;
  eg_type type;  // i32 or i64
} eg_offsets;

// A summed product has segments: plain products with the same types and parts, whose sums it adds up. Its `k` is then
// their total, and its operands are the first one's.
enum { EG_MOST_SEGMENTS = EG_MAX_B_PARTS };
typedef struct eg_product {
  eg_operand a, b;
  eg_sym k;
  bool integer;  // the accumulators are i32
  eg_offsets offsets;
  const struct eg_product *segments;  // NULL unless there are several
  int segment_count;
} eg_product;

// Any other product is its own only segment.
static inline int eg_segment_count(const eg_product *product) { return product->segments ? product->segment_count : 1; }

static inline const eg_product *eg_segment(const eg_product *product, int segment) {
  return product->segments ? &product->segments[segment] : product;
}

static inline const eg_operand *eg_operand_in(const eg_product *product, int segment, bool is_b) {
  return is_b ? &eg_segment(product, segment)->b : &eg_segment(product, segment)->a;
}

typedef enum eg_instruction_kind {
  EG_I_ACCUM,     // of parts a_part and b_part
  EG_I_LOAD,      // access, converted to the instruction's type
  EG_I_INDEX,     // access, as a number and not an address
  EG_I_SCALAR,    // the bits of the formula `bits`; constants are formulas too
  EG_I_APPLY,     // op on args, which are all of one type but for the condition of `where`
  EG_I_CAST,      // args[0] rounded to `type` and widened again to its eg_value_type
  EG_I_QUOTIENT,  // args[0] / args[1], correctly rounded whatever the options, for quantize
  EG_I_REDUCE,    // op (ADD, MAXIMUM or MINIMUM) over args[0] at the points of the domain that share this one's block
} eg_instruction_kind;

// Along which axis the points of one block lie.
typedef enum eg_span { EG_POINT, EG_ACROSS_COLS, EG_ACROSS_ROWS } eg_span;

// Blocks start at multiples of `length`, and the last may be short. Two lengths are special.
enum {
  EG_WHOLE = 0,     // the whole axis; over nothing a reduction gives its identity, and is still stored
  EG_PER_TILE = -1  // whatever suits the back end: the stage's tile_rows or tile_cols
};
typedef struct eg_block {
  eg_span span;
  int length;
} eg_block;

// Values are f32 or i32 unless they are wide; a bool is an i32 that is 0 or 1. Arguments are positions of earlier
// instructions.
typedef struct eg_instruction {
  eg_instruction_kind kind;
  bool integer;
  const char *name;  // the user's name for the value, or NULL
  int arg_count, args[3];
  eg_op op;
  eg_type type;
  int a_part, b_part;
  eg_sym bits;
  const eg_access *access;
  eg_block block;
  eg_type wide;  // EG_I64, EG_U64 or EG_F64, or EG_NO_TYPE for 32 bits
} eg_instruction;

static inline eg_type eg_instruction_type(const eg_instruction *instruction) {
  return instruction->wide ? instruction->wide : instruction->integer ? EG_I32 : EG_F32;
}

// Converts a value to the access's type and writes it. If either is wide, the type holds the value as it is, and both
// are integers or both floats. With a span, the value is the same throughout each block and is written once
// for it, and the access's map along that axis takes the block's number.
typedef struct eg_store {
  int value;
  eg_block block;
  eg_access access;
} eg_store;

// A store may write the very element that a load reads at the same point, so a back end writes a point (or a block)
// only after it has last read it.
//
// A stage with a product has cols > 0 when it reduces, and its blocks across columns are EG_PER_TILE, EG_WHOLE where
// cols is a constant that fits a tile or is spread (backend.h), or a multiple of 8 that fits one; across rows they are
// EG_PER_TILE. A stage without a product reduces only across columns, EG_WHOLE or by any length. All of a stage's
// blocks with one span have one length.
typedef struct eg_stage {
  const char *reason;  // why this is a stage of its own; NULL for the first
  eg_sym batches, rows, cols;
  const eg_product *product;  // may be NULL
  eg_instruction *instructions;
  int instruction_count;
  eg_store *stores;
  int store_count;

  // Set by the back end's choose_tiles.
  int tile_rows, tile_cols;
  double microseconds;  // the estimate for the chosen schedule; a joint launch's first stage has all of it
  void *schedule;
} eg_stage;

#endif
