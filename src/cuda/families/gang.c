#include "cuda/families/gang.h"

#include "cuda/codegen/lines.h"
#include "cuda/families/pass/pass.h"

enum { ATOM_ROWS = 16, ATOM_WORDS = 2 * ATOM_ROWS, WORD_BYTES = 4 };

void eg_add_posts(eg_builder *builder, const eg_epilogue *epilogue, int gang) {
  eg_syms *syms = builder->syms;
  const eg_sym atoms_down = eg_sym_blocks(syms, epilogue->rows, ATOM_ROWS);
  const eg_sym atoms = eg_sym_mul(syms, epilogue->stage->batches, atoms_down);
  const eg_sym words = eg_sym_constant(syms, (int64_t)epilogue->role_count[EG_ROLE_ACROSS_COLS] * gang * ATOM_WORDS);
  const eg_sym bytes = eg_sym_times(syms, eg_sym_mul(syms, atoms, words), WORD_BYTES);
  const eg_access posts = {.name = "posts",
                           .type = EG_I32,
                           .base = eg_workspace_take(builder->generator->workspace, bytes),
                           .row = eg_strided(atoms, words),
                           .col = eg_strided(words, EG_SYM_ONE)};
  eg_add_member(builder, EG_MEMBER_COORD, "atoms_down", atoms_down);
  eg_add_member(builder, EG_MEMBER_POINTER, "posts", posts.base);

  eg_stage zeroing = {.batches = EG_SYM_ONE, .rows = atoms, .cols = words};
  *EG_PUSH(builder->scope, zeroing.instructions, zeroing.instruction_count) =
      (eg_instruction){.kind = EG_I_SCALAR, .integer = true, .bits = EG_SYM_ZERO};
  *EG_PUSH(builder->scope, zeroing.stores, zeroing.store_count) = (eg_store){.access = posts};
  eg_generate_pass(builder->generator, &zeroing, "zeroes the words through which a gang exchanges its shares of a row");
}
