#include "lower/form.h"

#include "lower/sizes.h"

eg_sym eg_modes_points(eg_syms *syms, const eg_modes *modes, unsigned set) {
  eg_sym points = EG_SYM_ONE;
  for (int d = modes->count - 1; d >= 0; d--) {
    if (set >> d & 1) points = eg_sym_mul(syms, points, modes->size[d]);
  }
  return points;
}

eg_form eg_modes_counter(eg_syms *syms, const eg_modes *modes, unsigned set) {
  eg_form form = {0};
  for (int d = 0; d < modes->count; d++) {
    if (set >> d & 1) form.step[d] = eg_modes_points(syms, modes, set & eg_mode_range(d + 1, modes->count));
  }
  return form;
}

void eg_form_add(eg_syms *syms, eg_form *sum, const eg_form *form, eg_sym factor) {
  sum->offset = eg_sym_add(syms, sum->offset, eg_sym_mul(syms, form->offset, factor));
  for (int d = 0; d < EG_MAX_MODES; d++) {
    sum->step[d] = eg_sym_add(syms, sum->step[d], eg_sym_mul(syms, form->step[d], factor));
  }
}

eg_form eg_form_dot(eg_syms *syms, const eg_form *index, const eg_sym *strides, int rank) {
  eg_form sum = {0};
  for (int axis = 0; axis < rank; axis++) eg_form_add(syms, &sum, &index[axis], strides[axis]);
  return sum;
}

unsigned eg_forms_modes(const eg_form *forms, int count) {
  unsigned set = 0;
  for (int i = 0; i < count; i++) {
    for (int d = 0; d < EG_MAX_MODES; d++) set |= (unsigned)(forms[i].step[d] != EG_SYM_ZERO) << d;
  }
  return set;
}

bool eg_form_range(const eg_syms *syms, const eg_modes *modes, const eg_form *form, int64_t *low, int64_t *high) {
  if (!eg_known(syms, form->offset, low)) return false;
  *high = *low;
  for (int d = 0; d < modes->count; d++) {
    int64_t step = 0, size = 0;
    if (form->step[d] == EG_SYM_ZERO) continue;
    if (!eg_known(syms, form->step[d], &step) || !eg_known(syms, modes->size[d], &size)) return false;
    *(step < 0 ? low : high) += step * (size - 1);
  }
  return true;
}

// ---- Division ----

// Whether the form counts through exactly 0, ..., limit - 1, with its modes in any order.
static bool counts_to(eg_syms *syms, const eg_modes *modes, const eg_form *form, eg_sym limit) {
  unsigned left = eg_forms_modes(form, 1);
  eg_sym reached = EG_SYM_ONE;
  for (int d = 0; d < modes->count; d++) {
    if (!(left >> d & 1) || !eg_same(syms, form->step[d], reached)) continue;
    reached = eg_sym_mul(syms, reached, modes->size[d]);
    left &= ~(1U << d);
    // The mode with the next step may come before this one.
    d = -1;
  }
  return form->offset == EG_SYM_ZERO && !left && eg_same(syms, reached, limit);
}

static bool always_below(eg_syms *syms, const eg_modes *modes, const eg_form *form, eg_sym limit) {
  int64_t low = 0, high = 0, end = 0;
  if (!eg_form_range(syms, modes, form, &low, &high)) return counts_to(syms, modes, form, limit);
  return low >= 0 && (high == 0 || (eg_known(syms, limit, &end) && high < end));
}

// For sizes that vary: guards the range that the example has.
static bool assume_below(eg_syms *syms, const eg_modes *modes, const eg_form *form, eg_sym limit) {
  eg_sym low = form->offset, high = form->offset;
  for (int d = 0; d < modes->count; d++) {
    const eg_sym reach = eg_sym_mul(syms, form->step[d], eg_sym_sub(syms, modes->size[d], EG_SYM_ONE));
    low = eg_sym_add(syms, low, eg_sym_min(syms, reach, EG_SYM_ZERO));
    high = eg_sym_add(syms, high, eg_sym_max(syms, reach, EG_SYM_ZERO));
  }
  const eg_sym not_negative = eg_sym_not(syms, eg_sym_less(syms, low, EG_SYM_ZERO));
  return eg_holds(syms, eg_sym_and(syms, not_negative, eg_sym_less(syms, high, limit)),
                  "a view of a reshaped value stays within one row of the original");
}

// Looks for a mode that passes the divisor after a whole number of steps.
static eg_split find_split(eg_syms *syms, const eg_modes *modes, const eg_form *remainder, eg_sym divisor) {
  for (int d = 0; d < modes->count; d++) {
    const bool backward = eg_sym_example(syms, remainder->step[d]) < 0;
    const eg_sym step = eg_sym_times(syms, remainder->step[d], backward ? -1 : 1);
    eg_split split = {d};
    int64_t inner = 0, outer = 0;
    if (!eg_divides(syms, divisor, step, &split.inner) || (eg_known(syms, split.inner, &inner) && inner < 2)) continue;
    if (!eg_divides(syms, modes->size[d], split.inner, &split.outer)) continue;
    if (!eg_known(syms, split.outer, &outer) || outer > 1) return split;
  }
  return (eg_split){-1};
}

// Each term that the divisor divides goes to the quotient, and the others to the remainder. That is right only if the
// remainder never reaches the divisor. If it may, a split is best, since it needs no guard.
bool eg_form_divide(eg_syms *syms, const eg_modes *modes, eg_form *form, eg_sym divisor, eg_form *remainder,
                    eg_split *split) {
  *remainder = (eg_form){0};
  *split = (eg_split){-1};
  if (!eg_divides(syms, form->offset, divisor, &form->offset)) {
    remainder->offset = eg_sym_mod(syms, form->offset, divisor);
    form->offset = eg_sym_div(syms, eg_sym_sub(syms, form->offset, remainder->offset), divisor);
  }
  for (int d = 0; d < modes->count; d++) {
    if (eg_divides(syms, form->step[d], divisor, &form->step[d])) continue;
    remainder->step[d] = form->step[d];
    form->step[d] = EG_SYM_ZERO;
  }
  if (always_below(syms, modes, remainder, divisor)) return true;
  *split = find_split(syms, modes, remainder, divisor);
  return split->mode < 0 && assume_below(syms, modes, remainder, divisor);
}

// ---- Maps ----

// A broadcast beside a real stride could merge only by an accident of the example's sizes.
static eg_sym merge_condition(eg_syms *syms, eg_sym outer_stride, eg_sym inner_size, eg_sym inner_stride) {
  const eg_sym continued = eg_sym_mul(syms, inner_size, inner_stride);
  if (eg_same(syms, outer_stride, continued)) return EG_SYM_ONE;
  if (outer_stride == EG_SYM_ZERO || inner_stride == EG_SYM_ZERO) return EG_SYM_ZERO;
  return eg_sym_equal(syms, outer_stride, continued);
}

bool eg_form_can_merge(eg_syms *syms, const eg_modes *modes, const eg_form *form, int outer, int inner) {
  return eg_sym_could_assume(syms, merge_condition(syms, form->step[outer], modes->size[inner], form->step[inner]));
}

eg_map eg_form_map(eg_syms *syms, const eg_modes *modes, const eg_form *form, unsigned set, const char *name) {
  eg_map map = {0};
  if (!(eg_forms_modes(form, 1) & set)) return map;
  for (int d = 0; d < modes->count; d++) {
    if (!(set >> d & 1)) continue;
    const eg_sym size = modes->size[d], stride = form->step[d];
    const eg_sym merges = map.rank ? merge_condition(syms, map.stride[map.rank - 1], size, stride) : EG_SYM_ZERO;
    if (merges == EG_SYM_ONE || (name && eg_sym_assume(syms, merges, "neighbouring axes of %s have no gap", name))) {
      map.size[map.rank - 1] = eg_sym_mul(syms, map.size[map.rank - 1], size);
    } else {
      map.size[map.rank++] = size;
    }
    map.stride[map.rank - 1] = stride;
  }
  return map;
}

// The outermost mode is not wrapped, so its size does not count.
bool eg_map_equal(const eg_syms *syms, const eg_map *x, const eg_map *y) {
  if (x->rank != y->rank) return false;
  for (int i = 0; i < x->rank; i++) {
    if (!eg_same(syms, x->stride[i], y->stride[i]) || (i > 0 && !eg_same(syms, x->size[i], y->size[i]))) return false;
  }
  return true;
}

static bool indexings_equal(const eg_syms *syms, const eg_indexing *x, const eg_indexing *y) {
  if (!x || !y) return x == y;
  return x->type == y->type && x->address == y->address && x->count == y->count && x->entry_stride == y->entry_stride &&
         x->limit == y->limit && x->stride == y->stride && x->last_wins == y->last_wins && x->links == y->links &&
         eg_access_equal(syms, &x->entry, &y->entry);
}

bool eg_access_equal(const eg_syms *syms, const eg_access *x, const eg_access *y) {
  return x->type == y->type && eg_same(syms, x->base, y->base) && eg_map_equal(syms, &x->batch, &y->batch) &&
         eg_map_equal(syms, &x->row, &y->row) && eg_map_equal(syms, &x->col, &y->col) &&
         x->addends.count == y->addends.count && eg_same(syms, x->addends.stride, y->addends.stride) &&
         x->addends.factor == y->addends.factor && indexings_equal(syms, x->indexing, y->indexing);
}
