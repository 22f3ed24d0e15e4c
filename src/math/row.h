// A Row is how a back end walks one row of values. Code that is written over a Row serves every back end.
//
//   Value                what one call of a body works on
//   for_each(size, body) calls body(index, lanes), which reads lanes.load(p + index) and writes
//                        lanes.store(value, p + index). What it wrote is then visible to the whole row.
//   sum(size, term)      adds up term(index, lanes), in an order that depends on the size alone
#pragma once

#include <cstdint>

#include "math/scalar.h"

namespace rondel::math {

// The `lanes` of a Row that handles one value at a time.
template <class T>
struct OneLane {
  RONDEL_INLINE T load(const T* from) const { return *from; }
  RONDEL_INLINE void store(T value, T* to) const { *to = value; }
};

// The Row that takes one element after another.
template <class T>
struct ScalarRow {
  using Value = T;

  template <class Body>
  RONDEL_INLINE static void for_each(int64_t size, const Body& body) {
    for (int64_t i = 0; i < size; ++i) body(i, OneLane<T>{});
  }

  template <class Term>
  RONDEL_INLINE static T sum(int64_t size, const Term& term) {
    T total = 0;
    for (int64_t i = 0; i < size; ++i) total += term(i, OneLane<T>{});
    return total;
  }
};

// Loads from `row` if `present`, and gives zero otherwise.
template <class V, class Lanes, class T>
RONDEL_INLINE V load_if(bool present, Lanes lanes, const T* row, int64_t index) {
  return present ? lanes.load(row + index) : V(0.0F);
}

// Loads a hidden unit's value from each of Count blocks, such as gates, which lie `hidden` apart.
template <class Lanes, class T, class V, int Count>
RONDEL_INLINE void load_blocks(Lanes lanes, const T* unit, int64_t hidden, V (&values)[Count]) {
  unrolled<Count>([&](auto block) RONDEL_LAMBDA { values[block] = lanes.load(unit + block * hidden); });
}

template <class Lanes, class T, class V, int Count>
RONDEL_INLINE void store_blocks(Lanes lanes, const V (&values)[Count], T* unit, int64_t hidden) {
  unrolled<Count>([&](auto block) RONDEL_LAMBDA { lanes.store(values[block], unit + block * hidden); });
}

}  // namespace rondel::math
