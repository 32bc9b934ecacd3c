#include "metadata.h"

#include <stdlib.h>
#include <string.h>

#include "value.h"

// ---- Reading ----

bool is_operand_member(const char *assignment) {
  return assignment[strcspn(assignment, ".=")] == '.' && strchr(assignment, '=');
}

static void read_block(array *operand, const char *text) {
  const char *at = text;
  for (int axis = 0; axis < 2; axis++) {
    char *end = NULL;
    operand->block[axis] = strtoll(at, &end, 10);
    if (*at < '0' || *at > '9' || *end != (axis ? '\0' : 'x')) {
      bad_input("the block of '%s' is '%s'; write it as in 128x1, with 0 to span an axis", operand->name, text);
    }
    at = end + 1;
  }
  operand->has_block = true;
}

// A number is one entry for the whole operand.
static array *load_table(const char *assignment, bool with_data) {
  array *table = allocate(1, sizeof *table);
  *table = load_value(assignment, with_data);
  if (table->rank > 0) return table;
  table->rank = 2;
  table->shape[0] = table->shape[1] = 1;
  lay_out(table, false);
  return table;
}

void attach_member(array *inputs, int count, const char *assignment, bool with_data) {
  const char *value = strchr(assignment, '=') + 1;
  const char *name = format_text("%.*s", (int)(value - 1 - assignment), assignment), *part = strchr(name, '.');
  const bool is_scale = strcmp(part, ".scale") == 0, is_zero = strcmp(part, ".zero") == 0;
  const char *owner = format_text("%.*s", (int)(part - name), name);
  const bool is_columns = strcmp(part, ".columns") == 0, is_index = is_columns || strcmp(part, ".rows") == 0;
  if (!names_operand(owner) || !(is_scale || is_zero || is_index || strcmp(part, ".block") == 0)) {
    bad_input("there is no '%s': only a and b have members, which are .scale, .zero, .block, .rows and .columns", name);
  }
  array *operand = find_array(inputs, count, owner);
  if (!operand) bad_input("'%s' is passed, but the operand '%s' is missing", name, owner);
  if (is_index && operand->index) bad_input("'%s' is passed, but '%s' has an index already", name, owner);
  if (is_index) operand->index_axis = is_columns;
  array **table = is_scale ? &operand->scale : is_zero ? &operand->zero : is_index ? &operand->index : NULL;
  if (table ? *table != NULL : operand->has_block) bad_input("'%s' is passed twice", name);
  if (table) {
    *table = load_table(assignment, with_data);
  } else {
    read_block(operand, value);
  }
}

// ---- Blocks ----

// Many blocks give one number of entries. Those in use either divide the axis or are powers of two.
static int64_t infer_block(const array *operand, int axis, int k_multiple) {
  const array *scale = operand->scale;
  if (scale->rank < 2) {
    bad_input("'%s' is %s, but it needs two axes or more, as in 1x4096", scale->name, describe_array(scale));
  }
  const int64_t size = operand->shape[operand->rank - 2 + axis], entries = scale->shape[scale->rank - 2 + axis];
  const bool along_k = axis == (*operand->name == 'a');
  if (entries == size && !along_k) return 1;
  if (entries == 1) return 0;
  if (entries == 0) return 32;  // any block suits an empty axis
  int64_t power = 1;
  while (power * entries < size) power *= 2;
  const int64_t divisor = size / entries;
  const bool power_fits = power * (entries - 1) < size;
  const bool divisor_fits = divisor > 0 && size % entries == 0;
  if (power_fits && divisor_fits && power != divisor && !(along_k && divisor % k_multiple)) {
    bad_input("'%s' may have an entry for every %lld or every %lld of %lld elements: give %s.block=ROWSxCOLUMNS",
              scale->name, (long long)divisor, (long long)power, (long long)size, operand->name);
  }
  if (power_fits || divisor_fits) return power_fits ? power : divisor;
  bad_input("'%s' is %s and '%s' is %s, which suggests no block: mend the shapes, or give %s.block=ROWSxCOLUMNS",
            operand->name, describe_array(operand), scale->name, describe_array(scale), operand->name);
}

// ---- Random contents ----

static bool is_integer(eg_type type) { return distribution_of(type).whole; }

// Scales bring the operand's values to between -1 and 1, and zero points lie near the middle of its range. An index
// names any of its rows or columns.
static void refill_tables(const array *operand) {
  const distribution stored = distribution_of(operand->type);
  array *scale = operand->scale, *zero = operand->zero;
  if (scale && scale->is_random) {
    const double least = 1 / stored.span;
    refill(scale, is_integer(scale->type) ? (distribution){1, 4, true} : (distribution){least, least, false});
  }
  if (zero && zero->is_random) refill(zero, (distribution){stored.lowest + stored.span / 2 - 2, 4, true});
  if (operand->index && operand->index->is_random && operand->rank == 2)
    refill(operand->index, (distribution){0, (double)operand->shape[operand->index_axis], true});
}

int64_t size_as_operand(const array *operand, int axis) {
  return operand->index && axis == operand->index_axis ? element_count(operand->index) : operand->shape[axis];
}

// The groups have random sizes, and the last one ends with the axis.
static void refill_offsets(array *offsets, int64_t length) {
  const int64_t count = element_count(offsets);
  refill(offsets, (distribution){1, 1024, true});
  double *ends = allocate((size_t)count, sizeof *ends);
  must(eg_convert(EG_F64, ends, offsets->type, offsets->data, count));
  double total = 0, so_far = 0;
  for (int64_t i = 0; i < count; i++) total += ends[i];
  for (int64_t i = 0; i < count; i++) {
    so_far += ends[i];
    ends[i] = (double)(int64_t)(so_far / total * (double)length);
  }
  must(eg_convert(offsets->type, offsets->data, EG_F64, ends, count));
  release(ends);
}

// What makes no sense is left as it is, for the library to refuse.
void settle_metadata(array *inputs, int count) {
  const array *a = find_array(inputs, count, "a"), *b = find_array(inputs, count, "b");
  const int k_multiple = a && eg_type_bits(a->type) > 8 ? 16 : 32;  // of a block along K
  for (array *input = inputs; input < inputs + count; input++) {
    const bool is_inferred = input->scale && !input->has_block && input->rank >= 2;
    for (int axis = 0; is_inferred && axis < 2; axis++) input->block[axis] = infer_block(input, axis, k_multiple);
    refill_tables(input);
  }
  array *offsets = find_array(inputs, count, "offsets");
  if (a && b && a->rank == 2 && offsets && offsets->is_random && is_integer(offsets->type)) {
    refill_offsets(offsets, size_as_operand(a, b->rank == 2));
  }
}
