// Gives each of a stage's values its role and its sweeps.
#include "cuda/codegen/epilogue/epilogue.h"
#include "cuda/codegen/indexing.h"
#include "cuda/codegen/tma.h"
#include "lower/form.h"

enum { MOST_SWEEPS = 63, NARROWEST_ASYNC_COPY = 4, FEW_ROWS = 64 };

static eg_access oriented(eg_scope *scope, const eg_access *access, bool swapped) {
  eg_access result = *access;
  if (swapped) {
    result.row = access->col;
    result.col = access->row;
  }
  if (access->indexing) {
    eg_indexing *indexing = EG_COPY(scope, access->indexing, 1);
    indexing->entry = oriented(scope, &indexing->entry, swapped);
    result.indexing = indexing;
  }
  return result;
}

eg_lines eg_port_lines(const eg_epilogue *epilogue, const eg_port *port) {
  const eg_access *access = &port->access;
  const eg_lines_axis row = eg_axis(&access->row, epilogue->rows, "r"),
                      col = eg_axis(&access->col, epilogue->cols, "c");
  return (eg_lines){
      .address = access->base,
      .element_bytes = eg_type_bits(access->type) / 8,
      .axis_count = access->indexing ? 4 : 3,
      .axes = {
          port->transposed ? row : col, port->transposed ? col : row, {access->batch, "b"}, eg_indexed_axis(access)}};
}

static int widest_tma_piece(eg_syms *syms, const eg_lines *layout, bool transposed) {
  if (!eg_sym_could_assume(syms, eg_lines_suit_tma(syms, layout)) ||
      !eg_sym_could_assume(syms, eg_lines_have_runs(syms, layout, !transposed, 16))) {
    return 0;
  }
  int piece = 64;
  while (piece >= 16 && !eg_sym_could_assume(syms, eg_lines_have_runs(syms, layout, transposed, piece))) piece /= 2;
  return piece;
}

static void place_full_tensor(eg_syms *syms, const eg_epilogue *epilogue, eg_port *port) {
  port->role = EG_ROLE_DIRECT;
  port->transposed = !eg_map_is_contiguous(&port->access.col);
  const eg_lines layout = eg_port_lines(epilogue, port);
  // A group may start at any row of a, so no vector or box can rely on its alignment along M.
  const bool grouped = epilogue->stage->product->offsets.grouping == EG_GROUPS_SPLIT_M;
  if (layout.element_bytes > 4 || (grouped && port->transposed != epilogue->swapped)) return;
  if (eg_index_varies(&port->access, port->transposed) || eg_has_links(&port->access)) return;
  const int narrowest = port->is_store ? layout.element_bytes : NARROWEST_ASYNC_COPY;
  int bytes = 16;
  while (bytes >= narrowest && !eg_sym_could_assume(syms, eg_lines_have_vectors(syms, &layout, bytes))) bytes /= 2;
  if (bytes < narrowest) return;
  port->role = EG_ROLE_BUFFERED;
  port->vector_bytes = bytes;
  if (!port->is_store || port->access.indexing || bytes < 16 || (grouped && layout.axes[1].map.rank > 1)) return;
  port->tma_piece = widest_tma_piece(syms, &layout, port->transposed);
}

// Records the block's length, and returns whether it lies across the tensor cores' columns.
static bool note_block(eg_epilogue *epilogue, eg_block block) {
  const bool across_cols = (block.span == EG_ACROSS_COLS) != epilogue->swapped;
  *(across_cols ? &epilogue->col_block : &epilogue->row_block) = block.length;
  return across_cols;
}

// Joins a DIRECT port to an earlier one, if together they can be buffered.
static bool complete_couple(eg_syms *syms, eg_epilogue *epilogue, const eg_port *port) {
  for (int i = 0; i < epilogue->port_count; i++) {
    eg_port couple;
    if (epilogue->ports[i].role != EG_ROLE_DIRECT || !eg_couple_ports(syms, &epilogue->ports[i], port, &couple))
      continue;
    place_full_tensor(syms, epilogue, &couple);
    if (couple.role != EG_ROLE_BUFFERED) continue;
    epilogue->role_count[EG_ROLE_DIRECT]--;
    couple.number = epilogue->role_count[EG_ROLE_BUFFERED]++;
    epilogue->ports[i] = couple;
    return true;
  }
  return false;
}

static void add_port(eg_syms *syms, eg_epilogue *epilogue, eg_port port) {
  port.odd_position = port.position;
  if (port.role == EG_ROLE_DIRECT && complete_couple(syms, epilogue, &port)) return;
  port.number = epilogue->role_count[port.role]++;
  *EG_PUSH(syms->scope, epilogue->ports, epilogue->port_count) = port;
}

// A mean has two sums of the same elements.
static int find_twin(const eg_syms *syms, const eg_epilogue *epilogue, eg_access access) {
  for (int i = 0; access.addends.expected && i < epilogue->port_count; i++) {
    access.addends.factor = epilogue->ports[i].access.addends.factor;
    if (eg_access_equal(syms, &access, &epilogue->ports[i].access)) return i;
  }
  return epilogue->port_count;
}

static void add_source(eg_syms *syms, eg_epilogue *epilogue, int position) {
  const eg_instruction *instruction = &epilogue->stage->instructions[position];
  eg_port port = {.position = position};
  if (instruction->access) port.access = oriented(syms->scope, instruction->access, epilogue->swapped);
  port.twin = find_twin(syms, epilogue, port.access);
  switch (instruction->kind) {
    case EG_I_ACCUM: port.role = EG_ROLE_ACCUMULATOR; break;
    case EG_I_SCALAR: port.role = EG_ROLE_SCALAR; break;
    case EG_I_INDEX: port.role = EG_ROLE_INDEX; break;
    case EG_I_REDUCE:
      port.role = note_block(epilogue, instruction->block) ? EG_ROLE_ACROSS_COLS : EG_ROLE_ACROSS_ROWS;
      break;
    default:
      port.role = eg_access_varies(&port.access, false) ? EG_ROLE_PER_COLUMN : EG_ROLE_PER_ROW;
      if (port.role == EG_ROLE_PER_COLUMN && eg_access_varies(&port.access, true))
        place_full_tensor(syms, epilogue, &port);
  }
  add_port(syms, epilogue, port);
}

static void add_store(eg_syms *syms, eg_epilogue *epilogue, int position) {
  const eg_store *store = &epilogue->stage->stores[position];
  eg_port port = {
      .position = position, .is_store = true, .access = oriented(syms->scope, &store->access, epilogue->swapped)};
  if (store->block.span == EG_POINT) {
    place_full_tensor(syms, epilogue, &port);
  } else {
    port.role = note_block(epilogue, store->block) ? EG_ROLE_PER_COL_BLOCK : EG_ROLE_PER_ROW_BLOCK;
  }
  add_port(syms, epilogue, port);
}

static bool fill_buffers_alike(const eg_stage *stage, const eg_port *x, const eg_port *y) {
  return x->access.type == y->access.type && x->half_type == y->half_type && x->transposed == y->transposed &&
         stage->stores[x->position].value == stage->stores[y->position].value &&
         stage->stores[x->odd_position].value == stage->stores[y->odd_position].value;
}

static void find_echoes(eg_epilogue *epilogue) {
  for (eg_port *port = epilogue->ports; port < epilogue->ports + epilogue->port_count; port++) {
    for (const eg_port *earlier = epilogue->ports; earlier < port && port->is_store && eg_has_buffer(port); earlier++) {
      if (earlier->is_store && eg_has_buffer(earlier) && fill_buffers_alike(epilogue->stage, earlier, port))
        port->echoed = earlier;
    }
  }
}

static bool is_full_size(const eg_port *port) { return port->role == EG_ROLE_BUFFERED || port->role == EG_ROLE_DIRECT; }

static uint64_t sweeps_of(const eg_port *port, const uint64_t *needed) {
  return needed[port->position] | needed[port->odd_position];
}

static int sweeps_spanned(uint64_t sweeps) { return sweeps ? 64 - __builtin_clzll(sweeps) : 0; }

static int larger(int x, int y) { return x > y ? x : y; }

static const uint64_t *needs_of(eg_scope *scope, const eg_stage *stage, const uint64_t *wanted, const uint64_t *taken) {
  uint64_t *needed = EG_COPY(scope, wanted, stage->instruction_count);
  eg_hand_down_needs(stage, taken, needed);
  return needed;
}

static void add_carried(eg_scope *scope, eg_epilogue *epilogue, const uint64_t *taken) {
  for (int i = 0; i < epilogue->stage->instruction_count; i++) {
    if (!taken[i]) continue;
    eg_function_carry(&epilogue->function, i);
    *EG_PUSH(scope, epilogue->ports, epilogue->port_count) = (eg_port){
        .role = EG_ROLE_CARRIED, .position = i, .number = epilogue->role_count[EG_ROLE_CARRIED]++, .sweeps = taken[i]};
  }
}

// Blocks are stored in the last sweep. Points are stored as early as they are known, but not before the last sweep that
// reads a full-size input, which they may overwrite.
static void assign_sweeps(eg_scope *scope, eg_epilogue *epilogue) {
  const eg_stage *stage = epilogue->stage;
  const int *ready = epilogue->function.ready;
  for (int i = 0; i < stage->instruction_count; i++) epilogue->sweeps = larger(epilogue->sweeps, ready[i] + 1);
  if (epilogue->sweeps > MOST_SWEEPS) {
    eg_raise(scope, EG_UNSUPPORTED, "the epilogue chains more than %d reductions", MOST_SWEEPS - 1);
  }
  uint64_t *wanted = EG_NEW(scope, uint64_t, (size_t)stage->instruction_count);
  for (int i = 0; i < stage->instruction_count; i++) {
    if (stage->instructions[i].kind == EG_I_REDUCE) wanted[stage->instructions[i].args[0]] |= 1ULL << (ready[i] - 1);
  }
  for (int s = 0; s < stage->store_count; s++) {
    const eg_store *store = &stage->stores[s];
    if (store->block.span != EG_POINT) wanted[store->value] |= 1ULL << (epilogue->sweeps - 1);
    if (store->block.span == EG_POINT) epilogue->store_sweep = larger(epilogue->store_sweep, ready[store->value]);
  }
  const uint64_t *needed = needs_of(scope, stage, wanted, NULL);
  for (int i = 0; i < epilogue->port_count; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (port->is_store || !is_full_size(port)) continue;
    epilogue->store_sweep = larger(epilogue->store_sweep, sweeps_spanned(sweeps_of(port, needed)) - 1);
  }
  for (int s = 0; s < stage->store_count; s++) {
    if (stage->stores[s].block.span == EG_POINT) wanted[stage->stores[s].value] |= 1ULL << epilogue->store_sweep;
  }
  const uint64_t *taken = eg_choose_carried(scope, stage, wanted, epilogue->sweeps);
  needed = needs_of(scope, stage, wanted, taken);
  uint64_t loading = 0;
  for (int i = 0; i < epilogue->port_count; i++) {
    eg_port *port = &epilogue->ports[i];
    if (port->is_store) continue;
    port->sweeps = sweeps_of(port, needed);
    if (port->role == EG_ROLE_BUFFERED) loading |= port->sweeps;
  }
  epilogue->first_load_sweep = loading ? __builtin_ctzll(loading) : 0;
  epilogue->load_sweeps = sweeps_spanned(loading) - epilogue->first_load_sweep;
  add_carried(scope, epilogue, taken);
}

static void number_within_rounds(eg_epilogue *epilogue) {
  int counts[MOST_SWEEPS] = {0};
  for (eg_port *port = epilogue->ports; port < epilogue->ports + epilogue->port_count; port++) {
    if (port->role != EG_ROLE_ACROSS_COLS) continue;
    port->in_round = counts[epilogue->function.ready[port->position]]++;
    epilogue->round_reductions = larger(epilogue->round_reductions, port->in_round + 1);
  }
}

static bool reduces_wide_rows(const eg_syms *syms, const eg_stage *stage) {
  if (eg_sym_example(syms, stage->cols) <= EG_CUDA_WIDEST_TILE / stage->product->b.parts) return false;
  for (int i = 0; i < stage->instruction_count; i++) {
    const eg_instruction *instruction = &stage->instructions[i];
    if (instruction->kind == EG_I_REDUCE && instruction->block.length == EG_WHOLE) return true;
  }
  return false;
}

// The length after which a map repeats itself, or 0.
static int64_t cycle_of(const eg_syms *syms, const eg_map *map) {
  if (map->rank < 2 || map->stride[0] != EG_SYM_ZERO) return 0;
  int64_t length = 1;
  for (int mode = 1; mode < map->rank; mode++) {
    if (!eg_sym_is_constant(syms, map->size[mode])) return 0;
    length *= eg_sym_example(syms, map->size[mode]);
  }
  return length;
}

static int64_t common_cycle(const eg_syms *syms, const eg_epilogue *epilogue) {
  int64_t longest = 0;
  for (int i = 0; i < epilogue->port_count; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (port->is_store || port->role != EG_ROLE_BUFFERED) continue;
    const int64_t own = eg_index_varies(&port->access, false) ? 0 : cycle_of(syms, &port->access.col);
    if (own == 0 || (longest % own != 0 && own % longest != 0)) return 0;
    if (own > longest) longest = own;
  }
  return longest;
}

static const eg_map *map_along_n(const eg_epilogue *epilogue, const eg_port *port) {
  return epilogue->swapped ? &port->access.row : &port->access.col;
}

static double distinct_share(const eg_syms *syms, const eg_epilogue *epilogue, const eg_port *port) {
  const eg_map *map = map_along_n(epilogue, port);
  const int64_t repeats = cycle_of(syms, map) ? eg_sym_example(syms, map->size[0]) : 1;
  return repeats > 1 ? 1 / (double)repeats : 1;
}

// In decoding, a table that repeats for each head is so small that L2 serves the blocks in turn. And the tensor maps of
// repeated heads would leave a joint launch no room for its other stages.
static void adapt_to_few_rows(const eg_syms *syms, eg_epilogue *epilogue) {
  if (eg_sym_example(syms, epilogue->stage->rows) > FEW_ROWS) return;
  eg_port *const end = epilogue->ports + epilogue->port_count;
  bool has_echoes = false;
  for (const eg_port *port = epilogue->ports; port < end; port++) has_echoes |= port->echoed != NULL;
  for (eg_port *port = epilogue->ports; port < end; port++) {
    port->is_crowded = !port->is_store && cycle_of(syms, map_along_n(epilogue, port)) > 0;
    if (has_echoes) port->tma_piece = 0;
  }
}

static void estimate_work(const eg_syms *syms, eg_epilogue *epilogue, const eg_options *options) {
  const int cost = epilogue->spreads ? eg_cost_within_row(syms->scope, epilogue->stage) : epilogue->function.cost;
  epilogue->instructions = cost * (options->precise ? 3 : 1);
  for (int i = 0; i < epilogue->port_count; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (port->role == EG_ROLE_ACROSS_ROWS) epilogue->instructions += 3;
    if (!is_full_size(port)) continue;
    const double bytes = eg_type_bits(port->access.type) / 8.0, distinct = distinct_share(syms, epilogue, port);
    epilogue->bytes += bytes * distinct;
    epilogue->repeated_bytes += bytes * (1 - distinct);
    if (!port->echoed) epilogue->instructions += (port->half_type != EG_NO_TYPE) + (port->role == EG_ROLE_BUFFERED);
    epilogue->instructions += port->role == EG_ROLE_DIRECT ? EG_DIRECT_ACCESS_COST : port->vector_bytes < 8 ? 6 : 0;
  }
}

const eg_epilogue *eg_analyse_epilogue(eg_syms *syms, const eg_options *options, const eg_stage *stage, bool swapped) {
  const eg_product *product = stage->product;
  const bool spreads = reduces_wide_rows(syms, stage);
  if (spreads) stage = eg_store_rounded_values(syms->scope, stage);
  eg_epilogue *epilogue = EG_NEW(syms->scope, eg_epilogue, 1);
  *epilogue = (eg_epilogue){.stage = stage,
                            .swapped = swapped,
                            .rows = swapped ? stage->cols : stage->rows,
                            .cols = swapped ? stage->rows : stage->cols,
                            .row_parts = swapped ? product->b.parts : product->a.parts,
                            .col_parts = swapped ? product->a.parts : product->b.parts,
                            .function = eg_function_analyse(syms, stage),
                            .sweeps = 1,
                            .spreads = spreads,
                            .row_block = EG_PER_TILE,
                            .col_block = EG_PER_TILE};
  epilogue->example_rows = eg_sym_example(syms, epilogue->rows);
  epilogue->example_cols = eg_sym_example(syms, epilogue->cols);
  for (int i = 0; i < stage->instruction_count; i++) {
    if (epilogue->function.in_port[i] >= 0) add_source(syms, epilogue, i);
  }
  for (int s = 0; s < stage->store_count; s++) add_store(syms, epilogue, s);
  assign_sweeps(syms->scope, epilogue);
  find_echoes(epilogue);  // it points to ports, so none may be added afterwards
  if (spreads) number_within_rounds(epilogue);
  epilogue->input_cycle = common_cycle(syms, epilogue);
  adapt_to_few_rows(syms, epilogue);
  estimate_work(syms, epilogue, options);
  return epilogue;
}
