// Prints the Python side of a PyTorch project: the named arguments, and the outputs' shapes for tracing.
#include <inttypes.h>
#include <string.h>

#include "emit/export.h"
#include "emit/template.h"
#include "emit/templates/torch_shim.h"
#include "runtime/types.h"

#define DTYPE_NAME(type, name) [type] = #name,
static const char *const dtype_names[] = {EG_TORCH_TYPES(DTYPE_NAME)};

// How an operation of two sizes is spelt so that it stays symbolic. Sizes are never negative, so // truncates.
static const struct {
  const char *before, *between, *after;
} spellings[] = {
    [EG_F_ADD] = {"(", " + ", ")"},
    [EG_F_SUB] = {"(", " - ", ")"},
    [EG_F_MUL] = {"(", " * ", ")"},
    [EG_F_MIN] = {"torch.sym_min(", ", ", ")"},
    [EG_F_MAX] = {"torch.sym_max(", ", ", ")"},
    [EG_F_EQUAL] = {"(1 if ", " == ", " else 0)"},
    [EG_F_LESS] = {"(1 if ", " < ", " else 0)"},
    [EG_F_AND] = {"(1 if ", " and ", " else 0)"},
    [EG_F_OR] = {"(1 if ", " or ", " else 0)"},
};

bool eg_is_python_keyword(eg_scope *scope, const char *name) {
  static const char keywords[] =
      " False None True __debug__ and as assert async await break class continue def del elif else except finally for"
      " from global if import in is lambda nonlocal not or pass raise return try while with yield ";
  return strstr(keywords, eg_format(scope, " %s ", name)) != NULL;
}

// Besides keywords, a parameter cannot be named like the two globals that `run` uses.
static void add_keyword_parameter(eg_text *parameters, const char *name, const char *default_value) {
  if (eg_is_python_keyword(parameters->scope, name) || !strcmp(name, "_op_") || !strcmp(name, "_refuse_gradients_")) {
    eg_raise(parameters->scope, EG_INVALID, "the input '%s' cannot be a parameter of the module's run: rename it",
             name);
  }
  eg_text_add(parameters, ", %s%s", name, default_value);
}

static const char *print_division(eg_scope *scope, eg_formula_op op, const char *x, const char *y, bool may_be_zero) {
  const char *result = op == EG_F_CEIL_DIV ? eg_format(scope, "((%s + %s - 1) // %s)", x, y, y)
                                           : eg_format(scope, "(%s %s %s)", x, op == EG_F_MOD ? "%" : "//", y);
  return may_be_zero ? eg_format(scope, "(%s if %s else 0)", result, y) : result;
}

static const char *print_size(const eg_export *export, const eg_formula *formulas, eg_sym size) {
  eg_scope *scope = export->scope;
  const eg_formula *formula = &formulas[size];
  const eg_formula_op op = formula->op;
  if (op == EG_F_CONSTANT) return eg_format(scope, "%" PRId64, formula->constant);
  if (op == EG_F_SHAPE && formula->x < export->signature->input_count) {
    return eg_format(scope, "inputs[%d].shape[%d]", formula->x, formula->y);
  }
  if (op < EG_F_ADD || op > EG_F_SELECT) {
    eg_raise(scope, EG_INTERNAL, "an output's shape depends on more than the inputs' shapes");
  }
  const char *x = print_size(export, formulas, formula->x), *y = print_size(export, formulas, formula->y);
  if (op == EG_F_SELECT) return eg_format(scope, "(%s if %s else %s)", y, x, print_size(export, formulas, formula->z));
  if (op == EG_F_DIV || op == EG_F_CEIL_DIV || op == EG_F_MOD) {
    const eg_formula *divisor = &formulas[formula->y];
    return print_division(scope, op, x, y, divisor->op != EG_F_CONSTANT || divisor->constant == 0);
  }
  return eg_format(scope, "%s%s%s%s%s", spellings[op].before, x, spellings[op].between, y, spellings[op].after);
}

// Wherever any variant serves a call the general one does too, so its shapes are everyone's.
static void print_outputs(const eg_export *export, eg_text *shapes, eg_text *dtypes) {
  const eg_signature *signature = export->signature;
  const eg_variant *general = &export->builds[export->build_count - 1]->variant;
  for (int i = 0; i < signature->output_count; i++) {
    const eg_parameter *output = &signature->parameters[signature->input_count + i];
    eg_text_add(dtypes, "%storch.%s", i ? ", " : "", dtype_names[output->type]);
    eg_text_add(shapes, "        [");
    for (int axis = 0; axis < output->rank; axis++) {
      const eg_sym size = general->output_sizes[i * EG_MAX_RANK + axis];
      eg_text_add(shapes, "%s%s", axis ? ", " : "", print_size(export, general->formulas, size));
    }
    eg_text_add(shapes, "],  # %s\n", output->name);
  }
}

static bool names_an_input(const eg_signature *signature, const char *name) {
  bool found = false;
  for (int i = 0; i < signature->input_count; i++) found |= strcmp(signature->parameters[i].name, name) == 0;
  for (int i = 0; i < signature->unused_count; i++) found |= strcmp(signature->unused[i], name) == 0;
  return found;
}

// "b.scale" becomes b_scale, with as many underscores after it as it takes to differ from the epilogue's inputs.
static const eg_parameter *rename_for_python(eg_scope *scope, const eg_signature *signature) {
  const int count = signature->input_count + signature->output_count;
  eg_parameter *parameters = EG_NEW(scope, eg_parameter, count);
  memcpy(parameters, signature->parameters, (size_t)count * sizeof *parameters);
  for (int i = eg_first_metadata(signature); i < signature->input_count; i++) {
    if (i == signature->metadata.offsets) continue;
    const char *name = eg_format(scope, "%c_%s", parameters[i].name[0], parameters[i].name + 2);
    while (names_an_input(signature, name)) name = eg_format(scope, "%s_", name);
    parameters[i].name = name;
  }
  return parameters;
}

const char *eg_export_python(const eg_export *export, const char *operator_namespace) {
  eg_scope *scope = export->scope;
  const eg_signature *signature = export->signature;
  eg_text shapes = {scope}, dtypes = {scope}, kinds = {scope}, tensors = {scope}, inputs = {scope}, keywords = {scope};
  const eg_parameter *parameters = rename_for_python(scope, signature);
  print_outputs(export, &shapes, &dtypes);
  for (int i = 0; i < signature->input_count; i++) {
    const eg_parameter *input = &parameters[i];
    const char *comma = i ? ", " : "";
    const char *kind = !input->host_scalar ? "Tensor" : eg_type_is_float(input->type) ? "float" : "int";
    eg_text_add(&kinds, "%s\"%s\": \"%s\"", comma, input->name, kind);
    eg_text_add(&inputs, "%s%s", comma, input->name);
    if (!input->host_scalar) eg_text_add(&tensors, "%s%s", comma, input->name);
    if (i >= EG_OPERAND_COUNT) add_keyword_parameter(&keywords, input->name, "");
  }
  for (int i = 0; i < signature->unused_count; i++) add_keyword_parameter(&keywords, signature->unused[i], "=None");
  const eg_blank blanks[] = {
      {"TARGET", export->plan->request.target->name},
      {"NAMESPACE", operator_namespace},
      {"SHAPES", eg_text_string(&shapes)},
      {"DTYPES", eg_text_string(&dtypes)},
      {"KINDS", eg_text_string(&kinds)},
      {"PARAMETERS", keywords.length ? eg_format(scope, "a, b, *%s", keywords.data) : "a, b"},
      {"ARGUMENTS", eg_export_arguments(export, parameters, "    ")},
      {"TENSORS", eg_text_string(&tensors)},
      {"INPUTS", eg_text_string(&inputs)},
  };
  return eg_fill_template(scope, "module.py.in", blanks, EG_COUNT(blanks));
}
