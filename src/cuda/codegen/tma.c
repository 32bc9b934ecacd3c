#include "cuda/codegen/tma.h"

#include "cuda/codegen/segments.h"
#include "runtime/types.h"

enum {
  TMA_MOST_DIMENSIONS = 5,
  TMA_ALIGNMENT = 16,
  BOX_DIMENSIONS = 2,
  SWIZZLED_LINES = 8,  // after which the pattern repeats
  MOST_SEGMENTS_WITH_EDGES = 4,
};

static eg_sym below(eg_syms *syms, eg_sym x, int64_t limit) {
  return eg_sym_less(syms, x, eg_sym_constant(syms, limit));
}

eg_sym eg_lines_suit_tma(eg_syms *syms, const eg_lines *layout) {
  const eg_dimensions list = eg_dimensions_of(layout);
  if (list.count > TMA_MOST_DIMENSIONS) return EG_SYM_ZERO;
  eg_sym holds = eg_lines_aligned(syms, layout, TMA_ALIGNMENT);
  for (int i = 1; i < list.count; i++) {
    const eg_dimension *along = &list.items[i];
    const eg_sym in_range = eg_sym_and(syms, eg_sym_less(syms, EG_SYM_ZERO, along->stride),
                                       below(syms, along->stride, ((int64_t)1 << 40) / layout->element_bytes));
    holds = eg_sym_and(syms, holds, eg_if_stepped(syms, along, in_range));
  }
  return holds;
}

// Adds the map, or one for each of the bases. Returns an expression for the address of that of `part`.
static const char *add_maps(eg_builder *builder, const char *name, eg_tensor_map map, const eg_bases *bases) {
  eg_scope *scope = builder->scope;
  const char *maps[EG_MOST_PARTS] = {eg_format(scope, "&%s", eg_add_tensor_map(builder, name, map))};
  for (int i = 1; i < bases->count; i++) {
    map.address = bases->address[i];
    maps[i] = eg_format(scope, "&%s", eg_add_tensor_map(builder, eg_format(scope, "%s_part%d", name, i), map));
  }
  return eg_choice_among(scope, "part", maps, bases->count);
}

// The constant size of one of a map's two modes, or 0.
static int64_t size_of_mode(const eg_syms *syms, const eg_map *map, int mode) {
  return map->rank == 2 && eg_sym_is_constant(syms, map->size[mode]) ? eg_sym_example(syms, map->size[mode]) : 0;
}

eg_tensor_map eg_add_tma(eg_builder *builder, const char *name, const char *tensor, const eg_lines *layout, int line,
                         int lines, const char *parameters) {
  eg_syms *syms = builder->syms;
  // A box of several whole runs of lines takes them from the next mode, which is the third dimension.
  const int64_t run = size_of_mode(syms, &layout->axes[1].map, 1);
  const int runs = run > 0 && lines % run == 0 ? (int)(lines / run) : 1,
            box[TMA_MOST_DIMENSIONS] = {line, lines / runs, runs, 1, 1};
  const eg_sym whole_boxes =
      eg_sym_and(syms, eg_lines_have_runs(syms, layout, 0, line), eg_lines_have_runs(syms, layout, 1, box[1]));
  if (!eg_sym_assume(syms, eg_sym_and(syms, eg_lines_suit_tma(syms, layout), whole_boxes),
                     "%s has an address and positive strides that are multiples of 16 bytes", tensor)) {
    eg_raise(builder->scope, EG_INTERNAL, "TMA cannot move %s", tensor);
  }
  const eg_dimensions list = eg_dimensions_of(layout);
  const int line_bytes = line * layout->element_bytes;
  eg_tensor_map map = {.element_bytes = layout->element_bytes,
                       .swizzle_bytes = line_bytes > 16 ? line_bytes : 0,
                       .rounds_to_tf32 = layout->rounds_to_tf32,
                       .reads_ahead = layout->reads_ahead,
                       .rank = list.count,
                       .address = layout->address};
  eg_text_add(&builder->code, "  INLINE void locate(const params &p, int *corner, %s) {\n", parameters);
  for (int i = 0; i < list.count; i++) {
    const eg_dimension *along = &list.items[i];
    const eg_lines_axis *axis = &layout->axes[along->axis];
    map.size[i] = along->size;
    map.stride_bytes[i] = eg_sym_select(syms, below(syms, along->size, 2), eg_sym_constant(syms, TMA_ALIGNMENT),
                                        eg_sym_times(syms, along->stride, layout->element_bytes));
    map.box[i] = eg_sym_constant(syms, box[i]);
    const char *prefix = eg_format(builder->scope, "%s_box_%s", name, axis->coordinate);
    eg_text_add(&builder->code, "    corner[%d] = %s;\n", i,
                eg_mode_index(builder, prefix, &axis->map, along->mode, axis->coordinate));
  }
  eg_text_add(&builder->code, "  }\n  static constexpr int RANK = %d;\n", list.count);
  eg_text_add(&builder->code, "  INLINE const tensor_map *map(const params &p, int part) { return %s; }\n",
              add_maps(builder, eg_format(builder->scope, "%s_map", name), map, &layout->bases));
  return map;
}

// Finds the operand's alignment and run, and returns whether TMA can read it.
static bool fit_boxes(eg_syms *syms, eg_tma_operand *source, eg_sym k) {
  const eg_lines layout = eg_operand_lines(syms, &source->operand, source->extent, k, source->k_major);
  const int row_axis = source->k_major ? 1 : 0,
            shortest_run = source->k_major ? SWIZZLED_LINES : EG_TMA_TRANSPOSED_ROWS;
  source->alignment = EG_TMA_BEST_ALIGNMENT;
  while (source->alignment > TMA_ALIGNMENT &&
         !eg_sym_could_assume(syms, eg_lines_aligned(syms, &layout, source->alignment))) {
    source->alignment /= 2;
  }
  source->run = EG_TMA_LONGEST_BOX;
  while (source->run >= shortest_run &&
         !eg_sym_could_assume(syms, eg_lines_have_runs(syms, &layout, row_axis, source->run))) {
    source->run /= 2;
  }
  if (source->grouped && source->operand.outer.rank > 1) return false;
  return source->run >= shortest_run && eg_sym_could_assume(syms, eg_lines_suit_tma(syms, &layout));
}

// Interleaved parts of an operand that is contiguous along its rows, which no box can take apart.
static bool fit_pairs(eg_syms *syms, eg_tma_operand *source, eg_sym k) {
  eg_tma_operand pairs = *source;
  if (!eg_pair_parts(syms, &pairs.operand, &pairs.extent)) return false;
  pairs.paired = true;
  pairs.k_major = false;
  if (!fit_boxes(syms, &pairs, k)) return false;
  *source = pairs;
  return true;
}

bool eg_tma_can_read_copy(const eg_operand *operand) {
  int dimensions = BOX_DIMENSIONS + (operand->parts > 1);
  for (int mode = 0; mode < operand->batch.rank; mode++) dimensions += operand->batch.stride[mode] != EG_SYM_ZERO;
  return dimensions <= TMA_MOST_DIMENSIONS;
}

eg_tma_operand eg_tma_repacked(eg_tma_operand source) {
  source.repacked |= 1U << source.segment;
  source.run = EG_TMA_LONGEST_BOX;
  source.alignment = EG_TMA_BEST_ALIGNMENT;
  return source;
}

eg_tma_operand eg_tma_in_segment(eg_syms *syms, const eg_product *product, eg_tma_operand source, int segment) {
  if (segment != source.segment) {
    source.segment = segment;
    source.operand = *eg_operand_in(product, segment, source.is_b);
    if (!fit_boxes(syms, &source, eg_segment(product, segment)->k)) source = eg_tma_repacked(source);
  }
  source.name = eg_segment_name(syms->scope, source.name, segment);
  return source;
}

eg_tma_operand eg_tma_operand_of(eg_syms *syms, const eg_stage *stage, bool is_b, eg_tma_freedom freedom) {
  const eg_product *product = stage->product;
  const int longest = eg_longest_segment(syms, product);
  const eg_sym k = eg_segment(product, longest)->k;
  eg_tma_operand source = {.name = is_b ? "b" : "a",
                           .operand = *eg_operand_in(product, longest, is_b),
                           .extent = is_b ? stage->cols : stage->rows,
                           .is_b = is_b,
                           .segment = longest,
                           .spares_maps = eg_segment_count(product) > MOST_SEGMENTS_WITH_EDGES,
                           .grouped = !is_b && product->offsets.grouping == EG_GROUPS_SPLIT_M};
  // A box must start at a multiple of 16 bytes, and a group starts at any row.
  const bool may_transpose = freedom.transposes && !source.grouped;
  source.k_major =
      source.operand.k_stride == EG_SYM_ONE || !may_transpose || !eg_map_is_contiguous(&source.operand.outer);
  const bool may_pair = freedom.pairs && may_transpose && !product->segments;
  if (!fit_boxes(syms, &source, k) && !(may_pair && fit_pairs(syms, &source, k))) source = eg_tma_repacked(source);
  for (int i = 0; i < eg_segment_count(product); i++)
    source.repacked = eg_tma_in_segment(syms, product, source, i).repacked;
  return source;
}

// A second map, whose box ends with the operand's last row.
static void add_edge(eg_builder *builder, const eg_tma_operand *source, eg_tensor_map map, int box_rows) {
  eg_syms *syms = builder->syms;
  const eg_sym left_over = eg_sym_mod(syms, source->extent, eg_sym_constant(syms, box_rows));
  const bool has_edge = source->k_major && !source->grouped && !source->spares_maps && source->operand.outer.rank < 2 &&
                        left_over != EG_SYM_ZERO;
  const char *extent =
      eg_add_member(builder, EG_MEMBER_COORD, eg_format(builder->scope, "%s_rows", source->name), source->extent);
  const char *edge = "map(p, part)";
  if (has_edge) {
    map.box[1] = left_over;
    map.size[1] = eg_sym_select(syms, left_over, map.size[1], EG_SYM_ZERO);  // not encoded where it is not used
    edge = add_maps(builder, eg_format(builder->scope, "%s_edge_map", source->name), map, &source->operand.bases);
  }
  eg_text_add(&builder->code, "  static constexpr int HAS_EDGE_MAP = %d;\n", has_edge);
  eg_text_add(&builder->code, "  INLINE int rows(const params &p) { return %s; }\n", extent);
  eg_text_add(&builder->code, "  INLINE const tensor_map *edge_map(const params &p, int part) { return %s; }\n", edge);
}

typedef struct box {
  int rows, k;
  int k_cuts;  // the boxes into which a slice of K is cut
} box;

static int box_count(box shape, int rows, int step_k) { return rows / shape.rows * (step_k / shape.k); }

// Where rows come in runs, as halves of heads do: the rows of the largest box of whole runs that never reaches past the
// operand's end, and that the sharers can take equal numbers of. Else 0.
static int rows_of_whole_runs(const eg_syms *syms, const eg_operand *operand, eg_tma_share share, box shape,
                              int step_k) {
  const int64_t runs = size_of_mode(syms, &operand->outer, 0), run = size_of_mode(syms, &operand->outer, 1);
  const int part_rows = share.rows / operand->parts;
  if (runs == 0 || run == 0 || part_rows % run != 0 || operand->outer.stride[0] == EG_SYM_ZERO) return 0;
  for (shape.rows = part_rows; shape.rows > 0; shape.rows -= (int)run) {
    const bool is_whole = part_rows % shape.rows == 0 && runs * run % shape.rows == 0;
    if (is_whole && shape.rows <= EG_TMA_LONGEST_BOX && box_count(shape, share.rows, step_k) % share.sharers == 0)
      break;
  }
  return shape.rows;
}

// The largest box, if the sharers can take equal numbers of those; else half of it.
static box choose_box(const eg_syms *syms, const eg_tma_operand *source, eg_tma_share share, int step_k,
                      int element_bytes) {
  const int part_rows = share.rows / source->operand.parts;
  box shape = {.rows = EG_TMA_TRANSPOSED_ROWS, .k = EG_TMA_SWIZZLE_BYTES / element_bytes, .k_cuts = 1};
  if (source->k_major) {
    const int aligned_rows = part_rows & -part_rows;
    if (step_k < shape.k) shape.k = step_k;
    shape.rows = part_rows > EG_TMA_LONGEST_BOX ? part_rows / 2 : part_rows;
    if (source->operand.outer.rank > 1) shape.rows = aligned_rows < source->run ? aligned_rows : source->run;
    const int in_runs = rows_of_whole_runs(syms, &source->operand, share, shape, step_k);
    if (in_runs) shape.rows = in_runs;
  }
  if (box_count(shape, share.rows, step_k) % share.sharers == 0) return shape;
  if (source->k_major) return (box){.rows = shape.rows / 2, .k = shape.k, .k_cuts = 1};
  return (box){.rows = shape.rows, .k = shape.k / 2, .k_cuts = 2};
}

void eg_add_tma_operand(eg_builder *builder, const char *name, const eg_tma_operand *source, eg_sym k,
                        eg_tma_share share) {
  eg_lines layout = eg_operand_lines(builder->syms, &source->operand, source->extent, k, source->k_major);
  layout.rounds_to_tf32 = source->operand.type == EG_F32;
  layout.reads_ahead = share.reads_ahead;
  const int parts = source->operand.parts, step_k = share.bytes / share.rows / layout.element_bytes;
  const box shape = choose_box(builder->syms, source, share, step_k, layout.element_bytes);
  eg_text_add(&builder->code, "struct %s {\n", name);
  eg_text_add(&builder->code, "  static constexpr int SLOT_BYTES = %d, STEP_K = %d, PARTS = %d, PART_ROWS = %d;\n",
              share.bytes, step_k, parts, share.rows / parts);
  eg_text_add(&builder->code, "  static constexpr int BOXES = %d, BOX_ROWS = %d, BOX_K = %d, K_CUTS = %d;\n",
              box_count(shape, share.rows, step_k), shape.rows, shape.k, shape.k_cuts);
  const eg_tensor_map map =
      eg_add_tma(builder, source->name, source->name, &layout, source->k_major ? shape.k : shape.rows,
                 source->k_major ? shape.rows : shape.k, "int b, int part, int i, int k");
  add_edge(builder, source, map, shape.rows);
  eg_text_add(&builder->code, "};\n\n");
}
