// How a value reaches or leaves the epilogue function. The prelude describes each value with a struct whose ROLE is one
// of these, and lists the structs in FOR_SOURCES and FOR_SINKS.
#pragma once

enum role {
  ACCUMULATOR,
  SCALAR,
  INDEX,
  PER_ROW,      // an input that a thread keeps in registers
  PER_COLUMN,   // an input that a warpgroup keeps in shared memory
  BUFFERED,     // a full-size tensor that passes through shared memory, in lines that are contiguous
  DIRECT,       // one that each thread reads or writes by itself
  ACROSS_COLS,  // a reduction: as a sink its terms, as a source its result
  ACROSS_ROWS,
  PER_COL_BLOCK,  // an output with one element for each block
  PER_ROW_BLOCK,
  CARRIED,  // a value that takes the accumulators' place: as a sink when it is left there, as a source afterwards
};
