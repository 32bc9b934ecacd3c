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

// One cluster's part of the plan. Its stints are in successive tiles, and all but the first and the last are whole
// tails. It takes the divisions, once, so that the loader needs neither time nor registers for them.
struct itinerary {
  u32 whole_tiles, split_tiles, partitions;
  u32 head;           // the steps that the partitions share
  u32 waves, stints;  // its jobs
  stint_name first, last;
  u32 end_of_first, start_of_last;
};

// The range that starts inside a tile's tail, or 0 if none does.
INLINE u32 find_cutter(const stream_plan &plan, u32 tile) {
  if (plan.tail == 0) return 0;
  const u32 last = ((tile + 1) * plan.tail - 1) / plan.range;
  return last * plan.range > tile * plan.tail ? last : 0;
}

INLINE itinerary itinerary_of(const stream_plan &plan, u32 steps, u32 cluster, u32 clusters) {
  itinerary own = {plan.whole_tiles, plan.split_tiles, plan.partitions, steps - plan.tail};
  own.waves = (plan.whole_tiles + clusters - 1 - cluster) / clusters;
  const u32 partitioned = plan.partitions * plan.split_tiles;
  if (cluster < partitioned) {
    const u32 number = cluster / plan.split_tiles, tile = cluster % plan.split_tiles;
    own.stints = 1;
    own.first = own.last = name_stint(tile, number, find_cutter(plan, tile));
    own.start_of_last = own.head * number / plan.partitions;
    own.end_of_first = own.head * (number + 1) / plan.partitions;
    return own;
  }
  const u32 range = cluster - partitioned, begin = range * plan.range;
  const u32 end = min(begin + plan.range, plan.split_tiles * plan.tail);
  if (begin >= end) return own;
  // A tail is dealt out from its end. So all ranges begin at one K, and end at one.
  const u32 first = begin / plan.tail, last = (end - 1) / plan.tail;
  const u32 dealt = begin - first * plan.tail, reach = end - last * plan.tail;
  own.stints = last - first + 1;
  own.first = name_stint(first, plan.partitions + (dealt > 0), dealt > 0 ? range : 0);
  own.last = name_stint(last, plan.partitions, reach < plan.tail ? range + 1 : 0);
  own.end_of_first = steps - dealt;
  own.start_of_last = steps - reach;
  return own;
}

INLINE stint_name stint_at(const itinerary &own, u32 turn) {
  if (turn == 0) return own.first;
  return turn == own.stints - 1 ? own.last : name_stint(tile_of(own.first) + turn, own.partitions, 0);
}
INLINE u32 start_at(const itinerary &own, u32 turn) { return turn == own.stints - 1 ? own.start_of_last : own.head; }
INLINE u32 end_at(const itinerary &own, u32 turn, u32 steps) { return turn == 0 ? own.end_of_first : steps; }

// Of the tile that has this stint.
INLINE u32 count_stints(const itinerary &own, stint_name name, u32 steps) {
  return own.partitions + (own.head < steps) + (cutter_of(name) > 0);
}

// Each of them has its own place in the workspace. All tiles' are fewer than the clusters and the split tiles together.
INLINE u32 place_of(const itinerary &own, stint_name name, u32 number) {
  return number * own.split_tiles + (number > own.partitions ? cutter_of(name) : tile_of(name));
}
