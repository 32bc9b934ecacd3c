// What the parts of the parser share: statements.c, expressions.c, calls.c and numbers.c, on top of parser.c.
#ifndef EG_LANG_PARSE_PARSER_H
#define EG_LANG_PARSE_PARSER_H

#include "lang/parse/lexer.h"
#include "lang/syntax.h"

typedef struct eg_variable {
  const char *name;
  eg_expr *value;  // NULL until it is read or assigned
  bool assigned;
  struct eg_variable *next;
} eg_variable;

enum { EG_VARIABLE_BUCKETS = 1024 };

typedef struct eg_parser {
  eg_scope *scope;
  const eg_source *source;
  eg_syntax *syntax;
  const eg_token *token;  // the next to read
  int nesting;
  eg_variable *variables[EG_VARIABLE_BUCKETS];
} eg_parser;

// ---- parser.c ----

bool eg_token_is(const eg_parser *parser, const eg_token *token, const char *text);
char *eg_token_text(const eg_parser *parser, const eg_token *token);
bool eg_accept(eg_parser *parser, const char *text);
void eg_expect(eg_parser *parser, const char *text);

// Raises an error at the next token, with advice if that is Python which the language lacks.
_Noreturn void eg_unexpected(const eg_parser *parser, const char *expected);

// Reads a name that is no keyword.
eg_variable *eg_read_variable(eg_parser *parser);

// Copies the list of args.
eg_expr *eg_expr_new(eg_parser *parser, eg_expr_kind kind, int position, eg_expr *const *args, int count);

// Makes the variable stand for accum or for an input.
void eg_declare_input(eg_parser *parser, eg_variable *variable, int position);

void eg_need_tensor(const eg_parser *parser, const eg_expr *expr, int position);

// ---- numbers.c ----

eg_expr *eg_float_literal(eg_parser *parser, int position, double value);
eg_expr *eg_integer_literal(eg_parser *parser, int position, eg_type type, int64_t value);
eg_expr *eg_parse_number(eg_parser *parser);

// The operation on as many operands as it takes. Arithmetic on numbers gives a number, as it does in Python.
eg_expr *eg_expr_operation(eg_parser *parser, eg_op op, int position, eg_expr *const *operands);

// ---- expressions.c ----

eg_expr *eg_parse_expression(eg_parser *parser);

// An expression, or several with commas, as a tuple. *label is the variable that a lone one was written as, or NULL.
eg_expr *eg_parse_list(eg_parser *parser, const char **label);

// The binary operation that the token spells, followed by the suffix; EG_OP_COUNT if there is none.
eg_op eg_binary_operation(const eg_parser *parser, const eg_token *token, const char *suffix);

// ---- calls.c ----

eg_expr *eg_parse_call(eg_parser *parser);

#endif
