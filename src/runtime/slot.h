// Slot, memory for one value, which grows only when it must.
#pragma once

#include <algorithm>

#include "rondel/model.h"

namespace rondel {

inline bool has_spec(const TensorView& view, DType dtype, std::span<const int64_t> shape) {
  return view.dtype == dtype && std::ranges::equal(view.shape, shape);
}

struct Slot {
  DType dtype = DType::float32;
  Shape shape;
  Storage bytes;
  std::byte* data = nullptr;

  // Sets the dtype and shape, and reallocates if the memory is too small.
  void fit(DType new_dtype, std::span<const int64_t> new_shape);
  // Becomes a copy of `value`, which must lie elsewhere.
  void assign(const TensorView& value);
  // Makes the memory hold at least `nbytes`, and keeps its contents.
  void reserve(int64_t nbytes);
  bool holds(const TensorView& like) const { return data != nullptr && has_spec(like, dtype, shape); }
  TensorView view() const { return {data, dtype, shape}; }
};

}  // namespace rondel
