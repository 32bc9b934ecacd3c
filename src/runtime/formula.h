// Integers that are known only when a plan is run: a list of formulas over the arguments' addresses, shapes and
// strides. Guards, output shapes, workspace sizes, grids and kernel parameters are all entries of this list.
// Emitted projects carry this file, so it needs nothing of planning.
#ifndef EG_RUNTIME_FORMULA_H
#define EG_RUNTIME_FORMULA_H

#include <stdbool.h>

#include "epigemm.h"
#include "runtime/numbers.h"

// The position of a formula in its list. The first two are always the constants 0 and 1.
typedef int32_t eg_sym;
enum { EG_SYM_ZERO = 0, EG_SYM_ONE = 1 };

enum { EG_WORKSPACE_ALIGNMENT = 256 };

typedef enum eg_formula_op {
  EG_F_CONSTANT,
  EG_F_ADDRESS,     // of argument x
  EG_F_SHAPE,       // of argument x, along axis y
  EG_F_STRIDE,      // likewise, in elements
  EG_F_SCALAR,      // the bits of host scalar x, as its eg_number_type
  EG_F_WORKSPACE,   // its address, a multiple of 256
  EG_F_WITHHELD,    // multiprocessors of the GPU that the context lacks
  EG_F_PROCESSORS,  // those that it has, or threads of the CPU
  EG_F_ADD,
  EG_F_SUB,
  EG_F_MUL,
  EG_F_DIV,  // the three divisions give 0 for a zero divisor
  EG_F_CEIL_DIV,
  EG_F_MOD,
  EG_F_MIN,
  EG_F_MAX,
  EG_F_EQUAL,
  EG_F_LESS,
  EG_F_AND,  // of truth values
  EG_F_OR,
  EG_F_SELECT,       // x ? y : z
  EG_F_FLOAT_BITS,   // the bits of the integer x, which is unsigned if y, converted to f32
  EG_F_DOUBLE_BITS,  // likewise to f64
  EG_F_NARROW_BITS,  // the bits of the f64 x converted to f32
  EG_F_WHOLE,        // the eg_number_op z on the integers x and y; it wraps
  EG_F_IS_EXACT,     // whether that is the true result
  EG_F_REAL,         // the eg_number_op z on the bits of two f64
} eg_formula_op;

// The operands x, y and z are earlier formulas, unless the operation says otherwise.
typedef struct eg_formula {
  eg_formula_op op;
  int32_t x, y, z;
  int64_t constant;
} eg_formula;

typedef struct eg_guard {
  eg_sym holds;
  const char *rule;  // "b has 4096 columns"
} eg_guard;

// One argument of a call, with its strides spelt out.
typedef struct eg_view {
  int64_t address;
  int64_t scalar_bits;
  int64_t shape[EG_MAX_RANK], strides[EG_MAX_RANK];
} eg_view;

typedef struct eg_call {
  const eg_view *arguments;
  int64_t workspace, processors, withheld;
} eg_call;

// Fills values[first..last); those before first must be filled already. Returns false if anything overflows.
bool eg_evaluate(const eg_formula *formulas, int first, int last, const eg_call *call, int64_t *values);

// Fills only the values at these positions, which ascend.
bool eg_evaluate_some(const eg_formula *formulas, const eg_sym *positions, int count, const eg_call *call,
                      int64_t *values);

#endif
