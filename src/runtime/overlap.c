// Two views meet if some sum of stride * index over the axes of both lands in a small window. That is a bounded
// knapsack problem, but with real layouts a search from the largest stride down has one or two choices at each level.
#include "runtime/overlap.h"

#include "runtime/error.h"

enum { MOST_TERMS = 2 * EG_MAX_RANK, MOST_STEPS = 1 << 24 };

typedef enum verdict { APART, SHARED, UNDECIDED } verdict;

typedef struct term {
  int64_t step, most;      // contributes step * x, for any x from 0 to most
  int64_t reach, divisor;  // the largest sum of this term and the later ones, and the divisor of all such sums
} term;

// The terms are sorted by descending step, and followed by an empty one.
typedef struct sums {
  term terms[MOST_TERMS + 1];
  int count, steps_taken;
} sums;

static int64_t magnitude(int64_t x) { return x < 0 ? -x : x; }

static int64_t common_divisor(int64_t x, int64_t y) {
  while (y) {
    const int64_t rest = x % y;
    x = y;
    y = rest;
  }
  return x;
}

static void add_term(sums *self, int64_t step, int64_t most) {
  if (step == 0 || most == 0) return;
  int at = 0;
  while (at < self->count && self->terms[at].step > step) at++;
  if (at < self->count && self->terms[at].step == step) {
    self->terms[at].most += most;
    return;
  }
  for (int i = self->count++; i > at; i--) self->terms[i] = self->terms[i - 1];
  self->terms[at] = (term){step, most};
}

static verdict search(sums *self, const term *t, int64_t low, int64_t high) {
  if (low < 0) low = 0;
  if (high > t->reach) high = t->reach;
  if (low > high) return APART;
  if (low == 0 || high == t->reach) return SHARED;
  if (t->divisor > 1 && high / t->divisor * t->divisor < low) return APART;
  if (++self->steps_taken > MOST_STEPS) return UNDECIDED;
  const int64_t needed = low - t[1].reach;
  for (int64_t x = needed > 0 ? (needed - 1) / t->step + 1 : 0; x <= t->most && x * t->step <= high; x++) {
    const verdict found = search(self, t + 1, low - x * t->step, high - x * t->step);
    if (found != APART) return found;
    if (++self->steps_taken > MOST_STEPS) return UNDECIDED;
  }
  return APART;
}

static verdict reaches(sums *self, int64_t low, int64_t high) {
  for (int i = self->count - 1; i >= 0; i--) {
    term *t = &self->terms[i];
    t->reach = t->step * t->most + t[1].reach;
    t->divisor = common_divisor(t->step, t[1].divisor);
  }
  return search(self, self->terms, low, high);
}

// ---- Views ----

typedef struct region {
  const eg_passed *passed;
  const eg_view *view;
} region;

static bool is_empty(region x) { return x.passed->first_byte == x.passed->end_byte; }

// Adds the view's axes, in bits. Returns the position of its lowest element, in bits from the origin.
static int64_t add_axes(sums *self, region x, int64_t origin) {
  const int bits = eg_type_bits(x.passed->type);
  int64_t lowest = (x.view->address - origin) * 8;
  for (int axis = 0; axis < x.passed->rank; axis++) {
    const int64_t most = x.view->shape[axis] - 1, step = most ? x.view->strides[axis] * bits : 0;
    add_term(self, magnitude(step), most);
    if (step < 0) lowest += step * most;
  }
  return lowest;
}

// Counting x's elements up from its lowest and y's down from its highest makes every term positive.
static verdict compare(region x, region y) {
  if (x.passed->end_byte <= y.passed->first_byte || y.passed->end_byte <= x.passed->first_byte) return APART;
  if (is_empty(x) || is_empty(y)) return APART;
  sums self = {0};
  int64_t y_highest = add_axes(&self, y, x.view->address);
  for (int i = 0; i < self.count; i++) y_highest += self.terms[i].step * self.terms[i].most;
  const int64_t gap = y_highest - add_axes(&self, x, x.view->address);
  return reaches(&self, gap - eg_type_bits(x.passed->type) + 1, gap + eg_type_bits(y.passed->type) - 1);
}

static bool is_row_major(region x) {
  int64_t reach = 0;
  for (int axis = x.passed->rank - 1; axis >= 0; axis--) {
    const int64_t most = x.view->shape[axis] - 1;
    if (most == 0) continue;
    if (magnitude(x.view->strides[axis]) <= reach) return false;
    reach += magnitude(x.view->strides[axis]) * most;
  }
  return true;
}

// Two indices of one element first differ along some axis, by 1 or more; along later axes they differ either way.
static verdict compare_with_itself(region x) {
  if (is_empty(x) || is_row_major(x)) return APART;
  for (int first = 0; first < x.passed->rank; first++) {
    if (x.view->shape[first] == 1) continue;
    sums self = {0};
    int64_t target = -magnitude(x.view->strides[first]);
    add_term(&self, -target, x.view->shape[first] - 2);
    for (int axis = first + 1; axis < x.passed->rank; axis++) {
      const int64_t most = x.view->shape[axis] - 1, step = most ? magnitude(x.view->strides[axis]) : 0;
      add_term(&self, step, 2 * most);
      target += step * most;
    }
    const verdict found = reaches(&self, target, target);
    if (found != APART) return found;
  }
  return APART;
}

// Axes of size 1 do not count.
static bool is_same_view(region x, region y) {
  if (x.passed->type != y.passed->type || x.view->address != y.view->address) return false;
  for (int i = 0, j = 0;; i++, j++) {
    while (i < x.passed->rank && x.view->shape[i] == 1) i++;
    while (j < y.passed->rank && y.view->shape[j] == 1) j++;
    if (i == x.passed->rank || j == y.passed->rank) return i == x.passed->rank && j == y.passed->rank;
    if (x.view->shape[i] != y.view->shape[j] || x.view->strides[i] != y.view->strides[j]) return false;
  }
}

// ---- The rule ----

static region region_of(const eg_binding *binding, int argument) {
  return (region){&binding->passed[argument], &binding->views[argument]};
}

static eg_status fail_undecided(const char *name) {
  return eg_fail(EG_UNSUPPORTED,
                 "the strides around '%s' are too irregular to rule out an overlap: give it its own buffer", name);
}

static eg_status check_output(const eg_signature *signature, const eg_binding *binding, int argument,
                              uint64_t may_replace) {
  const region output = region_of(binding, argument);
  const char *name = signature->parameters[argument].name;
  const verdict alone = compare_with_itself(output);
  if (alone == UNDECIDED) return fail_undecided(name);
  if (alone == SHARED) {
    return eg_fail(EG_INVALID, "the output '%s' overlaps itself: its shape is %s and its strides are %s", name,
                   eg_print_sizes(output.view->shape, output.passed->rank).text,
                   eg_print_sizes(output.view->strides, output.passed->rank).text);
  }
  for (int i = 0; i < argument; i++) {
    const region other = region_of(binding, i);
    const bool is_input = eg_is_epilogue_input(signature, i);
    if (other.passed->host_scalar) continue;
    if (is_input && (may_replace >> (i - EG_OPERAND_COUNT) & 1) && is_same_view(output, other)) continue;
    const verdict found = compare(output, other);
    if (found == UNDECIDED) return fail_undecided(name);
    if (found == APART) continue;
    return eg_fail(EG_INVALID, "the output '%s' overlaps '%s'%s", name, signature->parameters[i].name,
                   is_input ? ": an output may only be the very same view as an input that is read just where the "
                              "output is written"
                            : ": give it its own memory");
  }
  return EG_OK;
}

eg_status eg_check_overlaps(const eg_signature *signature, const eg_binding *binding, const uint64_t *may_replace,
                            int64_t workspace, int64_t workspace_bytes) {
  for (int i = 0; i < signature->output_count; i++) {
    EG_TRY(check_output(signature, binding, signature->input_count + i, may_replace[i]));
  }
  if (workspace_bytes == 0) return EG_OK;
  const eg_passed passed = {.type = EG_U8, .rank = 1, .first_byte = workspace, .end_byte = workspace + workspace_bytes};
  const eg_view view = {.address = workspace, .shape = {workspace_bytes}, .strides = {1}};
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    if (binding->passed[i].host_scalar || compare((region){&passed, &view}, region_of(binding, i)) == APART) continue;
    return eg_fail(EG_INVALID, "the workspace overlaps '%s'", signature->parameters[i].name);
  }
  return EG_OK;
}
