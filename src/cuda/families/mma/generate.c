// Writes the prelude of kernels/mma/kernel.cuh, and its launch.
#include <stdlib.h>

#include "cuda/codegen/lines.h"
#include "cuda/codegen/segments.h"
#include "cuda/families/mma/mma.h"
#include "cuda/families/repack.h"

enum {
  BAND_ROWS = 2048,  // a wave of tiles then reads about as much of x as of y
};

// Launches the copies, and gives the operand of each segment as the kernel reads it.
static const eg_operand *prepare_source(eg_generator *generator, const eg_product *product,
                                        const eg_mma_source *source) {
  eg_operand *segments = EG_NEW(generator->scope, eg_operand, eg_segment_count(product));
  for (int i = 0; i < eg_segment_count(product); i++) {
    const char *name = eg_segment_name(generator->scope, source->name, i);
    segments[i] = *eg_mma_operand_in(product, source, i);
    if (source->repacked >> i & 1) {
      segments[i] =
          eg_repack(generator, name, &segments[i], source->extent, eg_segment(product, i)->k, source->k_major);
    } else if (source->vector_bytes) {
      eg_sym_assume(generator->syms, eg_mma_has_vectors(generator->syms, product, source, i, source->vector_bytes),
                    "the lines of %s start at multiples of %d bytes", name, source->vector_bytes);
    }
  }
  return segments;
}

// Only the speed of elementwise loads rests on this, so it needs no guard.
static bool lines_are_closer(const eg_syms *syms, const eg_operand *operand) {
  const eg_map *outer = &operand->outer;
  return outer->rank > 0 &&
         llabs(eg_sym_example(syms, outer->stride[outer->rank - 1])) < llabs(eg_sym_example(syms, operand->k_stride));
}

// Whether distances within a slot, which has at most 512 lines, fit 32 bits; guards that. Each saves a register.
static bool has_short_strides(eg_syms *syms, const char *name, const eg_operand *operand) {
  if (operand->outer.rank != 1) return false;
  const eg_sym strides[] = {operand->k_stride, operand->outer.stride[0]};
  const eg_sym least = eg_sym_min(syms, strides[0], strides[1]), most = eg_sym_max(syms, strides[0], strides[1]);
  const eg_sym holds = eg_sym_and(syms, eg_sym_not(syms, eg_sym_less(syms, least, EG_SYM_ZERO)),
                                  eg_sym_less(syms, most, eg_sym_constant(syms, 1 << 20)));
  return eg_sym_assume(syms, holds, "the strides of %s are between 0 and 2^20", name);
}

static void add_addressing(eg_builder *builder, const eg_mma_source *source, const char *name,
                           const eg_operand *operand, eg_sym k) {
  static const char *const maps[] = {"depth", "outer", "part", "batch"};
  const eg_lines layout = eg_operand_lines(builder->syms, operand, source->extent, k, true);
  eg_text_add(&builder->code, "  INLINE const char *address(const params &p, int part) { return %s; }\n",
              eg_add_bases(builder, name, layout.address, &layout.bases));
  for (int axis = 0; axis < EG_COUNT(maps); axis++)
    eg_add_map_function(builder, name, maps[axis], &layout.axes[axis].map);
}

// Describes an operand as kernels/mma/ring.cuh and loader.cuh need it. Later segments have only their addressing.
static void add_operand(eg_builder *builder, const eg_mma_settings *s, const eg_mma_source *source,
                        const eg_product *product, const eg_operand *segments) {
  eg_scope *scope = builder->scope;
  bool is_short = true;
  for (int i = 0; i < eg_segment_count(product); i++)
    is_short = is_short && has_short_strides(builder->syms, eg_segment_name(scope, source->name, i), &segments[i]);
  const bool is_x = source == &s->x, elementwise = !source->vector_bytes;
  const int bits = eg_type_bits(source->operand.type);
  const bool by_ldmatrix =
      is_x && bits == 8 && eg_type_bits(s->y.operand.type) == 4 ? false : source->k_major || bits == 16;
  eg_text *code = &builder->code;
  const char *name = is_x ? "x_operand" : "y_operand";
  eg_text_add(code, "struct %s {\n", name);
  eg_text_add(code, "  static constexpr int SIZE = %d, PARTS = %d, EXTENT = %d, DEPTH = %d, OFFSET = %d;\n",
              eg_mma_element_bytes(source), source->operand.parts, eg_mma_extent(s, source),
              s->step_k / (bits == 4 ? 2 : 1), is_x ? 0 : eg_mma_operand_bytes(s, &s->x));
  eg_text_add(code, "  static constexpr int VECTOR = %d, GRAIN = %d;\n",
              elementwise ? EG_MMA_ELEMENTWISE_BYTES : source->vector_bytes, by_ldmatrix ? 16 : 32);
  eg_text_add(code, "  static constexpr bool K_MAJOR = %d, ELEMENTWISE = %d, THREADS_CROSS_LINES = %d;\n",
              source->k_major, elementwise, elementwise && lines_are_closer(builder->syms, &source->operand));
  eg_text_add(code, "  static constexpr int BASES = %d;\n", eg_base_count(&segments->bases));
  eg_text_add(code, "  typedef %s distance;\n", is_short ? "u32" : "i64");
  eg_text_add(code, "  INLINE coord extent(const params &p) { return p.%s%s; }\n", is_x ? "rows" : "cols",
              source->paired ? " * 2" : "");
  for (int i = 0; i < eg_segment_count(product); i++) {
    if (i > 0) eg_text_add(code, "struct %s {\n", eg_segment_name(scope, name, i));
    add_addressing(builder, source, eg_segment_name(scope, source->name, i), &segments[i], eg_segment(product, i)->k);
    eg_text_add(code, "};\n\n");
  }
}

static void define_arithmetic(eg_builder *builder, const eg_mma_settings *s) {
  eg_define(builder, "PROMOTED", s->promoted);
  eg_define(builder, "COMPENSATED", s->compensated);
  eg_define(builder, "WIDENED", s->widened);
}

// A call with more tiles than were chosen for splits less, so the workspace has one size for every M.
static eg_sym add_split(eg_builder *builder, const eg_gemm_problem *problem, const eg_mma_settings *s, eg_sym tiles) {
  eg_syms *syms = builder->syms;
  eg_sym splits = EG_SYM_ONE, partial_bytes = EG_SYM_ZERO, counters = EG_SYM_ZERO;
  if (s->split > 1) {
    const eg_sym most_blocks = eg_sym_constant(syms, eg_mma_tiles(problem, s) * s->split);
    const int64_t block_bytes = 16LL * eg_mma_atoms(s) * eg_mma_eights(s) * eg_mma_threads(s);
    splits = eg_sym_min(syms, eg_sym_div(syms, most_blocks, tiles), eg_sym_constant(syms, s->split));
    splits = eg_sym_max(syms, splits, EG_SYM_ONE);
    partial_bytes = eg_sym_times(syms, most_blocks, block_bytes);
    counters = most_blocks;
  }
  const eg_product *product = problem->stage->product;
  const eg_sym steps = eg_count_steps(syms, product, s->step_k);
  eg_define(builder, "SPLIT_K", s->split > 1);
  eg_add_member(builder, EG_MEMBER_COORD, "k", product->segments ? eg_sym_times(syms, steps, s->step_k) : product->k);
  eg_add_member(builder, EG_MEMBER_COORD, "steps", eg_sym_ceil_div(syms, steps, splits));
  eg_add_member(builder, EG_MEMBER_U32, "splits", splits);
  eg_add_partials(builder, partial_bytes, counters);
  return splits;
}

eg_builder *eg_mma_write(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                         const eg_epilogue *epilogue) {
  const eg_product *product = problem->stage->product;
  const eg_mma_settings s = *(const eg_mma_settings *)schedule->settings;
  const eg_operand *x = prepare_source(generator, product, &s.x);
  const eg_operand *y = prepare_source(generator, product, &s.y);

  eg_builder *builder = eg_builder_new(generator, "mma", schedule->name, problem->wide);
  eg_define_sums(builder, product);
  eg_define_pair_table(builder, 0, 0);
  define_arithmetic(builder, &s);
  eg_define(builder, "RESIDENT", s.resident);
  eg_define(builder, "SLOTS", s.slots);
  eg_define(builder, "FRAGMENT_SETS", s.fragment_sets);
  eg_define(builder, "EARLY_INPUTS", s.early_inputs);
  const eg_sym tiles = eg_add_tile_order(builder, epilogue, eg_mma_tile_rows(&s), eg_mma_tile_cols(&s),
                                         BAND_ROWS / (eg_mma_tile_rows(&s) * epilogue->row_parts), 1);
  const eg_sym splits = add_split(builder, problem, &s, tiles);
  eg_add_epilogue(builder, epilogue, &s.tile, &s.fit, 0);
  eg_add_scaling(builder, epilogue, &s.scales, s.step_k, false);
  add_operand(builder, &s, &s.x, product, x);
  add_operand(builder, &s, &s.y, product, y);
  eg_add_segments(builder, product, s.step_k);

  const int ring_bytes = s.slots * eg_mma_slot_bytes(&s);
  builder->step.threads = eg_mma_threads(&s);
  builder->step.shared_bytes = ring_bytes > s.fit.shared_bytes ? ring_bytes : s.fit.shared_bytes;
  builder->step.blocks = eg_sym_mul(generator->syms, tiles, splits);
  builder->resident = s.resident;
  return builder;
}

void eg_mma_generate(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                     const eg_epilogue *epilogue) {
  eg_builder_finish(eg_mma_write(generator, problem, schedule, epilogue), "the product and its epilogue");
}
