// Views, ports, and the checks of what callers say about them.
#include <algorithm>
#include <set>

#include "base/fail.h"
#include "plan/operations.h"
#include "rondel/cast.h"
#include "rondel/internal/arguments.h"
#include "runtime/model_data.h"

namespace rondel {
namespace {

void check_framing(const Framing& framing) {
  constexpr int64_t most = int64_t{1} << 24;
  const auto check = [](const char* name, int64_t value, int64_t least, int64_t limit) {
    if (value < least || value > limit)
      fail("framing: ", name, " is ", value, ", expected ", least, " to ", limit);
  };
  check("rate", framing.rate, 0, most);
  if (framing.window == 0 && framing.hop == 0 && framing.context == 0 && framing.stft.empty()) return;
  check("window", framing.window, 1, most);
  check("hop", framing.hop, 1, framing.window);
  check("context", framing.context, 0, most);
  if (framing.stft.empty() && framing.context > framing.window - framing.hop) {
    fail("framing: the context is ", framing.context, ", and the window counts it too: with a hop of ",
         framing.hop, " it would be ", framing.hop + framing.context, ", not ", framing.window);
  }
  const std::string_view windows[] = {"", "hann", "sqrt-hann", "hamming", "rectangular"};
  if (std::ranges::count(windows, framing.stft) == 0)
    fail("framing: the STFT's window is ", excerpt(framing.stft),
         ", expected hann, sqrt-hann, hamming or rectangular");
}

// A copy of an input's value in its port's dtype. A single number is given the port's rank.
Tensor fitted(const Port& port, const Tensor& value, const char* kind) {
  if (!value.defined()) fail(kind, excerpt(port.name), " is missing");
  Tensor copy = cast(value, port.dtype, {}, {.threads = 1});
  const auto reals = [](const Tensor& tensor) {
    return plan::numbers_in<double>(cast(tensor, DType::float64, {}, {.threads = 1}));
  };
  if (!plan::is_floating(port.dtype) && reals(copy) != reals(value))
    fail(kind, excerpt(port.name), " has values that ", to_string(port.dtype), " cannot hold");
  if (copy.numel() == 1 && port.shape) copy = {copy.storage(), Shape(port.shape->size(), 1), port.dtype};
  return copy;
}

}  // namespace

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

Streaming checked_streaming(const graph::Network& network, Streaming streaming) {
  const auto input = [&](const std::string& name) -> const Port& {
    return network.inputs[port_index(network.inputs, name, "input")];
  };
  std::set<size_t> carried;
  for (const auto& [name, output] : streaming.state) {
    input(name);
    if (!carried.insert(port_index(network.outputs, output, "output")).second)
      fail("output ", excerpt(output), " is the state of two inputs");
    if (streaming.fixed.contains(name)) fail("input ", excerpt(name), " is both state and fixed");
  }
  for (auto& [name, value] : streaming.fixed) {
    value = fitted(input(name), value, "fixed input ");
    check_input(input(name), value.dtype(), value.shape());
  }
  for (auto& [name, value] : streaming.initial) {
    if (!streaming.state.contains(name))
      fail("input ", excerpt(name), " has an initial value, and is not state");
    value = fitted(input(name), value, "the initial state ");
  }
  for (auto& [name, axis] : streaming.time) {
    if (streaming.state.contains(name) || streaming.fixed.contains(name))
      fail("input ", excerpt(name), " is state or fixed, so it has no time axis");
    const int64_t rank = input(name).shape ? std::ssize(*input(name).shape) : int64_t{kMaxRank};
    if (axis >= rank || axis < (input(name).shape ? -rank : 0))
      fail("the time axis of ", excerpt(name), " is ", axis, ", expected an axis of ", type_of(input(name)));
    if (axis < 0) axis += rank;
  }
  if (streaming.independent && !streaming.time.empty())
    fail("frames cannot be both independent and along a time axis");
  for (const auto& [name, shape] : streaming.shapes) {
    Port port = input(name);
    if (port.shape && streaming.time.contains(name)) (*port.shape)[streaming.time.at(name)] = "";
    check_input(port, port.dtype, shape);
  }
  for (const auto& [name, axis] : streaming.batch_axes) {
    const auto& shape = input(name).shape;
    if (axis < 0 || (shape && (axis >= std::ssize(*shape) || (*shape)[axis].index() == 0)))
      fail("the batch axis of ", excerpt(name), " is ", axis, ", expected an open axis of ",
           type_of(input(name)));
  }
  if (streaming.framing) check_framing(*streaming.framing);
  return streaming;
}

}  // namespace rondel
