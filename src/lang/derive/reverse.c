#include "lang/derive/reverse.h"

#include <string.h>

#define FORMAT(...) eg_format(sweep->speller->scope, __VA_ARGS__)

eg_sweep eg_new_sweep(const eg_speller *speller, const eg_graph *graph, const bool *active) {
  eg_scope *scope = speller->scope;
  size_t count = (size_t)speller->program->syntax->expr_count;
  return (eg_sweep){.speller = speller,
                    .graph = graph,
                    .active = active,
                    .statements = {scope},
                    .gradients = EG_NEW(scope, const char *, count),
                    .reached = EG_NEW(scope, bool, count),
                    .read = EG_NEW(scope, bool, count)};
}

// ---- Statements ----

static const char *spell(const eg_sweep *sweep, const eg_expr *expr) { return eg_spell(sweep->speller, expr); }

static const char *contents(eg_sweep *sweep, const eg_expr *expr) {
  sweep->read[expr->id] = true;
  return expr->kind == EG_E_NUMBER ? eg_spell_float(sweep->speller->scope, expr->real) : spell(sweep, expr);
}

static const char *zeros_like(const eg_sweep *sweep, const eg_expr *expr) {
  return FORMAT("_expand(0.0, %s)", spell(sweep, expr));
}

static const char *define(eg_sweep *sweep, const char *text) {
  const char *name = FORMAT("%sg%d", sweep->speller->prefix, sweep->variable_count++);
  eg_text_add(&sweep->statements, "  %s = %s\n", name, text);
  return name;
}

static void add_variable(eg_sweep *sweep, const eg_expr *expr, const char *variable) {
  const char **gradient = &sweep->gradients[expr->id];
  if (sweep->active[expr->id]) *gradient = *gradient ? define(sweep, FORMAT("%s + %s", *gradient, variable)) : variable;
}

static void add(eg_sweep *sweep, const eg_expr *expr, const char *text) {
  if (sweep->active[expr->id]) add_variable(sweep, expr, define(sweep, text));
}

const char *eg_seed_sweep(eg_sweep *sweep, const eg_expr *output, const char *name) {
  const char *variable = define(sweep, FORMAT("_expand(%s, %s)", name, spell(sweep, output)));
  sweep->reached[output->id] = true;
  add_variable(sweep, output, variable);
  return variable;
}

static const eg_shape *shape_of(const eg_sweep *sweep, const eg_expr *expr) {
  return &sweep->graph->values[expr->id].node->shape;
}

// ---- Elementwise operations ----

// A size that is 1 in the example, or that is computed, may broadcast in another call.
static bool may_broadcast(const eg_sweep *sweep, const eg_expr *operand, const eg_expr *result) {
  const eg_syms *syms = sweep->graph->syms;
  const eg_shape *from = shape_of(sweep, operand);
  const eg_shape *to = shape_of(sweep, result);
  if (from->rank != to->rank) return true;
  for (int axis = 0; axis < to->rank; axis++) {
    eg_sym size = from->size[axis];
    bool given = syms->formulas[size].op == EG_F_SHAPE && eg_sym_example(syms, size) != 1;
    if (size != to->size[axis] && !given) return true;
  }
  return false;
}

static const char *fill_in(eg_sweep *sweep, const eg_expr *expr, const char *derivative, size_t length) {
  eg_text text = {sweep->speller->scope};
  for (const char *end = derivative + length; derivative < end;) {
    size_t word = strspn(derivative, "abcdefghijklmnopqrstuvwxyz_0123456789");
    if (word != 1 || !strchr("xyzrg", *derivative)) {
      eg_text_add_bytes(&text, derivative, word ? word : 1);
    } else if (*derivative == 'g') {
      eg_text_add(&text, "%s", sweep->gradients[expr->id]);
    } else {
      eg_text_add(&text, "%s", contents(sweep, *derivative == 'r' ? expr : expr->args[*derivative - 'x']));
    }
    derivative += word ? word : 1;
  }
  return eg_text_string(&text);
}

static void reverse_operation(eg_sweep *sweep, const eg_expr *expr) {
  const char *next = eg_operations[expr->op].derivatives;
  for (int i = 0; i < expr->count; i++) {
    const eg_expr *operand = expr->args[i];
    const char *derivative = next + strspn(next, "; ");
    size_t length = strcspn(derivative, ";");
    next = derivative + length;
    if (!sweep->active[operand->id] || (length == 1 && *derivative == '0')) continue;
    const char *share = sweep->gradients[expr->id];
    if (length > 1) share = define(sweep, fill_in(sweep, expr, derivative, length));
    if (may_broadcast(sweep, operand, expr)) {
      share = define(sweep, FORMAT("_sum_to(%s, %s)", share, spell(sweep, operand)));
    }
    add_variable(sweep, operand, share);
  }
}

// ---- Reductions ----

static int axis_of(const eg_expr *dim, int rank) { return (int)(dim->whole < 0 ? dim->whole + rank : dim->whole); }

// Something of a reduction's shape, with the reduced axes back in place.
static const char *keep_axes(const eg_sweep *sweep, const eg_expr *call, const char *reduced) {
  if (call->args[2]->whole || call->args[1]->kind == EG_E_NONE) return reduced;
  int rank = shape_of(sweep, call->args[0])->rank;
  eg_text indices = {sweep->speller->scope};
  for (int axis = 0; axis < rank; axis++) {
    bool gone = false;
    for (int i = 0; i < call->args[1]->count; i++) gone |= axis_of(call->args[1]->args[i], rank) == axis;
    eg_text_add(&indices, "%s%s", axis ? ", " : "", gone ? "None" : ":");
  }
  return FORMAT("%s[%s]", reduced, eg_text_string(&indices));
}

// Where `extreme`, which is "max" or "min", is first reached. Comparing values alone could find no such place: it rests
// on two kernels rounding alike, which fusing a product into a sum can upset.
static const char *first_extreme(eg_sweep *sweep, const eg_expr *call, const char *extreme) {
  const char *x = contents(sweep, call->args[0]);
  const char *dim = spell(sweep, call->args[1]);
  return FORMAT("(_position(%s, %s) == arg%s(%s, dim=%s, keepdim=True))", x, dim, extreme, x, dim);
}

static const char *share_among_ties(eg_sweep *sweep, const eg_expr *call, const char *extreme, const char *g) {
  const char *x = contents(sweep, call->args[0]);
  const char *dim = spell(sweep, call->args[1]);
  const char *ties = define(sweep, FORMAT("%s | isnan(%s) | (%s == %s(%s, dim=%s, keepdim=True))",
                                          first_extreme(sweep, call, extreme), x, x, extreme, x, dim));
  return FORMAT("%s / sum(%s, dim=%s, keepdim=True) * %s", g, ties, dim, ties);
}

static const char *reverse_reduction(eg_sweep *sweep, const eg_expr *call) {
  const eg_expr *operand = call->args[0];
  if (shape_of(sweep, operand)->rank == 0) return sweep->gradients[call->id];
  const char *g = keep_axes(sweep, call, sweep->gradients[call->id]);
  const char *x = spell(sweep, operand);
  const char *dim = spell(sweep, call->args[1]);
  switch (call->kind) {
    case EG_E_SUM: return FORMAT("_expand(%s, %s)", g, x);
    case EG_E_MEAN: return FORMAT("_expand(%s / _count(%s, %s), %s)", g, x, dim, x);
    case EG_E_LOGSUMEXP: {
      // A large x that is rounded otherwise than in the forward, or not at all, could be far above the result.
      const char *r = keep_axes(sweep, call, contents(sweep, call));
      return FORMAT("%s * exp(minimum(%s, %s) - %s)", g, contents(sweep, operand), r, r);
    }
    case EG_E_AMAX: return share_among_ties(sweep, call, "max", g);
    case EG_E_AMIN: return share_among_ties(sweep, call, "min", g);
    default: return FORMAT("where(%s, %s, 0)", first_extreme(sweep, call, eg_call_name(call->kind)), g);
  }
}

static const char *reverse_softmax(eg_sweep *sweep, const eg_expr *call) {
  const char *g = sweep->gradients[call->id];
  const char *r = contents(sweep, call);
  return FORMAT("%s * (%s - sum(%s * %s, dim=%s, keepdim=True))", r, g, g, r, spell(sweep, call->args[1]));
}

// ---- Views ----

// All the parts at once, so that a gate's gradient is written in one go.
static void reverse_chunk(eg_sweep *sweep, eg_expr *const *parts) {
  int count = eg_result_count(parts[0]);
  const eg_expr *some = NULL;
  for (int i = 0; i < count; i++) {
    if (sweep->gradients[parts[i]->id]) some = parts[i];
  }
  if (!some) return;
  eg_text list = {sweep->speller->scope};
  for (int i = 0; i < count; i++) {
    const char *gradient = sweep->gradients[parts[i]->id];
    eg_text_add(&list, "%s%s", i ? ", " : "", gradient ? gradient : zeros_like(sweep, some));
  }
  add(sweep, some->args[0], FORMAT("concat([%s], -1)", eg_text_string(&list)));
}

static void reverse_join(eg_sweep *sweep, const eg_expr *call) {
  const eg_expr *list = call->args[0];
  const char *g = sweep->gradients[call->id];
  int axis = axis_of(call->args[1], shape_of(sweep, call)->rank);
  if (call->kind == EG_E_CONCAT) g = define(sweep, FORMAT("_parts(%s, %s, %d)", g, spell(sweep, list), axis));
  eg_text whole_axes = {sweep->speller->scope};
  for (int i = 0; call->kind == EG_E_STACK && i < axis; i++) eg_text_add(&whole_axes, ":, ");
  for (int i = 0; i < list->count; i++)
    add(sweep, list->args[i], FORMAT("%s[%s%d]", g, eg_text_string(&whole_axes), i));
}

static const char *reverse_permute(const eg_sweep *sweep, const eg_expr *call) {
  const eg_expr *dims = call->args[1];
  int inverse[EG_MAX_RANK] = {0};
  for (int i = 0; i < dims->count; i++) inverse[axis_of(dims->args[i], dims->count)] = i;
  eg_text list = {sweep->speller->scope};
  for (int i = 0; i < dims->count; i++) eg_text_add(&list, "%s%d", i ? ", " : "", inverse[i]);
  return FORMAT("permute(%s, [%s])", sweep->gradients[call->id], eg_text_string(&list));
}

static const char *reverse_view(const eg_sweep *sweep, const eg_expr *expr) {
  const char *view = eg_spell_definition(sweep->speller, expr, zeros_like(sweep, expr->args[0]));
  return FORMAT("_unview(%s, %s)", sweep->gradients[expr->id], view);
}

static const char *reverse_take(eg_sweep *sweep, const eg_expr *call) {
  const eg_expr *index = call->args[1];
  sweep->read[index->id] = true;
  return FORMAT("_untake(_expand(%s, %s), %s, %s, %s)", sweep->gradients[call->id], spell(sweep, call),
                spell(sweep, index), spell(sweep, call->args[0]), spell(sweep, call->args[2]));
}

// Along K the result is the input with three axes. Along M a sum over each group's rows is a product, and no statement.
static void reverse_per_group(eg_sweep *sweep, const eg_expr *call) {
  static const char *const own_axes[] = {"[:, 0, 0]", "[:, 0]", ""};
  if (sweep->graph->groups.grouping == EG_GROUPS_SPLIT_M) return;
  const eg_expr *input = call->args[0];
  add(sweep, input, FORMAT("%s%s", sweep->gradients[call->id], own_axes[shape_of(sweep, input)->rank - 1]));
}

// ---- Random numbers ----

// The gradient has the operand's shape, so the same seed gives it the same mask.
static const char *reverse_dropout(eg_sweep *sweep, const eg_expr *call) {
  const eg_expr *p = call->args[1], *seed = eg_seed_of(call);
  sweep->read[p->id] = sweep->read[seed->id] = true;
  return FORMAT("dropout(_expand(%s, %s), %s, %s)", sweep->gradients[call->id], spell(sweep, call), spell(sweep, p),
                spell(sweep, seed));
}

// ---- The sweep ----

static void reverse(eg_sweep *sweep, const eg_expr *expr) {
  const eg_expr *operand = expr->args[0];
  switch (expr->kind) {
    case EG_E_OPERATION: reverse_operation(sweep, expr); break;
    case EG_E_CAST: add_variable(sweep, operand, sweep->gradients[expr->id]); break;
    case EG_E_PER_GROUP: reverse_per_group(sweep, expr); break;
    case EG_E_UNIFORM: break;
    case EG_E_DROPOUT: add(sweep, operand, reverse_dropout(sweep, expr)); break;
    case EG_E_SUM:
    case EG_E_MEAN:
    case EG_E_MAX:
    case EG_E_MIN:
    case EG_E_AMAX:
    case EG_E_AMIN:
    case EG_E_LOGSUMEXP: add(sweep, operand, reverse_reduction(sweep, expr)); break;
    case EG_E_SOFTMAX: add(sweep, operand, reverse_softmax(sweep, expr)); break;
    case EG_E_CONCAT:
    case EG_E_STACK: reverse_join(sweep, expr); break;
    case EG_E_PERMUTE: add(sweep, operand, reverse_permute(sweep, expr)); break;
    case EG_E_TAKE: add(sweep, operand, reverse_take(sweep, expr)); break;
    case EG_E_BROADCAST_TO:
      add(sweep, operand, FORMAT("_sum_to(%s, %s)", sweep->gradients[expr->id], spell(sweep, operand)));
      break;
    case EG_E_SUBSCRIPT:
    case EG_E_FLATTEN:
    case EG_E_UNFLATTEN:
    case EG_E_RESHAPE: add(sweep, operand, reverse_view(sweep, expr)); break;
    default:
      eg_raise(sweep->speller->scope, EG_UNSUPPORTED, "a derived epilogue cannot be differentiated: it calls %s",
               eg_call_name(expr->kind));
  }
}

void eg_run_sweep(eg_sweep *sweep) {
  const eg_syntax *syntax = sweep->speller->program->syntax;
  for (int i = syntax->expr_count - 1; i >= 0; i--) {
    const eg_expr *expr = syntax->exprs[i];
    for (int j = 0; sweep->reached[i] && j < expr->count; j++) {
      sweep->reached[expr->args[j]->id] |= sweep->active[expr->args[j]->id];
    }
    if (expr->kind == EG_E_CHUNK) {
      if (expr->part == 0) reverse_chunk(sweep, &syntax->exprs[i]);
    } else if (sweep->gradients[i] && expr->count > 0) {
      reverse(sweep, expr);
    }
  }
}
