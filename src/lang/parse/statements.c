// Statements, and the inputs and outputs of the whole program.
#include <string.h>

#include "base/text.h"
#include "lang/parse/parser.h"
#include "lang/program.h"

// What a statement gives if it is the last.
typedef struct result {
  eg_expr *value;
  const char *label;
  int position;
} result;

bool eg_name_is_reserved(const char *name) {
  static const char *const reserved[] = {"a", "b", "epilogue", "out", "out_dtype", "offsets", "stream", "options"};
  for (int i = 0; i < EG_COUNT(reserved); i++) {
    if (strcmp(name, reserved[i]) == 0) return true;
  }
  return false;
}

// The first of these symbols from this token on, within its brackets; else the token that ends them or the statement.
static const eg_token *find_symbol(const eg_parser *parser, const eg_token *token, const char *symbols) {
  for (int depth = token[0].depth; token->kind != EG_T_BREAK && token->depth >= depth; token++) {
    bool single = token->kind == EG_T_SYMBOL && token->length == 1 && token->depth == depth;
    if (single && strchr(symbols, parser->source->text[token->position])) break;
  }
  return token;
}

static void bind(eg_variable *variable, eg_expr *value) {
  variable->value = value;
  variable->assigned = true;
  if (!value->name) value->name = variable->name;
}

static result assign_targets(eg_parser *parser, eg_expr *value);

// target = name | "(" targets ")" | "[" targets "]"
static result assign_target(eg_parser *parser, eg_expr *value) {
  int position = parser->token->position;
  bool round = eg_accept(parser, "(");
  if (round || eg_accept(parser, "[")) {
    result inner = assign_targets(parser, value);
    eg_expect(parser, round ? ")" : "]");
    return inner;
  }
  eg_variable *variable = eg_read_variable(parser);
  if (eg_token_is(parser, parser->token, "[")) {
    eg_invalid_at(parser->source, position, "part of a value cannot be assigned to: use where, concat or stack");
  }
  bind(variable, value);
  return (result){.value = value, .label = variable->name, .position = position};
}

static bool at_target(const eg_parser *parser, const eg_token *token) {
  return token->kind == EG_T_NAME || eg_token_is(parser, token, "(") || eg_token_is(parser, token, "[");
}

// targets = target ("," target)* [","]
static result assign_targets(eg_parser *parser, eg_expr *value) {
  int position = parser->token->position;
  const eg_token *comma = find_symbol(parser, parser->token, ",=");
  if (!eg_token_is(parser, comma, ",")) return assign_target(parser, value);
  int count = 1;
  for (; eg_token_is(parser, comma, ",") && at_target(parser, comma + 1); count++) {
    comma = find_symbol(parser, comma + 1, ",=");
  }
  int given = value->kind == EG_E_TUPLE ? value->count : 1;
  if (value->kind != EG_E_TUPLE || given != count) {
    eg_invalid_at(parser->source, position, "%d names cannot unpack %d value%s", count, given, given == 1 ? "" : "s");
  }
  eg_expr **items = EG_NEW(parser->scope, eg_expr *, (size_t)count);
  const char **labels = EG_NEW(parser->scope, const char *, (size_t)count);
  for (int i = 0; i < count; i++) {
    result item = assign_target(parser, value->args[i]);
    items[i] = item.value;
    labels[i] = item.label;
    if (!eg_accept(parser, ",")) break;
  }
  for (int i = 0; i < count; i++) {
    if (!items[i]) eg_unexpected(parser, "','");
  }
  eg_expr *tuple = eg_expr_new(parser, EG_E_TUPLE, position, items, count);
  tuple->labels = labels;
  return (result){.value = tuple, .label = NULL, .position = position};
}

// assignment = (targets [":" annotation] "=")+ list
// The value is read first, since it sees the variables as they were.
static result parse_assignment(eg_parser *parser) {
  const eg_token *first = parser->token;
  for (const eg_token *equals; eg_token_is(parser, equals = find_symbol(parser, parser->token, "="), "=");) {
    parser->token = equals + 1;
  }
  const eg_token *right_side = parser->token;
  eg_expr *value = eg_parse_list(parser, NULL);
  const eg_token *end = parser->token;

  result assigned = {0};
  for (parser->token = first; parser->token < right_side; eg_expect(parser, "=")) {
    result targets = assign_targets(parser, value);
    if (!assigned.value) assigned = targets;
    if (eg_accept(parser, ":")) parser->token = find_symbol(parser, parser->token, "=");
  }
  parser->token = end;
  return assigned;
}

// update = name operator "=" expression
static result parse_update(eg_parser *parser, eg_op op) {
  int position = parser->token->position;
  eg_variable *variable = eg_read_variable(parser);
  if (!variable->value) eg_declare_input(parser, variable, position);
  variable->value->uses++;
  position = parser->token++->position;
  eg_expr *operands[] = {variable->value, eg_parse_expression(parser)};
  bind(variable, eg_expr_operation(parser, op, position, operands));
  return (result){.value = variable->value, .label = variable->name, .position = position};
}

static result parse_values(eg_parser *parser) {
  result values = {.position = parser->token->position};
  values.value = eg_parse_list(parser, &values.label);
  return values;
}

// statement = update | assignment | list
static result parse_statement(eg_parser *parser) {
  eg_op op = eg_binary_operation(parser, parser->token + 1, "=");
  if (op != EG_OP_COUNT) return parse_update(parser, op);
  if (eg_token_is(parser, find_symbol(parser, parser->token, "="), "=")) return parse_assignment(parser);
  return parse_values(parser);
}

// Skips empty statements and docstrings, and returns whether anything is left.
static bool find_statement(eg_parser *parser) {
  while (parser->token->kind == EG_T_BREAK ||
         (parser->token->kind == EG_T_STRING && parser->token[1].kind == EG_T_BREAK)) {
    parser->token++;
  }
  return parser->token->kind != EG_T_END;
}

// parameters = ((name [":" annotation] | "*" | "/") [","])*
static void parse_parameters(eg_parser *parser, const char *end) {
  while (!eg_accept(parser, end)) {
    if (!eg_accept(parser, "*") && !eg_accept(parser, "/")) {
      int position = parser->token->position;
      eg_variable *variable = eg_read_variable(parser);
      if (variable->value) eg_invalid_at(parser->source, position, "the parameter is named twice");
      eg_declare_input(parser, variable, position);
      variable->value->uses++;
      if (*end == ')' && eg_accept(parser, ":")) parser->token = find_symbol(parser, parser->token, ",=");
    }
    if (eg_token_is(parser, parser->token, "=")) {
      eg_invalid_at(parser->source, parser->token->position, "a parameter cannot have a default: pass it as an input");
    }
    if (!eg_token_is(parser, parser->token, end)) eg_expect(parser, ",");
  }
}

// heading = "def" name "(" parameters ")" ["->" annotation] ":" | "lambda" parameters ":"
static void parse_heading(eg_parser *parser) {
  if (eg_accept(parser, "lambda")) {
    parse_parameters(parser, ":");
  } else if (eg_accept(parser, "def")) {
    eg_read_variable(parser);
    eg_expect(parser, "(");
    parse_parameters(parser, ")");
    if (eg_accept(parser, "->")) parser->token = find_symbol(parser, parser->token, ":");
    eg_expect(parser, ":");
  }
}

// program = [heading] statement* ["return" list]
static result parse_program(eg_parser *parser) {
  result last = {0};
  if (find_statement(parser)) parse_heading(parser);
  for (bool returned = false; find_statement(parser);) {
    if (returned) eg_invalid_at(parser->source, parser->token->position, "nothing may follow 'return'");
    returned = eg_accept(parser, "return");
    last = returned ? parse_values(parser) : parse_statement(parser);
    if (parser->token->kind != EG_T_BREAK) eg_unexpected(parser, "an operator or the end of the statement");
  }
  if (!last.value) eg_invalid_at(parser->source, 0, "the epilogue is empty; the plain product is 'accum'");
  return last;
}

// Flattens tuples. Outputs that the text does not name are left NULL.
static void add_outputs(eg_parser *parser, eg_program *program, result from, int depth) {
  const eg_expr *tuple = from.value;
  if (depth > EG_MAX_NESTING) eg_past_limit_at(parser->source, from.position, EG_MAX_NESTING, "levels of nesting");
  if (tuple->kind == EG_E_TUPLE && tuple->count > 0) {
    for (int i = 0; i < tuple->count; i++) {
      result item = {
          .value = tuple->args[i], .label = tuple->labels ? tuple->labels[i] : NULL, .position = from.position};
      if (!item.label && from.label) item.label = eg_format(parser->scope, "%s%d", from.label, i);
      add_outputs(parser, program, item, depth + 1);
    }
    return;
  }
  eg_need_tensor(parser, from.value, from.position);
  if (program->output_count == EG_MAX_OUTPUTS)
    eg_past_limit_at(parser->source, from.position, EG_MAX_OUTPUTS, "outputs");
  from.value->live = true;
  parser->syntax->outputs[program->output_count] = from.value;
  program->outputs[program->output_count++] = from.label;
}

static bool is_among(const char *name, const char **names, int count) {
  for (int i = 0; i < count; i++) {
    if (names[i] && strcmp(name, names[i]) == 0) return true;
  }
  return false;
}

static void name_outputs(eg_scope *scope, eg_program *program) {
  const char **names = program->outputs;
  for (int i = 0; i < program->output_count; i++) {
    if (names[i] && !is_among(names[i], names, i)) continue;
    const char *name = program->output_count == 1 ? "D" : eg_format(scope, "%s%d", names[i] ? names[i] : "D", i);
    while (is_among(name, names, program->output_count)) name = eg_format(scope, "%s_", name);
    names[i] = name;
  }
}

static void list_inputs(const eg_parser *parser, eg_program *program) {
  const eg_syntax *syntax = parser->syntax;
  for (int i = syntax->expr_count - 1; i >= 0; i--) {
    const eg_expr *expr = syntax->exprs[i];
    for (int j = 0; expr->live && j < expr->count; j++) expr->args[j]->live = true;
  }
  for (int i = 0; i < syntax->expr_count; i++) {
    eg_expr *input = syntax->exprs[i];
    if (input->kind != EG_E_INPUT || (!input->live && input->uses <= 0)) continue;
    if (eg_name_is_reserved(input->name)) {
      eg_invalid_at(parser->source, input->position, "no input may be named '%s', which is a parameter of gemm%s",
                    input->name, strlen(input->name) == 1 ? "; the product of a and b is named accum" : "");
    }
    if (!input->live) {
      *EG_PUSH(parser->scope, program->unused_inputs, program->unused_input_count) = input->name;
      continue;
    }
    if (program->input_count == EG_MAX_INPUTS)
      eg_past_limit_at(parser->source, input->position, EG_MAX_INPUTS, "inputs");
    input->argument = 2 + program->input_count;
    *EG_PUSH(parser->scope, program->inputs, program->input_count) = input->name;
  }
}

const eg_program *eg_parse(eg_scope *scope, const char *text) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  if (!text) text = "accum";
  if (strnlen(text, EG_MAX_TEXT_BYTES + 1) > EG_MAX_TEXT_BYTES) {
    eg_raise(scope, EG_UNSUPPORTED, "the epilogue is past the limit of %d bytes", EG_MAX_TEXT_BYTES);
  }
  if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0) text += strlen(byte_order_mark);

  eg_syntax *syntax = EG_NEW(scope, eg_syntax, 1);
  syntax->source = (eg_source){scope, eg_format(scope, "%s", text)};
  syntax->outputs = EG_NEW(scope, eg_expr *, EG_MAX_OUTPUTS);
  eg_parser *parser = EG_NEW(scope, eg_parser, 1);
  parser->scope = scope;
  parser->source = &syntax->source;
  parser->syntax = syntax;
  parser->token = eg_tokenize(&syntax->source);

  eg_program *program = EG_NEW(scope, eg_program, 1);
  program->syntax = syntax;
  program->outputs = EG_NEW(scope, const char *, EG_MAX_OUTPUTS);
  add_outputs(parser, program, parse_program(parser), 0);
  name_outputs(scope, program);
  list_inputs(parser, program);
  return program;
}
