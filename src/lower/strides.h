// Finds the memory under a chain of views.
#ifndef EG_LOWER_STRIDES_H
#define EG_LOWER_STRIDES_H

#include "lower/job.h"

// The buffer of which the node is a view, or NULL. Values of per_group do not count.
const eg_buffer *eg_viewed_buffer(const eg_job *job, const eg_node *node);

// The same, if the node's elements lie evenly along the axis. Gives their distance.
const eg_buffer *eg_find_stride(const eg_job *job, const eg_node *node, int axis, eg_sym *stride);

#endif
