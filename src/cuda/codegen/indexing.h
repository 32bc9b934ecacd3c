// The host's side of kernels/indexing.cuh.
#ifndef EG_CUDA_CODEGEN_INDEXING_H
#define EG_CUDA_CODEGEN_INDEXING_H

#include "cuda/codegen/lines.h"

// The axis that an access's index moves along, for a layout's alignment. Without an index it has no modes.
eg_lines_axis eg_indexed_axis(const eg_access *access);

// Whether neighbours down the rows, or else along the columns, may have different entries of an index.
bool eg_index_varies(const eg_access *access, bool down);

// The condition that aligned runs of `length` in that direction have one entry each.
eg_sym eg_runs_share_entries(eg_syms *syms, const eg_access *access, bool down, int length);

// Adds INDEXED and LINKED to the open struct `name` of an access, and what following its index needs.
void eg_add_indexing(eg_builder *builder, const char *name, const eg_access *access);

#endif
