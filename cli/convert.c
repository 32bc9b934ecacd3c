#include "convert.h"

#include <float.h>
#include <math.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every 64-bit integer");

enum { CHUNK = 1024 };

// Halfway from FP8's largest values to the next that their formats would have. A cast saturates from here on.
#define E4M3_HALFWAY 464
#define E5M2_HALFWAY 61440

static const void *element_at(const array *self, int64_t index) {
  return (const char *)self->data + index * eg_type_bits(self->type) / 8;
}

// Up to CHUNK elements.
static void read_exactly(eg_type type, const void *elements, int count, long double *values) {
  double nearest[CHUNK];
  must(eg_convert(EG_F64, nearest, type, elements, count));
  for (int i = 0; i < count; i++) {
    values[i] = nearest[i];
    if (type == EG_I64) values[i] = (long double)((const int64_t *)elements)[i];
    if (type == EG_U64) values[i] = (long double)((const uint64_t *)elements)[i];
  }
}

const char *describe_element(const array *self, int64_t index) {
  long double value = 0;
  read_exactly(self->type, element_at(self, index), 1, &value);
  return is_float(self->type) ? format_text("%Lg", value) : format_text("%.0Lf", value);
}

static bool is_rounding(eg_type type, long double before, long double after) {
  if (!is_float(type) || !isfinite(before) || !isfinite(after)) return false;
  if (type == EG_E8M0 || eg_type_bits(type) == 4) return false;  // rounding to these is a quantiser's job
  if (type == EG_E4M3) return fabsl(before) <= E4M3_HALFWAY;     // the tie goes down, to the even value
  return type != EG_E5M2 || fabsl(before) < E5M2_HALFWAY;
}

// " at [2, 5]", as the file has it.
static const char *describe_position(const array *self, int64_t index) {
  const char *position = "";
  for (int axis = 0; axis < self->rank; axis++) {
    const long long along = index / self->strides[axis] % self->shape[axis];
    position = format_text("%s%s%lld", position, axis ? ", " : "", along);
  }
  return self->rank ? format_text(" at [%s]", position) : "";
}

static _Noreturn void refuse(const array *self, int64_t index, eg_type type, long double value) {
  const char *name = eg_type_name(type), *problem = format_text("outside %s's range", name);
  const char *shown = describe_element(self, index), *advice = "scale the values, or choose a wider type";
  if (!is_float(type) && value != truncl(value)) {
    shown = format_text("%.17Lg", value);
    problem = format_text("not a whole number, as %s needs", name);
    advice = "round the values, or choose a float type";
  } else if (is_float(type) && (type == EG_E8M0 || eg_type_bits(type) == 4)) {
    problem = format_text("not one of %s's values", name);
    advice = "the file must hold one value in each element, not codes or packed pairs";
  } else if (eg_type_bits(type) == 4) {
    advice = "the file must hold one value in each element, not packed pairs";
  } else if (type == EG_F32) {
    advice = "float results are f32, so scale the values";
  }
  bad_input("'%s' holds %s%s, which is %s: %s", self->name, shown, describe_position(self, index), problem, advice);
}

rounding checked_rounding(const array *self, eg_type type) {
  rounding found = {0};
  const int64_t total = self->data && self->type != type ? element_count(self) : 0;
  for (int64_t first = 0; first < total; first += CHUNK) {
    const int count = total - first < CHUNK ? (int)(total - first) : CHUNK;
    int64_t converted[CHUNK] = {0};
    long double before[CHUNK], after[CHUNK];
    must(eg_convert(type, converted, self->type, element_at(self, first), count));
    read_exactly(self->type, element_at(self, first), count, before);
    read_exactly(type, converted, count, after);
    for (int i = 0; i < count; i++) {
      if (before[i] == after[i] || (isnan(before[i]) && isnan(after[i]))) continue;
      if (!is_rounding(type, before[i], after[i])) refuse(self, first + i, type, before[i]);
      found.changed++;
      found.to_zero += after[i] == 0;
    }
  }
  return found;
}

void convert_array(array *self, eg_type type) {
  self->rounding = checked_rounding(self, type);
  const array old = *self;
  self->type = unpacked_type(type);
  if (!old.data || old.type == self->type) return;
  self->data = allocate(byte_count(self), 1);
  must(eg_convert(self->type, self->data, old.type, old.data, element_count(self)));
  release(old.data);
}
