#include "causal/open_batch.h"

#include "causal/fixed_sizes.h"
#include "ops/network_builder.h"

namespace rondel::causal {

using graph::Dim;
using graph::Node;
using graph::ValueId;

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
      const std::optional<Shape> shape = fixed_shape_of(examples[node.outputs[0]]);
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
