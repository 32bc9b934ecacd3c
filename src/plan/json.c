// A plan for programs. docs/cli.md lists the members.
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "lower/lower.h"
#include "plan/planning.h"

enum { FORMAT_VERSION = 1 };

static const char *quote(eg_text *json, const char *string) {
  if (!string) return "null";
  eg_text text = {json->scope};
  eg_text_add(&text, "\"");
  for (const char *c = string; *c; c++) {
    if (*c == '\n') {
      eg_text_add(&text, "\\n");
    } else if ((unsigned char)*c < ' ') {
      eg_text_add(&text, "\\u%04x", (unsigned)*c);
    } else {
      if (*c == '"' || *c == '\\') eg_text_add(&text, "\\");
      const char *first = c;
      while ((unsigned char)c[1] >= ' ' && c[1] != '"' && c[1] != '\\') c++;
      eg_text_add_bytes(&text, first, (size_t)(c - first) + 1);
    }
  }
  eg_text_add(&text, "\"");
  return eg_text_string(&text);
}

// From integers, since a locale may spell the decimal point otherwise.
static const char *decimal(eg_text *json, double value) {
  const long long thousandths = value < 1e15 ? llround(fmax(value, 0) * 1000) : 0;
  return eg_format(json->scope, "%lld.%03lld", thousandths / 1000, thousandths % 1000);
}

// Members that are lists have one item a line.
static void open_list(eg_text *json, const char *name) { eg_text_add(json, ",\n  \"%s\": [", name); }
static bool list_is_empty(const eg_text *json) { return json->data[json->length - 1] == '['; }
static void open_item(eg_text *json) { eg_text_add(json, list_is_empty(json) ? "\n    " : ",\n    "); }
static void close_list(eg_text *json) { eg_text_add(json, list_is_empty(json) ? "]" : "\n  ]"); }

static void add_arguments(eg_text *json, const eg_plan *plan, const char *name, int first, int count) {
  const eg_build *build = plan->example;
  open_list(json, name);
  for (int i = first; i < first + count; i++) {
    const eg_parameter *parameter = &build->parameters[i];
    const eg_view *view = &build->syms->example.arguments[i];
    const int64_t *block = eg_block_of_scale(&plan->request.signature, i);
    open_item(json);
    eg_text_add(json, "{\"name\": %s, \"type\": \"%s\", \"shape\": %s, \"strides\": %s, \"host_scalar\": %s",
                quote(json, parameter->name), eg_type_name(parameter->type),
                eg_print_sizes(view->shape, parameter->rank).text, eg_print_sizes(view->strides, parameter->rank).text,
                parameter->host_scalar ? "true" : "false");
    if (block) eg_text_add(json, ", \"block\": %s", eg_print_sizes(block, 2).text);
    eg_text_add(json, "}");
  }
  close_list(json);
}

static void add_stages(eg_text *json, const eg_build *build) {
  open_list(json, "stages");
  for (int i = 0; i < build->stages.count; i++) {
    const eg_stage *stage = build->stages.stages[i];
    const int64_t *values = build->syms->example_values;
    const int64_t domain[] = {values[stage->batches], values[stage->rows], values[stage->cols]};
    open_item(json);
    eg_text_add(json, "{\"reason\": %s, \"product\": %s, \"domain\": %s, \"text\": %s}", quote(json, stage->reason),
                stage->product ? "true" : "false", eg_print_sizes(domain, EG_COUNT(domain)).text,
                quote(json, eg_stage_text(build->syms, stage)));
  }
  close_list(json);
  open_list(json, "launches");
  for (int i = 0; i < build->report.launch_count; i++) {
    const eg_launch_note *launch = &build->report.launches[i];
    open_item(json);
    eg_text_add(json, "{\"name\": %s, \"purpose\": %s, \"stage\": %d, \"last_stage\": %d}", quote(json, launch->name),
                quote(json, launch->purpose), launch->stage, launch->stage + launch->later_stages);
  }
  close_list(json);
}

static void add_guards(eg_text *json, const eg_variant *variant) {
  open_list(json, "guards");
  for (const eg_phase *phase = variant->phases; phase < variant->phases + EG_PHASE_COUNT; phase++) {
    for (int i = 0; i < phase->guard_count; i++) {
      open_item(json);
      eg_text_add(json, "%s", quote(json, phase->guards[i].rule));
    }
  }
  close_list(json);
}

static const char *truth(int value) { return value ? "true" : "false"; }

static void add_design(eg_text *json, const eg_candidate *c) {
  eg_text_add(json, ", \"family\": \"%s\", \"schedule\": \"%s\", \"tile\": [%d, %d, %d], \"cluster\": [%d, %d]",
              c->family, c->schedule, c->tile[0], c->tile[1], c->tile[2], c->cluster[0], c->cluster[1]);
  eg_text_add(json, ", \"warps\": %d, \"k_split\": %d, \"swapped\": %s", c->warps, c->k_split, truth(c->swapped));
  eg_text_add(json, ", \"copies\": [%s, %s], \"loads_elementwise\": %s, \"late_scales\": %s", truth(c->copies[0]),
              truth(c->copies[1]), truth(c->loads_elementwise), truth(c->late_scales));
  eg_text_add(json, ", \"spread\": %d, \"stream_k\": %s", c->spread, truth(c->stream_k));
  eg_text_add(json, ", \"indexed\": %s, \"table_pairs\": %d", truth(c->indexed), c->table_pairs);
}

static void add_candidates(eg_text *json, const eg_report *report) {
  open_list(json, "candidates");
  for (int i = 0; i < report->candidate_count; i++) {
    const eg_candidate *candidate = &report->candidates[i];
    open_item(json);
    eg_text_add(json, "{\"name\": %s, \"microseconds\": %s, \"dropped\": %s", quote(json, candidate->name),
                decimal(json, candidate->microseconds), quote(json, candidate->dropped));
    if (candidate->family) add_design(json, candidate);
    eg_text_add(json, "}");
  }
  close_list(json);
}

static void add_tuning(eg_text *json, const eg_tuning *tuning) {
  const eg_tuning_result *result = tuning->result;
  eg_text_add(json, ",\n  \"tuning\": %s", result ? "" : "null");
  if (result) {
    eg_text_add(json,
                "{\"device\": %s, \"kernel\": %s, \"microseconds\": %s, \"default_kernel\": %s, "
                "\"default_microseconds\": %s, \"candidates\": %d}",
                quote(json, result->device), quote(json, result->kernel), decimal(json, result->microseconds),
                quote(json, result->default_kernel), decimal(json, result->default_microseconds), result->candidates);
  }
  open_list(json, "trials");
  for (int i = 0; i < tuning->timed.count; i++) {
    const eg_trial *trial = &tuning->timed.trials[i];
    open_item(json);
    eg_text_add(json, "{\"name\": %s, \"estimate\": %s, \"microseconds\": %s, \"dropped\": %s}",
                quote(json, trial->name), decimal(json, trial->estimate),
                trial->dropped ? "null" : decimal(json, trial->microseconds), quote(json, trial->dropped));
  }
  close_list(json);
}

static void add_variants(eg_text *json, const eg_plan *plan) {
  open_list(json, "variants");
  for (int i = 0; i < plan->dispatcher.variant_count; i++) {
    const eg_build *build = plan->builds[i];
    open_item(json);
    eg_text_add(json, "{\"first_row\": %lld, \"last_row\": %s, \"kernel\": %s}", (long long)build->first_row,
                build->last_row < INT64_MAX ? eg_format(json->scope, "%lld", (long long)build->last_row) : "null",
                quote(json, build->report.kernel));
  }
  close_list(json);
  open_list(json, "kernels");
  const eg_kernel_list list = eg_list_kernels(json->scope, plan->builds, plan->dispatcher.variant_count);
  for (int i = 0; i < list.count; i++) {
    open_item(json);
    eg_text_add(json, "%s", quote(json, list.kernels[i]->name));
  }
  for (int i = 0; plan->example->cpu && i < plan->example->report.launch_count; i++) {
    open_item(json);
    eg_text_add(json, "%s", quote(json, plan->example->report.launches[i].name));
  }
  close_list(json);
}

static void add_compiler_logs(eg_text *json, const eg_build *build) {
  open_list(json, "compiler_logs");
  for (int i = 0; build->cuda && i < build->cuda->kernel_count; i++) {
    open_item(json);
    eg_text_add(json, "%s", quote(json, build->modules[i]->log));
  }
  close_list(json);
}

const char *eg_plan_json(eg_plan *plan) {
  const eg_build *build = plan->example;
  const eg_signature *signature = &plan->dispatcher.signature;
  eg_text text = {&plan->scope}, *json = &text;
  eg_text_add(json, "{\n  \"version\": %d,\n  \"target\": \"%s\",\n  \"kernel\": %s,\n  \"workspace_bytes\": %lld,\n",
              FORMAT_VERSION, plan->request.target ? plan->request.target->name : "cpu",
              quote(json, build->report.kernel), (long long)eg_example_workspace(plan));
  eg_text_add(json, "  \"microseconds\": %s,\n", decimal(json, eg_build_microseconds(&plan->request, build)));
  eg_text_add(json, "  \"epilogue\": %s", quote(json, eg_graph_text(build->graph)));
  add_arguments(json, plan, "inputs", 0, signature->input_count);
  add_arguments(json, plan, "outputs", signature->input_count, signature->output_count);
  add_stages(json, build);
  add_guards(json, &build->variant);
  add_candidates(json, &build->report);
  add_tuning(json, &plan->tuning);
  add_variants(json, plan);
  add_compiler_logs(json, build);
  eg_text_add(json, "\n}\n");
  return eg_text_string(json);
}
