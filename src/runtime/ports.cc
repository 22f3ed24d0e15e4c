// Views, ports, and the checks of what callers say about them.
#include <algorithm>

#include "base/fail.h"
#include "plan/operations.h"
#include "rondel/cast.h"
#include "rondel/internal/arguments.h"
#include "runtime/model_data.h"

namespace rondel {

int64_t TensorView::numel() const { return plan::product_of(shape); }

void TensorView::check_dtype(DType wanted) const {
  if (dtype != wanted) fail("tensor: its dtype is ", to_string(dtype), ", expected ", to_string(wanted));
}

Tensor TensorView::clone() const {
  return Tensor::borrow(const_cast<void*>(data), {shape.begin(), shape.end()}, dtype).clone();
}

TensorView view_of(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (tensor.device() != kCpu)
    fail("tensor: it is on ", to_string(tensor.device()), ", and whole models run on the cpu only");
  if (!tensor.is_contiguous()) fail("tensor: it is not contiguous");
  return {tensor.raw_data(), tensor.dtype(), tensor.shape()};
}

std::string type_of(const Port& port) {
  std::string text(to_string(port.dtype));
  if (!port.shape) return text + " of any shape";
  text += " [";
  for (const SymbolicSize& size : *port.shape) {
    const auto* const name = std::get_if<std::string>(&size);
    if (text.back() != '[') text += ", ";
    if (name == nullptr) {
      text += std::to_string(std::get<int64_t>(size));
    } else {
      text += name->empty() ? "?" : *name;
    }
  }
  return text + "]";
}

size_t port_index(const std::vector<Port>& ports, std::string_view name, const char* kind) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const Port& port : ports) names.append(names.empty() ? "" : ", ").append(excerpt(port.name));
  fail("the model has no ", kind, " ", excerpt(name), "; it has ", names.empty() ? "none" : names);
}

std::optional<Shape> fixed_shape(const Port& port) {
  if (!port.shape) return {};
  Shape shape;
  for (const SymbolicSize& size : *port.shape) {
    if (size.index() == 1) return {};
    shape.push_back(std::get<int64_t>(size));
  }
  return shape;
}

Shape shape_with(const Port& port, int64_t open_size) {
  Shape shape;
  for (const SymbolicSize& size : port.shape.value_or(std::vector<SymbolicSize>()))
    shape.push_back(size.index() == 0 ? std::get<int64_t>(size) : open_size);
  return shape;
}

Shape shape_to_reserve(const Port& port) {
  const std::optional<Shape> shape = fixed_shape(port);
  if (!shape)
    fail("reserve: input ", excerpt(port.name), " is ", type_of(port), ", and needs a largest shape");
  return *shape;
}

void check_input(const Port& port, DType dtype, std::span<const int64_t> shape) {
  const auto allows = [](const SymbolicSize& size, int64_t given) {
    return given >= 0 && (size.index() == 1 || size == SymbolicSize(given));
  };
  if (dtype != port.dtype || (port.shape && !std::ranges::equal(*port.shape, shape, allows)))
    fail("input ", excerpt(port.name), " is ", to_string(dtype), " ", bracketed({shape.begin(), shape.end()}),
         ", expected ", type_of(port));
}

Tensor broadcast_copy(const Tensor& tensor, const Shape& shape, const std::string& name) {
  const Shape& own = tensor.shape();
  Shape strides(shape.size());
  for (size_t back = 1; back <= own.size(); ++back) {
    if (own.end()[-back] == 1) continue;
    if (back > shape.size() || own.end()[-back] != shape.end()[-back])
      fail("the initial state ", excerpt(name), " is ", bracketed(own), ", expected ", bracketed(shape));
    strides.end()[-back] = tensor.strides().end()[-back];
  }
  Tensor copy = Tensor::empty(shape, tensor.dtype());
  copy.copy_from({tensor.storage(), shape, tensor.dtype(), strides, tensor.offset()});
  return copy;
}

}  // namespace rondel
