// The GPUs that code can be generated for.
#ifndef EG_CUDA_TARGET_H
#define EG_CUDA_TARGET_H

#include "base/scope.h"

enum { EG_CUDA_WIDEST_TILE = 256 };

typedef struct eg_target {
  const char *name;  // "sm_90a"
  int capability;    // 90
  int shared_bytes;  // the most that one block may use
  int processors;    // of a typical card, for planning without one
  double bandwidth;  // the bytes a microsecond that kernels get from that card's memory
  bool wgmma;
  bool tma;       // kernels use it; later cards have it too, but it has not been tried on them
  bool specific;  // its code runs on this capability alone
} eg_target;

// NULL if there is none of that name.
const eg_target *eg_target_named(const char *name);

// The same, but NULL for "cpu", and an error for any other name.
const eg_target *eg_require_target(eg_scope *scope, const char *name);

// In bytes a microsecond. Among the cards of one target it goes roughly with the multiprocessors.
double eg_bandwidth(const eg_target *target, int processors);

// The most columns that the blocks of a gang hold between them.
enum { EG_MOST_GANG = 32 };
int eg_widest_row(const eg_target *target);

// Every name, for messages.
const char *eg_target_names(void);

// The best target whose code a card of this compute capability runs; NULL for one older than Ampere.
const eg_target *eg_target_for(int capability);

#endif
