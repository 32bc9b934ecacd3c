// The constants that say how stored operands become sums, which codegen/scales.c prints. scales.cuh explains the terms.
//
// The prelude also describes the tables x_scale, y_scale and zero_point, and for overflow.cuh codes<S>.
#pragma once
#include "epilogue/config.cuh"

inline constexpr element_type A_TYPE = CONFIG_A_TYPE;    // as stored
inline constexpr element_type B_TYPE = CONFIG_B_TYPE;    // likewise
typedef CONFIG_ACCUM accum_t;                            // of the sums that the epilogue gets: float or int
typedef CONFIG_PARTIAL partial_t;                        // of the tensor cores' own sums
inline constexpr bool DEQUANTIZED = CONFIG_DEQUANTIZED;  // b becomes a's wider type in registers
inline constexpr bool HIGH_NIBBLE = CONFIG_HIGH_NIBBLE;  // an i4 stays in the top of its byte

// Which of the decoders of dequantize.cuh does that.
inline constexpr bool DECODES_INTEGERS = CONFIG_DECODES_INTEGERS;
inline constexpr bool DECODES_FLOATS = CONFIG_DECODES_FLOATS;
inline constexpr bool DECODES_TO_F32 = CONFIG_DECODES_TO_F32;

inline constexpr bool LOOKED_UP = CONFIG_LOOKED_UP;   // b's codes are places in the codebook
inline constexpr u32 CODEBOOK[16] = CONFIG_CODEBOOK;  // their values in a's type, or in e4m3 against any FP8

inline constexpr int TABLE_PAIRS = CONFIG_TABLE_PAIRS;    // of a word's four, those that pair_table.cuh looks up
inline constexpr u32 TABLE_OFFSET = CONFIG_TABLE_OFFSET;  // of that table, in shared memory

inline constexpr bool SCALED = CONFIG_SCALED;                    // an operand has scales that vary along K
inline constexpr int SCALE_K = CONFIG_SCALE_K;                   // the length of a run
inline constexpr int SCALE_RUNS = CONFIG_SCALE_RUNS;             // in a step
inline constexpr int SCALE_SPAN = CONFIG_SCALE_SPAN;             // the lanes that take successive runs of a cell
inline constexpr int SCALE_PACK = CONFIG_SCALE_PACK;             // the successive entries that one load brings
inline constexpr int SCALE_PERIODS = CONFIG_SCALE_PERIODS;       // whose entries are requested together
inline constexpr int SCALE_COLS = CONFIG_SCALE_COLS;             // of a cell
inline constexpr bool LATE_SCALES = CONFIG_LATE_SCALES;          // they multiply the sums of dequantised weights
inline constexpr bool HAS_HALF_RUNS = CONFIG_HAS_HALF_RUNS;      // but a sum would have two runs; see weights.cuh
inline constexpr bool MENDS_OVERFLOWS = CONFIG_MENDS_OVERFLOWS;  // see overflow.cuh

static_assert(DECODES_INTEGERS + DECODES_FLOATS + DECODES_TO_F32 == DEQUANTIZED, "weights have one decoder");
static_assert(!DEQUANTIZED || BYTES<A_TYPE> == (DECODES_TO_F32 ? 4 : 2), "the decoder gives a's type");
static_assert(!HIGH_NIBBLE || (B_TYPE == I4 && !DEQUANTIZED), "only an i4 against bytes stays in its byte");
static_assert(!LOOKED_UP || IS_NIBBLE<B_TYPE>, "the codebook has 16 entries");
static_assert(TABLE_PAIRS == 0 || (LOOKED_UP && DECODES_FLOATS), "the table holds pairs of the codebook's values");
static_assert(TABLE_PAIRS % (LATE_SCALES ? 2 : 4) == 0, "only with late scales does a lane decode a whole word");
static_assert(SCALE_PACK == 1 || (SCALE_PACK == 4 && DECODES_FLOATS && SCALE_RUNS % 4 == 0),
              "only one table is read in words, of which a step takes whole ones");
static_assert(!HAS_HALF_RUNS || (SCALE_PACK == 4 && SCALE_SPAN > 1), "two lanes exchange halves of their words");
static_assert(!LATE_SCALES || DEQUANTIZED, "only dequantised weights could be scaled earlier");
static_assert(!MENDS_OVERFLOWS || ((SCALED || A_TYPE == F32) && !DEQUANTIZED),
              "only scales of 8-bit sums, and tf32, overflow early");
static_assert(SCALE_SPAN == 1 || SCALE_SPAN == 2 || SCALE_SPAN == 4, "a register holds at least eight cells");
static_assert((SCALE_COLS == 1 || SCALE_COLS % 8 == 0) && WARP_COLS % SCALE_COLS == 0, "a warp holds whole cells");
