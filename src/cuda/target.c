#include "cuda/target.h"

#include <string.h>

#include "runtime/cuda/launch.h"
#include "runtime/sized.h"

enum { KIB = 1024 };

// Oldest first. The typical cards are A100, A10, L40S, H100 SXM, B200, Jetson Thor and RTX 5090. The H100's bandwidth
// is the one that the cost model was fitted with; the others are some nine tenths of a card's nominal one.
static const eg_target targets[] = {
    {.name = "sm_80", .capability = 80, .shared_bytes = 163 * KIB, .processors = 108, .bandwidth = 1.8e6},
    {.name = "sm_86", .capability = 86, .shared_bytes = 99 * KIB, .processors = 72, .bandwidth = 0.54e6},
    {.name = "sm_89", .capability = 89, .shared_bytes = 99 * KIB, .processors = 142, .bandwidth = 0.78e6},
    {.name = "sm_90a",
     .capability = 90,
     .shared_bytes = 227 * KIB,
     .processors = 132,
     .bandwidth = 2.9964e6,
     .wgmma = true,
     .tma = true,
     .specific = true},
    {.name = "sm_100", .capability = 100, .shared_bytes = 227 * KIB, .processors = 148, .bandwidth = 7.2e6},
    {.name = "sm_110", .capability = 110, .shared_bytes = 227 * KIB, .processors = 20, .bandwidth = 0.25e6},
    {.name = "sm_120", .capability = 120, .shared_bytes = 99 * KIB, .processors = 170, .bandwidth = 1.6e6},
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

double eg_bandwidth(const eg_target *target, int processors) {
  return target->bandwidth * processors / target->processors;
}

int eg_widest_row(const eg_target *target) { return EG_CUDA_WIDEST_TILE * (target->wgmma ? EG_MOST_GANG : 1); }

// ---- For callers ----

int eg_target_count(void) { return EG_COUNT(targets); }

eg_status eg_target_get_info(int index, eg_target_info *info) {
  if (index < 0 || index >= EG_COUNT(targets)) {
    return eg_fail(EG_INVALID, "there is no target %d: there are %d", index, EG_COUNT(targets));
  }
  const eg_target *target = &targets[index];
  const eg_target_info answer = {.size = sizeof answer,
                                 .name = target->name,
                                 .capability = target->capability,
                                 .processors = target->processors,
                                 .bytes_per_microsecond = target->bandwidth,
                                 .widest_tile = EG_CUDA_WIDEST_TILE,
                                 .widest_row = eg_widest_row(target)};
  return eg_sized_write("eg_target_info", info, &answer, sizeof answer);
}

const char *eg_target_for_capability(int capability) {
  const eg_target *target = eg_target_for(capability);
  return target ? target->name : NULL;
}
