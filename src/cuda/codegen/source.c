#include "cuda/codegen/source.h"

#include <string.h>

#include "base/embedded.h"
#include "base/text.h"

typedef struct assembly {
  eg_text text;
  const eg_generated_file *generated;
  int generated_count;
  const char **seen;
  int seen_count;
} assembly;

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static const char *text_of(const assembly *state, const char *path) {
  for (int i = 0; i < state->generated_count; i++) {
    if (state->generated[i].text && strcmp(state->generated[i].path, path) == 0) return state->generated[i].text;
  }
  const char *text = eg_embedded_file(eg_format(state->text.scope, "src/cuda/kernels/%s", path));
  if (!text) eg_raise(state->text.scope, EG_INTERNAL, "the kernel file %s is not in the library", path);
  return text;
}

// Returns false if the file is in the text already.
static bool add_file(assembly *state, const char *path) {
  static const char include[] = "#include \"";
  for (int i = 0; i < state->seen_count; i++) {
    if (strcmp(state->seen[i], path) == 0) return false;
  }
  *EG_PUSH(state->text.scope, state->seen, state->seen_count) = path;
  eg_text_add(&state->text, "#line 1 \"%s\"\n", path);
  const char *line = text_of(state, path);
  for (int number = 1; *line; number++) {
    size_t length = strcspn(line, "\n");
    bool added = false;
    if (starts_with(line, include)) {
      const char *name = line + strlen(include);
      added = add_file(state, eg_format(state->text.scope, "%.*s", (int)strcspn(name, "\""), name));
    } else if (!starts_with(line, "#pragma once")) {
      eg_text_add_bytes(&state->text, line, length);
    }
    if (added) eg_text_add(&state->text, "#line %d \"%s\"", number + 1, path);
    eg_text_add_bytes(&state->text, "\n", 1);
    line += length + (line[length] == '\n');
  }
  return true;
}

const char *eg_assemble_source(eg_scope *scope, const char *path, const eg_generated_file *generated, int count) {
  assembly state = {.text = {scope}, .generated = generated, .generated_count = count};
  add_file(&state, path);
  return eg_text_string(&state.text);
}
