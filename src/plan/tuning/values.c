#include "plan/tuning/values.h"

#include <math.h>

#include "runtime/types.h"

// Half the number of an integer type's values.
static double half_range(eg_type type) { return 1 << (eg_type_bits(type) - 1); }

static double operand_value(double unit, eg_type type, bool exact) {
  if (type == EG_E2M1 || type == EG_NF4) return exact ? floor(3 * unit - 1) : (2 * unit - 1) * eg_type_largest(type);
  if (eg_type_is_float(type)) return exact ? floor(3 * unit - 1) / 4 : 2 * unit - 1;
  return eg_type_largest(type) - floor(2 * half_range(type) * unit);
}

// Brings the operand's values to about 1. A power of two rounds nothing, wherever a kernel applies it.
static double scale_value(double unit, eg_type type, eg_type operand, bool exact) {
  if (!eg_type_is_float(type)) return 1 + floor(2 * unit);
  const double factor = exact ? 1 + floor(2 * unit) : 1 + unit;
  return factor / 2 / (eg_type_is_float(operand) ? 1 : half_range(operand));
}

// Near the middle of the operand's range.
static double zero_value(double unit, eg_type operand) {
  return eg_type_largest(operand) - half_range(operand) + 1 + floor(2 * unit);
}

double eg_random_value(uint64_t *state, const eg_signature *signature, int argument, bool exact) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  const double unit = (double)(*state >> 40) * 0x1p-24;
  const eg_type type = signature->parameters[argument].type;
  if (type == EG_BOOL) return unit < 0.5;

  // With scales, integers are summed in f32, which holds only small sums exactly.
  const bool is_scaled = eg_first_table(signature) < signature->input_count;
  if (argument == 0 && exact && is_scaled && !eg_type_is_float(type)) return floor(2 * unit);
  const eg_part_arguments *part = eg_part_of(signature, argument);
  if (part && argument != part->index) {
    const eg_type operand = signature->parameters[part->values].type;
    if (argument == part->values) return operand_value(unit, type, exact);
    return argument == part->scale ? scale_value(unit, type, operand, exact) : zero_value(unit, operand);
  }

  // The epilogue's inputs are positive, since they are often divided by or have their root taken.
  return eg_type_is_float(type) ? 0.25 + 0.75 * unit : floor(1 + 4 * unit);
}
