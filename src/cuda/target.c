#include "cuda/target.h"

#include <string.h>

enum { KIB = 1024 };

// Oldest first. The typical cards are A100, A10, L40S, H100 SXM, B200, Jetson Thor and RTX 5090.
static const eg_target targets[] = {
    {.name = "sm_80", .capability = 80, .shared_bytes = 163 * KIB, .processors = 108},
    {.name = "sm_86", .capability = 86, .shared_bytes = 99 * KIB, .processors = 72},
    {.name = "sm_89", .capability = 89, .shared_bytes = 99 * KIB, .processors = 142},
    {.name = "sm_90a",
     .capability = 90,
     .shared_bytes = 227 * KIB,
     .processors = 132,
     .wgmma = true,
     .tma = true,
     .specific = true},
    {.name = "sm_100", .capability = 100, .shared_bytes = 227 * KIB, .processors = 148},
    {.name = "sm_110", .capability = 110, .shared_bytes = 227 * KIB, .processors = 20},
    {.name = "sm_120", .capability = 120, .shared_bytes = 99 * KIB, .processors = 170},
};

const eg_target *eg_target_named(const char *name) {
  for (int i = 0; i < EG_COUNT(targets); i++) {
    if (strcmp(targets[i].name, name) == 0) return &targets[i];
  }
  return NULL;
}

const eg_target *eg_target_for(int capability) {
  for (int i = EG_COUNT(targets) - 1; i >= 0; i--) {
    const eg_target *target = &targets[i];
    if (target->capability == capability || (target->capability < capability && !target->specific)) return target;
  }
  return NULL;
}

const eg_target *eg_require_target(eg_scope *scope, const char *name) {
  const eg_target *target = eg_target_named(name);
  if (target || strcmp(name, "cpu") == 0) return target;
  eg_raise(scope, EG_INVALID, "there is no target '%s'; there are cpu, %s", name, eg_target_names());
}

const char *eg_target_names(void) { return "sm_80, sm_86, sm_89, sm_90a, sm_100, sm_110, sm_120"; }
