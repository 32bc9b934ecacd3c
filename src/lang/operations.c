#include "lang/operations.h"

const eg_operation eg_operations[EG_OP_COUNT] = {
#define EG_OPERATION(id, spelling, arity, rule, cost, on_float, on_integer, derivatives) \
  {spelling, arity, EG_RULE_##rule, cost, #on_float, #on_integer, derivatives},
#include "lang/operations.def"
#undef EG_OPERATION
};

eg_number_op eg_number_op_of(eg_op op) {
  static const eg_number_op number_ops[EG_OP_COUNT] = {
#define EG_NUMBER_OP(id) [EG_OP_##id] = EG_NUMBER_##id,
      EG_NUMBER_OPS(EG_NUMBER_OP)
#undef EG_NUMBER_OP
  };
  return number_ops[op];
}
