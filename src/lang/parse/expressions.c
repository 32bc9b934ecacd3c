// Expressions, by recursive descent with Python's precedence.
#include <math.h>
#include <string.h>

#include "lang/parse/parser.h"
#include "lang/program.h"

enum { COMPARISON = 1 };

// Zero for an operation that is not written between its operands, and for `**`, which has a rule of its own.
static const int precedence[EG_OP_COUNT] = {
    [EG_OP_LESS] = COMPARISON,
    [EG_OP_LESS_EQUAL] = COMPARISON,
    [EG_OP_GREATER] = COMPARISON,
    [EG_OP_GREATER_EQUAL] = COMPARISON,
    [EG_OP_EQUAL] = COMPARISON,
    [EG_OP_NOT_EQUAL] = COMPARISON,
    [EG_OP_OR] = 2,
    [EG_OP_XOR] = 3,
    [EG_OP_AND] = 4,
    [EG_OP_SHIFT_LEFT] = 5,
    [EG_OP_SHIFT_RIGHT] = 5,
    [EG_OP_ADD] = 6,
    [EG_OP_SUBTRACT] = 6,
    [EG_OP_MULTIPLY] = 7,
    [EG_OP_DIVIDE] = 7,
    [EG_OP_FLOOR_DIVIDE] = 7,
    [EG_OP_MODULO] = 7,
    [EG_OP_POWER] = 0,
};

eg_op eg_binary_operation(const eg_parser *parser, const eg_token *token, const char *suffix) {
  const char *text = parser->source->text + token->position;
  for (eg_op op = 0; token->kind == EG_T_SYMBOL && op < EG_OP_COUNT; op++) {
    const char *spelling = eg_operations[op].spelling;
    size_t length = strlen(spelling);
    if (eg_operations[op].arity != 2 || (size_t)token->length != length + strlen(suffix)) continue;
    if (*suffix && precedence[op] == COMPARISON) continue;
    if (memcmp(text, spelling, length) == 0 && memcmp(text + length, suffix, strlen(suffix)) == 0) return op;
  }
  return EG_OP_COUNT;
}

static bool at_list_end(const eg_parser *parser) {
  const eg_token *token = parser->token;
  return token->kind == EG_T_BREAK || eg_token_is(parser, token, ")") || eg_token_is(parser, token, "]");
}

// items = [item ("," item)* [","]]
static eg_expr *parse_items(eg_parser *parser, eg_expr *(*parse_item)(eg_parser *)) {
  int position = parser->token->position;
  eg_expr **items = NULL;
  const char **labels = NULL;
  int count = 0;
  int label_count = 0;
  while (!at_list_end(parser)) {
    const eg_token *first = parser->token;
    eg_expr *item = parse_item(parser);
    const char *label = NULL;
    if (parser->token == first + 1 && first->kind == EG_T_NAME && item->name) {
      parser->token = first;
      const eg_variable *variable = eg_read_variable(parser);
      if (variable->assigned) label = variable->name;
    }
    *EG_PUSH(parser->scope, items, count) = item;
    *EG_PUSH(parser->scope, labels, label_count) = label;
    if (!eg_accept(parser, ",")) break;
  }
  eg_expr *tuple = eg_expr_new(parser, EG_E_TUPLE, position, items, count);
  tuple->labels = labels;
  return tuple;
}

eg_expr *eg_parse_list(eg_parser *parser, const char **label) {
  if (at_list_end(parser)) eg_unexpected(parser, "a value");
  eg_expr *tuple = parse_items(parser, eg_parse_expression);
  bool lone = tuple->count == 1 && !eg_token_is(parser, parser->token - 1, ",");
  if (label) *label = lone ? tuple->labels[0] : NULL;
  return lone ? tuple->args[0] : tuple;
}

static eg_expr *parse_string(eg_parser *parser) {
  const eg_token *token = parser->token++;
  eg_expr *string = eg_expr_new(parser, EG_E_STRING, token->position, NULL, 0);
  char *text = eg_token_text(parser, token);
  text[token->length - 1] = '\0';
  string->name = text + 1;
  return string;
}

static eg_expr *parse_name(eg_parser *parser) {
  int position = parser->token->position;
  if (eg_accept(parser, "None")) return eg_expr_new(parser, EG_E_NONE, position, NULL, 0);
  if (eg_accept(parser, "True")) return eg_integer_literal(parser, position, EG_BOOL, 1);
  if (eg_accept(parser, "False")) return eg_integer_literal(parser, position, EG_BOOL, 0);
  const eg_token *token = parser->token;
  eg_variable *variable = eg_read_variable(parser);
  if (eg_token_is(parser, parser->token, "(")) {
    parser->token = token;
    return eg_parse_call(parser);
  }
  if (!variable->value) {
    if (strcmp(variable->name, "inf") == 0) return eg_float_literal(parser, position, INFINITY);
    if (strcmp(variable->name, "nan") == 0) return eg_float_literal(parser, position, NAN);
    eg_declare_input(parser, variable, position);
  }
  variable->value->uses++;
  return variable->value;
}

// atom = number | string | "..." | ["epigemm" "."] (name | call) | "(" [list] ")" | "[" items "]"
static eg_expr *parse_atom(eg_parser *parser) {
  const eg_token *token = parser->token;
  if (token->kind == EG_T_NUMBER) return eg_parse_number(parser);
  if (token->kind == EG_T_STRING) return parse_string(parser);
  if (eg_token_is(parser, token, "epigemm") && eg_token_is(parser, token + 1, ".")) parser->token += 2;
  if (token->kind == EG_T_NAME) return parse_name(parser);
  if (eg_accept(parser, "...")) return eg_expr_new(parser, EG_E_ELLIPSIS, token->position, NULL, 0);
  bool round = eg_accept(parser, "(");
  if (!round && !eg_accept(parser, "[")) eg_unexpected(parser, "a value");
  bool always_tuple = !round || at_list_end(parser);
  eg_expr *inner = always_tuple ? parse_items(parser, eg_parse_expression) : eg_parse_list(parser, NULL);
  eg_expect(parser, round ? ")" : "]");
  return inner;
}

// An expression that may be left out, which is to say None.
static eg_expr *parse_bound(eg_parser *parser) {
  const eg_token *token = parser->token;
  if (at_list_end(parser) || eg_token_is(parser, token, ":") || eg_token_is(parser, token, ",")) {
    return eg_expr_new(parser, EG_E_NONE, token->position, NULL, 0);
  }
  eg_expr *bound = eg_parse_expression(parser);
  if (!eg_expr_is_integer(bound) && bound->kind != EG_E_NONE) {
    eg_invalid_at(parser->source, token->position, "an index must be an integer written in the text");
  }
  return bound;
}

// index = "..." | expression | [expression] ":" [expression] [":" [expression]]
static eg_expr *parse_index(eg_parser *parser) {
  int position = parser->token->position;
  if (eg_token_is(parser, parser->token, "...")) return parse_atom(parser);
  if (eg_token_is(parser, parser->token, ",")) eg_unexpected(parser, "an index");
  eg_expr *bounds[3] = {parse_bound(parser)};
  if (!eg_accept(parser, ":")) return bounds[0];
  bounds[1] = parse_bound(parser);
  eg_accept(parser, ":");
  bounds[2] = parse_bound(parser);
  return eg_expr_new(parser, EG_E_SLICE, position, bounds, 3);
}

static eg_expr *tuple_item(const eg_parser *parser, const eg_expr *tuple, const eg_expr *indices) {
  const eg_expr *index = indices->args[0];
  if (indices->count != 1 || !eg_expr_is_integer(index) || index->whole < -tuple->count ||
      index->whole >= tuple->count) {
    eg_invalid_at(parser->source, indices->position, "expected the position of one of %d values", tuple->count);
  }
  return tuple->args[index->whole < 0 ? index->whole + tuple->count : index->whole];
}

// primary = atom ("[" index ("," index)* "]")*
static eg_expr *parse_primary(eg_parser *parser) {
  eg_expr *value = parse_atom(parser);
  while (eg_accept(parser, "[")) {
    int position = parser->token[-1].position;
    if (at_list_end(parser)) eg_unexpected(parser, "an index");
    eg_expr *indices = parse_items(parser, parse_index);
    eg_expect(parser, "]");
    if (value->kind == EG_E_TUPLE) {
      value = tuple_item(parser, value, indices);
    } else {
      eg_need_tensor(parser, value, position);
      value = eg_expr_new(parser, EG_E_SUBSCRIPT, position, (eg_expr *[]){value, indices}, 2);
    }
  }
  return value;
}

// factor = ("+" | "-" | "~") factor | primary ["**" factor]
static eg_expr *parse_factor(eg_parser *parser) {
  int position = parser->token->position;
  if (++parser->nesting > EG_MAX_NESTING)
    eg_past_limit_at(parser->source, position, EG_MAX_NESTING, "levels of nesting");
  eg_expr *value = NULL;
  if (eg_accept(parser, "+")) {
    value = parse_factor(parser);
  } else if (eg_accept(parser, "-")) {
    value = eg_expr_operation(parser, EG_OP_NEGATE, position, (eg_expr *[]){parse_factor(parser)});
  } else if (eg_accept(parser, "~")) {
    value = eg_expr_operation(parser, EG_OP_INVERT, position, (eg_expr *[]){parse_factor(parser)});
  } else {
    value = parse_primary(parser);
    position = parser->token->position;
    if (eg_accept(parser, "**")) {
      value = eg_expr_operation(parser, EG_OP_POWER, position, (eg_expr *[]){value, parse_factor(parser)});
    }
  }
  parser->nesting--;
  return value;
}

// binary = factor (operator factor)*, for operators that bind at least as tightly as `loosest`
static eg_expr *parse_binary(eg_parser *parser, int loosest) {
  eg_expr *left = parse_factor(parser);
  bool compared = false;
  for (;;) {
    eg_op op = eg_binary_operation(parser, parser->token, "");
    if (op == EG_OP_COUNT || precedence[op] < loosest) return left;
    int position = parser->token++->position;
    if (compared) {
      eg_invalid_at(parser->source, position, "comparisons do not chain: write (x < y) & (y < z), with the brackets");
    }
    compared = precedence[op] == COMPARISON;
    left = eg_expr_operation(parser, op, position, (eg_expr *[]){left, parse_binary(parser, precedence[op] + 1)});
  }
}

eg_expr *eg_parse_expression(eg_parser *parser) { return parse_binary(parser, COMPARISON); }
