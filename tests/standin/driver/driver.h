// What the parts of the stand-in driver share.
#ifndef STANDIN_DRIVER_H
#define STANDIN_DRIVER_H

#include <stdbool.h>

#include "emulator/instructions.h"
#include "runtime/cuda/driver.h"
#include "standin.h"

#define DECLARE_CALL(name, parameters) int name parameters;
EG_DRIVER_FUNCTIONS(DECLARE_CALL)
EG_LATER_DRIVER_FUNCTIONS(DECLARE_CALL)
#undef DECLARE_CALL

// The values of CUresult.
enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_CONTEXT = 201,
  NO_BINARY_FOR_GPU = 209,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  ILLEGAL_ADDRESS = 700,
  CONTEXT_IS_DESTROYED = 709,
  LAUNCH_FAILED = 719,
  COOPERATIVE_LAUNCH_TOO_LARGE = 720,
  NOT_SUPPORTED = 801,
  STREAM_CAPTURE_ISOLATION = 905,
  INVALID_CLUSTER_SIZE = 912,
};

typedef enum call_needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT } call_needs;

// The number in an environment variable.
long standin_setting(const char *name, long otherwise);

// One lock covers the whole driver. These hold it until the enclosing function returns.
int standin_lock(void);
void standin_unlock(const int *held);
#define HOLD_LOCK() const int held __attribute__((cleanup(standin_unlock), unused)) = standin_lock()

// Counts the call, and gives the error that it must return, if any.
int standin_admit(const char *call, call_needs needs);
#define ENTER(needs)                                    \
  HOLD_LOCK();                                          \
  const int admission = standin_admit(__func__, needs); \
  if (admission) return admission

// Keeps the reason for standin_last_fault, and returns `result`.
int refuse(int result, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define REQUIRE(condition, result, ...) \
  if (!(condition)) return refuse(result, __VA_ARGS__), (result)

enum { DEFAULT_SHARED_BYTES = 48 * 1024, FAULT_BYTES = 16384 };
enum { POISON = 0xFF };  // a NaN in every floating type
#define MEMORY_BYTES ((size_t)16 << 30)

int card_capability(void);
int most_shared_bytes(int capability);  // for one block
int card_processors(void);
uint64_t next_seed(void);

#define REQUIRE_DEVICE(device) \
  REQUIRE((device) >= 0 && (device) < STANDIN_DEVICES, INVALID_DEVICE, "there is no device %d", device)

typedef struct context_state {
  unsigned long long id;  // 0 while it is inactive
  int device;
  int processors, most_cluster;  // 0 for the whole card's
} context_state;

context_state *current_context(void);  // NULL without one
int current_device(void);              // -1 without a context
int pushed_count(void);
bool holds_cluster(const context_state *context, int blocks);

// The device that has all of these bytes in one allocation, or -1.
int memory_owner(uintptr_t address, size_t bytes);
int allocation_count(void);

// Streams, events and graphs.
int handle_count(void);
context_state *context_of(const void *stream);
void queue_work(const void *stream);
bool is_capturing(const void *stream);
void capture_launch(void *stream, const char *kernel);

// Whether the environment variable holds the end of the kernel's name.
bool named_by(const char *variable, const char *kernel);

typedef struct function {
  char name[256];
  int parameter_bytes, max_threads, cluster;
  int static_shared_bytes, dynamic_shared_limit[STANDIN_DEVICES];
  const standin_kernel *emulated;  // NULL for real GPU code, which is not run
  const unsigned char *image;
  size_t image_bytes;
} function;

bool function_is_loaded(const function *f);
int module_count(void);

// Starts the stand-in NVRTC's "PTX". A shared object follows, each half of a byte as a letter from 'a'.
#define OBJECT_AS_TEXT "// shared object: "

// Reading NVIDIA's ELF files and PTX. The describe functions are false if there is no such kernel.
size_t elf_bytes(const void *image);
bool elf_is_cubin(const void *image);
int cubin_capability(const void *image);
bool cubin_describe(const void *image, function *f);
int ptx_capability(const char *text, bool *specific);
bool ptx_describe(const char *text, function *f);

#endif
