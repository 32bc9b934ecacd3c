#include "problem/owned.h"

#include <stdlib.h>

typedef struct owner {
  eg_scope scope;
  _Alignas(max_align_t) char object[];
} owner;

typedef struct filling {
  eg_owned_filler *fill;
  void *object;
  const void *context;
} filling;

static void fill_object(eg_scope *scope, void *context) {
  const filling *job = context;
  job->fill(scope, job->object, job->context);
}

eg_status eg_owned_create(size_t bytes, eg_owned_filler *fill, const void *context, void **made) {
  *made = NULL;
  owner *self = eg_scope_calloc(1, sizeof *self + bytes);
  if (!self) return eg_fail(EG_NO_MEMORY, "out of memory");
  self->scope.lasting = true;
  const eg_status status = eg_scope_try(&self->scope, fill_object, &(filling){fill, self->object, context});
  if (status == EG_OK) {
    *made = self->object;
  } else {
    eg_owned_destroy(self->object);
  }
  return status;
}

void eg_owned_destroy(void *object) {
  if (!object) return;
  owner *self = (owner *)((char *)object - offsetof(owner, object));
  eg_scope_free(&self->scope);
  free(self);
}

size_t eg_owned_bytes(const void *object) {
  return ((const owner *)((const char *)object - offsetof(owner, object)))->scope.bytes;
}

eg_status eg_fail_without_receiver(const char *what) {
  return eg_fail(EG_INVALID, "the pointer that is to receive the %s is NULL", what);
}
