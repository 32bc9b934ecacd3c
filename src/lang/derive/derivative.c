// Decides what the forward saves, and writes both texts. The backward repeats the program's statements, which give it
// every shape; only those whose contents it needs are ever computed, starting from what was saved.
#include "lang/derive/derivative.h"

#include <string.h>

#include "lang/derive/reverse.h"
#include "lang/derive/rounding.h"
#include "runtime/types.h"

// Trying a value in the place of accum takes a walk over the program.
enum { MOST_VALUES_TRIED = 16 };

typedef struct target {
  const char *name;
  const eg_expr *expr;  // NULL if no output needs it
  eg_type type;         // of its gradient
  bool is_scale;        // it asks for the factor that is taken out of accum's gradient
} target;

typedef struct job {
  eg_scope *scope;
  const eg_program *program;
  const eg_syntax *syntax;
  const eg_graph *graph;
  const eg_type *input_types;
  eg_speller speller;
  target *targets;
  int target_count;
  const char **gradients, **saved;  // as in eg_derivative
  uint64_t refused;                 // the outputs whose gradients cannot be passed on
  const eg_expr *extra;             // the forward's further output, or NULL
  bool rounds_extra;                // to the product's type

  // By expression.
  bool *active, *from_accum;
  bool *quantized;         // its gradient would have to pass through quantize
  const char **stand_ins;  // the backward's input that holds its contents, or NULL
  bool *needed;            // the backward needs its contents
} job;

#define BY_EXPRESSION(self, type) EG_NEW((self)->scope, type, (size_t)(self)->syntax->expr_count)

// ---- What varies ----

static const eg_expr *find_leaf(const job *self, eg_expr_kind kind, int argument) {
  for (int i = 0; i < self->syntax->expr_count; i++) {
    const eg_expr *expr = self->syntax->exprs[i];
    if (expr->live && expr->kind == kind && expr->argument == argument) return expr;
  }
  return NULL;
}

static int index_of(const char *name, const char *const *names, int count) {
  for (int i = 0; i < count; i++) {
    if (strcmp(name, names[i]) == 0) return i;
  }
  return -1;
}

// What PyTorch would round the product to.
static eg_type product_type(const eg_graph *graph) {
  return eg_type_is_fp8(eg_type_of_a(graph)) ? EG_BF16 : eg_type_of_a(graph);
}

// Scaled weights meet the gradient in its type, and may lie outside the range of f16.
static eg_type accum_gradient_type(const eg_graph *graph) {
  return product_type(graph) == EG_F16 && eg_graph_has_scales(graph) ? EG_BF16 : product_type(graph);
}

static target find_target(const job *self, const char *name) {
  const eg_program *program = self->program;
  int input = index_of(name, program->inputs, program->input_count);
  target found = {name};
  if (input >= 0) {
    found = (target){.name = name, .expr = find_leaf(self, EG_E_INPUT, 2 + input), .type = self->input_types[input]};
  } else if (strcmp(name, "accum") == 0) {
    found = (target){.name = name, .expr = find_leaf(self, EG_E_ACCUM, 0), .type = accum_gradient_type(self->graph)};
  } else if (strcmp(name, "accum.scale") == 0) {
    return (target){name, .is_scale = true};
  } else if (index_of(name, program->unused_inputs, program->unused_input_count) >= 0) {
    return found;
  } else {
    eg_raise(self->scope, EG_INVALID, "the gradient of '%.60s' is wanted, which is neither accum nor an input", name);
  }
  if (!eg_type_is_float(found.type)) eg_raise(self->scope, EG_INVALID, "%s holds integers and has no gradient", name);
  if (eg_type_is_fp8(found.type)) {
    eg_raise(self->scope, EG_UNSUPPORTED, "%s is %s and has no gradient, since one in FP8 would underflow", name,
             eg_type_name(found.type));
  }
  return found;
}

static void find_dependences(job *self) {
  for (int i = 0; i < self->target_count; i++) {
    if (self->targets[i].expr) self->active[self->targets[i].expr->id] = true;
  }
  for (int i = 0; i < self->syntax->expr_count; i++) {
    const eg_expr *expr = self->syntax->exprs[i];
    bool stops = expr->kind == EG_E_ARGMAX || expr->kind == EG_E_ARGMIN || expr->kind == EG_E_STOP_GRADIENT ||
                 self->graph->values[i].boolean;
    self->from_accum[i] = expr->kind == EG_E_ACCUM;
    for (int j = 0; expr->live && j < expr->count; j++) {
      self->active[i] |= !stops && self->active[expr->args[j]->id];
      self->quantized[i] |= !stops && self->quantized[expr->args[j]->id];
      self->from_accum[i] |= self->from_accum[expr->args[j]->id];
    }
    self->quantized[i] |= expr->kind == EG_E_QUANTIZE && self->active[i];
  }
  for (int i = 0; i < self->program->output_count; i++) {
    if (!self->active[self->syntax->outputs[i]->id] || !eg_type_is_float(self->graph->outputs[i].type)) continue;
    self->gradients[i] = eg_format(self->scope, "%sgrad_%s", self->speller.prefix, self->program->outputs[i]);
    const eg_expr *output = self->syntax->outputs[i];
    if (self->quantized[output->id] || output->kind == EG_E_PUT || eg_type_is_fp8(self->graph->outputs[i].type)) {
      self->refused |= UINT64_C(1) << i;
    }
  }
}

static _Noreturn void refuse_output(const job *self, int index) {
  const char *name = self->program->outputs[index];
  if (self->syntax->outputs[index]->kind == EG_E_PUT) {
    eg_raise(self->scope, EG_UNSUPPORTED,
             "the gradient of output %s would pass through put, which has none; to go on without it, write "
             "put(x, index, stop_gradient(value), dim), with an x that needs none",
             name);
  }
  if (self->quantized[self->syntax->outputs[index]->id]) {
    eg_raise(self->scope, EG_UNSUPPORTED,
             "the gradient of output %s would pass through quantize, which has none; to go on without it, write "
             "quantize(stop_gradient(x), ...)",
             name);
  }
  eg_raise(self->scope, EG_UNSUPPORTED,
           "output %s is %s, and a gradient in FP8 would underflow; return a wider type, or stop_gradient of the value",
           name, eg_type_name(self->graph->outputs[index].type));
}

// Sets `seeds`, by output, to the variables that stand for their gradients.
static eg_sweep sweep_from_outputs(const job *self, uint64_t ignored, const char **seeds) {
  eg_sweep sweep = eg_new_sweep(&self->speller, self->graph, self->active);
  for (int i = 0; i < self->program->output_count; i++) {
    bool seeded = self->gradients[i] && !(ignored >> i & 1);
    seeds[i] = seeded ? eg_seed_sweep(&sweep, self->syntax->outputs[i], self->gradients[i]) : NULL;
  }
  eg_run_sweep(&sweep);
  return sweep;
}

// ---- What is saved ----

// Sets `needed`, and returns whether the stand-ins and the inputs are enough to recompute it all.
static bool find_needs(job *self, const bool *read) {
  bool enough = true;
  memcpy(self->needed, read, (size_t)self->syntax->expr_count * sizeof *read);
  for (int i = self->syntax->expr_count - 1; i >= 0; i--) {
    const eg_expr *expr = self->syntax->exprs[i];
    if (!self->needed[i] || self->stand_ins[i]) continue;
    enough &= expr->kind != EG_E_ACCUM;
    for (int j = 0; j < expr->count; j++) self->needed[expr->args[j]->id] = true;
  }
  return enough;
}

static bool is_unrounded(const job *self, const eg_expr *expr) {
  eg_value value = self->graph->values[expr->id];
  return !value.integer && value.declared == EG_NO_TYPE;
}

static void withdraw_offers(job *self) {
  memset((void *)self->stand_ins, 0, (size_t)self->syntax->expr_count * sizeof *self->stand_ins);
  memset((void *)self->saved, 0, (size_t)self->program->output_count * sizeof *self->saved);
}

// An output stands for the value that was rounded to give it, as in PyTorch, unless it is coarser than the operands.
// Beside a saved accum, only the results of reductions are worth keeping.
static void offer_outputs(job *self, bool only_reduced) {
  withdraw_offers(self);
  for (int i = 0; i < self->program->output_count; i++) {
    const eg_expr *expr = self->syntax->outputs[i];
    eg_value value = self->graph->values[expr->id];
    eg_type type = self->graph->outputs[i].type;
    bool fine = eg_type_bits(type) >= 32 || type == product_type(self->graph);
    if (!self->from_accum[expr->id] || value.integer || !eg_type_is_float(type)) continue;
    if ((!fine && is_unrounded(self, expr)) || (only_reduced && (type != EG_F32 || eg_missing_axes(value) == 0)))
      continue;
    self->saved[i] = eg_format(self->scope, "%ssaved_%s", self->speller.prefix, self->program->outputs[i]);
    self->stand_ins[expr->id] = self->saved[i];
    const eg_expr *operand = expr->kind == EG_E_CAST ? expr->args[0] : NULL;
    if (fine && operand && is_unrounded(self, operand) && !self->stand_ins[operand->id]) {
      self->stand_ins[operand->id] = self->saved[i];
    }
  }
}

// The results of reductions do not agree with a value that is rounded after them, so they are then computed again.
static bool try_saving(job *self, const bool *read, const eg_expr *expr, bool rounded) {
  if (rounded) {
    withdraw_offers(self);
  } else {
    offer_outputs(self, true);
  }
  self->extra = expr;
  self->rounds_extra = rounded;
  self->saved[self->program->output_count] = eg_format(self->scope, "%ssaved", self->speller.prefix);
  self->stand_ins[expr->id] = self->saved[self->program->output_count];
  return find_needs(self, read);
}

static bool try_casts(job *self, const bool *read) {
  for (int i = 0, tried = 0; i < self->syntax->expr_count && tried < MOST_VALUES_TRIED; i++) {
    const eg_expr *expr = self->syntax->exprs[i];
    if (!self->from_accum[i] || expr->kind != EG_E_CAST) continue;
    eg_type type = expr->args[1]->type;
    if (!eg_type_is_float(type) || eg_type_bits(type) > 16) continue;
    if (try_saving(self, read, expr, false)) return true;
    tried++;
  }
  return false;
}

static eg_rounding rounding_of(const job *self) {
  return (eg_rounding){self->syntax, self->graph, self->input_types, product_type(self->graph)};
}

static bool try_outputs(job *self, const bool *read) {
  offer_outputs(self, false);
  if (!find_needs(self, read)) return false;
  eg_type *rounded_to = BY_EXPRESSION(self, eg_type);
  bool *computed = BY_EXPRESSION(self, bool);
  for (int id = 0; id < self->syntax->expr_count; id++) {
    computed[id] = self->needed[id] && !self->stand_ins[id];
    for (int i = 0; self->stand_ins[id] && i < self->program->output_count; i++) {
      const eg_type type = self->graph->outputs[i].type;
      const bool is_rounded = eg_type_bits(type) < 32 && is_unrounded(self, self->syntax->exprs[id]);
      if (self->stand_ins[id] == self->saved[i] && is_rounded) rounded_to[id] = type;
    }
  }
  const eg_rounding rounding = rounding_of(self);
  return eg_keeps_decisions(&rounding, rounded_to, computed, self->active);
}

// The latest first: rounding after a bias is added loses no digits where the two cancel.
static bool try_rounding(job *self, const bool *read) {
  const eg_rounding rounding = rounding_of(self);
  const bool *roundable = eg_find_roundable(&rounding);
  for (int i = self->syntax->expr_count - 1, tried = 0; i >= 0 && tried < MOST_VALUES_TRIED; i--) {
    const eg_expr *expr = self->syntax->exprs[i];
    if (!roundable[i]) continue;
    if (try_saving(self, read, expr, true) && eg_bears_rounding(&rounding, expr, self->needed, self->active))
      return true;
    tried++;
  }
  return false;
}

// The outputs if they are enough; else a narrow cast, which is exact; else a value rounded to 16 bits; else accum.
static void choose_what_to_save(job *self, const bool *read) {
  if (try_outputs(self, read) || try_casts(self, read) || try_rounding(self, read)) return;
  try_saving(self, read, find_leaf(self, EG_E_ACCUM, 0), false);
}

static void drop_needless_stand_ins(job *self) {
  for (int i = 0; i < self->syntax->expr_count; i++) {
    if (!self->needed[i]) self->stand_ins[i] = NULL;
  }
  for (int i = 0; i < self->program->output_count; i++) {
    const eg_expr *expr = self->syntax->outputs[i];
    bool used = self->stand_ins[expr->id] == self->saved[i] ||
                (expr->kind == EG_E_CAST && self->stand_ins[expr->args[0]->id] == self->saved[i]);
    if (!used) self->saved[i] = NULL;
  }
}

// ---- The texts ----

static const char *spell_extra(const job *self) {
  const char *value = eg_spell(&self->speller, self->extra);
  if (self->rounds_extra) return eg_spell_rounded(self->scope, value, product_type(self->graph));
  if (self->extra->kind != EG_E_ACCUM) return value;
  return self->graph->integer_accum ? "cast(accum, i32)" : "cast(accum, f32)";
}

static const char *forward_text(const job *self) {
  if (!self->extra) return self->syntax->source.text;
  const eg_program *program = self->program;
  eg_text text = {self->scope};
  eg_spell_heading(&self->speller, &text, "forward");
  eg_text_add(&text, "):\n");
  eg_spell_statements(&self->speller, &text, NULL);
  // One statement names all the outputs, since an output may have an input's name.
  eg_text_add(&text, "  ");
  for (int i = 0; i < program->output_count; i++) eg_text_add(&text, "%s, ", program->outputs[i]);
  eg_text_add(&text, "%s = ", self->saved[program->output_count]);
  for (int i = 0; i < program->output_count; i++) {
    eg_text_add(&text, "%s, ", eg_spell(&self->speller, self->syntax->outputs[i]));
  }
  eg_text_add(&text, "%s\n", spell_extra(self));
  return eg_text_string(&text);
}

// The output whose gradient the variable stands for, or -1.
static int seeded_output(const job *self, const char *const *seeds, const char *variable) {
  for (int i = 0; i < self->program->output_count; i++) {
    if (seeds[i] && seeds[i] == variable) return i;
  }
  return -1;
}

// The sum of the gradients of what per_group gives each row of this input, or NULL.
static const char *gradient_by_row(const job *self, const eg_sweep *sweep, const eg_expr *input) {
  const char *sum = NULL;
  for (int i = 0; self->graph->groups.grouping == EG_GROUPS_SPLIT_M && i < self->syntax->expr_count; i++) {
    const eg_expr *call = self->syntax->exprs[i];
    if (call->kind != EG_E_PER_GROUP || call->args[0] != input || !sweep->gradients[i]) continue;
    sum = sum ? eg_format(self->scope, "%s + %s", sum, sweep->gradients[i]) : sweep->gradients[i];
  }
  return sum;
}

static int find_scale(const job *self) {
  for (int i = 0; i < self->target_count; i++) {
    if (self->targets[i].is_scale) return i;
  }
  return -1;
}

// The gradient of an f16 accum may lie outside f16's range where those of a and b do not, as under a small scale of
// integer weights. So a power of two, which is returned, is taken out to bring its largest finite element near 2^14.
static const char *take_out_scale(const job *self, eg_sweep *sweep, const char **gradient) {
  const char *g = *gradient, *scale = eg_format(self->scope, "%sscale", self->speller.prefix);
  const char *largest = eg_format(self->scope, "max(where(abs(%s) < 1e999, abs(%s), 0))", g, g);
  eg_text_add(&sweep->statements, "  %s = cast(exp2(ceil(log2(maximum(%s, 1e-30))) - 14), 'f32')\n", scale, largest);
  *gradient = eg_format(self->scope, "%s / %s", g, scale);
  return scale;
}

// The backward as it is being written.
typedef struct backward {
  eg_sweep *sweep;
  const char *const *seeds;
  const char **results, **row_results;  // as in eg_derivative
  const char **outputs;                 // each target's result if it is computed, and then likewise its rows'
} backward;

static const char *define_output(const job *self, backward *made, int place, const char *gradient, eg_type type) {
  const char *kind = place < self->target_count ? "d" : "rows";
  const char *name =
      eg_format(self->scope, "%s%s_%s", self->speller.prefix, kind, self->targets[place % self->target_count].name);
  eg_text_add(&made->sweep->statements, "  %s = cast(%s, '%s')\n", name, gradient, eg_type_name(type));
  return made->outputs[place] = name;
}

static const char *find_result(const job *self, backward *made, int index) {
  const target wanted = self->targets[index];
  if (!wanted.expr || !made->sweep->reached[wanted.expr->id]) return NULL;
  const char *gradient = made->sweep->gradients[wanted.expr->id];
  const int output = seeded_output(self, made->seeds, gradient), scale = find_scale(self);
  if (output >= 0 && self->graph->outputs[output].type == wanted.type) return self->gradients[output];
  if (!gradient && gradient_by_row(self, made->sweep, wanted.expr)) return NULL;
  if (!gradient) gradient = eg_format(self->scope, "_expand(0.0, %s)", wanted.name);
  if (scale >= 0 && wanted.expr->kind == EG_E_ACCUM && wanted.type == EG_F16) {
    made->results[scale] = made->outputs[scale] = take_out_scale(self, made->sweep, &gradient);
  }
  return define_output(self, made, index, gradient, wanted.type);
}

// A bias's rows have accum's gradient, which is stored anyway. In f16 that may be scaled, or have underflowed.
static const char *find_row_result(const job *self, backward *made, int index) {
  const char *gradient = gradient_by_row(self, made->sweep, self->targets[index].expr);
  if (!gradient) return NULL;
  const int output = seeded_output(self, made->seeds, gradient);
  if (output >= 0 && !eg_wide_type(self->graph->outputs[output].type)) return self->gradients[output];
  for (int i = 0; i < self->target_count; i++) {
    const target other = self->targets[i];
    const bool is_accum = other.expr && other.expr->kind == EG_E_ACCUM;
    if (is_accum && other.type != EG_F16 && made->sweep->gradients[other.expr->id] == gradient) return made->results[i];
  }
  return define_output(self, made, self->target_count + index, gradient, EG_F32);
}

static const char *backward_text(const job *self, backward *made) {
  for (int i = 0; i < self->target_count; i++) {
    if (!self->targets[i].is_scale) made->results[i] = find_result(self, made, i);
  }
  for (int i = 0; i < self->target_count; i++) made->row_results[i] = find_row_result(self, made, i);
  eg_text returned = {self->scope};
  for (int i = 0; i < 2 * self->target_count; i++) {
    if (made->outputs[i]) eg_text_add(&returned, "%s%s", returned.length ? ", " : "", made->outputs[i]);
  }
  if (returned.length == 0) return NULL;

  eg_text text = {self->scope};
  eg_spell_heading(&self->speller, &text, "backward");
  for (int i = 0; i <= self->program->output_count; i++) {
    if (self->saved[i]) eg_text_add(&text, ", %s", self->saved[i]);
    if (self->gradients[i]) eg_text_add(&text, ", %s", self->gradients[i]);
  }
  eg_text_add(&text, "):\n");
  eg_spell_statements(&self->speller, &text, self->stand_ins);
  eg_text_add(&text, "%s  return %s\n", eg_text_string(&made->sweep->statements), eg_text_string(&returned));
  return eg_text_string(&text);
}

static void list_reads(const job *self, eg_derivative *derivative) {
  const char **reads = EG_NEW(self->scope, const char *, (size_t)self->program->input_count);
  for (int i = 0; i < self->program->input_count; i++) {
    if (self->needed[find_leaf(self, EG_E_INPUT, 2 + i)->id])
      reads[derivative->read_count++] = self->program->inputs[i];
  }
  derivative->reads = reads;
}

eg_derivative eg_differentiate(const eg_program *program, const eg_graph *graph, const eg_type *input_types,
                               const char *const *wanted, int wanted_count, uint64_t ignored) {
  eg_scope *scope = graph->syms->scope;
  job self = {.scope = scope,
              .program = program,
              .syntax = program->syntax,
              .graph = graph,
              .input_types = input_types,
              .speller = eg_new_speller(scope, program)};
  self.gradients = EG_NEW(scope, const char *, (size_t)program->output_count + 1);
  self.saved = EG_NEW(scope, const char *, (size_t)program->output_count + 1);
  self.active = BY_EXPRESSION(&self, bool);
  self.from_accum = BY_EXPRESSION(&self, bool);
  self.quantized = BY_EXPRESSION(&self, bool);
  self.needed = BY_EXPRESSION(&self, bool);
  self.stand_ins = BY_EXPRESSION(&self, const char *);
  for (int i = 0; i < wanted_count; i++) {
    if (index_of(wanted[i], wanted, i) >= 0) eg_raise(scope, EG_INVALID, "'%.60s' is wanted twice", wanted[i]);
    *EG_PUSH(scope, self.targets, self.target_count) = find_target(&self, wanted[i]);
  }
  find_dependences(&self);
  if (self.refused & ~ignored) refuse_output(&self, __builtin_ctzll(self.refused & ~ignored));

  const char *seeds[EG_MAX_OUTPUTS] = {0};
  eg_sweep sweep = sweep_from_outputs(&self, self.refused, seeds);
  choose_what_to_save(&self, sweep.read);
  drop_needless_stand_ins(&self);
  if (ignored) sweep = sweep_from_outputs(&self, ignored, seeds);

  backward made = {.sweep = &sweep,
                   .seeds = seeds,
                   .results = EG_NEW(scope, const char *, (size_t)wanted_count),
                   .row_results = EG_NEW(scope, const char *, (size_t)wanted_count),
                   .outputs = EG_NEW(scope, const char *, 2 * (size_t)wanted_count)};
  eg_derivative derivative = {
      .size = sizeof derivative,
      .forward = forward_text(&self),
      .forward_output_count = program->output_count + (self.extra != NULL),
      .saved = self.saved,
      .backward = backward_text(&self, &made),
      .output_count = program->output_count,
      .gradients = self.gradients,
      .results = made.results,
      .row_results = made.row_results,
  };
  list_reads(&self, &derivative);
  return derivative;
}
