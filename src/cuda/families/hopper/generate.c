// Writes the prelude of kernels/hopper/kernel.cuh, and its launch.
#include "cuda/codegen/segments.h"
#include "cuda/families/gang.h"
#include "cuda/families/hopper/hopper.h"
#include "cuda/families/hopper/indexed.h"
#include "cuda/families/repack.h"
#include "runtime/types.h"

// The type that wgmma sees.
static eg_type widened(eg_type type) { return type == EG_I4 ? EG_I8 : type == EG_U4 ? EG_U8 : type; }

static eg_type x_type(const eg_hopper_settings *s) {
  if (eg_hopper_dequantizes(s)) return s->y.operand.type;
  return eg_hopper_unpacks(s) && eg_type_is_fp8(s->y.operand.type) ? EG_E4M3 : widened(s->x.operand.type);
}

static const char *ptx_type(eg_type type) {
  return type == EG_I8 ? "s8" : type == EG_F32 ? "tf32" : eg_type_name(type);
}

static const char *wgmma_function(eg_scope *scope, const eg_hopper_settings *s) {
  const bool integer = !eg_type_is_float(s->y.operand.type), in_registers = eg_hopper_unpacks(s);
  const int bits = eg_type_bits(s->y.operand.type), count = s->mma_cols / 2, y = count + (in_registers ? 4 : 1);
  eg_text text = {scope};
  eg_text_add(&text, "INLINE void wgmma(partial_t *c, %s, u64 y, int add) {\n",
              in_registers ? "const u32 *x" : "u64 x");
  eg_text_add(&text, "  asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0; \"\n", y + 1);
  eg_text_add(&text, "    \"wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s {", s->mma_cols, 256 / bits,
              integer ? "s32" : "f32", ptx_type(x_type(s)), ptx_type(s->y.operand.type));
  for (int i = 0; i < count; i++) eg_text_add(&text, "%s%s%%%d", i ? "," : "", i % 24 ? "" : "\"\n    \"", i);
  if (in_registers) {
    eg_text_add(&text, "}, {%%%d, %%%d, %%%d, %%%d}", count, count + 1, count + 2, count + 3);
  } else {
    eg_text_add(&text, "}, %%%d", count);
  }
  eg_text_add(&text, ", %%%d, p%s", y, integer ? "" : ", 1, 1");
  if (bits == 16 && !in_registers) eg_text_add(&text, ", %d", !s->x.k_major);
  if (bits == 16) eg_text_add(&text, ", %d", !s->y.k_major);
  eg_text_add(&text, ";}\"\n    :");
  for (int i = 0; i < count; i++) {
    eg_text_add(&text, "%s%s \"+%c\"(c[%d])", i ? "," : "", i && i % 8 == 0 ? "\n     " : "", integer ? 'r' : 'f', i);
  }
  eg_text_add(&text, "\n    : %s, \"l\"(y), \"r\"(add));\n}\n",
              in_registers ? "\"r\"(x[0]), \"r\"(x[1]), \"r\"(x[2]), \"r\"(x[3])" : "\"l\"(x)");
  return eg_text_string(&text);
}

typedef struct segment_sources {
  eg_tma_operand x, y;
} segment_sources;

static void add_operand(eg_builder *builder, const char *name, const eg_tma_operand *source, eg_sym k,
                        eg_tma_share share) {
  (source->operand.indexing ? eg_add_indexed_operand : eg_add_tma_operand)(builder, name, source, k, share);
}

// Blocks that lie side by side share x, and those above each other y. More than two do not divide a step's boxes.
static void add_operands(eg_builder *builder, const eg_hopper_settings *s, const eg_product *product,
                         const segment_sources *sources) {
  // Reading ahead pays only where memory alone sets the pace. Elsewhere it measured up to a tenth slower.
  const eg_tma_share x = {.rows = eg_hopper_x_lines(s),
                          .bytes = eg_hopper_x_bytes(s),
                          .sharers = s->cluster_across == 2 ? 2 : 1,
                          .reads_ahead = eg_hopper_streams(s) && !eg_hopper_unpacks(s)};
  const eg_tma_share y = {.rows = eg_hopper_y_lines(s), .bytes = eg_hopper_y_bytes(s), .sharers = s->cluster_down};
  for (int i = 0; i < eg_segment_count(product); i++) {
    const eg_sym k = eg_segment(product, i)->k;
    add_operand(builder, eg_segment_name(builder->scope, "x_operand", i), &sources[i].x, k, x);
    add_operand(builder, eg_segment_name(builder->scope, "y_operand", i), &sources[i].y, k, y);
  }
  eg_define(builder, "X_INDEXED", s->x.operand.indexing != NULL);
  eg_define(builder, "Y_INDEXED", s->y.operand.indexing != NULL);
  eg_add_segments(builder, product, eg_hopper_step_k(s));
}

static void define_arithmetic(eg_builder *builder, const eg_hopper_settings *s) {
  eg_define_text(builder, "MMA_X_TYPE", eg_device_type(builder->scope, x_type(s)));
  eg_define_text(builder, "MMA_Y_TYPE", eg_device_type(builder->scope, s->y.operand.type));
  eg_define(builder, "MMA_COLS", s->mma_cols);
  eg_define(builder, "X_K_MAJOR", s->x.k_major);
  eg_define(builder, "Y_K_MAJOR", s->y.k_major);
  eg_define(builder, "X_IN_REGISTERS", eg_hopper_unpacks(s));
  eg_define(builder, "PROMOTED", s->promoted);
  builder->instruction = wgmma_function(builder->scope, s);
}

static void define_threads(eg_builder *builder, const eg_hopper_settings *s, const eg_epilogue *epilogue) {
  eg_step *step = &builder->step;
  step->threads = eg_hopper_threads(s);
  step->cluster = eg_hopper_cluster(s);
  eg_define(builder, "MATH_REGISTERS", eg_hopper_math_registers(s));
  eg_define(builder, "LOADER_REGISTERS", eg_hopper_loader_registers(s));
  eg_define(builder, "PINGPONG", s->pingpong);
  eg_define(builder, "CLUSTER", step->cluster);
  eg_define(builder, "CLUSTER_DOWN", s->cluster_down);
  eg_define(builder, "CLUSTER_ACROSS", s->cluster_across);
  eg_define(builder, "SPLIT", s->split);
  eg_define(builder, "STREAM_K", s->stream_k);
  eg_define(builder, "OWNER_WARPS", eg_hopper_owner_warps(epilogue));
  eg_define(builder, "SLOTS", s->slots);
  eg_define(builder, "SLICES", s->slices);
}

// What is read once should not push out of L2 what is read again and again: weights against few rows, or full-size
// inputs and outputs that dwarf the operands. Where the rest does not fit L2 either, as with groups, marking the
// weights measured slower.
static void define_eviction(eg_builder *builder, const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  enum { FITS_L2_BYTES = 20 << 20, FLOODS_L2_BYTES = 80 << 20, SMALL_BYTES = 8 << 20, DWARFING = 16 };
  const eg_product *product = problem->stage->product;
  const double rows = (double)problem->rows, cols = eg_launch_cols(problem);
  const double a = eg_operand_bytes(problem, &product->a, rows),
               operands = a + eg_operand_bytes(problem, &product->b, cols);
  const double streamed = (double)problem->batches * rows * cols * problem->epilogues[0]->bytes;
  const bool is_dwarfed = streamed > DWARFING * operands && streamed > FLOODS_L2_BYTES;
  const char *usual = operands <= FITS_L2_BYTES && is_dwarfed ? "EVICT_LAST" : "EVICT_NORMAL";
  const bool rest_is_small = eg_hopper_streams(s) || (a + streamed <= SMALL_BYTES && !eg_grouping_of(problem));
  const char *weights = rest_is_small && eg_hopper_reads_b_once(problem, s) ? "EVICT_FIRST" : usual;
  eg_define_text(builder, "X_EVICTION", s->swapped ? weights : usual);
  eg_define_text(builder, "Y_EVICTION", s->swapped ? usual : weights);
}

static eg_sym count_clusters(eg_syms *syms, const eg_schedule *schedule, eg_sym tiles) {
  if (schedule->grid == EG_GRID_OF_JOBS) return tiles;
  if (schedule->grid == EG_GRID_OF_GPU)
    return eg_sym_select(syms, tiles, eg_gpu_clusters(syms, schedule->cluster), tiles);
  const eg_sym resident = eg_resident_clusters(syms, schedule->cluster);
  if (schedule->grid != EG_GRID_LEAN) return eg_sym_min(syms, tiles, resident);
  return eg_sym_ceil_div(syms, tiles, eg_sym_ceil_div(syms, tiles, resident));
}

// Of a tile. Where groups split K, it is their mean and at least 1.
static eg_sym usual_steps(eg_syms *syms, const eg_product *product, const eg_hopper_settings *s) {
  const eg_sym steps = eg_count_steps(syms, product, eg_hopper_step_k(s));
  if (product->offsets.grouping != EG_GROUPS_SPLIT_K) return steps;
  return eg_sym_max(syms, eg_sym_ceil_div(syms, steps, product->offsets.count), EG_SYM_ONE);
}

// The kernel makes its own plan from these, so it suits any sizes and any number of clusters.
static void add_stream_k(eg_builder *builder, const eg_hopper_settings *s, const eg_epilogue *epilogue) {
  enum { OWNER_LOOKS = 32 };  // each is a trip to L2, so these take a few times as long as giving up
  eg_syms *syms = builder->syms;
  eg_add_member(builder, EG_MEMBER_U32, "most_partitions", eg_sym_constant(syms, s->stream.most_partitions));
  eg_add_member(builder, EG_MEMBER_U32, "handover", eg_sym_constant(syms, s->stream.handover));
  eg_add_member(builder, EG_MEMBER_U32, "between", eg_sym_constant(syms, s->stream.between));
  // In a part of the GPU the blocks run a few at a time, and would look for each other in vain.
  const eg_sym withheld = eg_sym_leaf(syms, EG_F_WITHHELD, 0, 0);
  eg_add_member(builder, EG_MEMBER_U32, "looks",
                eg_sym_select(syms, withheld, EG_SYM_ZERO, eg_sym_constant(syms, OWNER_LOOKS)));
  const eg_sym clusters = eg_gpu_clusters(syms, eg_hopper_cluster(s));
  const eg_sym stints = eg_sym_add(syms, clusters, eg_sym_min(syms, builder->tiles, clusters));
  const eg_sym places = eg_sym_times(syms, stints, eg_hopper_cluster(s));
  const int crews = eg_hopper_tile_warpgroups(s) * EG_WARPGROUP_WARPS / eg_hopper_owner_warps(epilogue);
  eg_add_partials(builder, eg_sym_times(syms, places, eg_hopper_sum_bytes(s)), eg_sym_times(syms, places, crews));
}

// A gang's tiles must follow each other, so its bands are one tile high.
static int band_tiles(const eg_hopper_settings *s) {
  return s->gang > 1 ? 1 : EG_HOPPER_BAND_LINES / (eg_hopper_x_lines(s) * s->cluster_down);
}

// About 16 neighbouring blocks share a path to L2, and load least over it when their tiles form a square. Pairs that
// lie side by side, and lone blocks, measured no faster in strips.
static int strip_tiles(const eg_hopper_settings *s) {
  enum { NEIGHBOURS = 16 };
  if (s->cluster_down == 1 || s->gang > 1) return 1;
  const int clusters = NEIGHBOURS / eg_hopper_cluster(s);
  const int x = eg_hopper_x_bytes(s) * s->cluster_down, y = eg_hopper_y_bytes(s) * s->cluster_across;
  int width = 1;
  while (width * 2 <= clusters && 2 * width * width * y <= clusters * x) width *= 2;
  return width;
}

// Launches the copy, if the segment needs one.
static eg_tma_operand prepare_source(eg_generator *generator, const eg_product *product, const eg_tma_operand *whole,
                                     int segment) {
  eg_tma_operand source = eg_tma_in_segment(generator->syms, product, *whole, segment);
  if (source.repacked >> segment & 1) {
    source.operand = eg_repack(generator, source.name, &source.operand, source.extent, eg_segment(product, segment)->k,
                               source.k_major);
  }
  return source;
}

eg_builder *eg_hopper_write(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                            const eg_epilogue *epilogue) {
  eg_syms *syms = generator->syms;
  const eg_product *product = problem->stage->product;
  const eg_hopper_settings s = *(const eg_hopper_settings *)schedule->settings;
  segment_sources *sources = EG_NEW(generator->scope, segment_sources, eg_segment_count(product));
  for (int i = 0; i < eg_segment_count(product); i++) {
    sources[i].x = prepare_source(generator, product, &s.x, i);
    sources[i].y = prepare_source(generator, product, &s.y, i);
  }

  eg_builder *builder = eg_builder_new(generator, "hopper", schedule->name, false);
  const int ring_bytes = s.slots * eg_hopper_slot_bytes(&s), cluster_rows = eg_hopper_cluster_rows(&s);
  eg_define_sums(builder, product);
  define_arithmetic(builder, &s);
  define_threads(builder, &s, epilogue);
  define_eviction(builder, problem, &s);
  eg_define(builder, "BARRIER_OFFSET", ring_bytes + s.fit.shared_bytes);
  eg_add_member(builder, EG_MEMBER_COORD, "steps", usual_steps(syms, product, &s));
  const eg_sym tiles =
      eg_add_tile_order(builder, epilogue, cluster_rows, eg_hopper_cluster_cols(&s), band_tiles(&s), strip_tiles(&s));
  if (s.stream_k) add_stream_k(builder, &s, epilogue);
  eg_add_epilogue(builder, epilogue, &s.tile, &s.fit, ring_bytes);
  if (s.gang > 1) eg_add_posts(builder, epilogue, s.gang);
  eg_add_scaling(builder, epilogue, &s.scales, eg_hopper_step_k(&s), true);
  add_operands(builder, &s, product, sources);

  const int table_offset = ring_bytes + s.fit.shared_bytes + EG_HOPPER_BARRIER_BYTES;
  eg_define_pair_table(builder, s.table_pairs, table_offset);
  builder->step.shared_bytes = table_offset + eg_hopper_table_bytes(&s);
  builder->step.blocks = eg_sym_times(syms, count_clusters(syms, schedule, tiles), builder->step.cluster);
  builder->step.only_resident = schedule->grid == EG_GRID_RESIDENT && schedule->cluster > 1;
  builder->step.gang = s.gang > 1 ? eg_hopper_gang_blocks(&s) : 0;
  return builder;
}

void eg_hopper_generate(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                        const eg_epilogue *epilogue) {
  eg_builder_finish(eg_hopper_write(generator, problem, schedule, epilogue), "the product and its epilogue");
}
