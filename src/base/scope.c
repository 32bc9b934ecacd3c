#include "base/scope.h"

#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, FIRST_CAPACITY = 4 };

// Under AddressSanitizer each allocation is a chunk of its own, so that overruns are seen.
#ifdef EG_SANITIZE_ADDRESS
enum { CHUNK_BYTES = 0, LASTING_CHUNK_BYTES = 0 };
#else
enum { CHUNK_BYTES = 32 << 10, LASTING_CHUNK_BYTES = 2 << 10 };
#endif

struct eg_chunk {
  struct eg_chunk *next;
  size_t used, capacity;
  _Alignas(ALIGNMENT) char bytes[];
};

void *(*eg_scope_calloc)(size_t, size_t) = calloc;

eg_status eg_scope_try(eg_scope *scope, void (*job)(eg_scope *, void *), void *context) {
  jmp_buf on_error;
  jmp_buf *const outer = scope->on_error;
  scope->on_error = &on_error;
  if (setjmp(on_error) == 0) {
    job(scope, context);
    scope->status = EG_OK;
  }
  scope->on_error = outer;
  return scope->status;
}

void eg_scope_free(eg_scope *scope) {
  struct eg_chunk *chunk = scope->chunks;
  scope->chunks = NULL;
  scope->bytes = 0;
  while (chunk) {
    struct eg_chunk *next = chunk->next;
    free(chunk);
    chunk = next;
  }
}

static _Noreturn void unwind(eg_scope *scope, eg_status status) {
  scope->status = status;
  longjmp(*scope->on_error, 1);
}

void eg_raise(eg_scope *scope, eg_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  eg_fail_list(status, format, arguments);
  va_end(arguments);
  unwind(scope, status);
}

void eg_must(eg_scope *scope, eg_status status) {
  if (status != EG_OK) unwind(scope, status);
}

// A chunk that one allocation fills goes behind the current one, which keeps its room.
static struct eg_chunk *add_chunk(eg_scope *scope, size_t bytes) {
  const size_t usual = scope->lasting ? LASTING_CHUNK_BYTES : CHUNK_BYTES;
  const bool alone = bytes > usual / 4;
  const size_t capacity = alone ? bytes : usual;
  struct eg_chunk *chunk = eg_scope_calloc(1, sizeof *chunk + capacity);
  if (!chunk) eg_raise(scope, EG_NO_MEMORY, "out of memory: %zu more bytes are needed", capacity);
  chunk->capacity = capacity;
  scope->bytes += sizeof *chunk + capacity;
  struct eg_chunk **place = alone && scope->chunks ? &scope->chunks->next : &scope->chunks;
  chunk->next = *place;
  *place = chunk;
  return chunk;
}

void *eg_allocate(eg_scope *scope, size_t count, size_t item_bytes) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > SIZE_MAX / 2) {
    eg_raise(scope, EG_NO_MEMORY, "out of memory: %zu items of %zu bytes are needed", count, item_bytes);
  }
  struct eg_chunk *chunk = scope->chunks;
  if (!chunk || chunk->used + bytes > chunk->capacity) chunk = add_chunk(scope, bytes);
  void *memory = chunk->bytes + chunk->used;
  chunk->used += (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  return memory;
}

void *eg_copy(eg_scope *scope, const void *items, size_t count, size_t item_bytes) {
  void *copy = eg_allocate(scope, count, item_bytes);
  return count ? memcpy(copy, items, count * item_bytes) : copy;
}

// The capacity is not stored: it is the count, rounded up to a power of two.
void *eg_grow(eg_scope *scope, void *items, int count, size_t item_bytes) {
  const size_t used = (size_t)count * item_bytes;
  if (count == 0) return eg_allocate(scope, FIRST_CAPACITY, item_bytes);
  if (count > INT32_MAX / 2) eg_raise(scope, EG_NO_MEMORY, "out of memory: a list has %d items", count);
  if (count >= FIRST_CAPACITY && (count & (count - 1)) == 0) {
    return memcpy(eg_allocate(scope, 2 * (size_t)count, item_bytes), items, used);
  }
  memset((char *)items + used, 0, item_bytes);
  return items;
}
