#include "array.h"

#include <string.h>

#define MOST_ELEMENTS (INT64_C(1) << 52)

bool is_float(eg_type type) {
  const bool is_narrow = type == EG_E4M3 || type == EG_E5M2 || type == EG_E8M0 || type == EG_E2M1 || type == EG_NF4;
  return is_narrow || type == EG_F32 || type == EG_F16 || type == EG_BF16 || type == EG_F64;
}

eg_type unpacked_type(eg_type type) { return eg_type_bits(type) != 4 ? type : is_float(type) ? EG_F32 : EG_I8; }

array *find_array(array *arrays, int count, const char *name) {
  for (int i = 0; i < count; i++) {
    if (strcmp(arrays[i].name, name) == 0) return &arrays[i];
  }
  return NULL;
}

void lay_out(array *self, bool fortran_order) {
  int64_t count = 1;
  for (int i = 0; i < self->rank; i++) {
    const int axis = fortran_order ? i : self->rank - 1 - i;
    self->strides[axis] = count;
    if (__builtin_mul_overflow(count, self->shape[axis] ? self->shape[axis] : 1, &count) || count > MOST_ELEMENTS) {
      bad_input("'%s' is too large: it is %s", self->name, describe_array(self));
    }
  }
}

int64_t element_count(const array *self) {
  int64_t count = 1;
  for (int axis = 0; axis < self->rank; axis++) count *= self->shape[axis];
  return count;
}

size_t byte_count(const array *self) {
  int64_t span = 1;
  for (int axis = 0; axis < self->rank; axis++) span += (self->shape[axis] - 1) * self->strides[axis];
  return element_count(self) ? (size_t)(span * eg_type_bits(self->type) + 7) / 8 : 0;
}

const char *describe_array(const array *self) {
  const char *sizes = "";
  for (int axis = 0; axis < self->rank; axis++) {
    sizes = format_text("%s%s%lld", sizes, axis ? ", " : "", (long long)self->shape[axis]);
  }
  return format_text("%s[%s]", eg_type_name(self->type), sizes);
}

distribution distribution_of(eg_type type) {
  switch (type) {
    case EG_BOOL: return (distribution){0, 2, true};
    case EG_U4: return (distribution){0, 16, true};
    case EG_I4: return (distribution){-8, 16, true};
    case EG_E2M1: return (distribution){-6, 12, false};
    case EG_E8M0: return (distribution){0.5, 2, false};
    case EG_U8:
    case EG_U16:
    case EG_U32:
    case EG_U64: return (distribution){0, 256, true};
    default: return is_float(type) ? (distribution){-1, 2, false} : (distribution){-128, 256, true};
  }
}

void refill(array *self, distribution values) {
  enum { CHUNK = 1024 };
  const uint64_t multiplier = 6364136223846793005U;
  const int64_t count = element_count(self);
  uint64_t state = 0;
  for (const char *c = self->name; *c; c++) state = (state + (unsigned char)*c) * multiplier;
  for (int64_t first = 0; first < count; first += CHUNK) {
    double chunk[CHUNK];
    for (int i = 0; i < CHUNK; i++) {
      state = state * multiplier + 1;
      const double offset = (double)(state >> 32) * 0x1p-32 * values.span;
      chunk[i] = values.lowest + (values.whole ? (int)offset : offset);
    }
    char *to = (char *)self->data + first * eg_type_bits(self->type) / 8;
    must(eg_convert(self->type, to, EG_F64, chunk, count - first < CHUNK ? count - first : CHUNK));
  }
}

void fill_randomly(array *self) {
  const distribution values = distribution_of(self->type);
  self->type = unpacked_type(self->type);
  self->data = allocate(byte_count(self), 1);
  self->is_random = true;
  refill(self, values);
}

static void swap_last_two(int64_t *sizes, int rank) {
  const int64_t last = sizes[rank - 1];
  sizes[rank - 1] = sizes[rank - 2];
  sizes[rank - 2] = last;
}

void transpose(array *self) {
  if (self->rank < 2) bad_input("':T' needs two axes or more, but '%s' is %s", self->name, describe_array(self));
  swap_last_two(self->shape, self->rank);
  swap_last_two(self->strides, self->rank);
}

static int nibble_at(const array *values, int64_t index, eg_type type) {
  if (!is_float(type)) return ((const int8_t *)values->data)[index] & 15;
  uint8_t code = 0;
  must(eg_convert(type, &code, EG_F32, (const float *)values->data + index, 1));
  return code;
}

static void pack_column(const array *values, array *packed, int64_t column) {
  const int k_axis = values->rank - 2;
  int64_t from = 0, to = 0;
  for (int axis = values->rank - 1; axis >= 0; axis--) {
    if (axis == k_axis) continue;
    from += column % values->shape[axis] * values->strides[axis];
    to += column % values->shape[axis] * packed->strides[axis];
    column /= values->shape[axis];
  }
  for (int64_t k = 0; k < values->shape[k_axis]; k++) {
    const int nibble = nibble_at(values, from + k * values->strides[k_axis], packed->type);
    ((uint8_t *)packed->data)[(to + k) / 2] |= (uint8_t)(nibble << (k % 2 * 4));
  }
}

void pack_nibbles(array *self, eg_type type) {
  if (self->rank < 2 || strcmp(self->name, "b") != 0) {
    bad_input("'%s' cannot be %s: only the matrix b can", self->name, eg_type_name(type));
  }
  const array values = *self;
  const int64_t k = self->shape[self->rank - 2];
  self->type = type;
  transpose(self);
  self->shape[self->rank - 1] = k ? k + k % 2 : 2;
  lay_out(self, false);
  self->shape[self->rank - 1] = k;
  transpose(self);
  if (!values.data) return;
  self->data = allocate(byte_count(self), 1);
  for (int64_t column = 0; column * k < element_count(self); column++) pack_column(&values, self, column);
  release(values.data);
}

static const eg_tensor *as_table(const array *table) {
  if (!table) return NULL;
  eg_tensor *tensor = allocate(1, sizeof *tensor);
  *tensor = as_tensor(table);
  return tensor;
}

eg_tensor as_tensor(const array *self) {
  return (eg_tensor){sizeof(eg_tensor),
                     self->name,
                     self->data,
                     self->type,
                     EG_CPU,
                     .rank = self->rank,
                     .shape = self->shape,
                     .strides = self->strides,
                     .scale = as_table(self->scale),
                     .zero = as_table(self->zero),
                     .block = {self->block[0], self->block[1]},
                     .index = as_table(self->index),
                     .index_axis = self->index_axis};
}
