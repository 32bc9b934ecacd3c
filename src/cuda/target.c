#include "cuda/target.h"

#include <string.h>

enum { KIB = 1024 };

// Oldest first. The typical cards are A100, A10, L40S, H100 SXM, B200, Jetson Thor and RTX 5090.
static const eg_target targets[] = {
    {"sm_80", 80, 163 * KIB, 108, false},   {"sm_86", 86, 99 * KIB, 72, false},
    {"sm_89", 89, 99 * KIB, 142, false},    {"sm_90a", 90, 227 * KIB, 132, true},
    {"sm_100", 100, 227 * KIB, 148, false}, {"sm_110", 110, 227 * KIB, 20, false},
    {"sm_120", 120, 99 * KIB, 170, false},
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
    if (target->capability == capability || (target->capability < capability && !target->wgmma)) return target;
  }
  return NULL;
}

const eg_target *eg_require_target(eg_scope *scope, const char *name) {
  const eg_target *target = eg_target_named(name);
  if (target || strcmp(name, "cpu") == 0) return target;
  eg_raise(scope, EG_INVALID, "there is no target '%s'; there are cpu, %s", name, eg_target_names());
}

const char *eg_target_names(void) { return "sm_80, sm_86, sm_89, sm_90a, sm_100, sm_110, sm_120"; }
