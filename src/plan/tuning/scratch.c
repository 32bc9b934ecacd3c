#include "plan/tuning/scratch.h"

#include "plan/tuning/values.h"
#include "runtime/convert.h"

enum {
  ALIGNMENT = 256,
  OVERFLOWS_L2 = 150000000,  // bytes: three times an H100's
  MOST_COPIES = 32,
  PATTERN_WORDS = 32749,  // of 8 bytes; a prime, so that the pattern's repeats do not line up with rows
};

static size_t round_up(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

// The address keeps its remainder, since kernels are chosen by alignment.
static eg_region lay_out(const eg_parameter *parameter, const eg_view *view, size_t start) {
  eg_region region = {parameter->type, start, 0, start};
  if (parameter->host_scalar) return region;
  int64_t below = 0, above = 1;
  for (int axis = 0; axis < parameter->rank; axis++) {
    const int64_t reach = view->shape[axis] > 0 ? (view->shape[axis] - 1) * view->strides[axis] : 0;
    *(reach < 0 ? &below : &above) += reach < 0 ? -reach : reach;
  }
  const int bits = eg_type_bits(parameter->type);
  region.origin += round_up((size_t)(below * bits + 7) / 8) + (size_t)(view->address % ALIGNMENT);
  region.bytes = round_up(region.origin + (size_t)(above * bits + 7) / 8) - start;
  return region;
}

// A plan whose example puts slices in place serves only such calls.
static void put_in_place(const eg_build *example, eg_tensor *tensors) {
  const eg_graph *graph = example->graph;
  for (const eg_output *output = graph->outputs; output < graph->outputs + graph->output_count; output++) {
    if (output->value->kind != EG_N_PUT) continue;
    const int input = output->value->args[EG_PUT_INTO]->layout.argument;
    const eg_view *views = example->syms->example.arguments;
    if (views[input].address == views[output->argument].address) tensors[input].data = tensors[output->argument].data;
  }
}

static eg_arguments describe_copy(const eg_scratch *self, char *memory) {
  const eg_signature *signature = &self->plan->dispatcher.signature;
  const int count = signature->input_count + signature->output_count;
  eg_tensor *tensors = EG_NEW(self->scope, eg_tensor, count);
  for (int i = 0; i < count; i++) {
    const eg_parameter *parameter = &signature->parameters[i];
    const eg_view *view = &self->plan->example->syms->example.arguments[i];
    tensors[i] =
        (eg_tensor){sizeof(eg_tensor),       parameter->name,      memory + self->regions[i].origin, parameter->type,
                    .rank = parameter->rank, .shape = view->shape, .strides = view->strides};
    if (parameter->host_scalar) {
      tensors[i].data = EG_NEW(self->scope, int64_t, 1);
      eg_element_set(parameter->type, tensors[i].data, 0, 1);
    } else if (self->watch) {
      tensors[i].device = EG_CUDA;
      tensors[i].device_index = self->watch->gpu->index;
    }
  }
  put_in_place(self->plan->example, tensors);
  return eg_arguments_of(signature, tensors);
}

static void take_memory(eg_scratch *self, size_t bytes) {
  if (!self->watch) {
    self->memory = EG_NEW(self->scope, char, bytes + ALIGNMENT);
    self->memory += -(uintptr_t)self->memory % ALIGNMENT;
    return;
  }
  void *memory = NULL;
  const eg_status status = eg_gpu_allocate(self->watch->gpu->index, bytes, &memory);
  if (status) eg_raise(self->scope, status, "tuning needs %zu bytes on the GPU: %s", bytes, eg_last_error());
  self->memory = memory;
}

void eg_scratch_allocate(eg_scratch *scratch, size_t workspace_bytes) {
  const eg_signature *signature = &scratch->plan->dispatcher.signature;
  const int count = signature->input_count + signature->output_count;
  scratch->regions = EG_NEW(scratch->scope, eg_region, count);
  size_t bytes = 0;
  for (int i = 0; i < count; i++) {
    scratch->regions[i] =
        lay_out(&signature->parameters[i], &scratch->plan->example->syms->example.arguments[i], bytes);
    bytes += scratch->regions[i].bytes;
  }
  const size_t wanted = scratch->watch && bytes ? (OVERFLOWS_L2 + bytes - 1) / bytes : 1;
  scratch->outputs_start = scratch->regions[signature->input_count].start;
  scratch->copy_bytes = bytes;
  scratch->copies = wanted < MOST_COPIES ? (int)wanted : MOST_COPIES;
  take_memory(scratch, (size_t)scratch->copies * bytes + workspace_bytes);
  scratch->workspace = scratch->memory + (size_t)scratch->copies * bytes;
  scratch->workspace_bytes = workspace_bytes;
  scratch->calls = EG_NEW(scratch->scope, eg_arguments, scratch->copies);
  for (int i = 0; i < scratch->copies; i++)
    scratch->calls[i] = describe_copy(scratch, scratch->memory + (size_t)i * bytes);
}

void eg_scratch_free(const eg_scratch *scratch) {
  if (scratch->watch) (void)eg_gpu_free(scratch->watch->gpu->index, scratch->memory);
}

// ---- Contents ----

static void copy_bytes(const eg_scratch *self, void *to, const void *from, size_t bytes) {
  if (self->watch) {
    eg_must(self->scope, eg_stopwatch_copy(self->watch, to, from, bytes));
  } else {
    memcpy(to, from, bytes);
  }
}

// A short pattern is made on the host, and doubled in place until it fills the region.
static void fill_region(const eg_scratch *self, int argument, bool exact, void *pattern) {
  const eg_region *region = &self->regions[argument];
  const size_t pattern_bytes = PATTERN_WORDS * sizeof(int64_t);
  size_t filled = region->bytes < pattern_bytes ? region->bytes : pattern_bytes;
  const eg_signature *signature = &self->plan->dispatcher.signature;
  uint64_t state = (uint64_t)argument;
  for (int64_t i = 0; i < (int64_t)filled * 8 / eg_type_bits(region->type); i++) {
    eg_element_set(region->type, pattern, i, eg_random_value(&state, signature, argument, exact));
  }
  char *start = self->memory + region->start;
  if (filled) copy_bytes(self, start, pattern, filled);
  for (; filled < region->bytes; filled *= 2) {
    copy_bytes(self, start + filled, start, 2 * filled < region->bytes ? filled : region->bytes - filled);
  }
}

typedef double entry_rule(int64_t position, int64_t count, int64_t length);

// The groups share their axis evenly.
static double even_end(int64_t group, int64_t groups, int64_t length) {
  return floor((double)length * (double)(group + 1) / (double)groups);
}

static double scattered_line(int64_t position, int64_t count, int64_t lines) {
  enum { LARGE_PRIME = 1000003 };
  return count && lines ? (double)(position * LARGE_PRIME % lines) : 0;
}

// Of an argument with one axis, which holds positions along an axis of this length.
static void fill_positions(const eg_scratch *self, int argument, entry_rule *rule, eg_sym length) {
  const eg_syms *syms = self->plan->example->syms;
  const eg_view *view = &syms->example.arguments[argument];
  const eg_region *region = &self->regions[argument];
  char *image = EG_NEW(self->scope, char, region->bytes);
  char *entries = image + (region->origin - region->start);
  for (int64_t i = 0; i < view->shape[0]; i++)
    eg_element_set(region->type, entries, i * view->strides[0], rule(i, view->shape[0], eg_sym_example(syms, length)));
  copy_bytes(self, self->memory + region->start, image, region->bytes);
}

static void fill_offsets_and_indices(const eg_scratch *self) {
  const eg_graph *graph = self->plan->example->graph;
  const eg_subproduct *product = graph->subproducts;
  if (graph->groups.grouping != EG_NO_GROUPS) {
    const bool split_k = graph->groups.grouping == EG_GROUPS_SPLIT_K;
    fill_positions(self, graph->groups.argument, even_end, split_k ? product->k : graph->accum_shape.size[0]);
  }
  for (const eg_gather *gather = product->gathers; gather < product->gathers + EG_OPERAND_COUNT; gather++) {
    if (gather->argument) fill_positions(self, gather->argument, scattered_line, gather->limit);
  }
}

void eg_scratch_fill(const eg_scratch *scratch, bool exact) {
  void *pattern = EG_NEW(scratch->scope, int64_t, PATTERN_WORDS);
  const eg_signature *signature = &scratch->plan->dispatcher.signature;
  for (int i = 0; i < signature->input_count; i++) fill_region(scratch, i, exact, pattern);
  fill_offsets_and_indices(scratch);
  for (int i = 1; i < scratch->copies && !exact; i++) {
    copy_bytes(scratch, scratch->memory + (size_t)i * scratch->copy_bytes, scratch->memory, scratch->outputs_start);
  }
}

eg_status eg_scratch_run(const eg_scratch *scratch, const eg_plan *plan, int copy) {
  return eg_plan_run(plan, &scratch->calls[copy], scratch->workspace, scratch->workspace_bytes,
                     scratch->watch ? scratch->watch->stream : NULL);
}

// The workspace is spoilt too, lest a kernel pass on what the last one left there.
static void poison(const eg_scratch *self, char *start, size_t bytes) {
  if (self->watch) {
    eg_must(self->scope, eg_stopwatch_poison(self->watch, start, bytes));
  } else {
    memset(start, 0xff, bytes);
  }
}

void eg_scratch_compute(const eg_scratch *scratch, const eg_plan *plan, char *outputs) {
  char *start = scratch->memory + scratch->outputs_start;
  const size_t bytes = scratch->copy_bytes - scratch->outputs_start;
  poison(scratch, start, bytes);
  poison(scratch, scratch->workspace, scratch->workspace_bytes);
  eg_must(scratch->scope, eg_scratch_run(scratch, plan, 0));
  copy_bytes(scratch, outputs, start, bytes);
}
