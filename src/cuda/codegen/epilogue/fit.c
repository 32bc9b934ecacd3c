// Fits an epilogue to a warp's tile: the size of its pieces, its buffers, and whether the registers suffice.
#include "cuda/codegen/epilogue/epilogue.h"

#include "cuda/fitted.h"

static const struct {
  int piece_cols, in_depth, out_depth;
} buffering_levels[EG_BUFFERING_LEVELS] = {{64, 3, 2}, {64, 2, 2}, {64, 2, 1}, {32, 2, 2}, {32, 2, 1}, {16, 1, 1}};

enum {
  BOOKKEEPING_REGISTERS = 22,  // addresses, counters and the function's own temporaries
  NARROW_COPY_REGISTERS = 10,  // a lane that moves less than 16 bytes at a time has more addresses
  WIDE_VALUE_REGISTERS = 32,   // a wide value cannot take the place of its accumulator
  ROLLING_REGISTERS = 40,      // with fewer to spare, ptxas moves the sums between rounds by way of memory
  MOST_EARLY_REGISTERS = 12,
  HOLDING_MARGIN_REGISTERS = 8,       // the main loop's own count is only an estimate
  UNROLLED_INSTRUCTIONS = 1200,       // take about half a second to compile
  MOST_UNROLLED_INSTRUCTIONS = 5000,  // beyond this the code outgrows its cache
  MOST_BUFFER_BYTES = 72 * 1024,
  EXCHANGE_CLOCKS = 600,  // for a round's shares to cross the cluster, from its slowest block; not fitted to timings
  GANG_CLOCKS = 1500,     // for those of 16 blocks to come through L2
};

int eg_buffered_bytes(const eg_port *port, int piece_cols) {
  const int bytes = 16 * piece_cols * eg_type_bits(port->access.type) / 8;
  return (bytes + 1023) / 1024 * 1024;  // the swizzle repeats every 1024 bytes
}

// Several fit only where each warp has one atom, since a warp's atoms do not follow each other.
int eg_row_blocks(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  const int rows = tile->warpgroup_warps * 16, length = epilogue->row_block;
  return tile->atoms == 1 && length > 0 && length % 16 == 0 && rows % length == 0 ? rows / length : 1;
}

static int row_tiles(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  return epilogue->spreads && tile->may_spread ? (int)((epilogue->example_cols + tile->cols - 1) / tile->cols) : 1;
}

int eg_spread(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  return tile->in_gang ? 1 : row_tiles(epilogue, tile);
}

int eg_gang(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  return tile->in_gang ? row_tiles(epilogue, tile) : 1;
}

// As in kernels/epilogue/config.cuh.
static int warp_mailbox_bytes(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  enum { MAILBOXES = 2, BARRIER_BYTES = 16 };
  const int shares = epilogue->round_reductions * tile->atoms * 16 * eg_spread(epilogue, tile);
  return eg_spread(epilogue, tile) > 1 ? MAILBOXES * (shares * epilogue->function.value_bytes + BARRIER_BYTES) : 0;
}

static const char *gang_mismatch(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  if (epilogue->function.value_bytes > 4) return "a gang exchanges no wide values";
  if (epilogue->stage->product->offsets.grouping != EG_NO_GROUPS) return "the tiles of groups form no gangs";
  return tile->may_spread && eg_gang(epilogue, tile) <= EG_MOST_GANG ? NULL : "no gang of its tiles holds a row";
}

static const char *block_mismatch(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  if (tile->in_gang) return gang_mismatch(epilogue, tile);
  if (epilogue->spreads) {
    return tile->may_spread && eg_spread(epilogue, tile) <= EG_MOST_CLUSTER ? NULL
                                                                            : "no cluster of its tiles holds a row";
  }
  const int rows = tile->warpgroup_warps * tile->atoms * 16;
  const bool rows_fit =
      epilogue->row_block == EG_WHOLE
          ? epilogue->example_rows <= rows
          : epilogue->row_block == EG_PER_TILE || epilogue->row_block * eg_row_blocks(epilogue, tile) == rows;
  const bool cols_fit = epilogue->col_block == EG_WHOLE
                            ? epilogue->example_cols <= tile->cols
                            : epilogue->col_block == EG_PER_TILE || tile->cols % epilogue->col_block == 0;
  return rows_fit && cols_fit ? NULL : "its tile does not hold whole blocks of the reduction";
}

static int col_blocks(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  return epilogue->col_block > 0 ? tile->cols / epilogue->col_block : 1;
}

// The rows or columns of a vector that a thread fetches, if `sharers` threads take part in each column.
static int vector_elements(const eg_port *port, const eg_warp_tile *tile, int sharers) {
  const int at_once = tile->warpgroup_warps * 32 / sharers;
  if (port->role == EG_ROLE_PER_ROW) return tile->atoms * 2;
  return port->role == EG_ROLE_PER_COLUMN ? (tile->cols + at_once - 1) / at_once : 0;
}

int eg_kept_for_sums(const eg_port *port, const eg_warp_tile *tile, bool holds_addends) {
  const int runs = port->access.addends.expected / (EG_SHARES * EG_ADDEND_RUN);
  return vector_elements(port, tile, EG_SHARES) * (holds_addends ? runs : 1);
}

static int vector_registers(const eg_epilogue *epilogue, const eg_warp_tile *tile, bool holds_addends) {
  int registers = 0;
  for (int i = 0; i < epilogue->port_count; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (!port->access.addends.expected) {
      registers += vector_elements(port, tile, 1) * epilogue->function.value_bytes / 4;
    } else if (!holds_addends || port->twin == i) {
      registers += eg_kept_for_sums(port, tile, holds_addends) * (holds_addends ? EG_ADDEND_RUN : 1);
    }
  }
  return registers;
}

// Addends that are not held are added as they arrive, which takes one trip to memory.
static void place_vectors(const eg_epilogue *epilogue, const eg_warp_tile *tile, eg_epilogue_fit *fit) {
  const int held = vector_registers(epilogue, tile, true), added = vector_registers(epilogue, tile, false);
  bool has_addends = false;
  for (int i = 0; i < epilogue->port_count; i++) has_addends |= epilogue->ports[i].access.addends.expected > 0;
  fit->holds_addends = has_addends && held + HOLDING_MARGIN_REGISTERS <= tile->idle_registers;
  fit->early_vectors = fit->holds_addends || added <= MOST_EARLY_REGISTERS;
  if (has_addends) fit->clocks += eg_fitted->epilogue_instruction * held;
  if (has_addends && !fit->holds_addends) fit->clocks += eg_fitted->epilogue_load_latency;
}

static int registers_needed(const eg_epilogue *epilogue, const eg_warp_tile *tile, int piece_cols) {
  const int *count = epilogue->role_count;
  int words = count[EG_ROLE_ACROSS_ROWS] * 2 +
              (count[EG_ROLE_DIRECT] + count[EG_ROLE_PER_COLUMN] > 0 ? 2 : 0);  // for every eight columns
  bool narrow = false;
  for (int i = 0; i < epilogue->port_count; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (!eg_has_buffer(port)) continue;
    words += eg_type_bits(port->access.type) > 16 ? 4 : 2;
    narrow |= port->vector_bytes < 16;
  }
  const int values = words * piece_cols / 8 + count[EG_ROLE_PER_ROW] * tile->atoms * 2 +
                     count[EG_ROLE_ACROSS_COLS] * tile->atoms * 2 * col_blocks(epilogue, tile);
  const bool wide = epilogue->function.value_bytes == 8;
  return BOOKKEEPING_REGISTERS + (narrow ? NARROW_COPY_REGISTERS : 0) +
         (wide ? WIDE_VALUE_REGISTERS + 2 * values : values);
}

static void size_buffers(const eg_epilogue *epilogue, const eg_warp_tile *tile, eg_epilogue_fit *fit) {
  fit->in_bytes = fit->out_bytes = 0;
  for (int i = 0; i < epilogue->port_count && fit->buffered; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (!eg_has_buffer(port)) continue;
    *(port->is_store ? &fit->out_bytes : &fit->in_bytes) += eg_buffered_bytes(port, fit->piece_cols);
  }
  const int vectors =
      epilogue->role_count[EG_ROLE_PER_COLUMN] +
      epilogue->role_count[EG_ROLE_ACROSS_ROWS] * (eg_row_blocks(epilogue, tile) + tile->warpgroup_warps);
  const int warp_bytes =
      fit->in_depth * fit->in_bytes + fit->out_depth * fit->out_bytes + warp_mailbox_bytes(epilogue, tile);
  fit->shared_bytes =
      tile->warpgroups * (tile->warpgroup_warps * warp_bytes + vectors * tile->cols * epilogue->function.value_bytes);
}

static int widest_piece(const eg_epilogue *epilogue, const eg_warp_tile *tile, int piece) {
  for (int i = 0; i < epilogue->port_count; i++) {
    const eg_port *port = &epilogue->ports[i];
    if (port->role != EG_ROLE_BUFFERED) continue;
    if (!port->transposed && eg_type_bits(port->access.type) * piece > 128 * 8) piece /= 2;  // a swizzled line's limit
    if (port->tma_piece >= 32 && port->tma_piece < piece) piece = port->tma_piece;
  }
  while (tile->cols % piece) piece /= 2;
  while (piece > 16 && registers_needed(epilogue, tile, piece) > tile->spare_registers) piece /= 2;
  return piece;
}

// Rolling costs moves, and a later sweep can no longer reuse what an earlier one computed, so those get more room.
// So do epilogues that memory limits, for the order of their units (kernels/epilogue/layout.cuh).
static void choose_rounds(const eg_epilogue *epilogue, const eg_warp_tile *tile, eg_epilogue_fit *fit) {
  const double per_col = epilogue->instructions * tile->atoms / 2;
  const bool one_sweep = epilogue->store_sweep == 0 && epilogue->sweeps <= 2;
  const int room = !one_sweep || tile->spare_registers < ROLLING_REGISTERS
                       ? MOST_UNROLLED_INSTRUCTIONS
                       : UNROLLED_INSTRUCTIONS * (epilogue->role_count[EG_ROLE_BUFFERED] > 2 ? 2 : 1);
  fit->rounds = 1;
  if (col_blocks(epilogue, tile) > 1) return;
  while (fit->piece_cols > 16 && per_col * fit->piece_cols > MOST_UNROLLED_INSTRUCTIONS / 2.0) fit->piece_cols /= 2;
  const int pieces = tile->cols / fit->piece_cols;
  for (int rounds = 2; rounds <= pieces && per_col * tile->cols / fit->rounds > room; rounds++) {
    const bool worth_the_moves = rounds == 2 || per_col * tile->cols / fit->rounds > MOST_UNROLLED_INSTRUCTIONS / 2.0;
    if (pieces % rounds == 0 && worth_the_moves) fit->rounds = rounds;
  }
}

// Inputs that repeat within a tile, or that several sweeps read, are loaded once if the buffers have room for them all.
// On Hopper all their loads then run during the main loop.
static void keep_inputs(const eg_epilogue *epilogue, const eg_warp_tile *tile, eg_epilogue_fit *fit) {
  const int pieces = tile->cols / fit->piece_cols;
  int distinct = epilogue->input_cycle ? 1 : pieces;
  while (distinct < pieces && (int64_t)distinct * fit->piece_cols % epilogue->input_cycle != 0) distinct++;
  if (distinct >= pieces * epilogue->load_sweeps || tile->atoms * distinct > fit->in_depth) return;
  fit->kept_pieces = distinct;
  fit->in_depth = tile->atoms * distinct;
}

static int exchange_clocks(const eg_epilogue *epilogue, const eg_warp_tile *tile) {
  enum { SENDERS_AT_ONCE = 16 };  // as in kernels/epilogue/gang.cuh
  return tile->in_gang ? GANG_CLOCKS * ((eg_gang(epilogue, tile) + SENDERS_AT_ONCE - 1) / SENDERS_AT_ONCE)
                       : EXCHANGE_CLOCKS;
}

eg_epilogue_fit eg_fit_epilogue(const eg_epilogue *epilogue, const eg_warp_tile *tile, int buffering_level) {
  eg_epilogue_fit fit = {block_mismatch(epilogue, tile)};
  if (fit.refused) return fit;
  const int points = tile->atoms * tile->cols / 2;
  fit.piece_cols = widest_piece(epilogue, tile, buffering_levels[buffering_level].piece_cols);
  choose_rounds(epilogue, tile, &fit);

  const int units = tile->atoms * tile->cols / fit.piece_cols;
  fit.in_depth =
      buffering_levels[buffering_level].in_depth < units ? buffering_levels[buffering_level].in_depth : units;
  fit.out_depth =
      buffering_levels[buffering_level].out_depth < units ? buffering_levels[buffering_level].out_depth : units;
  keep_inputs(epilogue, tile, &fit);
  fit.buffered = fit.piece_cols >= 16;
  size_buffers(epilogue, tile, &fit);
  // With very many tensors, even the smallest buffers would crowd out the operands.
  if (buffering_level == EG_BUFFERING_LEVELS - 1 && fit.shared_bytes > MOST_BUFFER_BYTES * tile->warpgroups / 2) {
    fit.buffered = false;
    size_buffers(epilogue, tile, &fit);
  }

  const bool spills_sums = fit.rounds > 1 && tile->spare_registers < ROLLING_REGISTERS;
  const int spilled = spills_sums ? points : registers_needed(epilogue, tile, fit.piece_cols) - tile->spare_registers;
  const int parts = epilogue->row_parts * epilogue->col_parts;
  const int unbuffered = fit.buffered ? 0 : epilogue->role_count[EG_ROLE_BUFFERED];
  const double per_point = epilogue->instructions + EG_DIRECT_ACCESS_COST * unbuffered +
                           (tile->paired_cols ? 3.0 * parts : 0) + parts * (fit.rounds - 1) / 2.0;

  fit.clocks = eg_fitted->epilogue_instruction * per_point * points + eg_fitted->epilogue_pass * epilogue->sweeps;
  if (fit.out_bytes > 0)
    fit.clocks += units * (eg_fitted->epilogue_store + eg_fitted->epilogue_store_latency / fit.out_depth);
  const int requests = fit.kept_pieces ? fit.in_depth : units * epilogue->load_sweeps;
  if (fit.in_bytes > 0) fit.clocks += requests * eg_fitted->epilogue_load_latency / fit.in_depth;
  if (epilogue->spreads) fit.clocks += exchange_clocks(epilogue, tile) * (epilogue->sweeps - 1);
  if (spilled > 0) fit.clocks += 2000 + 200.0 * spilled;
  place_vectors(epilogue, tile, &fit);
  return fit;
}
