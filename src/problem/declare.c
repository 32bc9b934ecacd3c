// Checks a declaration, and makes the problem's own copy of it.
#include <string.h>

#include "base/text.h"
#include "cuda/target.h"
#include "problem/problem.h"
#include "runtime/sized.h"

_Static_assert(EG_OPERAND_COUNT + EG_MAX_INPUTS + EG_MAX_METADATA + EG_MAX_OUTPUTS <= EG_MAX_ARGUMENTS,
               "a binding holds any program");
_Static_assert(EG_MAX_INPUTS <= 64, "may_replace has a bit for each input");

static const char *const part_names[EG_OPERAND_COUNT][EG_MAX_B_PARTS] = {
    {"a", "a[1]", "a[2]", "a[3]", "a[4]", "a[5]", "a[6]", "a[7]"},
    {"b", "b[1]", "b[2]", "b[3]", "b[4]", "b[5]", "b[6]", "b[7]"},
};
_Static_assert(EG_MAX_B_PARTS == 8, "every part has a name");

const char *eg_part_name(int side, int part) { return part_names[side][part]; }

static int position_of(const char *name, const char *const *names, int count) {
  for (int i = 0; i < count; i++) {
    if (strcmp(names[i], name) == 0) return i;
  }
  return -1;
}

int eg_part_named(int side, const char *name) { return position_of(name, part_names[side], EG_MAX_B_PARTS); }

int eg_input_named(const eg_problem *problem, const char *name) {
  return position_of(name, problem->inputs, problem->input_count);
}

// ---- Copies ----

static const char *copy_setting(eg_scope *scope, const char *text) {
  return text && *text ? eg_format(scope, "%s", text) : NULL;
}

static const eg_options *copy_options(eg_scope *scope, const eg_options *theirs) {
  eg_options given = {0};
  if (theirs) eg_must(scope, eg_sized_read("eg_options", theirs, &given, sizeof given));
  if (given.out_dtype != EG_NO_TYPE && !eg_type_name(given.out_dtype)) {
    eg_raise(scope, EG_INVALID, "out_dtype is %d, which is no element type", (int)given.out_dtype);
  }
  if (given.max_m < 0 || given.max_m > INT32_MAX) {
    eg_raise(scope, EG_INVALID, "max_m is %lld; it may be 0 to %d", (long long)given.max_m, INT32_MAX);
  }
  if (given.max_candidates < 0) {
    eg_raise(scope, EG_INVALID, "max_candidates is %d; it may not be negative", given.max_candidates);
  }
  eg_options *options = EG_NEW(scope, eg_options, 1);
  *options = (eg_options){.size = sizeof *options,
                          .target = copy_setting(scope, given.target),
                          .out_dtype = given.out_dtype,
                          .fast_accum = given.fast_accum != 0,
                          .tf32 = given.tf32 != 0,
                          .precise = given.precise != 0,
                          .batch_invariant = given.batch_invariant != 0,
                          .debug = given.debug != 0,
                          .max_m = given.max_m,
                          .allow = copy_setting(scope, given.allow),
                          .deny = copy_setting(scope, given.deny),
                          .max_candidates = given.max_candidates,
                          .tune = given.tune != 0,
                          .dynamic = given.dynamic != 0};
  if (options->target) eg_require_target(scope, options->target);
  return options;
}

static eg_operand_kind copy_kind(eg_scope *scope, const eg_operand_kind *theirs, int side, int part) {
  const char *name = eg_part_name(side, part);
  eg_operand_kind kind = {0};
  if (theirs) eg_must(scope, eg_sized_read("eg_operand_kind", theirs, &kind, sizeof kind));
  if (kind.packed != EG_NO_TYPE && (side == 0 || eg_type_bits(kind.packed) != 4)) {
    eg_raise(scope, EG_INVALID, "'%s' is declared as packed, but only b may be, and only as i4, u4, e2m1 or nf4", name);
  }
  eg_must(scope, eg_check_scaling(name, kind.has_scale, kind.has_zero, kind.block));
  kind.size = sizeof kind;
  kind.has_scale = kind.has_scale != 0;
  kind.has_zero = kind.has_zero != 0;
  kind.has_index = kind.has_index != 0;
  if (kind.index_axis < 0 || kind.index_axis > kind.has_index) {
    eg_raise(scope, EG_INVALID, "the index_axis of '%s' is %d, but it must be 0, or with an index 1", name,
             kind.index_axis);
  }
  if (kind.has_index && (kind.packed || kind.has_zero)) {
    eg_raise(scope, EG_UNSUPPORTED, "'%s' has an index, but weights with %s cannot be gathered", name,
             kind.packed ? "4 bits" : "zero points");
  }
  return kind;
}

static void copy_operands(eg_scope *scope, eg_declaration *declaration) {
  if (declaration->b_count < 0) eg_raise(scope, EG_INVALID, "b_count is %d", declaration->b_count);
  if (declaration->b_count > EG_MAX_B_PARTS) {
    eg_raise(scope, EG_UNSUPPORTED, "b has %d parts; it may have up to %d", declaration->b_count, EG_MAX_B_PARTS);
  }
  if (declaration->b_count == 0) declaration->b_count = 1;
  eg_operand_kind *kinds = EG_NEW(scope, eg_operand_kind, 1 + (size_t)declaration->b_count);
  kinds[0] = copy_kind(scope, declaration->a, 0, 0);
  const eg_operand_kind *first = declaration->b;
  for (int part = 0; part < declaration->b_count; part++) {
    // The array's elements are as far apart as the first one says.
    const void *theirs = first ? (const char *)first + (size_t)part * first->size : NULL;
    kinds[1 + part] = copy_kind(scope, theirs, 1, part);
    if (kinds[1 + part].has_index && declaration->b_count > 1) {
      eg_raise(scope, EG_UNSUPPORTED, "'%s' has an index, but the parts of a list cannot be gathered",
               eg_part_name(1, part));
    }
    if (kinds[1 + part].packed != kinds[1].packed) {
      eg_raise(scope, EG_INVALID, "'%s' and 'b' differ in type, but b's parts share one", eg_part_name(1, part));
    }
  }
  declaration->a = kinds;
  declaration->b = kinds + 1;
}

static void check_summed(eg_scope *scope, const eg_declaration *declaration) {
  bool is_scaled = declaration->a->has_scale;
  for (int i = 0; i < declaration->b_count; i++) is_scaled |= declaration->b[i].has_scale;
  const char *feature = is_scaled                   ? "scales"
                        : declaration->b->packed    ? "4-bit weights"
                        : declaration->grouped      ? "offsets"
                        : declaration->a->has_index ? "index"
                                                    : NULL;
  if (feature) eg_raise(scope, EG_UNSUPPORTED, "a has several parts, but a sum of products takes no %s", feature);
}

// ---- The flat list ----

static int add_input(eg_scope *scope, eg_problem *problem, const char *name) {
  if (eg_input_named(problem, name) >= 0) eg_raise(scope, EG_INVALID, "'%s' is passed twice", name);
  if (problem->input_count == EG_MAX_PROBLEM_INPUTS) {
    eg_raise(scope, EG_UNSUPPORTED, "a problem takes at most %d inputs", EG_MAX_PROBLEM_INPUTS);
  }
  *EG_PUSH(scope, problem->inputs, problem->input_count) = name;
  return problem->input_count - 1;
}

static const char *const *add_declared(eg_scope *scope, eg_problem *problem, const char *const *names, int count) {
  if (count < 0) eg_raise(scope, EG_INVALID, "eg_declaration counts %d names", count);
  const char **copies =
      EG_NEW(scope, const char *, (size_t)(count < EG_MAX_PROBLEM_INPUTS ? count : EG_MAX_PROBLEM_INPUTS));
  for (int i = 0; i < count; i++) {
    if (!names || !names[i]) eg_raise(scope, EG_INVALID, "a declared input's name is NULL");
    if (strcmp(names[i], "offsets") == 0) {
      eg_raise(scope, EG_INVALID, "'offsets' is no input of the epilogue: declare the problem as grouped");
    }
    const char *copy = eg_format(scope, "%s", names[i]);
    add_input(scope, problem, copy);
    copies[i] = copy;
  }
  return copies;
}

static const char *table_name(eg_scope *scope, int side, int part, const char *table) {
  return eg_format(scope, "%s.%s", eg_part_name(side, part), table);
}

static void list_inputs(eg_scope *scope, eg_problem *problem) {
  eg_declaration *declaration = &problem->declaration;
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < eg_part_count(declaration, side); i++)
      problem->parts[side][i].values = add_input(scope, problem, eg_part_name(side, i));
  }
  declaration->tensors = add_declared(scope, problem, declaration->tensors, declaration->tensor_count);
  if (declaration->grouped) add_input(scope, problem, "offsets");
  problem->first_table = problem->input_count;
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < eg_part_count(declaration, side); i++) {
      const eg_operand_kind *kind = eg_kind_of(declaration, side, i);
      eg_part_places *places = &problem->parts[side][i];
      if (kind->has_scale) places->scale = add_input(scope, problem, table_name(scope, side, i, "scale"));
      if (kind->has_zero) places->zero = add_input(scope, problem, table_name(scope, side, i, "zero"));
      if (kind->has_index) places->index = add_input(scope, problem, table_name(scope, side, i, "index"));
    }
  }
  problem->table_count = problem->input_count - problem->first_table;
  declaration->scalars = add_declared(scope, problem, declaration->scalars, declaration->scalar_count);
}

// ---- The signature ----

static int add_metadata(eg_parameter *parameters, int first, eg_metadata *metadata, const char *name) {
  const int argument = first + metadata->count++;
  parameters[argument].name = name;
  return argument;
}

static eg_signature signature_for(eg_scope *scope, const eg_program *program, const eg_declaration *declaration) {
  const int first = EG_OPERAND_COUNT + program->input_count;
  eg_parameter *parameters = EG_NEW(scope, eg_parameter, first + EG_MAX_METADATA + program->output_count);
  for (int i = 0; i < program->input_count; i++) parameters[EG_OPERAND_COUNT + i].name = program->inputs[i];
  // The tables come last, so that all the tensors that a call lists by name precede the others.
  eg_metadata metadata = {0};
  if (declaration->grouped) metadata.offsets = add_metadata(parameters, first, &metadata, "offsets");
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    metadata.part_count[side] = eg_part_count(declaration, side);
    metadata.parts[side][0].values = side;
    parameters[side].name = eg_part_name(side, 0);
    for (int i = 1; i < metadata.part_count[side]; i++)
      metadata.parts[side][i].values = add_metadata(parameters, first, &metadata, eg_part_name(side, i));
  }
  for (int side = 0; side < EG_OPERAND_COUNT; side++) {
    for (int i = 0; i < metadata.part_count[side]; i++) {
      const eg_operand_kind *kind = eg_kind_of(declaration, side, i);
      eg_part_arguments *part = &metadata.parts[side][i];
      if (kind->has_scale)
        part->scale = add_metadata(parameters, first, &metadata, table_name(scope, side, i, "scale"));
      if (kind->has_zero) part->zero = add_metadata(parameters, first, &metadata, table_name(scope, side, i, "zero"));
      if (kind->has_index)
        part->index = add_metadata(parameters, first, &metadata, table_name(scope, side, i, "index"));
      part->index_axis = kind->index_axis;
      memcpy(part->block, kind->block, sizeof kind->block);
    }
  }
  const int input_count = first + metadata.count;
  for (int i = 0; i < program->output_count; i++) parameters[input_count + i].name = program->outputs[i];
  return (eg_signature){.parameters = parameters,
                        .input_count = input_count,
                        .output_count = program->output_count,
                        .unused = program->unused_inputs,
                        .unused_count = program->unused_input_count,
                        .metadata = metadata};
}

// Binding tensors of the declared names finds those that the epilogue lacks or misses, in the words of a call.
static void check_names(eg_scope *scope, const eg_problem *problem) {
  const eg_declaration *declaration = &problem->declaration;
  const eg_operand_kind plain = {0};
  const eg_signature signature =
      signature_for(scope, problem->program, &(eg_declaration){.a = &plain, .b = &plain, .b_count = 1});
  const char *const operand_names[] = {eg_part_name(0, 0), eg_part_name(1, 0)};
  const char *const *const lists[] = {operand_names, declaration->tensors, declaration->scalars};
  const int counts[] = {EG_OPERAND_COUNT, declaration->tensor_count, declaration->scalar_count};
  eg_tensor tensors[EG_MAX_PROBLEM_INPUTS];
  eg_arguments arguments = {.size = sizeof arguments, .inputs = tensors};
  for (int list = 0; list < EG_COUNT(lists); list++) {
    for (int i = 0; i < counts[list]; i++) {
      tensors[arguments.input_count++] = (eg_tensor){.size = sizeof(eg_tensor), .name = lists[list][i], .type = EG_F32};
    }
  }
  eg_binding binding;
  eg_must(scope, eg_bind(&signature, &arguments, &binding));
}

// FNV-1a.
static uint64_t hash_of(const char *text) {
  uint64_t hash = 0xcbf29ce484222325U;
  for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001b3U;
  return hash;
}

const eg_problem *eg_declare(eg_scope *scope, const eg_declaration *theirs) {
  eg_problem *problem = EG_NEW(scope, eg_problem, 1);
  eg_declaration *declaration = &problem->declaration;
  eg_must(scope, eg_sized_read("eg_declaration", theirs, declaration, sizeof *declaration));
  declaration->size = sizeof *declaration;
  declaration->options = copy_options(scope, declaration->options);
  problem->program = eg_parse(scope, declaration->epilogue);
  declaration->epilogue = eg_format(scope, "%s", declaration->epilogue ? declaration->epilogue : "accum");
  declaration->grouped = declaration->grouped != 0;
  copy_operands(scope, declaration);
  declaration->summed = declaration->summed && declaration->b_count > 1;
  if (declaration->summed) check_summed(scope, declaration);
  list_inputs(scope, problem);
  check_names(scope, problem);
  problem->signature = signature_for(scope, problem->program, declaration);
  problem->text = eg_print_declaration(scope, declaration);
  problem->text_hash = hash_of(problem->text);
  return problem;
}
