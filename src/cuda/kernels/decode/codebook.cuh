// Looks 4-bit codes up in the CODEBOOK, four at a time and one byte of their values at a time.
//
// A permutation of bytes is a table of eight, whose selector is four nibbles. A nibble's top bit asks for the sign of
// its byte instead, so that bit is masked off, and then chooses between two tables.
#pragma once
#include "convert.cuh"
#include "decode/config.cuh"
#include "ptx/halves.cuh"

#if CONFIG_LOOKED_UP

// The bytes at one place of four successive entries. A SHIFT divides bf16 entries by that power of two.
template <int CODE, int SHIFT>
constexpr u32 CODEBOOK_ENTRY = CODEBOOK[CODE] - (CODEBOOK[CODE] & 0x7FFF ? SHIFT << 7 : 0);
template <int CODE, int BYTE, int SHIFT>
constexpr u32 CODEBOOK_BYTE = CODEBOOK_ENTRY<CODE, SHIFT> >> 8 * BYTE & 0xFF;
template <int FIRST, int BYTE, int SHIFT>
constexpr u32 CODEBOOK_WORD = CODEBOOK_BYTE<FIRST, BYTE, SHIFT> | CODEBOOK_BYTE<FIRST + 1, BYTE, SHIFT> << 8 |
                              CODEBOOK_BYTE<FIRST + 2, BYTE, SHIFT> << 16 | CODEBOOK_BYTE<FIRST + 3, BYTE, SHIFT> << 24;

// Half of a table must be in a register. A constant that ptxas knows, it would put there again for every use. Blocks
// have one axis, so this adds zero.
INLINE u32 kept_in_register(u32 constant) { return constant + threadIdx.y; }

template <int FIRST, int BYTE, int SHIFT>
INLINE u32 pick_from_eight(u32 places) {
  constexpr u32 LOW = CODEBOOK_WORD<FIRST, BYTE, SHIFT>, HIGH = CODEBOOK_WORD<FIRST + 4, BYTE, SHIFT>;
  return LOW == 0 && HIGH == 0 ? 0 : pick_bytes_or_signs(kept_in_register(LOW), HIGH, places);
}

// That BYTE of the values of the four codes in one half of a word. The halves share the masking, which the
// compiler would otherwise rewrite for each.
template <int BYTE, int SHIFT = 0>
INLINE u32 look_up(u32 word, int half) {
  const u32 places = mask_and_flip(word, 0x77777777, 0) >> 16 * half;
  const u32 upper = pick_from_eight<8, BYTE, SHIFT>(places);
  if constexpr (B_TYPE != E2M1) {
    const u32 choices = mask_and_flip(word >> 1, 0x44444444, 0x32103210) >> 16 * half;
    return pick_bytes_or_signs(pick_from_eight<0, BYTE, SHIFT>(places), upper, choices);
  } else if constexpr (BYTE + 1 < BYTES<A_TYPE>) {
    return upper;
  } else {
    // Its two tables differ only in the sign, which a multiply-add clears. That spares the busier integer unit.
    const u32 positives = pick_bytes_or_signs(kept_in_register(0x01010101), 0x01010101, word >> 16 * half);
    return upper - positives * 0x80;
  }
}

// The 16-bit values of the two codes in one byte of a word.
template <int SHIFT>
INLINE u32 look_up_pair(u32 word, int byte) {
  return pick_bytes(look_up<0, SHIFT>(word, byte / 2), look_up<1, SHIFT>(word, byte / 2), 0x5140 + byte % 2 * 0x2222);
}

#endif
