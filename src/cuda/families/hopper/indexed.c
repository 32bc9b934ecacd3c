#include "cuda/families/hopper/indexed.h"

#include "cuda/codegen/indexing.h"
#include "runtime/types.h"

enum { CHUNK_BYTES = 16 };

// The loader counts a line's start in 32 bits of chunks.
static const int64_t most_bytes = (int64_t)CHUNK_BYTES << 31;

static eg_sym line_length(const eg_tma_operand *source, eg_sym k) { return source->k_major ? k : source->extent; }

// A chunk that may be cut short would double the loader's instructions.
static eg_sym lines_are_whole_chunks(eg_syms *syms, const eg_tma_operand *source, eg_sym k) {
  const eg_operand *operand = &source->operand;
  const int bytes = eg_type_bits(operand->type) / 8;
  const eg_sym pitch = eg_sym_times(syms, operand->indexing->stride, bytes);
  const eg_sym conditions[] = {
      eg_sym_is_multiple(syms, operand->address, CHUNK_BYTES),
      eg_sym_is_multiple(syms, pitch, CHUNK_BYTES),
      eg_sym_is_multiple(syms, line_length(source, k), CHUNK_BYTES / bytes),
      eg_sym_less(syms, EG_SYM_ZERO, pitch),
      eg_sym_less(syms, eg_sym_mul(syms, operand->indexing->limit, pitch), eg_sym_constant(syms, most_bytes)),
  };
  eg_sym all = EG_SYM_ONE;
  for (int i = 0; i < EG_COUNT(conditions); i++) all = eg_sym_and(syms, all, conditions[i]);
  return all;
}

bool eg_hopper_can_follow_index(const eg_gemm_problem *problem, const eg_hopper_settings *s) {
  const eg_tma_operand *source = s->x.operand.indexing ? &s->x : &s->y;
  const eg_operand *operand = &source->operand;
  if (!operand->indexing) return true;
  // The loader leaves out the other groups' K by whole lines.
  if (eg_grouping_of(problem) == EG_GROUPS_SPLIT_K && !operand->indexed_along_k) return false;
  // Only TMA rounds f32 to tf32, and narrow weights have another layout in a slot.
  const bool is_plain = operand->type != EG_F32 && eg_type_bits(operand->type) == eg_type_bits(s->y.operand.type);
  const bool lines_are_contiguous =
      operand->indexed_along_k ? !source->k_major : source->k_major && operand->k_stride == EG_SYM_ONE;
  return is_plain && lines_are_contiguous && !source->repacked && !source->paired &&
         eg_sym_could_assume(problem->syms, lines_are_whole_chunks(problem->syms, source, problem->stage->product->k));
}

void eg_add_indexed_operand(eg_builder *builder, const char *name, const eg_tma_operand *source, eg_sym k,
                            eg_tma_share share) {
  const eg_operand *operand = &source->operand;
  eg_text *code = &builder->code;
  if (!eg_sym_assume(builder->syms, lines_are_whole_chunks(builder->syms, source, k),
                     "the lines of %s start and end at multiples of 16 bytes, within 32 GB", source->name)) {
    eg_raise(builder->scope, EG_INTERNAL, "the loader cannot follow the index of %s", source->name);
  }
  eg_text_add(code, "struct %s {\n", name);
  eg_text_add(code, "  static constexpr int SLOT_BYTES = %d, STEP_K = %d, PARTS = 1, PART_ROWS = %d;\n", share.bytes,
              share.bytes / share.rows * 8 / eg_type_bits(operand->type), share.rows);
  eg_text_add(code, "  static constexpr int BOX_ROWS = 1, HAS_EDGE_MAP = 0;\n");
  eg_text_add(code, "  INLINE const char *start(const params &p) { return %s; }\n",
              eg_add_member(builder, EG_MEMBER_POINTER, source->name, operand->address));
  eg_add_number(builder, source->name, "int", "rows", source->extent);
  eg_add_number(builder, source->name, "int", "length", line_length(source, k));
  eg_add_indexing(builder, source->name, &(eg_access){.indexing = operand->indexing});
  eg_text_add(code, "};\n\n");
}
