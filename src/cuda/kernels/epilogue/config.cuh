// The constants of a product's epilogue, which codegen/epilogue/generate.c prints. layout.cuh explains the terms.
//
// The prelude also describes each port with a struct, and lists those in FOR_SOURCES and FOR_SINKS (roles.cuh).
#pragma once
#include "base_config.cuh"

// A warp's tile.
inline constexpr bool SWAPPED = CONFIG_SWAPPED;                 // the tensor cores' rows are b's columns
inline constexpr int WARPGROUPS = CONFIG_WARPGROUPS;            // that run the epilogue
inline constexpr int WARPGROUP_WARPS = CONFIG_WARPGROUP_WARPS;  // that share columns
inline constexpr int ATOMS = CONFIG_ATOMS;                      // of a warp, in one part
inline constexpr int WARP_COLS = CONFIG_WARP_COLS;              // likewise
inline constexpr int ROW_PARTS = CONFIG_ROW_PARTS;              // of x that meet in a tile
inline constexpr int COL_PARTS = CONFIG_COL_PARTS;              // of y
inline constexpr bool PAIRED_COLS = CONFIG_PAIRED_COLS;         // y's two parts arrive interleaved
inline constexpr int BLOCK_COLS = CONFIG_BLOCK_COLS;            // of a reduction's block, or else WARP_COLS
inline constexpr int ROW_BLOCKS = CONFIG_ROW_BLOCKS;            // of a reduction, in a warpgroup's rows; or else 1
inline constexpr bool RAGGED_COLS = CONFIG_RAGGED_COLS;         // a reduction may meet columns past the end
inline constexpr int SPREAD = CONFIG_SPREAD;                    // the blocks of a cluster that hold a row between them
inline constexpr int GANG = CONFIG_GANG;                        // or those of a gang (gang.cuh)
inline constexpr int ROW_TILES = SPREAD * GANG;

// The numbers of ports of a role.
inline constexpr int ROW_INPUTS = CONFIG_ROW_INPUTS;                // PER_ROW
inline constexpr int COLUMN_INPUTS = CONFIG_COLUMN_INPUTS;          // PER_COLUMN
inline constexpr int COL_REDUCTIONS = CONFIG_COL_REDUCTIONS;        // ACROSS_COLS
inline constexpr int ROW_REDUCTIONS = CONFIG_ROW_REDUCTIONS;        // ACROSS_ROWS
inline constexpr int ROW_BLOCK_OUTPUTS = CONFIG_ROW_BLOCK_OUTPUTS;  // PER_ROW_BLOCK

inline constexpr int ROUND_REDUCTIONS = CONFIG_ROUND_REDUCTIONS;  // the most that spread blocks exchange at once

// The walk over the accumulators.
inline constexpr int SWEEPS = CONFIG_SWEEPS;                      // one, and one for each round of reductions
inline constexpr int LOAD_SWEEPS = CONFIG_LOAD_SWEEPS;            // so many read buffered inputs,
inline constexpr int FIRST_LOAD_SWEEP = CONFIG_FIRST_LOAD_SWEEP;  // from this one on
inline constexpr int STORE_SWEEP = CONFIG_STORE_SWEEP;            // the one that writes full-size outputs
inline constexpr int PIECE_COLS = CONFIG_PIECE_COLS;              // that are finished at once
inline constexpr int PIECE_ROUNDS = CONFIG_PIECE_ROUNDS;          // of the loop in which the pieces are unrolled
inline constexpr bool EARLY_VECTORS = CONFIG_EARLY_VECTORS;       // vectors are fetched before the main loop
inline constexpr bool HOLDS_ADDENDS = CONFIG_HOLDS_ADDENDS;       // and addends are added only after it
inline constexpr int KEPT_FOR_SUMS = CONFIG_KEPT_FOR_SUMS;  // a thread's runs of addends if so, or else its shares

// A warp's buffers. One holds a piece of every buffered input, or of every buffered output.
inline constexpr int EPILOGUE_OFFSET = CONFIG_EPILOGUE_OFFSET;  // where the epilogue's shared memory starts
inline constexpr int IN_DEPTH = CONFIG_IN_DEPTH;                // the number of input buffers
inline constexpr int KEPT_PIECES = CONFIG_KEPT_PIECES;     // they hold so many of each atom, which then repeat; or 0
inline constexpr int IN_BYTES = CONFIG_IN_BYTES;           // of each
inline constexpr int OUT_DEPTH = CONFIG_OUT_DEPTH;         // the number of output buffers
inline constexpr int OUT_BYTES = CONFIG_OUT_BYTES;         // of each
inline constexpr bool TMA_OUTPUTS = CONFIG_TMA_OUTPUTS;    // TMA stores at least one output
inline constexpr bool HAS_STMATRIX = CONFIG_HAS_STMATRIX;  // the target has that instruction

// Shared memory from EPILOGUE_OFFSET: each warp's buffers, each warpgroup's vectors of WARP_COLS values, then each
// warp's mailboxes (spread.cuh), which end with their barriers.
inline constexpr int WARP_BUFFER_BYTES = IN_DEPTH * IN_BYTES + OUT_DEPTH * OUT_BYTES;
inline constexpr int WARPGROUP_VECTORS = COLUMN_INPUTS + ROW_REDUCTIONS * (ROW_BLOCKS + WARPGROUP_WARPS);
inline constexpr int MAILBOX_OFFSET =
    EPILOGUE_OFFSET + WARPGROUPS * (WARPGROUP_WARPS * WARP_BUFFER_BYTES + WARPGROUP_VECTORS * WARP_COLS * VALUE_BYTES);
inline constexpr int MAILBOXES = 2, ATOM_SHARE_BYTES = 16 * VALUE_BYTES, MAILBOX_BARRIER_BYTES = 16;
inline constexpr int MAILBOX_BYTES = ROUND_REDUCTIONS * ATOMS * SPREAD * ATOM_SHARE_BYTES + MAILBOX_BARRIER_BYTES;
inline constexpr int EPILOGUE_END =
    MAILBOX_OFFSET + (SPREAD > 1 ? WARPGROUPS * WARPGROUP_WARPS * MAILBOXES * MAILBOX_BYTES : 0);

static_assert(WARPGROUPS > 0 && WARPGROUP_WARPS > 0 && ATOMS > 0 && WARP_COLS > 0, "a tile cannot be empty");
static_assert(PIECE_COLS % 8 == 0 && WARP_COLS % (PIECE_COLS * PIECE_ROUNDS) == 0, "rounds take whole pieces");
static_assert(WARP_COLS % BLOCK_COLS == 0, "a warp holds whole blocks");
static_assert(GANG == 1 || (SPREAD == 1 && VALUE_BYTES == 4), "a share and its flag fill a word");
static_assert(ROW_TILES == 1 || (BLOCK_COLS == WARP_COLS && !SWAPPED), "only whole rows of accum are spread");
static_assert(ROW_BLOCKS == 1 || (ATOMS == 1 && WARPGROUP_WARPS % ROW_BLOCKS == 0), "a warp lies within one block");
static_assert(PIECE_ROUNDS == 1 || BLOCK_COLS == WARP_COLS, "a block's registers need constant indices");
static_assert(!PAIRED_COLS || COL_PARTS == 2, "only two parts can be interleaved");
static_assert(STORE_SWEEP < SWEEPS && SWEEPS < 64, "NEEDED_IN has one bit for each sweep");
static_assert(FIRST_LOAD_SWEEP + LOAD_SWEEPS <= STORE_SWEEP + 1,
              "an output may overwrite an input, which must have been read");
static_assert(KEPT_PIECES == 0 || IN_DEPTH == ATOMS * KEPT_PIECES, "each kept piece has a buffer");
static_assert(IN_DEPTH > 0 && OUT_DEPTH > 0, "buffers are taken in turn");
static_assert((LOAD_SWEEPS == 0 || IN_BYTES > 0) && (!TMA_OUTPUTS || OUT_BYTES > 0), "copies need buffers");
static_assert(IN_BYTES + OUT_BYTES == 0 || PIECE_COLS % 16 == 0, "buffers hold squares of 16");
static_assert((EPILOGUE_OFFSET | IN_BYTES | OUT_BYTES) % 1024 == 0, "the swizzle repeats every 1024 bytes");
static_assert(EPILOGUE_END <= SHARED_BYTES, "the epilogue must fit the launch's shared memory");
