// Reads and makes PyTorch's tensors through their Python attributes, so that nothing links against PyTorch.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>

#include "bindings.h"

namespace rondel::python {

// A shape of at most three axes, which needs no allocation.
struct SmallShape {
  static constexpr size_t kMaxRank = 3;

  std::array<int64_t, kMaxRank> sizes = {};
  size_t rank = 0;

  SmallShape() = default;
  explicit SmallShape(std::span<const int64_t> list) : rank(list.size()) {
    std::ranges::copy(list, sizes.begin());
  }
  SmallShape(std::initializer_list<int64_t> list) : SmallShape(std::span(list)) {}

  bool operator==(const SmallShape&) const = default;
};

// A contiguous float32 tensor on the CPU, or none.
struct TorchTensor {
  nb::object object = nb::none();
  float* data = nullptr;
  SmallShape shape = {};
};

class Torch {
 public:
  explicit Torch(nb::handle torch);

  // The tensor or a contiguous copy. Nothing unless it is a plain float32 tensor with memory on the CPU.
  std::optional<TorchTensor> read(nb::handle tensor) const;
  // The same, and nothing unless it has this shape. None gives a TorchTensor without data.
  std::optional<TorchTensor> read(nb::handle tensor, const SmallShape& shape) const;

  // A new tensor with the dtype and device of `like`. It is made sooner if that also has the shape.
  TorchTensor empty(const TorchTensor& like, const SmallShape& shape) const;
  TorchTensor empty(const TorchTensor& like, const SmallShape& shape, const SmallShape& strides) const;

  bool requires_grad(nb::handle tensor) const;
  int threads() const;

 private:
  TorchTensor made(nb::object tensor, const SmallShape& shape) const;

  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object float32_;
  nb::object get_num_threads_;
  nb::object empty_like_;
  // Methods of Tensor, unbound
  nb::object is_contiguous_;
  nb::object is_neg_;
  nb::object data_ptr_;
  nb::object new_empty_;
  // Names of attributes, interned
  nb::object dtype_;
  nb::object is_cpu_;
  nb::object shape_;
  nb::object requires_grad_;
};

}  // namespace rondel::python
