// Finding recurrent nodes that a stream would start again from nothing at each frame.
//
// Such a stream runs, and its results look plausible, but they are not those of the whole sequence. A node
// goes on where it left off if its initial state comes from the stream's state and its results go back there,
// or if the caller passes that state in.
#include <algorithm>

#include "runtime/frame_stream.h"

namespace rondel {
namespace {

// What a value is computed from, as bits: one for all carried state, and one for each of the frame's inputs.
using Sources = uint64_t;
constexpr Sources kCarried = 1;

class SourceMap {
 public:
  SourceMap(const graph::Network& network, const Streaming& streaming)
      : sources_(network.values), is_computed_(network.values), feeds_state_(network.values) {
    for (size_t i = 0; i < network.inputs.size(); ++i) {
      const std::string& name = network.inputs[i].name;
      if (!streaming.fixed.contains(name))
        sources_[i] = streaming.state.contains(name) ? kCarried : Sources{2} << (i % 63);
    }
    follow(network.graph);
    for (const auto& [input, output] : streaming.state)
      feeds_state_[network.graph.outputs[port_index(network.outputs, output, "output")]] = true;
    follow_back(network.graph);
  }

  Sources of(const std::vector<graph::ValueId>& ids) const {
    Sources all = 0;
    for (const graph::ValueId id : ids) all |= id == graph::kAbsent ? 0 : sources_[id];
    return all;
  }

  bool is_carried(const graph::RecurrentNode& recurrent) const {
    const graph::Node& node = *recurrent.node;
    const size_t final_state = recurrent.recurrence.final_state;
    const bool gives_state = final_state < node.outputs.size() && node.outputs[final_state] != graph::kAbsent;
    return std::ranges::all_of(recurrent.recurrence.states, [&](const std::vector<size_t>& group) {
      Sources state = 0;
      bool is_passed_in = false;
      for (const size_t k : group) {
        const Sources own = k < node.inputs.size() ? of({node.inputs[k]}) : 0;
        state |= own;
        is_passed_in = is_passed_in || (own != 0 && !is_computed_[node.inputs[k]]);
      }
      // A caller may pass state by hand, in an input other than the one that holds the sequence. One that is
      // computed on first, as a speaker's embedding is, cannot be the last frame's state.
      const bool is_by_hand = is_passed_in && gives_state && (of(node.outputs) & ~state) != 0;
      return (state & kCarried) != 0 ? any_marked(feeds_state_, node.outputs) : is_by_hand;
    });
  }

 private:
  void follow(const graph::Graph& graph) {
    for (const graph::Node& node : graph.nodes) {
      if (node.op == "Shape" || node.op == "Size") continue;  // zeros in the shape of x carry nothing
      Sources all = of(node.inputs);
      for (const graph::Graph& nested : node.graphs) {
        // Within a loop's body, the loop carries the state.
        for (const graph::ValueId id : nested.inputs) sources_[id] = kCarried;
        follow(nested);
        all |= of(nested.outputs) & (nested.inputs.empty() ? ~Sources{0} : ~kCarried);
      }
      const bool only_moves = node.definition->moves != 0 || node.op == "Cast" || node.op == "If";
      // Only the first input of an op such as Slice or Gather holds the values.
      const bool is_computed =
          !only_moves || (node.op != "If" && any_marked(is_computed_, std::span(node.inputs).first(1)));
      for (const graph::ValueId id : node.outputs) {
        if (id == graph::kAbsent) continue;
        sources_[id] = all;
        is_computed_[id] = is_computed;
      }
    }
  }

  // Marks all that the next state is made from.
  void follow_back(const graph::Graph& graph) {
    const auto mark = [&](const std::vector<graph::ValueId>& ids) {
      for (const graph::ValueId id : ids) {
        if (id != graph::kAbsent) feeds_state_[id] = true;
      }
    };
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      const bool feeds = any_marked(feeds_state_, node->outputs);
      if (feeds && node->op != "Shape" && node->op != "Size") mark(node->inputs);
      for (const graph::Graph& nested : node->graphs) {
        if (feeds || !nested.inputs.empty()) mark(nested.outputs);
        follow_back(nested);
      }
    }
  }

  static bool any_marked(const std::vector<bool>& marks, std::span<const graph::ValueId> ids) {
    return std::ranges::any_of(ids, [&](graph::ValueId id) { return id != graph::kAbsent && marks[id]; });
  }

  std::vector<Sources> sources_;
  std::vector<bool> is_computed_;  // and not only moved or cast from an input
  std::vector<bool> feeds_state_;
};

}  // namespace

void check_nothing_restarts(const ModelData& model, const Streaming& streaming) {
  if (streaming.independent || model.recurrent_nodes.empty()) return;
  const char* const how_to_allow =
      streaming.state.empty() ? "state={} (--independent)" : "Streaming(independent=True) (--independent)";
  const SourceMap sources(model.network, streaming);
  const bool carries_any = std::ranges::any_of(
      model.recurrent_nodes, [&](const graph::RecurrentNode& each) { return sources.is_carried(each); });
  for (const graph::RecurrentNode& each : model.recurrent_nodes) {
    if (each.recurrence.looks_ahead && each.is_certain)
      fail(describe(*each.node), ": it runs backwards too, so it needs the whole sequence at once. ",
           "If each frame is a sequence of its own, say so with ", how_to_allow);
    // A model may have one branch for a first frame, with no state, and another for the rest.
    if (sources.is_carried(each) || (carries_any && !each.is_certain)) continue;
    fail(describe(*each.node), ": nothing carries its state, so it would start again at each frame. ",
         "Name the time axis of each input in time= (--time), or if the model has its state as inputs and ",
         "outputs, name those in state= (--state). ", "If that is meant, say so with ", how_to_allow);
  }
}

}  // namespace rondel
