// A stage that is ready to run, and the two kinds there are: with a product, and without.
#ifndef EG_CPU_KERNEL_H
#define EG_CPU_KERNEL_H

#include "cpu/script.h"
#include "lower/backend.h"

typedef struct eg_cpu_kernel {
  const eg_cpu_isa *isa;
  eg_cpu_script script;
  eg_sym threads;
  eg_sym buffer_words;  // what each thread needs besides the script's registers; whole cache lines

  // Only with a product.
  eg_cpu_packing packing;
  int most_rows, most_cols;  // of one task
  eg_sym a_words, b_words;   // the buffer holds packed a, packed b and then the accumulators
  eg_sym group_list;         // an address in the workspace, if there are offsets
} eg_cpu_kernel;

// Thread i has the `words` words from first + i * words: registers first, then its buffer.
typedef struct eg_cpu_scratch {
  eg_word *first;
  int64_t words;
} eg_cpu_scratch;

static inline int64_t eg_cpu_register_words(const eg_cpu_kernel *kernel) {
  return (int64_t)kernel->script.register_count * kernel->script.register_words;
}

eg_cpu_kernel eg_cpu_copy_kernel(eg_scope *scope, const eg_cpu_kernel *kernel);

// One thread for every `per_thread` of the factors' product, and at least one, as far as the machine has them.
eg_sym eg_cpu_threads_for(eg_syms *syms, const eg_sym *factors, int count, int64_t per_thread);

void eg_cpu_choose_tile(eg_syms *syms, eg_stage *stage, const eg_cpu_isa *isa);

// The preparations complete a kernel that has its instruction set, packing and script.
void eg_cpu_prepare_product(eg_syms *syms, eg_workspace *workspace, eg_cpu_kernel *kernel);
void eg_cpu_run_product(const eg_cpu_kernel *kernel, const int64_t *values, eg_cpu_scratch scratch);

void eg_cpu_prepare_pass(eg_syms *syms, eg_cpu_kernel *kernel);
void eg_cpu_run_pass(const eg_cpu_kernel *kernel, const int64_t *values, eg_cpu_scratch scratch);

#endif
