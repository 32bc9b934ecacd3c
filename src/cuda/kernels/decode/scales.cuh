// The scales and zero points that vary along K, for one warp's tile. The prelude describes the tables x_scale, y_scale
// and zero_point; one that is absent has a TYPE of 0.
//
// A step of the main loop is SCALE_RUNS runs of SCALE_K, over which no entry changes. The warp's rows, and its columns
// in cells of SCALE_COLS, are dealt out to the lanes; SCALE_SPAN neighbouring lanes take successive runs of one cell.
// Each loads its own entries, straight from global memory and so with any type and strides, and the others get them by
// shuffles. A load is one period ahead of its use, where a period is the steps that one load serves. A
// table of adjacent bytes may be loaded in words, and a lane then takes SCALE_PACK successive runs at once. Where a
// period is short, the loads for SCALE_PERIODS of them go together, as many periods ahead.
#pragma once
#include "convert.cuh"
#include "epilogue/layout.cuh"
#include "ptx/global.cuh"

constexpr int PART_CELLS = WARP_COLS / SCALE_COLS;
constexpr int CELLS_PER_REGISTER = 32 / SCALE_SPAN;
constexpr int STEP_PACKS = SCALE_RUNS / SCALE_PACK, PACK_K = SCALE_PACK * SCALE_K;
constexpr int SCALE_LOADS = (STEP_PACKS + SCALE_SPAN - 1) / SCALE_SPAN, SCALE_LAYERS = SCALE_LOADS * SCALE_PACK;
constexpr int PERIOD_STEPS = SCALE_LOADS * SCALE_SPAN / STEP_PACKS;
static_assert(SCALE_PERIODS == 1 || (y_scale::TYPE == 0 && zero_point::TYPE == 0), "only x's scales wait");

template <class T>
struct table_feed {
  static constexpr int CELLS = T::ALONG_ROWS ? ACC_ATOMS * 16 : COL_PARTS * PART_CELLS,
                       REGISTERS = (CELLS + CELLS_PER_REGISTER - 1) / CELLS_PER_REGISTER;
  const char *lines[REGISTERS];
  u32 next[SCALE_PERIODS * SCALE_LOADS][REGISTERS];     // as stored, because converting them would wait for the load
  u32 waiting[SCALE_PERIODS * SCALE_LOADS][REGISTERS];  // with several periods, those that have arrived
  float now[SCALE_LAYERS][REGISTERS];
  float shrinkage[REGISTERS];  // see decode/shrink.cuh
};

struct scales {
  table_feed<x_scale> x;
  table_feed<y_scale> y;
  table_feed<zero_point> zero;
  u32 step;       // within the period
  u32 period;     // among those that were requested together
  float largest;  // of this lane's entries so far; see decode/overflow.cuh
};

template <int TYPE>
INLINE u32 load_entry(const char *from) {
  return BYTES<TYPE> == 1 ? *(const u8 *)from : BYTES<TYPE> == 2 ? *(const u16 *)from : load_table_entry<TYPE>(from);
}

// The least code is a subnormal f32. The greatest would be infinity, which the product with zero makes NaN.
INLINE float widen_e8m0(u32 byte) {
  const float power = fmaxf(as_float(byte << 23 & INFINITY_BITS), 0x1p-127f);
  return fmaf(power, 0.0f, power);
}

// Bits above the entry are ignored.
template <int TYPE>
INLINE float value_of_entry(u32 loaded) {
  if constexpr (TYPE == E8M0)
    return widen_e8m0(loaded);
  else
    return LOADS_AS_FLOAT<TYPE> ? as_float(widen<TYPE>(loaded)) : (float)(int)widen<TYPE>(loaded);
}

INLINE bool rarely(bool condition) { return __builtin_expect(condition, false); }

// The short blocks of 4-bit floats make a period too short for a trip to memory, so each load serves later ones too.
template <int TYPE>
constexpr bool PREFETCHES = SCALE_PACK > 1 ||
                            (LATE_SCALES && LOOKED_UP && (TYPE == F32 || TYPE == F16 || TYPE == BF16));

template <class T>
INLINE void request_entries(const params &p, const place &at, table_feed<T> &feed, coord k) {
  if constexpr (T::TYPE != 0) {
#pragma unroll
    for (int i = 0; i < SCALE_PERIODS * SCALE_LOADS * feed.REGISTERS; i++) {
      const int load = i / feed.REGISTERS, reg = i % feed.REGISTERS,
                pack = load * SCALE_SPAN + (int)((u32)at.lane % SCALE_SPAN);
      // Another group's scale may be NaN, which even a sum of zero would pass on.
      const coord start = k + pack * PACK_K;
      const coord own = GROUPED_K ? clamp_below(max(start, at.begin), at.end) : clamp_below(start, T::k(p));
      const char *from = feed.lines[reg] + T::depth(p, SCALE_PACK > 1 ? own & -PACK_K : own);
      if constexpr (PREFETCHES<T::TYPE>)
        feed.next[load][reg] = load_and_prefetch<SCALE_PACK * BYTES<T::TYPE>>(from);
      else
        feed.next[load][reg] = load_entry<T::TYPE>(from);
    }
  }
}

template <class T>
INLINE void find_lines(const params &p, const place &at, coord batch, table_feed<T> &feed) {
  if constexpr (T::TYPE != 0) {
#pragma unroll
    for (int i = 0; i < feed.REGISTERS; i++) {
      const u32 cell = min(i * CELLS_PER_REGISTER + (int)((u32)at.lane / SCALE_SPAN), feed.CELLS - 1);
      const coord row = atom_row(at, cell / 16 % ATOMS) + cell % 16, col = at.col + cell % PART_CELLS * SCALE_COLS;
      feed.lines[i] = T::ALONG_ROWS ? T::line(p, batch, cell / 16 / ATOMS, clamp_below(row, p.rows))
                                    : T::line(p, batch, cell / PART_CELLS, clamp_below(col, p.cols));
      feed.shrinkage[i] = 1;
    }
  }
}

// With half runs a lane uses only every other run. Of two neighbours' words, the first lane takes the even entries and
// the second the odd ones.
INLINE u32 deal_half_runs(u32 own) {
  return pick_bytes_or_signs(own, shuffle_xor(own, 1), threadIdx.x % 2 ? 0x3175 : 0x6420);
}

// Of a word's four entries. Those of e4m3 are converted two at a time.
template <int TYPE>
INLINE float value_in_pack(u32 loaded, int entry) {
  if constexpr (TYPE == E4M3 && SCALE_PACK > 1) {
    u32 pair[2];
    unpack_pair<E4M3>(loaded >> entry / 2 * 16, pair[0], pair[1]);
    return as_float(pair[entry % 2]);
  } else {
    return value_of_entry<TYPE>(loaded >> 8 * entry);
  }
}

// The shuffle by 0 changes nothing, but ptxas cannot move it. Otherwise the wait for a load ends up right after it.
INLINE u32 receive(u32 requested) { return HAS_HALF_RUNS ? deal_half_runs(requested) : shuffle_xor(requested, 0); }

// Brings the next period's entries to the front of those that wait.
template <class T>
INLINE void move_up(table_feed<T> &feed, bool from_memory) {
  if constexpr (T::TYPE != 0) {
#pragma unroll
    for (int i = 0; i < SCALE_PERIODS * SCALE_LOADS * feed.REGISTERS; i++) {
      const int load = i / feed.REGISTERS, reg = i % feed.REGISTERS;
      if (from_memory)
        feed.waiting[load][reg] = receive(feed.next[load][reg]);
      else if (load >= SCALE_LOADS)
        feed.waiting[load - SCALE_LOADS][reg] = feed.waiting[load][reg];
    }
  }
}

template <class T>
INLINE void take_entries(table_feed<T> &feed, float &largest) {
  if constexpr (T::TYPE != 0) {
#pragma unroll
    for (int i = 0; i < SCALE_LOADS * feed.REGISTERS; i++) {
      const int load = i / feed.REGISTERS, reg = i % feed.REGISTERS;
      const u32 loaded = SCALE_PERIODS > 1 ? feed.waiting[load][reg] : receive(feed.next[load][reg]);
#pragma unroll
      for (int j = 0; j < SCALE_PACK; j++) {
        const float value = value_in_pack<T::TYPE>(loaded, j);
        feed.now[load * SCALE_PACK + j][reg] = value;
        largest = fmaxf(largest, fabsf(value));
      }
    }
  }
}

INLINE void request_period(const params &p, const place &at, scales &s, coord k) {
  request_entries(p, at, s.x, k);
  request_entries(p, at, s.y, k);
  request_entries(p, at, s.zero, k);
}

// Asks for the entries of the period that starts at k. Only a tile with at least one step may call this.
INLINE void start_scales(const params &p, const place &at, coord batch, coord k, scales &s) {
  find_lines(p, at, batch, s.x);
  find_lines(p, at, batch, s.y);
  find_lines(p, at, batch, s.zero);
  request_period(p, at, s, k);
  s.step = PERIOD_STEPS - 1;
  s.period = SCALE_PERIODS - 1;
  s.largest = 0;
}

// Moves on to the step that starts at k. If a period starts with it, takes its entries and asks for the next period's.
INLINE void advance_scales(const params &p, const place &at, scales &s, coord k) {
  if (!SCALED) return;
  s.step = (s.step + 1) % PERIOD_STEPS;
  if (s.step != 0) return;
  const coord next_k = k + SCALE_PERIODS * PERIOD_STEPS * SCALE_RUNS * SCALE_K;
  if constexpr (SCALE_PERIODS > 1) {
    s.period = (s.period + 1) % SCALE_PERIODS;
    if (s.period == 0) {
      move_up(s.x, true);
      request_period(p, at, s, next_k);
    } else {
      move_up(s.x, false);
    }
  }
  take_entries(s.x, s.largest);
  take_entries(s.y, s.largest);
  take_entries(s.zero, s.largest);
  if constexpr (SCALE_PERIODS == 1) request_period(p, at, s, next_k);
}

// This lane's entry in the register that holds the run's for cell `first`.
template <class T>
INLINE float held_entry(const table_feed<T> &feed, int run, int first) {
  return feed.now[run / SCALE_PACK / SCALE_SPAN * SCALE_PACK + run % SCALE_PACK][first / CELLS_PER_REGISTER];
}

// Which of a cell's lanes loaded the run's entry.
INLINE u32 place_in_span(const scales &s, int run) {
  return s.step % PERIOD_STEPS * STEP_PACKS + run / SCALE_PACK % SCALE_SPAN;
}

// The `bits` of one of the lanes of cell first + offset. Only the offset differs between lanes, and both lie within one
// aligned run of 8.
INLINE u32 from_holder(u32 bits, u32 in_span, int first, int offset) {
  return shuffle(bits, (int)((first % CELLS_PER_REGISTER + offset) * SCALE_SPAN + in_span));
}

template <class T>
INLINE float entry(const scales &s, const table_feed<T> &feed, int run, int first, int offset) {
  if constexpr (T::TYPE == 0) return T::ABSENT;
  return as_float(from_holder(as_bits(held_entry(feed, run, first)), place_in_span(s, run), first, offset));
}

// The entries for a thread's accumulators in COLS columns.
template <int COLS>
struct column_entries {
  static constexpr int COUNT = SCALE_COLS > 1 ? COLS / SCALE_COLS : COLS / 4;
  float values[COUNT];
};

template <int COLS, class T>
INLINE column_entries<COLS> entries_from(const scales &s, const table_feed<T> &feed, int run, int col, int lane) {
  column_entries<COLS> entries;
#pragma unroll
  for (int i = 0; i < entries.COUNT; i++) {
    entries.values[i] = SCALE_COLS > 1 ? entry(s, feed, run, col / SCALE_COLS + i, 0)
                                       : entry(s, feed, run, col + i / 2 * 8, lane % 4 * 2 + i % 2);
  }
  return entries;
}

template <int COLS>
INLINE float entry_for(const column_entries<COLS> &entries, int accumulator) {
  return entries.values[SCALE_COLS > 1 ? accumulator / 4 * 8 / SCALE_COLS : accumulator / 4 * 2 + accumulator % 2];
}

struct row_scales {
  float values[2];
};

INLINE row_scales scales_of_atom(const scales &s, int run, int atom, int lane) {
  return {{entry(s, s.x, run, atom * 16, lane / 4), entry(s, s.x, run, atom * 16 + 8, lane / 4)}};
}

// The scales are multiplied first, so that the bits do not depend on which operand is x.
template <int COLS>
INLINE void add_scaled(float &total, float partial, const row_scales &rows, const column_entries<COLS> &cols,
                       int accumulator) {
  total = fmaf(rows.values[accumulator / 2 % 2] * entry_for(cols, accumulator), partial, total);
}
