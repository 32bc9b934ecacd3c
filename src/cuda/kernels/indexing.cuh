// Accesses that an index in memory moves (eg_indexing in lower/stage.h). T::at leaves the index out.
#pragma once
#include "convert.cuh"

template <class T>
INLINE i64 read_entry(const params &p, int entry) {
  const char *from = T::entry_at(p, entry);
  if constexpr (T::INDEX_TYPE == I64) return *(const i64 *)from;
  if constexpr (T::INDEX_TYPE != I64) return (int)load_element<T::INDEX_TYPE>(from);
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

// Calls `add` with the address of each element that a point's links lead to.
template <class T, class Add>
INLINE void follow_links(const params &p, coord batch, coord row, coord col, Add add) {
  const char *first = T::at(p, batch, row, col);
  i64 slice = read_entry<T>(p, (int)T::entry::number(p, batch, row, col));
#pragma unroll 1
  for (i64 last = -1; slice > last && slice < T::limit(p);) {
    last = slice;
    slice = T::links(p)[last];
    add(first + T::indexed(p, (coord)last) * BYTES<T::TYPE>);
  }
}

template <class T>
INLINE value_bits sum_linked(const params &p, coord batch, coord row, coord col) {
  constexpr bool IN_F64 = T::TYPE == F64 && VALUE_BYTES == 8;
  double wide_sum = 0;
  float sum = 0;
  follow_links<T>(p, batch, row, col, [&](const char *from) {
    if constexpr (IN_F64) wide_sum += *(const double *)from;
    if constexpr (!IN_F64) sum += as_float((u32)load_element<T::TYPE>(from));
  });
  if constexpr (IN_F64) return load_element<F64>((const char *)&wide_sum);
  if constexpr (!IN_F64) return as_bits(sum);
}

// The value of a load without addends.
template <class T>
INLINE value_bits load_point(const params &p, coord batch, coord row, coord col) {
  if constexpr (T::LINKED) {
    return sum_linked<T>(p, batch, row, col);
  } else {
    char *from = T::at(p, batch, row, col);
    return follow_index<T>(p, batch, row, col, from) ? load_element<T::TYPE>(from) : 0;
  }
}

template <class T>
INLINE void store_value(const params &p, coord batch, coord row, coord col, value_bits value) {
  char *to = T::at(p, batch, row, col);
  if (follow_index<T>(p, batch, row, col, to)) store_element<T::TYPE>(to, value);
}
