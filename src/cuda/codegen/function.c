#include "cuda/codegen/function.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "runtime/types.h"

enum { CAST_COST = 2, QUOTIENT_COST = 6, WIDE_COST_FACTOR = 4 };
enum { FOR_16_BITS, FOR_F32, LIKE_LIBM };  // values of ACCURACY (kernels/math.cuh)

static bool is_constant(const eg_syms *syms, const eg_instruction *instruction) {
  return instruction->kind == EG_I_SCALAR && eg_sym_is_constant(syms, instruction->bits);
}

static bool is_computed(const eg_instruction *instruction) {
  return instruction->kind == EG_I_APPLY || instruction->kind == EG_I_CAST || instruction->kind == EG_I_QUOTIENT;
}

static int narrow_cost_of(const eg_instruction *instruction) {
  switch (instruction->kind) {
    case EG_I_APPLY: return eg_operations[instruction->op].cost;
    case EG_I_CAST: return CAST_COST;
    case EG_I_QUOTIENT: return QUOTIENT_COST;
    case EG_I_LOAD:
    case EG_I_INDEX:
    case EG_I_REDUCE: return 1;
    default: return 0;
  }
}

static int cost_of(const eg_instruction *instruction) {
  return narrow_cost_of(instruction) * (instruction->wide ? WIDE_COST_FACTOR : 1);
}

// Whether it is the same throughout a tile, given which earlier instructions are. Compilers compute such a value once.
static bool is_fixed(const eg_instruction *instruction, const bool *fixed) {
  const eg_access *access = instruction->access;
  if (access) return !eg_access_varies(access, false) && !eg_access_varies(access, true);
  bool result = instruction->kind == EG_I_SCALAR || is_computed(instruction);
  for (int arg = 0; arg < instruction->arg_count; arg++) result &= fixed[instruction->args[arg]];
  return result;
}

eg_function eg_function_analyse(eg_syms *syms, const eg_stage *stage) {
  size_t count = (size_t)stage->instruction_count;
  eg_function function = {0,
                          stage->store_count,
                          EG_NEW(syms->scope, int, count),
                          EG_NEW(syms->scope, int, count),
                          EG_NEW(syms->scope, int, count),
                          EG_NEW(syms->scope, int, count)};
  bool *fixed = EG_NEW(syms->scope, bool, count);
  for (int i = 0; i < stage->instruction_count; i++) {
    const eg_instruction *instruction = &stage->instructions[i];
    bool reduces = instruction->kind == EG_I_REDUCE;
    function.in_port[i] = is_computed(instruction) || is_constant(syms, instruction) ? -1 : function.in_count++;
    function.term_port[i] = reduces ? function.out_count++ : -1;
    function.carry_port[i] = -1;
    for (int arg = 0; arg < instruction->arg_count; arg++) {
      int ready = function.ready[instruction->args[arg]] + reduces;
      if (ready > function.ready[i]) function.ready[i] = ready;
    }
    fixed[i] = is_fixed(instruction, fixed);
    if (!fixed[i] || !is_computed(instruction)) function.cost += cost_of(instruction);
  }
  function.value_bytes = eg_stage_is_wide(stage) ? 8 : 4;
  return function;
}

int eg_cost_within_row(eg_scope *scope, const eg_stage *stage) {
  bool *varies = EG_NEW(scope, bool, stage->instruction_count);
  int cost = 0;
  for (int i = 0; i < stage->instruction_count; i++) {
    const eg_instruction *instruction = &stage->instructions[i];
    const bool reduces = instruction->kind == EG_I_REDUCE;
    varies[i] =
        instruction->kind == EG_I_ACCUM || (instruction->access && eg_access_varies(instruction->access, false));
    for (int arg = 0; arg < instruction->arg_count && !reduces; arg++) varies[i] |= varies[instruction->args[arg]];
    if (varies[i] || reduces) cost += cost_of(instruction);
  }
  return cost;
}

void eg_function_carry(eg_function *function, int position) {
  function->carry_port[position] = function->in_count;
  function->in_count += 2;
  function->term_port[position] = function->out_count++;
}

typedef struct printer {
  eg_builder *builder;
  const eg_stage *stage;
  const eg_function *function;
  const char **spelling;  // for each instruction, its variable or its literal
} printer;

static const char *literal(eg_scope *scope, uint32_t bits, bool integer) {
  if (integer) {
    if (bits == 0x80000000) return "(-2147483647 - 1)";
    return eg_format(scope, (int32_t)bits < 0 ? "(%d)" : "%d", (int32_t)bits);
  }
  float value;
  memcpy(&value, &bits, sizeof value);
  if (!isnormal(value) && value != 0) return eg_format(scope, "as_float(0x%08xu)", bits);
  // The host's locale chooses the decimal separator, which may be any bytes.
  eg_text text = {scope};
  bool has_point = false;
  for (const char *c = eg_format(scope, "%.9g", value); *c; c++) {
    if (strchr("0123456789+-e", *c)) {
      eg_text_add_bytes(&text, c, 1);
    } else if (!has_point) {
      eg_text_add(&text, ".");
      has_point = true;
    }
  }
  const char *digits = eg_text_string(&text);
  return eg_format(scope, signbit(value) ? "(%s%s)" : "%s%s", digits, strpbrk(digits, ".e") ? "f" : ".0f");
}

static const char *c_type(eg_type type) {
  return type == EG_F32 ? "float" : type == EG_F64 ? "double" : type == EG_I32 ? "int" : eg_type_name(type);
}

static const char *from_bits(eg_scope *scope, eg_type type, const char *bits) {
  return eg_format(scope, eg_type_is_float(type) ? "as_%s(%s)" : "(%s)%s", c_type(type), bits);
}

static const char *to_bits(eg_scope *scope, eg_type type, const char *value) {
  return eg_format(scope, "%s_bits(%s)", eg_wide_type(type) ? "wide" : "as", value);
}

static const char *cast(eg_scope *scope, eg_type to, eg_type from, const char *value) {
  const bool wide = eg_wide_type(to) || eg_wide_type(from);
  return eg_format(scope, "%scast<%s>(%s)", wide ? "wide_" : "", eg_device_type(scope, to), value);
}

static eg_type type_at(const printer *state, int position) {
  return eg_instruction_type(&state->stage->instructions[position]);
}

// The type that an element of this one travels in.
static eg_type travel_type(const printer *state, eg_type type) {
  if (state->function->value_bytes == 8) return eg_value_type(type);
  return eg_type_is_float(type) ? EG_F32 : EG_I32;
}

static bool continues_name(char c) { return isalnum((unsigned char)c) || c == '_'; }

// The operation's expression, with its operands put in for x, y and z.
static const char *application(const printer *state, const eg_instruction *instruction) {
  const eg_operation *operation = &eg_operations[instruction->op];
  bool on_integers = state->stage->instructions[instruction->args[instruction->arg_count - 1]].integer;
  const char *pattern = on_integers ? operation->on_integer : operation->on_float;
  // Fused with a product before it, x - max(x) would not be zero at the maximum.
  if (instruction->op == EG_OP_SUBTRACT && !on_integers && state->function->ready[instruction->args[1]] > 0) {
    pattern = instruction->wide ? "__dsub_rn(x, y)" : "__fsub_rn(x, y)";
  }
  eg_text text = {state->builder->scope};
  for (const char *c = pattern; *c; c++) {
    if (strchr("xyz", *c) && (c == pattern || !continues_name(c[-1])) && !continues_name(c[1])) {
      eg_text_add(&text, "%s", state->spelling[instruction->args[*c - 'x']]);
    } else {
      eg_text_add_bytes(&text, c, 1);
    }
  }
  return eg_text_string(&text);
}

static const char *expression(const printer *state, int position) {
  eg_scope *scope = state->builder->scope;
  const eg_instruction *instruction = &state->stage->instructions[position];
  const int *args = instruction->args;
  switch (instruction->kind) {
    case EG_I_APPLY: return application(state, instruction);
    case EG_I_CAST: return cast(scope, instruction->type, type_at(state, args[0]), state->spelling[args[0]]);
    case EG_I_QUOTIENT: {
      // A quotient by a scalar is a block's scale: there are few of them, and they may be subnormal.
      bool is_scale = state->stage->instructions[args[1]].kind == EG_I_SCALAR;
      return eg_format(scope, is_scale ? "%s / %s" : "eg_quotient(%s, %s)", state->spelling[args[0]],
                       state->spelling[args[1]]);
    }
    default: {
      const eg_type type = type_at(state, position);
      const eg_type given = instruction->kind == EG_I_LOAD ? travel_type(state, instruction->access->type) : type;
      const char *value = from_bits(scope, given, eg_format(scope, "in[%d]", state->function->in_port[position]));
      return given == type ? value : cast(scope, type, given, value);
    }
  }
}

static const char *name_of(const eg_instruction *instruction) {
  if (instruction->name) return instruction->name;
  switch (instruction->kind) {
    case EG_I_ACCUM: return "accum";
    case EG_I_LOAD: return instruction->access->name;
    case EG_I_INDEX: return "index";
    case EG_I_APPLY: return eg_operations[instruction->op].spelling;
    case EG_I_REDUCE: return instruction->op == EG_OP_ADD ? "sum" : instruction->op == EG_OP_MAXIMUM ? "max" : "min";
    default: return NULL;
  }
}

static void print_carried(const printer *state, int position) {
  eg_builder *builder = state->builder;
  const eg_type type = type_at(state, position);
  const char *name = state->spelling[position];
  const int port = state->function->carry_port[position];
  eg_text_add(&builder->code, "  const %s %s = in[%d] ? %s : (%s);\n  out[%d] = %s;\n", c_type(type), name, port + 1,
              from_bits(builder->scope, type, eg_format(builder->scope, "in[%d]", port)), expression(state, position),
              state->function->term_port[position], to_bits(builder->scope, type, name));
}

static void print_instruction(printer *state, int position) {
  eg_builder *builder = state->builder;
  const eg_instruction *instruction = &state->stage->instructions[position];
  if (is_constant(builder->syms, instruction)) {
    const uint64_t bits = (uint64_t)eg_sym_example(builder->syms, instruction->bits);
    state->spelling[position] = instruction->wide
                                    ? from_bits(builder->scope, instruction->wide,
                                                eg_format(builder->scope, "0x%llxull", (unsigned long long)bits))
                                    : literal(builder->scope, (uint32_t)bits, instruction->integer);
    return;
  }
  if (instruction->kind == EG_I_REDUCE) {
    eg_text_add(&builder->code, "  out[%d] = %s;\n", state->function->term_port[position],
                to_bits(builder->scope, type_at(state, position), state->spelling[instruction->args[0]]));
  }
  state->spelling[position] = eg_identifier(builder, name_of(instruction), position);
  if (state->function->carry_port[position] >= 0) {
    print_carried(state, position);
    return;
  }
  eg_text_add(&builder->code, "  const %s %s = %s;\n", c_type(type_at(state, position)), state->spelling[position],
              expression(state, position));
}

static void print_store(const printer *state, int number) {
  eg_scope *scope = state->builder->scope;
  const eg_store *store = &state->stage->stores[number];
  const eg_instruction *instruction = &state->stage->instructions[store->value];
  eg_type type = store->access.type;
  int position = store->value;
  // The store itself rounds, and rounding twice to one type changes nothing.
  const bool rounds = instruction->kind == EG_I_CAST && instruction->type == type;
  if (rounds && state->function->value_bytes == 4 && state->function->carry_port[position] < 0)
    position = instruction->args[0];
  const char *value = state->spelling[position];
  const eg_type travels = travel_type(state, type);
  if (type_at(state, position) != travels) {
    value = eg_wide_type(travels) ? cast(scope, travels, type_at(state, position), value)
                                  : eg_format(scope, "of_kind<%s>(%s)", eg_device_type(scope, type), value);
  }
  eg_text_add(&state->builder->code, "  out[%d] = %s;\n", number, to_bits(scope, travels, value));
}

static int accuracy_of(const eg_builder *builder, const eg_stage *stage) {
  if (builder->generator->options->precise) return LIKE_LIBM;
  for (int s = 0; s < stage->store_count; s++) {
    if (eg_type_bits(stage->stores[s].access.type) > 16) return FOR_F32;
  }
  return FOR_16_BITS;
}

void eg_add_function(eg_builder *builder, const eg_stage *stage, const eg_function *function) {
  eg_define(builder, "ACCURACY", accuracy_of(builder, stage));
  eg_define(builder, "INS", function->in_count ? function->in_count : 1);
  eg_define(builder, "OUTS", function->out_count ? function->out_count : 1);
  printer state = {.builder = builder,
                   .stage = stage,
                   .function = function,
                   .spelling = EG_NEW(builder->scope, const char *, (size_t)stage->instruction_count)};
  const bool wide = function->value_bytes == 8;
  eg_define_text(builder, "VALUE_BITS", wide ? "u64" : "u32");
  eg_text_add(&builder->code, "#include \"convert.cuh\"\n#include \"math.cuh\"\n%s\n",
              wide ? "#include \"wide.cuh\"\n" : "");
  eg_text_add(&builder->code, "INLINE void epilogue(const value_bits *in, value_bits *out) {\n");
  for (int i = 0; i < stage->instruction_count; i++) print_instruction(&state, i);
  for (int s = 0; s < stage->store_count; s++) print_store(&state, s);
  eg_text_add(&builder->code, "}\n\n");
}
