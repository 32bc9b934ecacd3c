// The parts of the DLPack ABI (version 1.3) that the extension reads.
#ifndef EG_PYTHON_DLPACK_H
#define EG_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum {
  DL_INT = 0,
  DL_UINT = 1,
  DL_FLOAT = 2,
  DL_BFLOAT = 4,
  DL_BOOL = 6,
  DL_E4M3FN = 10,
  DL_E5M2 = 12,
  DL_E8M0 = 14,
  DL_E2M1 = 17
};
enum { DL_MAJOR_VERSION = 1, DL_READ_ONLY = 1, DL_COPIED = 2 };

typedef struct dl_tensor {
  void *data;
  int32_t device_type, device_index;
  int32_t rank;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape;
  int64_t *strides;  // in elements; NULL means packed
  uint64_t byte_offset;
} dl_tensor;

// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with a bare dl_tensor.
typedef struct dl_versioned {
  uint32_t major, minor;
  void *manager;
  void (*deleter)(struct dl_versioned *);
  uint64_t flags;
  dl_tensor tensor;
} dl_versioned;

// What a type's __dlpack_c_exchange_api__ holds. The functions return nonzero with a Python exception set.
typedef struct dl_exchange {
  uint32_t major, minor;
  const struct dl_exchange *older;
  void *allocate, *export_owned, *import_owned;
  int (*borrow)(void *object, dl_tensor *view);
  int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} dl_exchange;

#endif
