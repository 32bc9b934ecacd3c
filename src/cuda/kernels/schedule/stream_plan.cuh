// How stream-K shares out the tiles that are left after the whole waves. This is C as well, because the cost model
// asks it too. Whoever includes it defines INLINE.
//
// Equal ranges of all those tiles' steps would start at different K, and neighbouring blocks would no longer ask L2 for
// the same lines at the same time, which the main loop's speed rests on. So each tile gets the same number of clusters
// for equal partitions of its K, and only its tail is streamed: the clusters that are left take equal ranges of all the
// tails' steps.
//
//   tile 0  | cluster 0 | cluster 3 | 6 6 |
//   tile 1  | cluster 1 | cluster 4 | 7 6 |
//   tile 2  | cluster 2 | cluster 5 | 7 7 |
#pragma once

enum {
  STREAM_FAN_IN = 12,             // partial sums that are added in one go; more make a tree
  STREAM_MOST_CLUSTERS = 1 << 9,  // these two keep every count of steps below 2^30
  STREAM_MOST_STEPS = 1 << 20,
};

typedef struct stream_costs {
  unsigned most_partitions;  // more would take longer to add up than they save
  unsigned handover;         // the steps that could be multiplied while partial sums are stored
  unsigned between;          // likewise where another range follows, which ping-pong hides
} stream_costs;

typedef struct stream_plan {
  unsigned whole_tiles;  // the first ones
  unsigned split_tiles;  // the rest
  unsigned partitions;   // of each of those
  unsigned tail;         // the steps that follow its partitions
  unsigned range;        // the steps of tails that one cluster takes; no less than a tail
} stream_plan;

INLINE unsigned stream_ceil_div(unsigned x, unsigned y) { return (x + y - 1) / y; }

// The tails must be stored by the time that the partitions have been multiplied.
INLINE stream_plan with_tails(stream_plan plan, unsigned clusters, unsigned steps, stream_costs costs) {
  const unsigned tiles = plan.split_tiles, spare = clusters - plan.partitions * tiles;
  if (spare == 0) return plan;
  const unsigned each = stream_ceil_div(tiles, spare);
  const unsigned if_cut = stream_ceil_div(tiles * (steps + costs.between) + spare * costs.handover, clusters);
  const unsigned if_uncut =
      stream_ceil_div(each * steps + (each - 1) * costs.between + costs.handover, 1 + each * plan.partitions);
  const int cuts = if_cut + costs.handover / 2 < if_uncut;  // a cut tail is one more partial sum to read
  const unsigned partition = cuts ? if_cut : if_uncut;
  if (plan.partitions * (partition + costs.handover) >= steps) return plan;  // the reading would cost what they save
  plan.tail = steps - plan.partitions * partition;
  plan.range = cuts ? stream_ceil_div(tiles * plan.tail, spare) : each * plan.tail;
  return plan;
}

// Splits no tile where that would gain nothing.
INLINE stream_plan plan_stream(unsigned tiles, unsigned clusters, unsigned steps, stream_costs costs) {
  const stream_plan unsplit = {tiles, 0, 1, 0, 0};
  const unsigned left = tiles % clusters;
  if (left == 0 || steps <= costs.handover || steps > STREAM_MOST_STEPS || clusters > STREAM_MOST_CLUSTERS)
    return unsplit;
  const unsigned worthwhile = steps / costs.handover, possible = clusters / left;
  const unsigned most = worthwhile < costs.most_partitions ? worthwhile : costs.most_partitions;
  stream_plan plan = {tiles - left, left, possible < most ? possible : most, 0, 0};
  if (possible <= most) plan = with_tails(plan, clusters, steps, costs);
  return plan.partitions > 1 || plan.tail > 0 ? plan : unsplit;
}
