// A problem as text: a heading with the version, then fields of the form key=value, each ended by a semicolon.
//
//   epigemm problem 1;a=plain;b=u4 scale 128 1 zero;tensor=bias;tf32=1;epilogue=gelu(accum + bias);
//
// Programs store this, so a later release may add keys but not change the meaning of these.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "problem/problem.h"

#define HEADING "epigemm problem "
enum { VERSION = 1 };

typedef enum option_form { NUMBER, LONG_NUMBER, STRING, TYPE } option_form;

typedef struct option {
  const char *key;
  size_t offset;
  option_form form;
} option;

#define OPTION(member, form) \
  { #member, offsetof(eg_options, member), form }
static const option known_options[] = {
    OPTION(target, STRING),  OPTION(out_dtype, TYPE),        OPTION(fast_accum, NUMBER),
    OPTION(tf32, NUMBER),    OPTION(precise, NUMBER),        OPTION(batch_invariant, NUMBER),
    OPTION(debug, NUMBER),   OPTION(max_m, LONG_NUMBER),     OPTION(allow, STRING),
    OPTION(deny, STRING),    OPTION(max_candidates, NUMBER), OPTION(tune, NUMBER),
    OPTION(dynamic, NUMBER),
};

// Every other byte is written as ~HH. That leaves out quotes, backslashes, trigraphs, and whatever templates and format
// strings give a meaning to.
static bool stands_for_itself(char c) {
  const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  return is_letter || (c >= '0' && c <= '9') || (c && strchr(" _.,:()[]+-*/<>=!&|^", c));
}

// ---- Writing ----

static void add_field(eg_text *text, const char *key, const char *value) {
  eg_text_add(text, "%s=", key);
  for (; *value; value++) {
    if (stands_for_itself(*value)) {
      eg_text_add_bytes(text, value, 1);
    } else {
      eg_text_add(text, "~%02X", (unsigned char)*value);
    }
  }
  eg_text_add(text, ";");
}

const char *eg_print_operand_kind(eg_scope *scope, const eg_operand_kind *kind) {
  eg_text words = {scope};
  if (kind->packed) eg_text_add(&words, " %s", eg_type_name(kind->packed));
  if (kind->has_scale) eg_text_add(&words, " scale %" PRId64 " %" PRId64, kind->block[0], kind->block[1]);
  if (kind->has_zero) eg_text_add(&words, " zero");
  if (kind->has_index) eg_text_add(&words, kind->index_axis ? " gathered columns" : " gathered rows");
  return words.length ? words.data + 1 : "plain";
}

// NULL for the default.
static const char *print_option(eg_scope *scope, const eg_options *options, const option *which) {
  const void *member = (const char *)options + which->offset;
  if (which->form == STRING) return *(const char *const *)member;
  if (which->form == TYPE) return eg_type_name(*(const eg_type *)member);
  const int64_t number = which->form == LONG_NUMBER ? *(const int64_t *)member : *(const int *)member;
  return number ? eg_format(scope, "%" PRId64, number) : NULL;
}

const char *eg_print_declaration(eg_scope *scope, const eg_declaration *declaration) {
  eg_text text = {scope};
  eg_text_add(&text, HEADING "%d;", VERSION);
  add_field(&text, "a", eg_print_operand_kind(scope, declaration->a));
  for (int i = 0; i < declaration->b_count; i++)
    add_field(&text, "b", eg_print_operand_kind(scope, &declaration->b[i]));
  if (declaration->summed) add_field(&text, "summed", "1");
  if (declaration->grouped) add_field(&text, "grouped", "1");
  for (int i = 0; i < declaration->tensor_count; i++) add_field(&text, "tensor", declaration->tensors[i]);
  for (int i = 0; i < declaration->scalar_count; i++) add_field(&text, "scalar", declaration->scalars[i]);
  for (int i = 0; i < EG_COUNT(known_options); i++) {
    const char *value = print_option(scope, declaration->options, &known_options[i]);
    if (value) add_field(&text, known_options[i].key, value);
  }
  add_field(&text, "epilogue", declaration->epilogue);
  return text.data;
}

// ---- Reading. It is lenient, because eg_problem_parse then insists on getting the same text back. ----

typedef struct reader {
  eg_scope *scope;
  eg_declaration declaration;
  eg_options *options;
  eg_operand_kind *a, *b;
  const char **tensors, **scalars;
} reader;

static const char *unescape(eg_scope *scope, const char *start, size_t length) {
  char *value = EG_NEW(scope, char, length + 1);
  for (size_t from = 0, to = 0; from < length; from++, to++) {
    value[to] = start[from];
    if (start[from] != '~' || from + 2 >= length) continue;
    const char digits[] = {start[from + 1], start[from + 2], '\0'};
    value[to] = (char)strtol(digits, NULL, 16);
    from += 2;
  }
  return value;
}

static eg_operand_kind read_operand_kind(const char *words) {
  eg_operand_kind kind = {.size = sizeof kind,
                          .has_zero = strstr(words, "zero") != NULL,
                          .has_index = strstr(words, "gathered") != NULL,
                          .index_axis = strstr(words, "columns") != NULL};
  for (eg_type type = EG_F32; eg_type_name(type); type++) {
    if (eg_type_bits(type) == 4 && strstr(words, eg_type_name(type))) kind.packed = type;
  }
  const char *scale = strstr(words, "scale");
  if (!scale) return kind;
  char *rest = NULL;
  kind.has_scale = true;
  kind.block[0] = strtoll(scale + strlen("scale"), &rest, 10);
  kind.block[1] = strtoll(rest, NULL, 10);
  return kind;
}

static void read_option(const reader *self, const char *key, const char *value) {
  for (int i = 0; i < EG_COUNT(known_options); i++) {
    if (strcmp(key, known_options[i].key) != 0) continue;
    void *member = (char *)self->options + known_options[i].offset;
    switch (known_options[i].form) {
      case NUMBER: *(int *)member = (int)strtoll(value, NULL, 10); return;
      case LONG_NUMBER: *(int64_t *)member = strtoll(value, NULL, 10); return;
      case STRING: *(const char **)member = value; return;
      case TYPE: *(eg_type *)member = eg_type_from_name(value); return;
    }
  }
  eg_raise(self->scope, EG_UNSUPPORTED,
           "the problem's text has the field '%.60s', which epigemm " EG_VERSION " lacks: a newer release is needed",
           key);
}

static void read_field(reader *self, const char *key, const char *value) {
  eg_declaration *declaration = &self->declaration;
  if (strcmp(key, "a") == 0) {
    *self->a = read_operand_kind(value);
  } else if (strcmp(key, "b") == 0) {
    *EG_PUSH(self->scope, self->b, declaration->b_count) = read_operand_kind(value);
  } else if (strcmp(key, "summed") == 0) {
    declaration->summed = true;
  } else if (strcmp(key, "grouped") == 0) {
    declaration->grouped = true;
  } else if (strcmp(key, "tensor") == 0) {
    *EG_PUSH(self->scope, self->tensors, declaration->tensor_count) = value;
  } else if (strcmp(key, "scalar") == 0) {
    *EG_PUSH(self->scope, self->scalars, declaration->scalar_count) = value;
  } else if (strcmp(key, "epilogue") == 0) {
    declaration->epilogue = value;
  } else {
    read_option(self, key, value);
  }
}

// Returns where the fields begin.
static const char *read_heading(eg_scope *scope, const char *text) {
  if (!text) eg_raise(scope, EG_INVALID, "the problem's text is NULL");
  char *end = NULL;
  const bool has_heading = strncmp(text, HEADING, strlen(HEADING)) == 0;
  const long long version = has_heading ? strtoll(text + strlen(HEADING), &end, 10) : 0;
  if (version > VERSION) {
    eg_raise(scope, EG_UNSUPPORTED,
             "the problem's text has version %lld, and epigemm " EG_VERSION
             " reads up to version %d: a newer release is needed",
             version, VERSION);
  }
  if (version != VERSION || *end != ';') {
    eg_raise(scope, EG_INVALID, "this is not a problem's text, which begins with '" HEADING "%d;'", VERSION);
  }
  return end + 1;
}

static eg_declaration read_text(eg_scope *scope, const void *text) {
  reader self = {.scope = scope, .options = EG_NEW(scope, eg_options, 1), .a = EG_NEW(scope, eg_operand_kind, 1)};
  self.options->size = sizeof *self.options;
  self.a->size = sizeof *self.a;
  const char *field = read_heading(scope, text);
  while (*field) {
    const size_t key_length = strcspn(field, "=;"), length = strcspn(field, ";");
    if (key_length == length || !field[length]) {
      eg_raise(scope, EG_INVALID, "the problem's text is damaged: at byte %td there is no field of the form key=value;",
               field - (const char *)text);
    }
    read_field(&self, unescape(scope, field, key_length),
               unescape(scope, field + key_length + 1, length - key_length - 1));
    field += length + 1;
  }
  if (!self.declaration.epilogue) eg_raise(scope, EG_INVALID, "the problem's text is damaged: it has no epilogue");
  self.declaration.size = sizeof self.declaration;
  self.declaration.options = self.options;
  self.declaration.a = self.a;
  self.declaration.b = self.b;
  self.declaration.tensors = self.tensors;
  self.declaration.scalars = self.scalars;
  return self.declaration;
}

eg_status eg_problem_parse(const char *text, const eg_problem **problem) {
  EG_TRY(eg_problem_from(read_text, text, problem));
  const char *own = (*problem)->text;
  size_t same = 0;
  while (own[same] && own[same] == text[same]) same++;
  if (own[same] == text[same]) return EG_OK;
  eg_problem_destroy(*problem);
  *problem = NULL;
  return eg_fail(EG_INVALID, "the problem's text is damaged: from byte %zu on it is not as epigemm writes it", same);
}
