// Checks a launch, records it, and runs it if it is emulated.
#include <stdio.h>
#include <string.h>

#include "driver/driver.h"
#include "emulator/emulator.h"

static standin_launch launches[STANDIN_KEPT_LAUNCHES];
static int64_t launch_count;

int64_t standin_launch_count(void) { return launch_count; }

const standin_launch *standin_launch_at(int64_t number) {
  const bool kept = number >= 0 && number < launch_count && launch_count - number <= STANDIN_KEPT_LAUNCHES;
  return kept ? &launches[number % STANDIN_KEPT_LAUNCHES] : NULL;
}

static int check_shape(const eg_cu_launch_config *config, const function *f, const context_state *context) {
  REQUIRE(config->grid[1] == 1 && config->grid[2] == 1 && config->block[1] == 1 && config->block[2] == 1, NOT_SUPPORTED,
          "the stand-in has one-dimensional grids and blocks only");
  const unsigned blocks = config->grid[0], threads = config->block[0];
  REQUIRE(blocks >= 1 && blocks <= INT32_MAX, INVALID_VALUE, "%s: %u blocks are outside 1 to 2^31 - 1", f->name,
          blocks);
  REQUIRE(threads >= 1 && threads <= (unsigned)f->max_threads && threads <= MAX_THREADS, INVALID_VALUE,
          "%s: %u threads are outside 1 to %d", f->name, threads, f->max_threads);
  REQUIRE(config->shared_bytes <= (unsigned)f->dynamic_shared_limit[context->device], INVALID_VALUE,
          "%s: %u bytes of shared memory exceed the %d that it has opted in to", f->name, config->shared_bytes,
          f->dynamic_shared_limit[context->device]);
  REQUIRE(!f->emulated || config->shared_bytes <= (unsigned)most_shared_bytes(f->emulated->capability), INVALID_VALUE,
          "%s: %u bytes of shared memory exceed what a card of its own target has", f->name, config->shared_bytes);
  REQUIRE(f->cluster <= MAX_CLUSTER && blocks % (unsigned)f->cluster == 0, INVALID_CLUSTER_SIZE,
          "%s: %u blocks do not make clusters of %d", f->name, blocks, f->cluster);
  REQUIRE(holds_cluster(context, f->cluster), INVALID_CLUSTER_SIZE, "%s: the context holds no cluster of %d", f->name,
          f->cluster);
  REQUIRE(f->parameter_bytes <= STANDIN_PARAMETER_BYTES, INVALID_VALUE, "%s: %d bytes of parameters are too many",
          f->name, f->parameter_bytes);
  return SUCCESS;
}

static int read_attributes(const eg_cu_launch_config *config, int *overlaps, int *cooperative) {
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const eg_cu_launch_attribute *attribute = &config->attributes[i];
    const bool cooperates = attribute->id == EG_CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    REQUIRE(cooperates || attribute->id == EG_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, INVALID_VALUE,
            "the stand-in lacks launch attribute %d", attribute->id);
    *(cooperates ? cooperative : overlaps) = attribute->value.flag;
  }
  REQUIRE(!*overlaps || card_capability() >= 90, NOT_SUPPORTED, "overlapping launches need compute capability 9.0");
  return SUCCESS;
}

int cuOccupancyMaxActiveClusters(int *count, void *handle,  // NOLINT(readability-inconsistent-*)
                                 const eg_cu_launch_config *config) {
  ENTER(NEEDS_CONTEXT);
  const function *f = handle;
  REQUIRE(function_is_loaded(f), INVALID_HANDLE, "%p is not a loaded kernel", handle);
  const eg_cu_launch_attribute *size = config->attribute_count == 1 ? config->attributes : NULL;
  REQUIRE(
      size && size->id == EG_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && size->value.cluster[0] == (unsigned)f->cluster,
      INVALID_VALUE, "%s has clusters of %d", f->name, f->cluster);
  // As on a card, some multiprocessors lie where no cluster can use them.
  const int own = current_context()->processors, clusters = ((own ? own : card_processors()) - 1) / f->cluster;
  *count = !holds_cluster(current_context(), f->cluster) ? 0 : clusters > 1 ? clusters : 1;
  return SUCCESS;
}

int cuLaunchKernelEx(const eg_cu_launch_config *config, void *handle,  // NOLINT(readability-inconsistent-*)
                     void **parameters, void **extra) {
  ENTER(NEEDS_CONTEXT);
  const function *f = handle;
  REQUIRE(function_is_loaded(f), INVALID_HANDLE, "%p is not a loaded kernel", handle);
  context_state *context = context_of(config->stream);
  REQUIRE(parameters && parameters[0] && !extra, INVALID_VALUE, "%s takes one parameter", f->name);
  int overlaps = 0, cooperative = 0, result = check_shape(config, f, context);
  if (!result) result = read_attributes(config, &overlaps, &cooperative);
  if (result) return result;
  REQUIRE(!cooperative || config->grid[0] <= (unsigned)(context->processors ? context->processors : card_processors()),
          COOPERATIVE_LAUNCH_TOO_LARGE, "%s: %u blocks cannot all run at once", f->name, config->grid[0]);

  standin_launch *launch = &launches[launch_count++ % STANDIN_KEPT_LAUNCHES];
  *launch = (standin_launch){.stream = config->stream,
                             .context = context,
                             .device = context->device,
                             .blocks = (int)config->grid[0],
                             .threads = (int)config->block[0],
                             .cluster = f->cluster,
                             .shared_bytes = (int)config->shared_bytes,
                             .overlaps = overlaps,
                             .cooperative = cooperative,
                             .parameter_bytes = f->parameter_bytes};
  memcpy(launch->kernel, f->name, sizeof launch->kernel);
  memcpy(launch->parameters, parameters[0], (size_t)f->parameter_bytes);

  queue_work(config->stream);
  if (is_capturing(config->stream)) capture_launch(config->stream, f->name);
  if (is_capturing(config->stream) || named_by("STANDIN_BROKEN", f->name)) return SUCCESS;
  const char *fault = f->emulated ? emulate(f, launch, next_seed()) : NULL;
  if (!fault) return SUCCESS;
  (void)fprintf(stderr, "%s\n", fault);
  return refuse(LAUNCH_FAILED, "%s", fault);
}
