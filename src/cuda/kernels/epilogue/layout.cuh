// Where a warp's share of a tile lies, in the domain, in registers and in shared memory.
//
// "Rows" and "columns" are the tensor cores': with the operands swapped, the host has transposed the whole stage.
// A warpgroup is WARPGROUP_WARPS warps that share WARP_COLS columns and take atoms in turn, ATOMS each. An atom is the
// 16 rows that a warp's instruction covers, and is finished in pieces of PIECE_COLS columns. Of a piece, a thread holds
// point e at row lane / 4 + 8 * (e / 2 % 2) and column 8 * (e / 4) + 2 * (lane % 4) + e % 2, as wgmma and mma.sync
// leave them.
#pragma once
#include "prelude.cuh"
// The prelude comes first.
#include "addends.cuh"
#include "indexing.cuh"
#include "ptx/warp.cuh"

constexpr int WARPGROUP_THREADS = WARPGROUP_WARPS * 32, WARPGROUP_ROWS = WARPGROUP_WARPS * ATOMS * 16;
constexpr int PIECES = WARP_COLS / PIECE_COLS, POINTS = PIECE_COLS / 2, UNITS = PIECES * ATOMS;
constexpr int COL_BLOCKS = WARP_COLS / BLOCK_COLS;
constexpr int BLOCK_WARPS = WARPGROUP_WARPS / ROW_BLOCKS, BLOCK_ROWS = WARPGROUP_ROWS / ROW_BLOCKS;
constexpr int COLS_PER_THREAD = (WARP_COLS + WARPGROUP_THREADS - 1) / WARPGROUP_THREADS;
constexpr int FIRST_WARPGROUP_BARRIER = 3;  // 1 and 2 are the main loop's

// Accumulators: the atoms of each row part in turn, and in an atom the columns of each column part in turn.
constexpr int ACC_ATOMS = ROW_PARTS * ATOMS, ACC_REGISTERS = COL_PARTS * WARP_COLS / 2;
typedef accum_t accumulators[ACC_ATOMS][ACC_REGISTERS];

INLINE void clear(accumulators &acc) {
#pragma unroll
  for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i++) acc[i / ACC_REGISTERS][i % ACC_REGISTERS] = 0;
}

template <int COUNT>
constexpr int AT_LEAST_ONE = COUNT > 0 ? COUNT : 1;

struct place {
  coord batch, row, col;  // of the warpgroup's first point
  int warp, lane;         // the warp's number among those that run the epilogue
  coord begin, end;       // of the tile's group, along the axis that the groups split
};

// What a thread carries from before the main loop, or from one sweep to the next.
struct epilogue_state {
  value_bits row_inputs[AT_LEAST_ONE<ROW_INPUTS>][ATOMS][2];
  value_bits column_inputs[AT_LEAST_ONE<COLUMN_INPUTS>][COLS_PER_THREAD];
  value_bits across_cols[AT_LEAST_ONE<COL_REDUCTIONS>][ATOMS][2][COL_BLOCKS];
  value_bits across_rows[AT_LEAST_ONE<ROW_REDUCTIONS>][POINTS / 2];
  addend_run addends[HOLDS_ADDENDS ? KEPT_FOR_SUMS : 1];
  float shares[AT_LEAST_ONE<KEPT_FOR_SUMS>];
  u32 units_stored, exchanges;  // so far, over all tiles
};

struct __align__(2 * VALUE_BYTES) value_pair {
  value_bits first, second;
};

// One piece of one atom, on its way through the epilogue function.
struct unit {
  int piece, held, atom;                // `held` is the piece's place among the accumulators
  value_bits (*in)[INS], (*out)[OUTS];  // for each point; as members, these arrays would double the time to compile
};

// The order of units. A row's pieces follow each other where they may, because memory is faster in longer runs.
constexpr bool ATOM_BY_ATOM = ROW_REDUCTIONS == 0 && PIECE_ROUNDS == 1;
INLINE int number_of(const unit &u) { return ATOM_BY_ATOM ? u.atom * PIECES + u.piece : u.piece * ATOMS + u.atom; }
INLINE int piece_of(int number) { return ATOM_BY_ATOM ? number % PIECES : number % UNITS / ATOMS; }
INLINE int atom_of(int number) { return ATOM_BY_ATOM ? number % UNITS / PIECES : number % ATOMS; }

INLINE int member(const place &at) { return at.warp % WARPGROUP_WARPS; }
INLINE int warpgroup(const place &at) { return at.warp / WARPGROUP_WARPS; }
INLINE int warpgroup_thread(const place &at) { return member(at) * 32 + at.lane; }
INLINE void warpgroup_sync(const place &at) {
  barrier_sync(FIRST_WARPGROUP_BARRIER + warpgroup(at), WARPGROUP_THREADS);
}

INLINE coord atom_row(const place &at, int atom) { return at.row + (atom * WARPGROUP_WARPS + member(at)) * 16; }
INLINE int row_in_atom(const place &at, int e) { return at.lane / 4 + e / 2 % 2 * 8; }
INLINE int col_in_piece(const place &at, int e) { return e / 4 * 8 + at.lane % 4 * 2 + e % 2; }
INLINE coord point_row(const place &at, const unit &u, int e) { return atom_row(at, u.atom) + row_in_atom(at, e); }
INLINE coord point_col(const place &at, const unit &u, int e) {
  return at.col + u.piece * PIECE_COLS + col_in_piece(at, e);
}
INLINE int col_block(const unit &u, int e) {
  return COL_BLOCKS > 1 ? (u.piece * PIECE_COLS + e / 4 * 8) / BLOCK_COLS : 0;
}

INLINE coord clamp_below(coord i, coord end) { return i < end ? i : end - 1; }

// Where inputs are read for the thread's row of this number, or for this column of the warpgroup's.
INLINE coord input_row(const params &p, const place &at, int number) {
  return clamp_below(atom_row(at, number / 2) + row_in_atom(at, number % 2 * 2), p.rows);
}

INLINE coord input_col(const params &p, const place &at, int col) {
  return clamp_below(at.col + (col < WARP_COLS ? col : 0), p.cols);
}

// Whether a point of the tile is this tile's to write.
INLINE bool inside(const params &p, const place &at, coord row, coord col) {
  return row < (GROUPED_M && !SWAPPED ? at.end : p.rows) && col < (GROUPED_M && SWAPPED ? at.end : p.cols);
}

INLINE u32 input_buffer(const place &at, int number) {
  return EPILOGUE_OFFSET + at.warp * WARP_BUFFER_BYTES + number % IN_DEPTH * IN_BYTES;
}

INLINE u32 output_buffer(const place &at, u32 number) {
  return EPILOGUE_OFFSET + at.warp * WARP_BUFFER_BYTES + IN_DEPTH * IN_BYTES + number % OUT_DEPTH * OUT_BYTES;
}

INLINE u32 vector_word(const place &at, int vector, int col) {
  return EPILOGUE_OFFSET + WARPGROUPS * WARPGROUP_WARPS * WARP_BUFFER_BYTES +
         ((warpgroup(at) * WARPGROUP_VECTORS + vector) * WARP_COLS + col) * VALUE_BYTES;
}

// A reduction across rows has one vector for each block's result, and then one for each warp's share.
template <class T>
constexpr int RESULT_VECTOR = COLUMN_INPUTS + T::NUMBER *(ROW_BLOCKS + WARPGROUP_WARPS);

template <class T>
constexpr int SHARE_VECTOR = RESULT_VECTOR<T> + ROW_BLOCKS;

INLINE int row_block(const place &at) { return ROW_BLOCKS > 1 ? member(at) / BLOCK_WARPS : 0; }

// A warpgroup's threads share out the columns of all its blocks across rows, which are counted block after block.
INLINE int block_of(int number) { return ROW_BLOCKS > 1 ? number / WARP_COLS : 0; }
INLINE int col_of(int number) { return ROW_BLOCKS > 1 ? number % WARP_COLS : number; }
