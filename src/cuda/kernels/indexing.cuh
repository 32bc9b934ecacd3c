// Accesses that an index in memory moves (eg_indexing in lower/stage.h). T::at leaves the index out.
#pragma once
#include "convert.cuh"

template <class T>
INLINE i64 read_entry(const params &p, int entry) {
  const char *from = T::entry_at(p, entry);
  return T::INDEX_TYPE == I64 ? *(const i64 *)from : *(const int *)from;
}

// Moves the address of a point of the domain by its index, if T has one. Returns whether the element exists.
template <class T>
INLINE bool follow_index(const params &p, coord batch, coord row, coord col, char *&address) {
  if constexpr (T::INDEXED) {
    const int entry = (int)T::entry::number(p, batch, row, col);
    const i64 index = read_entry<T>(p, entry);
    bool exists = index >= 0 && index < T::limit(p);
    if constexpr (T::LAST_WINS) {
      for (int later = entry + 1; later < T::entries(p); later++) exists &= read_entry<T>(p, later) != index;
    }
    if (exists) address += T::indexed(p, (coord)index) * BYTES<T::TYPE>;
    return exists;
  } else {
    return true;
  }
}

template <class T>
INLINE void store_value(const params &p, coord batch, coord row, coord col, value_bits value) {
  char *to = T::at(p, batch, row, col);
  if (follow_index<T>(p, batch, row, col, to)) store_element<T::TYPE>(to, value);
}
