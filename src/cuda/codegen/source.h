// Turns a kernel file into one self-contained text.
#ifndef EG_CUDA_CODEGEN_SOURCE_H
#define EG_CUDA_CODEGEN_SOURCE_H

#include "base/text.h"

typedef struct eg_generated_file {
  const char *path, *text;
} eg_generated_file;

// Inlines each included file once, with #line markers. Paths are below src/cuda/kernels, or name a generated file.
const char *eg_assemble_source(eg_scope *scope, const char *path, const eg_generated_file *generated, int count);

// The same for one of the kernels of a joint launch, whose text goes into a namespace and leaves no macro behind.
// Files that no constant bears on (base.cuh, and those of ptx/) go to `common` instead, once for all the kernels.
typedef struct eg_assembly {
  eg_text text;
  const char **paths;
  int count;
} eg_assembly;
const char *eg_assemble_enclosed(eg_assembly *common, const char *path, const eg_generated_file *generated, int count);

#endif
