// Turns a kernel file into one self-contained text.
#ifndef EG_CUDA_CODEGEN_SOURCE_H
#define EG_CUDA_CODEGEN_SOURCE_H

#include "base/scope.h"

typedef struct eg_generated_file {
  const char *path, *text;
} eg_generated_file;

// Inlines each included file once, with #line markers. Paths are below src/cuda/kernels, or name a generated file.
const char *eg_assemble_source(eg_scope *scope, const char *path, const eg_generated_file *generated, int count);

#endif
