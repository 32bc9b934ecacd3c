#include "value.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "convert.h"
#include "npy.h"

const char *load_epilogue(const char *word) {
  enum { MOST_BYTES = 4 << 20 };  // past the library's own limit, whose message is then shown
  if (*word != '@') return word;
  const char *path = word + 1;
  FILE *file = fopen(path, "rb");
  char *text = allocate(MOST_BYTES + 1, 1);
  const size_t length = file ? fread(text, 1, MOST_BYTES, file) : 0;
  if (!file || ferror(file)) bad_input("cannot read '%s': %s", path, strerror(errno));
  (void)fclose(file);
  if (strlen(text) != length) bad_input("'%s' has NUL bytes, as UTF-16 does: save the epilogue as UTF-8", path);
  return text;
}

static bool read_integer(const char *text, array *result) {
  char *end = NULL;
  errno = 0;
  const int64_t integer = strtoll(text, &end, strpbrk(text, "xX") ? 16 : 10);
  if (!*text || *end) return false;
  if (errno == ERANGE) {
    bad_input("'%s' is %s, which is outside i64's range: for the nearest float, write %s.0", result->name, text, text);
  }
  result->type = EG_I64;
  result->data = memcpy(allocate(1, sizeof integer), &integer, sizeof integer);
  return true;
}

static bool read_float(const char *text, array *result) {
  char *end = NULL;
  errno = 0;
  const double number = strtod(text, &end);
  if (!*text || *end) return false;
  const bool overflows = isinf((float)number) && !isinf(number), vanishes = (float)number == 0 && number != 0;
  if (errno == ERANGE || overflows || vanishes) {
    bad_input("'%s' is %s, which is outside the range of f32, the type of float results", result->name, text);
  }
  result->type = EG_F64;
  result->data = memcpy(allocate(1, sizeof number), &number, sizeof number);
  return true;
}

static bool remove_ending(char *text, const char *ending) {
  const bool present = ends_with(text, ending);
  if (present) text[strlen(text) - strlen(ending)] = '\0';
  return present;
}

static eg_type remove_type(char *text) {
  char *colon = strrchr(text, ':');
  const eg_type type = colon ? eg_type_from_name(colon + 1) : EG_NO_TYPE;
  if (colon && type) *colon = '\0';
  return type;
}

// sizes = [number ("x" number)*]
static void read_sizes(const char *sizes, array *result) {
  for (const char *at = sizes; *at;) {
    if (*at < '0' || *at > '9') bad_input("the shape of '%s' is '%s'; write it as in 16x4096", result->name, sizes);
    if (result->rank == EG_MAX_RANK) bad_input("'%s' has more than %d axes", result->name, EG_MAX_RANK);
    char *end = NULL;
    result->shape[result->rank++] = strtoll(at, &end, 10);
    at = end + (end[0] == 'x' && end[1]);
  }
  lay_out(result, false);
}

static void check_operand_type(const array *operand, const char *path) {
  const eg_type type = operand->type;
  if (is_float(type) ? type != EG_F64 : type == EG_I8 || type == EG_U8) return;
  const bool may_be_bits = type == EG_I16 || type == EG_U16;
  bad_input("'%s' holds %s, which an operand cannot be: %sconvert its values on loading, as in %s=%s:f32%s", path,
            eg_type_name(type),
            may_be_bits ? "if these are the bits of bf16, save x.view('V2') and write :bf16; otherwise " : "",
            operand->name, path, is_float(type) ? "" : ", or with :i8 or :u8 if they fit");
}

bool names_operand(const char *name) { return (*name == 'a' || *name == 'b') && (!name[1] || name[1] == '['); }

static array load_file(const char *name, const char *path, eg_type type, bool with_data) {
  if (access(path, F_OK) != 0 && !ends_with(path, ".npy")) {
    bad_input("the value of '%s', '%s', is not a number, FILE.npy[:TYPE][:T] or TYPE:SHAPE[:T]; the types are %s", name,
              path, type_names());
  }
  FILE *file = fopen(path, "rb");
  if (!file) bad_input("cannot read '%s': %s", path, strerror(errno));
  array result = read_npy(file, path, name, type, with_data);
  (void)fclose(file);
  if (type) {
    convert_array(&result, type);
  } else if (names_operand(name)) {
    check_operand_type(&result, path);
  }
  if (result.type == EG_F64) (void)checked_rounding(&result, EG_F32);  // its type once it meets the product
  return result;
}

array load_value(const char *assignment, bool with_data) {
  const char *equals = strchr(assignment, '=');
  if (!equals || equals == assignment) {
    bad_input("'%s' is not NAME=VALUE; if it is part of the epilogue, put that in quotes", assignment);
  }
  array result = {format_text("%.*s", (int)(equals - assignment), assignment)};
  char *text = format_text("%s", equals + 1);
  if (read_integer(text, &result) || read_float(text, &result)) return result;

  bool transposed = remove_ending(text, ":T");
  const size_t prefix = strcspn(text, ":");
  eg_type type = text[prefix] ? eg_type_from_name(format_text("%.*s", (int)prefix, text)) : EG_NO_TYPE;
  if (type) {
    result.type = type;
    read_sizes(text + prefix + 1, &result);
    if (with_data) fill_randomly(&result);
  } else {
    type = remove_type(text);
    transposed = transposed || remove_ending(text, ":T");
    result = load_file(result.name, text, type, with_data);
  }
  if (transposed) transpose(&result);
  if (eg_type_bits(type) == 4) pack_nibbles(&result, type);
  return result;
}
