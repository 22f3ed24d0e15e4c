// A dtype, a shape and strides over a Storage. A Tensor is a handle: copies share the values, and
// const on the handle does not protect them. It records no gradients and does no arithmetic.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "rondel/dtype.h"
#include "rondel/storage.h"

namespace rondel {

using Shape = std::vector<int64_t>;

inline constexpr size_t kMaxRank = 64;

class Tensor {
 public:
  // No tensor: how an optional argument is left out.
  Tensor() = default;

  // The first bytes of `storage`, row-major.
  Tensor(Storage storage, Shape shape, DType dtype);

  // Any view of `storage`. Strides and the offset count elements; a stride may be zero or negative.
  Tensor(Storage storage, Shape shape, DType dtype, Shape strides, int64_t offset = 0);

  static Tensor empty(Shape shape, DType dtype = DType::float32, Device device = kCpu);
  static Tensor zeros(Shape shape, DType dtype = DType::float32, Device device = kCpu);

  // As `empty`, on Storage::recycled if on the CPU.
  static Tensor recycled(Shape shape, DType dtype = DType::float32, Device device = kCpu);

  // Memory that the caller keeps alive for as long as the tensor is in use. Pass const memory only as an
  // input, which is never written.
  static Tensor borrow(void* data, Shape shape, DType dtype, Device device = kCpu);
  template <class T>
  static Tensor borrow(T* data, Shape shape, Device device = kCpu) {
    using Value = std::remove_const_t<T>;
    return borrow(const_cast<Value*>(data), std::move(shape), dtype_of<Value>, device);
  }

  // The same values, row-major, in memory of their own.
  Tensor clone() const;
  // These return the tensor itself if it is already so, and else a row-major copy.
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }
  Tensor to(Device device, const CopyOptions& options = {}) const;

  // Sets the values to those of a tensor with the same shape and dtype, on any device.
  void copy_from(const Tensor& source, const CopyOptions& options = {}) const;

  // The same bytes as another dtype whose elements are as large.
  Tensor view(DType dtype) const;
  // The same integers of a quantised dtype, with this meaning. Copies of the result keep it.
  Tensor with_quantization(Quantization quantization) const;

  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_.device(); }
  const Shape& shape() const { return shape_; }
  Shape strides() const;
  int64_t offset() const { return offset_; }
  bool is_contiguous() const { return strides_.empty(); }
  int64_t numel() const { return numel_; }
  int64_t nbytes() const { return numel_ * item_size(dtype_); }
  const Storage& storage() const { return storage_; }
  std::optional<Quantization> quantization() const { return quantization_; }

  // The first element, or null for no tensor. `data` throws if T is not the dtype.
  std::byte* raw_data() const;
  template <class T = float>
  T* data() const {
    check_dtype(dtype_of<std::remove_const_t<T>>);
    return reinterpret_cast<T*>(raw_data());
  }

  // Throws unless the tensor is contiguous and on the CPU.
  template <class T = float>
  std::span<T> values() const {
    check_is_span();
    return {data<T>(), static_cast<size_t>(numel_)};
  }

 private:
  void check_dtype(DType wanted) const;
  void check_is_span() const;
  void check_fits() const;
  Tensor copy_on(Device device, const CopyOptions& options) const;
  // The part of the storage from the lowest element to the highest.
  Storage extent() const;

  Storage storage_;
  Shape shape_;
  Shape strides_;  // empty if row-major
  int64_t offset_ = 0;
  int64_t numel_ = 0;
  int64_t begin_ = 0;  // of the extent, in bytes
  int64_t end_ = 0;
  std::optional<Quantization> quantization_;
  DType dtype_ = DType::float32;
  bool defined_ = false;
};

template <class T>
using ByName = std::map<std::string, T, std::less<>>;
using NamedTensors = ByName<Tensor>;
using Metadata = ByName<std::string>;

}  // namespace rondel
