#include "job.h"

#include <string.h>
#include <unistd.h>

#include "metadata.h"
#include "value.h"

static const char *default_target(void) {
  int gpus = 0;
  eg_device_info info = {sizeof info};
  const bool usable = eg_gpu_count(&gpus) == EG_OK && gpus > 0 && eg_device_get_info(EG_CUDA, 0, &info) == EG_OK;
  return usable && *info.target ? format_text("%s", info.target) : "cpu";
}

// The cursor is left at the line's start, for a message to take the bar's place. A full bar is wiped.
static void draw_progress(void *context, const char *activity, int done, int total) {
  static const char full[] = "##############################";
  const int width = (int)strlen(full);
  (void)context;
  (void)fputs("\033[K", stderr);
  if (done < total)
    (void)fprintf(stderr, "tuning: %-9s [%-*.*s] %d/%d\r", activity, width, width * done / total, full, done, total);
}

job load_job(const request *asked, bool with_data) {
  job self = {.epilogue = load_epilogue(asked->epilogue),
              .inputs = allocate((size_t)asked->value_count, sizeof(array)),
              .input_count = 0,
              .options = asked->options};
  for (int i = 0; i < asked->value_count; i++) {
    if (!is_operand_member(asked->values[i])) self.inputs[self.input_count++] = load_value(asked->values[i], with_data);
  }
  for (int i = 0; i < asked->value_count; i++) {
    if (is_operand_member(asked->values[i])) attach_member(self.inputs, self.input_count, asked->values[i], with_data);
  }
  settle_metadata(self.inputs, self.input_count);
  if (!self.options.target) self.options.target = default_target();
  if (isatty(STDERR_FILENO)) self.options.progress = draw_progress;
  self.on_gpu = strcmp(self.options.target, "cpu") != 0;
  return self;
}

eg_tensor *as_tensors(const array *arrays, int count) {
  eg_tensor *tensors = allocate((size_t)count, sizeof *tensors);
  for (int i = 0; i < count; i++) tensors[i] = as_tensor(&arrays[i]);
  return tensors;
}

const char *describe_plan(const eg_plan *plan, eg_description what) {
  const char *text = NULL;
  must(eg_plan_describe(plan, what, &text));
  return text;
}
