// The sizes that a model leaves open and a stream needs: those of a frame of audio, and of the first state.
// Each is inferred from the graph or the settings; if it cannot be, an error asks the caller for it.
#include <algorithm>
#include <cctype>
#include <deque>

#include "rondel/internal/arguments.h"
#include "runtime/stream_data.h"

namespace rondel {
namespace {

bool is_named_batch(const SymbolicSize& size, const std::vector<Port>& states) {
  if (size.index() == 0 || std::get<1>(size).empty()) return false;
  std::string name = std::get<1>(size);
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return name.find("batch") != std::string::npos || std::ranges::any_of(states, [&](const Port& state) {
           return state.shape && std::ranges::count(*state.shape, size) > 0;
         });
}

// The value of a named size that one of the equations demands.
std::optional<int64_t> solve(const graph::Dim& size, const std::vector<graph::Constraint>& constraints) {
  for (const auto& [left, relation, right] : constraints) {
    if (relation != std::string_view(" == ")) continue;
    if (const std::optional<int64_t> value = (left - right).root(size); value >= 0) return value;
  }
  return {};
}

void add_equal_shapes(const graph::ValueInfo& a, const graph::ValueInfo& b,
                      std::vector<graph::Constraint>& constraints) {
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return;
  for (size_t axis = 0; axis < a.shape->size(); ++axis)
    constraints.push_back({(*a.shape)[axis], " == ", (*b.shape)[axis]});
}

}  // namespace

void StreamData::size_audio_frame() {
  const Framing& framing = *streaming.framing;
  Port& port = inputs[0];
  if (!port.shape) port.shape = {1, ""};
  std::vector<SymbolicSize>& shape = *port.shape;
  std::vector<Port> state_ports;
  for (const State& state : states) state_ports.push_back(model.inputs()[state.input]);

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
         ", in which a frame could lie in several ways; ", "give its shape in shapes= (--shape)");
  }
  for (const size_t axis : open) shape[axis] = std::ranges::count(candidates, axis) > 0 ? left : 1;
}

const Port* StreamData::size_state() {
  graph::ValueInfos infos;
  for (const TensorView& view : arguments)
    infos.push_back({graph::Dims(view.shape.begin(), view.shape.end()), view.dtype});
  // An input of one integer may pick the branch that ties the sizes, as Silero's rate does.
  std::deque<Tensor> settings_given;
  for (const size_t i : input_places) {
    const TensorView& view = arguments[i];
    if (view.data != nullptr && view.numel() == 1 && !plan::is_floating(view.dtype))
      infos[i] = graph::value_info_of(settings_given.emplace_back(view.clone()));
  }
  for (const auto& [name, value] : streaming.fixed)
    infos[port_index(model.inputs(), name, "input")] = graph::value_info_of(value);
  for (const State& state : states) {
    Port port = model.inputs()[state.input];
    if (const auto shape = streaming.shapes.find(port.name); shape != streaming.shapes.end())
      port.shape.emplace(shape->second.begin(), shape->second.end());
    if (!port.shape) return &model.inputs()[state.input];
    infos[state.input] = graph::value_info_of(port);
  }
  const auto is_open = [&](const State& state) {
    return !std::ranges::all_of(*infos[state.input].shape, &graph::Dim::is_number);
  };

  // One state's size may follow from another's, so this goes on for as long as it learns something.
  while (std::ranges::any_of(states, is_open)) {
    const graph::Inferred inferred = graph::infer_shapes(shared.network, infos);
    // In order of trust: what the nodes demand, sizes with one name, and a next state of a known size.
    std::vector<graph::Constraint> constraints = inferred.constraints;
    for (size_t i = 0; i < infos.size(); ++i)
      add_equal_shapes(graph::value_info_of(model.inputs()[i]), infos[i], constraints);
    for (const State& state : states)
      add_equal_shapes(infos[state.input], inferred.outputs[state.output], constraints);
    bool has_learnt = false;
    for (const State& state : states) {
      for (graph::Dim& size : *infos[state.input].shape) {
        const std::optional<int64_t> value = size.is_number() ? std::nullopt : solve(size, constraints);
        if (value) size = *value;
        has_learnt = has_learnt || value;
      }
    }
    if (!has_learnt) return &model.inputs()[std::ranges::find_if(states, is_open)->input];
  }

  for (State& state : states) {
    const graph::ValueInfo& info = infos[state.input];
    state.first_shape.clear();
    for (const graph::Dim& size : *info.shape) state.first_shape.push_back(size.number().fixed());
    plan::Builder({shared.options.memory_limit})
        .checked_nbytes(info.dtype, plan::sizes_of(state.first_shape));
    state.value = {};
    state.value.fit(info.dtype, state.first_shape);
  }
  return nullptr;
}

}  // namespace rondel
