#include "cuda/codegen/scales.h"

#include "cuda/codegen/indexing.h"
#include "cuda/codegen/segments.h"
#include "runtime/convert.h"

enum { WORD_BYTES = 4, SHORTEST_RUN = 16 };

static const eg_operand *operand_of(const eg_epilogue *epilogue, bool along_rows) {
  return along_rows == epilogue->swapped ? &epilogue->stage->product->b : &epilogue->stage->product->a;
}

static bool decodes_floats(const eg_product *product) {
  return eg_is_dequantized(product) && product->a.type != EG_F32 && eg_type_is_float(product->b.type);
}

int eg_extra_decoding(const eg_product *product, int table_pairs) {
  if (!decodes_floats(product) || table_pairs == EG_WORD_PAIRS) return 0;
  if (table_pairs > 0) return product->b.type == EG_E2M1 ? 0 : 3;
  if (eg_is_looked_up(product)) return product->b.type == EG_E2M1 ? 5 : 11;
  return product->a.type == EG_BF16 ? 6 : 0;
}

static eg_sym and_in_words(eg_syms *syms, eg_sym holds, const eg_sym *bytes, int count) {
  for (int i = 0; i < count; i++) holds = eg_sym_and(syms, holds, eg_sym_is_multiple(syms, bytes[i], WORD_BYTES));
  return holds;
}

// The condition for loading b's scales in words. Floats have the short blocks for which that pays.
static eg_sym has_words_of_scales(eg_syms *syms, const eg_product *product) {
  const eg_scaling *scaling = product->b.scaling;
  if (!decodes_floats(product) || !scaling || product->offsets.grouping == EG_GROUPS_SPLIT_K) return EG_SYM_ZERO;
  const eg_table *table = &scaling->scale;
  if (eg_type_bits(table->type) != 8 || scaling->block_k == 0) return EG_SYM_ZERO;
  const eg_sym lengths[] = {table->address, table->line_stride, eg_sym_blocks(syms, product->k, scaling->block_k)};
  eg_sym holds = and_in_words(syms, eg_sym_is(syms, table->scale_block_stride, 1), lengths, EG_COUNT(lengths));
  holds = and_in_words(syms, holds, table->bases.address, table->bases.count);
  holds = and_in_words(syms, holds, table->batch.stride, table->batch.rank);
  return and_in_words(syms, holds, table->outer.stride, table->outer.rank);
}

bool eg_can_scale_late(eg_syms *syms, const eg_product *product) {
  if (!eg_is_dequantized(product)) return false;
  const eg_type type = product->b.type;
  const eg_scaling *scaling = product->b.scaling;
  if (scaling && eg_type_bits(type) == 4 && scaling->block_k % (2 * SHORTEST_RUN)) {
    // A sum has two runs, so the weights are scaled, which only these types do exactly.
    return type == EG_E2M1 && scaling->scale.type == EG_E4M3 && scaling->block_k == SHORTEST_RUN &&
           eg_sym_could_assume(syms, has_words_of_scales(syms, product));
  }
  // Less its zero point, an integer must be a whole number that a's type holds.
  return !eg_has_zero_points(product) || scaling->zero.type == (type == EG_I4 || type == EG_I8 ? EG_I8 : EG_U8);
}

static bool is_constant_multiple(const eg_syms *syms, eg_sym value, int64_t factor) {
  return eg_sym_is_constant(syms, value) && eg_sym_example(syms, value) % factor == 0;
}

// Whether every aligned run of this many of the stage's coordinates lies within one block of lines.
static bool runs_share_a_scale(const eg_syms *syms, const eg_operand *operand, int length) {
  const eg_scaling *scaling = operand->scaling;
  if (scaling->scale.outer.rank > 0 || scaling->zero.outer.rank > 0) return false;
  if (scaling->scale.line_stride == EG_SYM_ZERO && scaling->zero.line_stride == EG_SYM_ZERO) return true;
  if (scaling->batch.rank > 0 || scaling->outer.rank == 0) return false;
  const eg_map *lines = &scaling->outer;
  const int innermost = lines->rank - 1;
  const eg_sym terms[] = {scaling->first_line, scaling->part_lines, lines->stride[innermost]};
  for (int i = 0; i < EG_COUNT(terms); i++) {
    if (!eg_sym_is_constant(syms, terms[i])) return false;
  }
  const int64_t step = eg_sym_example(syms, lines->stride[innermost]), span = step * length;
  bool shared = step > 0 && scaling->block_lines % span == 0;
  // With more modes, as the halves of rotary heads have, a run must stay in the innermost, and the others keep it
  // aligned.
  if (innermost > 0) shared = shared && is_constant_multiple(syms, lines->size[innermost], length);
  for (int mode = 0; shared && mode < innermost; mode++) shared = is_constant_multiple(syms, lines->stride[mode], span);
  for (int part = 0; shared && part < operand->parts; part++) {
    shared =
        (eg_sym_example(syms, scaling->first_line) + part * eg_sym_example(syms, scaling->part_lines)) % span < step;
  }
  return shared;
}

static int cell_cols(const eg_syms *syms, const eg_epilogue *epilogue, int most) {
  const eg_product *product = epilogue->stage->product;
  const eg_operand *y = operand_of(epilogue, false);
  if (!y->scaling) return most;
  const bool tiles_start_anywhere = epilogue->swapped && product->offsets.grouping == EG_GROUPS_SPLIT_M;
  if (eg_is_dequantized(product) || tiles_start_anywhere) return 1;
  while (most >= 8 && !runs_share_a_scale(syms, y, most)) most /= 2;
  return most >= 8 ? most : 1;
}

static int table_count(const eg_operand *operand) {
  return !operand->scaling ? 0 : operand->scaling->zero.type == EG_NO_TYPE ? 1 : 2;
}

// A longer span hides more of memory's latency and visits fewer of its lines, but takes registers. Late scales come
// with few sums, and so can spare them; other kernels that unpack, and grouped ones, cannot.
static int span_for(const eg_product *product, int cells, bool late) {
  if (late) return cells <= 64 ? 4 : 2;
  const bool unpacks = eg_type_bits(product->b.type) < eg_type_bits(product->a.type);
  const int lanes = unpacks || product->offsets.grouping != EG_NO_GROUPS ? 32 : 64;
  return cells * 4 <= lanes ? 4 : cells * 2 <= lanes ? 2 : 1;
}

// For each register of cells an address, and the entries that are on their way, that wait, and that are in use.
static int table_registers(int cells, const eg_scale_fit *fit, int runs) {
  const int loads = (runs / fit->pack + fit->span - 1) / fit->span;
  return (cells * fit->span + 31) / 32 * (2 + loads * (2 * fit->periods - 1 + fit->pack));
}

eg_scale_fit eg_fit_scales(eg_syms *syms, const eg_epilogue *epilogue, const eg_warp_tile *tile, int step_k,
                           int cols_at_once, bool late) {
  const eg_operand *x = operand_of(epilogue, true), *y = operand_of(epilogue, false);
  const eg_product *product = epilogue->stage->product;
  const int widths = tile->cols | cols_at_once;
  eg_scale_fit fit = {.k = step_k,
                      .cols = cell_cols(syms, epilogue, widths & -widths),
                      .span = 1,
                      .pack = 1,
                      .periods = 1,
                      .late = late};
  if (!x->scaling && !y->scaling) return fit;
  while ((x->scaling && x->scaling->block_k % fit.k) || (y->scaling && y->scaling->block_k % fit.k)) fit.k /= 2;

  const int runs = step_k / fit.k, atoms = tile->atoms * epilogue->row_parts;
  const int x_cells = atoms * 16, y_cells = tile->cols * epilogue->col_parts / fit.cols;
  if (runs % WORD_BYTES == 0 && product->b.scaling && product->b.scaling->block_k == fit.k &&
      eg_sym_could_assume(syms, has_words_of_scales(syms, product)))
    fit.pack = WORD_BYTES;
  fit.span = span_for(product, y->scaling && (!x->scaling || y_cells > x_cells) ? y_cells : x_cells, late);
  // A period of one step is too short for a load, since ptxas moves the load and its use closer together within it.
  if (late && eg_is_looked_up(product) && runs >= fit.pack * fit.span) fit.periods = 2;
  const int shuffled = table_count(x) * 2 * (eg_is_dequantized(product) ? atoms : 1) +
                       table_count(y) * cols_at_once / (fit.cols > 1 ? fit.cols : 4);
  fit.registers = table_count(x) * table_registers(x_cells, &fit, runs) +
                  table_count(y) * table_registers(y_cells, &fit, runs) + shuffled;
  return fit;
}

// Gives the expression for a stride in bytes.
static const char *add_stride(eg_builder *builder, const char *table, const char *name, eg_type type, eg_sym stride) {
  const int bytes = eg_type_bits(type) / 8;
  if (stride == EG_SYM_ZERO || stride == EG_SYM_ONE)
    return eg_format(builder->scope, "%d", stride == EG_SYM_ONE ? bytes : 0);
  return eg_add_member(builder, EG_MEMBER_I64, eg_format(builder->scope, "%s_%s", table, name),
                       eg_sym_times(builder->syms, stride, bytes));
}

static void add_addressing(eg_builder *builder, const char *name, const eg_scaling *scaling, const eg_table *table,
                           eg_sym k) {
  eg_scope *scope = builder->scope;
  eg_text *code = &builder->code;
  eg_add_map_function(builder, name, "batch", &table->batch);
  eg_add_map_function(builder, name, "outer", &table->outer);
  eg_add_map_function(builder, name, "batch_line", &scaling->batch);
  eg_add_map_function(builder, name, "outer_line", &scaling->outer);
  eg_text_add(code, "  INLINE const char *line(const params &p, coord b, int part, coord i) {\n");
  eg_text_add(code, "    const u64 number = %s + part * %s + batch_line(p, b) + outer_line(p, i);\n",
              eg_add_member(builder, EG_MEMBER_I64, eg_format(scope, "%s_first_line", name), scaling->first_line),
              eg_add_member(builder, EG_MEMBER_I64, eg_format(scope, "%s_part_lines", name), scaling->part_lines));
  eg_text_add(code, "    return %s + (batch(p, b) + outer(p, i)) * BYTES<TYPE> + (i64)(number / %lld) * %s;\n  }\n",
              eg_add_bases(builder, name, table->address, &table->bases), (long long)scaling->block_lines,
              add_stride(builder, name, "line_stride", table->type, table->line_stride));
  eg_text_add(code, "  INLINE i64 depth(const params &p, coord k) { return (i64)((%s)k / %lld) * %s; }\n",
              builder->wide ? "u64" : "u32", (long long)(scaling->block_k ? scaling->block_k : 1),
              add_stride(builder, name, "scale_block_stride", table->type, table->scale_block_stride));
  eg_text_add(code, "  INLINE coord k(const params &p) { return %s; }\n",
              eg_add_member(builder, EG_MEMBER_COORD, "k", k));
}

static void add_table(eg_builder *builder, const eg_epilogue *epilogue, const char *name, bool along_rows,
                      bool is_zero) {
  const eg_scaling *scaling = operand_of(epilogue, along_rows)->scaling;
  const eg_table *table = !scaling ? NULL : is_zero ? &scaling->zero : &scaling->scale;
  const bool present = table && table->type != EG_NO_TYPE;
  eg_text_add(&builder->code, "struct %s {\n  static constexpr int TYPE = %s, ALONG_ROWS = %d, ABSENT = %d;\n", name,
              present ? eg_device_type(builder->scope, table->type) : "0", along_rows, !is_zero);
  if (present) add_addressing(builder, name, scaling, table, epilogue->stage->product->k);
  eg_text_add(&builder->code, "};\n\n");
}

static bool has_wide_range(const eg_table *table) {
  return table->type == EG_F32 || table->type == EG_BF16 || table->type == EG_F64 || table->type == EG_E8M0;
}

// For kernels/decode/overflow.cuh.
static bool may_overflow_early(const eg_product *product) {
  const eg_scaling *a = product->a.scaling, *b = product->b.scaling;
  if (!b || !eg_scales_sums(product)) return false;
  return has_wide_range(&b->zero) || (a && (has_wide_range(&a->scale) || has_wide_range(&b->scale)));
}

static void add_codes(eg_builder *builder, const char *name, const eg_operand *operand) {
  eg_scope *scope = builder->scope;
  eg_text *code = &builder->code;
  eg_text_add(code, "struct %s {\n  static constexpr int TYPE = %s;\n", name, eg_device_type(scope, operand->type));
  eg_add_map_function(builder, name, "batch", &operand->batch);
  // An index is along K only for 16-bit operands, whose sums are not scaled.
  eg_add_map_function(builder, name, "outer", operand->indexing ? &(eg_map){0} : &operand->outer);
  eg_add_indexing(builder, name, &(eg_access){.indexing = operand->indexing});
  eg_text_add(code, "  INLINE const char *start(const params &p, int part) { return %s; }\n",
              eg_add_bases(builder, name, operand->address, &operand->bases));
  eg_text_add(code, "  INLINE i64 offset(const params &p, coord b, int part, coord i, coord k) {\n");
  eg_text_add(code, "    return batch(p, b) + (i64)part * %s + outer(p, i) + (i64)k * %s;\n  }\n};\n\n",
              add_stride(builder, name, "part_stride", EG_U8, operand->part_stride),
              add_stride(builder, name, "k_stride", EG_U8, operand->k_stride));
}

static void add_codes_of_segments(eg_builder *builder, const eg_epilogue *epilogue) {
  const eg_product *product = epilogue->stage->product;
  eg_text_add(&builder->code, "template <int>\nstruct codes;\n\n");
  for (int i = 0; i < eg_segment_count(product); i++) {
    const char *x = eg_segment_name(builder->scope, "x_codes", i), *y = eg_segment_name(builder->scope, "y_codes", i);
    add_codes(builder, x, eg_operand_in(product, i, epilogue->swapped));
    add_codes(builder, y, eg_operand_in(product, i, !epilogue->swapped));
    eg_text_add(&builder->code, "template <>\nstruct codes<%d> {\n  typedef %s x;\n  typedef %s y;\n", i, x, y);
    const char *k = product->segments ? eg_format(builder->scope, "segment%d_k", i) : "k";
    eg_text_add(&builder->code, "  INLINE coord k(const params &p) { return %s; }\n};\n\n",
                eg_add_member(builder, EG_MEMBER_COORD, k, eg_segment(product, i)->k));
  }
}

// Whether b is i4, and K short enough for the sums to hold 16 times their value; guards that.
static bool assume_high_nibble(eg_syms *syms, const eg_product *product) {
  enum { LONGEST_K = 65536 };  // 16 * 8 * 255 * K stays below 2^31
  const eg_sym short_k = eg_sym_less(syms, product->k, eg_sym_constant(syms, LONGEST_K + 1));
  return product->b.type == EG_I4 && product->integer && eg_sym_assume(syms, short_k, "K is at most %d", LONGEST_K);
}

static uint32_t entry_for(eg_type a, float value) {
  switch (a) {
    case EG_F32: return eg_bits_of_f32(value);
    case EG_F16: return eg_f32_to_f16(value);
    case EG_BF16: return eg_f32_to_bf16(value);
    default: return eg_f32_to_e4m3(value);
  }
}

// As an initialiser.
static const char *codebook_of(eg_scope *scope, const eg_product *product) {
  static const uint8_t every_code[] = {0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe};
  eg_text entries = {scope};
  for (int code = 0; eg_is_looked_up(product) && code < EG_NIBBLE_CODES; code++) {
    const float value = (float)eg_element_get(product->b.type, every_code, code);
    eg_text_add(&entries, "%s0x%x", code ? ", " : "", entry_for(product->a.type, value));
  }
  return eg_format(scope, "{%s}", eg_text_string(&entries));
}

void eg_define_sums(eg_builder *builder, const eg_product *product) {
  eg_define_text(builder, "A_TYPE", eg_device_type(builder->scope, product->a.type));
  eg_define_text(builder, "B_TYPE", eg_device_type(builder->scope, product->b.type));
  eg_define_text(builder, "ACCUM", product->integer ? "int" : "float");
  eg_define_text(builder, "PARTIAL", eg_type_is_float(product->a.type) ? "float" : "int");
  eg_define(builder, "HIGH_NIBBLE", assume_high_nibble(builder->syms, product));
  const bool to_f32 = eg_is_dequantized(product) && product->a.type == EG_F32;
  eg_define(builder, "DECODES_TO_F32", to_f32);
  eg_define(builder, "DECODES_INTEGERS", eg_is_dequantized(product) && !to_f32 && !decodes_floats(product));
  eg_define(builder, "DECODES_FLOATS", decodes_floats(product));
  eg_define(builder, "LOOKED_UP", eg_is_looked_up(product));
  eg_define_text(builder, "CODEBOOK", codebook_of(builder->scope, product));
}

void eg_define_pair_table(eg_builder *builder, int table_pairs, int offset) {
  eg_define(builder, "TABLE_PAIRS", table_pairs);
  eg_define(builder, "TABLE_OFFSET", table_pairs ? offset : 0);
}

void eg_add_scaling(eg_builder *builder, const eg_epilogue *epilogue, const eg_scale_fit *fit, int step_k,
                    bool by_tma) {
  const eg_product *product = epilogue->stage->product;
  eg_define(builder, "SCALED", eg_is_scaled(product));
  eg_define(builder, "SCALE_K", fit->k);
  eg_define(builder, "SCALE_RUNS", step_k / fit->k);
  eg_define(builder, "SCALE_SPAN", fit->span);
  eg_define(builder, "SCALE_PACK", fit->pack);
  if (fit->pack > 1)
    eg_sym_assume(builder->syms, has_words_of_scales(builder->syms, product),
                  "the lines of b.scale are whole, aligned words");
  eg_define(builder, "SCALE_PERIODS", fit->periods);
  eg_define(builder, "SCALE_COLS", fit->cols);
  eg_define(builder, "LATE_SCALES", fit->late);
  eg_define(builder, "HAS_HALF_RUNS", fit->late && eg_type_bits(product->b.type) == 4 && fit->k == SHORTEST_RUN);
  eg_define(builder, "DEQUANTIZED", eg_is_dequantized(product));
  add_table(builder, epilogue, "x_scale", true, false);
  add_table(builder, epilogue, "y_scale", false, false);
  add_table(builder, epilogue, "zero_point", epilogue->swapped, true);
  const bool mends = may_overflow_early(product) || (by_tma && product->a.type == EG_F32);
  eg_define(builder, "MENDS_OVERFLOWS", mends);
  if (mends) add_codes_of_segments(builder, epilogue);
}
