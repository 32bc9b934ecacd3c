// A parsed epilogue. Variables, tuples and keyword arguments are resolved, which leaves a graph without types.
#ifndef EG_LANG_SYNTAX_H
#define EG_LANG_SYNTAX_H

#include "lang/operations.h"
#include "lang/source.h"

typedef enum eg_expr_kind {
  EG_E_NUMBER,
  EG_E_ACCUM,
  EG_E_INPUT,
  EG_E_OPERATION,  // `op` on args
  EG_E_SUBSCRIPT,  // args: a value, and a tuple of indices

  // Calls. Their args are in the order of the parameters (calls.c), and one left out is EG_E_NONE.
  EG_E_ROW_INDEX,
  EG_E_COL_INDEX,
  EG_E_PER_GROUP,
  EG_E_CAST,
  EG_E_STOP_GRADIENT,
  EG_E_UNIFORM,
  EG_E_DROPOUT,
  EG_E_SUM,
  EG_E_MEAN,
  EG_E_MAX,
  EG_E_MIN,
  EG_E_AMAX,  // as EG_E_MAX, but ties share the gradient
  EG_E_AMIN,
  EG_E_LOGSUMEXP,
  EG_E_ARGMAX,
  EG_E_ARGMIN,
  EG_E_SOFTMAX,
  EG_E_CHUNK,  // result number `part`
  EG_E_CONCAT,
  EG_E_STACK,
  EG_E_PERMUTE,
  EG_E_RESHAPE,
  EG_E_FLATTEN,
  EG_E_UNFLATTEN,
  EG_E_BROADCAST_TO,
  EG_E_TAKE,
  EG_E_PUT,
  EG_E_QUANTIZE,  // result number `part`

  // Calls that only derived programs make (adjoints.c and take.c).
  EG_E_EXPAND,
  EG_E_SUM_TO,
  EG_E_UNVIEW,
  EG_E_UNTAKE,
  EG_E_FOLLOW,
  EG_E_PARTS,  // result number `part`
  EG_E_COUNT,
  EG_E_POSITION,

  // What follows is no tensor.
  EG_E_NONE,
  EG_E_TUPLE,
  EG_E_SLICE,  // args: start, stop and step
  EG_E_ELLIPSIS,
  EG_E_STRING,  // `name` is the contents
  EG_E_TYPE,
} eg_expr_kind;

typedef struct eg_expr {
  eg_expr_kind kind;
  int id;  // the position in the list of expressions, which is after the args'
  int position;
  bool live;         // an output needs it
  const char *name;  // the first that was bound to it
  int count;
  struct eg_expr **args;

  eg_op op;
  int part;
  int argument;         // of a live input
  int uses;             // how often an input's name stands for a tensor, and not for a type
  const char **labels;  // for each item of a tuple: the variable it was written as, or NULL
  eg_type type;         // of a number: EG_BOOL, EG_I64, EG_F64, or from 2^63 EG_U64
  int64_t whole;        // a number's value, unless it is an EG_F64
  double real;          // any number's value
} eg_expr;

typedef struct eg_syntax {
  eg_source source;
  eg_expr **exprs;
  int expr_count;
  eg_expr **outputs;
} eg_syntax;

// How a kind of call is written (calls.c): its name, and that of a parameter, which is NULL past the last.
const char *eg_call_name(eg_expr_kind kind);
const char *eg_parameter_name(eg_expr_kind kind, int index);

static inline bool eg_expr_is_tensor(const eg_expr *expr) { return expr->kind < EG_E_NONE; }
static inline bool eg_expr_is_integer(const eg_expr *expr) { return expr->kind == EG_E_NUMBER && expr->type == EG_I64; }

// NULL unless the expression draws random numbers.
static inline const eg_expr *eg_seed_of(const eg_expr *expr) {
  return expr->kind == EG_E_UNIFORM ? expr->args[0] : expr->kind == EG_E_DROPOUT ? expr->args[2] : NULL;
}

#endif
