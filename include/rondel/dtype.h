// The types of a tensor's elements, under PyTorch's names.
#pragma once

#include <cstdint>
#include <string_view>

namespace rondel {

enum class DType : uint8_t { float32, float64 };

std::string_view to_string(DType dtype);

// Bytes per element.
int64_t item_size(DType dtype);

// dtype_of<float> is DType::float32. It does not compile for a type that has no DType.
template <class T>
struct DTypeOf;
template <>
struct DTypeOf<float> {
  static constexpr DType value = DType::float32;
};
template <>
struct DTypeOf<double> {
  static constexpr DType value = DType::float64;
};
template <class T>
inline constexpr DType dtype_of = DTypeOf<T>::value;

}  // namespace rondel
