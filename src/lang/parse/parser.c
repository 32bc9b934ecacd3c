// Reading tokens, looking up variables and making expressions.
#include "lang/parse/parser.h"

#include <string.h>

#include "base/text.h"
#include "lang/program.h"

// Numbers, tuples and dead statements are expressions that make no node.
enum { MOST_EXPRESSIONS = 8 * EG_MAX_NODES };

#define NO_BRANCHES "there are no branches or loops; choose between values with where(condition, x, y)"
static const struct {
  const char *token, *advice;
} foreign[] = {
    {"if", NO_BRANCHES},
    {"elif", NO_BRANCHES},
    {"else", NO_BRANCHES},
    {"for", NO_BRANCHES},
    {"while", NO_BRANCHES},
    {"and", "write (x) & (y) for 'and'"},
    {"or", "write (x) | (y) for 'or'"},
    {"not", "write ~(x) for 'not'"},
    {"is", "write == for 'is'"},
    {"import", "nothing needs importing: operations are called by their plain names"},
    {"def", "an epilogue is at most one function, and the text starts with it"},
    {"lambda", "an epilogue is at most one function, and the text starts with it"},
    {"return", "'return' starts a statement"},
    {"@", "there is no '@': the product of a and b is named accum"},
    {".", "there are no methods or attributes: write sum(x) for x.sum(), and exp(x) for torch.exp(x)"},
};

static const char *advice_on(const eg_parser *parser, const eg_token *token) {
  for (int i = 0; i < EG_COUNT(foreign); i++) {
    if (eg_token_is(parser, token, foreign[i].token)) return foreign[i].advice;
  }
  return NULL;
}

bool eg_token_is(const eg_parser *parser, const eg_token *token, const char *text) {
  size_t length = (size_t)token->length;
  return strlen(text) == length && memcmp(parser->source->text + token->position, text, length) == 0;
}

char *eg_token_text(const eg_parser *parser, const eg_token *token) {
  char *text = EG_NEW(parser->scope, char, (size_t)token->length + 1);
  return memcpy(text, parser->source->text + token->position, (size_t)token->length);
}

bool eg_accept(eg_parser *parser, const char *text) {
  if (!eg_token_is(parser, parser->token, text)) return false;
  parser->token++;
  return true;
}

void eg_expect(eg_parser *parser, const char *text) {
  if (!eg_accept(parser, text)) eg_unexpected(parser, eg_format(parser->scope, "'%s'", text));
}

void eg_unexpected(const eg_parser *parser, const char *expected) {
  const eg_token *token = parser->token;
  const char *advice = advice_on(parser, token);
  if (advice) eg_invalid_at(parser->source, token->position, "%s", advice);
  if (token->kind == EG_T_BREAK || token->kind == EG_T_END) {
    eg_invalid_at(parser->source, token->position, "expected %s, but the statement ends", expected);
  }
  eg_invalid_at(parser->source, token->position, "expected %s, not '%.60s'", expected, eg_token_text(parser, token));
}

eg_variable *eg_read_variable(eg_parser *parser) {
  const eg_token *token = parser->token;
  bool constant =
      eg_token_is(parser, token, "None") || eg_token_is(parser, token, "True") || eg_token_is(parser, token, "False");
  if (token->kind != EG_T_NAME || constant || advice_on(parser, token)) eg_unexpected(parser, "a name");
  parser->token++;

  unsigned hash = 0;
  for (int i = 0; i < token->length; i++) hash = hash * 31 + (unsigned char)parser->source->text[token->position + i];
  eg_variable **link = &parser->variables[hash % EG_VARIABLE_BUCKETS];
  while (*link && !eg_token_is(parser, token, (*link)->name)) link = &(*link)->next;
  if (!*link) {
    *link = EG_NEW(parser->scope, eg_variable, 1);
    (*link)->name = eg_token_text(parser, token);
  }
  return *link;
}

eg_expr *eg_expr_new(eg_parser *parser, eg_expr_kind kind, int position, eg_expr *const *args, int count) {
  eg_syntax *syntax = parser->syntax;
  if (syntax->expr_count == MOST_EXPRESSIONS) {
    eg_past_limit_at(parser->source, position, MOST_EXPRESSIONS, "expressions");
  }
  eg_expr *expr = EG_NEW(parser->scope, eg_expr, 1);
  *expr = (eg_expr){.kind = kind, .id = syntax->expr_count, .position = position, .count = count};
  expr->args = EG_NEW(parser->scope, eg_expr *, (size_t)count);
  for (int i = 0; i < count; i++) expr->args[i] = args[i];
  *EG_PUSH(parser->scope, syntax->exprs, syntax->expr_count) = expr;
  return expr;
}

void eg_declare_input(eg_parser *parser, eg_variable *variable, int position) {
  eg_expr_kind kind = strcmp(variable->name, "accum") == 0 ? EG_E_ACCUM : EG_E_INPUT;
  variable->value = eg_expr_new(parser, kind, position, NULL, 0);
  variable->value->name = variable->name;
}

void eg_need_tensor(const eg_parser *parser, const eg_expr *expr, int position) {
  if (expr->kind == EG_E_TUPLE) {
    eg_invalid_at(parser->source, position, "expected one value, not a tuple of %d", expr->count);
  }
  if (!eg_expr_is_tensor(expr)) eg_invalid_at(parser->source, position, "expected a tensor or a number");
}
