#include "graph/graph.h"

#include <algorithm>
#include <set>

#include "graph/op.h"
#include "rondel/internal/dtype_info.h"

namespace rondel::graph {
namespace {

class Validator {
 public:
  explicit Validator(const Network& network) : states_(network.values, State::unmade) {
    for (const auto& [id, constant] : network.constants) make(id);
  }

  void check(const Graph& graph, int depth) {
    if (depth > kMaxNesting) fail("graphs are nested deeper than the limit of ", kMaxNesting);
    const size_t outer = visible_.size();
    for (const ValueId id : graph.inputs) make(id);
    for (const Node& node : graph.nodes) {
      blaming(node, [&] {
        check_signature(node);
        for (const ValueId id : node.inputs) id == kAbsent ? void() : read(id);
        for (const Graph& nested : node.graphs) check(nested, depth + 1);
        for (const ValueId id : node.outputs) id == kAbsent ? void() : make(id);
      });
    }
    for (const ValueId id : graph.outputs) read(id);
    for (; visible_.size() > outer; visible_.pop_back()) states_[visible_.back()] = State::gone;
  }

 private:
  enum class State : uint8_t { unmade, visible, gone };

  State& state(ValueId id) {
    if (id < 0 || id >= std::ssize(states_)) fail("value ", id, " is not among the graph's ", states_.size());
    return states_[id];
  }
  void make(ValueId id) {
    if (std::exchange(state(id), State::visible) != State::unmade) fail("value ", id, " is made twice");
    visible_.push_back(id);
  }
  void read(ValueId id) {
    if (state(id) != State::visible) fail("value ", id, " is read before it is made");
  }

  std::vector<State> states_;
  std::vector<ValueId> visible_;
};

void check_ports(const char* kind, const std::vector<Port>& ports, size_t count) {
  if (ports.size() != count)
    fail("the graph has ", count, " ", kind, "s, and ", ports.size(), " are described");
  std::set<std::string_view> names;
  for (const Port& port : ports) {
    if (!names.insert(port.name).second) fail("two ", kind, "s are named ", excerpt(port.name));
    if (port.shape && port.shape->size() > kMaxRank)
      fail(kind, " ", excerpt(port.name), " has more axes than the limit of ", kMaxRank);
  }
}

}  // namespace

std::vector<ValueId> reads_of(const Node& node) {
  std::vector<ValueId> read = node.inputs;
  for (const Graph& graph : node.graphs) {
    std::set<ValueId> inside(graph.inputs.begin(), graph.inputs.end());
    const auto note = [&](const std::vector<ValueId>& ids) {
      std::ranges::copy_if(ids, std::back_inserter(read),
                           [&](ValueId id) { return inside.insert(id).second; });
    };
    for (const Node& inner : graph.nodes) {
      note(reads_of(inner));
      inside.insert(inner.outputs.begin(), inner.outputs.end());
    }
    note(graph.outputs);
  }
  std::erase(read, kAbsent);
  return read;
}

void check_signature(const Node& node) {
  const Op& op = *node.definition;
  const auto count = std::ssize(node.inputs);
  if (count < op.inputs.begin || count > op.inputs.end) {
    fail("it has ", count, " inputs, expected ", count < op.inputs.begin ? "at least " : "at most ",
         count < op.inputs.begin ? op.inputs.begin : op.inputs.end);
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool may_lack = op.inputs.end == kAnyNumber ? (op.optional >> std::min<int64_t>(i, 63) & 1U) != 0
                                                      : i >= op.inputs.begin;
    if (node.inputs[i] == kAbsent && !may_lack) fail("input ", i, " is missing");
  }
  if (std::ssize(node.outputs) > op.outputs)
    fail("it has ", node.outputs.size(), " outputs, expected at most ", op.outputs);
  if (std::ssize(node.graphs) != op.graphs)
    fail("it has ", node.graphs.size(), " nested graphs, expected ", op.graphs);
  check_attributes(node, op.attributes);
}

void check_attributes(const Node& node, std::string_view allowed) {
  const std::string known = std::string(1, ' ').append(allowed).append(" ");
  for (const auto& [name, value] : node.attributes) {
    if (name.empty() || known.find(std::string(1, ' ').append(name).append(" ")) == std::string::npos)
      fail("the attribute ", excerpt(name), " is not one that Rondel knows for this op");
  }
}

ValueId add_value(Network& network) {
  if (network.values >= kMaxValues) fail("the graph has more values than the limit of ", kMaxValues);
  return network.values++;
}

void validate(const Network& network) {
  if (network.values < 0 || network.values > kMaxValues)
    fail("the graph has ", network.values, " values, the limit is ", kMaxValues);
  check_ports("input", network.inputs, network.graph.inputs.size());
  check_ports("output", network.outputs, network.graph.outputs.size());
  if (network.graph.inputs != plan::first_axes(std::ssize(network.inputs)))
    fail("the inputs are not the graph's first values");
  Validator(network).check(network.graph, 0);
}

bool is_supported(DType dtype) {
  const DTypeInfo& info = dtype_info(dtype);
  return info.kind == DTypeKind::floating ? info.item_size > 1
                                          : info.kind != DTypeKind::complex && !info.is_quantized();
}

}  // namespace rondel::graph
