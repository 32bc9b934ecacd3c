// The order of tiles. Bands of BAND_TILES rows of tiles are walked in alternate directions, so that the tiles in flight
// share their operands in L2. A band is cut into strips of STRIP_TILES columns, each taken row by row, so that
// neighbouring blocks, which share a path to L2, ask for the same lines.
#pragma once
#include "prelude.cuh"

struct tile_position {
  coord batch, down, across;
};

// A 32-bit division takes hundreds of clocks here, between two main loops. So the host passes 2^62 / divisor + 1, which
// gives the exact quotient for numbers below 2^30.
INLINE coord divide(coord x, coord divisor, i64 reciprocal) {
  if constexpr (sizeof(coord) == 8) return x / divisor;
  const u64 scaled = (u32)x * 4;
  return (coord)((scaled * (u32)(reciprocal >> 32) + (scaled * (u32)reciprocal >> 32)) >> 32);
}

INLINE tile_position tile_at(const params &p, coord tile) {
  tile_position position = {};
  if constexpr (BATCHED) {
    position.batch = divide(tile, p.batch_tiles, p.per_batch_tiles);
    tile -= position.batch * p.batch_tiles;
  }
  const coord band = (u64)divide(tile, p.tiles_across, p.per_tiles_across) / BAND_TILES;
  const coord within = tile - band * BAND_TILES * p.tiles_across;
  const bool whole = band < p.whole_bands;
  const coord height = whole ? BAND_TILES : p.last_band_tiles, strips = (u64)within / STRIP_TILES;
  const coord strip = whole ? (u64)strips / BAND_TILES : divide(strips, height, p.per_last_band_tiles);
  const coord in_strip = within - strip * STRIP_TILES * height;
  const bool wide = STRIP_TILES == 1 || (strip + 1) * STRIP_TILES <= p.tiles_across;
  const coord down = wide ? (u64)in_strip / STRIP_TILES : divide(in_strip, p.last_strip_tiles, p.per_last_strip_tiles);
  const coord column = strip * STRIP_TILES + in_strip - down * (wide ? STRIP_TILES : p.last_strip_tiles);
  position.down = band * BAND_TILES + down;
  position.across = band & 1 ? p.tiles_across - 1 - column : column;
  return position;
}
