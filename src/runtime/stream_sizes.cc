// The sizes that a model leaves open and a stream needs: those of a frame of audio, and of the first state.
// Each is inferred from the graph or the settings; if it cannot be, an error asks the caller for it.
#include <algorithm>

#include "rondel/internal/arguments.h"
#include "rondel/internal/text.h"
#include "runtime/frame_stream.h"

namespace rondel {
namespace {

bool is_named_batch(const SymbolicSize& size, const std::vector<Port>& states) {
  if (size.index() == 0 || std::get<1>(size).empty()) return false;
  const std::string name = lower_case(std::get<1>(size));
  return name.find("batch") != std::string::npos || std::ranges::any_of(states, [&](const Port& state) {
           return state.shape && std::ranges::count(*state.shape, size) > 0;
         });
}

void add_equal_shapes(const graph::ValueInfo& a, const graph::ValueInfo& b,
                      std::vector<graph::Constraint>& constraints) {
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return;
  for (size_t axis = 0; axis < a.shape->size(); ++axis)
    constraints.push_back({(*a.shape)[axis], " == ", (*b.shape)[axis]});
}

struct State {
  size_t input;
  size_t output;
};

// Fills in the states' open sizes. Returns the input of a state that still has one, if there is such.
std::optional<size_t> solve_states(const ModelData& model, const Streaming& streaming,
                                   const std::vector<State>& states, graph::ValueInfos& infos) {
  const std::vector<Port>& ports = model.network.inputs;
  const auto is_open = [&](const State& state) {
    return !std::ranges::all_of(*infos[state.input].shape, &graph::Dim::is_number);
  };
  // One state's size may follow from another's, so this goes on for as long as it learns something.
  while (std::ranges::any_of(states, is_open)) {
    const graph::Inferred inferred = graph::infer_shapes(model.network, infos);
    // In order of trust: what the nodes demand, sizes with one name, a next state of a known size, and an
    // initial value.
    std::vector<graph::Constraint> constraints = inferred.constraints;
    for (size_t i = 0; i < infos.size(); ++i)
      add_equal_shapes(graph::value_info_of(ports[i]), infos[i], constraints);
    for (const State& state : states)
      add_equal_shapes(infos[state.input], inferred.outputs[state.output], constraints);
    bool has_learnt = false;
    const auto learn = [&] {
      for (const State& state : states) {
        for (graph::Dim& size : *infos[state.input].shape) {
          const std::optional<int64_t> value = size.is_number() ? std::nullopt : solve(size, constraints);
          if (value) size = *value;
          has_learnt = has_learnt || value;
        }
      }
      return has_learnt;
    };
    if (learn()) continue;
    for (const State& state : states) {
      const auto initial = streaming.initial.find(ports[state.input].name);
      if (initial != streaming.initial.end())
        add_equal_shapes(infos[state.input], graph::value_info_of(initial->second), constraints);
    }
    if (!learn()) return std::ranges::find_if(states, is_open)->input;
  }
  return {};
}

}  // namespace

std::optional<int64_t> solve(const graph::Dim& size, const std::vector<graph::Constraint>& constraints) {
  for (const auto& [left, relation, right] : constraints) {
    if (relation != std::string_view(" == ")) continue;
    if (const std::optional<int64_t> value = (left - right).root(size); value >= 0) return value;
  }
  return {};
}

void size_audio_frame(Port& port, const Framing& framing, const std::vector<Port>& state_ports) {
  if (!port.shape) port.shape = {1, ""};
  std::vector<SymbolicSize>& shape = *port.shape;

  int64_t left = framing.stft.empty() ? framing.window : (framing.window / 2 + 1) * 2;
  std::vector<size_t> open;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].index() == 1) open.push_back(axis);
    if (shape[axis].index() == 0) left /= std::max<int64_t>(std::get<0>(shape[axis]), 1);
  }
  if (open.empty()) return;
  // One open axis takes the part of a frame that the fixed axes leave. It cannot be the batch axis, which is
  // known by its name, or else is the first of several open axes.
  std::vector<size_t> candidates = open;
  std::erase_if(candidates, [&](size_t axis) { return is_named_batch(shape[axis], state_ports); });
  if (candidates == open && open.size() > 1 && open[0] == 0) candidates.erase(candidates.begin());
  // An open axis could also be meant for magnitudes alone, so a spectrum needs a fixed axis of size 2 for its
  // real and imaginary parts.
  const bool has_parts = framing.stft.empty() || std::ranges::count(shape, SymbolicSize(2)) > 0;
  if (left > 1 && !candidates.empty() && (candidates.size() > 1 || !has_parts)) {
    fail("input ", excerpt(port.name), " is ", type_of(port),
         ", in which a frame could lie in several ways; give the shape of one frame in shapes= (--shape)",
         has_parts ? "" : ", with an axis of 2 if it takes real and imaginary parts");
  }
  for (const size_t axis : open) shape[axis] = std::ranges::count(candidates, axis) > 0 ? left : 1;
}

std::variant<std::vector<Shape>, const Port*> state_shapes(const ModelData& model, const Streaming& streaming,
                                                           graph::ValueInfos inputs) {
  const std::vector<Port>& ports = model.network.inputs;
  for (const auto& [name, value] : streaming.fixed)
    inputs[port_index(ports, name, "input")] = graph::value_info_of(value);
  std::vector<State> states;
  std::vector<size_t> without_rank;
  for (const auto& [name, output] : streaming.state) {
    const size_t i = states
                         .emplace_back(State{port_index(ports, name, "input"),
                                             port_index(model.outputs, output, "output")})
                         .input;
    Port port = ports[i];
    if (const auto shape = streaming.shapes.find(name); shape != streaming.shapes.end())
      port.shape.emplace(shape->second.begin(), shape->second.end());
    if (!port.shape) without_rank.push_back(i);
    inputs[i] = graph::value_info_of(port);
  }

  // A state of unknown rank has the one rank for which the graph tells all its sizes.
  constexpr size_t most_axes = 4;
  std::vector<graph::ValueInfos> solutions;
  size_t open = without_rank.empty() ? 0 : without_rank[0];
  for (size_t rank = without_rank.empty() ? most_axes : 1; rank <= most_axes; ++rank) {
    graph::ValueInfos trial = inputs;
    for (const size_t i : without_rank)
      trial[i] = graph::value_info_of({ports[i].name, ports[i].dtype, std::vector<SymbolicSize>(rank, "")});
    try {
      const std::optional<size_t> left = solve_states(model, streaming, states, trial);
      if (!left) solutions.push_back(std::move(trial));
      if (without_rank.empty()) open = left.value_or(0);
    } catch (const Error&) {
      if (without_rank.empty()) throw;
    }
  }
  if (solutions.size() != 1) return &ports[open];
  std::vector<Shape> shapes(states.size());
  for (size_t k = 0; k < states.size(); ++k) {
    for (const graph::Dim& size : *solutions[0][states[k].input].shape)
      shapes[k].push_back(size.number().fixed());
  }
  return shapes;
}

void refuse_open_state(const Port& port) {
  fail("the state ", excerpt(port.name), " is ", type_of(port),
       ", and the graph does not tie its size to an input; give its first shape in shapes= (--shape)");
}

}  // namespace rondel
