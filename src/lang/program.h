// From an epilogue's text to its graph, in two steps. Parsing tells which names the text needs; the caller binds and
// numbers its arguments; typing then makes the graph. Errors in the text show the line and a caret.
#ifndef EG_LANG_PROGRAM_H
#define EG_LANG_PROGRAM_H

#include "lang/graph.h"
#include "runtime/binding.h"

// Past these, a text is EG_UNSUPPORTED.
enum {
  EG_MAX_TEXT_BYTES = 1 << 20,
  EG_MAX_NESTING = 200,
  EG_MAX_NODES = 8192,
  EG_MAX_INPUTS = 64,
  EG_MAX_OUTPUTS = 64,
};

typedef struct eg_program {
  const char **inputs;  // those the outputs need, in order of appearance; inputs[i] is argument 2 + i
  int input_count;
  const char **unused_inputs;  // named only by dead statements or as parameters: they may be passed or left out
  int unused_input_count;
  const char **outputs;  // all different; their arguments follow the inputs' and the metadata's
  int output_count;
  const struct eg_syntax *syntax;
} eg_program;

// Needs no arguments. The program keeps a copy of the text; NULL is "accum".
const eg_program *eg_parse(eg_scope *scope, const char *text);

// Whether an input may not have this name because a parameter of `gemm` does.
bool eg_name_is_reserved(const char *name);

// What is known of an argument besides its shape and strides, which the formulas' example holds.
typedef struct eg_argument_type {
  eg_type type;  // EG_NO_TYPE for an output that was not passed
  int rank;
  bool host_scalar;  // EG_F_SCALAR gives its value
} eg_argument_type;

// `arguments` is indexed by argument number. Checks the types, ranks and shapes of a, b and the inputs, and guards
// every size that the graph relies on. Of a passed output only the type is read: its shape is the caller's to guard.
eg_graph *eg_type_program(eg_syms *syms, const eg_program *program, const eg_argument_type *arguments,
                          const eg_metadata *metadata, const eg_options *options);

#endif
