// The kernel for a stage without a product.
//
// A job is PATCH_ROWS rows of one segment: SEGMENT_COLS columns, or all of them if that is 0. Where the stage has
// blocks, a segment is a block. A team of LANES threads does one job, in steps of STEP_PATCHES patches a thread, with
// neighbouring patches in neighbouring lanes. A thread block holds TEAMS teams. With TEAMS_FIRST, neighbouring threads
// belong to different teams, on neighbouring rows, which suits tensors that are contiguous down the rows.
//
// Reductions that feed later instructions make a team sweep its segment several times. If one step covers the segment
// (KEPT) it is read only once. A lane combines its terms in order of columns, and lanes combine as a binary tree.
#include "prelude.cuh"

template <class... T>
struct list {};

constexpr int LANE_DISTANCE = TEAMS_FIRST ? TEAMS : 1;  // in threads
constexpr bool SPANS_WARPS = LANES > 1 && LANES *LANE_DISTANCE > 32;

template <class... Load>
struct patches : patch<Load>... {};

// For each row of the patch, the epilogue's inputs; a reduction's port holds its partial result during its sweep.
struct row_inputs {
  value_bits in[PATCH_ROWS][INS];
};

struct job {
  place segment;
  coord number;  // of the segment in its row
  int lane;
};

INLINE job find_job(const params &p) {
  const int thread = threadIdx.x;
  // Backwards, because what the product wrote last is still in L2.
  const coord index = (coord)(gridDim.x - 1 - blockIdx.x) * TEAMS + (TEAMS_FIRST ? thread % TEAMS : thread / LANES);
  const coord segments = SEGMENT_COLS ? p.segments : 1;
  const coord batch = BATCHED ? index / (p.strips * segments) : 0, rest = index - batch * p.strips * segments;
  const coord strip = TEAMS_FIRST && SEGMENT_COLS ? rest % p.strips : rest / segments;
  const coord number = TEAMS_FIRST && SEGMENT_COLS ? rest / p.strips : rest % segments;
  const coord row = strip * PATCH_ROWS, col = number * SEGMENT_COLS;
  const coord cols = SEGMENT_COLS && p.cols - col > SEGMENT_COLS ? SEGMENT_COLS : p.cols - col;
  return {{batch, row, col, index < p.jobs ? p.rows - row : 0, cols},
          number,
          TEAMS_FIRST ? thread / TEAMS : thread % LANES};
}

INLINE place patch_place(const job &work, coord step_col, int number) {
  const coord col = step_col + (number * LANES + work.lane) * PATCH_COLS;
  const place &segment = work.segment;
  return {segment.batch, segment.row, segment.col + col, segment.rows, segment.cols - col};
}

template <class... Load>
INLINE void read_patches(const params &p, const place &at, patches<Load...> &to) {
  (read_patch<Load>(p, at, to), ...);
}

template <class... Load>
INLINE void evaluate(const params &p, const place &at, const patches<Load...> &from, int row, int col, value_bits *in,
                     value_bits *out) {
  ((in[Load::PORT] = element_of<Load>(from, row, col)), ...);
  read_numbers(p, at.batch, at.row + row, at.col + col, in);
  epilogue(in, out);
}

template <int SWEEP, class R>
INLINE void start_reduction(row_inputs &rows) {
#pragma unroll
  for (int row = 0; row < PATCH_ROWS; row++)
    if (R::SWEEP == SWEEP) rows.in[row][R::PORT] = identity<R>();
}

template <int SWEEP, class R>
INLINE void add_term(value_bits *in, const value_bits *out, bool exists) {
  if (R::SWEEP == SWEEP && exists) in[R::PORT] = combine<R>(in[R::PORT], out[R::TERM]);
}

// The tree over COUNT warps' results, which lie DISTANCE threads apart.
template <class R, int COUNT, int DISTANCE>
INLINE value_bits combine_warps(u32 first) {
  if constexpr (COUNT == 1)
    return shared<value_bits>(VALUE_BYTES * first);
  else
    return combine<R>(combine_warps<R, COUNT / 2, DISTANCE>(first),
                      combine_warps<R, COUNT / 2, DISTANCE>(first + COUNT / 2 * DISTANCE));
}

// Leaves the result in every lane.
template <int SWEEP, class R>
INLINE void finish_reduction(row_inputs &rows) {
  if constexpr (R::SWEEP == SWEEP) {
#pragma unroll
    for (int row = 0; row < PATCH_ROWS; row++) {
      value_bits &value = rows.in[row][R::PORT];
#pragma unroll
      for (int mask = LANE_DISTANCE; mask < 32 && mask < LANES * LANE_DISTANCE; mask *= 2)
        value = combine<R>(value, exchange<R>(value, mask));
      if (SPANS_WARPS) shared<value_bits>(VALUE_BYTES * (row * THREADS + threadIdx.x)) = value;
    }
    if constexpr (SPANS_WARPS) {
      constexpr int distance = LANE_DISTANCE < 32 ? 32 : LANE_DISTANCE, count = LANES * LANE_DISTANCE / distance;
      const u32 first = threadIdx.x & ~((count - 1) * distance);
      block_sync();  // every warp's result is written
#pragma unroll
      for (int row = 0; row < PATCH_ROWS; row++)
        rows.in[row][R::PORT] = combine_warps<R, count, distance>(row * THREADS + first);
      block_sync();  // and read, before the next reduction's are written
    }
  }
}

template <int SWEEP, class Patches, class... R, class... Store>
INLINE void visit_patch(const params &p, const place &at, const Patches &from, row_inputs &rows, list<R...>,
                        list<Store...>) {
  // With no branch at each store, values are packed as they come, and need not all be held.
  if (WHOLE_STRIPS && WHOLE_PATCHES && (at.rows <= 0 || at.cols <= 0)) return;
  value_bits values[OUTS][PATCH_ROWS * PATCH_COLS];
#pragma unroll
  for (int point = 0; point < PATCH_ROWS * PATCH_COLS; point++) {
    const int row = point / PATCH_COLS, col = point % PATCH_COLS;
    value_bits out[OUTS];
    evaluate(p, at, from, row, col, rows.in[row], out);
    (add_term<SWEEP, R>(rows.in[row], out, (WHOLE_PATCHES ? 0 : col) < at.cols), ...);
    ((values[Store::PORT][point] = out[Store::PORT]), ...);
  }
  // Only the last sweep writes, because a store may overwrite what a load reads.
  if constexpr (SWEEP == SWEEPS - 1) (write_patch<Store>(p, at, values[Store::PORT]), ...);
}

template <int SWEEP, class Patches, class... R>
INLINE void sweep(const params &p, const job &work, Patches *held, row_inputs &rows, list<R...> reductions) {
  (start_reduction<SWEEP, R>(rows), ...);
#pragma unroll 1
  for (coord step_col = 0; step_col < (KEPT ? 1 : work.segment.cols); step_col += STEP_COLS) {
    if constexpr (SWEEP == 0 || !KEPT) {
#pragma unroll
      for (int n = 0; n < STEP_PATCHES; n++) read_patches(p, patch_place(work, step_col, n), held[n]);
    }
#pragma unroll
    for (int n = 0; n < STEP_PATCHES; n++)
      visit_patch<SWEEP>(p, patch_place(work, step_col, n), held[n], rows, reductions, list<POINT_STORES>());
  }
  (finish_reduction<SWEEP, R>(rows), ...);
  if constexpr (SWEEP + 1 < SWEEPS) sweep<SWEEP + 1>(p, work, held, rows, reductions);
}

// A block's value is the same at all its points, so the first lane takes it from the first.
template <class Patches, class... Store>
INLINE void store_blocks(const params &p, const job &work, const Patches &first, row_inputs &rows, list<Store...>) {
  if constexpr (sizeof...(Store) > 0) {
    // The team's other lanes have read what is overwritten now.
    if (SPANS_WARPS)
      block_sync();
    else
      warp_sync();
    const place &at = work.segment;
#pragma unroll
    for (int row = 0; row < PATCH_ROWS; row++) {
      value_bits out[OUTS];
      evaluate(p, at, first, row, 0, rows.in[row], out);
      if (work.lane == 0 && row < at.rows)
        (store_value<Store>(p, at.batch, at.row + row, work.number, out[Store::PORT]), ...);
    }
  }
}

extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void KERNEL(const __grid_constant__ params p) {
  const job work = find_job(p);
  patches<PASS_LOADS> first, held[STEP_PATCHES];
  row_inputs rows = {};
  await_earlier_kernels();
  read_patches(p, patch_place(work, 0, 0), first);
  sweep<0>(p, work, held, rows, list<PASS_REDUCTIONS>());
  store_blocks(p, work, first, rows, list<BLOCK_STORES>());
}
