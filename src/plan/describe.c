// A plan for people: as text, as a picture, and as source.
#include <string.h>

#include "base/text.h"
#include "lower/lower.h"
#include "plan/planning.h"

enum { MOST_CANDIDATES_SHOWN = 12 };

int64_t eg_example_workspace(const eg_plan *plan) {
  const int64_t bytes = eg_sym_example(plan->example->syms, plan->example->variant.workspace_bytes);
  return (int64_t)eg_workspace_to_ask_for((size_t)bytes);
}

static const char *argument_text(eg_scope *scope, const eg_build *build, int argument) {
  const eg_parameter *parameter = &build->parameters[argument];
  const char *type = eg_type_name(parameter->type);
  if (parameter->host_scalar) return eg_format(scope, "%s: host %s", parameter->name, type);
  const eg_view *view = &build->syms->example.arguments[argument];
  return eg_format(scope, "%s: %s%s", parameter->name, type, eg_print_sizes(view->shape, parameter->rank).text);
}

// ---- Text ----

static void add_indented(eg_text *text, const char *lines) {
  while (*lines) {
    const size_t length = strcspn(lines, "\n");
    eg_text_add(text, "  %.*s\n", (int)length, lines);
    lines += length + (lines[length] == '\n');
  }
}

static void add_arguments(eg_text *text, const eg_plan *plan, const char *title, int first, int count) {
  const eg_build *build = plan->example;
  eg_text_add(text, "\n%s\n", title);
  for (int i = first; i < first + count; i++) {
    const int rank = build->parameters[i].rank;
    const int64_t *block = eg_block_of_scale(&plan->request.signature, i);
    eg_text_add(text, "  %s", argument_text(text->scope, build, i));
    if (rank) eg_text_add(text, ", strides %s", eg_print_sizes(build->syms->example.arguments[i].strides, rank).text);
    if (block) eg_text_add(text, ", for blocks of %s", eg_print_sizes(block, 2).text);
    eg_text_add(text, "\n");
  }
}

static void add_stages(eg_text *text, const eg_build *build) {
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    eg_text_add(text, "\nstage %d%s%s\n%s", i + 1, stage->reason ? ": " : "", stage->reason ? stage->reason : "",
                eg_stage_text(build->syms, stage));
  }
  eg_text_add(text, "\nlaunches\n");
  for (int i = 0; i < build->report.launch_count; i++) {
    const eg_launch_note *launch = &build->report.launches[i];
    const int first = launch->stage + 1;
    const char *stages = launch->later_stages
                             ? eg_format(text->scope, "stages %d to %d", first, first + launch->later_stages)
                             : eg_format(text->scope, "stage %d", first);
    eg_text_add(text, "  %s (%s): %s\n", launch->name, stages, launch->purpose);
  }
}

static void add_guards(eg_text *text, const eg_variant *variant) {
  eg_text_add(text, "\nguards\n  the arguments have these types and numbers of axes\n");
  for (const eg_phase *phase = variant->phases; phase < variant->phases + EG_PHASE_COUNT; phase++) {
    for (int i = 0; i < phase->guard_count; i++) eg_text_add(text, "  %s\n", phase->guards[i].rule);
  }
}

// Those that were dropped for one reason make one line.
static void add_dropped(eg_text *text, const eg_candidate *candidates, int count) {
  bool *told = EG_NEW(text->scope, bool, count);
  for (int i = 0; i < count; i++) {
    if (told[i]) continue;
    int others = 0;
    for (int j = i + 1; j < count; j++) {
      if (told[j] || strcmp(candidates[i].dropped, candidates[j].dropped) != 0) continue;
      told[j] = true;
      others++;
    }
    eg_text_add(text, "  %s%s: dropped: %s\n", candidates[i].name,
                others ? eg_format(text->scope, " and %d more", others) : "", candidates[i].dropped);
  }
}

static void add_candidates(eg_text *text, const eg_report *report) {
  if (report->candidate_count) eg_text_add(text, "\ncandidates\n");
  int usable = 0;
  for (; usable < report->candidate_count && !report->candidates[usable].dropped; usable++) {
    const eg_candidate *candidate = &report->candidates[usable];
    if (usable < MOST_CANDIDATES_SHOWN)
      eg_text_add(text, "  %s: about %.1f us\n", candidate->name, candidate->microseconds);
  }
  if (usable > MOST_CANDIDATES_SHOWN)
    eg_text_add(text, "  and %d more, which the JSON form lists\n", usable - MOST_CANDIDATES_SHOWN);
  if (usable < report->candidate_count)
    add_dropped(text, report->candidates + usable, report->candidate_count - usable);
}

static void add_ladder(eg_text *text, const eg_plan *plan) {
  eg_text_add(text, "\nkernels by rows\n");
  for (int i = 0; i < plan->dispatcher.variant_count; i++) {
    const eg_build *build = plan->builds[i];
    eg_text_add(text, "  %lld ", (long long)build->first_row);
    if (build->last_row < INT64_MAX) {
      eg_text_add(text, "to %lld: %s\n", (long long)build->last_row, build->report.kernel);
    } else {
      eg_text_add(text, "or more: %s\n", build->report.kernel);
    }
  }
}

static const char *as_text(eg_plan *plan) {
  const eg_build *build = plan->example;
  const eg_signature *signature = &plan->dispatcher.signature;
  eg_text text = {&plan->scope};
  eg_text_add(&text, "target: %s\nkernel: %s\nlaunches: %d\nworkspace: %lld bytes\nestimate: about %.1f us\n",
              plan->request.target ? plan->request.target->name : "cpu", build->report.kernel,
              build->report.launch_count, (long long)eg_example_workspace(plan),
              eg_build_microseconds(&plan->request, build));
  add_arguments(&text, plan, "inputs", 0, signature->input_count);
  add_arguments(&text, plan, "outputs", signature->input_count, signature->output_count);
  eg_text_add(&text, "\nepilogue\n");
  add_indented(&text, eg_graph_text(build->graph));
  add_stages(&text, build);
  add_guards(&text, &build->variant);
  add_candidates(&text, &build->report);
  const char *tuning = eg_tuning_text(plan);
  if (*tuning) eg_text_add(&text, "\ntuning\n");
  add_indented(&text, tuning);
  if (plan->dispatcher.variant_count > 1) add_ladder(&text, plan);
  return eg_text_string(&text);
}

// ---- Graphviz ----

// A label's lines are aligned left.
static void add_label(eg_text *text, const char *label) {
  eg_text_add(text, "label=\"");
  for (const char *c = label; *c; c++) {
    if (*c == '"' || *c == '\\' || *c == '\n') eg_text_add(text, "\\");
    eg_text_add_bytes(text, *c == '\n' ? "l" : c, 1);
  }
  eg_text_add(text, "\"");
}

typedef struct picture {
  eg_text text;
  const eg_build *build;
} picture;

// The argument or the workspace that an address lies in, or the scalar that some bits come from; NULL for a constant.
static const eg_formula *origin_of(const eg_syms *syms, eg_sym x) {
  const eg_formula *formula = &syms->formulas[x];
  if (formula->op == EG_F_ADDRESS || formula->op == EG_F_WORKSPACE) return formula;
  if (formula->op != EG_F_ADD) return eg_sym_scalar_behind(syms, x);
  const eg_formula *origin = origin_of(syms, formula->x);
  return origin ? origin : origin_of(syms, formula->y);
}

// Temporaries are told apart by their start: the nearest address at or below this one that a stage writes to.
static long long temporary_at(const eg_build *build, eg_sym address) {
  int64_t start = 0;
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    for (const eg_store *store = stage->stores; store < stage->stores + stage->store_count; store++) {
      const int64_t written = eg_sym_example(build->syms, store->access.base);
      if (written <= start || written > eg_sym_example(build->syms, address)) continue;
      const eg_formula *origin = origin_of(build->syms, store->access.base);
      if (origin && origin->op == EG_F_WORKSPACE) start = written;
    }
  }
  return start;
}

static void add_edge(picture *self, int stage, eg_sym address, const char *name, bool written) {
  const eg_formula *origin = origin_of(self->build->syms, address);
  if (!origin) return;
  const bool is_temporary = origin->op == EG_F_WORKSPACE;
  const char *node = is_temporary ? eg_format(self->text.scope, "temporary%lld", temporary_at(self->build, address))
                                  : eg_format(self->text.scope, "argument%d", origin->x);
  if (is_temporary && written) {
    eg_text_add(&self->text, "  %s [style=dashed, ", node);
    add_label(&self->text, name);
    eg_text_add(&self->text, "];\n");
  }
  const char *box = eg_format(self->text.scope, "stage%d", stage);
  eg_text_add(&self->text, "  %s -> %s;\n", written ? box : node, written ? node : box);
}

static void draw_operand(picture *self, int position, const eg_operand *operand) {
  for (int part = 0; part < eg_base_count(&operand->bases); part++) {
    add_edge(self, position, eg_base_of(&operand->bases, operand->address, part), "", false);
    for (int is_zero = 0; operand->scaling && is_zero <= 1; is_zero++) {
      const eg_table *table = is_zero ? &operand->scaling->zero : &operand->scaling->scale;
      if (table->type) add_edge(self, position, eg_base_of(&table->bases, table->address, part), "", false);
    }
  }
}

static void draw_product(picture *self, int position, const eg_product *product) {
  for (int i = 0; i < eg_segment_count(product); i++) {
    draw_operand(self, position, &eg_segment(product, i)->a);
    draw_operand(self, position, &eg_segment(product, i)->b);
  }
  if (product->offsets.grouping) add_edge(self, position, product->offsets.address, "", false);
}

static void draw_access(picture *self, int position, const eg_access *access, bool is_store) {
  add_edge(self, position, access->base, access->name, is_store);
  if (access->indexing) add_edge(self, position, access->indexing->address, "", false);
  if (eg_has_links(access)) add_edge(self, position, access->indexing->links, "", false);
}

static void draw_stage(picture *self, int position) {
  const eg_build *build = self->build;
  const eg_stage *stage = build->stages.stages[position];
  eg_text label = {self->text.scope};
  eg_text_add(&label, "stage %d\n", position + 1);
  if (stage->reason) eg_text_add(&label, "%s\n", stage->reason);
  for (int i = 0; i < build->report.launch_count; i++) {
    const eg_launch_note *launch = &build->report.launches[i];
    if (position >= launch->stage && position <= launch->stage + launch->later_stages)
      eg_text_add(&label, "%s\n", launch->name);
  }
  eg_text_add(&self->text, "  stage%d [shape=box, ", position);
  add_label(&self->text, eg_text_string(&label));
  eg_text_add(&self->text, "];\n");
  if (stage->product) draw_product(self, position, stage->product);
  for (const eg_instruction *in = stage->instructions; in < stage->instructions + stage->instruction_count; in++) {
    if (in->kind == EG_I_LOAD) draw_access(self, position, in->access, false);
    if (in->kind == EG_I_SCALAR) add_edge(self, position, in->bits, "", false);
  }
  for (int i = 0; i < stage->store_count; i++) draw_access(self, position, &stage->stores[i].access, true);
}

static const char *as_picture(eg_plan *plan) {
  picture self = {{&plan->scope}, plan->example};
  const eg_signature *signature = &plan->dispatcher.signature;
  eg_text_add(&self.text, "strict digraph plan {\n");
  for (int i = 0; i < signature->input_count + signature->output_count; i++) {
    eg_text_add(&self.text, "  argument%d [", i);
    add_label(&self.text, argument_text(&plan->scope, self.build, i));
    eg_text_add(&self.text, "];\n");
  }
  for (int i = 0; i < self.build->stages.count; i++) draw_stage(&self, i);
  eg_text_add(&self.text, "}\n");
  return eg_text_string(&self.text);
}

// ---- Source and lists ----

// The CPU interprets its stages, so they are its source.
static const char *as_source(eg_plan *plan) {
  eg_text text = {&plan->scope};
  const eg_kernel_list list = eg_list_kernels(&plan->scope, plan->builds, plan->dispatcher.variant_count);
  for (int i = 0; i < list.count; i++) {
    eg_text_add(&text, "%s// ==== %s ====\n%s", i ? "\n" : "", list.kernels[i]->name, list.kernels[i]->text);
  }
  if (plan->example->cpu) add_stages(&text, plan->example);
  return eg_text_string(&text);
}

static const char *candidate_names(eg_plan *plan) {
  eg_text text = {&plan->scope};
  const eg_report *report = &plan->example->report;
  for (int i = 0; i < report->candidate_count; i++) {
    if (!report->candidates[i].dropped) eg_text_add(&text, "%s\n", report->candidates[i].name);
  }
  return eg_text_string(&text);
}

const char *eg_describe_draft(eg_plan *draft, eg_description what) {
  switch (what) {
    case EG_DESCRIBE_TEXT: return as_text(draft);
    case EG_DESCRIBE_JSON: return eg_plan_json(draft);
    case EG_DESCRIBE_DOT: return as_picture(draft);
    case EG_DESCRIBE_SOURCE: return as_source(draft);
    case EG_DESCRIBE_CANDIDATES: return candidate_names(draft);
    case EG_DESCRIBE_TUNING: return eg_tuning_text(draft);
    default: return draft->example->report.kernel;
  }
}
