// The memory and the error exit of one planning job. Whatever planning makes lives in the scope's arena, so a
// failure at any depth jumps straight back to eg_scope_try and leaks nothing.
#ifndef EG_BASE_SCOPE_H
#define EG_BASE_SCOPE_H

#include <setjmp.h>
#include <stdbool.h>

#include "runtime/error.h"

typedef struct eg_scope {
  struct eg_chunk *chunks;
  jmp_buf *on_error;
  eg_status status;
  bool lasting;  // it holds little and lives long, so it takes memory in small chunks
  size_t bytes;  // that it has taken
} eg_scope;

// Runs job(scope, context), and returns EG_OK or the status it raised. Calls may nest.
eg_status eg_scope_try(eg_scope *scope, void (*job)(eg_scope *, void *), void *context);
void eg_scope_free(eg_scope *scope);

_Noreturn void eg_raise(eg_scope *scope, eg_status status, const char *format, ...) EG_PRINTF(3);

// Raises a status other than EG_OK, keeping the message that came with it.
void eg_must(eg_scope *scope, eg_status status);

// Zeroed and 16-byte aligned; never NULL.
void *eg_allocate(eg_scope *scope, size_t count, size_t item_bytes) __attribute__((returns_nonnull));
#define EG_NEW(scope, type, count) ((type *)eg_allocate(scope, count, sizeof(type)))

// A copy of `count` items, which may be none.
void *eg_copy(eg_scope *scope, const void *items, size_t count, size_t item_bytes) __attribute__((returns_nonnull));
#define EG_COPY(scope, items, count) eg_copy(scope, items, count, sizeof *(items))

// Returns an array with room for one item more than count. The array must have been grown only this way, from NULL.
void *eg_grow(eg_scope *scope, void *items, int count, size_t item_bytes) __attribute__((returns_nonnull));

// Appends a zeroed item and gives its address. Earlier items may move.
#define EG_PUSH(scope, items, count) ((items) = eg_grow(scope, items, count, sizeof *(items)), &(items)[(count)++])

// Where scopes get their memory: calloc, unless a test wants it to fail.
extern void *(*eg_scope_calloc)(size_t count, size_t item_bytes);

#define EG_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#endif
