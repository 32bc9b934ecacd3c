#include "runtime/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_message[EG_MESSAGE_BYTES];

eg_status eg_fail_list(eg_status status, const char *format, va_list arguments) {
  char message[EG_MESSAGE_BYTES];  // an argument may be the last message itself
  if (vsnprintf(message, sizeof message, format, arguments) < 0) message[0] = '\0';
  memcpy(last_message, message, strlen(message) + 1);
  return status;
}

eg_status eg_fail(eg_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  eg_fail_list(status, format, arguments);
  va_end(arguments);
  return status;
}

const char *eg_last_error(void) { return last_message; }
