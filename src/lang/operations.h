// The table of elementwise operations (operations.def) as data.
#ifndef EG_LANG_OPERATIONS_H
#define EG_LANG_OPERATIONS_H

#include "runtime/numbers.h"

typedef enum eg_op {
#define EG_OPERATION(id, ...) EG_OP_##id,
#include "lang/operations.def"
#undef EG_OPERATION
  EG_OP_COUNT
} eg_op;

typedef enum eg_type_rule { EG_RULE_SAME, EG_RULE_FLOAT, EG_RULE_COMPARE, EG_RULE_BITS, EG_RULE_SELECT } eg_type_rule;

typedef struct eg_operation {
  const char *spelling;
  int arity;
  eg_type_rule rule;
  int cost;
  const char *on_float, *on_integer;
  const char *derivatives;
} eg_operation;

extern const eg_operation eg_operations[EG_OP_COUNT];

// The operation on host scalars and wide values. EG_NO_NUMBER_OP if it has three operands, or exists only in f32.
eg_number_op eg_number_op_of(eg_op op);

#endif
