// Each distinct text becomes a namespace, with an array in the launch's parameters for the stages that run it.
#include "cuda/codegen/joint.h"

#include <string.h>

enum { RANGE_WORDS = 2 };  // first_block and blocks (kernels/schedule/blocks.cuh)

typedef struct body {
  const char *text;
  eg_builder **users;
  int user_count;
} body;

typedef struct joint {
  eg_scope *scope;
  eg_assembly common;
  body *bodies;
  int body_count;
  eg_step step;
  eg_field *fields;
  eg_tensor_map *maps;
  int resident, alignment;
} joint;

static int round_up(int x, int multiple) { return (x + multiple - 1) / multiple * multiple; }

// Rounding each to the largest alignment allows for the gaps, whatever the order.
int eg_count_joinable(eg_builder *const *builders, int count) {
  int alignment = 1;
  for (int i = 0; i < count; i++) {
    const int own = eg_size_of_params(builders[i], RANGE_WORDS).alignment;
    if (own > alignment) alignment = own;
  }
  for (int i = 0, bytes = 0; i < count; i++) {
    bytes += round_up(eg_size_of_params(builders[i], RANGE_WORDS).bytes, alignment);
    if (bytes > EG_MAX_PARAMETER_BYTES) return i > 0 ? i : 1;
  }
  return count;
}

static void add_stage(joint *self, eg_builder *builder) {
  eg_step *step = &self->step;
  eg_add_member(builder, EG_MEMBER_U32, "first_block", step->blocks);
  eg_add_member(builder, EG_MEMBER_U32, "blocks", builder->step.blocks);
  step->blocks = eg_sym_add(builder->syms, step->blocks, builder->step.blocks);
  if (builder->step.shared_bytes > step->shared_bytes) step->shared_bytes = builder->step.shared_bytes;
  if (builder->resident < self->resident) self->resident = builder->resident;

  const char *text = eg_builder_text(builder, &self->common);
  int at = 0;
  while (at < self->body_count && strcmp(self->bodies[at].text, text) != 0) at++;
  if (at == self->body_count) EG_PUSH(self->scope, self->bodies, self->body_count)->text = text;
  *EG_PUSH(self->scope, self->bodies[at].users, self->bodies[at].user_count) = builder;
}

static void place_parameters(joint *self, const eg_builder *builder) {
  eg_step *step = &self->step;
  const eg_params_size size = eg_size_of_params(builder, 0);
  const int offset = round_up(step->parameter_bytes, size.alignment);
  for (int i = 0; i < builder->step.field_count; i++) {
    eg_field *field = EG_PUSH(self->scope, self->fields, step->field_count);
    *field = builder->step.fields[i];
    field->offset += offset;
  }
  for (int i = 0; i < builder->step.map_count; i++) {
    eg_tensor_map *map = EG_PUSH(self->scope, self->maps, step->map_count);
    *map = builder->step.maps[i];
    map->offset += offset;
  }
  step->parameter_bytes = offset + size.bytes;
  if (size.alignment > self->alignment) self->alignment = size.alignment;
}

static void declare_parameters(joint *self, eg_text *text) {
  eg_text_add(text, "struct params {\n");
  for (int b = 0; b < self->body_count; b++) {
    eg_text_add(text, "  body%d::params stages%d[%d];\n", b, b, self->bodies[b].user_count);
    for (int i = 0; i < self->bodies[b].user_count; i++) place_parameters(self, self->bodies[b].users[i]);
  }
  self->step.parameter_bytes = round_up(self->step.parameter_bytes, self->alignment);
  self->step.fields = self->fields;
  self->step.maps = self->maps;
  eg_text_add(text, "};\nstatic_assert(sizeof(params) == %d, \"the host lays it out so\");\n\n",
              self->step.parameter_bytes);
}

static void define_entry(const joint *self, eg_text *text, const char *name) {
  eg_text_add(text, "extern \"C\" __global__ __launch_bounds__(%d, %d)", self->step.threads, self->resident);
  if (self->step.cluster > 1) eg_text_add(text, " __cluster_dims__(%d, 1, 1)", self->step.cluster);
  eg_text_add(text, "\nvoid %s(const __grid_constant__ params p) {\n", name);
  for (int b = 0; b < self->body_count; b++) {
    eg_text_add(text, "  ");
    if (b + 1 < self->body_count) eg_text_add(text, "if (body%d::any_has_block(p.stages%d)) return ", b, b);
    eg_text_add(text, "body%d::run_block(body%d::stage_of_block(p.stages%d));\n", b, b, b);
  }
  eg_text_add(text, "}\n");
}

void eg_finish_joint(eg_builder *const *builders, int count, const char *purpose) {
  const eg_builder *first = builders[0];
  joint self = {
      .scope = first->scope,
      .common = {.text = {first->scope}},
      .step = {.threads = first->step.threads, .cluster = first->step.cluster, .overlaps = first->step.overlaps},
      .resident = first->resident,
      .alignment = 1};
  for (int i = 0; i < count; i++) add_stage(&self, builders[i]);
  eg_text *text = &self.common.text;
  for (int b = 0; b < self.body_count; b++) {
    eg_text_add(text, "#line 1 \"body%d\"\nnamespace body%d {\n%s}\n", b, b, self.bodies[b].text);
  }
  eg_text_add(text, "#line 1 \"joint launch\"\n");
  declare_parameters(&self, text);
  define_entry(&self, text, first->name);
  const eg_kernel_source kernel = {first->name, eg_text_string(text), self.step.shared_bytes};
  eg_add_launch(first->generator, kernel, self.step, purpose, count);
}
