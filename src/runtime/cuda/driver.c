#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/error.h"

enum { OLDEST_DRIVER = 12000 };

typedef struct gpu_state {
  eg_gpu gpu;
  atomic_bool described;
} gpu_state;

// The lock guards each first use. What an atomic flag announces is then read without it.
static pthread_mutex_t driver_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t driver_fork_watch = PTHREAD_ONCE_INIT;
static eg_driver the_driver;
static gpu_state gpu_states[EG_MAX_GPUS];
static bool driver_loaded, driver_inherited;
static atomic_bool driver_started;

static void unlock_driver(void) { pthread_mutex_unlock(&driver_lock); }

// Runs in a forked child. The lock is not taken before a fork, because cuInit itself may fork.
static void disown_driver(void) {
  driver_inherited = driver_started;
  pthread_mutex_init(&driver_lock, NULL);
}

static void watch_driver_forks(void) { pthread_atfork(NULL, NULL, disown_driver); }

static void lock_driver(void) {
  pthread_once(&driver_fork_watch, watch_driver_forks);
  pthread_mutex_lock(&driver_lock);
}

static eg_status refuse_inherited_driver(void) {
  return eg_fail(EG_UNAVAILABLE,
                 "CUDA cannot be used in a forked child once the parent has used it; start the child with exec "
                 "(in Python, the 'spawn' start method)");
}

eg_status eg_driver_check(const eg_driver *driver, int result, const char *call) {
  if (result == EG_CUDA_SUCCESS) return EG_OK;
  const char *name = NULL, *text = NULL;
  driver->cuGetErrorName(result, &name);
  driver->cuGetErrorString(result, &text);
  return eg_fail(result == EG_CUDA_ERROR_OUT_OF_MEMORY ? EG_NO_MEMORY : EG_DEVICE_ERROR, "%s failed with %s (%d): %s",
                 call, name ? name : "an error", result, text ? text : "the driver does not describe it");
}

// Returns the name of a function that is missing, or NULL.
static const char *find_driver_functions(void *library) {
  static const struct {
    const char *name;
    void *slot;
    bool optional;
  } functions[] = {
#define EG_DRIVER_SLOT(name, parameters) {#name, (void *)&the_driver.name, false},
#define EG_LATER_DRIVER_SLOT(name, parameters) {#name, (void *)&the_driver.name, true},
      EG_DRIVER_FUNCTIONS(EG_DRIVER_SLOT) EG_LATER_DRIVER_FUNCTIONS(EG_LATER_DRIVER_SLOT)
#undef EG_DRIVER_SLOT
#undef EG_LATER_DRIVER_SLOT
  };
  const char *missing = NULL;
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *address = dlsym(library, functions[i].name);
    memcpy(functions[i].slot, (const void *)&address, sizeof address);
    if (!address && !functions[i].optional) missing = functions[i].name;
  }
  return missing;
}

static eg_status load_driver(void) {
  if (driver_loaded) return EG_OK;
  const char *path = getenv("EPIGEMM_DRIVER");
  bool chosen = path && *path;
  if (!chosen) path = "libcuda.so.1";  // the name without a version may be a toolkit's stub
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return eg_fail(EG_UNAVAILABLE, "no CUDA driver (%s); %s", dlerror(),
                   chosen ? "EPIGEMM_DRIVER must be the path of libcuda" : "install NVIDIA's driver, 525 or later");
  }
  const char *missing = find_driver_functions(library);
  int version = 0;
  if (the_driver.cuDriverGetVersion) the_driver.cuDriverGetVersion(&version);
  if (version > 0 && version < OLDEST_DRIVER) {
    return eg_fail(EG_UNAVAILABLE, "the driver supports only CUDA %d.%d; install NVIDIA's driver, 525 or later",
                   version / 1000, version % 1000 / 10);
  }
  if (missing) return eg_fail(EG_UNAVAILABLE, "%s lacks %s; install NVIDIA's driver, 525 or later", path, missing);
  the_driver.version = version;
  driver_loaded = version > 0;
  return driver_loaded ? EG_OK : eg_fail(EG_UNAVAILABLE, "%s reports no version; install NVIDIA's driver", path);
}

static eg_status start_driver(void) {
  if (driver_started) return EG_OK;
  eg_status status = load_driver();
  if (status) return status;
  int result = the_driver.cuInit(0), count = 0;
  if (result == EG_CUDA_SUCCESS) result = the_driver.cuDeviceGetCount(&count);
  if (result == EG_CUDA_ERROR_NO_DEVICE || (result == EG_CUDA_SUCCESS && count == 0)) {
    return eg_fail(EG_UNAVAILABLE, "the CUDA driver sees no GPU (CUDA_VISIBLE_DEVICES may hide them)");
  }
  if (eg_driver_check(&the_driver, result, "starting CUDA")) return EG_UNAVAILABLE;
  the_driver.gpu_count = count < EG_MAX_GPUS ? count : EG_MAX_GPUS;
  driver_started = true;
  return EG_OK;
}

eg_status eg_driver_open(const eg_driver **driver) {
  *driver = &the_driver;
  if (driver_started) return driver_inherited ? refuse_inherited_driver() : EG_OK;
  lock_driver();
  eg_status status = start_driver();
  unlock_driver();
  return status;
}

int eg_driver_version(void) {
  lock_driver();
  int version = load_driver() ? 0 : the_driver.version;
  unlock_driver();
  return version;
}

static eg_status describe_gpu(gpu_state *state, int index) {
  if (state->described) return EG_OK;
  eg_gpu gpu = {&the_driver, index};
  int major = 0, minor = 0;
  const struct {
    int attribute;
    int *value;
  } facts[] = {
      {EG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {EG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {EG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &gpu.processors},
      {EG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &gpu.shared_bytes},
  };
  eg_status status = EG_DRIVER_CALL(&the_driver, cuDeviceGet, &gpu.device, index);
  for (size_t i = 0; i < sizeof facts / sizeof *facts && !status; i++) {
    status = EG_DRIVER_CALL(&the_driver, cuDeviceGetAttribute, facts[i].value, facts[i].attribute, gpu.device);
  }
  if (status) return status;
  gpu.capability = 10 * major + minor;
  state->gpu = gpu;
  state->described = true;
  return EG_OK;
}

eg_status eg_gpu_open(int index, const eg_gpu **gpu) {
  const eg_driver *driver;
  *gpu = NULL;
  eg_status status = eg_driver_open(&driver);
  if (status) return status;
  if (index < 0 || index >= driver->gpu_count) {
    eg_fail(EG_INVALID, "there is no GPU %d: the driver sees %d", index, driver->gpu_count);
    return EG_INVALID;
  }
  gpu_state *state = &gpu_states[index];
  if (!state->described) {
    lock_driver();
    status = describe_gpu(state, index);
    unlock_driver();
  }
  *gpu = &state->gpu;
  return status;
}
