// What a problem holds. It never changes once it is made, so threads share it freely.
#ifndef EG_PROBLEM_PROBLEM_H
#define EG_PROBLEM_PROBLEM_H

#include <stdatomic.h>

#include "lang/program.h"

// Where an operand's tensors are in the flat list of inputs. A scale or a zero point that it lacks is 0.
typedef struct eg_operand_places {
  int values, scale, zero;
} eg_operand_places;

enum { EG_MAX_OPERANDS = 1 + EG_MAX_B_PARTS };

struct eg_problem {
  eg_declaration declaration;  // in its one spelling: no NULL, and truth values of 0 or 1
  const char *text;
  uint64_t text_hash;
  const eg_program *program;
  eg_signature signature;  // of one product with b's first part; only the names are set

  const char **inputs;  // the flat list's names
  int input_count;
  eg_operand_places operands[EG_MAX_OPERANDS];  // a, then b's parts
  int first_table, table_count;                 // the scales and zero points

  atomic_int references;
};

// Operands are numbered as in `operands`.
static inline int eg_operand_count(const eg_declaration *declaration) { return 1 + declaration->b_count; }

static inline const eg_operand_kind *eg_kind_of(const eg_declaration *declaration, int operand) {
  return operand ? &declaration->b[operand - 1] : declaration->a;
}

// "a", "b", "b[1]"...
const char *eg_operand_name(int operand);

// The number of the operand with this name, or -1.
int eg_operand_named(const char *name);

// The position of an input in the flat list, or -1.
int eg_input_named(const eg_problem *problem, const char *name);

// Checks and copies a declaration. The problem lives in the scope, and so must not be retained or destroyed.
const eg_problem *eg_declare(eg_scope *scope, const eg_declaration *theirs);

// Names the parameters of a product of these operands.
eg_signature eg_signature_for(eg_scope *scope, const eg_program *program, const eg_operand_kind *a,
                              const eg_operand_kind *b, bool grouped);

// Makes a public problem of what `read` returns. That runs in a scope of its own, which is then freed.
typedef eg_declaration eg_declaration_reader(eg_scope *scope, const void *context);
eg_status eg_problem_from(eg_declaration_reader *read, const void *context, const eg_problem **problem);

// ---- text.c ----

const char *eg_print_declaration(eg_scope *scope, const eg_declaration *declaration);
const char *eg_print_operand_kind(eg_scope *scope, const eg_operand_kind *kind);

// ---- arguments.c ----

// What some arguments pass, before their types and shapes are looked at.
typedef struct eg_passed_inputs {
  eg_declaration declaration;  // without an epilogue or options
  eg_arguments arguments;
  eg_tensor operands[EG_MAX_OPERANDS];
  eg_tensor *others;  // the epilogue's inputs and the offsets
  int other_count;
} eg_passed_inputs;

// Raises an error unless the operands are of the kinds that the problem declares.
const eg_passed_inputs *eg_match_arguments(eg_scope *scope, const eg_problem *problem, const eg_arguments *arguments);

// The declaration that eg_problem_infer makes a problem of.
eg_declaration eg_infer_declaration(eg_scope *scope, const char *epilogue, const eg_arguments *examples,
                                    const eg_options *options);

#endif
