// Prints a plan as the constant data that templates/project.c runs.
#include <inttypes.h>
#include <string.h>

#include "emit/export.h"

enum { LINE_COLUMNS = 112 };

#define SPELL(name) [name] = #name
static const char *const operation_names[] = {
    SPELL(EG_F_CONSTANT),  SPELL(EG_F_ADDRESS),    SPELL(EG_F_SHAPE),       SPELL(EG_F_STRIDE),      SPELL(EG_F_SCALAR),
    SPELL(EG_F_WORKSPACE), SPELL(EG_F_WITHHELD),   SPELL(EG_F_PROCESSORS),  SPELL(EG_F_ADD),         SPELL(EG_F_SUB),
    SPELL(EG_F_MUL),       SPELL(EG_F_DIV),        SPELL(EG_F_CEIL_DIV),    SPELL(EG_F_MOD),         SPELL(EG_F_MIN),
    SPELL(EG_F_MAX),       SPELL(EG_F_EQUAL),      SPELL(EG_F_LESS),        SPELL(EG_F_AND),         SPELL(EG_F_OR),
    SPELL(EG_F_SELECT),    SPELL(EG_F_FLOAT_BITS), SPELL(EG_F_DOUBLE_BITS), SPELL(EG_F_NARROW_BITS), SPELL(EG_F_WHOLE),
    SPELL(EG_F_IS_EXACT),  SPELL(EG_F_REAL),
};

static const char *truth(bool value) { return value ? "true" : "false"; }

// Any bytes as a string literal. It breaks after each newline and wherever a line gets long.
static void add_literal(eg_text *text, const void *data, size_t count) {
  const unsigned char *bytes = data;
  char line[LINE_COLUMNS + 4];
  size_t length = 0;
  for (size_t i = 0; i < count; i++) {
    const unsigned char byte = bytes[i];
    const bool printable = byte >= ' ' && byte <= '~';
    if (!printable || strchr("\"\\?", byte)) line[length++] = '\\';  // two question marks would start a trigraph
    if (printable || byte == '\n' || byte == '\t') {
      line[length++] = (char)(printable ? byte : byte == '\n' ? 'n' : 't');
    } else {
      const bool digit_follows = i + 1 < count && bytes[i + 1] >= '0' && bytes[i + 1] <= '7';
      for (int shift = byte || digit_follows ? 6 : 0; shift >= 0; shift -= 3) {
        line[length++] = (char)('0' + (byte >> shift & 7));
      }
    }
    if (i + 1 < count && (byte == '\n' || length >= LINE_COLUMNS)) {
      eg_text_add(text, "\"%.*s\"\n    ", (int)length, line);
      length = 0;
    }
  }
  eg_text_add(text, "\"%.*s\"", (int)length, line);
}

static void add_string(eg_text *text, const char *string) { add_literal(text, string, strlen(string)); }

static void add_numbers(eg_text *text, const int32_t *numbers, int count) {
  eg_text_add(text, "{");
  for (int i = 0; i < count; i++) eg_text_add(text, "%s%d", i == 0 ? "" : i % 20 ? ", " : ",\n    ", numbers[i]);
  eg_text_add(text, "}");
}

// C has no empty arrays, so a table without rows is neither printed nor named.
static const char *table_name(const eg_export *export, int rows, const char *kind, int variant, int part) {
  return rows ? eg_format(export->scope, "eg_variant%d_%s%d", variant, kind, part) : "NULL";
}

static void add_binaries(eg_text *text, const eg_export *export) {
  eg_text_add(text, "\n// ======== The compiled kernels ========\n");
  if (export->kernel_count == 0) return;
  for (int i = 0; i < export->kernel_count; i++) {
    const eg_binary *binary = &export->kernels[i].module->binary;
    eg_text_add(text, "\nstatic _Alignas(16) const char eg_cubin%d[] =\n    ", i);
    add_literal(text, binary->cubin, binary->cubin_bytes);
    eg_text_add(text, ";\n\nstatic const char eg_ptx%d[] =\n    ", i);
    add_string(text, binary->ptx);
    eg_text_add(text, ";\n");
  }
  eg_text_add(text, "\nstatic const eg_binary eg_binaries[] = {\n");
  for (int i = 0; i < export->kernel_count; i++) {
    const eg_binary *binary = &export->kernels[i].module->binary;
    eg_text_add(text, "    {\"%s\", \"%s\", %d, .exclusive = %s, .shared_bytes = %d,\n", binary->name, binary->target,
                binary->capability, truth(binary->exclusive), binary->shared_bytes);
    eg_text_add(text, "     .cubin = eg_cubin%d, .cubin_bytes = %zu, .ptx = eg_ptx%d},\n", i, binary->cubin_bytes, i);
  }
  eg_text_add(text, "};\n");
}

static void add_signature(eg_text *text, const eg_signature *signature) {
  eg_text_add(text, "\n// ======== The plan ========\n\nstatic const eg_parameter eg_parameters[] = {\n");
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    const eg_parameter *parameter = &signature->parameters[i];
    eg_text_add(text, "    {");
    add_string(text, parameter->name);
    eg_text_add(text, ", EG_");
    for (const char *c = eg_type_name(parameter->type); *c; c++) eg_text_add(text, "%c", *c >= 'a' ? *c - 32 : *c);
    eg_text_add(text, ", .rank = %d, .host_scalar = %s},\n", parameter->rank, truth(parameter->host_scalar));
  }
  eg_text_add(text, "};\nstatic const char *const eg_unused_inputs[] = {");
  for (int i = 0; i < signature->unused_count; i++) {
    add_string(text, signature->unused[i]);
    eg_text_add(text, ", ");
  }
  eg_text_add(text, "NULL};\n");
}

static void add_formula(eg_text *text, const eg_signature *signature, eg_sym position, const eg_formula *formula) {
  const eg_formula_op op = formula->op;
  eg_text_add(text, "    [%d] = {%s, ", position, operation_names[op]);
  if (op == EG_F_CONSTANT && formula->constant == INT64_MIN) {
    eg_text_add(text, ".constant = INT64_MIN},");
  } else if (op == EG_F_CONSTANT) {
    eg_text_add(text, ".constant = %" PRId64 "},", formula->constant);
  } else {
    eg_text_add(text, "%d, %d, %d},", formula->x, formula->y, formula->z);
  }
  if (op >= EG_F_ADDRESS && op <= EG_F_SCALAR) eg_text_add(text, "  // of %s", signature->parameters[formula->x].name);
  eg_text_add(text, "\n");
}

static void add_phases(eg_text *text, const eg_export *export, const eg_variant *variant, int number) {
  eg_text_add(text, "static const eg_formula eg_variant%d_formulas[%d] = {\n", number, variant->formula_count);
  for (const eg_phase *phase = variant->phases; phase < variant->phases + EG_PHASE_COUNT; phase++) {
    for (int i = 0; i < phase->position_count; i++) {
      add_formula(text, export->signature, phase->positions[i], &variant->formulas[phase->positions[i]]);
    }
  }
  eg_text_add(text, "};\n");
  for (int kind = 0; kind < EG_PHASE_COUNT; kind++) {
    const eg_phase *phase = &variant->phases[kind];
    if (phase->position_count > 0) {
      eg_text_add(text, "static const eg_sym %s[] = ", table_name(export, 1, "phase", number, kind));
      add_numbers(text, phase->positions, phase->position_count);
      eg_text_add(text, ";\n");
    }
    if (phase->guard_count == 0) continue;
    eg_text_add(text, "static const eg_guard %s[] = {\n", table_name(export, 1, "guards", number, kind));
    for (int i = 0; i < phase->guard_count; i++) {
      eg_text_add(text, "    {%d, ", phase->guards[i].holds);
      add_string(text, phase->guards[i].rule);
      eg_text_add(text, "},\n");
    }
    eg_text_add(text, "};\n");
  }
}

static void add_outputs(eg_text *text, const eg_export *export, const eg_variant *variant, int number) {
  const int count = export->signature->output_count;
  eg_text_add(text, "static const eg_sym eg_variant%d_output_sizes[] = ", number);
  add_numbers(text, variant->output_sizes, count * EG_MAX_RANK);
  eg_text_add(text, ";\nstatic const uint64_t eg_variant%d_may_replace[] = {", number);
  for (int i = 0; i < count; i++) eg_text_add(text, "%s0x%" PRIx64, i ? ", " : "", variant->may_replace[i]);
  eg_text_add(text, "};\n");
}

static void add_kernel_arguments(eg_text *text, const eg_step *step, const char *fields, const char *maps) {
  if (step->field_count > 0) {
    eg_text_add(text, "static const eg_field %s[] = {\n", fields);
    for (const eg_field *field = step->fields; field < step->fields + step->field_count; field++) {
      eg_text_add(text, "    {.offset = %d, .bytes = %d, .value = %d%s},\n", field->offset, field->bytes, field->value,
                  field->is_nonce ? ", .is_nonce = true" : "");
    }
    eg_text_add(text, "};\n");
  }
  if (step->map_count == 0) return;
  eg_text_add(text, "static const eg_tensor_map %s[] = {\n", maps);
  for (const eg_tensor_map *map = step->maps; map < step->maps + step->map_count; map++) {
    eg_text_add(text, "    {.offset = %d, .element_bytes = %d, .swizzle_bytes = %d, .rank = %d, .address = %d,\n",
                map->offset, map->element_bytes, map->swizzle_bytes, map->rank, map->address);
    if (map->rounds_to_tf32) eg_text_add(text, "     .rounds_to_tf32 = true,\n");
    if (map->reads_ahead) eg_text_add(text, "     .reads_ahead = true,\n");
    eg_text_add(text, "     .size = ");
    add_numbers(text, map->size, map->rank);
    eg_text_add(text, ", .stride_bytes = ");
    add_numbers(text, map->stride_bytes, map->rank);
    eg_text_add(text, ", .box = ");
    add_numbers(text, map->box, map->rank);
    eg_text_add(text, "},\n");
  }
  eg_text_add(text, "};\n");
}

static void add_steps(eg_text *text, const eg_export *export, const eg_build *build, int number) {
  if (build->cuda->step_count == 0) return;
  eg_text rows = {export->scope};
  for (int i = 0; i < build->cuda->step_count; i++) {
    const eg_step *step = &build->cuda->steps[i];
    const char *fields = table_name(export, step->field_count, "fields", number, i);
    const char *maps = table_name(export, step->map_count, "maps", number, i);
    add_kernel_arguments(text, step, fields, maps);
    eg_text_add(&rows,
                "    {.kernel = %d, .blocks = %d, .threads = %d, .shared_bytes = %d, .cluster = %d,\n"
                "     .only_resident = %s, .overlaps = %s, .parameter_bytes = %d, .fields = %s, .field_count = %d,\n"
                "     .maps = %s, .map_count = %d, .gang = %d},\n",
                eg_export_find_kernel(export, build->modules[step->kernel]), step->blocks, step->threads,
                step->shared_bytes, step->cluster, truth(step->only_resident), truth(step->overlaps),
                step->parameter_bytes, fields, step->field_count, maps, step->map_count, step->gang);
  }
  eg_text_add(text, "static const eg_step %s[] = {\n%s};\n", table_name(export, 1, "steps", number, 0), rows.data);
}

static void add_variant_row(eg_text *text, const eg_export *export, const eg_variant *variant, int number) {
  eg_text_add(text, "    {eg_variant%d_formulas, %d, .phases = {\n", number, variant->formula_count);
  for (int kind = 0; kind < EG_PHASE_COUNT; kind++) {
    const eg_phase *phase = &variant->phases[kind];
    eg_text_add(text, "         {%s, %d, %s, %d},\n", table_name(export, phase->position_count, "phase", number, kind),
                phase->position_count, table_name(export, phase->guard_count, "guards", number, kind),
                phase->guard_count);
  }
  eg_text_add(text,
              "     },\n     .output_sizes = eg_variant%d_output_sizes, .may_replace = eg_variant%d_may_replace, ",
              number, number);
  eg_text_add(text, ".workspace_bytes = %d},\n", variant->workspace_bytes);
}

static const char *print_metadata(eg_scope *scope, const eg_metadata *metadata) {
  eg_text text = {scope};
  eg_text_add(&text, "{%d, .offsets = %d, .part_count = ", metadata->count, metadata->offsets);
  add_numbers(&text, metadata->part_count, EG_OPERAND_COUNT);
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    eg_text_add(&text, side ? ", {" : ", .parts = {{");
    for (int i = 0; i < metadata->part_count[side]; i++) {
      const eg_part_arguments *part = &metadata->parts[side][i];
      eg_text_add(&text, "%s{%d, %d, %d, {%" PRId64 ", %" PRId64 "}, %d, %d}", i ? ", " : "", part->values, part->scale,
                  part->zero, part->block[0], part->block[1], part->index, part->index_axis);
    }
    eg_text_add(&text, "}");
  }
  eg_text_add(&text, "}}");
  return eg_text_string(&text);
}

static void add_project(eg_text *text, const eg_export *export) {
  const eg_signature *signature = export->signature;
  int value_count = 0;
  eg_text_add(text, "\nstatic const eg_variant eg_variants[] = {\n");
  for (int i = 0; i < export->build_count; i++) {
    const eg_variant *variant = &export->builds[i]->variant;
    add_variant_row(text, export, variant, i);
    if (variant->formula_count > value_count) value_count = variant->formula_count;
  }
  eg_text_add(text, "};\n\nstatic const eg_step_list eg_step_lists[] = {\n");
  for (int i = 0; i < export->build_count; i++) {
    const int count = export->builds[i]->cuda->step_count;
    eg_text_add(text, "    {%s, %d},\n", table_name(export, count, "steps", i, 0), count);
  }
  eg_text_add(text,
              "};\n\nconst eg_project *eg_this_project(void) {\n"
              "  static void *functions[EG_MAX_GPUS * %d];\n"
              "  static const eg_project project = {\n"
              "      .dispatcher = {.signature = {eg_parameters, %d, %d, eg_unused_inputs, %d,\n"
              "                                   %s},\n"
              "                     .variants = eg_variants, .variant_count = %d, .value_count = %d},\n"
              "      .step_lists = eg_step_lists,\n"
              "      .binaries = %s,\n"
              "      .binary_count = %d,\n"
              "      .functions = functions,\n"
              "%s  };\n  return &project;\n}\n",
              export->kernel_count ? export->kernel_count : 1, signature->input_count, signature->output_count,
              signature->unused_count, print_metadata(export->scope, &signature->metadata), export->build_count,
              value_count, export->kernel_count ? "eg_binaries" : "NULL", export->kernel_count,
              export->plan->request.options.debug ? "      .print_step = eg_print_step,\n" : "");
}

const char *eg_export_tables(const eg_export *export) {
  eg_text text = {export->scope};
  add_binaries(&text, export);
  add_signature(&text, export->signature);
  for (int i = 0; i < export->build_count; i++) {
    const eg_build *build = export->builds[i];
    eg_text_add(&text, "\n// Variant %d%s. Addresses and sizes are positions in its list of formulas.\n", i,
                i + 1 == export->build_count ? ", for any strides and alignment" : "");
    add_phases(&text, export, &build->variant, i);
    add_outputs(&text, export, &build->variant, i);
    add_steps(&text, export, build, i);
  }
  add_project(&text, export);
  return eg_text_string(&text);
}
