// Devices, errors, and the counting and failing of calls.
#include "driver/driver.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int capability_now, processors_now;
static uint64_t seed_now;
static bool initialised;
static int64_t calls, failing_call;
static const char *failed_call = "";

static _Thread_local char fault[FAULT_BYTES];
static _Thread_local int fault_result;
static _Thread_local int capture_mode;

long standin_setting(const char *name, long otherwise) {
  const char *text = getenv(name);
  return text && *text ? strtol(text, NULL, 10) : otherwise;
}

__attribute__((constructor)) static void read_settings(void) {
  capability_now = (int)standin_setting("STANDIN_CAPABILITY", 90);
  processors_now = (int)standin_setting("STANDIN_PROCESSORS", 6);
  seed_now = (uint64_t)standin_setting("STANDIN_SEED", 1);
  failing_call = standin_setting("STANDIN_FAIL_CALL", 0);
}

int standin_lock(void) { return pthread_mutex_lock(&lock); }

void standin_unlock(const int *held) {
  (void)held;
  pthread_mutex_unlock(&lock);
}

int refuse(int result, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(fault, sizeof fault, format, arguments);
  va_end(arguments);
  return fault_result = result;
}

int standin_admit(const char *call, call_needs needs) {
  if (++calls == failing_call) {
    failed_call = call;
    return refuse(OUT_OF_MEMORY, "%s was made to fail", call);
  }
  REQUIRE(needs == NEEDS_NOTHING || initialised, NOT_INITIALIZED, "%s came before cuInit", call);
  if (needs != NEEDS_CONTEXT) return SUCCESS;
  REQUIRE(current_context(), INVALID_CONTEXT, "%s needs a current context", call);
  REQUIRE(current_context()->id, CONTEXT_IS_DESTROYED, "%s came in a context that was reset", call);
  return SUCCESS;
}

int card_capability(void) { return capability_now; }

int most_shared_bytes(int capability) {
  if (capability == 80 || capability == 87) return 163 * 1024;
  if (capability >= 90 && capability < 120) return 227 * 1024;
  return (capability < 80 ? 64 : 99) * 1024;
}

int card_processors(void) { return processors_now; }
uint64_t next_seed(void) { return seed_now++; }

void standin_configure(int capability, int processors) { capability_now = capability, processors_now = processors; }
void standin_seed(uint64_t seed) { seed_now = seed; }
const char *standin_last_fault(void) { return fault; }
int64_t standin_call_count(void) { return calls; }
void standin_fail_call(int64_t call) { failing_call = call, failed_call = ""; }
const char *standin_failed_call(void) { return failed_call; }

int standin_live(standin_resource resource) {
  HOLD_LOCK();
  if (resource == STANDIN_HANDLES) return handle_count();
  if (resource == STANDIN_PUSHED_CONTEXTS) return pushed_count();
  return resource == STANDIN_ALLOCATIONS ? allocation_count() : module_count();
}

int cuGetErrorName(int result, const char **name) {
#define NAME(error) \
  case error: *name = "CUDA_ERROR_" #error; return SUCCESS
  switch (result) {
    NAME(INVALID_VALUE);
    NAME(OUT_OF_MEMORY);
    NAME(NOT_INITIALIZED);
    NAME(INVALID_DEVICE);
    NAME(INVALID_IMAGE);
    NAME(INVALID_CONTEXT);
    NAME(NO_BINARY_FOR_GPU);
    NAME(INVALID_HANDLE);
    NAME(NOT_FOUND);
    NAME(ILLEGAL_ADDRESS);
    NAME(CONTEXT_IS_DESTROYED);
    NAME(LAUNCH_FAILED);
    NAME(COOPERATIVE_LAUNCH_TOO_LARGE);
    NAME(NOT_SUPPORTED);
    NAME(STREAM_CAPTURE_ISOLATION);
    NAME(INVALID_CLUSTER_SIZE);
    default: *name = NULL; return INVALID_VALUE;
  }
}

// The reason stands in for the description, so that it reaches the failing test's message.
int cuGetErrorString(int result, const char **text) {
  if (result != fault_result) return cuGetErrorName(result, text);
  *text = fault;
  return SUCCESS;
}

int cuInit(unsigned flags) {
  ENTER(NEEDS_NOTHING);
  REQUIRE(flags == 0, INVALID_VALUE, "cuInit takes no flags");
  initialised = true;
  return SUCCESS;
}

int cuDriverGetVersion(int *version) {
  ENTER(NEEDS_NOTHING);
  *version = (int)standin_setting("STANDIN_VERSION", 13000);
  return SUCCESS;
}

int cuDeviceGetCount(int *count) {
  ENTER(NEEDS_INIT);
  *count = STANDIN_DEVICES;
  return SUCCESS;
}

int cuDeviceGet(int *device, int index) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(index);
  *device = index;
  return SUCCESS;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(device);
  switch (attribute) {
    case EG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = processors_now; break;
    case EG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = capability_now / 10; break;
    case EG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = capability_now % 10; break;
    case EG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = most_shared_bytes(capability_now); break;
    default: return refuse(INVALID_VALUE, "the stand-in lacks device attribute %d", attribute);
  }
  return SUCCESS;
}

int cuDeviceGetName(char *name, int length, int device) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(device);
  (void)snprintf(name, (size_t)length, "Stand-in GPU %d", device);
  return SUCCESS;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  ENTER(NEEDS_INIT);
  REQUIRE_DEVICE(device);
  *bytes = MEMORY_BYTES;
  return SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  ENTER(NEEDS_INIT);
  REQUIRE(*mode >= 0 && *mode <= EG_CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "no capture mode is %d", *mode);
  const int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return SUCCESS;
}
