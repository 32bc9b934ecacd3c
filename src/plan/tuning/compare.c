// The products are equal, so outputs differ only by the order of reductions and by the rounding of the epilogue.
#include "plan/tuning/compare.h"

#include "base/text.h"
#include "runtime/convert.h"
#include "runtime/types.h"

enum { BLOCK_BYTES = 256, SAMPLES = 4096 };

#define ROUNDING 1e-4

static double last_place(eg_type type) {
  switch (type) {
    case EG_F16: return 0x1p-10;
    case EG_BF16: return 0x1p-7;
    case EG_E4M3: return 0x1p-3;
    case EG_E5M2: return 0x1p-2;
    default: return 0;
  }
}

// A sum that cancels is wrong by a share of its terms, for which the other elements stand in.
static double typical_magnitude(eg_type type, const char *values, int64_t count) {
  double sum = 0, finite = 0;
  for (int64_t i = 0; i < count; i += count / SAMPLES | 1) {
    const double value = eg_element_get(type, values, i);
    if (!isfinite(value)) continue;
    sum += fabs(value);
    finite++;
  }
  return finite ? sum / finite : 0;
}

static bool agree(eg_type type, double x, double y, double typical) {
  if (x == y || (isnan(x) && isnan(y))) return true;
  if (!eg_type_is_float(type)) return (type == EG_I8 || type == EG_U8) && fabs(x - y) <= 1;  // quantised
  const double allowed = (last_place(type) + ROUNDING) * fmax(fabs(x), fabs(y)) + ROUNDING * typical;
  return isfinite(x - y) && fabs(x - y) <= allowed;
}

static const char *compare_region(eg_scope *scope, const char *name, const eg_region *region, const char *expected,
                                  const char *found) {
  const eg_type type = region->type;
  const int64_t block = BLOCK_BYTES * 8 / eg_type_bits(type);
  const double typical = typical_magnitude(type, expected, (int64_t)(region->bytes / BLOCK_BYTES) * block);
  for (size_t at = 0; at < region->bytes; at += BLOCK_BYTES) {
    if (memcmp(expected + at, found + at, BLOCK_BYTES) == 0) continue;
    for (int64_t i = 0; i < block; i++) {
      const double x = eg_element_get(type, expected + at, i), y = eg_element_get(type, found + at, i);
      if (agree(type, x, y, typical)) continue;
      return eg_format(scope, "disagrees with the default kernel: an element of %s is %g, not %g", name, y, x);
    }
  }
  return NULL;
}

const char *eg_compare_outputs(const eg_scratch *scratch, const char *expected, const char *found) {
  const eg_signature *signature = &scratch->plan->dispatcher.signature;
  for (int i = signature->input_count; i < signature->input_count + signature->output_count; i++) {
    const eg_region *region = &scratch->regions[i];
    const size_t at = region->start - scratch->outputs_start;
    const char *wrong =
        compare_region(scratch->scope, signature->parameters[i].name, region, expected + at, found + at);
    if (wrong) return wrong;
  }
  return NULL;
}
