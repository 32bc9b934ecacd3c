// The inner loops, compiled once for each instruction set from the files in vector/.
#ifndef EG_CPU_ISA_H
#define EG_CPU_ISA_H

#include <stdbool.h>

#include "lang/operations.h"
#include "runtime/convert.h"

// The bits of an f32, of an i32, or of several packed integers.
typedef uint32_t eg_word __attribute__((may_alias, aligned(1)));

enum {
  EG_CPU_MOST_LANES = 16,
  EG_CPU_DEPTH = 256,                                 // words of K that one call of a microkernel sums
  EG_CPU_A_STRIDE = EG_CPU_DEPTH + EG_CPU_MOST_LANES  // words from one packed row of a to the next
};

// What one word of the packed operands holds. Its elements are neighbours along K.
typedef enum eg_cpu_packing {
  EG_PACK_FLOATS,          // one f32
  EG_PACK_PAIRS,           // two i16
  EG_PACK_UNSIGNED_QUADS,  // four u8 of a, and four i8 of b
  EG_PACK_SIGNED_QUADS,    // four i8 of a, and four u8 of b
  EG_PACK_COUNT
} eg_cpu_packing;

// What a line of elements is converted to. A flipped byte has its top bit inverted, which moves i8 onto u8 and back.
typedef enum eg_cpu_form { EG_AS_F32, EG_AS_I32, EG_AS_I16, EG_AS_BYTE, EG_AS_FLIPPED_BYTE } eg_cpu_form;

// One microtile: c[i][j] (+)= the sum over k < depth of a[i][k] * b[k][j], in order of k. Rows of b have kernel_cols
// words, and as many columns of c may be written. With quads, the sum of row i starts from a[i][EG_CPU_DEPTH].
typedef struct eg_cpu_microtile {
  const eg_word *a, *b;
  eg_word *c;
  int64_t c_stride;
  int rows, cols, depth;
  bool accumulate;
} eg_cpu_microtile;

// How to read a microtile's b that was not packed. The microtile may then be of any width, but its width and its depth
// are multiples of EG_CPU_MOST_LANES.
typedef struct eg_cpu_unpacked {
  eg_type type;      // f32, f16 or bf16
  bool along_outer;  // neighbours in memory are in one row of b, and not in one column
  int64_t stride;    // in elements, along the other axis
  eg_word *buffer;   // of rows x cols words, if along_outer
} eg_cpu_unpacked;

// Fills `vectors` vectors of EG_CPU_MOST_LANES words. The result overlaps no operand.
typedef void eg_cpu_operation(void *result, const void *x, const void *y, const void *z, int vectors);
typedef eg_cpu_operation *const eg_cpu_operation_table[EG_OP_COUNT][2];  // on f32, and on i32

typedef struct eg_cpu_isa {
  const char *name;
  int lanes, kernel_rows, kernel_cols;
  void (*multiply[EG_PACK_COUNT])(const eg_cpu_microtile *tile);  // NULL where there is no instruction for it
  void (*multiply_unpacked)(const eg_cpu_microtile *tile, const eg_cpu_unpacked *b);

  // Converts neighbouring elements. Floating types become EG_AS_F32 only, and 4-bit lines start on a whole byte.
  void (*widen)(eg_type type, eg_cpu_form form, const void *from, void *to, int count);
  // Rounds f32 or i32 values to a type of 8 bits or more. Of the wide types, f32 goes only to f64, and i32 to i64.
  void (*narrow)(eg_type type, bool integer, const void *from, void *to, int count);

  void (*copy)(const eg_word *from, eg_word *to, int count);
  // to[j * stride + i] = lines[i][j], for `lanes` lines.
  void (*transpose)(const eg_word *const *lines, int length, eg_word *to, int64_t stride);
  // Makes word j from element j of each of two lines of i16, or of four lines of bytes.
  void (*interleave)(const eg_word *const *lines, int line_count, int length, eg_word *to);
  // Cuts a line into pieces of kernel_cols words, `stride` apart, and fills the last one up with zeros.
  void (*deal)(const eg_word *line, int length, eg_word *to, int64_t stride);
  int32_t (*sum_bytes)(const uint8_t *bytes, bool is_signed, int count);
  // These make each packed f32 into (x - zero) * scale: in one row of a, or in a panel of b with a pair for each
  // column.
  void (*scale_row)(eg_word *row, int count, eg_word scale, eg_word zero);
  void (*scale_panel)(eg_word *panel, int depth, const eg_word *scales, const eg_word *zeros);

  eg_cpu_operation_table *operations;
  // Row i of `to`, which has `cols` words, becomes values[i] throughout.
  void (*spread)(const eg_word *values, int rows, int cols, eg_word *to);
  // These take EG_OP_ADD, EG_OP_MAXIMUM or EG_OP_MINIMUM. The order of a reduction depends only on the count.
  eg_word (*reduce)(eg_op op, bool integer, const eg_word *values, int count);
  void (*fold)(eg_op op, bool integer, eg_word *totals, const eg_word *values, int count);
} eg_cpu_isa;

extern const eg_cpu_isa eg_cpu_portable;
#ifdef __x86_64__
extern const eg_cpu_isa eg_cpu_avx2, eg_cpu_avx512;
#endif

// The operations with libm's accuracy.
extern eg_cpu_operation_table *const eg_cpu_precise_operations;

// What a reduction gives over nothing.
static inline uint32_t eg_cpu_identity(eg_op op, bool integer) {
  if (op == EG_OP_ADD) return 0;
  if (integer) return (uint32_t)(op == EG_OP_MAXIMUM ? INT32_MIN : INT32_MAX);
  return eg_bits_of_f32(op == EG_OP_MAXIMUM ? -INFINITY : INFINITY);
}

static inline int64_t eg_least(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t eg_greatest(int64_t x, int64_t y) { return x > y ? x : y; }
static inline int64_t eg_blocks(int64_t x, int64_t block) { return (x + block - 1) / block; }

#endif
