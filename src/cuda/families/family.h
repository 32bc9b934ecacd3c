// A family is one main loop. It offers the schedules it has for a product, each with an estimate of its time, and
// generates the one that is chosen. backend.c lists the families.
#ifndef EG_CUDA_FAMILIES_FAMILY_H
#define EG_CUDA_FAMILIES_FAMILY_H

#include "cuda/codegen/scales.h"

// How many clusters a launch has.
typedef enum eg_grid {
  EG_GRID_OF_JOBS,   // one for each job
  EG_GRID_LEAN,      // persistent: as few as finish in the least number of waves, since the rest would only draw power
  EG_GRID_FULL,      // persistent: as many as are resident, since each adds to the rate of loading
  EG_GRID_RESIDENT,  // persistent: as many as the driver says are resident, which for large clusters depends on the
                     // card
  EG_GRID_OF_GPU,    // persistent: as many as the whole GPU holds, in a part of it too, since the bits depend on that
} eg_grid;

typedef struct eg_schedule {
  const struct eg_family *family;
  const char *name;
  double microseconds;
  bool swapped;
  int tile_rows, tile_cols;  // the stage's: what an EG_PER_TILE block spans
  const void *settings;      // the family's own

  // For joint launches (joint.h).
  bool joinable;  // it needs no other kernel before or after it
  int threads, cluster;
  int64_t jobs;  // the tiles of whole clusters, or their partitions where each gets a cluster
  eg_grid grid;
} eg_schedule;

// A stage with a product, and the sizes to choose for. Offering makes no guard.
typedef struct eg_gemm_problem {
  eg_scope *scope;
  eg_syms *syms;
  const eg_options *options;
  const eg_target *target;
  const eg_stage *stage;
  const eg_epilogue *epilogues[2];  // as it is, and with the operands swapped
  int64_t batches, rows, cols, k;   // groups count as batches of their mean size
  bool wide;                        // coordinates need 64 bits, or nothing may be assumed of them
  int processors;
  double memory_bytes_per_microsecond;
  // In a joint launch, the stage is estimated as if all blocks were like its own.
  double share;         // of the launch's blocks; 1 if it has them all
  int64_t waves;        // that those take if they are persistent, or 0 if that is not settled
  eg_schedule *offers;  // those of earlier families too
  int offer_count;
  eg_candidate *misfits;
  int misfit_count;
} eg_gemm_problem;

static inline eg_grouping eg_grouping_of(const eg_gemm_problem *problem) {
  return problem->stage->product->offsets.grouping;
}

static inline bool eg_is_indexed(const eg_product *product) { return product->a.indexing || product->b.indexing; }

// The columns of a stage that would take the whole launch.
static inline double eg_launch_cols(const eg_gemm_problem *problem) { return (double)problem->cols / problem->share; }

typedef struct eg_family {
  void (*offer)(eg_gemm_problem *problem);
  eg_candidate (*describe)(const void *settings);  // all but the name and the estimate
  // The epilogue is analysed afresh from the finished stage, in the schedule's orientation.
  void (*generate)(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                   const eg_epilogue *epilogue);
  // For a joinable schedule: its microseconds, and its kernel, which is left unfinished.
  double (*estimate)(const eg_gemm_problem *problem, const void *settings);
  eg_builder *(*write)(eg_generator *generator, const eg_gemm_problem *problem, const eg_schedule *schedule,
                       const eg_epilogue *epilogue);
} eg_family;

extern const eg_family eg_hopper_family, eg_mma_family;

// Notes, for `explain`, a tile that cannot be offered. One note stands for all its clusters and splits.
void eg_add_misfit(eg_gemm_problem *problem, const char *name, const char *reason);
#define EG_LACKS_REGISTERS "needs more registers than a thread has"
#define EG_LACKS_SHARED_MEMORY "needs more shared memory than a block has"

// The bytes of all of an operand's parts and batches, when each part has this extent.
double eg_operand_bytes(const eg_gemm_problem *problem, const eg_operand *operand, double extent);

// "bf16" or "i8i4", then the layout: for a and for b, n if it is row-major, else t. Then "_scaled", "_grouped",
// "_indexed", "_summed" and "_tf32".
const char *eg_product_name(const eg_gemm_problem *problem);

// How many persistent clusters of this many blocks run at once; at least one.
eg_sym eg_resident_clusters(eg_syms *syms, int cluster);

// The same if the context had the whole GPU.
eg_sym eg_gpu_clusters(eg_syms *syms, int cluster);

// Defines what kernels/schedule/tile_order.cuh and schedule/groups.cuh need, with the member `tiles`, which it returns.
eg_sym eg_add_tile_order(eg_builder *builder, const eg_epilogue *epilogue, int tile_rows, int tile_cols, int band_tiles,
                         int strip_tiles);

#endif
