// Objects that the library hands out, each with a scope of its own for all that it points to.
#ifndef EG_PROBLEM_OWNED_H
#define EG_PROBLEM_OWNED_H

#include "base/scope.h"

typedef void eg_owned_filler(eg_scope *scope, void *object, const void *context);

// Gives a zeroed object to `fill`, and returns it in *made, or NULL there if that raises an error.
eg_status eg_owned_create(size_t bytes, eg_owned_filler *fill, const void *context, void **made);

// Accepts NULL.
void eg_owned_destroy(void *object);

// The memory that it takes.
size_t eg_owned_bytes(const void *object);

// The failure of a public function whose pointer for the result is NULL.
eg_status eg_fail_without_receiver(const char *what);

#endif
