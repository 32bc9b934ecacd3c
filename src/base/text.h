// Strings that grow in a scope.
#ifndef EG_BASE_TEXT_H
#define EG_BASE_TEXT_H

#include "base/scope.h"

// Start with (eg_text){scope}.
typedef struct eg_text {
  eg_scope *scope;
  char *data;
  size_t length, capacity;
} eg_text;

void eg_text_add(eg_text *text, const char *format, ...) EG_PRINTF(2);
void eg_text_add_list(eg_text *text, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));
void eg_text_add_bytes(eg_text *text, const char *bytes, size_t length);
const char *eg_text_string(const eg_text *text);  // "" when nothing was added

char *eg_format(eg_scope *scope, const char *format, ...) EG_PRINTF(2);

// Accepts NULL.
const char *eg_copy_text(eg_scope *scope, const char *text);

#endif
