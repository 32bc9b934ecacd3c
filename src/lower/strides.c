#include "lower/strides.h"

#include "lower/sizes.h"

// The axis of a view's operand that the view's own axis runs along, or -1.
static int axis_under_view(eg_syms *syms, const eg_node *view, int axis) {
  if (view->kind == EG_N_SLICE) return axis;
  if (view->kind == EG_N_PERMUTE) return view->order[axis];
  if (view->kind != EG_N_RESHAPE) return -1;
  const eg_shape *to = &view->shape, *from = &view->args[0]->shape;
  const eg_sym inner = eg_shape_count(syms, to, eg_mode_range(axis + 1, to->rank));
  for (int i = 0; i < from->rank; i++) {
    if (eg_same(syms, from->size[i], to->size[axis]) &&
        eg_same(syms, eg_shape_count(syms, from, eg_mode_range(i + 1, from->rank)), inner)) {
      return i;
    }
  }
  return -1;
}

const eg_buffer *eg_viewed_buffer(const eg_job *job, const eg_node *node) {
  while (!eg_job_buffer(job, node) && eg_node_is_view(node)) node = node->args[0];
  const eg_buffer *buffer = eg_job_buffer(job, node);
  return buffer && !buffer->per_group ? buffer : NULL;
}

const eg_buffer *eg_find_stride(const eg_job *job, const eg_node *node, int axis, eg_sym *stride) {
  const eg_buffer *buffer = eg_viewed_buffer(job, node);
  if (!buffer) return NULL;
  int64_t step = 1;
  for (; !eg_job_buffer(job, node); node = node->args[0]) {
    if (node->kind == EG_N_SLICE && node->axis == axis) step *= node->step;
    axis = axis_under_view(job->syms, node, axis);
    if (axis < 0) return NULL;
  }
  *stride = eg_sym_times(job->syms, buffer->stride[axis], step);
  return buffer;
}
