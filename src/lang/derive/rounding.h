// Where the forward may save a value in the 16 bits that PyTorch would have for it, though it computes on in f32.
#ifndef EG_LANG_DERIVE_ROUNDING_H
#define EG_LANG_DERIVE_ROUNDING_H

#include "lang/program.h"
#include "lang/syntax.h"

typedef struct eg_rounding {
  const eg_syntax *syntax;
  const eg_graph *graph;
  const eg_type *input_types;
  eg_type type;  // that PyTorch would round the product to
} eg_rounding;

// By expression: accum, and the sums and products of its size that PyTorch would keep in that type. There are none
// unless it has 16 bits, or if the program asks for cast(accum, f32).
const bool *eg_find_roundable(const eg_rounding *rounding);

// Whether a backward that starts from the rounded value takes the forward's branches, and is right where that value is
// out of range. By expression, `needed` marks those that it computes, and `active` those that it differentiates.
bool eg_bears_rounding(const eg_rounding *rounding, const eg_expr *saved, const bool *needed, const bool *active);

// Whether the backward decides as the forward did, where outputs stand for values that were rounded to give them. By
// expression, `outputs` has the type of one that does so, `computed` marks what the backward computes again, and
// `active` what it differentiates.
bool eg_keeps_decisions(const eg_rounding *rounding, const eg_type *outputs, const bool *computed, const bool *active);

const char *eg_spell_rounded(eg_scope *scope, const char *value, eg_type type);

#endif
