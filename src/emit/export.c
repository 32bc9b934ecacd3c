#include "emit/export.h"

#include "runtime/types.h"

int eg_export_find_kernel(const eg_export *export, const eg_module *module) {
  int position = 0;
  while (position < export->kernel_count && export->kernels[position].module != module) position++;
  return position;
}

const char *eg_export_arguments(const eg_export *export, const eg_parameter *parameters, const char *prefix) {
  const eg_signature *signature = export->signature;
  eg_text text = {export->scope};
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    const eg_parameter *parameter = &parameters[i];
    const int64_t *block = eg_block_of_scale(signature, i);
    eg_text_add(&text, "%s%s %s: ", prefix, i < signature->input_count ? "input" : "output", parameter->name);
    if (parameter->host_scalar) {
      eg_text_add(&text, "a host %s\n", eg_type_is_float(parameter->type) ? "float" : "integer");
    } else {
      eg_text_add(&text, "%s, rank %d%s%s\n", eg_type_name(parameter->type), parameter->rank,
                  block ? ", for blocks of " : "", block ? eg_print_sizes(block, 2).text : "");
    }
  }
  return eg_text_string(&text);
}
