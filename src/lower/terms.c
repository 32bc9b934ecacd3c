// Turns a task's visits into terms, operands first, and spells reductions with sums, maxima and minima alone.
#include <assert.h>

#include "lower/visit.h"
#include "runtime/types.h"

typedef struct maker {
  eg_job *job;
  eg_task *task;
  const eg_visit *visit;
} maker;

static eg_term *term_at(const maker *m, int position) {
  assert(m->task->terms && position < m->task->term_count);
  return &m->task->terms[position];
}

static int add_term(const maker *m, eg_term term) {
  eg_task *task = m->task;
  term.node = m->visit->node;
  term.multiplies = term.instruction.kind == EG_I_ACCUM;
  for (int i = 0; i < term.instruction.arg_count; i++)
    term.multiplies |= term_at(m, term.instruction.args[i])->multiplies;
  task->multiplies |= term.multiplies;
  *EG_PUSH(m->job->scope, task->terms, task->term_count) = term;
  return task->term_count - 1;
}

static int add_forms(const maker *m, const eg_form *forms, int count) {
  for (int i = 0; i < count; i++) *EG_PUSH(m->job->scope, m->task->forms, m->task->form_count) = forms[i];
  return m->task->form_count - count;
}

static eg_type type_of(const maker *m, int term) { return eg_instruction_type(&term_at(m, term)->instruction); }

// The start of an instruction whose value has this type, or holds it.
static eg_instruction typed(eg_instruction instruction, eg_type type) {
  instruction.integer = !eg_type_is_float(type);
  instruction.wide = eg_wide_type(type);
  return instruction;
}

static int scalar(const maker *m, eg_sym bits, eg_type type) {
  return add_term(m, (eg_term){typed((eg_instruction){EG_I_SCALAR, .bits = bits}, type)});
}

static int constant(const maker *m, int64_t bits, eg_type type) {
  return scalar(m, eg_sym_constant(m->job->syms, bits), type);
}

static int index_term(const maker *m, const eg_form *form) {
  return add_term(m, (eg_term){{EG_I_INDEX, true}, .form = add_forms(m, form, 1)});
}

static int load(const maker *m, eg_buffer *buffer, const eg_form *place, eg_type type) {
  return add_term(
      m, (eg_term){typed((eg_instruction){EG_I_LOAD}, type), .form = add_forms(m, place, 2), .buffer = buffer});
}

// Operands past the operation's arity are 0.
static int apply(const maker *m, eg_op op, int x, int y, int z) {
  const eg_operation *operation = &eg_operations[op];
  const eg_type type = operation->rule == EG_RULE_COMPARE ? EG_I32 : type_of(m, op == EG_OP_WHERE ? y : x);
  const eg_instruction instruction = {EG_I_APPLY, .arg_count = operation->arity, .args = {x, y, z}, .op = op};
  return add_term(m, (eg_term){typed(instruction, type)});
}

// ---- Reductions ----

static int combine(const maker *m, eg_op op, const int *samples) {
  int result = samples[0];
  for (int i = 1; i < m->visit->sample_count; i++) result = apply(m, op, result, samples[i], 0);
  if (!m->visit->in_stage) return result;
  const eg_instruction reduction = {EG_I_REDUCE, .arg_count = 1, .args = {result}, .op = op};
  return add_term(m, (eg_term){typed(reduction, type_of(m, result))});
}

static int load_partial(const maker *m, eg_buffer *buffer, int sample) {
  const eg_visit *v = m->visit;
  eg_form place[2] = {{0}};
  eg_form_add(m->job->syms, &place[EG_FORM_ADDRESS], &v->place[EG_FORM_POSITION], v->partials->result_stride);
  eg_form_add(m->job->syms, &place[EG_FORM_ADDRESS], &v->samples[sample], v->partials->partial_stride);
  return load(m, buffer, place, buffer->type);
}

// An infinite maximum would make the sum NaN, so it is mended afterwards; the exponentials are then a softmax's own.
static int sum_of_exponentials(const maker *m, const int *samples, int extreme) {
  const eg_visit *v = m->visit;
  int terms[EG_MOST_SAMPLES] = {0};
  for (int i = 0; i < v->sample_count; i++) {
    terms[i] = apply(m, EG_OP_EXP, apply(m, EG_OP_SUBTRACT, samples[i], extreme, 0), 0, 0);
    if (v->partials) terms[i] = apply(m, EG_OP_MULTIPLY, terms[i], load_partial(m, &v->partials->value, i), 0);
  }
  const int sum = combine(m, EG_OP_ADD, terms);
  const int infinite = apply(m, EG_OP_ISINF, extreme, 0, 0);
  return apply(m, EG_OP_WHERE, infinite, apply(m, EG_OP_RELU, extreme, 0, 0), sum);
}

// A NaN among the samples makes the extreme NaN, which equals nothing, so only the NaNs are chosen then.
static int first_position(const maker *m, const int *samples, int extreme) {
  const eg_visit *v = m->visit;
  const int none = constant(m, INT32_MAX, EG_I32);
  int positions[EG_MOST_SAMPLES] = {0};
  for (int i = 0; i < v->sample_count; i++) {
    int chosen = apply(m, EG_OP_EQUAL, samples[i], extreme, 0);
    if (eg_type_is_float(type_of(m, extreme)))
      chosen = apply(m, EG_OP_OR, chosen, apply(m, EG_OP_ISNAN, samples[i], 0, 0), 0);
    const int position = v->partials ? load_partial(m, &v->partials->value, i) : index_term(m, &v->samples[i]);
    positions[i] = apply(m, EG_OP_WHERE, chosen, position, none);
  }
  const int first = combine(m, EG_OP_MINIMUM, positions);
  // An axis whose size varies may be empty in some call, and the position is then 0.
  const eg_sym count = eg_shape_count(m->job->syms, &v->node->args[0]->shape, v->node->axes);
  if (eg_sym_is_constant(m->job->syms, count)) return first;
  return apply(m, EG_OP_WHERE, apply(m, EG_OP_EQUAL, first, none, 0), constant(m, 0, EG_I32), first);
}

static int result_over_nothing(const maker *m, eg_reduction reduction) {
  const eg_type type = eg_node_type(m->visit->node);
  const eg_op op = reduction == EG_R_MAX ? EG_OP_MAXIMUM : reduction == EG_R_MIN ? EG_OP_MINIMUM : EG_OP_ADD;
  return constant(m, eg_identity_bits(op, type), type);
}

static int load_addends(const maker *m) {
  eg_term sum = *term_at(m, m->visit->operands[0]->term);
  sum.instruction.name = NULL;
  sum.addends = m->visit->addends;
  return add_term(m, sum);
}

static int reduce(const maker *m, eg_visit *v, eg_reduction reduction) {
  if (v->sample_count == 0) return result_over_nothing(m, reduction);
  int samples[EG_MOST_SAMPLES] = {0};
  for (int i = 0; i < v->sample_count; i++) {
    eg_partials *p = v->partials;
    samples[i] = p ? load_partial(m, eg_reduction_has_extreme(p->value.node) ? &p->extreme : &p->value, i)
                   : v->operands[i]->term;
  }
  if (reduction == EG_R_SUM) return combine(m, EG_OP_ADD, samples);
  v->extreme = combine(m, reduction == EG_R_MIN || reduction == EG_R_ARGMIN ? EG_OP_MINIMUM : EG_OP_MAXIMUM, samples);
  if (reduction == EG_R_MAX || reduction == EG_R_MIN) return v->extreme;
  return reduction == EG_R_SUM_EXP ? sum_of_exponentials(m, samples, v->extreme)
                                   : first_position(m, samples, v->extreme);
}

// ---- Nodes ----

static int elementwise(const maker *m, eg_instruction_kind kind) {
  const eg_node *node = m->visit->node;
  eg_instruction instruction = {.kind = kind,
                                .integer = node->integer,
                                .arg_count = node->arg_count,
                                .op = node->op,
                                .type = node->type,
                                .wide = node->wide};
  for (int i = 0; i < node->arg_count; i++) instruction.args[i] = m->visit->operands[i]->term;
  return add_term(m, (eg_term){instruction});
}

static int take(const maker *m) {
  const eg_visit *v = m->visit;
  eg_term moved = *term_at(m, v->operands[EG_TAKE_FROM]->term);
  moved.instruction.name = NULL;
  moved.taking = (eg_taking){.node = v->node,
                             .stride = v->slice_stride,
                             .index = v->operands[EG_TAKE_INDEX]->term,
                             .links = eg_node_has_links(v->node) ? v->operands[EG_TAKE_LINKS]->term : 0};
  return add_term(m, moved);
}

static int make_term(const maker *m, eg_visit *v) {
  const eg_node *node = v->node;
  if (v->buffer) return load(m, v->buffer, v->place, eg_node_type(node));
  switch (node->kind) {
    case EG_N_ACCUM:
      return add_term(m, (eg_term){{EG_I_ACCUM, node->integer}, .form = add_forms(m, v->index, node->shape.rank)});
    case EG_N_SCALAR: return scalar(m, node->bits, eg_node_type(node));
    case EG_N_INDEX: return index_term(m, &v->index[node->axis]);
    case EG_N_APPLY: return elementwise(m, EG_I_APPLY);
    case EG_N_CAST: return elementwise(m, EG_I_CAST);
    case EG_N_QUOTIENT: return elementwise(m, EG_I_QUOTIENT);
    case EG_N_REDUCE: return v->addends.expected ? load_addends(m) : reduce(m, v, node->reduction);
    case EG_N_BLOCK_MAX: return reduce(m, v, EG_R_MAX);
    case EG_N_TAKE: return take(m);
    case EG_N_PUT: return v->operands[EG_PUT_VALUE]->term;
    default: return v->operands[0]->term;
  }
}

void eg_make_terms(eg_job *job, eg_task *task) {
  const eg_form *fixed = task->forms;
  const int fixed_count = task->form_count;
  maker m = {job, task};
  task->forms = NULL;
  task->terms = NULL;
  task->form_count = task->term_count = 0;
  task->multiplies = false;
  add_forms(&m, fixed, fixed_count);
  for (int id = 0; id <= task->root->id; id++) {
    for (eg_visit *v = job->decisions[id].visits; v; v = v->next) {
      m.visit = v;
      v->term = make_term(&m, v);
      if (v->node->name) term_at(&m, v->term)->instruction.name = v->node->name;
    }
  }
  const eg_visit *root = job->decisions[task->root->id].visits;
  assert(root);
  task->value = root->term;
  task->extreme = root->extreme;
  if (eg_task_puts(task)) task->index = root->operands[EG_PUT_INDEX]->term;
}
