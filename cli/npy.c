// A file is a magic string, a version, the length of a header, the header (a Python dict), and the elements.
#include "npy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are swapped only if the file is big-endian");

#define MAGIC "\x93NUMPY"
enum { MAGIC_BYTES = 6, LONGEST_HEADER = 1 << 20, DATA_ALIGNMENT = 64 };

// NumPy's letter and size for a type. The last is ml_dtypes', whose other types are all nameless: of the kind V.
typedef struct encoding {
  char kind;
  int bytes;
  eg_type type;
} encoding;

static const encoding encodings[] = {
    {'f', 4, EG_F32}, {'f', 2, EG_F16}, {'f', 8, EG_F64},  {'i', 1, EG_I8},  {'u', 1, EG_U8},
    {'i', 4, EG_I32}, {'i', 8, EG_I64}, {'b', 1, EG_BOOL}, {'i', 2, EG_I16}, {'u', 2, EG_U16},
    {'u', 4, EG_U32}, {'u', 8, EG_U64}, {'f', 1, EG_E5M2},
};

static bool numpy_lacks(eg_type type) {
  return type == EG_BF16 || type == EG_E4M3 || type == EG_E5M2 || type == EG_E8M0;
}

// ---- Reading ----

typedef struct reader {
  const char *path;
  FILE *file;
  const char *header;
} reader;

static _Noreturn void damaged(const reader *self, const char *how) {
  bad_input("'%s' is damaged: %s", self->path, how);
}

static bool read_bytes(const reader *self, void *to, size_t bytes) {
  if (fread(to, 1, bytes, self->file) == bytes) return true;
  if (ferror(self->file)) bad_input("cannot read '%s': %s", self->path, strerror(errno));
  return false;
}

// `start` is the first eight bytes, which in a safetensors file are the length of the JSON that follows.
static _Noreturn void refuse_format(const reader *self, const unsigned char *start) {
  const char *advice = "save one array with numpy.save";
  if (memcmp(start, "PK", 2) == 0) {
    bad_input("'%s' is not a .npy file but a zip archive, as .npz and torch.save write: load it, and %s", self->path,
              advice);
  }
  if (memcmp(start + 4, "\0\0\0\0", 4) == 0 && fgetc(self->file) == '{') {
    bad_input("'%s' is not a .npy file but safetensors: read it with safetensors.numpy.load_file, and %s", self->path,
              advice);
  }
  bad_input("'%s' is not a .npy file: %s", self->path, advice);
}

static const char *read_header(const reader *self) {
  unsigned char start[MAGIC_BYTES + 2] = {0};
  if (!read_bytes(self, start, sizeof start) || memcmp(start, MAGIC, MAGIC_BYTES) != 0) refuse_format(self, start);
  const int version = start[MAGIC_BYTES];
  if (version < 1 || version > 3) bad_input("'%s' has version %d of the .npy format, not 1 to 3", self->path, version);
  uint32_t length = 0;
  if (!read_bytes(self, &length, version == 1 ? 2 : 4)) damaged(self, "it ends in its header");
  if (length > LONGEST_HEADER) damaged(self, "its header is too long");
  char *header = allocate(length + 1, 1);
  if (!read_bytes(self, header, length)) damaged(self, "it ends in its header");
  return header;
}

static const char *skip_space(const char *text) { return text + strspn(text, " \t\r\n"); }
static bool is_quote(char c) { return c == '\'' || c == '"'; }

static const char *find_value(const reader *self, const char *key) {
  const char *at = strstr(self->header, key);
  if (at && is_quote(at[strlen(key)])) {
    at = skip_space(at + strlen(key) + 1);
    if (*at == ':') return skip_space(at + 1);
  }
  damaged(self, format_text("its header lacks '%s'", key));
}

static void read_shape(const reader *self, array *result) {
  const char *at = find_value(self, "shape");
  if (*at != '(') damaged(self, "its shape is not a tuple");
  for (at = skip_space(at + 1); *at != ')';) {
    if (*at < '0' || *at > '9') damaged(self, "its shape is not a tuple of sizes");
    if (result->rank == EG_MAX_RANK) bad_input("'%s' has more than %d axes", self->path, EG_MAX_RANK);
    char *end = NULL;
    result->shape[result->rank++] = strtoll(at, &end, 10);
    at = skip_space(end + (*end == 'L'));  // as Python 2 wrote long integers
    if (*at != ',' && *at != ')') damaged(self, "its shape is not a tuple of sizes");
    if (*at == ',') at = skip_space(at + 1);
  }
}

static bool read_order(const reader *self) {
  const char *at = find_value(self, "fortran_order");
  const bool fortran_order = strncmp(at, "True", strlen("True")) == 0;
  if (!fortran_order && strncmp(at, "False", strlen("False")) != 0)
    damaged(self, "its order is neither True nor False");
  return fortran_order;
}

// Such as "<f4".
static const char *read_spelling(const reader *self) {
  const char *at = find_value(self, "descr");
  if (!is_quote(*at)) bad_input("'%s' holds records, not numbers", self->path);
  return format_text("%.*s", (int)strcspn(at + 1, "'\""), at + 1);
}

// NumPy's own raw bytes are "|V1", which say nothing of their type.
static bool is_ml_dtypes_byte(const char *spelling) { return strcmp(spelling, "<V1") == 0; }

static encoding nameless_encoding(const reader *self, const char *spelling, int bytes, eg_type declared) {
  if (declared == EG_E5M2 && is_ml_dtypes_byte(spelling)) {
    bad_input(
        "'%s' does not hold e5m2, which ml_dtypes saves as '<f1', but another of its types: for float8_e4m3fn write "
        ":e4m3, and save any other as float32",
        self->path);
  }
  if (numpy_lacks(declared) && eg_type_bits(declared) == 8 * bytes) return (encoding){'V', bytes, declared};
  if (eg_type_bits(declared) == 4 && bytes == 1) return (encoding){'V', bytes, is_float(declared) ? EG_U8 : EG_I8};
  bad_input(
      "'%s' does not name the type of its %d-byte elements: say what was saved, with %s; save any other type as "
      "float32",
      self->path, bytes,
      bytes == 2 ? ":bf16 for bfloat16"
                 : ":e4m3 for float8_e4m3fn, :e8m0 for float8_e8m0fnu, :e2m1 for float4_e2m1fn, :i4 for int4 or :u4 "
                   "for uint4");
}

static encoding find_encoding(const reader *self, const char *spelling, eg_type declared) {
  const char *code = spelling + strspn(spelling, "<>|=");
  if (strcmp(code, "V1") == 0 || strcmp(code, "V2") == 0)
    return nameless_encoding(self, spelling, code[1] - '0', declared);
  for (int i = 0; i < COUNT(encodings); i++) {
    if (code[0] == encodings[i].kind && code[1] == '0' + encodings[i].bytes && !code[2]) return encodings[i];
  }
  bad_input("'%s' holds elements of NumPy type '%.40s', not floats, integers or bools of up to 64 bits", self->path,
            spelling);
}

// Programs without ml_dtypes often save the bits of bf16 or FP8 as integers.
static void refuse_possible_bits(const reader *self, encoding stored, eg_type declared) {
  const bool is_integer = stored.kind == 'i' || stored.kind == 'u';
  if (!is_integer || !numpy_lacks(declared) || eg_type_bits(declared) != 8 * stored.bytes) return;
  bad_input(
      "'%s' holds %s, which may be the bits of %s or values to convert: save bits as x.view('V%d'), and values as "
      "x.astype('float32')",
      self->path, eg_type_name(stored.type), eg_type_name(declared), stored.bytes);
}

static void look_up_codes(array *codes, eg_type type) {
  const int64_t count = element_count(codes);
  float *values = allocate((size_t)count, sizeof *values);
  for (int64_t i = 0; i < count; i++) must(eg_convert(EG_F32, values + i, type, (const uint8_t *)codes->data + i, 1));
  release(codes->data);
  codes->data = values;
  codes->type = EG_F32;
}

// ml_dtypes gives each 4-bit number a byte, whose high half is zero.
static void settle_nameless_bytes(const reader *self, const char *spelling, array *result, eg_type declared) {
  uint8_t *bytes = result->data, bits_in_use = 0;
  const int64_t count = element_count(result);
  for (int64_t i = 0; i < count; i++) bits_in_use |= bytes[i];
  const bool are_nibbles = bits_in_use < 16;
  if (eg_type_bits(declared) == 4 && !are_nibbles) {
    bad_input("'%s' does not hold ml_dtypes' int4 or uint4, or 4-bit floats: its bytes use more than 4 bits",
              self->path);
  }
  if (declared == EG_E4M3 && is_ml_dtypes_byte(spelling) && are_nibbles && bits_in_use) {
    bad_input(
        "'%s' uses only 4 bits of each byte, as int4 and uint4 do: write :i4 or :u4, or if it is e4m3, save it as "
        "x.view('V1')",
        self->path);
  }
  for (int64_t i = 0; declared == EG_I4 && i < count; i++) bytes[i] = (uint8_t)((bytes[i] ^ 8) - 8);
  if (eg_type_bits(declared) == 4 && is_float(declared)) look_up_codes(result, declared);
}

static void swap_bytes(unsigned char *data, int64_t count, int bytes) {
  for (unsigned char *element = data; element < data + count * bytes; element += bytes) {
    for (int i = 0; i < bytes / 2; i++) {
      const unsigned char low = element[i];
      element[i] = element[bytes - 1 - i];
      element[bytes - 1 - i] = low;
    }
  }
}

static void check_length(const reader *self, int64_t bytes) {
  struct stat status;
  if (fstat(fileno(self->file), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const long long present = status.st_size - ftello(self->file);
  if (present < bytes) damaged(self, format_text("it has %lld bytes of data, not %lld", present, (long long)bytes));
}

array read_npy(FILE *file, const char *path, const char *name, eg_type declared, bool with_data) {
  reader self = {path, file};
  self.header = read_header(&self);
  const char *spelling = read_spelling(&self);
  const encoding stored = find_encoding(&self, spelling, declared);
  refuse_possible_bits(&self, stored, declared);
  array result = {name, stored.type};
  read_shape(&self, &result);
  lay_out(&result, read_order(&self));
  const int64_t count = element_count(&result);
  check_length(&self, count * stored.bytes);
  if (with_data) {
    result.data = allocate(byte_count(&result), 1);
    if (!read_bytes(&self, result.data, (size_t)(count * stored.bytes))) damaged(&self, "it ends in its data");
    if (*spelling == '>') swap_bytes(result.data, count, stored.bytes);
    if (stored.kind == 'V' && stored.bytes == 1) settle_nameless_bytes(&self, spelling, &result, declared);
  }
  return result;
}

// ---- Writing ----

static bool write_header(FILE *file, const array *self, eg_type type) {
  const encoding *stored = encodings;
  while (stored->type != type) stored++;
  const char *sizes = "";
  for (int axis = 0; axis < self->rank; axis++) sizes = format_text("%s%lld,", sizes, (long long)self->shape[axis]);
  const char *header = format_text("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s)}",
                                   stored->bytes == 1 ? '|' : '<', stored->kind, stored->bytes, sizes);
  const int prefix = MAGIC_BYTES + 4;
  const int length = ((prefix + (int)strlen(header)) / DATA_ALIGNMENT + 1) * DATA_ALIGNMENT - prefix;
  return fprintf(file, MAGIC "%c%c%c%c%-*s\n", 1, 0, length % 256, length / 256, length - 1, header) > 0;
}

bool write_npy(FILE *file, const array *self) {
  enum { CHUNK = 1024 };
  const eg_type type = numpy_lacks(self->type) ? EG_F32 : self->type;
  const int64_t count = element_count(self);
  bool written = write_header(file, self, type);
  for (int64_t first = 0; written && first < count; first += CHUNK) {
    int64_t chunk[CHUNK];
    const size_t length = (size_t)(count - first < CHUNK ? count - first : CHUNK);
    const char *from = (const char *)self->data + first * eg_type_bits(self->type) / 8;
    must(eg_convert(type, chunk, self->type, from, (int64_t)length));
    written = fwrite(chunk, (size_t)eg_type_bits(type) / 8, length, file) == length;
  }
  return written;
}
