// A plan's GPU work as data: every size in it is a formula of the call's arguments. Emitted projects carry this file.
#ifndef EG_RUNTIME_CUDA_LAUNCH_H
#define EG_RUNTIME_CUDA_LAUNCH_H

#include "runtime/formula.h"

// A kernel takes one struct by value; fields and tensor maps are its members.
enum { EG_MAX_PARAMETER_BYTES = 4096 };

typedef struct eg_field {
  int offset, bytes;  // 4 or 8 bytes
  eg_sym value;
  bool is_nonce;  // in place of the value it gets a random number, another in each launch
} eg_field;

// A tiled TMA descriptor, innermost dimension first. It is left as zeros when a size is 0.
typedef struct eg_tensor_map {
  int offset;
  int element_bytes;
  int swizzle_bytes;    // 0, 32, 64 or 128
  bool rounds_to_tf32;  // as it loads; the tensor cores would truncate
  bool reads_ahead;     // L2 fetches 256 bytes at a time, not 128
  int rank;
  eg_sym address;
  eg_sym size[5], stride_bytes[5];  // stride_bytes[0] is not used
  eg_sym box[5];
} eg_tensor_map;

enum { EG_MOST_CLUSTER = 8 };  // the largest that is portable

// A launch with a one-dimensional grid. It is skipped for no blocks.
typedef struct eg_step {
  int kernel;
  eg_sym blocks;
  int threads, shared_bytes;
  int cluster;         // blocks in a cluster, or 1; the kernel declares it too, so the launch need not
  bool only_resident;  // it takes any number of clusters, and gets no more than the GPU runs at once
  int gang;            // each so many blocks wait for each other, which takes a cooperative launch; or 0
  bool overlaps;       // may start before the stream's last kernel ends, and waits for that itself
  int parameter_bytes;
  const eg_field *fields;
  int field_count;
  const eg_tensor_map *maps;
  int map_count;
} eg_step;

#endif
