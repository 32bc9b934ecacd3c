// The inner loops, compiled once for each instruction set from the files in vector/.
#ifndef EG_CPU_ISA_H
#define EG_CPU_ISA_H

#include <stdbool.h>

#include "lang/operations.h"
#include "runtime/convert.h"

// The bits of an f32, of an i32, or of several packed integers.
typedef uint32_t eg_word __attribute__((may_alias, aligned(1)));

enum {
  EG_CACHE_LINE = 64,
  EG_CPU_MOST_LANES = 16,
  EG_CPU_PADDING = EG_CPU_MOST_LANES,  // keeps rows and panels from competing for the same cache sets
  EG_CPU_MOST_KERNEL_COLS = 32,
  EG_CPU_FUSED_ROWS = 4,                              // the most that multiply_columns and multiply_codes take
  EG_CPU_SHORTEST_RUN = 16,                           // of K with one scale; the longer ones are multiples of it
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

// The columns of one panel of b, each contiguous along K, where they lie. Codes stand for (stored - zero) * scale.
typedef struct eg_cpu_columns {
  eg_type type;  // f32, f16, bf16, or any type of 8 or 4 bits but bool
  int count;
  const uint8_t *lines[EG_CPU_MOST_KERNEL_COLS];  // past `count` they repeat a real one
  const eg_word *scales, *zeros;                  // kernel_cols of f32 for each run of K
  bool has_scales, has_zeros;                     // if not, they are there but all 1, or all 0
  int run, into_run;  // a run's length, and how much of the first lies before the lines; multiples of 16
  int64_t ahead;      // bytes from what is read to what is prefetched meanwhile
} eg_cpu_columns;

// How to read a microtile's b whose rows are contiguous, where it lies.
typedef struct eg_cpu_rows {
  eg_type type;      // f32, f16 or bf16
  int64_t pitch;     // in bytes
  eg_word *waiting;  // room for the microtile's sums
} eg_cpu_rows;

// Lines of words, `stride` words apart.
typedef struct eg_cpu_lines {
  const eg_word *first;
  int64_t stride;
  int count, length;
} eg_cpu_lines;

// Fills `vectors` vectors of EG_CPU_MOST_LANES words. The result overlaps no operand.
typedef void eg_cpu_operation(void *result, const void *x, const void *y, const void *z, int vectors);
typedef eg_cpu_operation *const eg_cpu_operation_table[EG_OP_COUNT][2];  // on f32, and on i32

typedef struct eg_cpu_isa {
  const char *name;
  int lanes, kernel_rows, kernel_cols;
  void (*multiply[EG_PACK_COUNT])(const eg_cpu_microtile *tile);  // NULL where there is no instruction for it
  // For floats again, but as `lanes` chains: chain i sums every k with that remainder, and is then added to c.
  void (*multiply_interleaved)(const eg_cpu_microtile *tile);

  // These two take the columns from element `first`, a multiple of EG_CPU_SHORTEST_RUN. So is the depth of a
  // microtile for multiply_codes. Only the vectors that hold a real column are packed.
  void (*pack_columns)(const eg_cpu_columns *b, int first, int depth, eg_word *panel);
  void (*multiply_codes)(const eg_cpu_microtile *tile, const eg_cpu_columns *b, int first);
  // Two microtiles of one height and depth, with `lanes` columns of f32, f16 or bf16 each, `pitch` bytes apart.
  void (*multiply_columns)(const eg_cpu_microtile *pair, eg_type type, int64_t pitch);
  // The sums of `lanes` whole blocks of K, for one packed row of a, whose blocks lie `a_stride` apart, and one such
  // column.
  void (*multiply_lines)(const eg_word *a, int64_t a_stride, eg_type type, const void *b, eg_word *sums);
  // The microtile has any height and width.
  void (*multiply_rows)(const eg_cpu_microtile *tile, const eg_cpu_rows *b);

  // Converts neighbouring elements. Floating types become EG_AS_F32 only, and 4-bit lines start on a whole byte.
  void (*widen)(eg_type type, eg_cpu_form form, const void *from, void *to, int count);
  // Rounds f32 or i32 values to a type of 8 bits or more. Of the wide types, f32 goes only to f64, and i32 to i64.
  void (*narrow)(eg_type type, bool integer, const void *from, void *to, int count);

  // Each line may spill into the padding that follows it, or into the next.
  void (*copy)(const eg_cpu_lines *from, eg_word *to, int64_t stride);
  // to[j * stride + i] = lines[i][j], for `lanes` lines.
  void (*transpose)(const eg_word *const *lines, int length, eg_word *to, int64_t stride);
  // Makes word j from element j of each of two lines of i16, or of four lines of bytes.
  void (*interleave)(const eg_word *const *lines, int line_count, int length, eg_word *to);
  // Makes each line a row of panels that lie `stride` apart, and fills the last panel up with zeros.
  void (*deal)(const eg_cpu_lines *from, eg_word *to, int64_t stride);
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

static inline void *eg_cpu_pointer(int64_t address) {
  return (void *)(intptr_t)address;  // NOLINT(performance-no-int-to-ptr): formulas carry addresses as integers
}

// Into L2, since lines that lie a power of two apart would push each other out of L1. The address may be any.
static inline __attribute__((always_inline)) void eg_cpu_prefetch(int64_t address) {
  __builtin_prefetch(eg_cpu_pointer(address), 0, 2);
}

static inline int64_t eg_least(int64_t x, int64_t y) { return x < y ? x : y; }
static inline int64_t eg_greatest(int64_t x, int64_t y) { return x > y ? x : y; }
static inline int64_t eg_blocks(int64_t x, int64_t block) { return (x + block - 1) / block; }

#endif
