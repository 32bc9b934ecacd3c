// The constants of a pass, which families/pass/generate.c prints. kernel.cuh explains the terms.
//
// The prelude also has read_numbers, which gives the epilogue function its scalars and indices.
#pragma once
#include "base_config.cuh"

inline constexpr int PATCH_ROWS = CONFIG_PATCH_ROWS;         // of a thread's patch, and of a job
inline constexpr int PATCH_COLS = CONFIG_PATCH_COLS;         // of a patch
inline constexpr bool WHOLE_PATCHES = CONFIG_WHOLE_PATCHES;  // no patch crosses the end of a row
inline constexpr bool WHOLE_STRIPS = CONFIG_WHOLE_STRIPS;    // nor the last row
inline constexpr int STEP_PATCHES = CONFIG_STEP_PATCHES;     // that a thread holds at once
inline constexpr int SEGMENT_COLS = CONFIG_SEGMENT_COLS;     // of a job; 0 for all
inline constexpr int LANES = CONFIG_LANES;                   // the threads of a team
inline constexpr int TEAMS = CONFIG_TEAMS;                   // of a block
inline constexpr bool TEAMS_FIRST = CONFIG_TEAMS_FIRST;      // neighbouring threads belong to different teams
inline constexpr int RESIDENT = CONFIG_RESIDENT;             // blocks on a multiprocessor, at least
inline constexpr int SWEEPS = CONFIG_SWEEPS;                 // over a segment
inline constexpr bool KEPT = CONFIG_KEPT;                    // one step covers a segment, which is read once
inline constexpr bool COPIES = CONFIG_COPIES;                // the stores take the loads' bits as they are

// Lists of the prelude's structs; any may be empty.
#define PASS_LOADS CONFIG_PASS_LOADS            // the inputs (patch.cuh)
#define PASS_REDUCTIONS CONFIG_PASS_REDUCTIONS  // the reductions (reduce.cuh)
#define POINT_STORES CONFIG_POINT_STORES        // the outputs with an element for each point
#define BLOCK_STORES CONFIG_BLOCK_STORES        // those with one for each segment

inline constexpr int STEP_COLS = STEP_PATCHES * LANES * PATCH_COLS;

static_assert(PATCH_ROWS > 0 && STEP_COLS > 0 && SWEEPS > 0 && RESIDENT > 0, "a job cannot be empty");
static_assert(THREADS == LANES * TEAMS && (THREADS & (THREADS - 1)) == 0, "lanes combine as a binary tree");
static_assert(SEGMENT_COLS % PATCH_COLS == 0, "a patch lies within one segment");
static_assert(!KEPT || SEGMENT_COLS <= STEP_COLS, "a segment that is kept has one step");
static_assert(!COPIES || SWEEPS == 1, "a copy has no reductions");
