// Python's tokens, except that indentation means nothing.
#ifndef EG_LANG_PARSE_LEXER_H
#define EG_LANG_PARSE_LEXER_H

#include "lang/source.h"

typedef enum eg_token_kind {
  EG_T_END,
  EG_T_BREAK,  // a semicolon, or a line's end outside brackets
  EG_T_NAME,
  EG_T_NUMBER,
  EG_T_STRING,
  EG_T_SYMBOL,
} eg_token_kind;

typedef struct eg_token {
  eg_token_kind kind;
  int position, length;  // in bytes
  int depth;             // of the brackets around it; a bracket is outside itself
} eg_token;

// The last token is EG_T_END, and the one before it EG_T_BREAK. Brackets match, and nest at most EG_MAX_NESTING deep.
const eg_token *eg_tokenize(const eg_source *source);

#endif
