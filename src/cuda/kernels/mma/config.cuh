// The constants of the mma.sync family, which families/mma/generate.c prints.
//
// The prelude also describes x_operand and y_operand (ring.cuh, loader.cuh).
#pragma once
#include "decode/config.cuh"
#include "epilogue/config.cuh"
#include "schedule/config.cuh"

// The arithmetic. This family never swaps its operands.
inline constexpr element_type X_TYPE = A_TYPE, Y_TYPE = B_TYPE;
inline constexpr bool PROMOTED = CONFIG_PROMOTED;        // each instruction starts from zero
inline constexpr bool COMPENSATED = CONFIG_COMPENSATED;  // an f32 product is three of tf32
inline constexpr bool WIDENED = CONFIG_WIDENED;          // FP8 is multiplied as f16

// The schedule.
inline constexpr int RESIDENT = CONFIG_RESIDENT;            // blocks on a multiprocessor, at least
inline constexpr int SLOTS = CONFIG_SLOTS;                  // of the ring
inline constexpr int FRAGMENT_SETS = CONFIG_FRAGMENT_SETS;  // with two, a slice is read while one is multiplied
inline constexpr bool EARLY_INPUTS = CONFIG_EARLY_INPUTS;   // the epilogue's are fetched before the main loop
inline constexpr bool SPLIT_K = CONFIG_SPLIT_K;             // p.splits blocks share a tile's K

static_assert(!SWAPPED && !LATE_SCALES, "only the Hopper family has these");
static_assert(!COMPENSATED || (X_TYPE == F32 && PROMOTED), "three products give f32 accuracy only if promoted");
static_assert(!WIDENED || X_TYPE == E4M3 || X_TYPE == E5M2, "only FP8 is widened");
static_assert(THREADS == WARPGROUPS * WARPGROUP_WARPS * 32, "every warp multiplies");
static_assert(RESIDENT > 0 && SLOTS >= 2, "one slot is filled while another is read");
static_assert(FRAGMENT_SETS == 1 || FRAGMENT_SETS == 2, "at most one slice is read ahead");
static_assert(!SCALED || DEQUANTIZED || FRAGMENT_SETS == 1, "the scales are those of the slice that was just read");
static_assert(!SPLIT_K || !(GROUPED_M || GROUPED_K), "tiles differ in their steps");
static_assert(!EARLY_INPUTS || IN_BYTES == 0, "the epilogue's buffers take the ring's place");
