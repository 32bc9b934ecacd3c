// The calling thread's last error message.
#ifndef EG_RUNTIME_ERROR_H
#define EG_RUNTIME_ERROR_H

#include <stdarg.h>

#include "epigemm.h"

enum { EG_MESSAGE_BYTES = 4096 };  // longer messages are cut

#define EG_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// Records the message, without allocating, and returns the status.
eg_status eg_fail(eg_status status, const char *format, ...) EG_PRINTF(2);
eg_status eg_fail_list(eg_status status, const char *format, va_list arguments) __attribute__((format(printf, 2, 0)));

// Returns from the calling function unless the status is EG_OK.
#define EG_TRY(call)                 \
  do {                               \
    const eg_status tried_ = (call); \
    if (tried_) return tried_;       \
  } while (0)

#endif
