// Readying a stream for every size up to a stated maximum, so that no later step plans or allocates.
//
// Binding takes microseconds, so each size is simply tried. That finds every plan that the sizes need, and
// the most memory that any of them takes, which need not be the largest's.
#include <algorithm>

#include "rondel/internal/arguments.h"
#include "runtime/frame_stream.h"
#include "threading/cancellation.h"

namespace rondel {
namespace {

constexpr int64_t kMostCombinations = int64_t{1} << 22;

// Open axes that have the same size at each step.
struct OpenSize {
  std::string name;
  int64_t least;
  int64_t most;
  std::vector<int64_t*> axes = {};
};

// Adds the open axes of a port, whose sizes are in `shape`, to those of the same name and maximum.
void add_open_axes(const Port& port, Shape& shape, int64_t least, std::vector<OpenSize>& sizes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const SymbolicSize declared = port.shape ? (*port.shape)[axis] : "";
    if (declared.index() == 0) continue;
    auto same = std::ranges::find_if(sizes, [&](const OpenSize& size) {
      return size.name == std::get<1>(declared) && size.most == shape[axis];
    });
    if (same == sizes.end())
      same = sizes.insert(same, {std::get<1>(declared), std::min(least, shape[axis]), shape[axis]});
    same->axes.push_back(&shape[axis]);
  }
}

// Steps to the next smaller combination. Returns false after the last.
bool count_down(const std::vector<OpenSize>& sizes) {
  for (const OpenSize& size : sizes) {
    const bool wraps = *size.axes[0] == size.least;
    for (int64_t* const axis : size.axes) *axis = wraps ? size.most : *axis - 1;
    if (!wraps) return true;
  }
  return false;
}

}  // namespace

void FrameStream::reserve(const ByName<Shape>& largest) {
  ByName<Shape> shapes = largest;
  std::vector<OpenSize> sizes;
  for (auto& [name, shape] : shapes) {
    const Port& declared = model.inputs()[port_index(model.inputs(), name, "input")];
    if (streaming.fixed.contains(name)) fail("reserve: input ", excerpt(name), " is fixed");
    const bool is_state = streaming.state.contains(name);
    const Port& port = is_state ? declared : inputs[port_index(inputs, name, "input")];
    check_input(port, port.dtype, shape);
    add_open_axes(port, shape, is_state ? 0 : 1, sizes);
  }
  int64_t combinations = 1;
  for (const OpenSize& size : sizes) {
    if (size.most > kMostCombinations || (combinations *= size.most - size.least + 1) > kMostCombinations)
      fail("reserve: the shapes allow more combinations of sizes than the limit of ", kMostCombinations);
  }
  std::vector<TensorView> frame;
  for (const Port& port : inputs) {
    if (!shapes.contains(port.name)) shapes[port.name] = shape_to_reserve(port);
    frame.push_back({nullptr, port.dtype, shapes[port.name]});
  }

  runner->keep_plans();
  prepare(frame);
  std::vector<TensorView> views = arguments;
  for (const State& state : states_) {
    const Port& port = model.inputs()[state.input];
    views[state.input] = {nullptr, port.dtype, shapes.emplace(port.name, state.value.shape).first->second};
  }
  std::vector<SharedPlan> refusals;  // a size that the model refuses is left for the step to report
  int64_t axes_to_try = 4;
  do {
    // Finds the axes that the state does not depend on, so that a step after a reset need not.
    if (prepare_for(views, &refusals) != nullptr && axes_to_try-- > 0) needs_other_state(views);
    poll_cancellation();
    throw_if_cancelled();
  } while (count_down(sizes));
}

}  // namespace rondel
