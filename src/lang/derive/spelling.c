#include "lang/derive/spelling.h"

#include <math.h>
#include <string.h>

// Lengthens the prefix until none of the user's names starts with it, so that generated names cannot clash with them.
static const char *outgrow(eg_scope *scope, const char *prefix, const char *const *names, int count) {
  for (int i = 0; i < count; i++) {
    while (strncmp(names[i], prefix, strlen(prefix)) == 0) prefix = eg_format(scope, "%s%s", prefix, prefix);
  }
  return prefix;
}

eg_speller eg_new_speller(eg_scope *scope, const eg_program *program) {
  const char *prefix = outgrow(scope, "_", program->inputs, program->input_count);
  prefix = outgrow(scope, prefix, program->unused_inputs, program->unused_input_count);
  return (eg_speller){
      .scope = scope, .program = program, .prefix = outgrow(scope, prefix, program->outputs, program->output_count)};
}

// An input may be named inf or nan, and the host program's locale may write a decimal comma.
const char *eg_spell_float(eg_scope *scope, double value) {
  if (isnan(value)) return "(1e999 - 1e999)";
  if (signbit(value)) return eg_format(scope, "(-%s)", eg_spell_float(scope, -value));
  if (isinf(value)) return "1e999";
  const char *text = eg_format(scope, "%.17g", value);
  int digits = (int)strspn(text, "0123456789");
  const char *rest = text + digits;
  return eg_format(scope, "%.*s.%s", digits, text, *rest ? rest + strcspn(rest, "0123456789e") : "0");
}

static const char *spell_number(eg_scope *scope, const eg_expr *number) {
  if (number->type == EG_F64) return eg_spell_float(scope, number->real);
  if (number->type == EG_U64) return eg_format(scope, "%llu", (unsigned long long)number->whole);
  if (number->type == EG_BOOL) return number->whole ? "True" : "False";
  return eg_format(scope, number->whole < 0 ? "(%lld)" : "%lld", (long long)number->whole);
}

static const char *spell_items(const eg_speller *speller, const eg_expr *expr, const char *separator) {
  eg_text text = {speller->scope};
  for (int i = 0; i < expr->count; i++) {
    bool omitted = expr->kind == EG_E_SLICE && expr->args[i]->kind == EG_E_NONE;
    eg_text_add(&text, "%s%s", i ? separator : "", omitted ? "" : eg_spell(speller, expr->args[i]));
  }
  return eg_text_string(&text);
}

const char *eg_spell(const eg_speller *speller, const eg_expr *expr) {
  switch (expr->kind) {
    case EG_E_NUMBER: return spell_number(speller->scope, expr);
    case EG_E_ACCUM: return "accum";
    case EG_E_INPUT: return speller->program->inputs[expr->argument - 2];
    case EG_E_NONE: return "None";
    case EG_E_ELLIPSIS: return "...";
    case EG_E_TYPE: return eg_format(speller->scope, "'%s'", eg_type_name(expr->type));
    case EG_E_TUPLE: return eg_format(speller->scope, "[%s]", spell_items(speller, expr, ", "));
    case EG_E_SLICE: return spell_items(speller, expr, ":");
    default: return eg_format(speller->scope, "%s%d", speller->prefix, expr->id);
  }
}

static const char *spell_operation(const eg_speller *speller, const eg_expr *expr) {
  const char *spelling = eg_operations[expr->op].spelling;
  if (*spelling >= 'a' && *spelling <= 'z') {
    return eg_format(speller->scope, "%s(%s)", spelling, spell_items(speller, expr, ", "));
  }
  if (expr->count == 1) return eg_format(speller->scope, "%s%s", spelling, eg_spell(speller, expr->args[0]));
  return spell_items(speller, expr, eg_format(speller->scope, " %s ", spelling));
}

const char *eg_spell_definition(const eg_speller *speller, const eg_expr *expr, const char *first) {
  if (expr->kind == EG_E_OPERATION) return spell_operation(speller, expr);
  if (!first) first = expr->args[0]->kind == EG_E_NONE ? "" : eg_spell(speller, expr->args[0]);
  if (expr->kind == EG_E_SUBSCRIPT) {
    return eg_format(speller->scope, "%s%s", first, expr->args[1]->count ? eg_spell(speller, expr->args[1]) : "[...]");
  }
  eg_text text = {speller->scope};
  eg_text_add(&text, "%s(%s", eg_call_name(expr->kind), first);
  for (int i = 1; i < expr->count; i++) {
    if (expr->args[i]->kind == EG_E_NONE) continue;
    eg_text_add(&text, ", %s=%s", eg_parameter_name(expr->kind, i), eg_spell(speller, expr->args[i]));
  }
  return eg_format(speller->scope, "%s)", eg_text_string(&text));
}

void eg_spell_heading(const eg_speller *speller, eg_text *text, const char *name) {
  const eg_program *program = speller->program;
  eg_text_add(text, "def %s(accum", name);
  for (int i = 0; i < program->input_count; i++) eg_text_add(text, ", %s", program->inputs[i]);
  for (int i = 0; i < program->unused_input_count; i++) eg_text_add(text, ", %s", program->unused_inputs[i]);
}

int eg_result_count(const eg_expr *expr) {
  switch (expr->kind) {
    case EG_E_CHUNK: return (int)expr->args[1]->whole;
    case EG_E_PARTS: return expr->args[1]->count;
    case EG_E_QUANTIZE: return 2;
    default: return 1;
  }
}

static void spell_statement(const eg_speller *speller, eg_text *text, eg_expr *const *results) {
  const eg_expr *expr = results[0];
  bool tuple = expr->kind == EG_E_CHUNK || expr->kind == EG_E_PARTS || expr->kind == EG_E_QUANTIZE;
  bool live = false;
  for (int i = 0; i < eg_result_count(expr); i++) live |= results[i]->live;
  if (!live) return;
  eg_text_add(text, "  ");
  for (int i = 0; i < eg_result_count(expr); i++) {
    eg_text_add(text, "%s%s ", eg_spell(speller, results[i]), tuple ? "," : "");
  }
  eg_text_add(text, "= %s\n", eg_spell_definition(speller, expr, NULL));
}

void eg_spell_statements(const eg_speller *speller, eg_text *text, const char *const *stand_ins) {
  const eg_syntax *syntax = speller->program->syntax;
  for (int i = 0; i < syntax->expr_count; i++) {
    const eg_expr *expr = syntax->exprs[i];
    bool computed = expr->kind >= EG_E_OPERATION && eg_expr_is_tensor(expr);
    if (computed && expr->part == 0) spell_statement(speller, text, &syntax->exprs[i]);
    if (!stand_ins || !stand_ins[i]) continue;
    const char *name = eg_spell(speller, expr);
    eg_text_add(text, "  %s = _expand(%s, %s)\n", name, stand_ins[i], name);
  }
}
