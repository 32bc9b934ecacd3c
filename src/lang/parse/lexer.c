#include "lang/parse/lexer.h"

#include <string.h>

#include "lang/program.h"

typedef struct lexer {
  const eg_source *source;
  const char *at;
  eg_token *tokens;
  int count;
  int depth;
  const char *open[EG_MAX_NESTING];
} lexer;

static int position_of(const lexer *lex, const char *at) { return (int)(at - lex->source->text); }
static bool is_digit(uint32_t c) { return c >= '0' && c <= '9'; }
static bool is_one_of(char c, const char *set) { return c != '\0' && strchr(set, c); }

// Text copied from a page often holds no-break and zero-width spaces.
static bool is_space(uint32_t c) {
  return c == ' ' || c == '\t' || c == '\f' || c == 0xa0 || (c >= 0x2000 && c <= 0x200b) || c == 0x202f ||
         c == 0x3000 || c == 0xfeff;
}

// Beyond ASCII this is everything but the blocks of punctuation and symbols, so that a typeset minus or times sign is
// reported where it stands and does not become part of an input's name.
static bool is_letter(uint32_t c) {
  if (c < 0x80) return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
  if (c < 0xc0) return c == 0xaa || c == 0xb5 || c == 0xba;
  if (c >= 0x2000 && c <= 0x3004) return (c >= 0x2090 && c <= 0x209c) || (c >= 0x2100 && c <= 0x214f);
  return c != 0xd7 && c != 0xf7 && c != 0xfeff && !(c >= 0xff01 && c <= 0xff20);
}

static const char *name_end(const char *at) {
  for (;;) {
    uint32_t c = 0;
    int length = eg_decode_utf8(at, &c);
    if (length == 0 || !(is_letter(c) || is_digit(c))) return at;
    at += length;
  }
}

// Takes letters too, so that `2x` is one bad number.
static const char *number_end(const char *at) {
  bool hexadecimal = at[0] == '0' && is_one_of(at[1], "xX");
  for (;; at++) {
    at = name_end(at);
    if (*at != '.' && (hexadecimal || !is_one_of(*at, "+-") || !is_one_of(at[-1], "eE"))) return at;
  }
}

static const char *string_end(const lexer *lex, const char *quote) {
  size_t width = quote[1] == quote[0] && quote[2] == quote[0] ? 3 : 1;
  for (const char *at = quote + width; *at && (width == 3 || !is_one_of(*at, "\r\n")); at++) {
    if (strncmp(at, quote, width) == 0) return at + width;
    if (*at == '\\' && at[1]) at++;
  }
  eg_invalid_at(lex->source, position_of(lex, quote), "this string is never closed");
}

static const char *symbol_end(const lexer *lex, int character_length) {
  static const char *const long_symbols[] = {"...", "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=",
                                             "==",  "!=",  "->",  "+=",  "-=",  "*=", "/=", "%=", "&=", "|=", "^="};
  for (int i = 0; i < EG_COUNT(long_symbols); i++) {
    size_t length = strlen(long_symbols[i]);
    if (strncmp(lex->at, long_symbols[i], length) == 0) return lex->at + length;
  }
  if (is_one_of(*lex->at, "+-*/%&|^~<>=,:.@()[]")) return lex->at + 1;
  eg_invalid_at(lex->source, position_of(lex, lex->at), "unexpected character '%.*s'", character_length, lex->at);
}

static void close_bracket(lexer *lex) {
  int position = position_of(lex, lex->at);
  if (lex->depth == 0) eg_invalid_at(lex->source, position, "this '%c' closes nothing", *lex->at);
  char open = *lex->open[--lex->depth];
  if ((open == '(') != (*lex->at == ')')) eg_invalid_at(lex->source, position, "'%c' closes a '%c'", *lex->at, open);
}

static void add_token(lexer *lex, eg_token_kind kind, const char *end) {
  int position = position_of(lex, lex->at);
  if (is_one_of(*lex->at, ")]")) close_bracket(lex);
  *EG_PUSH(lex->source->scope, lex->tokens, lex->count) =
      (eg_token){.kind = kind, .position = position, .length = (int)(end - lex->at), .depth = lex->depth};
  if (is_one_of(*lex->at, "([")) {
    if (lex->depth == EG_MAX_NESTING) eg_past_limit_at(lex->source, position, EG_MAX_NESTING, "levels of nesting");
    lex->open[lex->depth++] = lex->at;
  }
  lex->at = end;
}

static void scan(lexer *lex) {
  const char *at = lex->at;
  uint32_t c = 0;
  int length = eg_decode_utf8(at, &c);
  if (length == 0) eg_invalid_at(lex->source, position_of(lex, at), "the text is not UTF-8");
  bool line_end = is_one_of(*at, "\r\n");
  if (is_space(c) || (line_end && lex->depth > 0)) {
    lex->at += length;
  } else if (line_end || (c == ';' && lex->depth == 0)) {
    add_token(lex, EG_T_BREAK, at + 1);
  } else if (c == '#') {
    lex->at += strcspn(at, "\r\n");
  } else if (c == '\\' && is_one_of(at[1 + strspn(at + 1, " \t")], "\r\n")) {
    at += 1 + strspn(at + 1, " \t");
    lex->at = at + (at[0] == '\r' && at[1] == '\n' ? 2 : 1);
  } else if (is_one_of(*at, "'\"")) {
    add_token(lex, EG_T_STRING, string_end(lex, at));
  } else if (is_one_of(*at, "rRuU") && is_one_of(at[1], "'\"")) {
    add_token(lex, EG_T_STRING, string_end(lex, at + 1));
  } else if (is_digit(c) || (c == '.' && is_digit((unsigned char)at[1]))) {
    add_token(lex, EG_T_NUMBER, number_end(at));
  } else if (is_letter(c)) {
    add_token(lex, EG_T_NAME, name_end(at));
  } else {
    add_token(lex, EG_T_SYMBOL, symbol_end(lex, length));
  }
}

const eg_token *eg_tokenize(const eg_source *source) {
  lexer lex = {source, source->text};
  while (*lex.at) scan(&lex);
  if (lex.depth > 0) {
    const char *open = lex.open[lex.depth - 1];
    eg_invalid_at(source, position_of(&lex, open), "this '%c' is never closed", *open);
  }
  add_token(&lex, EG_T_BREAK, lex.at);
  add_token(&lex, EG_T_END, lex.at);
  return lex.tokens;
}
