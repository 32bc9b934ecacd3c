// Stages as text, for `explain`.
#include "base/text.h"
#include "lower/lower.h"
#include "runtime/types.h"

typedef struct printer {
  eg_text text;
  const eg_syms *syms;
  const eg_stage *stage;
} printer;

static long long example(const printer *p, eg_sym x) { return eg_sym_example(p->syms, x); }

// A plain stride, or size:stride for each mode.
static void print_map(printer *p, const char *label, const eg_map *map) {
  if (map->rank == 0) return;
  eg_text_add(&p->text, " %s", label);
  if (map->rank == 1) {
    eg_text_add(&p->text, "*%lld", example(p, map->stride[0]));
    return;
  }
  for (int i = 0; i < map->rank; i++) {
    eg_text_add(&p->text, "%s%lld:%lld", i ? ", " : "(", example(p, map->size[i]), example(p, map->stride[i]));
  }
  eg_text_add(&p->text, ")");
}

static const char *batch_label(const printer *p) {
  return p->stage->product && p->stage->product->offsets.grouping == EG_GROUPS_SPLIT_M ? "group" : "batch";
}

static void print_maps(printer *p, const eg_access *access) {
  print_map(p, batch_label(p), &access->batch);
  print_map(p, "row", &access->row);
  print_map(p, "col", &access->col);
}

// Where in its argument the access starts, in elements, which tells a gate's two stores apart. 0 for a temporary.
static long long first_element(const printer *p, const eg_access *access) {
  const eg_formula *formulas = p->syms->formulas, *base = &formulas[access->base];
  if (base->op != EG_F_ADD) return 0;
  const int bytes = eg_type_bits(access->type) / 8;
  if (formulas[base->x].op == EG_F_ADDRESS) return example(p, base->y) / bytes;
  return formulas[base->y].op == EG_F_ADDRESS ? example(p, base->x) / bytes : 0;
}

static void print_access(printer *p, const eg_access *access) {
  eg_text_add(&p->text, "%s %s", eg_type_name(access->type), access->name);
  const long long first = first_element(p, access);
  if (first != 0) eg_text_add(&p->text, " from %lld", first);
  print_maps(p, access);
  if (access->indexing) {
    eg_text_add(&p->text, ", moved %lld times the index at entry %lld", example(p, access->indexing->stride),
                example(p, access->indexing->entry.base));
    print_maps(p, &access->indexing->entry);
    if (eg_has_links(access)) eg_text_add(&p->text, ", and summed along its links");
  }
  const eg_addends *addends = &access->addends;
  if (!addends->expected) return;
  eg_text_add(&p->text, ", the sum of %lld addends %lld apart", example(p, addends->count),
              example(p, addends->stride));
  if (eg_has_factor(p->syms, addends)) eg_text_add(&p->text, ", each times a scalar");
}

static void print_table(printer *p, const char *operand, const char *part, const char *outer, const eg_table *table) {
  if (table->type == EG_NO_TYPE) return;
  eg_text_add(&p->text, "  %s.%s: %s", operand, part, eg_type_name(table->type));
  print_map(p, batch_label(p), &table->batch);
  print_map(p, outer, &table->outer);
  if (table->line_stride != EG_SYM_ZERO) eg_text_add(&p->text, " line_block*%lld", example(p, table->line_stride));
  if (table->scale_block_stride != EG_SYM_ZERO)
    eg_text_add(&p->text, " k_block*%lld", example(p, table->scale_block_stride));
  eg_text_add(&p->text, "\n");
}

static void print_scaling(printer *p, const char *name, const char *outer, const eg_operand *operand) {
  const eg_scaling *scaling = operand->scaling;
  eg_text_add(&p->text, "  %s in blocks of %lld x ", name, (long long)scaling->block_lines);
  if (scaling->block_k) {
    eg_text_add(&p->text, "%lld", (long long)scaling->block_k);
  } else {
    eg_text_add(&p->text, "K");
  }
  eg_text_add(&p->text, ": lines from %lld", example(p, scaling->first_line));
  print_map(p, batch_label(p), &scaling->batch);
  print_map(p, outer, &scaling->outer);
  if (operand->parts > 1) eg_text_add(&p->text, " part*%lld", example(p, scaling->part_lines));
  eg_text_add(&p->text, "\n");
  print_table(p, name, "scale", outer, &scaling->scale);
  print_table(p, name, "zero", outer, &scaling->zero);
}

static void print_operand(printer *p, const char *name, const char *outer, const eg_operand *operand) {
  eg_text_add(&p->text, "  %s: %s", name, eg_type_name(operand->type));
  print_map(p, batch_label(p), &operand->batch);
  print_map(p, outer, &operand->outer);
  eg_text_add(&p->text, " k*%lld", example(p, operand->k_stride));
  if (operand->bases.count) {
    eg_text_add(&p->text, ", %d parts with their own addresses", operand->parts);
  } else if (operand->parts > 1) {
    eg_text_add(&p->text, ", %d parts %lld apart", operand->parts, example(p, operand->part_stride));
  }
  if (operand->indexing) eg_text_add(&p->text, ", %s by an index", operand->indexed_along_k ? "k" : outer);
  eg_text_add(&p->text, "\n");
  if (operand->scaling) print_scaling(p, name, outer, operand);
}

static void print_block(printer *p, eg_block block) {
  const bool cols = block.span == EG_ACROSS_COLS;
  const char *axis = cols ? "columns" : "rows";
  if (block.length == EG_WHOLE) {
    eg_text_add(&p->text, "all %s", axis);
  } else if (block.length == EG_PER_TILE) {
    eg_text_add(&p->text, "each tile's %d %s", cols ? p->stage->tile_cols : p->stage->tile_rows, axis);
  } else {
    eg_text_add(&p->text, "each %d %s", block.length, axis);
  }
}

static void print_scalar(printer *p, const eg_instruction *in) {
  const eg_type type = eg_instruction_type(in);
  if (eg_sym_is_constant(p->syms, in->bits)) {
    eg_text_add(&p->text, "%s", eg_constant_text(p->text.scope, type, example(p, in->bits)));
  } else {
    eg_text_add(&p->text, "run-time %s", eg_type_name(type));
  }
}

static void print_apply(printer *p, const eg_instruction *in) {
  const char *spelling = eg_operations[in->op].spelling;
  if (in->arg_count == 2 && (*spelling < 'a' || *spelling > 'z')) {
    eg_text_add(&p->text, "v%d %s v%d", in->args[0], spelling, in->args[1]);
    return;
  }
  eg_text_add(&p->text, "%s", spelling);
  for (int i = 0; i < in->arg_count; i++) eg_text_add(&p->text, "%sv%d", i ? ", " : "(", in->args[i]);
  eg_text_add(&p->text, ")");
}

static void print_instruction(printer *p, const eg_instruction *in) {
  const eg_product *product = p->stage->product;
  switch (in->kind) {
    case EG_I_ACCUM:
      eg_text_add(&p->text, "accum");
      if (product->a.parts * product->b.parts > 1) eg_text_add(&p->text, " of parts %d, %d", in->a_part, in->b_part);
      break;
    case EG_I_LOAD:
      eg_text_add(&p->text, "load ");
      print_access(p, in->access);
      break;
    case EG_I_INDEX:
      eg_text_add(&p->text, "index from %lld", example(p, in->access->base));
      print_maps(p, in->access);
      break;
    case EG_I_SCALAR: print_scalar(p, in); break;
    case EG_I_APPLY: print_apply(p, in); break;
    case EG_I_CAST: eg_text_add(&p->text, "cast(v%d, %s)", in->args[0], eg_type_name(in->type)); break;
    case EG_I_QUOTIENT: eg_text_add(&p->text, "v%d / v%d, correctly rounded", in->args[0], in->args[1]); break;
    case EG_I_REDUCE:
      eg_text_add(&p->text, "%s of v%d over ", in->op == EG_OP_ADD ? "sum" : eg_operations[in->op].spelling,
                  in->args[0]);
      print_block(p, in->block);
      break;
  }
  if (in->name) eg_text_add(&p->text, "  # %s", in->name);
}

const char *eg_stage_text(const eg_syms *syms, const eg_stage *stage) {
  printer p = {.text = {syms->scope}, .syms = syms, .stage = stage};
  eg_text_add(&p.text, "  batches %lld, rows %lld, cols %lld", example(&p, stage->batches), example(&p, stage->rows),
              example(&p, stage->cols));
  if (stage->product) eg_text_add(&p.text, ", k %lld", example(&p, stage->product->k));
  if (stage->product && stage->product->offsets.grouping != EG_NO_GROUPS) {
    const eg_offsets *offsets = &stage->product->offsets;
    eg_text_add(&p.text, ", %lld groups that split %s", example(&p, offsets->count),
                offsets->grouping == EG_GROUPS_SPLIT_M ? "the rows" : "k");
  }
  eg_text_add(&p.text, "\n");
  for (int i = 0; stage->product && i < eg_segment_count(stage->product); i++) {
    const eg_product *segment = eg_segment(stage->product, i);
    if (stage->product->segments) eg_text_add(&p.text, "  segment %d: k %lld\n", i, example(&p, segment->k));
    print_operand(&p, "a", "row", &segment->a);
    print_operand(&p, "b", "col", &segment->b);
  }
  for (int i = 0; i < stage->instruction_count; i++) {
    eg_text_add(&p.text, "  v%d = ", i);
    print_instruction(&p, &stage->instructions[i]);
    eg_text_add(&p.text, "\n");
  }
  for (int i = 0; i < stage->store_count; i++) {
    const eg_store *store = &stage->stores[i];
    eg_text_add(&p.text, "  store v%d to ", store->value);
    print_access(&p, &store->access);
    if (store->block.span != EG_POINT) {
      eg_text_add(&p.text, ", once for ");
      print_block(&p, store->block);
    }
    eg_text_add(&p.text, "\n");
  }
  return eg_text_string(&p.text);
}
