// Turns weights of B_TYPE into the wider A_TYPE. Each decoder defines:
//
//   weight_scale, weight_scale_of  a line's scale in one run, and whether the quick way may apply it
//   dequantize<QUICK>              one register of scaled weights, as lane t of four holds it. Of the 32 bytes
//                                  of A_TYPE that the stored words stand for, it is word t of that half.
//   late_pair                      with LATE_SCALES, two neighbours among a word's weights
//   SUM_GAIN                       what the finished sums are multiplied by, if weights are a fraction of their value
//   LARGEST_STORED, MAY_LEAVE_F16  a bound on a weight with a scale of 1, and whether any scale takes it too far
#pragma once
#include "decode/floats.cuh"
#include "decode/integers.cuh"
#include "decode/to_f32.cuh"
