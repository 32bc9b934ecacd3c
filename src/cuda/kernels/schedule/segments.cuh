// A summed product's K is SEGMENTS segments, each with operands of its own. The main loop's steps run through them in
// turn, and zeros fill each one's last step, so only the loader knows of them. The prelude describes each segment<S>:
//   x, y                  its operands
//   k                     its length
//   first_step, end_step  its steps. The last that has any never ends, since a partition of K may pass the end.
#pragma once
#include "prelude.cuh"

#if CONFIG_SEGMENTS == 1

template <int>
struct segment {
  typedef x_operand x;
  typedef y_operand y;
};

#endif
