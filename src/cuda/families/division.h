// Divides the resident clusters among the persistent stages of a joint launch, so that they finish together.
#ifndef EG_CUDA_FAMILIES_DIVISION_H
#define EG_CUDA_FAMILIES_DIVISION_H

#include "base/sym.h"

enum { EG_HEAVIEST_TILE = 32 };

typedef struct eg_portion {
  eg_sym tiles;
  eg_sym weight;      // the time of one tile, from 1 to EG_HEAVIEST_TILE
  eg_sym lean, full;  // the results: the stage's clusters in either kind of persistent grid (eg_grid)
} eg_portion;

// A stage gets no more clusters than it has tiles, and if it has any, at least one. Only that can exceed `resident`.
void eg_divide_clusters(eg_syms *syms, eg_sym resident, eg_portion *portions, int count);

#endif
