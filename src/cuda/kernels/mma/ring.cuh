// The ring of SLOTS slots at the start of shared memory. A slot holds STEP_K of K: x's parts, then y's.
//
// The prelude's x_operand and y_operand say how. A part is EXTENT rows (of x) or columns (of y) by DEPTH elements of
// SIZE bytes, where two 4-bit numbers count as one element. Its lines run along K if K_MAJOR, and else along EXTENT.
#pragma once
#include "epilogue/layout.cuh"

template <class T>
constexpr u32 OPERAND_LINE = (T::K_MAJOR ? T::DEPTH : T::EXTENT) * T::SIZE;

template <class T>
constexpr u32 PART_BYTES = T::EXTENT *T::DEPTH *T::SIZE;

constexpr u32 SLOT_BYTES = y_operand::OFFSET + y_operand::PARTS * PART_BYTES<y_operand>;
constexpr int STEP_K = x_operand::DEPTH;
constexpr int SLICES = STEP_K * x_operand::SIZE / 32;  // one instruction's depth each

static_assert(SLOTS * SLOT_BYTES <= SHARED_BYTES, "the ring must fit the launch's shared memory");
static_assert(STEP_K == SCALE_RUNS * SCALE_K, "a step is whole runs of the scales");
static_assert(SLICES % FRAGMENT_SETS == 0, "each step starts with the first set of fragments");

// Lines that one access reads together keep the same GRAIN bytes in different banks: eight lines of 16 bytes for
// ldmatrix, or four of 32 for plain loads. The pattern repeats every eight lines.
template <class T>
INLINE u32 ring_offset(int part, u32 line, u32 byte) {
  constexpr u32 span = OPERAND_LINE<T> < 128 ? OPERAND_LINE<T> : 128;
  const u32 key = line % 8 / (128 / span) * T::GRAIN % span;
  return T::OFFSET + part * PART_BYTES<T> + line * OPERAND_LINE<T> + (byte ^ key);
}

INLINE u32 next_slot(u32 slot) { return slot == (SLOTS - 1) * SLOT_BYTES ? 0 : slot + SLOT_BYTES; }
