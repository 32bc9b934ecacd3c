// The part of PyTorch's stable C interface that the operators use. Its own headers are C++, and looking the functions
// up at run time means that building needs no PyTorch.
#ifndef EG_RUNTIME_TORCH_SHIM_H
#define EG_RUNTIME_TORCH_SHIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Finds its arguments on the stack, owns the tensors, lists and strings among them, and leaves its results there from
// slot 0.
typedef void eg_torch_kernel(uint64_t *stack, uint64_t argument_count, uint64_t result_count);

// Those that return int32_t give 0 for success, except the first two. aoti_torch_check throws a C++ exception.
#define EG_TORCH_FUNCTIONS(X)                                                                                        \
  X(int32_t, aoti_torch_device_type_cpu, (void))                                                                     \
  X(int32_t, aoti_torch_device_type_cuda, (void))                                                                    \
  X(int32_t, aoti_torch_get_data_ptr, (void *tensor, void **data))                                                   \
  X(int32_t, aoti_torch_get_dim, (void *tensor, int64_t *rank))                                                      \
  X(int32_t, aoti_torch_get_sizes, (void *tensor, int64_t **sizes))                                                  \
  X(int32_t, aoti_torch_get_strides, (void *tensor, int64_t **strides))                                              \
  X(int32_t, aoti_torch_get_dtype, (void *tensor, int32_t *dtype))                                                   \
  X(int32_t, aoti_torch_get_device_type, (void *tensor, int32_t *type))                                              \
  X(int32_t, aoti_torch_get_device_index, (void *tensor, int32_t *index))                                            \
  X(int32_t, aoti_torch_empty_strided,                                                                               \
    (int64_t rank, const int64_t *sizes, const int64_t *strides, int32_t dtype, int32_t device_type, int32_t index,  \
     void **tensor))                                                                                                 \
  X(int32_t, aoti_torch_delete_tensor_object, (void *tensor))                                                        \
  X(int32_t, aoti_torch_get_current_cuda_stream, (int32_t index, void **stream))                                     \
  X(int32_t, torch_new_list_reserve_size, (size_t size, void **list))                                                \
  X(int32_t, torch_list_size, (void *list, size_t *size))                                                            \
  X(int32_t, torch_list_get_item, (void *list, size_t index, uint64_t *item))                                        \
  X(int32_t, torch_list_push_back, (void *list, uint64_t item))                                                      \
  X(int32_t, torch_delete_list, (void *list))                                                                        \
  X(int32_t, torch_string_c_str, (void *string, const char **text))                                                  \
  X(int32_t, torch_string_length, (void *string, size_t *length))                                                    \
  X(int32_t, torch_delete_string, (void *string))                                                                    \
  X(int32_t, aoti_torch_library_init_fragment, (const char *space, const char *file, uint32_t line, void **library)) \
  X(int32_t, aoti_torch_library_def, (void *library, const char *schema))                                            \
  X(int32_t, aoti_torch_library_init_impl,                                                                           \
    (const char *space, const char *key, const char *file, uint32_t line, void **library))                           \
  X(int32_t, torch_library_impl, (void *library, const char *name, eg_torch_kernel *kernel, uint64_t version))       \
  X(void, aoti_torch_check, (bool holds, const char *function, const char *file, uint32_t line, const char *message))

// Each aoti_torch_dtype_* function gives PyTorch's number for a type.
#define EG_TORCH_TYPES(X)   \
  X(EG_F32, float32)        \
  X(EG_F16, float16)        \
  X(EG_BF16, bfloat16)      \
  X(EG_E4M3, float8_e4m3fn) \
  X(EG_E5M2, float8_e5m2)   \
  X(EG_I8, int8)            \
  X(EG_U8, uint8)           \
  X(EG_I32, int32)          \
  X(EG_I64, int64)          \
  X(EG_F64, float64)        \
  X(EG_BOOL, bool)          \
  X(EG_I16, int16)          \
  X(EG_U16, uint16)         \
  X(EG_U32, uint32)         \
  X(EG_U64, uint64)

// float8_e8m0fnu has no such function in 2.10. These numbers are stored in PyTorch's files, and so do not change.
enum { EG_TORCH_E8M0 = 44 };

// 2.10, whose layout of the stack later releases keep serving.
#define EG_TORCH_VERSION (UINT64_C(2) << 56 | UINT64_C(10) << 48)

#endif
