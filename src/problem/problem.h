// What a problem holds. It never changes once it is made, so threads share it freely.
#ifndef EG_PROBLEM_PROBLEM_H
#define EG_PROBLEM_PROBLEM_H

#include <stdatomic.h>

#include "lang/program.h"

// Where the tensors of an operand's part are in the flat list of inputs. One that it lacks is 0.
typedef struct eg_part_places {
  int values, scale, zero, index;
} eg_part_places;

struct eg_problem {
  eg_declaration declaration;  // in its one spelling: no NULL, and truth values of 0 or 1
  const char *text;
  uint64_t text_hash;
  const eg_program *program;
  eg_signature signature;  // only the names are set

  const char **inputs;  // the flat list's names
  int input_count;
  eg_part_places parts[EG_OPERAND_COUNT][EG_MAX_B_PARTS];  // of a and of b
  int first_table, table_count;                            // the scales, zero points and indices

  atomic_int references;
};

// Side 0 is a, and side 1 is b.
static inline int eg_part_count(const eg_declaration *declaration, int side) {
  return side || declaration->summed ? declaration->b_count : 1;
}

static inline const eg_operand_kind *eg_kind_of(const eg_declaration *declaration, int side, int part) {
  return side ? &declaration->b[part] : declaration->a;
}

// "a", "b", "b[1]"...
const char *eg_part_name(int side, int part);

// The number of the side's part with this name, or -1.
int eg_part_named(int side, const char *name);

// The position of an input in the flat list, or -1.
int eg_input_named(const eg_problem *problem, const char *name);

// Checks and copies a declaration. The problem lives in the scope, and so must not be retained or destroyed.
const eg_problem *eg_declare(eg_scope *scope, const eg_declaration *theirs);

// Makes a public problem of what `read` returns. That runs in a scope of its own, which is then freed.
typedef eg_declaration eg_declaration_reader(eg_scope *scope, const void *context);
eg_status eg_problem_from(eg_declaration_reader *read, const void *context, const eg_problem **problem);

// ---- text.c ----

const char *eg_print_declaration(eg_scope *scope, const eg_declaration *declaration);
const char *eg_print_operand_kind(eg_scope *scope, const eg_operand_kind *kind);

// ---- arguments.c ----

// Raises an error unless the operands are of the kinds that the problem declares.
void eg_match_arguments(eg_scope *scope, const eg_problem *problem, const eg_arguments *arguments);

// The declaration that eg_problem_infer makes a problem of.
eg_declaration eg_infer_declaration(eg_scope *scope, const char *epilogue, const eg_arguments *examples,
                                    const eg_options *options);

#endif
