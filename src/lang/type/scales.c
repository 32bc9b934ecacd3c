// The types and shapes of an operand's scales and zero points.
#include "base/text.h"
#include "lang/type/typer.h"
#include "runtime/types.h"

// A block this long is taken to span its axis.
enum { LONGEST_BLOCK = 1 << 30 };

typedef struct scaled_operand {
  eg_syms *syms;
  const eg_argument_type *arguments;
  const eg_pair *pair;
  int side, argument;
  const char *name;
  const int64_t *block;
} scaled_operand;

// A scale or a zero, with axes of size 1 in front up to the operand's rank.
typedef struct table {
  const char *name;
  eg_shape shape;
  eg_layout layout;
} table;

static table read_table(const scaled_operand *self, int argument, const char *part) {
  eg_scope *scope = self->syms->scope;
  const eg_argument_type given = self->arguments[argument];
  const int rank = self->arguments[self->argument].rank;
  table result = {eg_format(scope, "%s.%s", self->name, part)};
  if (eg_type_bits(given.type) < 8) {
    eg_raise(scope, EG_INVALID, "%s is %s, but its type must have 8 bits or more", result.name,
             eg_type_name(given.type));
  }
  if (given.rank > rank) {
    eg_raise(scope, EG_INVALID, "%s has %d axes, but %s has only %d", result.name, given.rank, self->name, rank);
  }
  result.shape = eg_read_layout(self->syms, argument, given, rank, &result.layout);
  return result;
}

// Guards that the table has this size along the axis, or else repeats one element.
static bool broadcast_to(eg_syms *syms, table *t, int axis, eg_sym target, const char *target_name) {
  const eg_sym size = t->shape.size[axis];
  const eg_sym repeats = eg_sym_is(syms, size, 1), matches = eg_sym_equal(syms, size, target);
  const int from_end = axis - t->shape.rank;
  eg_sym *stride = &t->layout.stride[axis];
  if (!eg_sym_example(syms, repeats)) {
    return eg_sym_require(syms, matches, "%s and %s have one size along axis %d", t->name, target_name, from_end);
  }
  if (eg_sym_example(syms, matches) && !eg_sym_is_constant(syms, target) && size != EG_SYM_ONE) {
    // The example does not show whether the table will repeat or grow.
    *stride = eg_sym_select(syms, repeats, EG_SYM_ZERO, *stride);
    return eg_sym_require(syms, eg_sym_or(syms, repeats, matches), "%s broadcasts to %s along axis %d", t->name,
                          target_name, from_end);
  }
  *stride = EG_SYM_ZERO;
  t->shape.size[axis] = EG_SYM_ONE;
  return eg_sym_require(syms, repeats, "%s broadcasts along axis %d", t->name, from_end);
}

// Guards the scale's shape, and returns what it is with no axis broadcast.
static eg_shape fit_scale(const scaled_operand *self, const eg_shape *operand, table *scale) {
  eg_syms *syms = self->syms;
  const int batch_rank = operand->rank - 2;
  eg_shape full = *operand;
  bool fits = true;
  for (int i = 0; i < 2; i++) {
    eg_sym *size = &full.size[batch_rank + i];
    *size = self->block[i] ? eg_sym_blocks(syms, *size, self->block[i]) : EG_SYM_ONE;
    fits &= eg_sym_require(syms, eg_sym_equal(syms, scale->shape.size[batch_rank + i], *size),
                           "%s has one entry for each block along axis %d", scale->name, i - 2);
  }
  for (int axis = 0; axis < batch_rank; axis++) fits &= broadcast_to(syms, scale, axis, full.size[axis], self->name);
  if (fits) return full;
  eg_raise(syms->scope, EG_INVALID, "%s is %s, but %s is %s in blocks of (%lld, %lld), so it must be %s%s", scale->name,
           eg_argument_shape_text(syms, self->arguments, scale->layout.argument), self->name,
           eg_shape_text(syms, operand), (long long)self->block[0], (long long)self->block[1],
           eg_shape_text(syms, &full), batch_rank ? ", or broadcast along the leading axes" : "");
}

static void fit_zero(const scaled_operand *self, const eg_shape *full, const table *scale, table *zero) {
  eg_syms *syms = self->syms;
  for (int axis = 0; axis < full->rank; axis++) {
    if (broadcast_to(syms, zero, axis, full->size[axis], scale->name)) continue;
    eg_raise(syms->scope, EG_INVALID, "%s is %s, but it must broadcast to the shape of the scales, %s", zero->name,
             eg_argument_shape_text(syms, self->arguments, zero->layout.argument), eg_shape_text(syms, full));
  }
}

// The length of a block along one of the last two axes, or 0 if one block spans it in every call.
static int64_t settle_block(const scaled_operand *self, const eg_shape *full, int axis, bool along_k) {
  eg_syms *syms = self->syms;
  const int64_t block = self->block[axis - (full->rank - 2)];
  const eg_sym count = full->size[axis];
  const int multiple = self->pair->k_block_multiple;
  if (count == EG_SYM_ONE) return 0;
  if (block <= LONGEST_BLOCK && (!along_k || block % multiple == 0)) return block;
  if (eg_sym_require(syms, eg_sym_is(syms, count, 1), "one block of %s spans axis %d", self->name, axis - full->rank)) {
    return 0;
  }
  // There is no scale to read, not even one for the whole axis.
  if (eg_sym_require(syms, eg_sym_is(syms, count, 0), "axis %d of %s is empty", axis - full->rank, self->name)) {
    return multiple;
  }
  const char *rule =
      eg_format(syms->scope, "be a multiple of %d there when a is %s", multiple, eg_type_name(self->arguments[0].type));
  eg_raise(syms->scope, EG_UNSUPPORTED, "%s has blocks of %lld along %s, but a block must %s, or span the axis",
           self->name, (long long)block, along_k ? "K" : (self->side ? "N" : "M"),
           block > LONGEST_BLOCK ? "be at most 2^30 long" : rule);
}

// Moves the table from the operand's axes to accum's.
static eg_scale_table place_table(const eg_graph *graph, int side, const table *t, const eg_scales *scales) {
  const int rank = graph->accum_shape.rank, shift = rank - t->shape.rank;
  eg_scale_table placed = {.name = t->name, .shape = {rank}, .layout = {t->layout.argument, t->layout.type}};
  for (int axis = 0; axis < rank; axis++) {
    const bool spanned = axis >= rank - 2 && (axis == rank - 1 - side ? scales->block_k : scales->block_lines) == 0;
    const bool unused = axis < shift || spanned;
    placed.shape.size[axis] = unused ? EG_SYM_ONE : t->shape.size[axis - shift];
    placed.layout.stride[axis] = unused ? EG_SYM_ZERO : t->layout.stride[axis - shift];
  }
  if (shift < 0) placed.layout.group_stride = t->layout.stride[0];
  return placed;
}

static void check_types(const scaled_operand *self, bool zero) {
  eg_scope *scope = self->syms->scope;
  const eg_type a = self->arguments[0].type, b = self->arguments[1].type;
  if (eg_type_bits(self->arguments[self->argument].type) > 8) {
    eg_raise(scope, EG_UNSUPPORTED,
             "%s is %s and has a scale, but only operands of 8 or 4 bits take one; a scale for each row or column can "
             "be an input of the epilogue",
             self->name, eg_type_name(self->side ? b : a));
  }
  if (zero && (self->side == 0 || eg_type_is_float(b))) {
    eg_raise(scope, EG_UNSUPPORTED, "%s is %s and has a zero, but only a b of integers takes zero points", self->name,
             eg_type_name(self->side ? b : a));
  }
  if (zero && !self->pair->takes_zero_points) {
    eg_raise(scope, EG_UNSUPPORTED, "%s is %s and has a zero, but takes none when a is %s", self->name, eg_type_name(b),
             eg_type_name(a));
  }
}

// A line takes its scales along, which a block of several lines, or of some of K, could not.
static void check_gathered_block(const scaled_operand *self, int axis) {
  const int64_t block = self->block[axis];
  const bool picks_lines = axis == self->side;
  if (block == 0 || (block == 1 && picks_lines)) return;
  eg_raise(self->syms->scope, EG_UNSUPPORTED, "%s has blocks of %lld along the axis that is gathered, but they must %s",
           self->name, (long long)block, picks_lines ? "be 1 there, or span it" : "span K");
}

void eg_type_scales(const eg_graph *graph, const eg_argument_type *arguments, const eg_part_arguments *part, int side,
                    eg_subproduct *product) {
  if (!part->scale) return;
  const scaled_operand self = {.syms = graph->syms,
                               .arguments = arguments,
                               .pair = eg_find_pair(graph->syms->scope, arguments[0].type, arguments[1].type),
                               .side = side,
                               .argument = part->values,
                               .name = product->names[side],
                               .block = part->block};
  check_types(&self, part->zero != 0);
  if (graph->is_vector[side]) {
    eg_raise(graph->syms->scope, EG_INVALID, "%s has one axis and a scale, but blocks need two axes: pass it as %s",
             self.name, side ? "[K, 1]" : "[1, K]");
  }

  eg_layout unused;
  eg_shape operand =
      eg_read_layout(graph->syms, self.argument, arguments[self.argument], arguments[self.argument].rank, &unused);
  const int rank = operand.rank;
  operand.size[rank - 1 - side] = product->k;
  operand.size[rank - 2 + side] = side ? product->n : graph->accum_shape.size[graph->accum_shape.rank - 2];
  if (part->index) {
    check_gathered_block(&self, part->index_axis);
    operand.size[part->index_axis] = product->gathers[side].limit;
  }
  table scale = read_table(&self, part->scale, "scale");
  const eg_shape full = fit_scale(&self, &operand, &scale);

  eg_scales *scales = &product->scales[side];
  scales->block_k = settle_block(&self, &full, rank - 1 - side, true);
  scales->block_lines = settle_block(&self, &full, rank - 2 + side, false);
  scales->scale = place_table(graph, side, &scale, scales);
  if (!part->zero) return;
  table zero = read_table(&self, part->zero, "zero");
  fit_zero(&self, &full, &scale, &zero);
  scales->zero = place_table(graph, side, &zero, scales);
}
