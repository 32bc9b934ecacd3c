#include "cuda/codegen/source.h"

#include <string.h>

#include "base/embedded.h"

typedef struct assembler {
  eg_assembly *own, *common;  // the same, unless the kernel is enclosed
  const eg_generated_file *generated;
  int generated_count;
} assembler;

static bool starts_with(const char *text, const char *start) { return strncmp(text, start, strlen(start)) == 0; }

static const char *generated_text(const assembler *state, const char *path) {
  for (int i = 0; i < state->generated_count; i++) {
    if (state->generated[i].text && strcmp(state->generated[i].path, path) == 0) return state->generated[i].text;
  }
  return NULL;
}

static const char *embedded_text(eg_scope *scope, const char *path) {
  const char *text = eg_embedded_file(eg_format(scope, "src/cuda/kernels/%s", path));
  if (!text) eg_raise(scope, EG_INTERNAL, "the kernel file %s is not in the library", path);
  return text;
}

// Returns the source that the file went into, or NULL if it was there already.
static const eg_assembly *add_file(const assembler *state, const char *path) {
  static const char include[] = "#include \"";
  const char *generated = generated_text(state, path);
  const bool is_common = !generated && (starts_with(path, "ptx/") || strcmp(path, "base.cuh") == 0);
  eg_assembly *source = is_common ? state->common : state->own;
  eg_text *text = &source->text;
  for (int i = 0; i < source->count; i++) {
    if (strcmp(source->paths[i], path) == 0) return NULL;
  }
  *EG_PUSH(text->scope, source->paths, source->count) = path;
  eg_text_add(text, "#line 1 \"%s\"\n", path);
  const char *line = generated ? generated : embedded_text(text->scope, path);
  for (int number = 1; *line; number++) {
    size_t length = strcspn(line, "\n");
    bool added = false;
    if (starts_with(line, include)) {
      const char *name = line + strlen(include);
      added = add_file(state, eg_format(text->scope, "%.*s", (int)strcspn(name, "\""), name)) == source;
    } else if (!starts_with(line, "#pragma once")) {
      eg_text_add_bytes(text, line, length);
    }
    if (added) eg_text_add(text, "#line %d \"%s\"", number + 1, path);
    eg_text_add_bytes(text, "\n", 1);
    line += length + (line[length] == '\n');
  }
  return source;
}

const char *eg_assemble_source(eg_scope *scope, const char *path, const eg_generated_file *generated, int count) {
  eg_assembly source = {.text = {scope}};
  add_file(&(assembler){&source, &source, generated, count}, path);
  return eg_text_string(&source.text);
}

const char *eg_assemble_enclosed(eg_assembly *common, const char *path, const eg_generated_file *generated, int count) {
  static const char define[] = "\n#define ";
  eg_assembly own = {.text = {common->text.scope}};
  add_file(&(assembler){&own, common, generated, count}, path);
  eg_text ending = {common->text.scope};
  for (const char *name = eg_text_string(&own.text); (name = strstr(name, define));) {
    name += strlen(define);
    eg_text_add(&ending, "#undef %.*s\n", (int)strcspn(name, " (\n"), name);
  }
  eg_text_add(&own.text, "%s", eg_text_string(&ending));
  return eg_text_string(&own.text);
}
