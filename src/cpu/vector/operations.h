// Expands lang/operations.def into one loop for each operation and kind of operand. The including file has defined the
// functions that the table calls.
#include "cpu/isa.h"

#define DEFINE_LOOP(name, result_type, x_type, type, expression)                                                      \
  static void name(void *restrict results, const void *restrict xs, const void *restrict ys, const void *restrict zs, \
                   int vectors) {                                                                                     \
    for (int i = 0; i < vectors * EG_CPU_MOST_LANES; i++) {                                                           \
      const x_type x __attribute__((unused)) = ((const x_type *)xs)[i];                                               \
      const type y __attribute__((unused)) = ((const type *)ys)[i];                                                   \
      const type z __attribute__((unused)) = ((const type *)zs)[i];                                                   \
      ((result_type *)results)[i] = (result_type)(expression);                                                        \
    }                                                                                                                 \
  }

#define FLOAT_LOOP_SAME(name, expression) DEFINE_LOOP(name, float, float, float, expression)
#define FLOAT_LOOP_FLOAT FLOAT_LOOP_SAME
#define FLOAT_LOOP_BITS FLOAT_LOOP_SAME
#define FLOAT_LOOP_COMPARE(name, expression) DEFINE_LOOP(name, int32_t, float, float, expression)
#define FLOAT_LOOP_SELECT(name, expression) DEFINE_LOOP(name, float, int32_t, float, expression)

#define EG_OPERATION(id, spelling, arity, rule, cost, on_float, on_integer, ...) \
  FLOAT_LOOP_##rule(float_##id, on_float) DEFINE_LOOP(integer_##id, int32_t, int32_t, int32_t, on_integer)
#include "lang/operations.def"
#undef EG_OPERATION

static eg_cpu_operation_table operations = {
#define EG_OPERATION(id, ...) {float_##id, integer_##id},
#include "lang/operations.def"
#undef EG_OPERATION
};
