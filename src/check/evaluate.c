#include "check/evaluate.h"

#include <float.h>

#include "check/integers.h"
#include "check/operands.h"
#include "check/product.h"
#include "runtime/convert.h"
#include "runtime/types.h"

// A reduction keeps all its results. Other nodes keep a few, so that a value with many uses is computed once.
enum { RECENT_RESULTS = 64 };

typedef struct result {
  int64_t position_plus_one;
  eg_range range;
} result;

typedef struct node_state {
  int64_t sizes[EG_MAX_RANK], count;
  result *results;
  eg_range *terms;  // room for what a reduction combines
  int64_t term_capacity;
  int64_t *entries;  // of a put: for each slice, one more than the entry of the index that replaces it, or 0
} node_state;

struct eg_evaluator {
  const eg_syms *syms;
  eg_exact_product *products[EG_MAX_B_PARTS];
  node_state *states;  // by node
};

typedef struct coordinates {
  int64_t at[EG_MAX_RANK];
} coordinates;

static bool reduces(const eg_node *node) { return node->kind == EG_N_REDUCE || node->kind == EG_N_BLOCK_MAX; }

eg_evaluator *eg_evaluator_new(const eg_graph *graph, const eg_options *options, bool ran_on_gpu) {
  eg_scope *scope = graph->syms->scope;
  eg_evaluator *self = EG_NEW(scope, eg_evaluator, 1);
  *self = (eg_evaluator){.syms = graph->syms, .states = EG_NEW(scope, node_state, graph->node_count)};
  for (int i = 0; i < eg_leaf_count(graph); i++)
    self->products[i] = eg_exact_product_new(graph, i, options, ran_on_gpu);
  for (int i = 0; i < graph->node_count; i++) {
    const eg_node *node = graph->nodes[i];
    node_state *state = &self->states[node->id];
    for (int axis = 0; axis < node->shape.rank; axis++) {
      state->sizes[axis] = eg_sym_example(self->syms, node->shape.size[axis]);
    }
    state->count = eg_sym_example(self->syms, eg_shape_count(graph->syms, &node->shape, ~0U));
    state->results = EG_NEW(scope, result, reduces(node) ? state->count : RECENT_RESULTS);
  }
  return self;
}

static const int64_t *sizes_of(const eg_evaluator *self, const eg_node *node) { return self->states[node->id].sizes; }

static coordinates locate(const eg_evaluator *self, const eg_node *node, int64_t position) {
  coordinates index = {{0}};
  for (int axis = node->shape.rank - 1; axis >= 0; axis--) {
    index.at[axis] = position % sizes_of(self, node)[axis];
    position /= sizes_of(self, node)[axis];
  }
  return index;
}

// Axes of size 1 broadcast.
static eg_range range_of(eg_evaluator *self, const eg_node *node, const int64_t *index) {
  const int64_t *sizes = sizes_of(self, node);
  int64_t position = 0;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    if (sizes[axis] != 1) position = position * sizes[axis] + index[axis];
  }
  return eg_range_at(self, node, position);
}

// ---- Reductions ----

static eg_range sum_floats(eg_type type, const eg_range *terms, int64_t count) {
  eg_range sum = {0, 0};
  double magnitudes = 0;
  for (int64_t i = 0; i < count; i++) {
    sum = (eg_range){sum.low + terms[i].low, sum.high + terms[i].high};
    magnitudes += fmax(fabs(terms[i].low), fabs(terms[i].high));
  }
  if (isnan(sum.low) != isnan(sum.high)) return eg_range_anything(false);
  if (isinf(magnitudes)) return sum.low == sum.high || isnan(sum.low) ? sum : eg_range_anything(false);
  const double in_f64 = (double)count * DBL_EPSILON * magnitudes;
  if (type == EG_F64) return (eg_range){sum.low - in_f64, sum.high + in_f64};
  return eg_range_widen(sum, 0, eg_summation_error(count, fmax(fabs(sum.low), fabs(sum.high)), magnitudes));
}

static eg_range sum_integers(const eg_range *terms, int64_t count) {
  uint64_t low = 0;
  double width = 0;
  for (int64_t i = 0; i < count; i++) {
    low += (uint64_t)(int64_t)terms[i].low;
    width += terms[i].high - terms[i].low;
  }
  const double wrapped = eg_wrap_to_i32((int64_t)low);
  return wrapped + width <= INT32_MAX ? (eg_range){wrapped, wrapped + width} : eg_range_anything(true);
}

static eg_range largest(const eg_range *terms, int64_t count, double lowest) {
  eg_range most = eg_range_exactly(lowest);
  for (int64_t i = 0; i < count; i++) {
    if (eg_range_is_nan(terms[i]) || eg_range_is_anything(terms[i])) return terms[i];
    most = (eg_range){fmax(most.low, terms[i].low), fmax(most.high, terms[i].high)};
  }
  return most;
}

// From the first to the last position that could win. The surest winner beats later terms that only tie with it.
static eg_range position_of_largest(const eg_range *terms, int64_t count) {
  int64_t surest = 0;
  for (int64_t i = 1; i < count && !eg_range_is_nan(terms[surest]); i++) {
    if (!(terms[i].low <= terms[surest].low)) surest = i;
  }
  eg_range positions = eg_range_exactly((double)surest);
  for (int64_t i = 0; i < count; i++) {
    const double to_beat = terms[surest].low;
    const bool could_win = terms[i].high > to_beat || (terms[i].high == to_beat && i < surest);
    if (could_win || eg_range_is_anything(terms[i])) positions = eg_range_join(positions, eg_range_exactly((double)i));
  }
  return positions;
}

static eg_range sum_exponentials(eg_range *terms, int64_t count) {
  eg_range shift = largest(terms, count, -INFINITY);
  if (isinf(shift.low) && shift.low == shift.high) shift = eg_range_exactly(0);
  for (int64_t i = 0; i < count; i++) {
    const eg_range exponent = eg_range_apply(EG_OP_SUBTRACT, EG_F32, (eg_range[3]){terms[i], shift});
    terms[i] = eg_range_apply(EG_OP_EXP, EG_F32, &exponent);
  }
  return sum_floats(EG_F32, terms, count);
}

static eg_range negated(eg_range x) { return (eg_range){-x.high, -x.low}; }

static eg_range combine(eg_reduction reduction, eg_type type, eg_range *terms, int64_t count) {
  const bool integer = type == EG_I32;
  if (eg_is_wide_integer(type)) {
    if (reduction != EG_R_ARGMAX && reduction != EG_R_ARGMIN)
      return eg_integer_range_reduce(reduction, type, terms, count);
    const eg_range extreme =
        eg_integer_range_reduce(reduction == EG_R_ARGMAX ? EG_R_MAX : EG_R_MIN, type, terms, count);
    eg_integer_range_centre(extreme, terms, count);
  }
  if (reduction == EG_R_MIN || reduction == EG_R_ARGMIN) {
    for (int64_t i = 0; i < count; i++) terms[i] = negated(terms[i]);
  }
  switch (reduction) {
    case EG_R_SUM: return integer ? sum_integers(terms, count) : sum_floats(type, terms, count);
    case EG_R_MAX: return largest(terms, count, integer ? (double)INT32_MIN : -HUGE_VAL);
    case EG_R_MIN: return negated(largest(terms, count, integer ? -(double)INT32_MAX : -HUGE_VAL));
    case EG_R_SUM_EXP: return sum_exponentials(terms, count);
    default: return position_of_largest(terms, count);
  }
}

// Reduces the box of the operand that starts at `corner` and has these sizes.
static eg_range reduce_box(eg_evaluator *self, const eg_node *node, eg_reduction reduction, coordinates corner,
                           coordinates box) {
  const eg_node *operand = node->args[0];
  node_state *state = &self->states[node->id];
  int64_t count = 1;
  for (int axis = 0; axis < operand->shape.rank; axis++) count *= box.at[axis];
  if (!state->terms || count > state->term_capacity) {
    state->terms = EG_NEW(self->syms->scope, eg_range, count);
    state->term_capacity = count;
  }
  for (int64_t i = 0; i < count; i++) {
    coordinates index = corner;
    int64_t rest = i;
    for (int axis = operand->shape.rank - 1; axis >= 0; rest /= box.at[axis--]) index.at[axis] += rest % box.at[axis];
    state->terms[i] = range_of(self, operand, index.at);
  }
  return combine(reduction, eg_node_type(operand), state->terms, count);
}

static eg_range reduce(eg_evaluator *self, const eg_node *node, coordinates corner) {
  const int64_t *sizes = sizes_of(self, node->args[0]);
  const int last = node->shape.rank - 1;
  coordinates box = {{0}};
  for (int axis = 0; axis <= last; axis++) box.at[axis] = node->axes >> axis & 1 ? sizes[axis] : 1;
  if (node->kind == EG_N_REDUCE) return reduce_box(self, node, node->reduction, corner, box);
  corner.at[last] *= node->block;
  box.at[last] = sizes[last] - corner.at[last] < node->block ? sizes[last] - corner.at[last] : node->block;
  return reduce_box(self, node, EG_R_MAX, corner, box);
}

// ---- Other nodes ----

// The second step takes the highest integer, which a double has rounded up, back into its type.
eg_range eg_range_converted(const eg_node *node, eg_range x, eg_type type) {
  if (node->integer && (node->wide || eg_wide_type(type))) return eg_integer_range_cast(x, type);
  x = eg_range_cast(x, type);
  return eg_is_wide_integer(type) ? eg_integer_range_cast(x, type) : x;
}

static eg_range read_input(const eg_evaluator *self, const eg_node *node, coordinates index) {
  const eg_layout *layout = &node->layout;
  const int64_t group = node->kind == EG_N_PER_GROUP ? eg_exact_product_group(self->products[0], index.at[0]) : 0;
  int64_t offset = group * eg_sym_example(self->syms, layout->group_stride);
  for (int axis = 0; axis < node->shape.rank; axis++) {
    offset += index.at[axis] * eg_sym_example(self->syms, layout->stride[axis]);
  }
  return eg_range_converted(node, eg_read_exactly(self->syms, layout->argument, layout->type, offset),
                            eg_node_type(node));
}

static eg_range read_scalar(const eg_evaluator *self, const eg_node *node) {
  const int64_t bits = eg_sym_example(self->syms, node->bits);
  if (node->wide) return node->integer ? eg_integer_range(node->wide, bits) : eg_range_exactly(eg_f64_of_bits(bits));
  return eg_range_exactly(node->integer ? eg_wrap_to_i32(bits) : eg_f32_of_bits((uint32_t)bits));
}

static eg_range broadcast(eg_evaluator *self, const eg_node *node, const eg_node *operand, int64_t position) {
  if (self->states[operand->id].count == self->states[node->id].count) return eg_range_at(self, operand, position);
  const coordinates index = locate(self, node, position);
  return range_of(self, operand, &index.at[node->shape.rank - operand->shape.rank]);
}

static eg_range elementwise(eg_evaluator *self, const eg_node *node, int64_t position) {
  eg_range operands[3] = {{0}};
  for (int i = 0; i < node->arg_count; i++) operands[i] = broadcast(self, node, node->args[i], position);
  if (node->kind == EG_N_CAST) return eg_range_converted(node->args[0], operands[0], node->type);
  if (node->kind == EG_N_QUOTIENT) return eg_range_quotient(operands[0], operands[1]);
  const eg_type type = eg_node_type(node->args[node->arg_count - 1]);
  return (eg_is_wide_integer(type) ? eg_integer_range_apply : eg_range_apply)(node->op, type, operands);
}

static eg_range view(eg_evaluator *self, const eg_node *node, coordinates index) {
  const eg_node *const *operand = node->args;
  coordinates source = index;
  int64_t *along = &source.at[node->axis];
  if (node->kind == EG_N_REPEAT) source.at[node->shape.rank - 1] /= node->block;
  if (node->kind == EG_N_SLICE) *along = eg_sym_example(self->syms, node->start) + *along * node->step;
  for (int axis = 0; node->kind == EG_N_PERMUTE && axis < node->shape.rank; axis++) {
    source.at[node->order[axis]] = index.at[axis];
  }
  while (node->kind == EG_N_CONCAT && *along >= sizes_of(self, *operand)[node->axis]) {
    *along -= sizes_of(self, *operand++)[node->axis];
  }
  return range_of(self, *operand, source.at);
}

static eg_range sum_linked(eg_evaluator *self, const eg_node *node, coordinates source, int64_t slice) {
  const eg_node *from = node->args[EG_TAKE_FROM];
  const int64_t slices = sizes_of(self, from)[node->axis];
  node_state *state = &self->states[node->id];
  if (!state->terms) state->terms = EG_NEW(self->syms->scope, eg_range, slices);
  int64_t count = 0;
  while (slice < slices) {
    source.at[node->axis] = slice;
    state->terms[count++] = range_of(self, from, source.at);
    const int64_t next = (int64_t)eg_range_at(self, node->args[EG_TAKE_LINKS], slice).low;
    slice = next > slice ? next : slices;
  }
  return sum_floats(eg_node_type(node), state->terms, count);
}

// Where rounding leaves the entry in doubt, the slice may be any that it could name.
static eg_range take(eg_evaluator *self, const eg_node *node, coordinates at) {
  const eg_node *from = node->args[EG_TAKE_FROM], *index = node->args[EG_TAKE_INDEX];
  const int64_t slices = sizes_of(self, from)[node->axis];
  const eg_range entry = range_of(self, index, &at.at[node->axis]);
  coordinates source = at;
  for (int axis = node->axis + 1; axis < from->shape.rank; axis++)
    source.at[axis] = at.at[axis - 1 + index->shape.rank];
  const eg_range zero = eg_is_wide_integer(eg_node_type(node)) ? eg_integer_range(node->wide, 0) : eg_range_exactly(0);
  const int64_t first = (int64_t)fmax(entry.low, 0), last = (int64_t)fmin(entry.high, (double)slices - 1);
  if (eg_node_has_links(node)) return sum_linked(self, node, source, first <= last ? first : slices);
  const bool may_miss = entry.low < 0 || entry.high >= (double)slices;
  eg_range taken = zero;
  for (int64_t slice = first; slice <= last; slice++) {
    source.at[node->axis] = slice;
    const eg_range next = range_of(self, from, source.at);
    taken = slice == first && !may_miss ? next : eg_range_join(taken, next);
  }
  return taken;
}

static const int64_t *entries_of(eg_evaluator *self, const eg_node *put) {
  node_state *state = &self->states[put->id];
  if (state->entries) return state->entries;
  const eg_node *index = put->args[EG_PUT_INDEX];
  const int64_t slices = state->sizes[put->axis];
  state->entries = EG_NEW(self->syms->scope, int64_t, slices);
  for (int64_t entry = 0; entry < sizes_of(self, index)[0]; entry++) {
    const int64_t slice = (int64_t)eg_range_at(self, index, entry).low;
    if (slice >= 0 && slice < slices) state->entries[slice] = entry + 1;
  }
  return state->entries;
}

static eg_range put(eg_evaluator *self, const eg_node *node, coordinates index) {
  const int64_t entry = entries_of(self, node)[index.at[node->axis]] - 1;
  if (entry >= 0) index.at[node->axis] = entry;
  return range_of(self, node->args[entry >= 0 ? EG_PUT_VALUE : EG_PUT_INTO], index.at);
}

static eg_range compute(eg_evaluator *self, const eg_node *node, int64_t position) {
  switch (node->kind) {
    case EG_N_ACCUM: return eg_exact_product_at(self->products[node->subproduct], position);
    case EG_N_PER_GROUP:
    case EG_N_INPUT: return read_input(self, node, locate(self, node, position));
    case EG_N_SCALAR: return read_scalar(self, node);
    case EG_N_INDEX: return eg_range_exactly(eg_wrap_to_i32(position));
    case EG_N_APPLY:
    case EG_N_CAST:
    case EG_N_QUOTIENT: return elementwise(self, node, position);
    case EG_N_REDUCE:
    case EG_N_BLOCK_MAX: return reduce(self, node, locate(self, node, position));
    case EG_N_RESHAPE: return eg_range_at(self, node->args[0], position);
    case EG_N_TAKE: return take(self, node, locate(self, node, position));
    case EG_N_PUT: return put(self, node, locate(self, node, position));
    default: return view(self, node, locate(self, node, position));
  }
}

eg_range eg_range_at(eg_evaluator *evaluator, const eg_node *node, int64_t position) {
  result *kept = &evaluator->states[node->id].results[reduces(node) ? position : position % RECENT_RESULTS];
  if (kept->position_plus_one != position + 1) *kept = (result){position + 1, compute(evaluator, node, position)};
  return kept->range;
}
