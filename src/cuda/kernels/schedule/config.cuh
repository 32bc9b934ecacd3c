// The constants of tile_order.cuh and groups.cuh, which families/family.c prints.
#pragma once
#include "base_config.cuh"

inline constexpr int BAND_TILES = CONFIG_BAND_TILES;    // the rows of tiles in a band
inline constexpr int STRIP_TILES = CONFIG_STRIP_TILES;  // the columns of tiles in a strip
inline constexpr bool GROUPED_M = CONFIG_GROUPED_M;     // offsets split a's rows into groups
inline constexpr bool GROUPED_K = CONFIG_GROUPED_K;     // they split K
inline constexpr int SEGMENTS = CONFIG_SEGMENTS;        // of K; see segments.cuh
typedef CONFIG_OFFSET offset_t;                         // their type: int or i64

static_assert(BAND_TILES > 0 && STRIP_TILES > 0, "bands and strips cannot be empty");
static_assert(!(GROUPED_M && GROUPED_K), "groups split one axis");
static_assert(SEGMENTS == 1 || !(GROUPED_M || GROUPED_K), "a summed product has no groups");
