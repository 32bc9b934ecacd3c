// Vectors of LANES words, which the including file defines.
#include "cpu/isa.h"
#include "cpu/vector/exact.h"
#include "cpu/vector/formats.h"

typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int16_t halves __attribute__((vector_size(4 * LANES)));
typedef int16_t run_of_halves __attribute__((vector_size(2 * EG_CPU_SHORTEST_RUN)));
typedef words unaligned_words __attribute__((may_alias, aligned(1)));
typedef floats unaligned_floats __attribute__((may_alias, aligned(1)));

EG_INLINE words load(const eg_word *from) { return *(const unaligned_words *)from; }
EG_INLINE void store(eg_word *to, words value) { *(unaligned_words *)to = value; }
EG_INLINE words broadcast(uint32_t value) { return (words){0} + value; }

EG_INLINE words choose(integers condition, words x, words y) {
  return ((words)condition & x) | (~(words)condition & y);
}
