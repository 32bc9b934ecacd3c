// The GPU's instructions, as functions of the emulator. Kernels include this file, so it includes nothing.
// An `unsigned` address is one in the shared::cluster window, which contains each block's shared::cta window.
#ifndef STANDIN_INSTRUCTIONS_H
#define STANDIN_INSTRUCTIONS_H

#ifdef __cplusplus
extern "C" {
#endif

// Each compiled module exports one, as standin_entry.
typedef struct standin_kernel {
  const char *name;
  void (*run)(const void *parameters);
  int parameter_bytes;
  int capability, specific;     // 90 and 1 for sm_90a
  const int *bounds, *cluster;  // the arguments of __launch_bounds__ and __cluster_dims__, or null
  const char *begin, *end;      // of the module in memory
} standin_kernel;

// Ends the launch with this message.
void standin_fault(const char *message) __attribute__((noreturn));

typedef enum standin_special {
  STANDIN_THREAD,
  STANDIN_BLOCK,
  STANDIN_THREADS,
  STANDIN_BLOCKS,
} standin_special;

unsigned standin_special_register(standin_special which);

// Lets other warps run, as a thread that polls memory must.
void standin_yield(void);

void standin_grid_dependency_wait(void);
void standin_set_registers(int count, int increase);

// Memory.
void *standin_dynamic_shared(void);
unsigned standin_shared_address(const void *pointer);
void *standin_shared_pointer(unsigned address);
unsigned standin_map_to_rank(unsigned address, unsigned rank);
void standin_access(const volatile void *pointer, unsigned bytes, int writes);  // checks one that is naturally aligned
void standin_fence_async_proxy(void);

// Warps. All lanes that have not exited take part.
void standin_sync_warp(void);
unsigned standin_shuffle(unsigned value, int source_lane);
void standin_load_matrices(unsigned *registers, int count, int transposed, unsigned address);
void standin_store_matrices(const unsigned *registers, int count, int transposed, unsigned address);

// Barriers. A named barrier with 0 threads awaits the whole block.
void standin_named_barrier(unsigned id, unsigned threads, int waits);
void standin_cluster_arrive(void);
void standin_cluster_wait(void);
void standin_mbarrier_init(unsigned barrier, unsigned count);
void standin_mbarrier_arrive(unsigned barrier, unsigned expected_bytes);
void standin_mbarrier_complete(unsigned barrier, unsigned bytes);
int standin_mbarrier_test(unsigned barrier, unsigned parity);
void standin_mbarrier_wait(unsigned barrier, unsigned parity);

// cp.async: `bytes` are written, of which `source_bytes` are read and the rest are zeros.
void standin_copy_async(unsigned to, const void *from, unsigned bytes, unsigned source_bytes);
void standin_copy_commit(void);
void standin_copy_wait(int pending_groups);
void standin_copy_arrive(unsigned barrier);

// cp.async.bulk. A load with `ranks` of 0 is not a multicast.
void standin_tensor_load(unsigned to, const void *map, int rank, const int *at, unsigned barrier, unsigned ranks);
void standin_tensor_store(unsigned from, const void *map, int rank, const int *at);
void standin_tensor_prefetch(const void *map, int rank, const int *at);
void standin_bulk_commit(void);
void standin_bulk_wait(int pending_groups, int reads_only);

// Tensor cores. Accumulators are s32 for the integer types, else f32.
typedef enum standin_type {
  STANDIN_F16,
  STANDIN_BF16,
  STANDIN_TF32,
  STANDIN_E4M3,
  STANDIN_E5M2,
  STANDIN_S8,
  STANDIN_U8,
} standin_type;

// mma.sync.m16n8, 32 bytes deep.
void standin_mma(standin_type a_type, standin_type b_type, void *d, const unsigned *a, const unsigned *b);

typedef struct standin_wgmma_operands {
  standin_type a_type, b_type;
  int n;
  void *d;
  const unsigned *a_registers;  // or NULL, for a_descriptor
  unsigned long long a_descriptor, b_descriptor;
  int accumulates, a_transposed, b_transposed;
} standin_wgmma_operands;

void standin_wgmma(const standin_wgmma_operands *operands);
void standin_wgmma_fence(void);
void standin_wgmma_commit(void);
void standin_wgmma_wait(int pending_groups);

// Conversions of the 16-bit and 8-bit floating types. Narrowing rounds to nearest even.
float standin_widen(standin_type type, unsigned bits);
unsigned standin_narrow(standin_type type, float value, int saturates);

#ifdef __cplusplus
}
#endif

#endif
