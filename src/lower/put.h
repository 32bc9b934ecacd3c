// What lowering does for put, besides giving its store an index.
#ifndef EG_LOWER_PUT_H
#define EG_LOWER_PUT_H

#include "lang/graph.h"

// The graph, or a copy in which each long index of a put has -1 for the entries that a later one repeats. A store looks
// for those itself only in an index that is still an input.
const eg_graph *eg_mask_long_indices(const eg_graph *graph, const eg_options *options);

// Whether a call writes the output of a put in the place of its input.
eg_sym eg_puts_in_place(eg_syms *syms, const eg_node *put, int output_argument);

#endif
