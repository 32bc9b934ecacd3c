#include "cuda/codegen/builder.h"

#include <ctype.h>
#include <string.h>

typedef struct eg_params_member {
  const char *declaration, *name;
  int bytes;
  eg_sym value;
  bool is_nonce;
  eg_tensor_map map;
} eg_params_member;

enum { MAP_BYTES = 128, WORD_BYTES = 4, COUNTER_BYTES = 8 };

eg_builder *eg_builder_new(eg_generator *generator, const char *folder, const char *name, bool wide) {
  eg_scope *scope = generator->scope;
  eg_builder *builder = EG_NEW(scope, eg_builder, 1);
  *builder = (eg_builder){.generator = generator,
                          .scope = scope,
                          .syms = generator->syms,
                          .name = name,
                          .wide = wide,
                          .constants = {scope},
                          .code = {scope},
                          .folder = folder,
                          .resident = 1};
  builder->step.cluster = 1;
  builder->step.overlaps = generator->target->capability >= 90;
  eg_define_text(builder, "KERNEL", name);
  eg_define_text(builder, "COORD", wide ? "i64" : "int");
  return builder;
}

void eg_define(eg_builder *builder, const char *name, int64_t value) {
  eg_text_add(&builder->constants, "#define CONFIG_%s %lld\n", name, (long long)value);
}

void eg_define_text(eg_builder *builder, const char *name, const char *value) {
  eg_text_add(&builder->constants, "#define CONFIG_%s %s\n", name, value);
}

const char *eg_device_type(eg_scope *scope, eg_type type) {
  char *name = eg_format(scope, "%s", eg_type_name(type));
  for (char *c = name; *c; c++) *c = (char)(*c >= 'a' ? *c - 'a' + 'A' : *c);
  return name;
}

const char *eg_identifier(const eg_builder *builder, const char *name, int number) {
  char letters[25] = "";
  size_t length = 0;
  for (const char *c = name && !builder->generator->anonymous ? name : ""; *c && length + 1 < sizeof letters; c++) {
    bool ascii = (unsigned char)*c < 128;
    if (ascii && (isalpha(*c) || (length > 0 && (isdigit(*c) || *c == '_')))) letters[length++] = *c;
  }
  return eg_format(builder->scope, "%s_%d", length ? letters : "value", number);
}

const char *eg_add_member(eg_builder *builder, eg_member_type type, const char *name, eg_sym value) {
  static const char *const declarations[] = {"coord ", "u32 ", "i64 ", "char *"};
  bool known = false;
  for (int i = 0; i < builder->member_count; i++) known |= strcmp(builder->members[i].name, name) == 0;
  if (!known) {
    int bytes = type == EG_MEMBER_U32 || (type == EG_MEMBER_COORD && !builder->wide) ? 4 : 8;
    *EG_PUSH(builder->scope, builder->members, builder->member_count) =
        (eg_params_member){.declaration = declarations[type], .name = name, .bytes = bytes, .value = value};
  }
  return eg_format(builder->scope, "p.%s", name);
}

const char *eg_add_tensor_map(eg_builder *builder, const char *name, eg_tensor_map map) {
  *EG_PUSH(builder->scope, builder->members, builder->member_count) = (eg_params_member){
      .declaration = "tensor_map ", .name = name, .bytes = MAP_BYTES, .value = EG_SYM_ZERO, .map = map};
  return eg_format(builder->scope, "p.%s", name);
}

// Divisors are spelt out when they are constants, because dividing by those is cheap.
static const char *divisor(eg_builder *builder, const char *name, int mode, eg_sym value) {
  eg_syms *syms = builder->syms;
  value = eg_sym_max(syms, value, EG_SYM_ONE);
  if (eg_sym_is_constant(syms, value)) return eg_format(builder->scope, "%lld", (long long)eg_sym_example(syms, value));
  return eg_add_member(builder, EG_MEMBER_COORD, eg_format(builder->scope, "%s_size%d", name, mode), value);
}

const char *eg_mode_index(eg_builder *builder, const char *name, const eg_map *map, int mode, const char *coordinate) {
  eg_text text = {builder->scope};
  eg_text_add(&text, "%s", coordinate);
  for (int inner = map->rank - 1; inner > mode; inner--) {
    eg_text_add(&text, " / %s", divisor(builder, name, inner, map->size[inner]));
  }
  if (mode > 0) eg_text_add(&text, " %% %s", divisor(builder, name, mode, map->size[mode]));
  return eg_text_string(&text);
}

void eg_add_map_function(eg_builder *builder, const char *name, const char *function, const eg_map *map) {
  const char *prefix = eg_format(builder->scope, "%s_%s", name, function);
  eg_text sum = {builder->scope};
  for (int mode = 0; mode < map->rank; mode++) {
    if (map->stride[mode] == EG_SYM_ZERO) continue;
    eg_text_add(&sum, "%s%s", sum.length ? " + " : "", eg_mode_index(builder, prefix, map, mode, "i"));
    if (map->stride[mode] == EG_SYM_ONE) continue;
    const char *stride = eg_format(builder->scope, "%s_stride%d", prefix, mode);
    eg_text_add(&sum, " * %s", eg_add_member(builder, EG_MEMBER_I64, stride, map->stride[mode]));
  }
  eg_text_add(&builder->code, "  INLINE i64 %s(const params &p, coord i) { return %s; }\n", function,
              sum.length ? eg_text_string(&sum) : "0");
}

void eg_add_number(eg_builder *builder, const char *name, const char *type, const char *function, eg_sym value) {
  const char *member = eg_add_member(builder, EG_MEMBER_U32, eg_format(builder->scope, "%s_%s", name, function), value);
  eg_text_add(&builder->code, "  INLINE %s %s(const params &p) { return (%s)%s; }\n", type, function, type, member);
}

void eg_add_access(eg_builder *builder, const char *name, const eg_access *access, bool is_index) {
  const char *arguments = "const params &p, coord b, coord r, coord c";
  const char *offset = "batch(p, b) + row(p, r) + col(p, c)";
  const char *base = eg_add_member(builder, is_index ? EG_MEMBER_I64 : EG_MEMBER_POINTER, name, access->base);
  eg_text_add(&builder->code, "  static constexpr int TYPE = %s;\n",
              eg_device_type(builder->scope, is_index ? EG_I32 : access->type));
  eg_add_map_function(builder, name, "batch", &access->batch);
  eg_add_map_function(builder, name, "row", &access->row);
  eg_add_map_function(builder, name, "col", &access->col);
  if (is_index) {
    eg_text_add(&builder->code, "  INLINE u32 number(%s) { return (u32)(%s + %s); }\n", arguments, base, offset);
  } else {
    eg_text_add(&builder->code, "  INLINE char *at(%s) { return %s + (%s) * BYTES<TYPE>; }\n", arguments, base, offset);
  }
}

void eg_add_partials(eg_builder *builder, eg_sym bytes, eg_sym counters) {
  eg_workspace *workspace = builder->generator->workspace;
  const bool any = counters != EG_SYM_ZERO;
  const eg_sym counter_bytes = eg_sym_times(builder->syms, counters, COUNTER_BYTES);
  eg_add_member(builder, EG_MEMBER_POINTER, "partials", any ? eg_workspace_take(workspace, bytes) : EG_SYM_ZERO);
  eg_add_member(builder, EG_MEMBER_POINTER, "counters",
                any ? eg_workspace_take(workspace, counter_bytes) : EG_SYM_ZERO);
  eg_add_member(builder, EG_MEMBER_I64, "nonce", EG_SYM_ZERO);
  builder->members[builder->member_count - 1].is_nonce = any;
}

eg_params_size eg_size_of_params(const eg_builder *builder, int more_words) {
  int bytes = WORD_BYTES * more_words, alignment = WORD_BYTES;
  for (int i = 0; i < builder->member_count; i++) {
    bytes += builder->members[i].bytes;
    if (builder->members[i].bytes > alignment) alignment = builder->members[i].bytes;
  }
  return (eg_params_size){(bytes + alignment - 1) / alignment * alignment, alignment};
}

// Lays the members out widest first, so that the struct has no gaps.
static void declare_members(eg_builder *builder, eg_text *prelude) {
  static const int widths[] = {MAP_BYTES, 8, 4};
  eg_step *step = &builder->step;
  eg_field *fields = NULL;
  eg_tensor_map *maps = NULL;
  int offset = 0;
  eg_text_add(prelude, "struct params {\n");
  for (int w = 0; w < EG_COUNT(widths); w++) {
    for (int i = 0; i < builder->member_count; i++) {
      eg_params_member *member = &builder->members[i];
      if (member->bytes != widths[w]) continue;
      eg_text_add(prelude, "  %s%s;\n", member->declaration, member->name);
      if (member->bytes == MAP_BYTES) {
        member->map.offset = offset;
        *EG_PUSH(builder->scope, maps, step->map_count) = member->map;
      } else {
        *EG_PUSH(builder->scope, fields, step->field_count) =
            (eg_field){.offset = offset, .bytes = member->bytes, .value = member->value, .is_nonce = member->is_nonce};
      }
      offset += member->bytes;
    }
  }
  eg_text_add(prelude, "};\n\n");
  step->fields = fields;
  step->maps = maps;
  step->parameter_bytes = eg_size_of_params(builder, 0).bytes;
  if (step->parameter_bytes > EG_MAX_PARAMETER_BYTES) {
    eg_raise(builder->scope, EG_UNSUPPORTED,
             "the epilogue's tensors need %d bytes of kernel parameters; the limit is %d", step->parameter_bytes,
             EG_MAX_PARAMETER_BYTES);
  }
}

const char *eg_builder_text(eg_builder *builder, eg_assembly *common) {
  eg_define(builder, "THREADS", builder->step.threads);
  eg_define(builder, "SHARED_BYTES", builder->step.shared_bytes);
  eg_define(builder, "JOINT", common != NULL);
  eg_text prelude = {builder->scope};
  eg_text_add(&prelude, "%s\n#include \"%s/config.cuh\"\n\n", eg_text_string(&builder->constants), builder->folder);
  declare_members(builder, &prelude);
  eg_text_add(&prelude, "%s", eg_text_string(&builder->code));

  const eg_generated_file generated[] = {{"prelude.cuh", eg_text_string(&prelude)},
                                         {"ptx/generated.cuh", builder->instruction}};
  const char *file = eg_format(builder->scope, "%s/kernel.cuh", builder->folder);
  return common ? eg_assemble_enclosed(common, file, generated, EG_COUNT(generated))
                : eg_assemble_source(builder->scope, file, generated, EG_COUNT(generated));
}

void eg_add_launch(eg_generator *generator, eg_kernel_source kernel, eg_step step, const char *purpose, int stages) {
  eg_cuda_program *program = generator->program;
  step.kernel = program->kernel_count;
  *EG_PUSH(generator->scope, program->kernels, program->kernel_count) = kernel;
  *EG_PUSH(generator->scope, program->steps, program->step_count) = step;
  eg_report *report = generator->report;
  *EG_PUSH(generator->scope, report->launches, report->launch_count) =
      (eg_launch_note){.name = kernel.name, .purpose = purpose, .stage = generator->stage, .later_stages = stages - 1};
}

void eg_builder_finish(eg_builder *builder, const char *purpose) {
  const eg_kernel_source kernel = {builder->name, eg_builder_text(builder, NULL), builder->step.shared_bytes};
  eg_add_launch(builder->generator, kernel, builder->step, purpose, 1);
}
