// Gathered operands, whose rows or columns an index picks from the stored matrix.
#include "lang/type/typer.h"
#include "runtime/types.h"

static void require_short(eg_syms *syms, eg_sym size, const char *name) {
  if (eg_sym_require(syms, eg_sym_less(syms, size, eg_sym_constant(syms, INT32_MAX)), "%s's index has i32 positions",
                     name))
    return;
  eg_raise(syms->scope, EG_UNSUPPORTED, "%s is gathered along an axis of %lld, but the limit is 2^31 - 2", name,
           (long long)eg_sym_example(syms, size));
}

void eg_type_gather(const eg_graph *graph, const eg_argument_type *arguments, const eg_part_arguments *part, int side,
                    eg_subproduct *product, eg_shape *shape) {
  if (!part->index) return;
  eg_syms *syms = graph->syms;
  const char *name = product->names[side];
  const eg_argument_type index = arguments[part->index], stored = arguments[part->values];
  if ((index.type != EG_I32 && index.type != EG_I64) || index.rank != 1) {
    eg_raise(syms->scope, EG_INVALID, "%s.index is %s %s, but it must be i32 or i64 with one axis", name,
             eg_type_name(index.type), eg_argument_shape_text(syms, arguments, part->index));
  }
  if (stored.rank != 2) {
    eg_raise(syms->scope, EG_INVALID, "%s is %s and has an index, but only a matrix of two axes can be gathered", name,
             eg_argument_shape_text(syms, arguments, part->values));
  }
  eg_sym *size = &shape->size[shape->rank - 2 + part->index_axis];
  eg_gather *gather = &product->gathers[side];
  *gather = (eg_gather){.argument = part->index,
                        .type = index.type,
                        .axis = part->index_axis,
                        .count = eg_sym_leaf(syms, EG_F_SHAPE, part->index, 0),
                        .limit = *size};
  require_short(syms, gather->count, name);
  require_short(syms, gather->limit, name);
  *size = gather->count;
}
