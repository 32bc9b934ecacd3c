#include "run.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "convert.h"
#include "job.h"
#include "metadata.h"
#include "save.h"

#define TIMING_SECONDS 0.05

typedef struct runner {
  job job;
  eg_plan *plan;
  array *outputs;
  int output_count;
  eg_arguments on_host, on_device;  // the same for the CPU
  void *workspace;
  size_t workspace_bytes;
} runner;

// ---- Memory ----

static void *allocate_on_gpu(size_t bytes) {
  void *memory = NULL;
  if (bytes) must(eg_gpu_allocate(0, bytes, &memory));
  return memory;
}

static void copy(void *to, const void *from, size_t bytes) {
  if (bytes) must(eg_gpu_copy(0, to, from, bytes));
}

static eg_tensor as_gpu_tensor(const array *source, bool with_contents) {
  eg_tensor tensor = as_tensor(source);
  tensor.device = EG_CUDA;
  tensor.data = allocate_on_gpu(byte_count(source));
  if (with_contents) copy(tensor.data, source->data, byte_count(source));
  return tensor;
}

static const eg_tensor *place_table(const array *table) {
  if (!table) return NULL;
  eg_tensor *tensor = allocate(1, sizeof *tensor);
  *tensor = as_gpu_tensor(table, true);
  return tensor;
}

// Inputs without axes stay host scalars.
static const eg_tensor *place_on_gpu(const array *arrays, int count, bool are_inputs) {
  eg_tensor *tensors = as_tensors(arrays, count);
  for (int i = 0; i < count; i++) {
    if (are_inputs && arrays[i].rank == 0) continue;
    tensors[i] = as_gpu_tensor(&arrays[i], are_inputs);
    tensors[i].scale = place_table(arrays[i].scale);
    tensors[i].zero = place_table(arrays[i].zero);
    tensors[i].index = place_table(arrays[i].index);
  }
  return tensors;
}

static void make_outputs(runner *self) {
  self->output_count = eg_plan_output_count(self->plan);
  self->outputs = allocate((size_t)self->output_count, sizeof *self->outputs);
  for (int i = 0; i < self->output_count; i++) {
    eg_output_info info = {sizeof info};
    must(eg_plan_output_info(self->plan, &self->on_host, i, &info));
    array *output = &self->outputs[i];
    *output = (array){.name = format_text("%s", info.name), .type = info.type, .rank = info.rank};
    memcpy(output->shape, info.shape, sizeof info.shape);
    lay_out(output, false);
    output->data = allocate(byte_count(output), 1);
  }
  self->on_host.outputs = as_tensors(self->outputs, self->output_count);
  self->on_host.output_count = self->output_count;
}

// Planning from the host's arrays first names bad input before a missing GPU. Planning again, from the compiled
// kernels, names a GPU that cannot run the target.
static void prepare(runner *self) {
  const job *given = &self->job;
  self->on_host = (eg_arguments){.size = sizeof(eg_arguments),
                                 .inputs = as_tensors(given->inputs, given->input_count),
                                 .input_count = given->input_count};
  must(eg_plan_create(given->epilogue, &self->on_host, &given->options, &self->plan));
  make_outputs(self);
  self->on_device = self->on_host;
  if (given->on_gpu) {
    self->on_device.inputs = place_on_gpu(given->inputs, given->input_count, true);
    self->on_device.outputs = place_on_gpu(self->outputs, self->output_count, false);
    eg_plan *from_host = self->plan;
    must(eg_plan_create(given->epilogue, &self->on_device, &given->options, &self->plan));
    eg_plan_destroy(from_host);
  }
  must(eg_plan_workspace_size(self->plan, &self->on_device, &self->workspace_bytes));
  self->workspace = given->on_gpu ? allocate_on_gpu(self->workspace_bytes) : allocate(self->workspace_bytes, 1);
}

// ---- Running ----

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double seconds_for(const runner *self, int repeats) {
  const double start = now();
  for (int i = 0; i < repeats; i++) {
    must(eg_plan_run(self->plan, &self->on_device, self->workspace, self->workspace_bytes, NULL));
  }
  if (self->job.on_gpu) must(eg_gpu_synchronize(0));
  return now() - start;
}

// The first run warms up, and counts only if it is too long for that to matter, or if each launch prints.
static double seconds_per_run(const runner *self) {
  double seconds = seconds_for(self, 1);
  if (seconds > 20 * TIMING_SECONDS || self->job.options.debug) return seconds;
  int repeats = 1;
  while ((seconds = seconds_for(self, repeats)) < TIMING_SECONDS) repeats *= seconds < TIMING_SECONDS / 8 ? 8 : 2;
  return seconds / repeats;
}

// ---- Reporting ----

static const array *input(const job *given, const char *name) {
  return find_array(given->inputs, given->input_count, name);
}

static double count_operations(const job *given) {
  const array *a = input(given, "a"), *b = input(given, "b");
  const int64_t m = a->rank > 1 ? size_as_operand(a, a->rank - 2) : 1,
                n = b->rank > 1 ? size_as_operand(b, b->rank - 1) : 1;
  double count = 2 * (double)m * (double)size_as_operand(a, a->rank - 1) * (double)n;
  if (input(given, "offsets")) return count;
  for (int back = 3; back <= a->rank || back <= b->rank; back++) {
    const int64_t of_a = back <= a->rank ? a->shape[a->rank - back] : 1;
    count *= (double)(of_a == 1 && back <= b->rank ? b->shape[b->rank - back] : of_a);
  }
  return count;
}

static void report_plan(const runner *self) {
  eg_device_info info = {sizeof info};
  must(eg_device_get_info(self->job.on_gpu ? EG_CUDA : EG_CPU, 0, &info));
  const int launches = eg_plan_launches(self->plan);
  printf("device: %s, %s (%s)\n", self->job.on_gpu ? "GPU 0" : "CPU", info.name, self->job.options.target);
  printf("kernel: %s (%d launch%s)\n", describe_plan(self->plan, EG_DESCRIBE_KERNEL), launches,
         launches == 1 ? "" : "es");
  (void)fflush(stdout);
}

static void report_speed(const runner *self, double seconds) {
  const eg_type type = input(&self->job, "a")->type;
  const double rate = count_operations(&self->job) / seconds;
  const bool is_long = seconds >= 1e-3, is_fast = rate >= 1e12;
  printf("speed:  %.1f %s, %.1f %s%s/s\n", seconds * (is_long ? 1e3 : 1e6), is_long ? "ms" : "us",
         rate * (is_fast ? 1e-12 : 1e-9), is_fast ? "T" : "G", type == EG_I8 || type == EG_U8 ? "OP" : "FLOP");
}

static void report_rounding(const array *given) {
  if (!given || !given->rounding.changed) return;
  printf("input:  %s is rounded to %s, which changes %lld of %lld elements", given->name, eg_type_name(given->type),
         (long long)given->rounding.changed, (long long)element_count(given));
  if (given->rounding.to_zero) printf(", %lld of them to zero", (long long)given->rounding.to_zero);
  puts("");
}

static void report_inputs(const job *given) {
  for (const array *next = given->inputs; next < given->inputs + given->input_count; next++) {
    report_rounding(next);
    report_rounding(next->scale);
    report_rounding(next->zero);
  }
}

static void report_output(const array *output) {
  enum { MOST_SHOWN = 4 };
  const int64_t count = element_count(output), shown = count < MOST_SHOWN ? count : MOST_SHOWN;
  printf("output: %s %s%s", output->name, describe_array(output), count ? " =" : "");
  for (int i = 0; i < shown; i++) printf("%s %s", i ? "," : "", describe_element(output, i));
  puts(shown < count ? ", ..." : "");
}

static void check(const runner *self) {
  eg_check_report report = {sizeof report};
  (void)fflush(stdout);
  must(eg_plan_check(self->plan, &self->on_host, &report));
  if (report.wrong) {
    quit(EXIT_FAILURE, "the check failed in %lld of %lld elements: %s", (long long)report.wrong,
         (long long)report.compared, report.first_wrong);
  }
  printf("check:  passed; compared %lld of %lld elements with float64", (long long)report.compared,
         (long long)report.elements);
  if (report.undecided) printf("; rounding allows any value in %lld", (long long)report.undecided);
  puts("");
}

void run_command(const request *asked) {
  runner self = {load_job(asked, true)};
  prepare(&self);
  if (asked->output) check_output_path(asked->output, self.output_count);
  report_inputs(&self.job);
  report_plan(&self);
  report_speed(&self, seconds_per_run(&self));
  for (int i = 0; i < self.output_count; i++) {
    if (self.job.on_gpu) copy(self.outputs[i].data, self.on_device.outputs[i].data, byte_count(&self.outputs[i]));
    report_output(&self.outputs[i]);
  }
  if (asked->check) check(&self);
  if (asked->output) save_outputs(asked->output, self.outputs, self.output_count);
  eg_plan_destroy(self.plan);
}
