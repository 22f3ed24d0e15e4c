// Lets a file that was exported at one length stream at any.
#include "causal/converter.h"
#include "causal/fixed_sizes.h"
#include "ops/common.h"

namespace rondel::causal {

bool Converter::is_zeros(ValueId id) const {
  for (const Node* maker = maker_of(id); maker != nullptr; maker = maker_of(id)) {
    const bool fills = maker->op == "ConstantOfShape";
    if (!fills && maker->op != "Expand" && maker->op != "Slice") return false;
    if (fills && maker->inputs.size() < 2) return true;
    id = maker->inputs[fills ? 1 : 0];
  }
  if (id == graph::kAbsent || infos[id].constant == nullptr) return false;
  const Tensor values = infos[id].constant->contiguous();
  return std::count(values.raw_data(), values.raw_data() + values.nbytes(), std::byte{0}) == values.nbytes();
}

void Converter::open_length(Node& node) {
  // A recurrent layer that runs within each frame has the frames as its batch, so a constant initial state
  // would fix their number. A state of zeros is the default, and can be dropped.
  if (node.op == "RNN" || node.op == "GRU" || node.op == "LSTM") {
    for (const size_t k : {5, 6}) {
      if (k < node.inputs.size() && is_zeros(node.inputs[k])) node.inputs[k] = graph::kAbsent;
    }
  }
  if (node.inputs.size() < 2 || !has_frames(node.inputs[0]) || node.outputs[0] == graph::kAbsent) return;
  const std::optional<Shape> from = fixed_shape_of(examples[node.inputs[0]]);
  std::optional<Shape> shape = fixed_shape_of(examples[node.outputs[0]]);
  const size_t input = node.op == "Slice" ? 2 : 1;
  if (!from || !shape || (node.op != "Slice" && node.op != "Reshape") ||
      infos[node.inputs[input]].constant == nullptr)
    return;
  const Place place = (*this)[node.inputs[0]].place;
  Shape sizes = plan::numbers_in<int64_t>(infos[node.inputs[input]].constant->contiguous());
  if (node.op == "Reshape") {
    const int64_t outer = plan::product_of(std::span(*from).first(place.axis)) * place.outer;
    const std::optional<int64_t> axis = axis_holding(*shape, outer, (*from)[place.axis] / place.outer, true);
    // If no axis is found, the Reshape is left as it is: its -1 or 0 may already stand for the frames.
    if (!axis) return;
    (sizes = *shape)[*axis] = -1;
  } else {
    graph::InferenceContext context(node, {});
    for (const ValueId id : node.inputs)
      context.inputs.push_back(id == graph::kAbsent ? graph::ValueInfo() : infos[id]);
    const plan::Axes axes = ops::cut_axes(context);
    const size_t cut = std::ranges::find(axes, place.axis) - axes.begin();
    // A Slice's end in the second half of the exported length is taken to count from the clip's end. One in
    // the first half is taken to count from its start, and is kept.
    if (cut == axes.size() || 2 * sizes[cut] <= (*from)[place.axis]) return;
    sizes[cut] = sizes[cut] >= (*from)[place.axis] ? INT64_MAX : sizes[cut] - (*from)[place.axis];
  }
  node.inputs[input] = known(make.integers(sizes));
}

}  // namespace rondel::causal
