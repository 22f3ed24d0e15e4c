#include "graph/axes.h"

#include <algorithm>

#include "graph/op.h"

namespace rondel::graph {
namespace {

// Where an input has the followed axis: along one of its axes, or in the elements that give its size.
std::optional<std::vector<AxisPlace>> places_in(const InferenceContext& context, size_t input,
                                                const Dim& size) {
  const ValueInfo& info = context.inputs[input];
  if (info.is_mixed) return {};
  if (info.followed) return {{*info.followed}};
  std::vector<AxisPlace> places;
  if (!info.sizes) return places;
  if (input >= 32 || (context.node.definition->size_inputs >> input & 1U) == 0) return {};
  for (int64_t i = 0; i < std::ssize(*info.sizes); ++i) {
    const Dim& element = (*info.sizes)[i];
    if (element.is_number()) continue;
    if (!(element / size).is_number()) return {};
    places.push_back({i, size, element / size});
  }
  return places;
}

// Places the axis in the outputs. Returns false if the node mixes its positions.
bool place_in_outputs(InferenceContext& context, const Dim& size) {
  for (size_t input = 0; input < context.inputs.size(); ++input) {
    const auto places = places_in(context, input, size);
    if (!places) return false;
    for (const AxisPlace& place : *places) {
      const AxisEffect effect = context.node.definition->along(context, input, place);
      if (effect.reach != Reach::own) return false;
      for (size_t k = 0; !effect.outputs.empty() && k < context.outputs.size(); ++k) {
        const AxisPlace& found = effect.outputs[std::min(k, effect.outputs.size() - 1)];
        if (std::exchange(context.outputs[k].followed, found).value_or(found) != found) return false;
      }
    }
  }
  return true;
}

// Whether the value's shape has the followed axis where it is said to be, and nowhere else.
bool agrees_with_shape(const ValueInfo& info) {
  for (int64_t axis = 0; axis < std::ssize(*info.shape); ++axis) {
    Dim rest = (*info.shape)[axis];
    if (info.followed && info.followed->axis == axis)
      rest = rest / (info.followed->size * info.followed->factor);
    if (!rest.is_number()) return false;
  }
  return true;
}

}  // namespace

void follow_axis(InferenceContext& context, const Dim& size) {
  const auto has_shape = [](const ValueInfo& info) { return info.shape.has_value(); };
  bool is_apart = false;
  try {
    is_apart = std::ranges::any_of(context.outputs, has_shape) && place_in_outputs(context, size);
  } catch (const Unknown&) {
    // The rule needs contents that are not known.
  }
  for (ValueInfo& output : context.outputs) {
    // Known contents come from constants and shapes alone.
    if (output.constant != nullptr || output.sizes) {
      output.followed.reset();
    } else {
      output.is_mixed = output.is_mixed || !is_apart || !output.shape || !agrees_with_shape(output);
    }
  }
}

}  // namespace rondel::graph
