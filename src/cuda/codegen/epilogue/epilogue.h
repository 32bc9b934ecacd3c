// The host's side of kernels/epilogue: how each of a stage's tensors and reductions is handled in a warp's tile.
// Rows and columns are the tensor cores' here, so they trade places when the operands are swapped.
#ifndef EG_CUDA_CODEGEN_EPILOGUE_EPILOGUE_H
#define EG_CUDA_CODEGEN_EPILOGUE_EPILOGUE_H

#include "cuda/codegen/function.h"
#include "cuda/codegen/lines.h"

// As in kernels/epilogue/roles.cuh.
typedef enum eg_role {
  EG_ROLE_ACCUMULATOR,
  EG_ROLE_SCALAR,
  EG_ROLE_INDEX,
  EG_ROLE_PER_ROW,
  EG_ROLE_PER_COLUMN,
  EG_ROLE_BUFFERED,
  EG_ROLE_DIRECT,
  EG_ROLE_ACROSS_COLS,
  EG_ROLE_ACROSS_ROWS,
  EG_ROLE_PER_COL_BLOCK,
  EG_ROLE_PER_ROW_BLOCK,
  EG_ROLE_CARRIED,
  EG_ROLE_COUNT
} eg_role;

enum { EG_DIRECT_ACCESS_COST = 8 };  // instructions for one point

// A source of the epilogue function, or a store.
typedef struct eg_port {
  eg_role role;
  int position;  // of its instruction, or of its store
  bool is_store;
  int number;       // among those of its role
  uint64_t sweeps;  // bit i: a source is needed in sweep i
  int in_round;     // for EG_ROLE_ACROSS_COLS: its number among those that the same sweep collects
  eg_access access;
  int twin;  // for a load with addends: the first port that reads the same elements, whatever its factor
  // For EG_ROLE_BUFFERED:
  bool transposed;
  int vector_bytes;
  int tma_piece;    // the widest piece that TMA could store, or 0
  bool is_crowded;  // all blocks load the same few lines, so L1 should merge their requests
  // A store of the same values as an earlier one is its echo: it is sent from that one's buffer.
  const struct eg_port *echoed;  // or NULL
  // Two loads, or two stores, that take a tensor's 16-bit elements in turn are one port, which moves couples as u32.
  eg_type half_type;  // EG_NO_TYPE for any other port
  int odd_position;   // of the second half, or else `position`
  eg_sym coupled;     // the condition for that, to assume
} eg_port;

static inline bool eg_has_buffer(const eg_port *port) { return port->role == EG_ROLE_BUFFERED && !port->echoed; }

typedef struct eg_epilogue {
  const eg_stage *stage;
  bool swapped;
  eg_sym rows, cols;
  int row_parts, col_parts;
  eg_function function;
  eg_port *ports;
  int port_count;
  int role_count[EG_ROLE_COUNT];
  int sweeps, first_load_sweep, load_sweeps, store_sweep;
  int row_block, col_block;  // an eg_block length
  int64_t example_rows, example_cols;
  bool spreads;           // it reduces whole rows that no tile holds, so the blocks of a cluster or a gang must
  int round_reductions;   // if so, the most reductions across columns that one sweep collects
  int64_t input_cycle;    // the columns after which all buffered inputs repeat, as a table does for each head; or 0
  double instructions;    // for one point, over all sweeps
  double bytes;           // that full-size tensors take of memory, for one point
  double repeated_bytes;  // that tables add to those, which come from L2
} eg_epilogue;

// Makes no guard, and reads only the types of EG_PER_TILE stores.
const eg_epilogue *eg_analyse_epilogue(eg_syms *syms, const eg_options *options, const eg_stage *stage, bool swapped);

// couples.c: makes one port of two that are interleaved, with no role yet. Returns false if they are not.
bool eg_couple_ports(eg_syms *syms, const eg_port *x, const eg_port *y, eg_port *couple);

// carry.c. Sets of sweeps have a bit for each, and there is one set for each instruction.
//
// Hands the sweeps that need each value down to what it is computed from, but for those in which it is `taken` from the
// accumulators' registers. That may be NULL.
void eg_hand_down_needs(const eg_stage *stage, const uint64_t *taken, uint64_t *needed);

// Gives `taken`, for the sweeps in which stores and reductions want each value.
const uint64_t *eg_choose_carried(eg_scope *scope, const eg_stage *stage, const uint64_t *wanted, int sweeps);

// A copy whose stores take a value after its cast to their own type, if it has one. Then only that need be carried.
const eg_stage *eg_store_rounded_values(eg_scope *scope, const eg_stage *stage);

// The layout of a buffered tensor, with the coordinates b, r and c.
eg_lines eg_port_lines(const eg_epilogue *epilogue, const eg_port *port);

// What a main loop tells the epilogue (see kernels/epilogue/layout.cuh).
typedef struct eg_warp_tile {
  int warpgroups, warpgroup_warps;
  int atoms, cols;      // of one part
  int spare_registers;  // those that the accumulators leave
  bool paired_cols;     // two column parts arrive interleaved
  int idle_registers;   // those that the whole main loop leaves
  bool may_spread;      // it can lay a cluster's blocks along a row
  bool in_gang;         // it lays a gang's blocks there instead
} eg_warp_tile;

// From the most shared memory to the least.
enum { EG_BUFFERING_LEVELS = 6 };

typedef struct eg_epilogue_fit {
  const char *refused;  // why this tile cannot run the epilogue, or NULL
  int piece_cols;
  int rounds;  // of the loop over the pieces
  bool buffered, early_vectors, holds_addends;
  int kept_pieces;  // of each atom, if the input buffers hold all that a tile reads; else 0
  int in_depth, out_depth, in_bytes, out_bytes;
  int shared_bytes;
  double clocks;  // for one warp's tile, when the warp has a scheduler to itself
} eg_epilogue_fit;

eg_epilogue_fit eg_fit_epilogue(const eg_epilogue *epilogue, const eg_warp_tile *tile, int buffering_level);

// Adds the guards, constants, descriptions and function that kernels/epilogue needs, with the members rows and cols.
// The shared memory starts at `offset`, a multiple of 1024.
void eg_add_epilogue(eg_builder *builder, const eg_epilogue *epilogue, const eg_warp_tile *tile,
                     const eg_epilogue_fit *fit, int offset);

// The blocks of a cluster that hold a row between them, or 1.
int eg_spread(const eg_epilogue *epilogue, const eg_warp_tile *tile);

// Likewise of a gang. The main loop must run them at once, in a cooperative launch, and may not split K.
int eg_gang(const eg_epilogue *epilogue, const eg_warp_tile *tile);

// The blocks of a reduction that a warpgroup's rows hold, or 1.
int eg_row_blocks(const eg_epilogue *epilogue, const eg_warp_tile *tile);

// What a thread keeps for a load with addends (kernels/epilogue/sums.cuh): runs of them, or else its shares.
int eg_kept_for_sums(const eg_port *port, const eg_warp_tile *tile, bool holds_addends);

// The room that a buffered tensor takes in a buffer.
int eg_buffered_bytes(const eg_port *port, int piece_cols);

#endif
