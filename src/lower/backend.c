#include "lower/backend.h"

#include <regex.h>
#include <string.h>

#include "runtime/convert.h"
#include "runtime/types.h"

eg_sym eg_workspace_take(eg_workspace *workspace, eg_sym bytes) {
  eg_syms *syms = workspace->syms;
  const eg_sym address = eg_sym_add(syms, eg_sym_leaf(syms, EG_F_WORKSPACE, 0, 0), workspace->bytes);
  workspace->bytes = eg_sym_add(syms, workspace->bytes, eg_sym_round_up(syms, bytes, EG_WORKSPACE_ALIGNMENT));
  return address;
}

eg_stage *eg_copy_stage(eg_scope *scope, const char *reason, eg_sym batches, eg_sym rows, eg_sym cols,
                        const eg_access *from, const eg_access *to) {
  eg_access *source = EG_NEW(scope, eg_access, 1);
  *source = *from;
  eg_stage *stage = EG_NEW(scope, eg_stage, 1);
  *stage = (eg_stage){.reason = reason, .batches = batches, .rows = rows, .cols = cols};
  *EG_PUSH(scope, stage->instructions, stage->instruction_count) = (eg_instruction){
      .kind = EG_I_LOAD, .integer = !eg_type_is_float(from->type), .access = source, .wide = eg_wide_type(from->type)};
  *EG_PUSH(scope, stage->stores, stage->store_count) = (eg_store){.value = 0, .access = *to};
  return stage;
}

int64_t eg_identity_bits(eg_op op, eg_type type) {
  const bool lowest = op == EG_OP_MAXIMUM;
  if (op == EG_OP_ADD) return 0;
  switch (type) {
    case EG_I32: return (uint32_t)(lowest ? INT32_MIN : INT32_MAX);
    case EG_I64: return lowest ? INT64_MIN : INT64_MAX;
    case EG_U64: return lowest ? 0 : -1;
    case EG_F64: return eg_bits_of_f64(lowest ? -INFINITY : INFINITY);
    default: return eg_bits_of_f32(lowest ? -INFINITY : INFINITY);
  }
}

bool eg_stage_is_wide(const eg_stage *stage) {
  for (int i = 0; i < stage->instruction_count; i++) {
    if (stage->instructions[i].wide) return true;
  }
  return false;
}

// Drops the candidates whose names match the pattern, or those whose names do not.
static void drop_by_name(eg_scope *scope, const char *option, const char *pattern, bool if_matched,
                         eg_candidate *candidates, int count) {
  if (!pattern || !*pattern) return;
  regex_t regex;
  const int error = regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB);
  if (error) {
    char why[128];
    regerror(error, &regex, why, sizeof why);
    eg_raise(scope, EG_INVALID, "the option %s, '%s', is not a regular expression: %s", option, pattern, why);
  }
  for (int i = 0; i < count; i++) {
    const bool matched = regexec(&regex, candidates[i].name, 0, NULL, 0) == 0;
    if (candidates[i].dropped || matched != if_matched) continue;
    candidates[i].dropped = matched ? "matches the option deny" : "does not match the option allow";
  }
  regfree(&regex);
}

static int first_usable(const eg_candidate *candidates, int count) {
  for (int i = 0; i < count; i++) {
    if (!candidates[i].dropped) return i;
  }
  return -1;
}

static bool any_is_allowed(eg_scope *scope, const eg_options *options, const eg_candidate *candidates, int count) {
  eg_candidate *copies = memcpy(EG_NEW(scope, eg_candidate, count), candidates, (size_t)count * sizeof *copies);
  drop_by_name(scope, "allow", options->allow, false, copies, count);
  drop_by_name(scope, "deny", options->deny, true, copies, count);
  return first_usable(copies, count) >= 0;
}

void eg_limit_candidates(const eg_options *options, eg_candidate *candidates, int count, int best) {
  for (int i = 0, kept = 1; i < count && options->max_candidates > 0; i++) {
    if (i == best || candidates[i].dropped) continue;
    if (++kept > options->max_candidates) candidates[i].dropped = "past max_candidates";
  }
}

int eg_filter_candidates(eg_scope *scope, const eg_options *options, const char *preferred, bool is_main,
                         eg_candidate *candidates, int count) {
  const int unfiltered = first_usable(candidates, count);
  if (unfiltered < 0) {
    eg_raise(scope, EG_UNSUPPORTED, "no kernel can compute this product: %s",
             count ? candidates[0].dropped : "the target has none for these types");
  }
  if (is_main || any_is_allowed(scope, options, candidates, count)) {
    drop_by_name(scope, "allow", options->allow, false, candidates, count);
  }
  drop_by_name(scope, "deny", options->deny, true, candidates, count);
  int best = first_usable(candidates, count);
  if (best < 0) {
    eg_raise(scope, EG_INVALID, "the options allow and deny leave no kernel: the best one, %s, %s",
             candidates[unfiltered].name, candidates[unfiltered].dropped);
  }
  for (int i = 0; preferred && i < count; i++) {
    if (candidates[i].dropped || strcmp(candidates[i].name, preferred) != 0) continue;
    best = i;
    break;
  }
  eg_limit_candidates(options, candidates, count, best);
  return best;
}

void eg_report_candidates(eg_scope *scope, const eg_candidate *candidates, int count, int chosen, eg_report *report) {
  report->kernel = candidates[chosen].name;
  report->candidates = EG_NEW(scope, eg_candidate, (size_t)count);
  report->candidates[0] = candidates[chosen];
  report->candidate_count = 1;
  for (int dropped = 0; dropped <= 1; dropped++) {
    for (int i = 0; i < count; i++) {
      if (i == chosen || (candidates[i].dropped != NULL) != dropped) continue;
      report->candidates[report->candidate_count++] = candidates[i];
    }
  }
}
