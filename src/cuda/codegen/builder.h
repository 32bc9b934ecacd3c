// Assembles one kernel: its constants, its parameter struct, the generated code, and the step that launches it.
//
// A kernel file includes "prelude.cuh" for all that. The prelude holds, in order, the constants, the family's
// config.cuh, which types and checks them, `struct params`, and then `code`.
#ifndef EG_CUDA_CODEGEN_BUILDER_H
#define EG_CUDA_CODEGEN_BUILDER_H

#include "base/text.h"
#include "cuda/backend.h"
#include "cuda/codegen/source.h"

// The kernels and steps of a program, while they are being made.
typedef struct eg_generator {
  eg_scope *scope;
  eg_syms *syms;
  const eg_options *options;
  const eg_target *target;
  eg_workspace *workspace;
  eg_cuda_program *program;
  eg_report *report;
  int stage;       // the position of the stage in hand
  bool anonymous;  // identifiers leave out the user's names, so that stages that are alike get equal texts
} eg_generator;

typedef struct eg_builder {
  eg_generator *generator;
  eg_scope *scope;
  eg_syms *syms;
  const char *name;
  bool wide;  // coordinates have 64 bits
  eg_text constants, code;
  const char *instruction;  // the text of "ptx/generated.cuh", for an instruction that depends on the tile
  struct eg_params_member *members;
  int member_count;
  eg_step step;        // the caller sets blocks, threads, shared_bytes and cluster
  const char *folder;  // of kernels/, with the kernel.cuh and the config.cuh
  int resident;        // the blocks that a multiprocessor's registers must hold
  eg_sym tiles;        // of a product
} eg_builder;

eg_builder *eg_builder_new(eg_generator *generator, const char *folder, const char *name, bool wide);

// `#define CONFIG_name value`. Every kernel of a family defines exactly the names that its config.cuh lists.
void eg_define(eg_builder *builder, const char *name, int64_t value);
void eg_define_text(eg_builder *builder, const char *name, const char *value);

// "BF16", as base.cuh spells it.
const char *eg_device_type(eg_scope *scope, eg_type type);

typedef enum eg_member_type { EG_MEMBER_COORD, EG_MEMBER_U32, EG_MEMBER_I64, EG_MEMBER_POINTER } eg_member_type;

// Adds a member to `struct params` (a pointer is a char *), and returns the expression that reads it: "p.name".
// Constants are passed like any other value, so that one compiled kernel serves many plans.
const char *eg_add_member(eg_builder *builder, eg_member_type type, const char *name, eg_sym value);

// Likewise for a tensor map, whose offset is filled in.
const char *eg_add_tensor_map(eg_builder *builder, const char *name, eg_tensor_map map);

// An expression for one mode of `coordinate` under a map. Sizes become members whose names start with `name`.
const char *eg_mode_index(eg_builder *builder, const char *name, const eg_map *map, int mode, const char *coordinate);

// Adds `INLINE i64 function(const params &p, coord i)`, a map's offset in elements, to the open struct `name`.
void eg_add_map_function(eg_builder *builder, const char *name, const char *function, const eg_map *map);

// Adds `INLINE type function(const params &p)`, a number of 32 bits, to the open struct `name`.
void eg_add_number(eg_builder *builder, const char *name, const char *type, const char *function, eg_sym value);

// Adds to the open struct `name`: TYPE, the functions batch, row and col, and
//   INLINE char *at(const params &p, coord batch, coord row, coord col), or for an index, INLINE u32 number(the same).
void eg_add_access(eg_builder *builder, const char *name, const eg_access *access, bool is_index);

// A C identifier that resembles the user's name and ends in the number, which makes it unique.
const char *eg_identifier(const eg_builder *builder, const char *name, int number);

// For blocks that add up their sums through the workspace: the members `partials`, which points to so many bytes, and
// `counters` and `nonce` (kernels/schedule/arrivals.cuh). With no counters, it takes no workspace.
void eg_add_partials(eg_builder *builder, eg_sym bytes, eg_sym counters);

// Inlines the includes of kernel.cuh, and appends the kernel and its step to the program.
void eg_builder_finish(eg_builder *builder, const char *purpose);

// ---- The parts of finishing, for joint.h ----

// The size and the alignment of `struct params`, if it had so many more members of 32 bits.
typedef struct eg_params_size {
  int bytes, alignment;
} eg_params_size;
eg_params_size eg_size_of_params(const eg_builder *builder, int more_words);

// Completes the step's parameters, and gives the text. With `common`, that is enclosed (source.h).
const char *eg_builder_text(eg_builder *builder, eg_assembly *common);

void eg_add_launch(eg_generator *generator, eg_kernel_source kernel, eg_step step, const char *purpose, int stages);

#endif
