// The constants of the Hopper family, which families/hopper/generate.c prints.
//
// The prelude also describes x_operand and y_operand (tma/operand.cuh), and ptx/generated.cuh has the function wgmma.
#pragma once
#include "decode/config.cuh"
#include "epilogue/config.cuh"
#include "ptx/hopper.cuh"
#include "schedule/config.cuh"

// The instruction.
inline constexpr element_type MMA_X_TYPE = CONFIG_MMA_X_TYPE;  // as wgmma sees it, after any unpacking
inline constexpr element_type MMA_Y_TYPE = CONFIG_MMA_Y_TYPE;
inline constexpr int MMA_COLS = CONFIG_MMA_COLS;               // its N
inline constexpr bool X_K_MAJOR = CONFIG_X_K_MAJOR;            // x's lines in shared memory run along K
inline constexpr bool Y_K_MAJOR = CONFIG_Y_K_MAJOR;            // y's do
inline constexpr bool X_IN_REGISTERS = CONFIG_X_IN_REGISTERS;  // x is narrower than y, and is unpacked
inline constexpr bool PROMOTED = CONFIG_PROMOTED;              // short sums are added up in true f32

// An index picks the lines of one operand (indexed.cuh).
inline constexpr bool X_INDEXED = CONFIG_X_INDEXED;
inline constexpr bool Y_INDEXED = CONFIG_Y_INDEXED;
inline constexpr bool LOADS_BY_INDEX = X_INDEXED || Y_INDEXED;

// The threads.
inline constexpr bool PINGPONG = CONFIG_PINGPONG;                 // the warpgroups take whole tiles in turn
inline constexpr int MATH_REGISTERS = CONFIG_MATH_REGISTERS;      // of a thread that multiplies; 0 for no setmaxnreg
inline constexpr int LOADER_REGISTERS = CONFIG_LOADER_REGISTERS;  // of a thread of the loader's warpgroup then

// The cluster: neighbours that share an operand by multicast, for each of SPLIT partitions of K. Or else the SPREAD
// blocks that hold a row, of which all or none share x.
inline constexpr int CLUSTER = CONFIG_CLUSTER;                // all its blocks
inline constexpr int CLUSTER_DOWN = CONFIG_CLUSTER_DOWN;      // those that share y
inline constexpr int CLUSTER_ACROSS = CONFIG_CLUSTER_ACROSS;  // those that share x
inline constexpr int MULTICAST_BLOCKS = CLUSTER_DOWN * CLUSTER_ACROSS;
inline constexpr int SPLIT = CONFIG_SPLIT;              // partitions that the cluster adds up
inline constexpr int OWNER_WARPS = CONFIG_OWNER_WARPS;  // whose sums go to the same block then, and with STREAM_K
inline constexpr bool STREAM_K = CONFIG_STREAM_K;       // all clusters share the tiles of a last, partial wave

// Shared memory: the ring, the epilogue's, the barriers, then the decoder's table.
inline constexpr int SLOTS = CONFIG_SLOTS;                    // of the ring
inline constexpr int SLICES = CONFIG_SLICES;                  // 128 bytes of y's K each, in a slot
inline constexpr int BARRIER_OFFSET = CONFIG_BARRIER_OFFSET;  // two for each slot, then one for each warp
inline constexpr u64 X_EVICTION = CONFIG_X_EVICTION;          // how L2 treats x's lines
inline constexpr u64 Y_EVICTION = CONFIG_Y_EVICTION;          // and y's

static_assert(sizeof(coord) == 4, "TMA's coordinates have 32 bits");
static_assert(MMA_COLS % 8 == 0 && MMA_COLS <= 256, "wgmma has no such shape");
static_assert(PROMOTED ? COL_PARTS * WARP_COLS % MMA_COLS == 0 : COL_PARTS * WARP_COLS == MMA_COLS,
              "only promoted sums take a tile's columns in several instructions");
static_assert((X_K_MAJOR || BYTES<MMA_X_TYPE> == 2) && (Y_K_MAJOR || BYTES<MMA_Y_TYPE> == 2),
              "wgmma transposes only 16-bit elements");
static_assert(!X_IN_REGISTERS || (SWAPPED && X_K_MAJOR), "only b is unpacked, along K");
static_assert(!DEQUANTIZED || (X_IN_REGISTERS && !PROMOTED), "weights are dequantised in registers");
static_assert(!SCALED || DEQUANTIZED || PROMOTED, "sums are scaled when they are promoted");

static_assert(WARPGROUP_WARPS == 4, "wgmma takes four warps");
static_assert(THREADS == WARPGROUPS * 128 + (MATH_REGISTERS || LOADS_BY_INDEX ? 128 : 32 + 32 * STREAM_K),
              "setmaxnreg and an index take a whole warpgroup, and stream-K a warp beside the loader's");
static_assert(MATH_REGISTERS == 0 ||
                  (WARPGROUPS * MATH_REGISTERS + LOADER_REGISTERS) * 128 <= 65536 / THREADS / 8 * 8 * THREADS,
              "setmaxnreg would wait forever for registers that the block was not launched with");
static_assert(!PINGPONG || WARPGROUPS == 2, "two take turns");

static_assert(CLUSTER <= 8 && (SPREAD > 1 || (CLUSTER == MULTICAST_BLOCKS * SPLIT && MULTICAST_BLOCKS <= 2)),
              "no such cluster");
static_assert(SPREAD == 1 || (CLUSTER == SPREAD && CLUSTER_DOWN * SPLIT == 1 && !STREAM_K &&
                              (CLUSTER_ACROSS == 1 || CLUSTER_ACROSS == SPREAD)),
              "a row takes the whole cluster");
static_assert(SPLIT == 1 || (!PINGPONG && !STREAM_K), "a split block leaves after one tile");
static_assert(ROW_REDUCTIONS == 0 || OWNER_WARPS == WARPGROUP_WARPS, "a reduction across rows needs its warpgroup");
static_assert(!LATE_SCALES || MULTICAST_BLOCKS == 1, "the loader's fence covers only its own block's reads");
static_assert(!(GROUPED_M || GROUPED_K) || SPLIT == 1, "tiles differ in their steps");
static_assert(!(X_INDEXED && (Y_INDEXED || CLUSTER_ACROSS > 1)) && !(Y_INDEXED && CLUSTER_DOWN > 1),
              "cp.async loads one operand, for one block");
static_assert(!LOADS_BY_INDEX || !STREAM_K, "the warp that would open the counters is loading");

static_assert(SLOTS >= 2, "a slot is released during the next step");
static_assert(BARRIER_OFFSET >= EPILOGUE_END && BARRIER_OFFSET % 8 == 0, "the barriers follow the epilogue's memory");
static_assert(BARRIER_OFFSET + 8 * (2 * SLOTS + WARPGROUPS * WARPGROUP_WARPS) <= SHARED_BYTES, "the barriers must fit");
