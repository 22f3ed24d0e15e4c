#include <algorithm>

#include "base/team.h"
#include "graph/inference.h"
#include "runtime/stream_data.h"

namespace rondel {
namespace {

constexpr size_t kMostOwnPlans = 16;

Streaming merged(Streaming recorded, const Streaming& given) {
  if (!given.state.empty()) recorded.state = given.state;
  for (const auto& [name, output] : given.state) recorded.fixed.erase(name);
  for (const auto& [name, value] : given.fixed) recorded.fixed[name] = value;
  for (const auto& [name, shape] : given.shapes) recorded.shapes[name] = shape;
  for (const auto& [name, axis] : given.batch_axes) recorded.batch_axes[name] = axis;
  if (given.framing) recorded.framing = given.framing;
  return recorded;
}

std::optional<Shape> fixed_shape(const Port& port) {
  if (!port.shape) return {};
  Shape shape;
  for (const SymbolicSize& size : *port.shape) {
    if (size.index() == 1) return {};
    shape.push_back(std::get<int64_t>(size));
  }
  return shape;
}

// The last open axis takes what is left of a frame, and the others are 1.
void size_for_frames(Port& port, const Framing& framing) {
  if (!port.shape) port.shape = {1, ""};
  int64_t left = framing.stft.empty() ? framing.window : (framing.window / 2 + 1) * 2;
  for (const SymbolicSize& size : *port.shape)
    left /= size.index() == 0 ? std::max<int64_t>(std::get<int64_t>(size), 1) : 1;
  for (auto size = port.shape->rbegin(); size != port.shape->rend(); ++size) {
    if (size->index() == 1) *size = std::exchange(left, 1);
  }
}

}  // namespace

void Slot::fit(DType new_dtype, std::span<const int64_t> new_shape) {
  if (data != nullptr && has_spec(view(), new_dtype, new_shape)) return;
  const int64_t nbytes = checked_multiply(plan::product_of(new_shape), item_size(new_dtype));
  if (data == nullptr || nbytes > bytes.nbytes()) {
    bytes = Storage(std::max<int64_t>(nbytes, 1));
    bytes.fill({});  // so that no step meets a fresh page
    data = bytes.data();
  }
  dtype = new_dtype;
  shape.assign(new_shape.begin(), new_shape.end());
}

StreamData::Turn::Turn(const StreamData& stream) : stream_(&stream) {
  if (stream.is_busy.exchange(true, std::memory_order_acquire))
    fail("the stream is in another call; give each thread its own");
}

StreamData::StreamData(const Model& of, const StreamOptions& options)
    : model(of),
      shared(ModelData::of(model)),
      streaming(checked_streaming(shared.network, merged(model.streaming(), options.streaming))),
      settings(shared.settings_for(
          {.threads = requested_threads({options.threads}), .precision = options.precision})),
      arguments(model.inputs().size()),
      slots(model.outputs().size()),
      addresses(slots.size()) {
  for (size_t i = 0; i < model.inputs().size(); ++i) {
    Port port = model.inputs()[i];
    if (const auto state = streaming.state.find(port.name); state != streaming.state.end()) {
      states.push_back({i, port_index(model.outputs(), state->second, "output")});
    } else if (const auto fixed = streaming.fixed.find(port.name); fixed != streaming.fixed.end()) {
      arguments[i] = view_of(fixed->second);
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
  if (streaming.framing && streaming.framing->window > 0 && inputs.size() == 1)
    size_for_frames(inputs[0], *streaming.framing);

  std::vector<Shape> shapes;
  std::vector<TensorView> frame;
  for (const Port& port : inputs) {
    std::optional<Shape> shape = fixed_shape(port);
    if (!shape) return;
    frame.push_back({nullptr, port.dtype, shapes.emplace_back(std::move(*shape))});
  }
  prepare(frame);
}

// A size that the model leaves open is what its nodes demand, or else 1.
void StreamData::size_state() {
  graph::Facts facts;
  for (const TensorView& view : arguments)
    facts.push_back({graph::Dims(view.shape.begin(), view.shape.end()), view.dtype});
  for (const auto& [name, value] : streaming.fixed)
    facts[port_index(model.inputs(), name, "input")] = graph::fact_of(value);
  bool is_open = false;
  for (const State& state : states) {
    Port port = model.inputs()[state.input];
    if (const auto shape = streaming.shapes.find(port.name); shape != streaming.shapes.end())
      port.shape.emplace(shape->second.begin(), shape->second.end());
    if (!port.shape)
      fail("the model does not give the shape of the state ", excerpt(port.name),
           "; declare it among the stream's shapes");
    facts[state.input] = graph::fact_of(port);
    is_open = is_open || !fixed_shape(port);
  }
  std::vector<graph::Constraint> constraints;
  if (is_open) constraints = graph::infer_shapes(shared.network, facts).constraints;
  for (const size_t i : input_places) {
    const graph::Fact declared = graph::fact_of(model.inputs()[i]);
    for (size_t axis = 0; declared.shape && axis < declared.shape->size(); ++axis)
      constraints.push_back({(*declared.shape)[axis], " == ", arguments[i].shape[axis]});
  }
  for (State& state : states) {
    state.first_shape.clear();
    state.is_guessed = false;
    for (const graph::Dim& size : *facts[state.input].shape) {
      const auto found = std::ranges::find_if(constraints, [&](const graph::Constraint& constraint) {
        return constraint.left == size && constraint.relation == std::string_view(" == ") &&
               constraint.right.is_number();
      });
      state.is_guessed = state.is_guessed || (!size.is_number() && found == constraints.end());
      state.first_shape.push_back(size.is_number()             ? size.number()
                                  : found == constraints.end() ? 1
                                                               : found->right.number());
    }
    plan::Builder({shared.options.memory_limit}).checked_nbytes(facts[state.input].dtype, state.first_shape);
    state.value = {};
    state.value.fit(facts[state.input].dtype, state.first_shape);
  }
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
  if (!has_state_sizes) size_state();
  for (const State& state : states) arguments[state.input] = state.value.view();
}

void StreamData::adopt(const SharedPlan& plan) {
  for (const State& state : states) {
    const TensorView& next = plan->outputs[state.output];
    try {
      check_input(model.inputs()[state.input], next.dtype, next.shape);
    } catch (const Error& error) {
      fail("output ", excerpt(model.outputs()[state.output].name),
           " cannot be the next state: ", error.what());
    }
    if (state.is_guessed && !has_stepped && !has_spec(next, state.value.dtype, state.value.shape))
      fail("the state ", excerpt(model.inputs()[state.input].name),
           " changes its shape; declare the first among the stream's shapes");
  }
  const int64_t size[] = {std::max(plan->routine.program.arena_bytes, arena.bytes.nbytes())};
  arena.fit(DType::uint8, size);
  for (size_t k = 0; k < slots.size(); ++k) slots[k].fit(plan->outputs[k].dtype, plan->outputs[k].shape);
  for (size_t k = 0; k < result_slots.size(); ++k) {
    if (result_slots[k].data == nullptr)
      result_slots[k].fit(slots[output_places[k]].dtype, slots[output_places[k]].shape);
  }
  if (plans.size() == kMostOwnPlans) plans.pop_back();
  plans.insert(plans.begin(), plan);
}

bool StreamData::attempt(const Plan& plan) {
  for (size_t k = 0; k < slots.size(); ++k) {
    slots[k].fit(plan.outputs[k].dtype, plan.outputs[k].shape);
    addresses[k] = slots[k].data;
  }
  return plan.run(arguments, addresses, arena.data);
}

void StreamData::run() {
  for (auto plan = plans.begin(); plan != plans.end(); ++plan) {
    if ((*plan)->fits(arguments) && attempt(**plan)) return void(std::rotate(plans.begin(), plan, plan + 1));
  }
  shared.with_plan(arguments, settings, [&](const SharedPlan& plan) {
    if (std::ranges::count(plans, plan) > 0) return false;  // tried above
    adopt(plan);
    return attempt(*plan);
  });
}

void StreamData::commit() {
  has_state_sizes = true;
  for (State& state : states) std::swap(state.value, slots[state.output]);
  has_stepped = true;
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

// It runs once on zeros, which finds the plan for the fixed inputs and brings the weights into memory.
void StreamData::prepare(std::span<const TensorView> frame) {
  std::vector<Slot> zeros(frame.size());
  std::vector<TensorView> views;
  for (size_t i = 0; i < frame.size(); ++i) {
    plan::Builder({shared.options.memory_limit})
        .checked_nbytes(frame[i].dtype, {frame[i].shape.begin(), frame[i].shape.end()});
    zeros[i].fit(frame[i].dtype, frame[i].shape);
    views.push_back(zeros[i].view());
  }
  gather(views);
  try {
    run();
  } catch (const Error&) {
    // Zeros may be no valid input. With a plan, the sizes at least are right.
    if (plans.empty() && std::ranges::all_of(frame, plan::is_floating, &TensorView::dtype)) throw;
  }
  has_state_sizes = true;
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

void Stream::reset() {
  const StreamData::Turn turn(*data_);
  if (!data_->has_stepped && data_->plans.empty()) data_->has_state_sizes = false;  // they were set_state's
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
    own.is_guessed = false;
    if (!data_->has_state_sizes) own.first_shape = value.shape();
  }
  data_->has_state_sizes = true;
}

}  // namespace rondel
