// Finds accesses such as x[..., 0::2] and x[..., 1::2]. Alone, each has no contiguous lines, and moves two bytes at a
// time.
#include <string.h>

#include "cuda/codegen/epilogue/epilogue.h"
#include "lower/form.h"

enum { HALF_BYTES = 2, COUPLE_BYTES = 4 };

// Counts a stride in couples, and adds to the condition that it is whole.
static void halve(eg_syms *syms, eg_sym *stride, eg_sym *condition) {
  *condition = eg_sym_and(syms, *condition, eg_sym_is_multiple(syms, *stride, 2));
  *stride = eg_sym_div(syms, *stride, eg_sym_constant(syms, 2));
}

static bool differ_only_in_address(const eg_syms *syms, const eg_access *x, eg_access y) {
  y.base = x->base;
  return strcmp(x->name, y.name) == 0 && eg_access_equal(syms, x, &y);
}

bool eg_couple_ports(eg_syms *syms, const eg_port *x, const eg_port *y, eg_port *couple) {
  if (x->is_store != y->is_store || eg_type_bits(x->access.type) != 8 * HALF_BYTES) return false;
  if (!differ_only_in_address(syms, &x->access, y->access)) return false;
  const bool in_order = eg_sym_example(syms, x->access.base) < eg_sym_example(syms, y->access.base);
  const eg_port *even = in_order ? x : y, *odd = in_order ? y : x;
  *couple = *even;
  couple->half_type = even->access.type;
  couple->odd_position = odd->position;
  eg_access *access = &couple->access;
  access->type = EG_U32;
  const eg_sym gap = eg_sym_sub(syms, odd->access.base, access->base);
  couple->coupled =
      eg_sym_and(syms, eg_sym_is(syms, gap, HALF_BYTES), eg_sym_is_multiple(syms, access->base, COUPLE_BYTES));
  eg_map *maps[] = {&access->batch, &access->row, &access->col};
  for (int i = 0; i < EG_COUNT(maps); i++) {
    for (int mode = 0; mode < maps[i]->rank; mode++) halve(syms, &maps[i]->stride[mode], &couple->coupled);
  }
  if (access->indexing) {
    eg_indexing *indexing = EG_COPY(syms->scope, access->indexing, 1);
    halve(syms, &indexing->stride, &couple->coupled);
    access->indexing = indexing;
  }
  return eg_sym_could_assume(syms, couple->coupled);
}
