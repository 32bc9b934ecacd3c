// The CUDA driver, opened at first use, and the GPUs that it sees. The declarations are our own, so that building
// needs no toolkit. Emitted projects carry this file.
#ifndef EG_RUNTIME_CUDA_DRIVER_H
#define EG_RUNTIME_CUDA_DRIVER_H

#include <stdbool.h>

#include "epigemm.h"

// Each has the value of the name in cuda.h that follows the EG_.
enum {
  EG_CUDA_SUCCESS = 0,
  EG_CUDA_ERROR_OUT_OF_MEMORY = 2,
  EG_CUDA_ERROR_NO_DEVICE = 100,
  EG_CUDA_ERROR_INVALID_IMAGE = 200,
  EG_CUDA_ERROR_INVALID_CONTEXT = 201,
  EG_CUDA_ERROR_NO_BINARY_FOR_GPU = 209,
  EG_CUDA_ERROR_UNSUPPORTED_PTX_VERSION = 222,
  EG_CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
  EG_CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE = 720,
  EG_CUDA_ERROR_NOT_SUPPORTED = 801,
  EG_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
  EG_CUDA_ERROR_INVALID_CLUSTER_SIZE = 912,
  EG_CU_DEV_RESOURCE_TYPE_SM = 1,
  EG_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
  EG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
  EG_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
  EG_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
  EG_CU_EVENT_DISABLE_TIMING = 2,
  EG_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  EG_CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
  EG_CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
  EG_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
  EG_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
  EG_CU_STREAM_NON_BLOCKING = 1,
  EG_CU_TENSOR_MAP_DATA_TYPE_UINT8 = 0,
  EG_CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
  EG_CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
  EG_CU_TENSOR_MAP_DATA_TYPE_UINT64 = 4,
  EG_CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 = 11,
  EG_CU_TENSOR_MAP_INTERLEAVE_NONE = 0,
  EG_CU_TENSOR_MAP_SWIZZLE_NONE = 0,
  EG_CU_TENSOR_MAP_SWIZZLE_32B = 1,
  EG_CU_TENSOR_MAP_SWIZZLE_64B = 2,
  EG_CU_TENSOR_MAP_SWIZZLE_128B = 3,
  EG_CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
  EG_CU_TENSOR_MAP_L2_PROMOTION_L2_256B = 3,
  EG_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE = 0,
};

// CUlaunchAttribute.
typedef struct eg_cu_launch_attribute {
  int id;
  union {
    int flag;
    unsigned cluster[3];
    int64_t padding[8];
  } value;
} eg_cu_launch_attribute;

// CUlaunchConfig.
typedef struct eg_cu_launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void *stream;
  eg_cu_launch_attribute *attributes;
  unsigned attribute_count;
} eg_cu_launch_config;

// CUdevResource, of the type EG_CU_DEV_RESOURCE_TYPE_SM.
typedef struct eg_cu_resource {
  _Alignas(8) unsigned char header[96];
  unsigned processors;
  unsigned char rest[44];
} eg_cu_resource;

// The exported symbols, each with its parameters. A suffix names one prototype for good, whatever the driver's age.
#define EG_DRIVER_FUNCTIONS(X)                                                                                      \
  X(cuInit, (unsigned flags))                                                                                       \
  X(cuDriverGetVersion, (int *version))                                                                             \
  X(cuGetErrorName, (int result, const char **name))                                                                \
  X(cuGetErrorString, (int result, const char **text))                                                              \
  X(cuDeviceGetCount, (int *count))                                                                                 \
  X(cuDeviceGet, (int *device, int index))                                                                          \
  X(cuDeviceGetAttribute, (int *value, int attribute, int device))                                                  \
  X(cuDeviceGetName, (char *name, int length, int device))                                                          \
  X(cuDeviceTotalMem_v2, (size_t * bytes, int device))                                                              \
  X(cuDevicePrimaryCtxRetain, (void **context, int device))                                                         \
  X(cuDevicePrimaryCtxGetState, (int device, unsigned *flags, int *active))                                         \
  X(cuCtxGetId, (void *context, unsigned long long *id))                                                            \
  X(cuCtxGetDevice, (int *device))                                                                                  \
  X(cuCtxGetCurrent, (void **context))                                                                              \
  X(cuCtxPushCurrent_v2, (void *context))                                                                           \
  X(cuCtxPopCurrent_v2, (void **context))                                                                           \
  X(cuCtxSynchronize, (void))                                                                                       \
  X(cuThreadExchangeStreamCaptureMode, (int *mode))                                                                 \
  X(cuLibraryLoadData, (void **library, const void *image, int *jit_options, void **jit_values, unsigned jit_count, \
                        int *options, void **values, unsigned count))                                               \
  X(cuLibraryUnload, (void *library))                                                                               \
  X(cuLibraryGetKernel, (void **kernel, void *library, const char *name))                                           \
  X(cuKernelGetFunction, (void **function, void *kernel))                                                           \
  X(cuKernelSetAttribute, (int attribute, int value, void *kernel, int device))                                     \
  X(cuOccupancyMaxActiveClusters, (int *count, void *function, const eg_cu_launch_config *config))                  \
  X(cuLaunchKernelEx, (const eg_cu_launch_config *config, void *function, void **parameters, void **extra))         \
  X(cuTensorMapEncodeTiled,                                                                                         \
    (void *map, int type, uint32_t rank, void *address, const uint64_t *sizes, const uint64_t *stride_bytes,        \
     const uint32_t *box, const uint32_t *element_strides, int interleave, int swizzle, int promotion, int fill))   \
  X(cuMemsetD32Async, (uint64_t address, unsigned value, size_t count, void *stream))                               \
  X(cuMemAlloc_v2, (uint64_t * address, size_t bytes))                                                              \
  X(cuMemFree_v2, (uint64_t address))                                                                               \
  X(cuStreamCreate, (void **stream, unsigned flags))                                                                \
  X(cuStreamDestroy_v2, (void *stream))                                                                             \
  X(cuStreamGetCtx, (void *stream, void **context))                                                                 \
  X(cuStreamWaitEvent, (void *stream, void *event, unsigned flags))                                                 \
  X(cuStreamSynchronize, (void *stream))                                                                            \
  X(cuStreamIsCapturing, (void *stream, int *status))                                                               \
  X(cuStreamBeginCapture_v2, (void *stream, int mode))                                                              \
  X(cuStreamEndCapture, (void *stream, void **graph))                                                               \
  X(cuGraphInstantiateWithFlags, (void **executable, void *graph, unsigned long long flags))                        \
  X(cuGraphDestroy, (void *graph))                                                                                  \
  X(cuGraphLaunch, (void *executable, void *stream))                                                                \
  X(cuGraphExecDestroy, (void *executable))                                                                         \
  X(cuEventCreate, (void **event, unsigned flags))                                                                  \
  X(cuEventDestroy_v2, (void *event))                                                                               \
  X(cuEventRecord, (void *event, void *stream))                                                                     \
  X(cuEventElapsedTime, (float *milliseconds, void *start, void *stop))                                             \
  X(cuMemcpyAsync, (uint64_t to, uint64_t from, size_t bytes, void *stream))                                        \
  X(cuMemcpy, (uint64_t to, uint64_t from, size_t bytes))

// NULL before CUDA 12.4, which brought green contexts.
#define EG_LATER_DRIVER_FUNCTIONS(X) X(cuCtxGetDevResource, (void *context, eg_cu_resource *resource, int type))

typedef struct eg_driver {
#define EG_DRIVER_MEMBER(name, parameters) int(*name) parameters;  // NOLINT(bugprone-macro-parentheses)
  EG_DRIVER_FUNCTIONS(EG_DRIVER_MEMBER)
  EG_LATER_DRIVER_FUNCTIONS(EG_DRIVER_MEMBER)
#undef EG_DRIVER_MEMBER
  int version;  // 12040 for CUDA 12.4
  int gpu_count;
} eg_driver;

enum { EG_MAX_GPUS = 64 };

typedef struct eg_gpu {
  const eg_driver *driver;
  int index, device;
  int capability;    // 90
  int processors;    // multiprocessors
  int shared_bytes;  // the most that one block may use
} eg_gpu;

// What these two give lives as long as the process. EG_UNAVAILABLE says what is missing. Neither makes a context.
eg_status eg_driver_open(const eg_driver **driver);
eg_status eg_gpu_open(int index, const eg_gpu **gpu);

// The newest CUDA that the driver supports, as in eg_driver; 0 without a driver. Does not initialise CUDA.
int eg_driver_version(void);

// Turns the result of the named driver call into a status and a message.
eg_status eg_driver_check(const eg_driver *driver, int result, const char *call);
#define EG_DRIVER_CALL(driver, name, ...) eg_driver_check(driver, (driver)->name(__VA_ARGS__), #name)

#endif
