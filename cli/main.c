// The epigemm command.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "estimate.h"
#include "job.h"
#include "run.h"
#include "wheel.h"

static eg_plan *plan_from_layouts(const job *given) {
  const eg_arguments examples = {sizeof examples, as_tensors(given->inputs, given->input_count), given->input_count};
  eg_plan *plan = NULL;
  must(eg_plan_create(given->epilogue, &examples, &given->options, &plan));
  return plan;
}

static void explain_command(const request *asked) {
  const job given = load_job(asked, false);
  if (asked->estimate) {
    print_estimate(&given);
    return;
  }
  eg_plan *plan = plan_from_layouts(&given);
  const eg_description what = asked->source ? EG_DESCRIBE_SOURCE
                              : asked->json ? EG_DESCRIBE_JSON
                              : asked->dot  ? EG_DESCRIBE_DOT
                                            : EG_DESCRIBE_TEXT;
  (void)fputs(describe_plan(plan, what), stdout);
  eg_plan_destroy(plan);
}

static void emit_command(const request *asked) {
  const job given = load_job(asked, false);
  if (!given.on_gpu) bad_input("emit writes GPU kernels: name a GPU, as in --target sm_90a");
  eg_plan *plan = plan_from_layouts(&given);
  must(eg_plan_emit(plan, strcmp(asked->format, "c") == 0 ? EG_EMIT_C : EG_EMIT_PYTORCH, asked->name, asked->output));
  printf("wrote %s for %s to %s\n", asked->name, given.options.target, asked->output);
  eg_plan_destroy(plan);
}

static void tune_command(const request *asked) {
  if (asked->options.batch_invariant) bad_input("--batch-invariant rules tuning out: no timing may decide the bits");
  job given = load_job(asked, false);
  given.options.tune = 1;
  eg_plan *plan = plan_from_layouts(&given);
  (void)fputs(describe_plan(plan, asked->json ? EG_DESCRIBE_JSON : EG_DESCRIBE_TUNING), stdout);
  eg_plan_destroy(plan);
}

static void print_device(const char *title, eg_device device, int index) {
  eg_device_info info = {sizeof info};
  if (eg_device_get_info(device, index, &info) != EG_OK) {
    printf("%s: %s\n", title, eg_last_error());
    return;
  }
  printf("%s: %s, target %s, %d %s, %.1f GiB\n", title, info.name, *info.target ? info.target : "none", info.processors,
         device == EG_CPU ? "threads" : "multiprocessors", (double)info.memory_bytes / (1 << 30));
}

static void info_command(void) {
  printf("epigemm %s\n", eg_version());
  print_device("CPU", EG_CPU, 0);
  int gpus = 0;
  if (eg_gpu_count(&gpus) != EG_OK) printf("no GPU: %s\n", eg_last_error());
  for (int i = 0; i < gpus; i++) print_device(format_text("GPU %d", i), EG_CUDA, i);
}

int main(int count, char **words) {
  (void)signal(SIGXFSZ, SIG_IGN);  // a file over the size limit is then a failed write, which is cleaned up
  const request asked = parse_command_line(count, words);
  add_wheel_nvrtc();
  switch (asked.command) {
    case RUN: run_command(&asked); break;
    case EXPLAIN: explain_command(&asked); break;
    case EMIT: emit_command(&asked); break;
    case TUNE: tune_command(&asked); break;
    case CACHE: cache_command(&asked); break;
    case INFO: info_command(); break;
  }
  if (fflush(stdout) != 0 || ferror(stdout)) quit(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
  return EXIT_SUCCESS;
}
