// Passes that reduce down the columns of a tensor, across the lines in which it is contiguous, as a bias's gradient
// does, and the tasks that can share a pass's loads.
#ifndef EG_LOWER_COLUMNS_H
#define EG_LOWER_COLUMNS_H

#include "lower/task.h"

// The mode along which the reduced values are contiguous in the example, if it is not reduced itself; otherwise -1.
int eg_contiguous_row_mode(const eg_syms *syms, const eg_task *task);

// Whether `task` is elementwise, and reads a tensor whose columns `reducing` reduces, so that one pass should do both.
bool eg_reads_along_with(const eg_job *job, const eg_task *task, const eg_task *reducing);

// Whether the task loads what the leader does, once its modes are sorted by the `places` that this gives.
bool eg_shares_a_load(const eg_job *job, const eg_task *task, const eg_task *leader, double *places);

// The rows that each partial result of such a pass should cover, or 0 if its columns stay whole.
int eg_piece_of_column(const eg_job *job, const eg_task *task);

#endif
