// The host's version of the generated wgmma instruction, which the prelude's constants describe. A joint launch
// includes it once for each of its kernels.
#include "types.cuh"

INLINE void wgmma(partial_t *c, u64 x_descriptor, u64 y_descriptor, int add) {
  const standin_wgmma_operands operands = {
      EMULATED<MMA_X_TYPE>, EMULATED<MMA_Y_TYPE>, MMA_COLS, c,          nullptr,
      x_descriptor,         y_descriptor,         add,      !X_K_MAJOR, !Y_K_MAJOR};
  standin_wgmma(&operands);
}

INLINE void wgmma(partial_t *c, const u32 *x, u64 y_descriptor, int add) {
  const standin_wgmma_operands operands = {
      EMULATED<MMA_X_TYPE>, EMULATED<MMA_Y_TYPE>, MMA_COLS, c, x, 0, y_descriptor, add, 0, !Y_K_MAJOR};
  standin_wgmma(&operands);
}
