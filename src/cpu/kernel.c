#include "cpu/kernel.h"

#include "cpu/machine.h"

eg_sym eg_cpu_threads_for(eg_syms *syms, const eg_sym *factors, int count, int64_t per_thread) {
  // Counting no more work than this holds the threads to their limit, and keeps the product from overflowing.
  eg_sym plenty = eg_sym_constant(syms, eg_least(per_thread * eg_cpu_thread_limit(), INT32_MAX)), work = EG_SYM_ONE;
  for (int i = 0; i < count; i++)
    work = eg_sym_min(syms, eg_sym_mul(syms, work, eg_sym_min(syms, factors[i], plenty)), plenty);
  eg_sym wanted = eg_sym_div(syms, work, eg_sym_constant(syms, per_thread));
  return eg_sym_max(syms, eg_sym_min(syms, wanted, eg_sym_leaf(syms, EG_F_PROCESSORS, 0, 0)), EG_SYM_ONE);
}
