// A stint is the steps that one cluster takes of a tile that stream-K splits. A tile's stints are numbered: first its
// partitions, then its tail's one or two.
#pragma once
#include "prelude.cuh"
// The prelude comes first.
#include "schedule/stream_plan.cuh"

// What adding up needs to know of a stint. It takes one register through the main loop.
struct stint_name {
  u32 bits;
};
constexpr stint_name WHOLE_TILE = {~0U};
constexpr u32 NAME_FIELD = 2 * STREAM_MOST_CLUSTERS;

INLINE stint_name name_stint(u32 tile, u32 number, u32 cutter) {
  return {tile + NAME_FIELD * (number + NAME_FIELD * cutter)};
}
INLINE bool is_stint(stint_name name) { return name.bits != WHOLE_TILE.bits; }
INLINE u32 tile_of(stint_name name) { return name.bits % NAME_FIELD; }  // among the split tiles
INLINE u32 number_of(stint_name name) { return name.bits / NAME_FIELD % NAME_FIELD; }
INLINE u32 cutter_of(stint_name name) { return name.bits / NAME_FIELD / NAME_FIELD; }

// The range that starts inside a tile's tail, or 0 if none does.
INLINE u32 find_cutter(const stream_plan &plan, u32 tile) {
  if (plan.tail == 0) return 0;
  const u32 last = ((tile + 1) * plan.tail - 1) / plan.range;
  return last * plan.range > tile * plan.tail ? last : 0;
}

INLINE u32 count_stints(const stream_plan &plan, stint_name name) {
  return plan.partitions + (plan.tail > 0) + (cutter_of(name) > 0);
}

// Each stint has its own place in the workspace. They are fewer than the clusters and the split tiles together.
INLINE u32 place_of(const stream_plan &plan, stint_name name, u32 number) {
  return number * plan.split_tiles + (number > plan.partitions ? cutter_of(name) : tile_of(name));
}

struct stint {
  stint_name name;
  u32 first_step, end_step;
};

// A cluster's stints in turn. Returns false after the last.
INLINE bool find_stint(const stream_plan &plan, u32 steps, u32 cluster, u32 turn, stint &found) {
  const u32 partitioned = plan.partitions * plan.split_tiles;
  if (cluster < partitioned) {
    if (turn > 0) return false;
    const u32 number = cluster / plan.split_tiles, tile = cluster % plan.split_tiles, head = steps - plan.tail;
    found = {name_stint(tile, number, find_cutter(plan, tile)), head * number / plan.partitions,
             head * (number + 1) / plan.partitions};
    return true;
  }
  if (plan.tail == 0) return false;
  const u32 begin = (cluster - partitioned) * plan.range, tile = begin / plan.tail + turn, start = tile * plan.tail;
  if (tile >= plan.split_tiles || start >= begin + plan.range) return false;
  // A tail is dealt out from its end. So all ranges begin at one K, and end at one.
  const u32 dealt = begin > start ? begin - start : 0, reach = begin + plan.range - start;
  found = {name_stint(tile, plan.partitions + (dealt > 0), find_cutter(plan, tile)),
           steps - (reach < plan.tail ? reach : plan.tail), steps - dealt};
  return true;
}
