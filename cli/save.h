// Writes the outputs where -o says.
#ifndef CLI_SAVE_H
#define CLI_SAVE_H

#include "array.h"

// Refuses a name that promises another format, or one file for several outputs.
void check_output_path(const char *path, int count);

// One output goes to the file `path`, unless that is a directory; otherwise each goes to path/NAME.npy. No file is
// replaced until all are written.
void save_outputs(const char *path, const array *outputs, int count);

#endif
