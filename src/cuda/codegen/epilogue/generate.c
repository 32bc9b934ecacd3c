// Writes the epilogue's part of a kernel's prelude.
#include "cuda/codegen/addends.h"
#include "cuda/codegen/epilogue/epilogue.h"
#include "cuda/codegen/indexing.h"
#include "cuda/codegen/tma.h"

static const char *const role_names[EG_ROLE_COUNT] = {"ACCUMULATOR", "SCALAR",        "INDEX",         "PER_ROW",
                                                      "PER_COLUMN",  "BUFFERED",      "DIRECT",        "ACROSS_COLS",
                                                      "ACROSS_ROWS", "PER_COL_BLOCK", "PER_ROW_BLOCK", "CARRIED"};

typedef struct writer {
  eg_builder *builder;
  const eg_epilogue *epilogue;
  const eg_warp_tile *tile;
  const eg_epilogue_fit *fit;
  eg_text sources, sinks;
  int buffered_bytes[2];  // taken so far by inputs and by outputs
  int *buffer_offsets;    // by port
  int kept_for_sums;      // taken so far
  int *first_kept;        // by port
  bool tma_outputs;
} writer;

// Where addends are held, a port takes its twin's.
static void describe_load(writer *state, const char *name, const eg_port *port) {
  eg_add_access(state->builder, name, &port->access, false);
  eg_add_indexing(state->builder, name, &port->access);
  eg_add_addends(state->builder, name, &port->access);
  if (!port->access.addends.expected) return;
  const int number = (int)(port - state->epilogue->ports);
  const bool fetches = !state->fit->holds_addends || port->twin == number;
  state->first_kept[number] = fetches ? state->kept_for_sums : state->first_kept[port->twin];
  if (fetches) state->kept_for_sums += eg_kept_for_sums(port, state->tile, state->fit->holds_addends);
  eg_text_add(&state->builder->code, "  static constexpr int FETCHES = %d, FIRST_KEPT = %d;\n", fetches,
              state->first_kept[number]);
}

static void add_buffering(writer *state, const char *name, const eg_port *port) {
  eg_builder *builder = state->builder;
  const int piece = state->fit->piece_cols;
  const eg_lines layout = eg_port_lines(state->epilogue, port);
  const bool by_tma = builder->generator->target->tma && !builder->wide && port->tma_piece >= piece;
  eg_sym_assume(builder->syms, eg_lines_have_vectors(builder->syms, &layout, port->vector_bytes),
                "the lines of %s start and end at multiples of %d bytes", port->access.name, port->vector_bytes);
  int *offset = &state->buffer_offsets[(port->echoed ? port->echoed : port) - state->epilogue->ports];
  if (!port->echoed) {
    *offset = state->buffered_bytes[port->is_store];
    state->buffered_bytes[port->is_store] += eg_buffered_bytes(port, piece);
  }
  eg_text_add(&builder->code, "  static constexpr int TRANSPOSED = %d, VECTOR = %d, OFFSET = %d, BY_TMA = %d;\n",
              port->transposed, port->vector_bytes, *offset, by_tma);
  eg_text_add(&builder->code, "  static constexpr bool IS_CROWDED = %d;\n", port->is_crowded);
  eg_text_add(&builder->code, "  static constexpr int EVEN_LINES = %d, IS_ECHO = %d;\n",
              layout.axes[1].map.rank == 1 && !port->access.indexing, port->echoed != NULL);
  if (!by_tma) return;
  eg_add_tma(builder, name, port->access.name, &layout, port->transposed ? 16 : piece, port->transposed ? piece : 16,
             "int b, int r, int c");
  state->tma_outputs = true;
}

static void describe_registers(const writer *state, const eg_instruction *accum) {
  const bool swapped = state->epilogue->swapped;
  eg_text_add(&state->builder->code, "  static constexpr int ROW_PART = %d, COL_PART = %d;\n",
              swapped ? accum->b_part : accum->a_part, swapped ? accum->a_part : accum->b_part);
}

// It takes the place of the first accumulator, in the sweep before the first that takes it.
static void describe_carried(writer *state, const char *name, const eg_port *port) {
  const eg_instruction *accum = state->epilogue->stage->instructions;
  while (accum->kind != EG_I_ACCUM) accum++;
  describe_registers(state, accum);
  eg_text_add(&state->builder->code, "  static constexpr int TERM = %d, SWEEP = %d;\n",
              state->epilogue->function.term_port[port->position], __builtin_ctzll(port->sweeps) - 1);
  eg_text_add(&state->sinks, " f<%s>(__VA_ARGS__);", name);
}

static void describe_source(writer *state, const char *name, const eg_port *port) {
  eg_builder *builder = state->builder;
  const eg_epilogue *epilogue = state->epilogue;
  const eg_instruction *instruction = &epilogue->stage->instructions[port->position];
  const bool is_carried = port->role == EG_ROLE_CARRIED;
  eg_text_add(&builder->code, "  static constexpr int PORT = %d;\n  static constexpr u64 NEEDED_IN = 0x%llx;\n",
              (is_carried ? epilogue->function.carry_port : epilogue->function.in_port)[port->position],
              (unsigned long long)port->sweeps);
  eg_text_add(&state->sources, " f<%s>(__VA_ARGS__);", name);
  if (is_carried) {
    describe_carried(state, name, port);
  } else if (instruction->kind == EG_I_ACCUM) {
    describe_registers(state, instruction);
  } else if (instruction->kind == EG_I_SCALAR) {
    eg_text_add(&builder->code, "  INLINE value_bits bits(const params &p) { return %s; }\n",
                eg_add_member(builder, instruction->wide ? EG_MEMBER_I64 : EG_MEMBER_U32, name, instruction->bits));
  } else if (instruction->kind == EG_I_REDUCE) {
    const eg_op op = instruction->op;
    eg_text_add(&builder->code, "  static constexpr int OP = %s, TYPE = %s, TERM = %d, SWEEP = %d;\n",
                op == EG_OP_ADD       ? "SUM"
                : op == EG_OP_MAXIMUM ? "MAXIMUM"
                                      : "MINIMUM",
                eg_device_type(builder->scope, eg_instruction_type(instruction)),
                epilogue->function.term_port[port->position], epilogue->function.ready[port->position] - 1);
    eg_text_add(&builder->code, "  static constexpr int IN_ROUND = %d;\n", port->in_round);
    eg_text_add(&state->sinks, " f<%s>(__VA_ARGS__);", name);
  } else if (instruction->kind == EG_I_INDEX) {
    eg_add_access(builder, name, &port->access, true);
  } else {
    describe_load(state, name, port);
  }
}

static void describe_store(writer *state, const char *name, const eg_port *port) {
  const eg_epilogue *epilogue = state->epilogue;
  const bool per_point = epilogue->stage->stores[port->position].block.span == EG_POINT;
  eg_text_add(&state->builder->code, "  static constexpr int PORT = %d, SWEEP = %d;\n", port->position,
              per_point ? epilogue->store_sweep : epilogue->sweeps - 1);
  eg_text_add(&state->sinks, " f<%s>(__VA_ARGS__);", name);
  eg_add_access(state->builder, name, &port->access, false);
  eg_add_indexing(state->builder, name, &port->access);
}

static void describe_halves(writer *state, const eg_port *port) {
  eg_builder *builder = state->builder;
  const int odd_port = port->is_store ? port->odd_position : state->epilogue->function.in_port[port->odd_position];
  eg_text_add(&builder->code, "  static constexpr int HALF_TYPE = %s, ODD_PORT = %d;\n",
              port->half_type ? eg_device_type(builder->scope, port->half_type) : "0", odd_port);
  if (!port->half_type) return;
  eg_sym_assume(builder->syms, port->coupled, "the elements of %s lie in aligned couples", port->access.name);
}

static void describe(writer *state, const eg_port *port, int number) {
  eg_builder *builder = state->builder;
  const eg_role role = port->role == EG_ROLE_BUFFERED && !state->fit->buffered ? EG_ROLE_DIRECT : port->role;
  const char *meaning = port->access.name ? port->access.name : port->role == EG_ROLE_ACCUMULATOR ? "accum" : NULL;
  const char *name =
      eg_format(builder->scope, "%s_%s", port->is_store ? "to" : "from", eg_identifier(builder, meaning, number));
  eg_text_add(&builder->code, "struct %s {\n  static constexpr int ROLE = %s, NUMBER = %d;\n", name, role_names[role],
              port->number);
  if (port->is_store) {
    describe_store(state, name, port);
  } else {
    describe_source(state, name, port);
  }
  if (role == EG_ROLE_BUFFERED || role == EG_ROLE_DIRECT) describe_halves(state, port);
  if (role == EG_ROLE_BUFFERED) add_buffering(state, name, port);
  eg_text_add(&builder->code, "};\n\n");
}

static void define_tile(eg_builder *builder, const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  eg_syms *syms = builder->syms;
  const eg_sym whole_tiles = eg_sym_is_multiple(syms, epilogue->cols, tile->cols);
  eg_define(builder, "SWAPPED", epilogue->swapped);
  eg_define(builder, "WARPGROUPS", tile->warpgroups);
  eg_define(builder, "WARPGROUP_WARPS", tile->warpgroup_warps);
  eg_define(builder, "ATOMS", tile->atoms);
  eg_define(builder, "WARP_COLS", tile->cols);
  eg_define(builder, "ROW_PARTS", epilogue->row_parts);
  eg_define(builder, "COL_PARTS", epilogue->col_parts);
  eg_define(builder, "PAIRED_COLS", tile->paired_cols);
  eg_define(builder, "BLOCK_COLS", epilogue->col_block > 0 ? epilogue->col_block : tile->cols);
  eg_define(builder, "ROW_BLOCKS", eg_row_blocks(epilogue, tile));
  eg_define(builder, "SPREAD", eg_spread(epilogue, tile));
  eg_define(builder, "GANG", eg_gang(epilogue, tile));
  eg_define(builder, "RAGGED_COLS", epilogue->role_count[EG_ROLE_ACROSS_COLS] > 0 && whole_tiles != EG_SYM_ONE);
}

static void define_sweeps(eg_builder *builder, const eg_epilogue *epilogue, const eg_epilogue_fit *fit) {
  eg_define(builder, "ROW_INPUTS", epilogue->role_count[EG_ROLE_PER_ROW]);
  eg_define(builder, "COLUMN_INPUTS", epilogue->role_count[EG_ROLE_PER_COLUMN]);
  eg_define(builder, "COL_REDUCTIONS", epilogue->role_count[EG_ROLE_ACROSS_COLS]);
  eg_define(builder, "ROW_REDUCTIONS", epilogue->role_count[EG_ROLE_ACROSS_ROWS]);
  eg_define(builder, "ROW_BLOCK_OUTPUTS", epilogue->role_count[EG_ROLE_PER_ROW_BLOCK]);
  eg_define(builder, "ROUND_REDUCTIONS", epilogue->round_reductions);
  eg_define(builder, "SWEEPS", epilogue->sweeps);
  eg_define(builder, "LOAD_SWEEPS", fit->buffered ? epilogue->load_sweeps : 0);
  eg_define(builder, "FIRST_LOAD_SWEEP", epilogue->first_load_sweep);
  eg_define(builder, "STORE_SWEEP", epilogue->store_sweep);
  eg_define(builder, "PIECE_COLS", fit->piece_cols);
  eg_define(builder, "PIECE_ROUNDS", fit->rounds);
  eg_define(builder, "EARLY_VECTORS", fit->early_vectors);
  eg_define(builder, "HOLDS_ADDENDS", fit->holds_addends);
  eg_define(builder, "KEPT_PIECES", fit->buffered ? fit->kept_pieces : 0);
  eg_define(builder, "IN_DEPTH", fit->in_depth);
  eg_define(builder, "IN_BYTES", fit->in_bytes);
  eg_define(builder, "OUT_DEPTH", fit->out_depth);
  eg_define(builder, "OUT_BYTES", fit->out_bytes);
}

void eg_add_epilogue(eg_builder *builder, const eg_epilogue *epilogue, const eg_warp_tile *tile,
                     const eg_epilogue_fit *fit, int offset) {
  define_tile(builder, epilogue, tile);
  define_sweeps(builder, epilogue, fit);
  eg_define(builder, "EPILOGUE_OFFSET", offset);
  eg_define(builder, "HAS_STMATRIX", builder->generator->target->capability >= 90);
  eg_add_member(builder, EG_MEMBER_COORD, "rows", epilogue->rows);
  eg_add_member(builder, EG_MEMBER_COORD, "cols", epilogue->cols);
  eg_add_function(builder, epilogue->stage, &epilogue->function);

  writer state = {.builder = builder,
                  .epilogue = epilogue,
                  .tile = tile,
                  .fit = fit,
                  .buffer_offsets = EG_NEW(builder->scope, int, epilogue->port_count),
                  .first_kept = EG_NEW(builder->scope, int, epilogue->port_count),
                  .sources = {builder->scope},
                  .sinks = {builder->scope}};
  eg_text_add(&builder->code, "#include \"epilogue/roles.cuh\"\n#include \"reduce.cuh\"\n\n");
  for (int i = 0; i < epilogue->port_count; i++) describe(&state, &epilogue->ports[i], i);
  eg_define(builder, "TMA_OUTPUTS", state.tma_outputs);
  eg_define(builder, "KEPT_FOR_SUMS", state.kept_for_sums);
  eg_text_add(&builder->code, "#define FOR_SOURCES(f, ...)%s\n#define FOR_SINKS(f, ...)%s\n\n",
              eg_text_string(&state.sources), eg_text_string(&state.sinks));
}
