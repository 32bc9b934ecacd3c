#include "runtime/cuda/launcher.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "runtime/error.h"

// ---- Loading ----

static eg_status check_binary_fits(const eg_binary *binary, const eg_gpu *gpu) {
  int major = gpu->capability / 10, minor = gpu->capability % 10;
  if (binary->exclusive ? gpu->capability != binary->capability : gpu->capability < binary->capability) {
    return eg_fail(EG_UNSUPPORTED, "code for %s needs compute capability %d.%d%s, but GPU %d has %d.%d", binary->target,
                   binary->capability / 10, binary->capability % 10, binary->exclusive ? " exactly" : " or later",
                   gpu->index, major, minor);
  }
  if (binary->shared_bytes > gpu->shared_bytes) {
    return eg_fail(EG_UNSUPPORTED,
                   "%s, made for %s, needs %d bytes of shared memory, but GPU %d (compute capability %d.%d) has %d; "
                   "choose that GPU's own target",
                   binary->name, binary->target, binary->shared_bytes, gpu->index, major, minor, gpu->shared_bytes);
  }
  return EG_OK;
}

// The driver's last call, and its result.
typedef struct outcome {
  const char *call;
  int result;
} outcome;
#define EG_OUTCOME(driver, name, ...) ((outcome){#name, (driver)->name(__VA_ARGS__)})

// Asking for the function ends lazy loading in the current context, so a wrong image is refused here, and the first
// launch has nothing left to do.
static outcome load_image(const eg_binary *binary, const void *image, const eg_gpu *gpu, void **kernel) {
  const eg_driver *driver = gpu->driver;
  void *library = NULL, *found = NULL, *function = NULL;
  outcome last = EG_OUTCOME(driver, cuLibraryLoadData, &library, image, NULL, NULL, 0, NULL, NULL, 0);
  if (last.result) return last;
  last = EG_OUTCOME(driver, cuLibraryGetKernel, &found, library, binary->name);
  if (!last.result && binary->shared_bytes > 0) {
    last = EG_OUTCOME(driver, cuKernelSetAttribute, EG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                      binary->shared_bytes, found, gpu->device);
  }
  if (!last.result) last = EG_OUTCOME(driver, cuKernelGetFunction, &function, found);
  if (last.result) driver->cuLibraryUnload(library);
  *kernel = last.result ? NULL : found;
  return last;
}

// A cubin serves later GPUs of its own generation. For the others the driver compiles the PTX.
static eg_status load_kernel(const eg_binary *binary, const eg_gpu *gpu, void **kernel) {
  const eg_driver *driver = gpu->driver;
  outcome last = {.result = EG_CUDA_ERROR_NO_BINARY_FOR_GPU};
  if (gpu->capability / 10 == binary->capability / 10) last = load_image(binary, binary->cubin, gpu, kernel);
  if (last.result == EG_CUDA_ERROR_NO_BINARY_FOR_GPU) last = load_image(binary, binary->ptx, gpu, kernel);
  if (last.result == EG_CUDA_ERROR_UNSUPPORTED_PTX_VERSION || last.result == EG_CUDA_ERROR_INVALID_IMAGE) {
    return eg_fail(EG_UNAVAILABLE,
                   "the driver, which supports CUDA %d.%d, cannot read %s (error %d); update the driver, or compile "
                   "with an NVRTC that is no newer than it",
                   driver->version / 1000, driver->version % 1000 / 10, binary->name, last.result);
  }
  return eg_driver_check(driver, last.result, last.call);
}

eg_status eg_binary_load(const eg_binary *binary, const eg_gpu *gpu, void **kernel) {
  eg_context context;
  EG_TRY(check_binary_fits(binary, gpu));
  EG_TRY(eg_context_enter(gpu, NULL, &context));
  // A graph capture, on this thread or another, forbids loading unless this thread's mode is relaxed.
  int mode = EG_CU_STREAM_CAPTURE_MODE_RELAXED;
  eg_status status = EG_DRIVER_CALL(gpu->driver, cuThreadExchangeStreamCaptureMode, &mode);
  if (!status) {
    status = load_kernel(binary, gpu, kernel);
    gpu->driver->cuThreadExchangeStreamCaptureMode(&mode);
  }
  eg_context_leave(&context);
  return status;
}

// ---- Launching ----

static int tensor_map_type(const eg_tensor_map *map) {
  if (map->rounds_to_tf32) return EG_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  switch (map->element_bytes) {
    case 1: return EG_CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2: return EG_CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4: return EG_CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return EG_CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

static int tensor_map_swizzle(int bytes) {
  switch (bytes) {
    case 32: return EG_CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return EG_CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return EG_CU_TENSOR_MAP_SWIZZLE_128B;
    default: return EG_CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

static eg_status encode_tensor_map(const eg_driver *driver, const eg_tensor_map *map, const int64_t *values,
                                   unsigned char *parameters) {
  static const uint32_t every_element[5] = {1, 1, 1, 1, 1};
  uint64_t sizes[5] = {0}, stride_bytes[5] = {0};
  uint32_t box[5] = {0};
  for (int axis = 0; axis < map->rank; axis++) {
    sizes[axis] = (uint64_t)values[map->size[axis]];
    if (sizes[axis] == 0) return EG_OK;
    if (axis > 0) stride_bytes[axis - 1] = (uint64_t)values[map->stride_bytes[axis]];
    box[axis] = (uint32_t)values[map->box[axis]];
  }
  void *address = (void *)(uintptr_t)values[map->address];  // NOLINT(performance-no-int-to-ptr)
  int promotion = map->reads_ahead ? EG_CU_TENSOR_MAP_L2_PROMOTION_L2_256B : EG_CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  return EG_DRIVER_CALL(driver, cuTensorMapEncodeTiled, parameters + map->offset, tensor_map_type(map),
                        (uint32_t)map->rank, address, sizes, stride_bytes, box, every_element,
                        EG_CU_TENSOR_MAP_INTERLEAVE_NONE, tensor_map_swizzle(map->swizzle_bytes), promotion,
                        EG_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static eg_cu_launch_config configure_launch(const eg_step *step, const int64_t *values, void *stream) {
  return (eg_cu_launch_config){
      .grid = {(unsigned)values[step->blocks], 1, 1},
      .block = {(unsigned)step->threads, 1, 1},
      .shared_bytes = (unsigned)step->shared_bytes,
      .stream = stream,
  };
}

static eg_status refuse_clusters(const eg_step *step) {
  return eg_fail(EG_UNSUPPORTED,
                 "the kernel runs in clusters of %d blocks, which this context's part of the GPU cannot hold; plan "
                 "with the option deny='_split|_pair|_spread', or split the GPU into co-scheduled multiprocessors",
                 step->cluster);
}

// A cluster's blocks run at once, on multiprocessors that lie together. A green context may have too few of those.
static eg_status count_resident(const eg_launch *launch, const eg_step *step, const int64_t *values, void *stream,
                                int *count) {
  const eg_driver *driver = launch->context->gpu->driver;
  eg_cu_launch_attribute size = {EG_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 {.cluster = {(unsigned)step->cluster, 1, 1}}};
  eg_cu_launch_config config = configure_launch(step, values, stream);
  config.attributes = &size;
  config.attribute_count = 1;
  void *function = NULL;
  *count = 0;
  EG_TRY(EG_DRIVER_CALL(driver, cuKernelGetFunction, &function, launch->functions[step->kernel]));
  const int result = driver->cuOccupancyMaxActiveClusters(count, function, &config);
  if (result != EG_CUDA_ERROR_INVALID_CLUSTER_SIZE) {
    EG_TRY(eg_driver_check(driver, result, "cuOccupancyMaxActiveClusters"));
  }
  return *count > 0 ? EG_OK : refuse_clusters(step);
}

static bool is_partition(const eg_context *context) { return eg_withheld(context) > 0; }

// Clusters past the resident ones would start only when others end, and double the time. Each of these kernels' blocks
// fills a multiprocessor, so a whole GPU is asked once for each size of cluster.
static eg_status keep_to_resident(const eg_launch *launch, const eg_step *step, const int64_t *values,
                                  eg_cu_launch_config *config) {
  static atomic_int counts[EG_MAX_GPUS][EG_MOST_CLUSTER + 1];
  atomic_int *known = is_partition(launch->context) ? NULL : &counts[launch->context->gpu->index][step->cluster];
  int count = known ? atomic_load(known) : 0;
  if (count == 0) {
    EG_TRY(count_resident(launch, step, values, config->stream, &count));
    if (known) atomic_store(known, count);
  }
  const unsigned blocks = (unsigned)(count * step->cluster);
  if (config->grid[0] > blocks) config->grid[0] = blocks;
  return EG_OK;
}

// Kernels tell their counters from whatever else a workspace holds by 62 random bits (kernels/schedule/arrivals.cuh).
// The bits above keep a nonce far from 0, and from wrapping.
static int64_t draw_nonce(void) {
  static const uint64_t odd = UINT64_C(0xD6E8FEB86659FD93);
  static atomic_uint_least64_t draws;
  struct timespec now = {0};
  (void)timespec_get(&now, TIME_UTC);
  const uint64_t sources[] = {atomic_fetch_add(&draws, 1), (uint64_t)now.tv_sec, (uint64_t)now.tv_nsec,
                              (uintptr_t)&draws};
  uint64_t bits = 0;
  for (size_t i = 0; i < sizeof sources / sizeof *sources; i++) {
    bits = (bits ^ sources[i]) * odd;
    bits = (bits ^ bits >> 32) * odd;
    bits ^= bits >> 32;
  }
  return (int64_t)(bits >> 2 | UINT64_C(1) << 62);
}

static eg_status refuse_gang(const eg_step *step) {
  return eg_fail(EG_UNSUPPORTED,
                 "the kernel needs gangs of %d blocks to run at once, which this context's part of the GPU cannot do; "
                 "plan with the option deny='_gang'",
                 step->gang);
}

// A cooperative launch starts only once all its blocks can run, so none waits for one that never starts.
static eg_status keep_to_gangs(const eg_step *step, eg_cu_launch_config *config) {
  config->grid[0] -= config->grid[0] % (unsigned)step->gang;
  config->attributes[0] = (eg_cu_launch_attribute){EG_CU_LAUNCH_ATTRIBUTE_COOPERATIVE, {.flag = 1}};
  config->attribute_count = 1;
  return config->grid[0] > 0 ? EG_OK : refuse_gang(step);
}

static eg_status launch_kernel(const eg_launch *launch, const eg_step *step, const int64_t *values, bool overlap,
                               void *stream) {
  const eg_driver *driver = launch->context->gpu->driver;
  _Alignas(128) unsigned char parameters[EG_MAX_PARAMETER_BYTES];
  memset(parameters, 0, (size_t)step->parameter_bytes);
  for (int i = 0; i < step->field_count; i++) {
    const eg_field *field = &step->fields[i];
    int64_t wide = field->is_nonce ? draw_nonce() : values[field->value];
    uint32_t narrow = (uint32_t)wide;
    if (field->bytes == sizeof wide) {
      memcpy(parameters + field->offset, &wide, sizeof wide);
    } else {
      memcpy(parameters + field->offset, &narrow, sizeof narrow);
    }
  }
  for (int i = 0; i < step->map_count; i++) {
    eg_status status = encode_tensor_map(driver, &step->maps[i], values, parameters);
    if (status) return status;
  }
  eg_cu_launch_attribute attribute = {EG_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, {.flag = 1}};
  eg_cu_launch_config config = configure_launch(step, values, stream);
  config.attributes = &attribute;
  config.attribute_count = overlap;
  if (step->only_resident) EG_TRY(keep_to_resident(launch, step, values, &config));
  if (step->gang) EG_TRY(keep_to_gangs(step, &config));
  void *arguments[] = {parameters};
  void *function = NULL;
  EG_TRY(eg_context_function(launch->context, launch->functions[step->kernel], &function));
  const int result = driver->cuLaunchKernelEx(&config, function, arguments, NULL);
  if (result == EG_CUDA_ERROR_INVALID_CLUSTER_SIZE) return refuse_clusters(step);
  if (result == EG_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE) return refuse_gang(step);
  return eg_driver_check(driver, result, "cuLaunchKernelEx");
}

static eg_status queue_steps(const eg_launch *launch, const int64_t *values, void *stream) {
  const eg_driver *driver = launch->context->gpu->driver;
  // Overlap needs Hopper, and to be captured in a graph it needs CUDA 12.3.
  bool can_overlap = launch->context->gpu->capability >= 90 && driver->version >= 12030;
  eg_status status = EG_OK;
  for (int i = 0; i < launch->step_count && !status; i++) {
    const eg_step *step = &launch->steps[i];
    if (launch->print_step) launch->print_step(step, i, values);
    if (values[step->blocks] > 0) status = launch_kernel(launch, step, values, step->overlaps && can_overlap, stream);
  }
  return status;
}

eg_status eg_launch_steps(const eg_launch *launch, const int64_t *values, void *stream) {
  const bool in_partition = is_partition(launch->context);
  for (int i = 0; i < launch->step_count; i++) {
    const eg_step *step = &launch->steps[i];
    if (values[step->blocks] <= 0) continue;
    if (values[step->blocks] > INT32_MAX) {
      return eg_fail(EG_UNSUPPORTED, "these sizes need %" PRId64 " blocks, more than one launch can have",
                     values[step->blocks]);
    }
    int resident = 0;
    if (in_partition && step->cluster > 1) EG_TRY(count_resident(launch, step, values, stream, &resident));
  }
  return queue_steps(launch, values, stream);
}
