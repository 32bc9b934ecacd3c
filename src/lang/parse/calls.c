// Calls: finding the function, and matching arguments to its parameters.
#include <string.h>

#include "base/text.h"
#include "lang/parse/parser.h"
#include "lang/program.h"
#include "runtime/types.h"

typedef enum parameter_kind { TENSOR, TENSORS, INTEGER, INTEGERS, FLAG, TYPE } parameter_kind;

typedef struct parameter {
  const char *name;
  parameter_kind kind;
} parameter;

// A call has at least LEAST_ARGUMENTS, some of which may be left out.
enum { LEAST_ARGUMENTS = 3, MOST_PARAMETERS = 4 };

typedef struct function {
  const char *name;
  eg_expr_kind kind;
  int required, positional;  // how many of the first parameters must be given, and may be given without their names
  eg_op op;
  parameter parameters[MOST_PARAMETERS];
} function;

// clang-format off
#define REDUCTION 1, 1, .parameters = {{"x"}, {"dim", INTEGERS}, {"keepdim", FLAG}}

// Every row of operations.def can be called too; it is here only if its parameters are not a plain x, y and z.
static const function functions[] = {
    {"clamp",      EG_E_OPERATION, 1, 3, EG_OP_CLAMP, {{"x"}, {"min"}, {"max"}}},
    {"leaky_relu", EG_E_OPERATION, 1, 2, EG_OP_LEAKY_RELU, {{"x"}, {"slope"}}},
    {"where",      EG_E_OPERATION, 3, 3, EG_OP_WHERE, {{"condition"}, {"x"}, {"y"}}},
    {"row_index",  EG_E_ROW_INDEX},
    {"col_index",  EG_E_COL_INDEX},
    {"per_group",  EG_E_PER_GROUP, 1, 1, .parameters = {{"x"}}},
    {"cast",       EG_E_CAST,      2, 2, .parameters = {{"x"}, {"type", TYPE}}},
    {"stop_gradient", EG_E_STOP_GRADIENT, 1, 1, .parameters = {{"x"}}},
    {"uniform",    EG_E_UNIFORM,   1, 1, .parameters = {{"seed"}}},
    {"dropout",    EG_E_DROPOUT,   3, 3, .parameters = {{"x"}, {"p"}, {"seed"}}},
    {"sum",        EG_E_SUM,       REDUCTION},
    {"mean",       EG_E_MEAN,      REDUCTION},
    {"max",        EG_E_MAX,       REDUCTION},
    {"min",        EG_E_MIN,       REDUCTION},
    {"amax",       EG_E_AMAX,      REDUCTION},
    {"amin",       EG_E_AMIN,      REDUCTION},
    {"logsumexp",  EG_E_LOGSUMEXP, REDUCTION},
    {"argmax",     EG_E_ARGMAX,    REDUCTION},
    {"argmin",     EG_E_ARGMIN,    REDUCTION},
    {"softmax",    EG_E_SOFTMAX,   2, 2, .parameters = {{"x"}, {"dim", INTEGERS}}},
    {"chunk",      EG_E_CHUNK,     2, 2, .parameters = {{"x"}, {"n", INTEGER}}},
    {"concat",     EG_E_CONCAT,    2, 2, .parameters = {{"xs", TENSORS}, {"dim", INTEGER}}},
    {"stack",      EG_E_STACK,     2, 2, .parameters = {{"xs", TENSORS}, {"dim", INTEGER}}},
    {"permute",    EG_E_PERMUTE,   2, 2, .parameters = {{"x"}, {"dims", INTEGERS}}},
    {"reshape",    EG_E_RESHAPE,   2, 2, .parameters = {{"x"}, {"shape", INTEGERS}}},
    {"flatten",    EG_E_FLATTEN,   1, 3, .parameters = {{"x"}, {"start_dim", INTEGER}, {"end_dim", INTEGER}}},
    {"unflatten",  EG_E_UNFLATTEN, 3, 3, .parameters = {{"x"}, {"dim", INTEGER}, {"sizes", INTEGERS}}},
    {"broadcast_to", EG_E_BROADCAST_TO, 2, 2, .parameters = {{"x"}, {"shape", INTEGERS}}},
    {"take",       EG_E_TAKE,      3, 3, .parameters = {{"x"}, {"index"}, {"dim", INTEGER}}},
    {"put",        EG_E_PUT,       4, 4, .parameters = {{"x"}, {"index"}, {"value"}, {"dim", INTEGER}}},
    {"quantize",   EG_E_QUANTIZE,  2, 3, .parameters = {{"x"}, {"type", TYPE}, {"block", INTEGER}}},
    {"_expand",    EG_E_EXPAND,    2, 2, .parameters = {{"x"}, {"like"}}},
    {"_sum_to",    EG_E_SUM_TO,    2, 2, .parameters = {{"x"}, {"like"}}},
    {"_unview",    EG_E_UNVIEW,    2, 2, .parameters = {{"x"}, {"view"}}},
    {"_untake",    EG_E_UNTAKE,    4, 4, .parameters = {{"x"}, {"index"}, {"like"}, {"dim", INTEGER}}},
    {"_follow",    EG_E_FOLLOW,    4, 4, .parameters = {{"x"}, {"first"}, {"links"}, {"dim", INTEGER}}},
    {"_parts",     EG_E_PARTS,     3, 3, .parameters = {{"x"}, {"like", TENSORS}, {"dim", INTEGER}}},
    {"_count",     EG_E_COUNT,     1, 2, .parameters = {{"like"}, {"dim", INTEGERS}}},
    {"_position",  EG_E_POSITION,  1, 2, .parameters = {{"like"}, {"dim", INTEGERS}}},
};

// What other libraries call the same things.
static const struct { const char *theirs, *ours; } synonyms[] = {
    {"clip", "clamp"}, {"cat", "concat"}, {"concatenate", "concat"}, {"transpose", "permute"}, {"view", "reshape"},
    {"swish", "silu"}, {"detach", "stop_gradient"}, {"rand", "uniform(seed)"}, {"random", "uniform(seed)"},
    {"expand", "broadcast_to"}, {"fma", "multiply_add"}, {"split", "chunk"}, {"index_copy", "put"},
    {"index_select", "take"},
    {"pow", "x ** y"}, {"square", "x ** 2"}, {"float", "cast(x, f32), or the constant inf"}, {"int", "cast(x, i32)"},
    {"quantise", "quantize"}, {"axis", "dim"}, {"keepdims", "keepdim"}, {"negative_slope", "slope"},
    {"approximate", "gelu_tanh(x)"}, {"float16", "f16"}, {"half", "f16"}, {"bfloat16", "bf16"}, {"float32", "f32"},
    {"int8", "i8"}, {"uint8", "u8"}, {"int32", "i32"}, {"int64", "i64"},
    {"float8_e4m3fn", "e4m3"}, {"float8_e5m2", "e5m2"},
};
// clang-format on

static const function *function_of(eg_expr_kind kind) {
  const function *found = functions;
  while (found->kind != kind) found++;
  return found;
}

const char *eg_call_name(eg_expr_kind kind) { return function_of(kind)->name; }

const char *eg_parameter_name(eg_expr_kind kind, int index) {
  return index < MOST_PARAMETERS ? function_of(kind)->parameters[index].name : NULL;
}

// Whether one slip of the hand, be it a letter too many, too few, wrong or swapped, makes one name of the other.
static bool is_near(const char *x, const char *y) {
  while (*x && *x == *y) x++, y++;
  if ((*x && strcmp(x + 1, y) == 0) || (*y && strcmp(x, y + 1) == 0)) return true;
  if (!*x || !*y) return false;
  return strcmp(x + 1, y + 1) == 0 || (x[0] == y[1] && x[1] == y[0] && strcmp(x + 2, y + 2) == 0);
}

static const char *suggestion(eg_scope *scope, const char *name, const char *fallback) {
  for (int i = 0; i < EG_COUNT(synonyms); i++) {
    if (strcmp(name, synonyms[i].theirs) == 0) fallback = synonyms[i].ours;
  }
  return fallback ? eg_format(scope, "; did you mean %s?", fallback) : "";
}

static function find_function(const eg_parser *parser, const eg_token *token) {
  const char *name = eg_token_text(parser, token);
  const char *near = NULL;
  for (int i = 0; i < EG_COUNT(functions); i++) {
    if (strcmp(name, functions[i].name) == 0) return functions[i];
    if (*functions[i].name != '_' && is_near(name, functions[i].name)) near = functions[i].name;
  }
  for (eg_op op = 0; op < EG_OP_COUNT; op++) {
    const eg_operation *row = &eg_operations[op];
    if (strcmp(name, row->spelling) == 0) {
      function found = {.name = row->spelling,
                        .kind = EG_E_OPERATION,
                        .required = row->arity,
                        .positional = row->arity,
                        .op = op,
                        .parameters = {{"x"}, {"y"}, {"z"}}};
      for (int i = row->arity; i < MOST_PARAMETERS; i++) found.parameters[i].name = NULL;
      return found;
    }
    if (strlen(row->spelling) > 2 && is_near(name, row->spelling)) near = row->spelling;
  }
  eg_invalid_at(parser->source, token->position, "there is no operation '%.60s'%s", name,
                suggestion(parser->scope, name, near));
}

static eg_expr *as_type(eg_parser *parser, eg_expr *arg, int position) {
  const char *name = arg->kind == EG_E_INPUT || arg->kind == EG_E_STRING ? arg->name : "";
  eg_type type = eg_type_from_name(name);
  if (type == EG_NO_TYPE || eg_type_is_for_operands(type)) {
    eg_invalid_at(parser->source, position,
                  "expected one of the types f32 f16 bf16 e4m3 e5m2 f64 i8 u8 i16 u16 i32 u32 i64 u64 bool%s",
                  suggestion(parser->scope, name, NULL));
  }
  arg->uses--;
  eg_expr *result = eg_expr_new(parser, EG_E_TYPE, position, NULL, 0);
  result->type = type;
  return result;
}

// Checks an argument against its parameter. INTEGERS always come out as a tuple.
static eg_expr *convert(eg_parser *parser, const parameter *wanted, eg_expr *arg, int position) {
  bool fits = true;
  const char *expected = "an integer written in the text";
  switch (wanted->kind) {
    case TYPE: return as_type(parser, arg, position);
    case TENSOR: eg_need_tensor(parser, arg, position); break;
    case INTEGER: fits = eg_expr_is_integer(arg); break;
    case FLAG:
      expected = "True or False";
      fits = arg->kind == EG_E_NUMBER && arg->type != EG_F64;
      break;
    case TENSORS:
      expected = "a list of one or more values";
      fits = arg->kind == EG_E_TUPLE && arg->count > 0;
      for (int i = 0; fits && i < arg->count; i++) eg_need_tensor(parser, arg->args[i], position);
      break;
    case INTEGERS:
      expected = "an integer or a list of integers, written in the text";
      if (arg->kind != EG_E_TUPLE) arg = eg_expr_new(parser, EG_E_TUPLE, position, &arg, 1);
      for (int i = 0; fits && i < arg->count; i++) fits = eg_expr_is_integer(arg->args[i]);
      break;
  }
  if (!fits) eg_invalid_at(parser->source, position, "'%s' must be %s", wanted->name, expected);
  return arg;
}

static _Noreturn void too_many_arguments(const eg_parser *parser, const function *callee) {
  const char *name = callee->name;
  int position = parser->token->position;
  if (callee->kind == EG_E_MAX || callee->kind == EG_E_MIN) {
    eg_invalid_at(parser->source, position, "%s is a reduction: write %simum(x, y) for two values, or %s(x, dim=...)",
                  name, name, name);
  }
  if (callee->kind >= EG_E_SUM && callee->kind <= EG_E_ARGMIN) {
    eg_invalid_at(parser->source, position, "%s takes its axes by name: write %s(x, dim=...)", name, name);
  }
  eg_invalid_at(parser->source, position, "too many arguments: %s takes %d", name, callee->positional);
}

static int parse_keyword(eg_parser *parser, const function *callee) {
  const eg_token *token = parser->token;
  parser->token += 2;
  for (int i = 0; i < MOST_PARAMETERS && callee->parameters[i].name; i++) {
    if (eg_token_is(parser, token, callee->parameters[i].name)) return i;
  }
  const char *name = eg_token_text(parser, token);
  eg_invalid_at(parser->source, token->position, "%s has no parameter '%.60s'%s", callee->name, name,
                suggestion(parser->scope, name, NULL));
}

// arguments = "(" [[name "="] expression ("," [name "="] expression)* [","]] ")"
static void parse_arguments(eg_parser *parser, const function *callee, eg_expr **args) {
  eg_expect(parser, "(");
  bool named = false;
  for (int count = 0; !eg_token_is(parser, parser->token, ")"); count++) {
    int start = parser->token->position;
    int slot = count;
    if (parser->token->kind == EG_T_NAME && eg_token_is(parser, parser->token + 1, "=")) {
      named = true;
      slot = parse_keyword(parser, callee);
    } else if (count >= callee->positional) {
      too_many_arguments(parser, callee);
    } else if (named) {
      eg_invalid_at(parser->source, start, "an argument without a name follows one with a name");
    }
    const parameter *wanted = &callee->parameters[slot];
    if (args[slot]) eg_invalid_at(parser->source, start, "'%s' is given twice", wanted->name);
    int position = parser->token->position;
    eg_expr *arg = eg_parse_expression(parser);
    args[slot] = arg->kind == EG_E_NONE && slot >= callee->required ? arg : convert(parser, wanted, arg, position);
    if (!eg_accept(parser, ",")) break;
  }
  eg_expect(parser, ")");
}

static eg_expr *call_operation(eg_parser *parser, eg_op op, int position, eg_expr **args) {
  if (op == EG_OP_LEAKY_RELU && args[1]->kind == EG_E_NONE) args[1] = eg_float_literal(parser, position, 0.01);
  if (op == EG_OP_CLAMP && args[1]->kind == EG_E_NONE) {
    if (args[2]->kind == EG_E_NONE) eg_invalid_at(parser->source, position, "clamp needs 'min', 'max' or both");
    return eg_expr_operation(parser, EG_OP_MINIMUM, position, (eg_expr *[]){args[0], args[2]});
  }
  if (op == EG_OP_CLAMP && args[2]->kind == EG_E_NONE) op = EG_OP_MAXIMUM;
  return eg_expr_operation(parser, op, position, args);
}

static eg_expr *several_results(eg_parser *parser, eg_expr_kind kind, int position, eg_expr **args, int64_t count) {
  if (count < 1) eg_invalid_at(parser->source, position, "the number of parts must be at least 1");
  if (count > EG_MAX_NODES) eg_past_limit_at(parser->source, position, EG_MAX_NODES, "parts");
  eg_expr **parts = EG_NEW(parser->scope, eg_expr *, (size_t)count);
  for (int i = 0; i < count; i++) {
    parts[i] = eg_expr_new(parser, kind, position, args, LEAST_ARGUMENTS);
    parts[i]->part = i;
  }
  return eg_expr_new(parser, EG_E_TUPLE, position, parts, (int)count);
}

// call = name arguments
eg_expr *eg_parse_call(eg_parser *parser) {
  int position = parser->token->position;
  function callee = find_function(parser, parser->token++);
  eg_expr *args[MOST_PARAMETERS] = {0};
  parse_arguments(parser, &callee, args);
  const int count = callee.positional > LEAST_ARGUMENTS ? callee.positional : LEAST_ARGUMENTS;
  for (int i = 0; i < count; i++) {
    if (args[i]) continue;
    if (i < callee.required) {
      eg_invalid_at(parser->source, position, "%s needs its argument '%s'", callee.name, callee.parameters[i].name);
    }
    args[i] = eg_expr_new(parser, EG_E_NONE, position, NULL, 0);
  }
  switch (callee.kind) {
    case EG_E_OPERATION: return call_operation(parser, callee.op, position, args);
    case EG_E_CHUNK: return several_results(parser, callee.kind, position, args, args[1]->whole);
    case EG_E_QUANTIZE: return several_results(parser, callee.kind, position, args, 2);
    case EG_E_PARTS: return several_results(parser, callee.kind, position, args, args[1]->count);
    default: return eg_expr_new(parser, callee.kind, position, args, count);
  }
}
