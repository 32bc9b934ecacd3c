#include "cuda/codegen/indexing.h"

#include "runtime/types.h"

eg_lines_axis eg_indexed_axis(const eg_access *access) {
  const eg_indexing *indexing = access->indexing;
  return (eg_lines_axis){indexing ? eg_strided(indexing->limit, indexing->stride) : (eg_map){0}};
}

bool eg_index_varies(const eg_access *access, bool down) {
  return access->indexing && eg_access_varies(&access->indexing->entry, down);
}

eg_sym eg_runs_share_entries(eg_syms *syms, const eg_access *access, bool down, int length) {
  if (!eg_index_varies(access, down)) return EG_SYM_ONE;
  const eg_map *map = down ? &access->indexing->entry.row : &access->indexing->entry.col;
  const int inner = map->rank - 1;
  return map->stride[inner] == EG_SYM_ZERO ? eg_sym_is_multiple(syms, map->size[inner], length) : EG_SYM_ZERO;
}

void eg_add_indexing(eg_builder *builder, const char *name, const eg_access *access) {
  const eg_indexing *indexing = access->indexing;
  eg_text *code = &builder->code;
  eg_text_add(code, "  static constexpr bool INDEXED = %d, LINKED = %d;\n", indexing != NULL, eg_has_links(access));
  if (!indexing) return;
  eg_text_add(code, "  static constexpr int INDEX_TYPE = %s, LAST_WINS = %d;\n  struct entry {\n",
              eg_device_type(builder->scope, indexing->type), indexing->last_wins);
  eg_add_access(builder, eg_format(builder->scope, "%s_entry", name), &indexing->entry, true);
  eg_text_add(code, "  };\n");
  const eg_map entries = eg_strided(indexing->count, indexing->entry_stride), slices = eg_indexed_axis(access).map;
  eg_add_map_function(builder, name, "entry_offset", &entries);
  eg_add_map_function(builder, name, "indexed", &slices);
  eg_text_add(code,
              "  INLINE const char *entry_at(const params &p, coord i) { return %s + entry_offset(p, i) * %d; }\n",
              eg_add_member(builder, EG_MEMBER_POINTER, eg_format(builder->scope, "%s_index", name), indexing->address),
              eg_type_bits(indexing->type) / 8);
  eg_add_number(builder, name, "int", "entries", indexing->count);
  eg_add_number(builder, name, "int", "limit", indexing->limit);
  if (!eg_has_links(access)) return;
  eg_text_add(code, "  INLINE const int *links(const params &p) { return (const int *)%s; }\n",
              eg_add_member(builder, EG_MEMBER_POINTER, eg_format(builder->scope, "%s_links", name), indexing->links));
}
