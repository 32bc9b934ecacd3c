// What tests can ask of the stand-in driver, beyond the CUDA calls. docs/testing.md describes the whole.
#ifndef STANDIN_H
#define STANDIN_H

#include <stddef.h>
#include <stdint.h>

enum { STANDIN_DEVICES = 2, STANDIN_PARAMETER_BYTES = 4096, STANDIN_KEPT_LAUNCHES = 64 };

// Both devices become this card. epigemm asks once, so call it first, or set STANDIN_CAPABILITY and STANDIN_PROCESSORS.
void standin_configure(int capability, int processors);

// Fixes the order in which the next launches run their blocks, warps and copies. STANDIN_SEED gives the first seed.
void standin_seed(uint64_t seed);

// Lets kernels on the device touch a range of host memory, until it is released.
void standin_adopt(void *address, size_t bytes, int device);
void standin_release(void *address);

// A context with this many of the device's multiprocessors, which can hold clusters of up to that many blocks.
void *standin_create_context(int device, int processors, int most_cluster);

// As cuDevicePrimaryCtxReset: the context stays current, but is inactive until it is retained, and then has a new id.
void standin_reset(int device);

// Whether the last work on `stream` is ordered after the last on `earlier`. Work is a launch, or standin_queue_work.
int standin_follows(void *stream, void *earlier);
void standin_queue_work(void *stream);
void standin_forget_work(void);  // makes room: only 16 streams are told apart

// Why the last call that failed was refused, or what its kernel did wrong.
const char *standin_last_fault(void);

// Driver and NVRTC calls share one count. The call that brings it to `call` fails, as does that of STANDIN_FAIL_CALL.
int64_t standin_call_count(void);
void standin_fail_call(int64_t call);

// The name of the call that was made to fail, or "" if it has not come yet.
const char *standin_failed_call(void);

typedef enum standin_resource {
  STANDIN_ALLOCATIONS,
  STANDIN_MODULES,
  STANDIN_PUSHED_CONTEXTS,  // by the calling thread
  STANDIN_HANDLES,          // streams, events and graphs
} standin_resource;

int standin_live(standin_resource resource);

// What cuTensorMapEncodeTiled writes here.
typedef struct standin_tensor_map {
  uint64_t magic, address;
  uint64_t size[5], stride_bytes[5];
  uint16_t box[5];
  uint8_t rank, element_bytes, swizzle_bytes, type;
} standin_tensor_map;

#define STANDIN_TENSOR_MAP_MAGIC UINT64_C(0x50414d524f534e54)

typedef struct standin_launch {
  char kernel[256];
  void *stream, *context;
  int device, blocks, threads, cluster, shared_bytes, overlaps, cooperative, parameter_bytes;
  unsigned char parameters[STANDIN_PARAMETER_BYTES];
} standin_launch;

// Launches are numbered from 0. NULL for one that is yet to come, or no longer kept.
int64_t standin_launch_count(void);
const standin_launch *standin_launch_at(int64_t number);

#endif
