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

// A number for each axis: sizes, or strides.
using Shape = std::vector<int64_t>;

// The most axes that a tensor may have.
inline constexpr size_t kMaxRank = 64;

// A handle to an n-dimensional array: a dtype, a shape and strides over a Storage.
class RONDEL_API Tensor {
 public:
  // An undefined tensor, which is how an optional argument is left out.
  Tensor() = default;

  // A row-major view of the first bytes of `storage`.
  Tensor(Storage storage, Shape shape, DType dtype);

  // Any view of `storage`. Strides and the offset count elements; a stride may be zero or negative.
  Tensor(Storage storage, Shape shape, DType dtype, Shape strides, int64_t offset = 0);

  // Allocates a row-major tensor, and leaves its values uninitialised.
  static Tensor empty(Shape shape, DType dtype = DType::float32, Device device = kCpu);
  static Tensor zeros(Shape shape, DType dtype = DType::float32, Device device = kCpu);

  // As `empty`, but on the CPU the memory comes from Storage::recycled.
  static Tensor recycled(Shape shape, DType dtype = DType::float32, Device device = kCpu);

  // Wraps the caller's row-major memory, which the caller must keep alive for as long as the tensor is in
  // use.
  static Tensor borrow(void* data, Shape shape, DType dtype, Device device = kCpu);
  // Wraps the caller's row-major memory, with the dtype of T. The caller must keep it alive. Pass const
  // memory only as an input, which is never written.
  template <class T>
  static Tensor borrow(T* data, Shape shape, Device device = kCpu) {
    using Value = std::remove_const_t<T>;
    return borrow(const_cast<Value*>(data), std::move(shape), dtype_of<Value>, device);
  }

  // Returns a row-major copy in memory of its own.
  Tensor clone() const;
  // Returns the tensor itself if it is contiguous already, and otherwise a row-major copy.
  Tensor contiguous() const { return is_contiguous() ? *this : clone(); }
  // Returns the tensor itself if it is on `device` already, and otherwise a row-major copy there.
  Tensor to(Device device, const CopyOptions& options = {}) const;

  // Sets the values to those of a tensor with the same shape and dtype, on any device.
  void copy_from(const Tensor& source, const CopyOptions& options = {}) const;

  // Reinterprets the bytes as another dtype whose elements have the same size.
  Tensor view(DType dtype) const;
  // Returns a view of a quantised tensor's integers with this scale and zero point. Copies of the view keep
  // them.
  Tensor with_quantization(Quantization quantization) const;

  // False for a default-constructed Tensor.
  bool defined() const { return defined_; }
  DType dtype() const { return dtype_; }
  Device device() const { return storage_.device(); }
  const Shape& shape() const { return shape_; }
  // The distance between neighbours along each axis, in elements.
  Shape strides() const;
  // The position of the first element in storage(), in elements.
  int64_t offset() const { return offset_; }
  // Whether the elements are in row-major order, with no gaps.
  bool is_contiguous() const { return strides_.empty(); }
  // The number of elements.
  int64_t numel() const { return numel_; }
  int64_t nbytes() const { return numel_ * item_size(dtype_); }
  const Storage& storage() const { return storage_; }
  // The scale and zero point of a quantised tensor, if it has been given them.
  std::optional<Quantization> quantization() const { return quantization_; }

  // The address of the first element, or null for an undefined tensor.
  std::byte* raw_data() const;
  // The address of the first element, or null for an undefined tensor. Throws if T does not match the dtype.
  template <class T = float>
  T* data() const {
    check_dtype(dtype_of<std::remove_const_t<T>>);
    return reinterpret_cast<T*>(raw_data());
  }

  // All the values, as a span. Throws unless the tensor is contiguous and on the CPU, and T matches the
  // dtype.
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

// A map from names, in which a string_view can be looked up.
template <class T>
using ByName = std::map<std::string, T, std::less<>>;
using NamedTensors = ByName<Tensor>;
// Free-form text by key, as files and models record it.
using Metadata = ByName<std::string>;

}  // namespace rondel
