// eg_plan_emit: which files a project has, and what goes into each.
#include <inttypes.h>
#include <string.h>

#include "cuda/jit/cache.h"
#include "emit/export.h"
#include "emit/folder.h"
#include "emit/template.h"

enum { LONGEST_NAME = 100 };

typedef struct emitter {
  eg_export export;
  eg_emit_format format;
  const char *directory;
  const char *stem;  // the path of the module's files, without an ending
  eg_unit unit;
  eg_file *files;
  int file_count;
} emitter;

static void check_name(eg_scope *scope, const char *name, eg_emit_format format) {
  static const char characters[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  if (!*name || name[strspn(name, characters)] || (*name >= '0' && *name <= '9') || strlen(name) > LONGEST_NAME) {
    eg_raise(scope, EG_INVALID,
             "the name '%.200s' is not an identifier: use up to %d ASCII letters, digits and underscores, and no "
             "digit first",
             name, LONGEST_NAME);
  }
  if (strcmp(name, "eg") == 0 || strncmp(name, "eg_", 3) == 0) {
    eg_raise(scope, EG_INVALID, "the name '%s' is reserved: epigemm's own names start with 'eg_'", name);
  }
  if (format == EG_EMIT_PYTORCH && (eg_is_python_keyword(scope, name) || strcmp(name, "torch") == 0)) {
    eg_raise(scope, EG_INVALID, "the name '%s' is reserved: Python could not import a module of that name", name);
  }
}

static void add_build(eg_export *export, const eg_build *build) {
  *EG_PUSH(export->scope, export->builds, export->build_count) = build;
  for (int i = 0; i < build->cuda->kernel_count; i++) {
    if (eg_export_find_kernel(export, build->modules[i]) < export->kernel_count) continue;
    const eg_exported_kernel kernel = {build->modules[i], build->cuda->kernels[i].text};
    *EG_PUSH(export->scope, export->kernels, export->kernel_count) = kernel;
  }
}

static void add_bytes(emitter *self, const char *path, eg_bytes contents) {
  *EG_PUSH(self->export.scope, self->files, self->file_count) = (eg_file){path, contents};
}

// `comment` starts a comment in the file's language.
static void add_text(emitter *self, const char *path, const char *comment, const char *text) {
  const char *whole = eg_format(self->export.scope, "%s Emitted by epigemm " EG_VERSION ", format %d.\n%s", comment,
                                EG_EMIT_FORMAT_VERSION, text);
  add_bytes(self, path, (eg_bytes){whole, strlen(whole)});
}

static void add_kernel_files(emitter *self) {
  eg_scope *scope = self->export.scope;
  for (int i = 0; i < self->export.kernel_count; i++) {
    const eg_exported_kernel *kernel = &self->export.kernels[i];
    const eg_binary *binary = &kernel->module->binary;
    const char *stem = eg_format(scope, "%s_kernels/%d_%s", self->stem, i, binary->name);
    add_text(self, eg_format(scope, "%s.cu", stem), "//", kernel->source);
    add_text(self, eg_format(scope, "%s.ptx", stem), "//", binary->ptx);
    add_bytes(self, eg_format(scope, "%s.cubin", stem), (eg_bytes){binary->cubin, binary->cubin_bytes});
  }
}

// Every variant does the same arithmetic on host scalars.
static bool needs_libm(const eg_variant *variant) {
  const eg_phase *phase = &variant->phases[EG_PHASE_LAUNCH];
  for (int i = 0; i < phase->position_count; i++) {
    const eg_formula *formula = &variant->formulas[phase->positions[i]];
    if (formula->op == EG_F_REAL && eg_number_op_needs_libm((eg_number_op)formula->z)) return true;
  }
  return false;
}

// Returns a digest of the code.
static uint64_t add_c_files(emitter *self) {
  static const char *const runtime[] = {
      "runtime/error.c",       "runtime/types.c",        "runtime/sized.c",         "runtime/numbers.c",
      "runtime/formula.c",     "runtime/binding.c",      "runtime/overlap.c",       "runtime/dispatch.c",
      "runtime/cuda/driver.c", "runtime/cuda/context.c", "runtime/cuda/launcher.c", "emit/templates/project.c",
  };
  const eg_export *export = &self->export;
  eg_scope *scope = export->scope;
  const bool libm = needs_libm(&export->builds[0]->variant);
  if (!libm) eg_text_add(&self->unit.text, "#define EG_WITHOUT_LIBM\n");
  for (int i = 0; i < EG_COUNT(runtime); i++) eg_unit_add(&self->unit, runtime[i]);
  if (export->plan->request.options.debug) eg_unit_add(&self->unit, "runtime/cuda/debug.c");
  const eg_blank blanks[] = {
      {"NAME", export->name},
      {"TARGET", export->plan->request.target->name},
      {"LIBRARIES", libm ? "-ldl -lpthread -lm" : "-ldl -lpthread"},
      {"ARGUMENTS", eg_export_arguments(export, export->signature->parameters, "//   ")},
      {"OUTPUT_COUNT", eg_format(scope, "%d", export->signature->output_count)},
      {"TYPES", eg_shared_types(scope)},
      {"RUNTIME", eg_text_string(&self->unit.text)},
      {"TABLES", eg_export_tables(export)},
  };
  const char *header = eg_fill_template(scope, "header.h.in", blanks, EG_COUNT(blanks));
  const char *source = eg_fill_template(scope, "source.c.in", blanks, EG_COUNT(blanks));
  add_text(self, eg_format(scope, "%s.h", self->stem), "//", header);
  add_text(self, eg_format(scope, "%s.c", self->stem), "//", source);
  return eg_hash(source, strlen(source), 0);
}

// PyTorch's caches know an operator only by its name, so the name changes whenever the code does.
static void add_pytorch_files(emitter *self, uint64_t digest) {
  eg_scope *scope = self->export.scope;
  const char *name = self->export.name;
  self->unit.text = (eg_text){scope};
  eg_text_add(&self->unit.text, "#include \"%s.c\"\n", name);
  eg_unit_add(&self->unit, "runtime/torch/tensors.c");
  eg_unit_add(&self->unit, "emit/templates/torch_operator.c");
  add_text(self, eg_format(scope, "%s_torch.c", self->stem), "//", self->unit.text.data);
  const char *operator_namespace = eg_format(scope, "%s_%012" PRIx64, name, digest >> 16);
  add_text(self, eg_format(scope, "%s/__init__.py", name), "#", eg_export_python(&self->export, operator_namespace));
  add_text(self, eg_format(scope, "%s/_registration.py", name), "#",
           eg_fill_template(scope, "registration.py", NULL, 0));
  add_text(self, "setup.py", "#", eg_fill_template(scope, "setup.py", NULL, 0));
  add_text(self, "pyproject.toml", "#", eg_fill_template(scope, "pyproject.toml.in", NULL, 0));
}

static void emit(eg_scope *scope, void *context) {
  emitter *self = context;
  eg_export *export = &self->export;
  const eg_plan *plan = export->plan;
  const bool pytorch = self->format == EG_EMIT_PYTORCH;
  check_name(scope, export->name, self->format);
  for (int i = 0; i < plan->dispatcher.variant_count; i++) add_build(export, plan->builds[i]);
  add_build(export, eg_plan_general_build(plan, scope));
  self->stem = pytorch ? eg_format(scope, "%s/%s", export->name, export->name) : export->name;
  add_kernel_files(self);
  const uint64_t digest = add_c_files(self);
  if (pytorch) add_pytorch_files(self, digest);
  const char *manifest = eg_format(scope, "%s%s.manifest", self->stem, pytorch ? "_torch" : "");
  eg_write_folder(scope, self->directory, manifest, self->files, self->file_count);
}

eg_status eg_plan_emit(const eg_plan *plan, eg_emit_format format, const char *name, const char *directory) {
  if (!plan || !name) return eg_fail(EG_INVALID, "eg_plan_emit: the %s is NULL", plan ? "name" : "plan");
  if (!directory || !*directory) return eg_fail(EG_INVALID, "no directory is named to emit into");
  if (format != EG_EMIT_C && format != EG_EMIT_PYTORCH) {
    return eg_fail(EG_INVALID, "eg_plan_emit: %d is not a format", (int)format);
  }
  if (!plan->request.target) {
    return eg_fail(EG_INVALID, "only a GPU plan can be emitted: set the option 'target' to one of %s",
                   eg_target_names());
  }
  eg_plan draft;
  eg_status status = eg_redraft_plan(plan, &draft);
  emitter self = {
      {&draft.scope, name, &draft, &draft.dispatcher.signature}, format, directory, .unit = {{&draft.scope}}};
  if (status == EG_OK) status = eg_scope_try(&draft.scope, emit, &self);
  eg_scope_free(&draft.scope);
  return status;
}
