// The range of any element of any node, computed when it is asked for.
#ifndef EG_CHECK_EVALUATE_H
#define EG_CHECK_EVALUATE_H

#include "check/range.h"

typedef struct eg_evaluator eg_evaluator;

eg_evaluator *eg_evaluator_new(const eg_graph *graph, const eg_options *options, bool ran_on_gpu);

// `position` counts the node's elements in row-major order.
eg_range eg_range_at(eg_evaluator *evaluator, const eg_node *node, int64_t position);

// The range that a cast or a store leaves of a value of this node.
eg_range eg_range_converted(const eg_node *node, eg_range x, eg_type type);

#endif
