#include <algorithm>

#include "rondel/internal/arguments.h"
#include "runtime/stream_data.h"
#include "system/process.h"
#include "threading/thread_pool.h"

namespace rondel {
namespace {

Streaming merged(Streaming recorded, const Streaming& given) {
  if (!given.state.empty() || given.independent) recorded.state = given.state;
  recorded.independent = recorded.independent || given.independent;
  for (const auto& [name, output] : given.state) recorded.fixed.erase(name);
  for (const auto& [name, value] : given.fixed) recorded.fixed[name] = value;
  for (const auto& [name, shape] : given.shapes) recorded.shapes[name] = shape;
  for (const auto& [name, axis] : given.batch_axes) recorded.batch_axes[name] = axis;
  if (given.framing) recorded.framing = given.framing;
  return recorded;
}

}  // namespace

StreamData::Turn::Turn(const StreamData& stream) : stream_(&stream) {
  if (stream.is_busy.exchange(true, std::memory_order_acquire))
    fail("the stream is in another call; give each thread its own");
}

StreamData::StreamData(const Model& of, const StreamOptions& options)
    : model(of),
      shared(ModelData::of(model)),
      streaming(checked_streaming(shared.network, merged(model.streaming(), options.streaming))),
      runner(shared,
             shared.settings_for(
                 {.threads = requested_threads({options.threads}), .precision = options.precision}),
             true),
      arguments(model.inputs().size()),
      slots(model.outputs().size()) {
  check_nothing_restarts(shared, streaming);
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    Port port = model.inputs()[i];
    if (const auto state = streaming.state.find(port.name); state != streaming.state.end()) {
      states.push_back({i, port_index(model.outputs(), state->second, "output")});
    } else if (const auto fixed = streaming.fixed.find(port.name); fixed != streaming.fixed.end()) {
      arguments[i] = view_of(fixed->second);
      if (port.name == kSeedInput && has_spec(arguments[i], DType::uint64, Shape{2})) {
        call_number = fixed->second.data<uint64_t>() + 1;
        first_call_number = *call_number;
      }
    } else {
      if (const auto shape = streaming.shapes.find(port.name); shape != streaming.shapes.end())
        port.shape.emplace(shape->second.begin(), shape->second.end());
      inputs.push_back(std::move(port));
      input_places.push_back(i);
    }
  }
  for (size_t k = 0; k < slots.size(); ++k) {
    if (std::ranges::count(states, k, &State::output) > 0) continue;
    outputs.push_back(model.outputs()[k]);
    output_places.push_back(k);
  }
  results.resize(outputs.size());
  result_slots.resize(outputs.size());
  if (streaming.framing && streaming.framing->window > 0 && inputs.size() == 1) size_audio_frame();

  std::vector<Shape> shapes;
  std::vector<TensorView> frame;
  for (const Port& port : inputs) {
    std::optional<Shape> shape = fixed_shape(port);
    if (!shape) return;
    frame.push_back({nullptr, port.dtype, shapes.emplace_back(std::move(*shape))});
    arguments[input_places[frame.size() - 1]] = frame.back();
  }
  // If the state's size cannot be inferred, set_state may yet give it.
  has_state_sizes = size_state() == nullptr;
  if (has_state_sizes) prepare(frame);
}

void StreamData::gather(std::span<const TensorView> frame) {
  if (frame.size() != inputs.size())
    fail("the stream has ", inputs.size(), " inputs, and ", frame.size(), " are given");
  for (size_t i = 0; i < frame.size(); ++i) {
    if (frame[i].data == nullptr && frame[i].numel() > 0)
      fail("input ", excerpt(inputs[i].name), " is missing, expected ", type_of(inputs[i]));
    check_input(inputs[i], frame[i].dtype, frame[i].shape);
    arguments[input_places[i]] = frame[i];
  }
  gather_state();
}

void StreamData::gather_state() {
  if (const Port* const open = has_state_sizes ? nullptr : size_state()) {
    fail("the state ", excerpt(open->name), " is ", type_of(*open),
         ", and the graph does not tie its size to an input; give its first shape in shapes= (--shape)");
  }
  for (const State& state : states) arguments[state.input] = state.value.view();
}

void StreamData::fit_slots(std::span<const TensorView> shapes) {
  for (const State& state : states) {
    const TensorView& next = shapes[state.output];
    try {
      if (!slots[state.output].holds(next)) check_input(model.inputs()[state.input], next.dtype, next.shape);
    } catch (const Error& error) {
      fail("output ", excerpt(model.outputs()[state.output].name),
           " cannot be the next state: ", error.what());
    }
  }
  for (size_t k = 0; k < slots.size(); ++k) slots[k].fit(shapes[k].dtype, shapes[k].shape);
}

void StreamData::reserve_slots(std::span<const TensorView> shapes) {
  fit_slots(shapes);
  for (State& state : states) state.value.reserve(shapes[state.output].nbytes());
  for (size_t k = 0; k < result_slots.size(); ++k) {
    const TensorView& shape = shapes[output_places[k]];
    Slot& slot = result_slots[k];
    slot.data == nullptr ? slot.fit(shape.dtype, shape.shape) : slot.reserve(shape.nbytes());
    if (results[k].data != nullptr) results[k] = slot.view();
  }
}

void StreamData::run() {
  runner.run(arguments, [this](std::span<const TensorView> shapes, std::span<void*> addresses) {
    fit_slots(shapes);
    for (size_t k = 0; k < slots.size(); ++k) addresses[k] = slots[k].data;
    // The first step takes the memory for the second too.
    for (size_t k = 0; k < result_slots.size(); ++k) {
      if (result_slots[k].data == nullptr)
        result_slots[k].fit(shapes[output_places[k]].dtype, shapes[output_places[k]].shape);
    }
  });
}

void StreamData::commit() {
  has_state_sizes = true;
  if (call_number != nullptr) ++*call_number;
  for (State& state : states) std::swap(state.value, slots[state.output]);
  has_begun = true;
  for (size_t k = 0; k < results.size(); ++k) {
    std::swap(result_slots[k], slots[output_places[k]]);
    results[k] = result_slots[k].view();
  }
}

void StreamData::step(std::span<const TensorView> frame) {
  gather(frame);
  run();
  commit();
}

bool StreamData::prepare(std::span<const TensorView> frame) {
  for (size_t i = 0; i < frame.size(); ++i) {
    check_input(inputs[i], frame[i].dtype, frame[i].shape);
    arguments[input_places[i]] = {nullptr, frame[i].dtype, frame[i].shape};
  }
  gather_state();
  has_state_sizes = true;
  const SharedPlan plan = runner.prepare(arguments);
  if (plan->error) {
    // Where the plan needs an input's value it has taken 0, which may not be valid.
    if (!plan->sizes.reads_missing_data(arguments)) std::rethrow_exception(plan->error);
    return false;
  }
  has_begun = true;
  // Weights may be mapped from a file, and no step should wait for them to be read.
  for (const Storage& constant : plan->constants) system::touch(constant.data(), constant.nbytes());
  if (plan->ports.next) return false;
  reserve_slots(runner.prepared_results());
  return true;
}

Stream::Stream(const Model& model, const StreamOptions& options)
    : data_(std::make_unique<StreamData>(model, options)) {}
Stream::Stream(Stream&& other) noexcept = default;
Stream& Stream::operator=(Stream&& other) noexcept = default;
Stream::~Stream() = default;

const std::vector<Port>& Stream::inputs() const { return data_->inputs; }
const std::vector<Port>& Stream::outputs() const { return data_->outputs; }
std::span<const TensorView> Stream::results() const { return data_->results; }

std::span<const TensorView> Stream::step(std::span<const TensorView> inputs) {
  const StreamData::Turn turn(*data_);
  data_->step(inputs);
  return data_->results;
}

void Stream::reserve(const ByName<Shape>& largest) {
  const StreamData::Turn turn(*data_);
  data_->reserve(largest);
}

void Stream::reset() {
  const StreamData::Turn turn(*data_);
  if (data_->call_number != nullptr) *data_->call_number = data_->first_call_number;
  // Before any step or plan, the sizes can only have come from set_state, so they are forgotten too.
  if (!data_->has_begun) data_->has_state_sizes = false;
  if (!data_->has_state_sizes) return;
  for (StreamData::State& state : data_->states) {
    state.value.fit(state.value.dtype, state.first_shape);
    std::fill_n(state.value.data, state.value.view().nbytes(), std::byte{0});
  }
}

NamedTensors Stream::state() const {
  const StreamData::Turn turn(*data_);
  NamedTensors copies;
  for (const StreamData::State& state : data_->states) {
    if (data_->has_state_sizes) copies[data_->model.inputs()[state.input].name] = state.value.view().clone();
  }
  return copies;
}

void Stream::set_state(const NamedTensors& state) {
  if (state.empty()) return reset();
  const StreamData::Turn turn(*data_);
  const std::vector<Port>& ports = data_->model.inputs();
  for (const auto& [name, value] : state) {
    if (!data_->streaming.state.contains(name)) fail("the stream has no state ", excerpt(name));
    check_input(ports[port_index(ports, name, "input")], value.dtype(), value.shape());
  }
  for (const auto& [name, output] : data_->streaming.state) {
    if (!state.contains(name) || !state.at(name).defined()) fail("the state ", excerpt(name), " is missing");
  }
  for (StreamData::State& own : data_->states) {
    const Tensor& value = state.at(ports[own.input].name);
    own.value.fit(value.dtype(), value.shape());
    Tensor(own.value.bytes, value.shape(), value.dtype()).copy_from(value);
    if (!data_->has_state_sizes) own.first_shape = value.shape();
  }
  data_->has_state_sizes = true;
}

}  // namespace rondel
