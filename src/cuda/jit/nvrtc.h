// Compiles kernel source with NVRTC, which is opened at first use. The declarations are our own.
#ifndef EG_CUDA_JIT_NVRTC_H
#define EG_CUDA_JIT_NVRTC_H

#include <stdbool.h>

#include "cuda/jit/search.h"

// Each has the value of the name in nvrtc.h that follows the EG_.
enum { EG_NVRTC_SUCCESS = 0, EG_NVRTC_ERROR_OUT_OF_MEMORY = 1, EG_NVRTC_ERROR_INVALID_OPTION = 5 };

#define EG_NVRTC_FUNCTIONS(X)                                                                    \
  X(nvrtcVersion, (int *major, int *minor))                                                      \
  X(nvrtcCreateProgram, (void **program, const char *source, const char *name, int header_count, \
                         const char *const *headers, const char *const *header_names))           \
  X(nvrtcDestroyProgram, (void **program))                                                       \
  X(nvrtcCompileProgram, (void *program, int option_count, const char *const *options))          \
  X(nvrtcGetProgramLogSize, (void *program, size_t *bytes))                                      \
  X(nvrtcGetProgramLog, (void *program, char *log))                                              \
  X(nvrtcGetCUBINSize, (void *program, size_t *bytes))                                           \
  X(nvrtcGetCUBIN, (void *program, char *cubin))                                                 \
  X(nvrtcGetPTXSize, (void *program, size_t *bytes))                                             \
  X(nvrtcGetPTX, (void *program, char *ptx))

typedef struct eg_compile_job {
  const char *name, *source, *target;
  bool debug;     // add line information
  bool contract;  // let the compiler fuse a multiplication and an addition where it sees fit
} eg_compile_job;

// What the compiler made, in one block that the disk cache stores as it is. The cubin, the PTX and the log follow in
// that order; the sizes of the two texts include their final zero.
typedef struct eg_compiled {
  uint64_t cubin_bytes, ptx_bytes, log_bytes;
  _Alignas(16) char data[];
} eg_compiled;

size_t eg_compiled_bytes(const eg_compiled *compiled);

// Whether a block of this size, such as one read from the disk, holds all that it says it does.
bool eg_compiled_is_whole(const eg_compiled *compiled, size_t bytes);

// The caller frees the result. Threads may compile at the same time.
eg_status eg_nvrtc_compile(const eg_nvrtc_file *file, const eg_compile_job *job, eg_compiled **compiled);

// Everything that the result depends on, in memory that the caller frees; NULL if there is no memory.
char *eg_nvrtc_key(const eg_nvrtc_file *file, const eg_compile_job *job);

// How often the calling thread has run the compiler.
int eg_nvrtc_thread_compilations(void);

#endif
