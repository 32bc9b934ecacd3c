// Turns weights of B_TYPE into pairs of the 16-bit A_TYPE. A decoder, integers.cuh or floats.cuh, defines:
//
//   weight_scale, weight_scale_of  a line's scale in one run, and whether the quick way may apply it
//   dequantize<QUICK>              of sixteen weights, the scaled pair at 8 * half + 2 * t
//   late_pair                      with LATE_SCALES, two neighbours among a word's weights
//   SUM_GAIN                       what the finished sums are multiplied by, if pairs are a fraction of their value
//   LARGEST_STORED, MAY_LEAVE_F16  a bound on a pair with a scale of 1, and whether any scale takes it too far
#pragma once
#include "decode/floats.cuh"
#include "decode/integers.cuh"
