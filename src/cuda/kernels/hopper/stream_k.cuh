// Adds up the stints of a tile through the workspace, in a fixed order and with no wait that could last.
//
// A crew is OWNER_WARPS warps, and meets the same crew of the other stints at a counter of its own. One of those owns
// the sum: it keeps its accumulators, and for a while looks out for the others. Each of the others stores its sums in
// the order of its registers, and arrives; so does an owner that has given up. Whoever finds that it is the last adds
// up, the owner's sums first, and so the bits do not depend on who that is. Different partitions own different crews,
// which shares out the reading and the epilogue.
//
// More than STREAM_FAN_IN stints meet in rounds: whoever adds up a meeting goes on in the place of its first stint.
#pragma once
#include "hopper/schedule.cuh"
#include "hopper/split.cuh"
#include "schedule/arrivals.cuh"

#if CONFIG_STREAM_K

constexpr int TILE_WARPS = TILE_WARPGROUPS * WARPGROUP_WARPS, CREWS = TILE_WARPS / OWNER_WARPS;

// The stints first, first + stride, and so on.
struct meeting {
  u32 first, stride, count;
};

INLINE meeting meeting_of(u32 number, u32 stints, u32 stride) {
  u32 first = number / STREAM_FAN_IN, left = stints;
  if (stride > 1) first /= stride;
  first *= STREAM_FAN_IN * stride;
  left -= first;
  if (stride > 1) left = stream_ceil_div(left, stride);
  return {first, stride, left < STREAM_FAN_IN ? left : (u32)STREAM_FAN_IN};
}

INLINE u32 block_place(stint_name name, u32 number) {
  return place_of(own_itinerary(), name, number) * MULTICAST_BLOCKS + multicast_rank();
}

// No other meeting has the same second stint.
INLINE counter counter_of(const params &p, stint_name name, const meeting &m, u32 crew) {
  return {(u64 *)p.counters + (block_place(name, m.first + m.stride) * CREWS + crew), (u64)p.nonce, m.count};
}

// A warp that has no other work opens every counter at which its block may arrive.
INLINE void open_counters(const params &p, u32 lane) {
#pragma unroll 1
  for (u32 i = lane; i / CREWS < own_itinerary().stints; i += 32) {
    const stint_name name = stint_at(own_itinerary(), i / CREWS);
    const u32 stints = count_stints(own_itinerary(), name, p.steps);
#pragma unroll 1
    for (u32 stride = 1; stride < stints; stride *= STREAM_FAN_IN) {
      const meeting m = meeting_of(number_of(name), stints, stride);
      if (m.count > 1) open_counter(counter_of(p, name, m, i % CREWS));
    }
  }
  warp_sync();
  if (lane == 0) mbarrier_arrive(OPENED_BARRIER);
}

// The crew's first thread decides for all, after what they all did before.
template <class Decide>
INLINE bool crew_decides(const place &at, Decide decide) {
  if constexpr (OWNER_WARPS == 1) {
    warp_sync();
    const u32 verdict = at.lane == 0 && decide();
    warp_sync();
    return shuffle(verdict, 0);
  } else {
    u32 &verdict = shared<u32>(VERDICT_OFFSET + 4 * warpgroup(at));
    warpgroup_sync(at);
    if (warpgroup_thread(at) == 0) verdict = decide();
    warpgroup_sync(at);
    return shuffle(verdict, 0);
  }
}

// It gives up, since they may not even have started.
INLINE bool others_arrive_soon(const params &p, const counter &arrivals, const place &at) {
#pragma unroll 1
  for (u32 look = 0; look < p.looks; look++) {
    if (crew_decides(at, [&] { return others_have_arrived(arrivals); })) return true;
  }
  return false;
}

INLINE words<16> *partials_of(const params &p, stint_name name, u32 number, const place &at) {
  const u32 warp = block_place(name, number) * TILE_WARPS + (u32)at.warp % TILE_WARPS;
  return (words<16> *)p.partials + (warp * FOURS * 32 + at.lane);
}

INLINE void store_partials(words<16> *to, accumulators &acc) {
#pragma unroll
  for (int i = 0; i < FOURS; i++) {
    accum_t *from = four_of(acc, i);
#pragma unroll
    for (int j = 0; j < 4; j++) pin(from[j]);
    to[i * 32] = {{as_bits(from[0]), as_bits(from[1]), as_bits(from[2]), as_bits(from[3])}};
  }
}

// Adding anything to these gives that very thing: for floats they are -0.
INLINE void set_neutral(float &sum) { sum = as_float(0x80000000); }
INLINE void set_neutral(int &sum) { sum = 0; }

// In the order of the sum the owner comes first. Few sums are read for several stints at once, to pay for one trip.
template <class Locate>
INLINE void add_partials(accumulators &acc, u32 position, u32 count, u32 owner, Locate locate) {
  constexpr int TOGETHER = FOURS <= 2 ? 4 : FOURS <= 8 && WARPGROUPS < 3 ? 3 : 1;
  const auto in_order = [&](u32 at) { return locate(at == 0 ? owner : at - (at <= owner)); };
#pragma unroll 1
  for (; position < count; position += TOGETHER) {
    words<16> read[TOGETHER][FOURS];
#pragma unroll
    for (int t = 0; t < TOGETHER; t++) {
      const words<16> *from = in_order(position + t < count ? position + t : position);
#pragma unroll
      for (int i = 0; i < FOURS; i++) {
        read[t][i] = load_from_l2(from + i * 32);
        if constexpr (TOGETHER == 1) add_four(acc, i, read[t][i]);
      }
    }
#pragma unroll
    for (int i = 0; TOGETHER > 1 && i < TOGETHER * FOURS; i++) {
      if (position + i / FOURS < count) add_four(acc, i % FOURS, read[i / FOURS][i % FOURS]);
    }
  }
}

// Returns whether this crew holds the meeting's sums.
INLINE bool attend(const params &p, stint_name name, const meeting &m, const place &at, accumulators &acc) {
  const u32 crew = (u32)at.warp % TILE_WARPS / OWNER_WARPS, number = number_of(name);
  // Only a partition has time to look out: it is its cluster's last job.
  const u32 partitions = shuffle(own_itinerary().partitions, 0);
  const u32 present = m.stride > 1 ? m.count : min(partitions - min(m.first, partitions), m.count);
  const u32 owner = crew * present / CREWS;
  const u32 own = m.stride > 1 ? (number - m.first) / m.stride : number - m.first;
  const auto locate = [&](u32 member) { return partials_of(p, name, m.first + member * m.stride, at); };
  const counter arrivals = counter_of(p, name, m, crew);

  const bool keeps = own == owner && number < partitions && others_arrive_soon(p, arrivals, at);
  if (!keeps) {
    store_partials(locate(own), acc);
    if (!crew_decides(at, [&] { return arrives_last(arrivals); })) return false;
#pragma unroll
    for (int i = 0; i < ACC_ATOMS * ACC_REGISTERS; i++) set_neutral(acc[i / ACC_REGISTERS][i % ACC_REGISTERS]);
  }
  if (at.warp % OWNER_WARPS == 0 && at.lane == 0) close_counter(arrivals);
  add_partials(acc, keeps, m.count, owner, locate);
  return true;
}

// Returns whether this warp holds finished sums.
INLINE bool sum_stints(const params &p, stint_name name, const place &at, accumulators &acc) {
  if (!is_stint(name)) return true;
  const u32 stints = shuffle(count_stints(own_itinerary(), name, p.steps), 0);
  mbarrier_wait(OPENED_BARRIER, 0);
#pragma unroll 1
  for (u32 stride = 1; stride < stints; stride *= STREAM_FAN_IN) {
    const meeting m = meeting_of(number_of(name), stints, stride);
    if (m.count > 1 && !attend(p, name, m, at, acc)) return false;
  }
  return true;
}

#else

INLINE void open_counters(const params &, u32) {}
INLINE bool sum_stints(const params &, stint_name, const place &, accumulators &) { return true; }

#endif
