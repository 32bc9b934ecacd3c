// Finds a tile among the groups of a grouped product, whose ends only the device knows. A cursor moves forward through
// the offsets, so a block that takes its tiles in order reads each offset once.
//
// With GROUPED_M every group starts tiles of its own, p.tiles is only a bound on their number, and the rows past the
// last end make one more group, which has no K. With GROUPED_K each group is a batch.
#pragma once
#include "ptx/warp.cuh"
#include "schedule/tile_order.cuh"

struct group_cursor {
  coord number, begin, end;
  coord first_tile;
};

// `begin` and `end` are the group's, along the axis that the groups split.
struct grouped_tile {
  bool exists;
  coord batch, row, col;
  coord begin, end, first_k, end_k;
};

#if CONFIG_GROUPED_M || CONFIG_GROUPED_K

// An offset that is wider than a coordinate is clamped before it is narrowed.
INLINE void read_group_end(const params &p, group_cursor &group) {
  using wider = decltype(offset_t() + coord());
  const wider length = GROUPED_K ? p.k : SWAPPED ? p.cols : p.rows;
  const wider offset =
      group.number < p.groups ? ((const offset_t *)p.offsets)[group.number * p.offsets_stride] : length;
  group.end = (coord)min(max(offset, (wider)group.begin), length);
}

INLINE group_cursor first_group(const params &p) {
  group_cursor group = {};
  read_group_end(p, group);
  return group;
}

INLINE void next_group(const params &p, group_cursor &group) {
  group.number++;
  group.begin = group.end;
  read_group_end(p, group);
}

#else

INLINE group_cursor first_group(const params &) { return {}; }

#endif

#if CONFIG_GROUPED_K

// The tile's K starts at a multiple of DEPTH, which keeps its loads aligned, so it may start before the group does.
template <int ROWS, int COLS, int DEPTH>
INLINE grouped_tile tile_in_groups(const params &p, group_cursor &group, coord tile) {
  const tile_position at = tile_at(p, tile);
  while (group.number < at.batch) next_group(p, group);
  const coord first_k = group.begin / DEPTH * DEPTH, end_k = group.end > group.begin ? group.end : first_k;
  return {true, at.batch, at.down * ROWS, at.across * COLS, group.begin, group.end, first_k, end_k};
}

#elif CONFIG_GROUPED_M

template <int ROWS, int COLS, int>
INLINE grouped_tile tile_in_groups(const params &p, group_cursor &group, coord tile) {
  constexpr coord TILE_M = SWAPPED ? COLS : ROWS, TILE_N = SWAPPED ? ROWS : COLS, BAND = 2048 / TILE_M;
  coord down = 0;
  for (;; next_group(p, group)) {
    down = (group.end - group.begin + TILE_M - 1) / TILE_M;
    if (tile < group.first_tile + down * p.tiles_along_n) break;
    if (group.number == p.groups) return {};
    group.first_tile += down * p.tiles_along_n;
  }
  // Down a band first, so that neighbours share the group's weights.
  const coord band = divide(tile - group.first_tile, p.tiles_along_n, p.per_tiles_along_n) / BAND;
  const coord within = tile - group.first_tile - band * BAND * p.tiles_along_n, height = min(down - band * BAND, BAND);
  const coord m = group.begin + (band * BAND + within % height) * TILE_M, n = within / height * TILE_N;
  const bool past_the_end = group.number == p.groups;
  const coord batch = past_the_end ? max(group.number - 1, (coord)0) : group.number;
  return {true, batch, SWAPPED ? n : m, SWAPPED ? m : n, group.begin, group.end, 0, past_the_end ? 0 : p.k};
}

#endif

// p.tiles, or with GROUPED_M their true number, for which a whole warp reads the offsets 32 at a time.
template <int ROWS, int COLS>
INLINE coord count_tiles(const params &p) {
#if CONFIG_GROUPED_M
  constexpr u32 TILE_M = SWAPPED ? COLS : ROWS;
  const int lane = (int)(threadIdx.x % 32);
  u32 down = 0, reached = 0;
#pragma unroll 1
  for (coord first = 0; first <= p.groups; first += 32) {
    group_cursor group = {first + lane, (coord)reached};
    read_group_end(p, group);
    u32 end = group.end;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) end = max(end, shuffle(end, max(lane - distance, 0)));
    const u32 before = shuffle(end, max(lane - 1, 0));
    down += (end - (lane > 0 ? before : reached) + TILE_M - 1) / TILE_M;
    reached = shuffle(end, 31);
  }
#pragma unroll
  for (int mask = 1; mask < 32; mask *= 2) down += shuffle_xor(down, mask);
  return (coord)down * p.tiles_along_n;
#else
  return p.tiles;
#endif
}

INLINE u32 low_bytes(int count) { return count >= 4 ? ~0U : count <= 0 ? 0 : (1U << 8 * count) - 1; }

// Of 16 bytes in shared memory, zeroes all but those from `begin` to `end`. Both operands must lose the K of other
// groups, since zero times their NaN would be NaN.
INLINE void trim_chunk(u32 offset, int begin, int end) {
  if (begin <= 0 && end >= 16) return;
  words<16> chunk = {};
  if (begin < 16 && end > 0) {
    chunk = shared<words<16>>(offset);
#pragma unroll
    for (int i = 0; i < 4; i++) chunk.word[i] &= low_bytes(end - 4 * i) & ~low_bytes(begin - 4 * i);
  }
  shared<words<16>>(offset) = chunk;
}
