// Checks a model's streaming settings against its ports.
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
