// Prints the Python side of a PyTorch project: the named arguments, and the outputs' shapes for tracing.
#include <string.h>

#include "emit/export.h"
#include "emit/template.h"
#include "problem/expressions.h"
#include "runtime/torch/shim.h"
#include "runtime/types.h"

#define DTYPE_NAME(type, name) [type] = #name,
static const char *const dtype_names[] = {EG_TORCH_TYPES(DTYPE_NAME)};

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

// Wherever any variant serves a call the general one does too, so its shapes are everyone's.
static void print_outputs(const eg_export *export, eg_text *terms, eg_text *shapes, eg_text *dtypes) {
  const eg_signature *signature = export->signature;
  const eg_variant *general = &export->builds[export->build_count - 1]->variant;
  eg_terms long_parts = {.scope = export->scope};
  eg_expression_printer *printer = eg_expression_printer_new(&long_parts, general->formulas, eg_print_input_size, NULL);
  for (int i = 0; i < signature->output_count; i++) {
    const eg_parameter *output = &signature->parameters[signature->input_count + i];
    eg_text_add(dtypes, "%storch.%s", i ? ", " : "", dtype_names[output->type]);
    eg_text_add(shapes, "        [");
    for (int axis = 0; axis < output->rank; axis++) {
      const eg_sym size = general->output_sizes[i * EG_MAX_RANK + axis];
      eg_text_add(shapes, "%s%s", axis ? ", " : "", eg_print_size(printer, size));
    }
    eg_text_add(shapes, "],  # %s\n", output->name);
  }
  for (int i = 0; i < long_parts.count; i++) eg_text_add(terms, "    t%d = %s\n", i, long_parts.texts[i]);
}

static bool names_an_input(const eg_signature *signature, const char *name) {
  bool found = false;
  for (int i = 0; i < signature->input_count; i++) found |= strcmp(signature->parameters[i].name, name) == 0;
  for (int i = 0; i < signature->unused_count; i++) found |= strcmp(signature->unused[i], name) == 0;
  return found;
}

// "b[1].scale" becomes b1_scale.
static const char *as_identifier(eg_scope *scope, const char *name) {
  eg_text text = {scope};
  for (; *name; name++) {
    if (*name != '[' && *name != ']') eg_text_add(&text, "%c", *name == '.' ? '_' : *name);
  }
  return eg_text_string(&text);
}

// A name gets as many underscores after it as it takes to differ from the epilogue's inputs.
static const eg_parameter *rename_for_python(eg_scope *scope, const eg_signature *signature) {
  const int count = signature->input_count + signature->output_count;
  eg_parameter *parameters = EG_NEW(scope, eg_parameter, count);
  memcpy(parameters, signature->parameters, (size_t)count * sizeof *parameters);
  for (int i = eg_first_metadata(signature); i < signature->input_count; i++) {
    if (i == signature->metadata.offsets) continue;
    const char *name = as_identifier(scope, parameters[i].name);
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
  eg_text terms = {scope};
  print_outputs(export, &terms, &shapes, &dtypes);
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
      {"TERMS", eg_text_string(&terms)},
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
