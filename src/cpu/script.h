// A stage's instructions, arranged for the vector interpreter.
//
// The interpreter works on regions that hold whole blocks, and sweeps over a region in chunks that fit its registers.
// A reduction's result exists only after a sweep, so there is one sweep for each depth of reductions, and each computes
// again the elementwise values it needs. Memory use is therefore the same for any length of row.
#ifndef EG_CPU_SCRIPT_H
#define EG_CPU_SCRIPT_H

#include "cpu/access.h"

// Registers are a little longer than a chunk, since loops round their counts up.
enum { EG_CPU_REGISTER_WORDS = EG_CPU_CHUNK + EG_CPU_MOST_LANES };

typedef enum eg_cpu_step_kind {
  EG_STEP_COMPUTE,  // the instruction; of a reduction, this reads the finished result
  EG_STEP_SPREAD,   // repeats a value for each row along that row
  EG_STEP_REDUCE,   // adds the chunk to the instruction's totals
  EG_STEP_KEEP,     // saves the value of a store with a span
  EG_STEP_STORE,
} eg_cpu_step_kind;

typedef struct eg_cpu_step {
  eg_cpu_step_kind kind;
  const eg_instruction *instruction;  // whose value the step makes or uses
  const eg_store *store;
  eg_cpu_operation *operation;
  bool per_row;                    // the value is the same along each row of a region, and is computed once for the row
  eg_type argument_type;           // of the last
  int arg_count, args[3], result;  // registers
  int state;                       // the first register of what lasts for the region: totals, or a kept value
} eg_cpu_step;

typedef struct eg_cpu_sweep {
  eg_cpu_step *steps;
  int step_count;
  eg_span kept_span;  // if not EG_POINT, one point of each block with this span is enough
} eg_cpu_sweep;

typedef struct eg_cpu_script {
  const eg_stage *stage;
  eg_cpu_sweep *sweeps;
  int sweep_count;
  int register_count;
  int register_words;  // twice the usual number if any value is wide
  bool spans_rows, spans_cols;
  int64_t block_cols;  // 0 if a region is as wide as the tile
} eg_cpu_script;

// The block that the stage's reductions and stores have with this span; its span is EG_POINT if there is none.
eg_block eg_cpu_block(const eg_stage *stage, eg_span span);

eg_cpu_script eg_cpu_write_script(eg_scope *scope, const eg_stage *stage, const eg_cpu_isa *isa, bool precise);

#endif
