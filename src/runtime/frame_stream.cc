#include "runtime/frame_stream.h"

#include <deque>

#include "runtime/batching.h"

namespace rondel {
namespace {

// The shapes of the state for a step on these arguments.
auto shapes_for(const StreamData& stream, std::span<const TensorView> views) {
  graph::ValueInfos infos;
  for (const TensorView& view : views)
    infos.push_back({graph::Dims(view.shape.begin(), view.shape.end()), view.dtype});
  // An input of one integer may pick the branch that ties the sizes, as Silero's rate does.
  std::deque<Tensor> settings;
  for (const size_t i : stream.input_places) {
    if (views[i].data != nullptr && views[i].numel() == 1 && !plan::is_floating(views[i].dtype))
      infos[i] = graph::value_info_of(settings.emplace_back(views[i].clone()));
  }
  return state_shapes(*stream.graph, stream.streaming, std::move(infos));
}

}  // namespace

FrameStream::FrameStream(const Model& of, Streaming how, const StreamOptions& options)
    : StreamData(of, std::move(how), options), last_shapes_(inputs.size()) {
  check_nothing_restarts(*graph, streaming);
  runner.emplace(*graph, settings, true);
  slots.resize(model.outputs().size());
  std::vector<Port> ports;
  for (const auto& [input, output] : streaming.state) {
    states_.push_back(
        {port_index(model.inputs(), input, "input"), port_index(model.outputs(), output, "output")});
    ports.push_back(model.inputs()[states_.back().input]);
  }
  set_state_ports(std::move(ports));
  state_views_.resize(states_.size());
  for (Shape& shape : last_shapes_) shape.reserve(kMaxRank);
  if (streaming.framing && streaming.framing->window > 0 && inputs.size() == 1)
    size_audio_frame(inputs[0], *streaming.framing, state_ports);

  std::vector<TensorView> frame;
  for (const Port& port : inputs) {
    const std::optional<Shape> shape = fixed_shape(port);
    if (!shape) return;
    frame.push_back({nullptr, port.dtype, last_shapes_[frame.size()] = *shape});
  }
  gather_inputs(frame, false);
  // If the state's size cannot be inferred, set_state may yet give it.
  if (size_state() == nullptr) prepare(frame);
}

void FrameStream::set_first_shape(State& state, Shape shape) {
  const Port& port = model.inputs()[state.input];
  plan::Builder({graph->options.memory_limit}).checked_nbytes(port.dtype, plan::sizes_of(shape));
  const auto initial = streaming.initial.find(port.name);
  if (initial != streaming.initial.end()) state.initial = broadcast_copy(initial->second, shape, port.name);
  state.value.fit(port.dtype, shape);
  state.first_shape = std::move(shape);
}

const Port* FrameStream::size_state() {
  const auto found = shapes_for(*this, arguments);
  if (found.index() == 1) return std::get<1>(found);
  has_state_sizes_ = false;  // in case memory runs out
  for (size_t k = 0; k < states_.size(); ++k) set_first_shape(states_[k], std::get<0>(found)[k]);
  sized_for_.clear();
  const auto is_open = [&](const Port& port) {
    return !fixed_shape(port) && !streaming.shapes.contains(port.name);
  };
  for (const size_t i :
       std::ranges::any_of(state_ports, is_open) ? std::span(input_places) : std::span<size_t>()) {
    sized_for_.emplace_back();
    for (const int64_t size : arguments[i].shape) sized_for_.back().push_back({size});
  }
  has_state_sizes_ = is_planned = true;
  reset_state();
  return nullptr;
}

// An axis that turns out not to matter is not tried again, so that later steps at other sizes allocate
// nothing.
bool FrameStream::needs_other_state(std::span<const TensorView> views) {
  for (size_t i = 0; i < sized_for_.size(); ++i) {
    const std::span<const int64_t> shape = views[input_places[i]].shape;
    if (shape.size() != sized_for_[i].size()) return true;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      InputAxis& before = sized_for_[i][axis];
      if (before.size == shape[axis] || before.is_free) continue;
      try {
        const auto found = shapes_for(*this, views);
        if (found.index() == 0 &&
            !std::ranges::equal(std::get<0>(found), states_, {}, {}, &State::first_shape))
          return true;
      } catch (const Error&) {
        return false;  // the step reports it
      }
      before.is_free = true;
    }
  }
  return false;
}

void FrameStream::gather_state() {
  const bool differs = has_state_sizes_ && needs_other_state(arguments);
  if (differs && !is_fresh_) {
    sized_for_.clear();
    is_resized_ = true;
  }
  if (!has_state_sizes_ || (is_fresh_ && (differs || is_resized_))) {
    const Port* const open = size_state();
    if (open != nullptr && !has_state_sizes_) refuse_open_state(*open);
    is_resized_ = false;
  }
  for (const State& state : states_) arguments[state.input] = state.value.view();
}

void FrameStream::gather(std::span<const TensorView> frame) {
  gather_inputs(frame);
  gather_state();
  for (size_t i = 0; i < frame.size(); ++i)
    last_shapes_[i].assign(frame[i].shape.begin(), frame[i].shape.end());
}

void FrameStream::fit_slots(std::span<const TensorView> shapes) {
  for (const State& state : states_) {
    const TensorView& next = shapes[state.output];
    try {
      if (!slots[state.output].holds(next)) check_input(model.inputs()[state.input], next.dtype, next.shape);
    } catch (const Error& error) {
      fail("output ", excerpt(model.outputs()[state.output].name),
           " cannot be the next state: ", error.what());
    }
  }
  StreamData::fit_slots(shapes);
}

void FrameStream::reserve_slots(std::span<const TensorView> shapes) {
  StreamData::reserve_slots(shapes);
  for (State& state : states_) state.value.reserve(shapes[state.output].nbytes());
}

void FrameStream::commit() {
  has_state_sizes_ = true;
  is_fresh_ = false;
  for (State& state : states_) std::swap(state.value, slots[state.output]);
  StreamData::commit();
}

bool FrameStream::prepare(std::span<const TensorView> frame) {
  gather_inputs(frame, false);
  gather_state();
  const SharedPlan plan = prepare_for(arguments);
  return plan != nullptr && !plan->ports.next;
}

void FrameStream::reset_state() {
  is_fresh_ = true;
  // Before any step or plan, the sizes can only have come from set_state, so they are forgotten too.
  if (!is_planned) has_state_sizes_ = false;
  for (State& state : has_state_sizes_ ? std::span(states_) : std::span<State>()) {
    state.value.fit(state.value.dtype, state.first_shape);
    const int64_t nbytes = state.value.view().nbytes();
    state.initial.defined() ? void(std::copy_n(state.initial.raw_data(), nbytes, state.value.data))
                            : void(std::fill_n(state.value.data, nbytes, std::byte{0}));
  }
}

void FrameStream::reset_row(int64_t row) {
  if (row < 0) fail("reset: the row is ", row, ", expected 0 or more");
  if (is_fresh_ || states_.empty()) return;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].shape && last_shapes_[i].size() != inputs[i].shape->size())
      fail("reset: the stream knows its rows only once it has taken a step");
    arguments[input_places[i]] = {nullptr, inputs[i].dtype, last_shapes_[i]};
  }
  for (const State& state : states_) {
    if (state.value.shape != state.first_shape)
      fail("reset: the state has grown, so its rows cannot be reset");
    arguments[state.input] = state.value.view();
  }
  const Batching& batch = rows_of(*this, row);
  for (const State& state : states_)
    copy_row(state.initial.defined() ? state.initial.raw_data() : nullptr, state.value.view(),
             batch.input_axes[state.input], row, batch.rows);
}

std::span<const TensorView> FrameStream::state_views() {
  if (!has_state_sizes_) return {};
  for (size_t k = 0; k < states_.size(); ++k) state_views_[k] = states_[k].value.view();
  return state_views_;
}

int64_t FrameStream::most_state_bytes() {
  int64_t nbytes = 0;
  // A state that grows has reserved more.
  for (const State& state : states_) nbytes += has_state_sizes_ ? state.value.bytes.nbytes() : 0;
  return nbytes;
}

void FrameStream::restore(std::span<const TensorView> state) {
  for (size_t k = 0; k < states_.size(); ++k) check_input(state_ports[k], state[k].dtype, state[k].shape);
  for (size_t k = 0; k < states_.size(); ++k) {
    if (!has_state_sizes_) set_first_shape(states_[k], {state[k].shape.begin(), state[k].shape.end()});
    is_resized_ = is_resized_ || !has_state_sizes_;
    states_[k].value.reserve(state[k].nbytes());
  }
  for (size_t k = 0; k < states_.size(); ++k) states_[k].value.assign(state[k]);
  has_state_sizes_ = true;
  is_fresh_ = false;
}

}  // namespace rondel
