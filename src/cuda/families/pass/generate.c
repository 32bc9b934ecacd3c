#include "cuda/families/pass/pass.h"

#include "cuda/codegen/addends.h"
#include "cuda/codegen/indexing.h"
#include "cuda/families/pass/shape.h"

// Below this, coordinates can overshoot by a whole block of threads and still fit 32 bits.
enum { NARROW_LIMIT = 1 << 30 };

typedef struct pass {
  eg_builder *builder;
  const eg_stage *stage;
  eg_function function;
  eg_pass_shape shape;
} pass;

static void add_to_list(eg_text *list, const char *name) { eg_text_add(list, "%s%s", list->length ? ", " : "", name); }

// How a patch's runs along one axis can move (kernels/pass/patch.cuh), or NULL if only by elements.
static const char *method_along(eg_syms *syms, const eg_access *access, bool down, int run, bool is_store) {
  const eg_map *along = down ? &access->row : &access->col;
  int bytes = eg_type_bits(access->type) / 8;
  if (bytes > 4 || run * bytes < 4 || run == 1) return NULL;
  if (eg_sym_assume(syms, eg_runs_are_aligned(syms, access, down, run),
                    "the lines of %s start at multiples of %d bytes", access->name ? access->name : "a tensor",
                    run * bytes < 16 ? run * bytes : 16)) {
    return "ALIGNED";
  }
  const bool is_one_line = along->rank == 1 && eg_map_is_contiguous(along) && !eg_index_varies(access, down);
  return !is_store && bytes < 4 && is_one_line && !eg_has_links(access) ? "SHIFTED" : NULL;
}

static void add_tensor(const pass *state, const char *name, const eg_access *access, int port, bool is_store,
                       bool by_runs) {
  eg_builder *builder = state->builder;
  const char *across = NULL, *down = NULL;
  if (by_runs) across = method_along(builder->syms, access, false, state->shape.patch_cols, is_store);
  if (by_runs && !across) down = method_along(builder->syms, access, true, state->shape.patch_rows, is_store);
  const char *method = across ? across : down;
  eg_text_add(&builder->code, "struct %s {\n", name);
  eg_add_access(builder, name, access, false);
  eg_add_indexing(builder, name, access);
  if (!is_store) eg_add_addends(builder, name, access);
  eg_text_add(&builder->code, "  static constexpr int PORT = %d, METHOD = %s;\n", port,
              method ? method : "BY_ELEMENTS");
  eg_text_add(&builder->code, "  static constexpr bool ONE_ROW = %d, ONE_COL = %d;\n",
              !is_store && eg_is_same_along(builder->syms, access, true, state->shape.patch_rows),
              !is_store && eg_is_same_along(builder->syms, access, false, state->shape.patch_cols));
  eg_text_add(&builder->code, "  static constexpr bool HAS_COLS = %d, RUNS_DOWN = %d;\n};\n\n",
              is_store || eg_access_varies(access, false), down != NULL);
}

static void add_reduction(const pass *state, const char *name, int position) {
  const eg_instruction *instruction = &state->stage->instructions[position];
  const char *op = instruction->op == EG_OP_ADD ? "SUM" : instruction->op == EG_OP_MAXIMUM ? "MAXIMUM" : "MINIMUM";
  eg_text_add(&state->builder->code,
              "struct %s {\n  static constexpr int OP = %s, PORT = %d, TERM = %d, SWEEP = %d, TYPE = %s;\n};\n\n", name,
              op, state->function.in_port[position], state->function.term_port[position],
              state->function.ready[position] - 1,
              eg_device_type(state->builder->scope, eg_instruction_type(instruction)));
}

static bool loads_runs(const eg_access *access) {
  return !access->addends.expected && !(eg_has_links(access) && eg_type_bits(access->type) < 16);
}

static void add_sources(const pass *state) {
  eg_builder *builder = state->builder;
  eg_text loads = {builder->scope}, reductions = {builder->scope}, numbers = {builder->scope};
  for (int i = 0; i < state->stage->instruction_count; i++) {
    const eg_instruction *instruction = &state->stage->instructions[i];
    int port = state->function.in_port[i];
    if (port < 0) continue;
    bool has_access = instruction->kind == EG_I_LOAD || instruction->kind == EG_I_INDEX;
    const char *name = eg_identifier(builder, has_access ? instruction->access->name : NULL, i);
    name = eg_format(builder->scope, "in_%s", name);
    if (instruction->kind == EG_I_LOAD) {
      add_tensor(state, name, instruction->access, port, false, loads_runs(instruction->access));
      add_to_list(&loads, name);
    } else if (instruction->kind == EG_I_REDUCE) {
      add_reduction(state, name, i);
      add_to_list(&reductions, name);
    } else if (instruction->kind == EG_I_INDEX) {
      eg_text_add(&builder->code, "struct %s {\n", name);
      eg_add_access(builder, name, instruction->access, true);
      eg_text_add(&builder->code, "};\n\n");
      eg_text_add(&numbers, "  in[%d] = %s::number(p, b, r, c);\n", port, name);
    } else {
      eg_text_add(&numbers, "  in[%d] = %s;\n", port,
                  eg_add_member(builder, instruction->wide ? EG_MEMBER_I64 : EG_MEMBER_U32, name, instruction->bits));
    }
  }
  eg_text_add(&builder->code,
              "INLINE void read_numbers(const params &p, coord b, coord r, coord c, value_bits *in) {\n%s}\n\n",
              eg_text_string(&numbers));
  eg_define_text(builder, "PASS_LOADS", eg_text_string(&loads));
  eg_define_text(builder, "PASS_REDUCTIONS", eg_text_string(&reductions));
}

static void add_stores(const pass *state) {
  eg_builder *builder = state->builder;
  eg_text of_points = {builder->scope}, of_blocks = {builder->scope};
  for (int s = 0; s < state->stage->store_count; s++) {
    const eg_store *store = &state->stage->stores[s];
    const char *name = eg_format(builder->scope, "out_%s", eg_identifier(builder, store->access.name, s));
    add_tensor(state, name, &store->access, s, true, store->block.span == EG_POINT);
    add_to_list(store->block.span == EG_POINT ? &of_points : &of_blocks, name);
  }
  eg_define_text(builder, "POINT_STORES", eg_text_string(&of_points));
  eg_define_text(builder, "BLOCK_STORES", eg_text_string(&of_blocks));
}

static void define_shape(const pass *state, int segment_cols) {
  eg_builder *builder = state->builder;
  const eg_pass_shape *shape = &state->shape;
  eg_define(builder, "PATCH_ROWS", shape->patch_rows);
  eg_define(builder, "PATCH_COLS", shape->patch_cols);
  eg_define(builder, "STEP_PATCHES", shape->steps);
  eg_define(builder, "LANES", shape->lanes);
  eg_define(builder, "TEAMS", shape->teams);
  eg_define(builder, "RESIDENT", shape->resident);
  eg_define(builder, "TEAMS_FIRST", shape->teams_first);
  eg_define(builder, "SEGMENT_COLS", segment_cols);
  eg_define(builder, "SWEEPS", shape->sweeps);
  eg_define(builder, "KEPT", shape->kept);
  eg_define(builder, "COPIES", shape->copies);
  eg_define(builder, "WHOLE_PATCHES",
            shape->large || eg_sym_is_multiple(builder->syms, state->stage->cols, shape->patch_cols) == EG_SYM_ONE);
  eg_define(builder, "WHOLE_STRIPS", shape->large);
}

static const char *name_of(const eg_generator *generator, const eg_pass_shape *shape) {
  const char *job = shape->block.span != EG_POINT ? "reduce" : shape->copies ? "copy" : "map";
  return eg_format(generator->scope, "sm%s_pass_%s_%dx%d_%dx%d%s", generator->target->name + sizeof "sm", job,
                   shape->patch_rows, shape->patch_cols, shape->teams, shape->lanes, shape->teams_first ? "_down" : "");
}

void eg_generate_pass(eg_generator *generator, const eg_stage *stage, const char *purpose) {
  eg_syms *syms = generator->syms;
  pass state = {.stage = stage, .function = eg_function_analyse(syms, stage)};
  state.shape = eg_choose_pass_shape(generator, stage, &state.function);
  const eg_pass_shape *shape = &state.shape;

  int segment_cols =
      shape->block.span == EG_POINT ? shape->lanes * shape->steps * shape->patch_cols : shape->block.length;
  eg_sym segments = segment_cols == EG_WHOLE ? EG_SYM_ONE : eg_sym_blocks(syms, stage->cols, segment_cols);
  eg_sym strips = eg_sym_blocks(syms, stage->rows, shape->patch_rows);
  eg_sym jobs = eg_sym_mul(syms, eg_sym_mul(syms, strips, segments), stage->batches);
  eg_sym largest = eg_sym_max(syms, jobs, eg_sym_max(syms, stage->rows, stage->cols));
  bool narrow = eg_sym_assume(syms, eg_sym_less(syms, largest, eg_sym_constant(syms, NARROW_LIMIT)),
                              "a pass has fewer than 2^30 rows, columns and segments");

  eg_builder *builder = state.builder = eg_builder_new(generator, "pass", name_of(generator, shape), !narrow);
  eg_add_member(builder, EG_MEMBER_COORD, "rows", stage->rows);
  eg_add_member(builder, EG_MEMBER_COORD, "cols", stage->cols);
  eg_add_member(builder, EG_MEMBER_COORD, "strips", strips);
  eg_add_member(builder, EG_MEMBER_COORD, "segments", segments);
  eg_add_member(builder, EG_MEMBER_COORD, "jobs", jobs);
  define_shape(&state, segment_cols);
  eg_define(builder, "BATCHED", stage->batches != EG_SYM_ONE);
  eg_add_function(builder, stage, &state.function);
  eg_text_add(&builder->code, "#include \"pass/patch.cuh\"\n#include \"reduce.cuh\"\n\n");
  add_sources(&state);
  add_stores(&state);

  builder->step.threads = shape->lanes * shape->teams;
  builder->step.blocks = eg_sym_blocks(syms, jobs, shape->teams);
  builder->step.shared_bytes =
      shape->block.span == EG_POINT ? 0 : builder->step.threads * shape->patch_rows * state.function.value_bytes;
  eg_builder_finish(builder, purpose);
}
