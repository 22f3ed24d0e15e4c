#include "causal/fixed_sizes.h"

#include "causal/converter.h"
#include "ops/common.h"

namespace rondel::causal {
namespace {

std::optional<Shape> numbers_in(const graph::ValueInfo& info) {
  return info.shape ? graph::as_numbers(*info.shape) : std::nullopt;
}

// The axis of `shape` that holds `size` positions, which `outer` others lie outside of.
std::optional<int64_t> axis_holding(const Shape& shape, int64_t outer, int64_t size, bool prefers_last) {
  std::optional<int64_t> found;
  int64_t before = 1;
  for (int64_t axis = 0; axis < std::ssize(shape) && before > 0; before *= shape[axis++]) {
    if (outer % before != 0 || outer * size == 0 || before * shape[axis] % (outer * size) != 0) continue;
    const bool is_exact = before == outer && shape[axis] == size;
    if (!found || (is_exact && (prefers_last || shape[*found] != size))) found = axis;
  }
  return found;
}

}  // namespace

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
  const std::optional<Shape> from = numbers_in(examples[node.inputs[0]]);
  std::optional<Shape> shape = numbers_in(examples[node.outputs[0]]);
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

graph::Dim batch_size() { return Dim::named("streams"); }

std::optional<OpenBatch> open_batch(const graph::Network& original, const graph::ValueInfos& inputs,
                                    int64_t rows, bool prefers_last) {
  const Dim batch = batch_size();
  ops::NetworkBuilder make{original, {}};
  make.network.graph.nodes.clear();
  graph::GrowingInference infos(original);
  graph::ValueInfos one_batch = inputs;
  bool is_rewritten = false;
  size_t counted = 0;  // an input that shows the size of the batch
  for (size_t i = 0; i < inputs.size(); ++i) {
    infos.set(original.graph.inputs[i], inputs[i]);
    const std::optional<graph::AxisPlace> place = std::exchange(one_batch[i].followed, {});
    if (!place) continue;
    (*one_batch[i].shape)[place->axis] = place->factor * rows;
    if (auto& shape = make.network.inputs[i].shape; shape && (*shape)[place->axis].index() == 0) {
      (*shape)[place->axis] = "";
      is_rewritten = true;
    }
    if (!inputs[counted].followed) counted = i;
  }
  const graph::ValueInfos examples = graph::infer_shapes(original, one_batch).values;

  bool is_refused = false;
  size_t inferred = 0;
  const auto infer_new_nodes = [&] {
    for (auto constant = make.network.constants.lower_bound(original.values);
         constant != make.network.constants.end(); ++constant)
      infos.set(constant->first, graph::value_info_of(constant->second.tensor));
    for (; inferred < make.network.graph.nodes.size(); ++inferred) {
      for (const graph::Constraint& needed : infos.add(make.network.graph.nodes[inferred], batch))
        is_refused = is_refused || needed.relation == std::string_view(" == ");
    }
  };
  for (Node node : original.graph.nodes) {
    const graph::ValueInfo x = node.op == "Reshape" ? infos[node.inputs[0]] : graph::ValueInfo();
    if (x.followed && !x.is_mixed && infos[node.inputs[1]].constant != nullptr &&
        node.outputs[0] != graph::kAbsent) {
      const std::optional<Shape> shape = numbers_in(examples[node.outputs[0]]);
      const Dim outer = graph::product(*x.shape, 0, x.followed->axis + 1) / (batch * x.followed->factor);
      if (!shape || !outer.is_number()) return {};
      const std::optional<int64_t> axis = axis_holding(*shape, outer.number().fixed(), rows, prefers_last);
      if (!axis) return {};
      // The size along that axis grows with the batch, unless it is open already.
      Shape others = plan::numbers_in<int64_t>(infos[node.inputs[1]].constant->contiguous());
      if (others[*axis] > 0) {
        Shape for_each_row(others.size());
        for_each_row[*axis] = std::exchange(others[*axis], 0) / rows;
        const graph::AxisPlace& place = *inputs[counted].followed;
        make.origin = node;
        const ValueId size =
            make("Shape", {original.graph.inputs[counted]}, {{"start", place.axis}, {"end", place.axis + 1}});
        const ValueId count = make("Div", {size, make.integers({place.factor.number().fixed()})});
        node.inputs[1] =
            make("Add", {make("Mul", {count, make.integers(for_each_row)}), make.integers(others)});
        is_rewritten = true;
      }
    }
    make.network.graph.nodes.push_back(std::move(node));
    infer_new_nodes();
    if (is_refused) return {};
  }
  OpenBatch opened{std::move(make.network), is_rewritten, {}};
  for (Port& port : opened.network.outputs) port.shape.reset();
  opened.network.streaming = {};
  for (ValueId id = 0; id < original.values; ++id) opened.values.push_back(infos[id].without_contents());
  return opened;
}

}  // namespace rondel::causal
