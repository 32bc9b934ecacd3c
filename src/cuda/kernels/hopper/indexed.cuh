// Loads an operand whose lines an index picks, which TMA cannot. All of the loader's warpgroup copies it by cp.async,
// into the layout that TMA would give. Beside its sizes (tma/operand.cuh) and its index (indexing.cuh), the prelude
// has:
//   start(p)    where the stored lines begin
//   length(p)   the elements in each, which fill whole chunks of 16 bytes
//
// The lines are the operand's rows, of which each step takes the next K. Or they run along the rows, and each step
// takes the next lines.
#pragma once
#include "hopper/schedule.cuh"
#include "indexing.cuh"
#include "tma/operand.cuh"

#if CONFIG_X_INDEXED || CONFIG_Y_INDEXED

#if CONFIG_X_INDEXED
typedef x_operand picked;
#else
typedef y_operand picked;
#endif

constexpr bool PICKS_ROWS = X_INDEXED ? X_K_MAJOR : Y_K_MAJOR;
static_assert(!(PICKS_ROWS && GROUPED_K), "the loader leaves out other groups' K by whole lines");
constexpr int PICKED_OFFSET = X_INDEXED ? 0 : x_operand::SLOT_BYTES;
constexpr int PICKED_LINES = PICKS_ROWS ? picked::PART_ROWS : STEP_K;
constexpr int LINE_STRETCHES = picked::SLOT_BYTES / PICKED_LINES / 128;  // of 128 bytes, in a slot
constexpr int CHUNK_ELEMENTS = 16 / BYTES<MMA_Y_TYPE>, STRETCH_ELEMENTS = 8 * CHUNK_ELEMENTS;

// In a round, each team of eight lanes copies one line. Its lanes take turns to look up the team's lines.
constexpr int TEAM_LANES = 8, TEAMS = WARPGROUP_THREADS / TEAM_LANES;
constexpr int ROUNDS = (PICKED_LINES + TEAMS - 1) / TEAMS, LOOKUPS = (ROUNDS + TEAM_LANES - 1) / TEAM_LANES;
constexpr u32 NO_LINE = ~0U;

INLINE int team() { return threadIdx.x % WARPGROUP_THREADS / TEAM_LANES; }
INLINE int team_lane() { return threadIdx.x % TEAM_LANES; }

struct picking {
  span rows;
  int begin, end;        // the entries that count: of the tile's rows, or of its group's K
  i64 entries[LOOKUPS];  // as they were read. They are checked a step later, by when they have arrived.
  u32 lines[LOOKUPS];    // where each starts, in units of 16 bytes
};

INLINE void read_entries(const params &p, picking &own, int first) {
#pragma unroll
  for (int i = 0; i < LOOKUPS; i++) {
    const int line = (i * TEAM_LANES + team_lane()) * TEAMS + team();
    const bool counts = line < PICKED_LINES && first + line >= own.begin && first + line < own.end;
    own.entries[i] = counts ? read_entry<picked>(p, first + line) : -1;
  }
}

INLINE void find_lines(const params &p, picking &own) {
#pragma unroll
  for (int i = 0; i < LOOKUPS; i++) {
    const bool exists = (u64)own.entries[i] < (u64)picked::limit(p);
    own.lines[i] = exists ? (u32)((u64)picked::indexed(p, (int)own.entries[i]) / CHUNK_ELEMENTS) : NO_LINE;
  }
}

INLINE picking start_picking(const params &p, span x, span y, const work &tile) {
  const span rows = X_INDEXED ? x : y;
  picking own = {rows, GROUPED_K ? tile.begin : 0, GROUPED_K ? tile.end : picked::entries(p)};
  if constexpr (PICKS_ROWS) own.end = rows.first + rows.count;
  read_entries(p, own, PICKS_ROWS ? rows.first : tile.first_step * STEP_K);
  if constexpr (PICKS_ROWS) find_lines(p, own);
  return own;
}

// Before the swizzle. Lines along the rows lie in boxes of 64.
INLINE int stretch_offset(int line, int stretch) {
  return 128 * (PICKS_ROWS ? stretch * PICKED_LINES + line : (line / 64 * LINE_STRETCHES + stretch) * 64 + line % 64);
}

// Zeros stand for missing lines, and for what lies past a line's end.
INLINE void pick_slot(const params &p, picking &own, int step, u32 slot) {
  if constexpr (!PICKS_ROWS) {
    find_lines(p, own);
    read_entries(p, own, (step + 1) * STEP_K);
  }
  const int column = (PICKS_ROWS ? step * STEP_K : own.rows.first) + team_lane() * CHUNK_ELEMENTS;
  const char *start = picked::start(p) + (i64)column * BYTES<MMA_Y_TYPE>;
  const u32 to = slot * SLOT_BYTES + PICKED_OFFSET + swizzle<128>(threadIdx.x % WARPGROUP_THREADS * 16);
  const int first_lane = threadIdx.x % 32 - team_lane();
#pragma unroll
  for (int round = 0; round < ROUNDS; round++) {
    const u32 line = shuffle(own.lines[round / TEAM_LANES], first_lane + round % TEAM_LANES);
    if (PICKED_LINES % TEAMS != 0 && round * TEAMS + team() >= PICKED_LINES) break;
    const char *from = start + line * 16ULL;
#pragma unroll
    for (int stretch = 0; stretch < LINE_STRETCHES; stretch++) {
      const bool exists = line != NO_LINE && column + stretch * STRETCH_ELEMENTS < picked::length(p);
      copy_async<16>(to + stretch_offset(round * TEAMS, stretch), from + stretch * 128, exists ? 16 : 0);
    }
  }
  mbarrier_arrive_after_copies(full_barrier(slot));
}

INLINE void finish_picking() {
  copy_async_commit();
  copy_async_wait<0>();
}

#else

struct picking {};
INLINE picking start_picking(const params &, span, span, const work &) { return {}; }
INLINE void pick_slot(const params &, picking &, int, u32) {}
INLINE void finish_picking() {}

#endif
