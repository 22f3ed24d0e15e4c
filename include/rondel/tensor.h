// A dtype and a shape over a Storage. A Tensor is a handle: copies share the values, and
// const on the handle does not protect them. It records no gradients and does no arithmetic.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "rondel/dtype.h"
#include "rondel/storage.h"

namespace rondel {

using Shape = std::vector<int64_t>;

class Tensor {
 public:
  // No tensor: how an optional argument is left out.
  Tensor() = default;

  // The first bytes of `storage`, row-major.
  Tensor(Storage storage, Shape shape, DType dtype);

  static Tensor empty(Shape shape, DType dtype = DType::float32);
  static Tensor zeros(Shape shape, DType dtype = DType::float32);

  // Memory that the caller keeps alive for as long as the tensor is in use. Pass const memory only as an
  // input, which is never written.
  static Tensor borrow(void* data, Shape shape, DType dtype);
  template <class T>
  static Tensor borrow(T* data, Shape shape) {
    using Value = std::remove_const_t<T>;
    return borrow(const_cast<Value*>(data), std::move(shape), dtype_of<Value>);
  }

  // The same values in memory of their own.
  Tensor clone() const;

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t numel() const { return numel_; }
  int64_t nbytes() const { return numel_ * item_size(dtype_); }
  const Storage& storage() const { return storage_; }

  // The first element, or null for no tensor. Throws if T is not the dtype.
  template <class T = float>
  T* data() const {
    return static_cast<T*>(typed_data(dtype_of<std::remove_const_t<T>>));
  }

  template <class T = float>
  std::span<T> values() const {
    return {data<T>(), static_cast<size_t>(numel_)};
  }

 private:
  void* typed_data(DType wanted) const;

  Storage storage_;
  Shape shape_;
  int64_t numel_ = 0;
  DType dtype_ = DType::float32;
  bool defined_ = false;
};

}  // namespace rondel
