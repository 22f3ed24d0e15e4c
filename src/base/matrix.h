// A view of a row-major matrix. Its sizes are passed separately, because a kernel's operands share them. A
// view with null data is called absent.
#pragma once

#include <cstdint>
#include <type_traits>

namespace rondel {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t stride = 0;  // elements from one row to the next

  constexpr T* row(int64_t index) const { return data + index * stride; }

  // The view whose corner is at (row, column). An absent matrix stays absent.
  constexpr Matrix from(int64_t row, int64_t column = 0) const {
    return {data == nullptr ? nullptr : data + row * stride + column, stride};
  }

  constexpr explicit operator bool() const { return data != nullptr; }

  template <class Const, class = std::enable_if_t<std::is_same_v<Const, const T>>>
  constexpr operator Matrix<Const>() const {
    return {data, stride};
  }
};

}  // namespace rondel
