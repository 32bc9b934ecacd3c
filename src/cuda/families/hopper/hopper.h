// The family of kernels/hopper: TMA and wgmma. x is the operand along the tensor cores' rows, and y the other: a and b,
// or b and a when they are swapped.
#ifndef EG_CUDA_FAMILIES_HOPPER_HOPPER_H
#define EG_CUDA_FAMILIES_HOPPER_HOPPER_H

#include "cuda/codegen/tma.h"
#include "cuda/families/family.h"

#define INLINE static inline
#include "cuda/kernels/schedule/stream_plan.cuh"
#undef INLINE

enum {
  EG_WARPGROUP_WARPS = 4,
  EG_WARPGROUP_THREADS = 128,
  EG_WGMMA_ROWS = 64,
  EG_WGMMA_MOST_COLS = 256,
};

typedef struct eg_hopper_settings {
  eg_tma_operand x, y;
  bool swapped, pingpong, promoted;
  bool walks_groups;  // in ping-pong, where each warpgroup finds its partner's tiles too
  eg_warp_tile tile;
  int cluster_down, cluster_across;
  int spread;  // blocks that hold a row between them; cluster_across is then that too, or 1
  int gang;    // or those that hold it through global memory, in any clusters; else 1
  int split;   // partitions of K that a cluster adds up
  bool stream_k;
  stream_costs stream;  // with stream_k
  int slices;           // 128 bytes of y's K each, in one slot
  int slots;
  int mma_cols;
  eg_epilogue_fit fit;
  eg_scale_fit scales;
  int table_pairs;     // of the four in a word of weights, those that are looked up in shared memory
  int extra_decoding;  // see eg_extra_decoding
} eg_hopper_settings;

static inline bool eg_hopper_unpacks(const eg_hopper_settings *s) {
  return eg_type_bits(s->x.operand.type) < eg_type_bits(s->y.operand.type);
}
static inline bool eg_hopper_dequantizes(const eg_hopper_settings *s) {
  return eg_hopper_unpacks(s) && eg_type_bits(s->y.operand.type) == 16;
}
static inline bool eg_hopper_indexes(const eg_hopper_settings *s) {
  return s->x.operand.indexing || s->y.operand.indexing;
}
static inline int eg_hopper_tile_warpgroups(const eg_hopper_settings *s) {
  return s->pingpong ? 1 : s->tile.warpgroups;
}
static inline int eg_hopper_tile_rows(const eg_hopper_settings *s) {
  return eg_hopper_tile_warpgroups(s) * s->tile.atoms * EG_WGMMA_ROWS;
}
static inline int eg_hopper_tiles_across(const eg_hopper_settings *s) {
  return s->spread > 1 ? s->spread : s->cluster_across;
}
static inline int eg_hopper_cluster(const eg_hopper_settings *s) {
  return s->cluster_down * eg_hopper_tiles_across(s) * s->split;
}
static inline int eg_hopper_cluster_rows(const eg_hopper_settings *s) {
  return eg_hopper_tile_rows(s) * s->cluster_down;
}
static inline int eg_hopper_cluster_cols(const eg_hopper_settings *s) {
  return s->tile.cols * eg_hopper_tiles_across(s);
}
static inline int eg_hopper_step_k(const eg_hopper_settings *s) {
  return s->slices * EG_TMA_SWIZZLE_BYTES * 8 / eg_type_bits(s->y.operand.type);
}

// The lines of x and of y in a tile, with all their parts, and the bytes of one slot.
static inline int eg_hopper_x_lines(const eg_hopper_settings *s) { return eg_hopper_tile_rows(s) * s->x.operand.parts; }
static inline int eg_hopper_y_lines(const eg_hopper_settings *s) {
  return s->tile.cols * (s->y.paired ? 2 : s->y.operand.parts);
}
static inline int eg_hopper_x_bytes(const eg_hopper_settings *s) {
  return eg_hopper_x_lines(s) * eg_hopper_step_k(s) * eg_type_bits(s->x.operand.type) / 8;
}
static inline int eg_hopper_y_bytes(const eg_hopper_settings *s) {
  return eg_hopper_y_lines(s) * s->slices * EG_TMA_SWIZZLE_BYTES;
}
static inline int eg_hopper_slot_bytes(const eg_hopper_settings *s) {
  return eg_hopper_x_bytes(s) + eg_hopper_y_bytes(s);
}

static inline int eg_hopper_table_bytes(const eg_hopper_settings *s) {
  return s->table_pairs ? EG_PAIR_TABLE_BYTES : 0;
}

// Of one thread.
static inline int eg_hopper_accumulators(const eg_hopper_settings *s) {
  return s->tile.atoms * s->x.operand.parts * eg_hopper_y_lines(s) / 2;
}

// Of one block's tile.
static inline int eg_hopper_sum_bytes(const eg_hopper_settings *s) {
  return eg_hopper_tile_warpgroups(s) * EG_WARPGROUP_THREADS * eg_hopper_accumulators(s) * (int)sizeof(float);
}

// With a reduction across rows, a split tile is finished by whole warpgroups.
static inline int eg_hopper_owner_warps(const eg_epilogue *epilogue) {
  return epilogue->role_count[EG_ROLE_ACROSS_ROWS] > 0 ? EG_WARPGROUP_WARPS : 1;
}

// A thread's registers where the loader's are handed over; 0 where they are not.
static inline int eg_hopper_math_registers(const eg_hopper_settings *s) {
  enum { USUAL = 232, MOST = 240, MANY_SUMS = 160 };  // they leave the loader 40 and 24
  enum { EACH_OF_THREE = 160 };                       // they leave it 32
  if (s->tile.warpgroups == 3 && !s->scales.late) return EACH_OF_THREE;
  if (s->tile.warpgroups != 2) return 0;
  const int sums = eg_hopper_accumulators(s) + (s->promoted ? eg_hopper_accumulators(s) / 2 : 0);
  if (s->walks_groups) return USUAL;  // the loader would spill with 24
  return sums > MANY_SUMS ? MOST : USUAL;
}

// What the warpgroups that multiply leave of the block's registers.
static inline int eg_hopper_loader_registers(const eg_hopper_settings *s) {
  enum { REGISTER_FILE = 65536, GRANULE = 8 };
  const int warpgroups = s->tile.warpgroups + 1;
  const int at_launch = REGISTER_FILE / (warpgroups * EG_WARPGROUP_THREADS) / GRANULE * GRANULE;
  return eg_hopper_math_registers(s) ? warpgroups * at_launch - s->tile.warpgroups * eg_hopper_math_registers(s) : 0;
}

static inline int eg_hopper_threads(const eg_hopper_settings *s) {
  // setmaxnreg and an index need a warpgroup, and stream-K a warp that opens its counters.
  const bool has_warpgroup = eg_hopper_math_registers(s) || eg_hopper_indexes(s);
  const int loader_threads = has_warpgroup ? EG_WARPGROUP_THREADS : s->stream_k ? 64 : 32;
  return s->tile.warpgroups * EG_WARPGROUP_THREADS + loader_threads;
}

// Few rows against weights that come straight from memory: every multiprocessor should then be loading.
static inline bool eg_hopper_streams(const eg_hopper_settings *s) { return s->swapped && eg_hopper_y_lines(s) <= 64; }

// Whether one cluster has all the rows that meet a line of b.
static inline bool eg_hopper_reads_b_once(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const bool serves_every_batch =
      problem->batches > 1 && problem->stage->product->b.batch.rank == 0 && !eg_grouping_of(problem);
  return !serves_every_batch &&
         problem->rows <= (s->swapped ? s->tile.cols * s->cluster_across : eg_hopper_tile_rows(s) * s->cluster_down);
}

enum {
  EG_HOPPER_BARRIER_BYTES = 256,
  EG_HOPPER_BAND_LINES = 2048,  // a wave of tiles then reads about as much of x as of y
};

// The blocks that must run at once: whole clusters, along one row of their tiles.
static inline int eg_hopper_gang_blocks(const eg_hopper_settings *s) {
  return (s->gang + s->cluster_across - 1) / s->cluster_across * eg_hopper_cluster(s);
}

void eg_hopper_offer(eg_gemm_problem *problem);
eg_candidate eg_hopper_describe(const void *settings);
double eg_hopper_microseconds(const eg_gemm_problem *problem, const void *settings);
// Sets the costs of stream-K, and returns whether it would split any of the problem's tiles.
bool eg_hopper_weigh_stream_k(const eg_gemm_problem *problem, eg_hopper_settings *s);
eg_builder *eg_hopper_write(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                            const eg_epilogue *epilogue);
void eg_hopper_generate(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                        const eg_epilogue *epilogue);

#endif
