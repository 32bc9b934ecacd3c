// Writes a parsed program as text again, one operation a statement, so that more statements can follow.
#ifndef EG_LANG_DERIVE_SPELLING_H
#define EG_LANG_DERIVE_SPELLING_H

#include "base/text.h"
#include "lang/program.h"
#include "lang/syntax.h"

typedef struct eg_speller {
  eg_scope *scope;
  const eg_program *program;
  const char *prefix;  // begins no name of an input or an output
} eg_speller;

eg_speller eg_new_speller(eg_scope *scope, const eg_program *program);

// The variable that holds a tensor, or the very text of a literal, a list, a slice and so on.
const char *eg_spell(const eg_speller *speller, const eg_expr *expr);
const char *eg_spell_float(eg_scope *scope, double value);

// The text that computes an operation, a subscript or a call. `first` stands for its first operand, unless it is NULL.
const char *eg_spell_definition(const eg_speller *speller, const eg_expr *expr, const char *first);

// "def NAME(accum, ...", with every input as a parameter, so that any may go unused.
void eg_spell_heading(const eg_speller *speller, eg_text *text, const char *name);

// Defines the variable of each live expression. Where `stand_ins` has a name for one, that input gives its contents.
void eg_spell_statements(const eg_speller *speller, eg_text *text, const char *const *stand_ins);

// How many results the call has of which this is one. They are consecutive expressions.
int eg_result_count(const eg_expr *expr);

#endif
