#include "base/text.h"

#include <stdio.h>
#include <string.h>

static void reserve(eg_text *text, size_t more) {
  const size_t needed = text->length + more + 1;
  if (needed <= text->capacity) return;
  const size_t capacity = needed > 2 * text->capacity ? needed : 2 * text->capacity;
  char *data = EG_NEW(text->scope, char, capacity);
  if (text->data) memcpy(data, text->data, text->length);
  text->data = data;
  text->capacity = capacity;
}

void eg_text_add_list(eg_text *text, const char *format, va_list arguments) {
  char usual[256];  // what fits here is formatted only once
  va_list copy;
  va_copy(copy, arguments);
  const int length = vsnprintf(usual, sizeof usual, format, copy);
  va_end(copy);
  if (length < 0) eg_raise(text->scope, EG_NO_MEMORY, "a text is too long");
  if ((size_t)length < sizeof usual) {
    eg_text_add_bytes(text, usual, (size_t)length);
    return;
  }
  reserve(text, (size_t)length);
  text->length += (size_t)vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
}

void eg_text_add(eg_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  eg_text_add_list(text, format, arguments);
  va_end(arguments);
}

void eg_text_add_bytes(eg_text *text, const char *bytes, size_t length) {
  reserve(text, length);
  if (length) memcpy(text->data + text->length, bytes, length);
  text->length += length;
  text->data[text->length] = '\0';
}

const char *eg_text_string(const eg_text *text) { return text->data ? text->data : ""; }

char *eg_format(eg_scope *scope, const char *format, ...) {
  eg_text text = {scope};
  va_list arguments;
  va_start(arguments, format);
  eg_text_add_list(&text, format, arguments);
  va_end(arguments);
  return text.data;
}

const char *eg_copy_text(eg_scope *scope, const char *text) {
  return text ? EG_COPY(scope, text, strlen(text) + 1) : NULL;
}
